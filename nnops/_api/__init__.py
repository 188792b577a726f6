"""`Array`, and the functions of the array API standard: one module per chapter.

The chapters need the class and its methods need the chapters, so the methods look them up here when they run.
"""

from nnops._api import (
    array,
    creation,
    exchange,
    indexing,
    linear_algebra,
    manipulation,
    operands,
    searching,
    statistics,
    utility,
)
from nnops._api.elementwise import arithmetic, logic

__all__ = [
    "arithmetic", "array", "creation", "exchange", "indexing", "linear_algebra", "logic", "manipulation",
    "operands", "searching", "statistics", "utility",
]  # fmt: skip
