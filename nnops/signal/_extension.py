"""What lies beyond the ends of a signal's lines, which run along its last axis."""

from typing import Any, Literal, TypeAlias

import numpy as np

from nnops._api.array import Array
from nnops._api.creation import full
from nnops._api.joining import concat
from nnops._api.parts import real_dtype
from nnops._base.tensor import HostArray
from nnops._core.filtering.boundary import FROM_NUMPY, sources
from nnops._numpy.common import gathered
from nnops.signal._call import dense_beside

Extension: TypeAlias = Literal[
    "constant", "wrap", "edge", "smooth", "symmetric", "reflect", "antisymmetric", "antireflect", "line"
]
# The names that `filtfilt` and `stft` have for some of them.
BY_PARITY: dict[str, Extension] = {
    "odd": "antireflect",
    "even": "reflect",
    "constant": "edge",
    "zeros": "constant",
}
# The boundary whose samples each mode repeats, before any change of sign.
_REPEATS = FROM_NUMPY | {"antisymmetric": FROM_NUMPY["symmetric"], "antireflect": FROM_NUMPY["reflect"]}


def _weighted(x: Array, weights: HostArray) -> Array:
    return x * (
        weights[0].item() if (weights == weights[0]).all() else dense_beside(weights, x, real_dtype(x.dtype))
    )


def _picked(x: Array, indices: HostArray) -> Array:
    """A view if the indices fall one by one, as those of a mirror image do."""
    first, last = int(indices[0]), int(indices[-1])
    if (np.diff(indices) == -1).all():
        return x[..., last : first + 1][..., ::-1]
    return gathered(x, dense_beside(indices, x, indices.dtype), x.ndim - 1)


def margin(x: Array, start: int, stop: int, mode: Extension, cval: Any = 0) -> Array:
    """The samples of a float array from `start` up to `stop`, which are all before its lines or all after them."""
    if mode == "constant" or start == stop:
        return full((*x.shape[:-1], stop - start), cval, x.dtype, device=x._device)
    n, indices = x.shape[-1], np.arange(start, stop)
    if n == 1 and mode != "antisymmetric":
        mode = "edge"
    if mode in ("line", "smooth"):  # through the two ends, or through the two samples at this end
        a, b = (0, n - 1) if mode == "line" else (0, 1) if start < 0 else (n - 2, n - 1)
        end = a if start < 0 else b
        slope = (x[..., b : b + 1] - x[..., a : a + 1]) / (b - a)
        return x[..., end : end + 1] + slope * dense_beside(indices - end, x, real_dtype(x.dtype))
    samples = _picked(x, sources(indices, n, _REPEATS[mode]))
    if mode == "antisymmetric":
        return _weighted(samples, 1 - indices // n % 2 * 2)
    if mode == "antireflect":
        # Each turn about an end flips the samples, and adds twice that end. The turns alternate between the ends.
        turns = (indices if start < 0 else indices - 1) // (n - 1)
        samples = _weighted(samples, 1 - turns % 2 * 2)
        for pivot, times in (x[..., :1], -(turns // 2)), (x[..., -1:], (turns + 1) // 2):
            samples = samples + _weighted(pivot, 2 * times) if times.any() else samples
    return samples


def extended(x: Array, before: int, after: int, mode: Extension, cval: Any = 0) -> Array:
    n = x.shape[-1]
    return concat([margin(x, -before, 0, mode, cval), x, margin(x, n, n + after, mode, cval)], axis=-1)
