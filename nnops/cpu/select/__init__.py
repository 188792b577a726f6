"""Top-k and non-maximum suppression."""
