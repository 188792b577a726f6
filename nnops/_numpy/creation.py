"""Making arrays: copies, matrices with a pattern, windows, and what NumPy reads from files and iterators."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nnops._api.array import Array
from nnops._api.creation import asarray, copied, dtype_on, laid_out, ones, zeros
from nnops._api.elementwise.logic import isfinite
from nnops._api.manipulation import broadcast_to, moveaxis
from nnops._api.operands import as_array, as_arrays, counting
from nnops._api.ranges import eye, linspace
from nnops._api.statistics import cumulative_prod
from nnops._base import arguments
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import float64, int64
from nnops._base.errors import ShapeError, named
from nnops._base.options import CopyOrder
from nnops._numpy.common import cast_to, from_host, require, require_vectors, to_host
from nnops._numpy.shapes import atleast_1d, diagonal, with_leading_axes
from nnops._runtime.devices import DeviceLike, chosen_device

__all__ = [
    "array", "asanyarray", "asarray_chkfinite", "ascontiguousarray", "asfortranarray", "bartlett", "blackman", "copy",
    "diag", "diagflat", "frombuffer", "fromfile", "fromiter", "genfromtxt", "geomspace", "hamming", "hanning",
    "identity", "kaiser", "load", "loadtxt", "logspace", "ndarray", "tri", "vander",
]  # fmt: skip

ndarray = Array


@named
def array(
    object: Any, dtype: DTypeLike | None = None, *, copy: bool | None = True, order: CopyOrder = "K", ndmin: int = 0,
    device: DeviceLike | None = None,
) -> Array:  # fmt: skip
    """Return a new array with at least `ndmin` axes. It is `asarray`, but copies by default."""
    x = asarray(object, dtype, order, device=device, copy=copy)
    return with_leading_axes(x, ndmin) if ndmin else x


@named
def asanyarray(
    a: Any, dtype: DTypeLike | None = None, order: CopyOrder | None = None, *, device: DeviceLike | None = None,
    copy: bool | None = None,
) -> Array:  # fmt: skip
    """Return `asarray` of `a`, as `Array` has no subclasses."""
    return asarray(a, dtype, order, device=device, copy=copy)


@named
def ascontiguousarray(a: Any, dtype: DTypeLike | None = None) -> Array:
    """Return an array of at least one axis that is contiguous in C order. It copies only if it must."""
    return atleast_1d(asarray(a, dtype, "C"))


@named
def asfortranarray(a: Any, dtype: DTypeLike | None = None) -> Array:
    """Return an array of at least one axis whose first axis runs fastest in memory. It copies only if it must."""
    return atleast_1d(asarray(a, dtype, "F"))


@named
def asarray_chkfinite(a: Any, dtype: DTypeLike | None = None, order: CopyOrder | None = None) -> Array:
    """Return `asarray` of `a`, but raise `ValueError` if it holds NaN or infinity."""
    x = asarray(a, dtype, order)
    require(isfinite(x), "the array must not hold NaN or infinity")
    return x


@named
def copy(a: ArrayLike, order: CopyOrder = "K") -> Array:
    """Return a copy on the same device, by default in the layout of `a`."""
    return laid_out(copied(as_array(a), c_order=order == "C"), order)


@named
def identity(n: int, dtype: DTypeLike | None = None, *, device: DeviceLike | None = None) -> Array:
    """Return the identity matrix."""
    return eye(n, dtype=dtype, device=device)


@named
def tri(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: DTypeLike | None = None,
    *,
    device: DeviceLike | None = None,
) -> Array:
    """Return a matrix with ones on and below diagonal `k`, and zeros above it."""
    target = chosen_device(device)
    rows, columns = (counting(size, target) for size in arguments.as_shape((N, N if M is None else M)))
    return (rows[:, None] + arguments.integer("k", k) >= columns).astype(dtype_on(target, dtype, float64))


@named
def diag(v: ArrayLike, k: int = 0) -> Array:
    """Return diagonal `k` of a matrix as a read-only view, or the matrix that has a vector there."""
    x, k = as_array(v), arguments.integer("k", k)
    if x.ndim == 2:
        return diagonal(x, k)
    if x.ndim != 1:
        raise ShapeError(f"v must be a vector or a matrix, but has shape {x.shape}")
    side = len(x) + abs(k)
    result = zeros((side, side), x.dtype, device=x._device)
    result.ravel()[k if k > 0 else -k * side :: side + 1][: len(x)] = x
    return result


@named
def diagflat(v: ArrayLike, k: int = 0) -> Array:
    """Return the matrix that has all the elements of `v` on diagonal `k`."""
    return diag(as_array(v).ravel(), k)


@named
def vander(x: ArrayLike, N: int | None = None, increasing: bool = False) -> Array:
    """Return the Vandermonde matrix, whose `N` columns are the powers of a vector, by default falling to 0."""
    vector = as_array(x)
    require_vectors(x=vector)
    vector = cast_to(vector, np.result_type(vector.dtype, int64))
    result = ones((len(vector), len(vector) if N is None else N), vector.dtype, device=vector._device)
    higher = (result if increasing else result[:, ::-1])[:, 1:]
    higher[...] = cumulative_prod(broadcast_to(vector[:, None], higher.shape), axis=1)
    return result


@named
def logspace(
    start: ArrayLike, stop: ArrayLike, num: int = 50, endpoint: bool = True, base: ArrayLike = 10.0,
    dtype: DTypeLike | None = None, axis: int = 0, *, device: DeviceLike | None = None,
) -> Array:  # fmt: skip
    """Return `base` to the powers that `linspace` gives."""
    exponents = moveaxis(linspace(start, stop, num, endpoint, device=device), 0, -1)
    bases = base if isinstance(base, int | float) else as_arrays(exponents, base)[1][..., None]
    powers = moveaxis(bases**exponents, -1, axis)
    return powers if dtype is None else powers.astype(dtype, copy=False)


@named
def geomspace(
    start: ArrayLike, stop: ArrayLike, num: int = 50, endpoint: bool = True, dtype: DTypeLike | None = None,
    axis: int = 0, *, device: DeviceLike | None = None,
) -> Array:  # fmt: skip
    """Return `num` values from `start` to `stop`, with one ratio between neighbours. The host computes them."""
    return from_host(np.geomspace(to_host(start), to_host(stop), num, endpoint, dtype, axis), device)


@named
def bartlett(M: int, *, device: DeviceLike | None = None) -> Array:
    """Return a triangular window of `M` points."""
    return from_host(np.bartlett(to_host(M)), device)


@named
def blackman(M: int, *, device: DeviceLike | None = None) -> Array:
    """Return a Blackman window of `M` points."""
    return from_host(np.blackman(to_host(M)), device)


@named
def hamming(M: int, *, device: DeviceLike | None = None) -> Array:
    """Return a Hamming window of `M` points."""
    return from_host(np.hamming(to_host(M)), device)


@named
def hanning(M: int, *, device: DeviceLike | None = None) -> Array:
    """Return a Hann window of `M` points."""
    return from_host(np.hanning(to_host(M)), device)


@named
def kaiser(M: int, beta: float, *, device: DeviceLike | None = None) -> Array:
    """Return a Kaiser window of `M` points, which narrows as `beta` grows."""
    return from_host(np.kaiser(to_host(M), to_host(beta)), device)


@named
def fromiter(
    iter: Iterable[Any], dtype: DTypeLike, count: int = -1, *, device: DeviceLike | None = None
) -> Array:
    """Return a vector of the first `count` items of an iterable, by default all."""
    return from_host(np.fromiter(iter, dtype, count), device)


@named
def frombuffer(
    buffer: Any,
    dtype: DTypeLike = float,
    count: int = -1,
    offset: int = 0,
    *,
    device: DeviceLike | None = None,
) -> Array:
    """Read a buffer's bytes as a vector. On ``"cpu"`` it shares them."""
    return from_host(np.frombuffer(buffer, dtype, count, offset), device)


@named
def fromfile(*args: Any, device: DeviceLike | None = None, **options: Any) -> Array:
    """Read raw numbers from a file, with the arguments of `numpy.fromfile`."""
    return asarray(np.fromfile(*args, **options), device=device)


@named
def loadtxt(*args: Any, device: DeviceLike | None = None, **options: Any) -> Array:
    """Read a table of numbers from text, with the arguments of `numpy.loadtxt`."""
    return asarray(np.loadtxt(*args, **options), device=device)


@named
def genfromtxt(*args: Any, device: DeviceLike | None = None, **options: Any) -> Array:
    """Read a table of numbers with gaps from text, with the arguments of `numpy.genfromtxt`."""
    return asarray(np.genfromtxt(*args, **options), device=device)


@named
def load(file: Any, mmap_mode: Any = None, *, device: DeviceLike | None = None) -> Any:
    """Return the array in a ``.npy`` file, or a dictionary of those in a ``.npz`` file. It never unpickles."""
    loaded = np.load(file, mmap_mode)
    if isinstance(loaded, np.ndarray):
        return asarray(loaded, device=device)
    with loaded:
        return {name: asarray(values, device=device) for name, values in loaded.items()}
