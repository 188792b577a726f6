"""Measures nnops beside the peers that are installed. docs/performance.md describes the method."""
