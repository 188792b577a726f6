"""SciPy's boundary modes: what lies beyond the ends of an axis."""

import numpy as np

from nnops._base.options import BoundaryMode
from nnops._base.tensor import HostArray

OUTSIDE = -1  # in place of an index: the constant
# SciPy's name for each mode of `numpy.pad` that repeats elements.
FROM_NUMPY: dict[str, BoundaryMode] = dict(edge="nearest", reflect="mirror", symmetric="reflect", wrap="wrap")


def sources(indices: HostArray, size: int, mode: BoundaryMode) -> HostArray:
    """The element that each whole index stands for, however far it is beyond an axis of `size` elements."""
    if mode in ("constant", "grid-constant"):
        return np.where((indices >= 0) & (indices < size), indices, OUTSIDE)
    if mode == "nearest" or size == 1:
        return indices.clip(0, size - 1)
    if mode in ("wrap", "grid-wrap"):
        return indices % size
    repeats_end = mode != "mirror"
    period = 2 * (size - 1 + repeats_end)
    folded = indices % period
    return np.where(folded < size, folded, period - repeats_end - folded)
