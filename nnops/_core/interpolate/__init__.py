"""Reading an array between its elements."""
