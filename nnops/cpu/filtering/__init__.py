"""Filters that slide a window over an array."""
