"""Factorisations of stacks of small matrices."""
