"""What all kernels share: scalar functions in OpenCL C, walks and reduction groups."""
