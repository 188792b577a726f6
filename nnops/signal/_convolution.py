"""Convolution and correlation of two arrays, by sums or by Fourier transforms."""

from __future__ import annotations

import math
import time
import warnings
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from nnops._api.array import Array
from nnops._api.creation import empty
from nnops._api.elementwise.arithmetic import round as rounded
from nnops._api.operands import as_array_beside
from nnops._api.ranges import arange
from nnops._base import arguments
from nnops._base.arguments import Ints, Pairs
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import DType, float32, float64, int64
from nnops._base.errors import ShapeError, named
from nnops._base.operand import Shape
from nnops._core.signal.correlation import result_shape
from nnops._interop.call import SameKind
from nnops._interop.signatures import operator
from nnops._numpy.calculus import Overlap
from nnops._ops.padding import pad
from nnops._runtime.devices import CPU, DeviceLike, default_dtype
from nnops._runtime.recording import recording
from nnops.signal import _direct, _fourier
from nnops.signal._call import SignalCall, as_coefficients, in_precision_of

Method: TypeAlias = Literal["auto", "direct", "fft"]
Boundary: TypeAlias = Literal["fill", "wrap", "symm"]
_BOUNDARIES = {
    "fill": "constant", "pad": "constant", "wrap": "wrap", "circular": "wrap", "symm": "symmetric",
    "symmetric": "symmetric",
}  # fmt: skip
# The FFT's cost for each of its `_fourier.operations`, and for each call. The unit is one direct float32 product.
_CPU_COSTS, _OPENCL_COSTS = (3, 3e6), (12, 2e9)
# Sums of integers up to these sizes come out exact: in a float, and after a round trip through float64 spectra.
_EXACT_IN = {float32: 2**24, float64: 2**53}
_EXACT_BY_FFT = 2**44


class _Convolution:
    """``w`` slides over ``x``, between the zeros of `padding`. Convolution commutes, so ``w`` is the smaller one."""

    def __init__(self, x: Array, w: Array, mode: Overlap, axes: Sequence[int] | None = None) -> None:
        if x.ndim != w.ndim:
            raise ShapeError(
                f"in1 and in2 should have the same dimensionality, but have shapes {x.shape} and {w.shape}"
            )
        self.mode = mode = arguments.choice("mode", mode, get_args(Overlap))
        self.axes = axes = range(x.ndim) if axes is None else axes
        self.dtype = default_dtype(x._device, np.result_type(x.dtype, w.dtype))
        is_larger, is_smaller = (any(a.shape[i] > b.shape[i] for i in axes) for a, b in ((w, x), (x, w)))
        if mode == "valid" and is_larger and is_smaller:
            raise ShapeError(
                "For 'valid' mode, one must be at least as large as the other in every dimension, "
                f"but the shapes are {x.shape} and {w.shape}"
            )
        swaps = {"full": w.size > x.size > 0, "same": False, "valid": is_larger}[mode]
        self.x, self.w = (w, x) if swaps else (x, w)
        self.padding = _margins(self.w.shape, mode, axes)

    def largest_sum(self) -> float:
        """A bound on the sums of an integer convolution. It reads the values unless their dtype is narrow."""

        def largest(x: Array) -> float:
            if x.itemsize == 1 or recording.get() is not None:
                return float(256**x.itemsize)
            return max(-float(x.min()), float(x.max()))

        w = as_coefficients(self.w)
        weight = np.abs(w, dtype=float).sum() if type(w) is np.ndarray else w.size * largest(w)
        return float(largest(self.x) * weight)

    def quicker_method(self) -> Literal["direct", "fft"]:
        x, w = self.x, self.w
        if self.dtype.kind == "b" or w.size <= 1 or not x.size:
            return "direct"
        products = math.prod(result_shape(x.shape, w.shape, self.padding)) * w.size
        parts = [2 if y.dtype.kind == "c" else 1 for y in (x, w)]
        per_operation, per_call = _CPU_COSTS if x._device is CPU else _OPENCL_COSTS
        by_fft = per_call + per_operation * max(parts) * _fourier.operations(
            x, w.shape, self.padding, self._long_axes()
        )
        if products * math.prod(parts) <= by_fft:
            return "direct"
        is_exact = self.dtype.kind in "fc" or (
            x._device._backend.has_float64 and self.largest_sum() < _EXACT_BY_FFT
        )
        return "fft" if is_exact else "direct"

    def _long_axes(self) -> list[int]:
        return [axis for axis in self.axes if self.w.shape[axis] > 1]

    def by_fft(self, dtype: DType) -> Array:
        x, w = in_precision_of(self.x, dtype), in_precision_of(self.w, dtype)
        return _fourier.convolved(x, w, self.padding, self._long_axes())

    def by_sums(self, dtype: DType) -> Array:
        """Floats are summed in `dtype`. Integers are summed as the narrowest floats that lose nothing."""
        if self.dtype.kind in "biu":
            bound = self.largest_sum()
            floats = (default_dtype(self.x._device, each) for each in _EXACT_IN)
            dtype = next((each for each in floats if bound <= _EXACT_IN[each]), int64)
        x, w = in_precision_of(self.x, dtype), in_precision_of(self.w, dtype)
        return _direct.correlated(x, _flipped(w), self.padding)

    def cast(self, y: Array) -> Array:
        """Integers wrap around, as their own sums would."""
        if self.dtype.kind in "iu":
            y = y.astype(int64, copy=False)
        return y.astype(self.dtype, copy=False)


def _margins(taps: Shape, mode: Overlap, axes: Sequence[int]) -> Pairs:
    """The zeros before and after each axis."""

    def around(k: int) -> tuple[int, int]:
        return {"valid": (0, 0), "full": (k - 1, k - 1), "same": (k // 2, (k - 1) // 2)}[mode]

    return tuple(around(k) if axis in axes else (0, 0) for axis, k in enumerate(taps))


def _flipped(x: Array) -> Array:
    return x[(slice(None, None, -1),) * x.ndim]


def _operands(in1: ArrayLike, in2: ArrayLike) -> tuple[SignalCall, Array, Array]:
    call = SignalCall(in1, in2)
    return call, call.x, as_array_beside(call.x, in2)


def _convolved(call: SignalCall, x: Array, w: Array, mode: Overlap, method: Method) -> Array:
    work, method = _Convolution(x, w, mode), arguments.choice("method", method, get_args(Method))
    if not x.ndim:
        return x * w
    if not x.size or not w.size:
        raise ShapeError(f"in1 and in2 must not be empty, but have shapes {x.shape} and {w.shape}")
    dtype = call.float_dtype(w.dtype)
    if (work.quicker_method() if method == "auto" else method) == "direct":
        return work.cast(work.by_sums(dtype))
    y = work.by_fft(dtype)
    if work.dtype.kind in "biu":
        return work.cast(rounded(y))
    # Reading a value would make OpenCL wait.
    if call.device is CPU and recording.get() is None and not np.isfinite(y.item(0) + y.item(y.size - 1)):
        message = "Use of fft convolution has spread NaN or infinity over the result. method='direct' keeps it local."
        warnings.warn(message, RuntimeWarning, stacklevel=4)
    return work.cast(y)


@operator
def convolve(in1: ArrayLike, in2: ArrayLike, mode: Overlap = "full", method: Method = "auto") -> SameKind:
    """Convolve two arrays that have the same number of axes. The result has their common dtype.

    Parameters
    ----------
    mode : {"full", "same", "valid"}
        The outputs to keep: wherever the arrays overlap, the middle ones in the shape of `in1`, or those that need
        nothing from beyond the ends.
    method : {"auto", "direct", "fft"}
        By sums of products, by Fourier transforms, or as `choose_conv_method` says.

    Examples
    --------
    >>> nn.signal.convolve(np.array([1, 2, 3]), [1, 1])
    array([1, 3, 5, 3])
    """
    call, x, w = _operands(in1, in2)
    return call.deliver(_convolved(call, x, w, mode, method))


@operator
def correlate(in1: ArrayLike, in2: ArrayLike, mode: Overlap = "full", method: Method = "auto") -> SameKind:
    """Slide the conjugate of `in2` over `in1`, and sum the products. The options are those of `convolve`.

    Examples
    --------
    >>> nn.signal.correlate(np.array([1, 2, 4]), [-1, 1], "valid")
    array([1, 2])
    """
    call, x, w = _operands(in1, in2)
    return call.deliver(_convolved(call, x, _flipped(w).conj(), mode, method))


@operator
def fftconvolve(in1: ArrayLike, in2: ArrayLike, mode: Overlap = "full", axes: Ints | None = None) -> SameKind:
    """Convolve by Fourier transforms along `axes`, by default all. The other axes broadcast, and integers give floats.

    An axis that is much longer than the filter is taken in overlapping blocks. `mode` is as for `convolve`.
    """
    call, x, w = _operands(in1, in2)
    if x.ndim != w.ndim or not x.ndim:
        return call.deliver(_convolved(call, x, w, mode, "direct"))
    if not x.size or not w.size:
        return call.deliver(empty(0, device=call.device))
    chosen = arguments.axis_indices(axes, x.ndim)
    if not chosen:
        raise ValueError("axes cannot be empty")
    chosen = tuple(axis for axis in sorted(chosen) if 1 not in (x.shape[axis], w.shape[axis]))
    if any(
        axis not in chosen and n != k and 1 not in (n, k)
        for axis, (n, k) in enumerate(zip(x.shape, w.shape, strict=True))
    ):
        raise ShapeError(
            f"incompatible shapes for in1 and in2: {x.shape} and {w.shape} must broadcast outside axes"
        )
    work = _Convolution(x, w, mode, chosen)
    if work.mode == "same":  # where only in2 is long, its middle is all that counts
        middle = (
            slice((k - 1) // 2, (k + 1) // 2) if n == 1 else slice(None)
            for n, k in zip(x.shape, w.shape, strict=True)
        )
        work.w = w[tuple(middle)]
    floats = (y.dtype if y.dtype.kind in "fc" else float64 for y in (x, w))
    return call.deliver(work.by_fft(call.float_dtype(*floats)) if chosen else work.x * work.w)


@operator
def oaconvolve(in1: ArrayLike, in2: ArrayLike, mode: Overlap = "full", axes: Ints | None = None) -> SameKind:
    """The same as `fftconvolve`, which works in blocks whenever that is quicker."""
    return fftconvolve(in1, in2, mode, axes)


def _seconds(call: SignalCall, x: Array, w: Array, mode: Overlap, method: Method) -> float:
    times = []
    for _ in range(4):  # the first may compile
        start = time.perf_counter()
        _convolved(call, x, w, mode, method)
        call.device._backend.synchronize()
        times.append(time.perf_counter() - start)
    return min(times)


@named
def choose_conv_method(in1: ArrayLike, in2: ArrayLike, mode: Overlap = "full", measure: bool = False) -> Any:
    """Return "direct" or "fft", whichever should be quicker on the arrays' device, and exact for integers.

    With `measure`, it times both, and also returns a dictionary of their seconds.
    """
    call, x, w = _operands(in1, in2)
    if not measure:
        return _Convolution(x, w, mode).quicker_method()
    times = {method: _seconds(call, x, w, mode, method) for method in get_args(Method)[1:]}
    return min(times, key=times.__getitem__), times


def _in_two_dimensions(
    in1: ArrayLike, in2: ArrayLike, mode: Overlap, boundary: Boundary, fillvalue: Any, is_correlation: bool
) -> SameKind:
    call, x, w = _operands(in1, in2)
    if x.ndim != 2 or w.ndim != 2 or not w.size:
        raise ShapeError(
            f"in1 and in2 must be matrices, and in2 not empty; got shapes {x.shape} and {w.shape}"
        )
    extension = _BOUNDARIES[arguments.choice("boundary", boundary, _BOUNDARIES)]
    work = _Convolution(x, w := _flipped(w).conj() if is_correlation else w, mode)
    fill = np.asarray(as_coefficients(fillvalue) if extension == "constant" else 0)
    if fill.size != 1 or (fill.dtype.kind == "c" and work.dtype.kind != "c"):
        raise ValueError(f"fillvalue must be one number that {work.dtype} holds, got {fillvalue!r}")
    padding = _margins(w.shape, work.mode, (0, 1))
    # Unlike `correlate`, `correlate2d` centres an even size on the earlier element.
    if is_correlation and work.mode == "same":
        work.padding = padding = tuple((after, before) for before, after in padding)
    if work.mode != "valid" and (extension != "constant" or fill.any()):
        x = x.astype(work.dtype, copy=False) if fill.any() else x
        x = pad(x, padding, extension, constant_values=fill.astype(x.dtype).item())  # type: ignore[call-overload]
        work = _Convolution(x, w, "valid")
    y = work.cast(work.by_sums(call.float_dtype(w.dtype)))
    is_swapped = work.mode == "valid" and w.size > x.size  # SciPy then conjugates in1 in place of in2
    return call.deliver(y.conj() if is_correlation and is_swapped else y)


@operator
def convolve2d(
    in1: ArrayLike, in2: ArrayLike, mode: Overlap = "full", boundary: Boundary = "fill", fillvalue: Any = 0
) -> SameKind:
    """Convolve two matrices by sums of products. `mode` is as for `convolve`.

    Parameters
    ----------
    boundary : {"fill", "wrap", "symm"}
        What lies beyond `in1`: `fillvalue`, its other side, or its mirror image.
    """
    return _in_two_dimensions(in1, in2, mode, boundary, fillvalue, False)


@operator
def correlate2d(
    in1: ArrayLike, in2: ArrayLike, mode: Overlap = "full", boundary: Boundary = "fill", fillvalue: Any = 0
) -> SameKind:
    """Slide the conjugate of `in2` over `in1`, and sum the products. The options are those of `convolve2d`."""
    return _in_two_dimensions(in1, in2, mode, boundary, fillvalue, True)


@named
def correlation_lags(
    in1_len: int, in2_len: int, mode: Overlap = "full", *, device: DeviceLike | None = None
) -> Array:
    """Return the shift of `in2` that each output of `correlate` stands for, for vectors of these lengths."""
    n, k = arguments.integer("in1_len", in1_len, minimum=0), arguments.integer("in2_len", in2_len, minimum=0)
    middle = (n + k - 1) // 2 - n // 2 + 1 - k
    spans = {"full": (1 - k, n), "same": (middle, middle + n), "valid": (min(0, n - k), max(0, n - k) + 1)}
    return arange(*spans[arguments.choice("mode", mode, spans)], device=device)
