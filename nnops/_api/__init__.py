"""`Array`, and the functions of the array API standard, in one module for each of the standard's chapters.

Those modules import `Array`, and its methods call their functions. To break the cycle, a method looks the function up
through this package when it runs.
"""

from nnops._api import (
    array,
    creation,
    exchange,
    indexing,
    joining,
    linear_algebra,
    manipulation,
    operands,
    searching,
    sorting,
    statistics,
    utility,
)
from nnops._api.elementwise import arithmetic, logic

__all__ = [
    "arithmetic", "array", "creation", "exchange", "indexing", "joining", "linear_algebra", "logic", "manipulation",
    "operands", "searching", "sorting", "statistics", "utility",
]  # fmt: skip
