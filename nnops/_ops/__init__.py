"""The neural-network operators, the layer objects, and the functions that ask about a call."""
