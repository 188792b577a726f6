"""Devices, the dispatch path and its plan cache. Backends are loaded from here by name, on first use."""
