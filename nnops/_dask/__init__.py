"""Operators on Dask arrays. Nothing imports this package until an operator meets one."""
