"""Gathers, scatters, scans, sorting and searching."""
