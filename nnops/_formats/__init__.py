"""Model files. A reader only translates one to nnops calls."""
