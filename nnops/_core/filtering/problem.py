"""The two primitives of `nn.ndimage`'s filters: combining the elements under a window, and choosing one by its rank.

SciPy computes in float64, and truncates an integer result. Where a sum should be whole, as it should in any flat part
of a blurred image, its last bit so decides the result. The kernels therefore add in SciPy's order. They may work in
float32 first, but then they repeat in float64 each sum that is within its `tolerance` of a whole number.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np

from nnops._base.dtypes import DType, bool_, comparable, extremes, float32, float64, uint8
from nnops._base.frozen import frozen
from nnops._base.operand import Operand, contiguous, require_indexable
from nnops._base.tensor import HostArray
from nnops._core.backend import Problem
from nnops._core.filtering.window import Window

Combination: TypeAlias = Literal["correlate", "mean", "minimum", "maximum"]

_EPSILON = 2.0**-24  # of one operation in float32
_MAX_WHOLE = 2**22  # float32 keeps two bits of fraction up to here, so that a quotient truncates rightly
_LONG_SUM = 2**13  # terms; beyond this, adding one float32 at a time loses too much


def c_cast(value: float | HostArray, dtype: DType) -> HostArray:
    """As C converts a double: an integer is truncated, and wraps around."""
    with np.errstate(all="ignore"):
        number = np.asarray(value)
        return (number if dtype.kind == "f" else number.astype(np.int64)).astype(dtype)


def _holds(dtype: DType, value: float) -> bool:
    return bool(c_cast(value, dtype).item() == value)


@frozen
class Filter(Problem):
    """Each window in turn, on a contiguous input. What each gives is cast to the result's dtype.

    A correlation multiplies by a window's weights, and an extreme adds them. A mean has a box along one axis.
    A correlation whose one window has no weights takes them as a second input, of the working `dtype`.
    """

    x_dtype: DType
    op: Combination
    windows: tuple[Window, ...]
    cval: float
    dtype: DType  # to compute in
    tolerances: tuple[float, ...] = ()  # for each window, if float32 comes first

    @property
    def flops(self) -> int:
        terms = sum(window.count * (1 + abs(window.pairing)) for window in self.windows)
        return self.result.size * terms * (1 + self.is_weighted)

    @property
    def is_weighted(self) -> bool:
        return self.op == "correlate" or bool(self.windows[0].weights)

    @property
    def rounded_dtype(self) -> DType:
        """What a window's total is cast to. A boolean is the cast to a byte, so that a half is false."""
        return uint8 if self.result.dtype == bool_ else self.result.dtype

    def parameters(self) -> dict[str, object]:
        return {"op": self.op, "windows": tuple(window.shape for window in self.windows)}

    def without_float64(self) -> "Filter":
        return replace(self, dtype=float32 if self.dtype == float64 else self.dtype, tolerances=())

    def part(self, start: int, stop: int) -> "Filter":
        """The problem of some neighbouring windows."""
        x_dtype = self.result.dtype if start else self.x_dtype
        windows, tolerances = self.windows[start:stop], self.tolerances[start:stop]
        return replace(self, x_dtype=x_dtype, windows=windows, tolerances=tolerances)


def _tolerances(dtypes: Sequence[DType], windows: Sequence[Window], cval: float) -> tuple[float, ...] | None:
    """For integers: how far each window's total in float32 can be from the one in float64. None if too far."""
    largest, most = (float(max(map(abs, extremes(dtype)))) for dtype in dtypes)
    found = []
    for window in windows:
        weights, largest = window.factors(), max(largest, abs(cval))
        gain = np.abs(weights).sum() * (1 + abs(window.pairing)) if window.weights else window.count
        if not largest * gain < _MAX_WHOLE:
            return None
        steps = weights * 2.0 ** (24 - math.frexp(largest * gain)[1])  # in units of the total's last bit
        is_exact = (steps == np.rint(steps)).all()
        found.append(0.0 if is_exact else float((window.count + 3) * _EPSILON * largest * gain))
        largest = max(most, 1) if dtypes[1].kind != "i" else min(most, largest * gain)
    return tuple(found)


def _sum_precision(
    x: DType, y: DType, op: Combination, windows: Sequence[Window], cval: float
) -> tuple[DType, tuple[float, ...]]:
    """The dtype to add in, and the windows' tolerances. Neither depends on the size of any usual window."""
    if not (np.can_cast(x, float32) and np.can_cast(y, float32)):
        return float64, ()
    if y.kind == "f":
        is_long = op == "correlate" and max(window.count for window in windows) > _LONG_SUM
        return float64 if is_long else float32, ()
    has_weights = op == "mean" or windows[0].weights
    is_whole = x.kind != "f" and cval.is_integer()
    tolerances = _tolerances((x, y), windows, cval) if is_whole and has_weights else None
    if tolerances is None or (x.itemsize > 1 and (op == "mean" or any(tolerances))):
        return float64, ()
    return float32, tolerances if op == "correlate" else ()


def filtering(
    operands: Sequence[Operand], op: Combination, windows: tuple[Window, ...], dtype: DType, cval: float
) -> Filter:
    x, *weights = operands
    require_indexable(x=x.shape, **{f"window {i}": window.shape for i, window in enumerate(windows, 1)})
    cval = cval if any(window.mode == "constant" for window in windows) else 0.0
    problem = Filter(contiguous(x.shape, dtype), x.dtype, op, windows, cval, float64)
    if weights:
        return replace(problem, dtype=weights[0].dtype)
    if op in ("correlate", "mean"):
        working, tolerances = _sum_precision(x.dtype, dtype, op, windows, cval)
        return replace(problem, dtype=working, tolerances=tolerances)
    stays_exact = dtype == x.dtype and (dtype.kind == "f" or _holds(dtype, cval))
    return replace(problem, dtype=comparable(dtype)) if stays_exact else problem


@frozen
class RankFilter(Problem):
    """The element that has `rank` others before it when those under the window are sorted. NaN comes last."""

    window: Window
    rank: int
    cval: float

    @property
    def dtype(self) -> DType:
        """To compare in. The input is contiguous, and has the result's dtype."""
        return comparable(self.result.dtype)

    def parameters(self) -> dict[str, object]:
        return {"window": self.window.shape, "rank": self.rank}


def rank_filtering(operands: Sequence[Operand], window: Window, rank: int, cval: float) -> RankFilter:
    (x,) = operands
    require_indexable(x=x.shape, window=window.shape)
    return RankFilter(contiguous(x.shape, x.dtype), window, rank, cval)
