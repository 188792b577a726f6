"""Gathers, scatters, scans, histograms, sorting and searching."""
