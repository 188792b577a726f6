"""Filters along the lines of a signal: recursive ones, and those that change its rate."""
