"""What runs kernels: the instruction set, the loader and its cache, the thread pool and scratch memory."""
