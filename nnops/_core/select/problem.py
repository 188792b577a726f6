"""Choosing among elements by their values: the largest few, and boxes that no better one overlaps."""

import functools
import math
from collections.abc import Sequence

from nnops._base.dtypes import DType, int64
from nnops._base.frozen import frozen
from nnops._base.operand import Operand, contiguous, require_indexable
from nnops._core.backend import Problem
from nnops._core.expression import Expr, Term, placeholder, where

MAX_K = 1024  # for a larger k, sorting the row is as fast


@frozen
class TopK(Problem):
    """The `k` best of each contiguous row, best first: their indices in the row, and then those in the array.

    NaN is the largest value, and of equal values the first is better.
    """

    x_dtype: DType
    rows: int
    length: int
    k: int
    largest: bool

    @property
    def flops(self) -> int:
        return self.rows * self.length

    def parameters(self) -> dict[str, object]:
        return {"k": self.k, "of": self.length, "largest": self.largest}


def top_k(operands: Sequence[Operand], k: int, largest: bool) -> TopK:
    (x,) = operands
    result = contiguous((2, *x.shape[:-1], k), int64)
    require_indexable(result=result.shape)
    return TopK(result, x.dtype, math.prod(x.shape[:-1]), x.shape[-1], k, largest)


def _larger(a: Expr, b: Term) -> Expr:
    return where(a > b, a, b)


def _smaller(a: Expr, b: Expr) -> Expr:
    return where(a < b, a, b)


@frozen
class Suppress(Problem):
    """Keeps each candidate in turn that overlaps no kept box of its class. The result is a count, then their indices.

    The inputs are contiguous: the boxes, the candidates' indices, and each box's class if `has_classes`.
    """

    dtype: DType
    candidates: int
    most: int
    threshold: float
    has_classes: bool

    def parameters(self) -> dict[str, object]:
        return {"candidates": self.candidates, "iou_threshold": self.threshold}

    def overlaps(self) -> Expr:
        """Whether two boxes overlap too much. Its inputs are each one's low and high corner, then the threshold."""
        return _overlaps(self.dtype)


@functools.cache
def _overlaps(dtype: DType) -> Expr:
    ay, ax, a_bottom, a_right, by, bx, b_bottom, b_right, limit = (placeholder(i, dtype) for i in range(9))
    height = _larger(_smaller(a_bottom, b_bottom) - _larger(ay, by), 0)
    shared = height * _larger(_smaller(a_right, b_right) - _larger(ax, bx), 0)
    return shared / ((a_bottom - ay) * (a_right - ax) + (b_bottom - by) * (b_right - bx) - shared) > limit


def suppression(operands: Sequence[Operand], most: int, threshold: float) -> Suppress:
    boxes, order, *classes = operands
    most = min(most, order.size)
    return Suppress(contiguous((1 + most,), int64), boxes.dtype, order.size, most, threshold, bool(classes))
