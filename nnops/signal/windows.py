"""Windows of `M` points, as in `scipy.signal.windows`. The host computes them, in float64.

With `sym`, a window is symmetric, for designing filters. Without it, it is periodic, for spectra. The result is an
`Array` on `device`, or an array of the namespace `xp` if that is given.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from nnops._base import arguments
from nnops._base.array_like import ArrayLike
from nnops._base.errors import named
from nnops._base.missing import no_such_name
from nnops._base.tensor import HostArray
from nnops._numpy.common import from_host
from nnops.signal._call import Window

__all__ = [
    "barthann", "bartlett", "blackman", "blackmanharris", "bohman", "boxcar", "chebwin", "cosine", "exponential",
    "flattop", "gaussian", "general_cosine", "general_gaussian", "general_hamming", "get_window", "hamming", "hann",
    "kaiser", "kaiser_bessel_derived", "lanczos", "nuttall", "parzen", "taylor", "triang", "tukey",
]  # fmt: skip

# Other names that `get_window` takes.
_ALIASES = {
    alias: name
    for name, aliases in {
        "barthann": "brthan bth", "bartlett": "bart brt", "blackman": "black blk", "blackmanharris": "blackharr bkh",
        "bohman": "bman bmn", "boxcar": "box ones rect rectangular", "chebwin": "cheb", "cosine": "halfcosine",
        "exponential": "poisson", "flattop": "flat flt", "gaussian": "gauss gss",
        "general_gaussian": "general_gauss ggs", "hamming": "ham hamm", "hann": "han", "kaiser": "ksr",
        "kaiser_bessel_derived": "kbd", "lanczos": "sinc",
        "nuttall": "nut nutl", "parzen": "par parz", "taylor": "taylorwin", "triang": "tri triangle", "tukey": "tuk",
    }.items()
    for alias in aliases.split()
}  # fmt: skip


def _sampled(shape: Callable[[HostArray], Any], M: Any, sym: bool, xp: Any, device: Any) -> Any:
    """`shape` gives a symmetric window from its points' places, which run from -1 to 1.

    A periodic window is the symmetric one of one more point, without its last.
    """
    if not (0 <= M < math.inf and int(M) == M):
        raise ValueError(f"M must be a whole number of points, got {M!r}")
    last = int(M) - 1 if sym else int(M)
    values = shape((2 * np.arange(last + 1) - last) / last)[: int(M)] if M > 1 else np.ones(int(M))
    return (
        from_host(values, device)
        if xp is None
        else xp.asarray(values, **{} if device is None else {"device": device})
    )


def _from_centre(u: HostArray) -> HostArray:
    """The places in samples."""
    return np.arange(len(u)) - (len(u) - 1) / 2


def _cosine_sum(weights: Any, u: HostArray) -> Any:
    return sum(weight * np.cos(k * np.pi * u) for k, weight in enumerate(weights))


def _plain(name: str, summary: str, shape: Callable[[HostArray], Any]) -> Callable[..., Any]:
    """A window that has no parameters."""

    def window(M: int, sym: bool = True, *, xp: Any = None, device: Any = None) -> Any:
        return _sampled(shape, M, sym, xp, device)

    window.__name__ = window.__qualname__ = name
    window.__doc__ = f"Return {summary}."
    return named(window)


def _triangle(u: HostArray) -> Any:
    return 1 - abs(_from_centre(u)) / ((len(u) + 1) // 2)


def _cubic_spline(u: HostArray) -> Any:
    distance = abs(_from_centre(u)) * 2 / len(u)
    return np.where(distance <= 0.5, 1 - 6 * distance**2 * (1 - distance), 2 * (1 - distance) ** 3)


def _convolved_cosines(u: HostArray) -> Any:
    return np.where(abs(u) < 1, (1 - abs(u)) * np.cos(np.pi * u) + np.sin(np.pi * abs(u)) / np.pi, 0)


boxcar = _plain("boxcar", "ones", np.ones_like)
bartlett = _plain("bartlett", "a triangle whose ends are zero", lambda u: 1 - abs(u))
triang = _plain("triang", "a triangle whose ends are not zero", _triangle)
parzen = _plain("parzen", "a cubic B-spline", _cubic_spline)
bohman = _plain("bohman", "the convolution of two half cosines", _convolved_cosines)
cosine = _plain("cosine", "half a period of a cosine", lambda u: np.cos(np.pi * _from_centre(u) / len(u)))
lanczos = _plain("lanczos", "the main lobe of a sinc", np.sinc)
barthann = _plain(
    "barthann", "a blend of `bartlett` and `hann`", lambda u: 0.62 - 0.24 * abs(u) + 0.38 * np.cos(np.pi * u)
)
hann = _plain("hann", "a raised cosine whose ends are zero", partial(_cosine_sum, (0.5, 0.5)))
hamming = _plain(
    "hamming", "a raised cosine that cancels the first side lobe", partial(_cosine_sum, (0.54, 0.46))
)
blackman = _plain("blackman", "Blackman's sum of three cosines", partial(_cosine_sum, (0.42, 0.5, 0.08)))
blackmanharris = _plain(
    "blackmanharris",
    "Harris's sum of four cosines",
    partial(_cosine_sum, (0.35875, 0.48829, 0.14128, 0.01168)),
)
nuttall = _plain(
    "nuttall",
    "Nuttall's sum of four cosines",
    partial(_cosine_sum, (0.3635819, 0.4891775, 0.1365995, 0.0106411)),
)
flattop = _plain(
    "flattop",
    "a window whose main lobe is flat, for measuring amplitudes",
    partial(_cosine_sum, (0.21557895, 0.41663158, 0.277263158, 0.083578947, 0.006947368)),
)


@named
def general_cosine(M: int, a: ArrayLike, sym: bool = True, *, xp: Any = None, device: Any = None) -> Any:
    """Return a sum of cosines of rising frequency, with the weights `a`."""
    return _sampled(partial(_cosine_sum, np.asarray(a, float)), M, sym, xp, device)


@named
def general_hamming(M: int, alpha: float, sym: bool = True, *, xp: Any = None, device: Any = None) -> Any:
    """Return a cosine that is raised by `alpha`, and peaks at 1."""
    return _sampled(partial(_cosine_sum, (alpha, 1 - alpha)), M, sym, xp, device)


@named
def kaiser(M: int, beta: float, sym: bool = True, *, xp: Any = None, device: Any = None) -> Any:
    """Return Kaiser's window, which narrows as `beta` grows."""
    return _sampled(lambda u: np.kaiser(len(u), beta), M, sym, xp, device)


@named
def kaiser_bessel_derived(
    M: int, beta: float, *, sym: bool = True, xp: Any = None, device: Any = None
) -> Any:
    """Return the window whose square is the running sum of a Kaiser window, for the modified cosine transform."""
    if not sym or M % 2:
        raise ValueError(
            f"this window must be symmetric and have an even length, got M={M!r} and sym={sym!r}"
        )

    def shape(u: HostArray) -> Any:
        totals = np.kaiser(len(u) // 2 + 1, beta).cumsum()
        return np.sqrt(np.concatenate([totals[:-1], totals[-2::-1]]) / totals[-1])

    return _sampled(shape, M, sym, xp, device)


@named
def gaussian(M: int, std: float, sym: bool = True, *, xp: Any = None, device: Any = None) -> Any:
    """Return a Gaussian that peaks at 1, with a standard deviation in samples."""
    return general_gaussian(M, 1, std, sym, xp=xp, device=device)


@named
def general_gaussian(
    M: int, p: float, sig: float, sym: bool = True, *, xp: Any = None, device: Any = None
) -> Any:
    """Return ``exp(-abs(n / sig) ** (2 * p) / 2)``, where n counts samples from the centre."""
    return _sampled(lambda u: np.exp(-(abs(_from_centre(u) / sig) ** (2 * p)) / 2), M, sym, xp, device)


@named
def exponential(
    M: int,
    center: float | None = None,
    tau: float = 1.0,
    sym: bool = True,
    *,
    xp: Any = None,
    device: Any = None,
) -> Any:
    """Return a peak that decays by 1/e in `tau` samples. Only a periodic one may have another `center`."""
    if sym and center is not None:
        raise ValueError("a symmetric window has its center in the middle: give sym=False, or no center")

    def shape(u: HostArray) -> Any:
        return np.exp(-abs(_from_centre(u) if center is None else np.arange(len(u)) - center) / tau)

    return _sampled(shape, M, sym, xp, device)


@named
def tukey(M: int, alpha: float = 0.5, sym: bool = True, *, xp: Any = None, device: Any = None) -> Any:
    """Return a flat top between two cosine flanks, which take up the part `alpha` of the window."""

    def shape(u: HostArray) -> Any:
        return 0.5 - 0.5 * np.cos(np.pi * np.minimum((1 - abs(u)) / min(alpha, 1), 1))

    return _sampled(shape if alpha > 0 else np.ones_like, M, sym, xp, device)


@named
def chebwin(M: int, at: float, sym: bool = True, *, xp: Any = None, device: Any = None) -> Any:
    """Return the Dolph-Chebyshev window, all of whose side lobes are `at` decibels down."""

    def shape(u: HostArray) -> Any:
        """Its spectrum is a Chebyshev polynomial, delayed to the window's centre."""
        degree, angles = len(u) - 1, np.pi * np.arange(len(u)) / len(u)
        x = np.cosh(np.arccosh(10 ** (abs(at) / 20)) / degree) * np.cos(angles)
        spectrum = np.cos(degree * np.arccos(x + 0j)).real
        values = np.fft.ifft(spectrum * np.exp(-1j * degree * angles)).real
        values += values[::-1].copy()
        return values / values.max()

    return _sampled(shape, M, sym, xp, device)


@named
def taylor(
    M: int,
    nbar: int = 4,
    sll: float = 30,
    norm: bool = True,
    sym: bool = True,
    *,
    xp: Any = None,
    device: Any = None,
) -> Any:
    """Return Taylor's window, with `nbar` side lobes about `sll` decibels down. `norm` scales its peak to 1."""
    m, a = np.arange(1, nbar), np.arccosh(10 ** (sll / 20)) / np.pi
    # The spectrum is that of a boxcar, with its first zeros moved from the integers to these places.
    squared_zeros = nbar**2 * (a**2 + (m - 0.5) ** 2) / (a**2 + (nbar - 0.5) ** 2)
    harmonics = (
        (-1) ** (k + 1) * np.prod(1 - k**2 / squared_zeros) / np.prod(1 - k**2 / m[m != k] ** 2) for k in m
    )
    weights = np.array([1, *harmonics])
    weights = weights / weights.sum() if norm else weights
    return _sampled(lambda u: _cosine_sum(weights, 2 * _from_centre(u) / len(u)), M, sym, xp, device)


@named
def get_window(window: Window, Nx: int, fftbins: bool = True, *, xp: Any = None, device: Any = None) -> Any:
    """Return a window of `Nx` points: a periodic one with `fftbins`, and else a symmetric one.

    Parameters
    ----------
    window : str, tuple or float
        A window's name, a tuple of its name and parameters, or the `beta` of a Kaiser window. A name that ends in
        "_periodic" or "_symmetric" overrides `fftbins`.

    Examples
    --------
    >>> nn.signal.get_window("hann", 4).round(9).tolist()
    [0.0, 0.5, 1.0, 0.5]
    """
    if not isinstance(Nx, int | np.integer) or Nx < 1:
        raise ValueError(f"Nx must be a positive integer, got {Nx!r}")
    sym = not arguments.flag("fftbins", fftbins)
    if not isinstance(window, str | tuple):
        window = ("kaiser", arguments.real("window", window))
    name, *parameters = window if isinstance(window, tuple) and window else (window,)
    stem, _, ending = str(name).rpartition("_")
    if ending in ("periodic", "symmetric"):
        name, sym = stem, ending == "symmetric"
    name = str(name).replace(" ", "_")
    if (name := _ALIASES.get(name, name)) not in __all__ or name == "get_window":
        raise ValueError(f"{window!r} names no window of nnops.signal.windows")
    function = globals()[name]
    try:
        inspect.signature(function).bind(Nx, *parameters, sym=sym)
    except TypeError as error:
        raise ValueError(f"{window!r} has the wrong parameters for {name}: {error}") from None
    return function(Nx, *parameters, sym=sym, xp=xp, device=device)


if not TYPE_CHECKING:  # a type checker would take every name to exist
    __getattr__ = partial(no_such_name, __name__)
