"""Strided copies with a fill value."""
