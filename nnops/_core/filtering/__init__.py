"""Filters that slide a window over an array of any number of axes."""
