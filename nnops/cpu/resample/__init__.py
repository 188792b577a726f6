"""Pooling, resizing, and padding that repeats elements."""
