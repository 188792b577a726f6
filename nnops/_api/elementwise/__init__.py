"""Elementwise functions. Operands broadcast and promote as in NumPy, and may be Python scalars."""
