"""Maps: one scalar expression over broadcast operands."""
