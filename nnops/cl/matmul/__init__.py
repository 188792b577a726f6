"""Stacks of matrix products, whose operands are both variables."""
