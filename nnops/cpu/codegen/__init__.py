"""The language that kernels are written in, and its compiler.

Like the `*_kernel.py` modules, this package is imported only when the disk cache lacks a kernel.

A kernel is ``kernel(task, worker, p, buffers)``: `p` holds its sizes and `buffers` its arrays' addresses. Numba
compiles it. Its outer loops may be plain Python on integers and pointers (see `frontend.py`). Its inner ones are
written on explicit vectors with `vectors.py`, because LLVM's own vectorisation leaves them three to five times slower.
LLVM only tidies the result (see `build.py`), so keep what doesn't change out of a hot loop.
"""
