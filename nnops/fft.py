"""Fourier transforms."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, get_args

import numpy as np
from numpy.typing import DTypeLike

from nnops._api.array import Array
from nnops._api.creation import dtype_on
from nnops._api.joining import roll
from nnops._api.operands import as_array, counting, is_on_host, primitive
from nnops._base import arguments
from nnops._base.arguments import Ints
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import complex64, float64, floating, require_real
from nnops._base.errors import ShapeError, named
from nnops._base.interrupts import LARGE_CALL
from nnops._base.missing import no_such_name
from nnops._base.options import FftNorm
from nnops._core.fourier.problem import FROM_REAL, TO_REAL, fourier
from nnops._runtime.devices import CPU, DeviceLike, chosen_device, default_dtype
from nnops._runtime.dispatch import run

__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifft2", "ifftn", "ifftshift", "ihfft", "irfft",
    "irfft2", "irfftn", "rfft", "rfft2", "rfftfreq", "rfftn",
]  # fmt: skip


def _transform(name: str, x: Array, sizes: Sequence[Any] | None, axes: Any, norm: str | None) -> Array:
    """The transform `name` along the last of the axes, and the complex one in its direction along the others."""
    if axes is None:
        axes = range(x.ndim) if sizes is None else range(-len(sizes), 0)
    axes = arguments.axis_indices(axes, x.ndim)
    norm = arguments.choice("norm", norm or "backward", get_args(FftNorm))
    lengths = [x.shape[axis] for axis in axes]
    if not axes and name in FROM_REAL + TO_REAL:
        raise ShapeError("a real transform needs at least one axis")
    if sizes is None and name in TO_REAL:
        lengths[-1] = 2 * (lengths[-1] - 1)
    elif sizes is not None:
        given = arguments.per_axis("the transform's size", list(sizes), len(axes), minimum=-1)
        lengths = [length if size == -1 else size for size, length in zip(given, lengths, strict=True)]
    if min(lengths, default=1) < 1:
        raise ShapeError(
            f"a transform needs at least one point on each axis, got {lengths} from shape {x.shape}"
        )
    if name in FROM_REAL:
        require_real(x=x.dtype)

    dtype = default_dtype(x.device, np.result_type(floating(x.dtype), complex64))
    if not axes:
        return x.astype(dtype)
    names = ["ifft" if name.startswith("i") else "fft"] * (len(axes) - 1) + [name]
    steps = list(zip(names, axes, lengths, strict=True))
    original = x
    for kind, axis, length in steps if name in TO_REAL else reversed(steps):
        options = kind, axis, length, norm, dtype
        keeps_layout = x is not original and kind not in TO_REAL and length == x.shape[axis]
        if keeps_layout and x.size >= LARGE_CALL and is_on_host(x):
            # In place, as fresh pages cost as much as the transform.
            run(CPU, fourier, (*options, True), (x._tensor,), x._tensor)
        else:
            x = primitive(fourier, options, x)
    return x


def _along_one(name: str, x: ArrayLike, n: int | None, axis: int, norm: str | None) -> Array:
    sizes = None if n is None else [arguments.integer("n", n, minimum=1)]
    return _transform(name, as_array(x), sizes, arguments.integer("axis", axis), norm)


@named
def fft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: FftNorm | None = "backward") -> Array:
    """Return the discrete Fourier transform along an axis.

    Parameters
    ----------
    x : array_like
        The input.
    n : int, optional
        The length of the transform. The input is cut, or padded with zeros, to fit.
    axis : int
        The axis to work along.
    norm : {"backward", "ortho", "forward"}
        Which direction divides by the length. With "ortho", both divide by its square root.
    """
    return _along_one("fft", x, n, axis, norm)


@named
def ifft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: FftNorm | None = "backward") -> Array:
    """Invert `fft`.

    Parameters
    ----------
    x : array_like
        The input.
    n : int, optional
        The length of the transform. The input is cut, or padded with zeros, to fit.
    axis : int
        The axis to work along.
    norm : {"backward", "ortho", "forward"}
        Which direction divides by the length. With "ortho", both divide by its square root.
    """
    return _along_one("ifft", x, n, axis, norm)


@named
def rfft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: FftNorm | None = "backward") -> Array:
    """Return the transform of a real signal, for the frequencies from zero up.

    Parameters
    ----------
    x : array_like
        The input.
    n : int, optional
        The length of the transform. The input is cut, or padded with zeros, to fit.
    axis : int
        The axis to work along.
    norm : {"backward", "ortho", "forward"}
        Which direction divides by the length. With "ortho", both divide by its square root.
    """
    return _along_one("rfft", x, n, axis, norm)


@named
def irfft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: FftNorm | None = "backward") -> Array:
    """Invert `rfft`. By default the signal has an even length.

    Parameters
    ----------
    x : array_like
        The input.
    n : int, optional
        The length of the transform. The input is cut, or padded with zeros, to fit.
    axis : int
        The axis to work along.
    norm : {"backward", "ortho", "forward"}
        Which direction divides by the length. With "ortho", both divide by its square root.
    """
    return _along_one("irfft", x, n, axis, norm)


@named
def hfft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: FftNorm | None = "backward") -> Array:
    """Return the real spectrum of a Hermitian signal, given by its first half.

    Parameters
    ----------
    x : array_like
        The input.
    n : int, optional
        The length of the transform. The input is cut, or padded with zeros, to fit.
    axis : int
        The axis to work along.
    norm : {"backward", "ortho", "forward"}
        Which direction divides by the length. With "ortho", both divide by its square root.
    """
    return _along_one("hfft", x, n, axis, norm)


@named
def ihfft(x: ArrayLike, /, n: int | None = None, axis: int = -1, norm: FftNorm | None = "backward") -> Array:
    """Invert `hfft`.

    Parameters
    ----------
    x : array_like
        The input.
    n : int, optional
        The length of the transform. The input is cut, or padded with zeros, to fit.
    axis : int
        The axis to work along.
    norm : {"backward", "ortho", "forward"}
        Which direction divides by the length. With "ortho", both divide by its square root.
    """
    return _along_one("ihfft", x, n, axis, norm)


@named
def fftn(
    x: ArrayLike,
    /,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: FftNorm | None = "backward",
) -> Array:
    """Return the discrete Fourier transform along several axes.

    Parameters
    ----------
    x : array_like
        The input.
    s : sequence of int, optional
        The length of the transform on each axis; -1 keeps the input's.
    axes : sequence of int, optional
        By default, all of them.
    norm : {"backward", "ortho", "forward"}
        Which direction divides by the length. With "ortho", both divide by its square root.
    """
    return _transform("fft", as_array(x), s, axes, norm)


@named
def ifftn(
    x: ArrayLike,
    /,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: FftNorm | None = "backward",
) -> Array:
    """Invert `fftn`.

    Parameters
    ----------
    x : array_like
        The input.
    s : sequence of int, optional
        The length of the transform on each axis; -1 keeps the input's.
    axes : sequence of int, optional
        By default, all of them.
    norm : {"backward", "ortho", "forward"}
        Which direction divides by the length. With "ortho", both divide by its square root.
    """
    return _transform("ifft", as_array(x), s, axes, norm)


@named
def rfftn(
    x: ArrayLike,
    /,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: FftNorm | None = "backward",
) -> Array:
    """Return the transform of a real signal along several axes, halved along the last.

    Parameters
    ----------
    x : array_like
        The input.
    s : sequence of int, optional
        The length of the transform on each axis; -1 keeps the input's.
    axes : sequence of int, optional
        By default, all of them.
    norm : {"backward", "ortho", "forward"}
        Which direction divides by the length. With "ortho", both divide by its square root.
    """
    return _transform("rfft", as_array(x), s, axes, norm)


@named
def irfftn(
    x: ArrayLike,
    /,
    s: Sequence[int] | None = None,
    axes: Sequence[int] | None = None,
    norm: FftNorm | None = "backward",
) -> Array:
    """Invert `rfftn`.

    Parameters
    ----------
    x : array_like
        The input.
    s : sequence of int, optional
        The length of the transform on each axis; -1 keeps the input's.
    axes : sequence of int, optional
        By default, all of them.
    norm : {"backward", "ortho", "forward"}
        Which direction divides by the length. With "ortho", both divide by its square root.
    """
    return _transform("irfft", as_array(x), s, axes, norm)


@named
def fft2(
    a: ArrayLike, s: Sequence[int] | None = None, axes: Sequence[int] = (-2, -1), norm: FftNorm | None = None
) -> Array:
    """Return `fftn`, by default along the last two axes."""
    return fftn(a, s, axes, norm)


@named
def ifft2(
    a: ArrayLike, s: Sequence[int] | None = None, axes: Sequence[int] = (-2, -1), norm: FftNorm | None = None
) -> Array:
    """Return `ifftn`, by default along the last two axes."""
    return ifftn(a, s, axes, norm)


@named
def rfft2(
    a: ArrayLike, s: Sequence[int] | None = None, axes: Sequence[int] = (-2, -1), norm: FftNorm | None = None
) -> Array:
    """Return `rfftn`, by default along the last two axes."""
    return rfftn(a, s, axes, norm)


@named
def irfft2(
    a: ArrayLike, s: Sequence[int] | None = None, axes: Sequence[int] = (-2, -1), norm: FftNorm | None = None
) -> Array:
    """Return `irfftn`, by default along the last two axes."""
    return irfftn(a, s, axes, norm)


def _frequencies(steps: Array, n: int, d: float, dtype: Any) -> Array:
    return (steps * (1.0 / (n * d))).astype(dtype_on(steps.device, dtype, float64), copy=False)


@named
def fftfreq(
    n: int, /, d: float = 1.0, *, dtype: DTypeLike | None = None, device: DeviceLike | None = None
) -> Array:
    """Return the frequencies of the outputs of `fft`.

    Parameters
    ----------
    n : int
        The length of the signal.
    d : float
        The spacing of the samples.
    dtype : dtype, optional
        By default, the default float.
    device : Device or str, optional
        By default, the default device.
    """
    n = arguments.integer("n", n, minimum=1)
    return _frequencies((counting(n, chosen_device(device)) + n // 2) % n - n // 2, n, d, dtype)


@named
def rfftfreq(
    n: int, /, d: float = 1.0, *, dtype: DTypeLike | None = None, device: DeviceLike | None = None
) -> Array:
    """Return the frequencies of the outputs of `rfft`.

    Parameters
    ----------
    n : int
        The length of the signal.
    d : float
        The spacing of the samples.
    dtype : dtype, optional
        By default, the default float.
    device : Device or str, optional
        By default, the default device.
    """
    n = arguments.integer("n", n, minimum=1)
    return _frequencies(counting(n // 2 + 1, chosen_device(device)), n, d, dtype)


def _shifted(x: Array, axes: Ints | None, direction: int) -> Array:
    chosen = arguments.axis_indices(axes, x.ndim)
    return roll(x, [direction * (x.shape[axis] // 2) for axis in chosen], axis=chosen)


@named
def fftshift(x: ArrayLike, /, axes: Ints | None = None) -> Array:
    """Move the zero frequency to the middle.

    Parameters
    ----------
    x : array_like
        The input.
    axes : sequence of int, optional
        By default, all of them.
    """
    return _shifted(as_array(x), axes, 1)


@named
def ifftshift(x: ArrayLike, /, axes: Ints | None = None) -> Array:
    """Invert `fftshift`.

    Parameters
    ----------
    x : array_like
        The input.
    axes : sequence of int, optional
        By default, all of them.
    """
    return _shifted(as_array(x), axes, -1)


if not TYPE_CHECKING:  # a type checker would take every name to exist
    __getattr__ = functools.partial(no_such_name, __name__)
