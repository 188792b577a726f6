"""Shape rules, validation and the backend protocol. Nothing here knows Numba or OpenCL."""
