"""Seeded random arrays.

By default NumPy draws them on the host, so a seed gives NumPy's values on every device. With `Philox`, kernels do.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from nnops._api.array import Array
from nnops._api.creation import asarray, dtype_on
from nnops._api.distributions import HostSampler, RandomState, _Distributions
from nnops._api.indexing import take
from nnops._api.philox import KernelSampler, Philox
from nnops._base import arguments
from nnops._base.arguments import Ints
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import DType, float64, int64
from nnops._base.errors import DTypeError, named
from nnops._base.missing import no_such_name
from nnops._runtime.devices import Device, DeviceLike, chosen_device

__all__ = [
    "Generator", "Philox", "RandomState", "beta", "binomial", "chisquare", "choice", "default_rng", "dirichlet",
    "exponential", "gamma", "geometric", "get_state", "gumbel", "laplace", "logistic", "lognormal", "multinomial",
    "multivariate_normal", "negative_binomial", "normal", "pareto", "permutation", "poisson", "rand", "randint",
    "randn", "random", "random_sample", "rayleigh", "seed", "set_state", "shuffle", "standard_cauchy",
    "standard_normal", "standard_t", "triangular", "uniform", "vonmises", "weibull",
]  # fmt: skip

Sampler: TypeAlias = HostSampler | KernelSampler


class Generator(_Distributions[Array]):
    """A source of random arrays. Make one with `default_rng`, or from a `Philox`.

    Its methods follow those of `numpy.random.Generator`. Each also takes a `device`, by default the generator's
    or else the default device, and always returns an `Array`. With `Philox`, kernels draw the uniform, normal,
    integer, exponential and Poisson numbers, and NumPy the rest.
    """

    def __init__(self, seed: Any = None, *, device: DeviceLike | None = None) -> None:
        self._source: Any = seed if type(seed) is Philox else np.random.default_rng(seed)
        self._device = None if device is None else Device(device)

    def _home(self, device: DeviceLike | None) -> Device:
        return chosen_device(self._device if device is None else device)

    def _sampler(self, size: Ints | None, dtype: Any, default: DType, device: DeviceLike | None) -> Sampler:
        home = self._home(device)
        chosen = dtype_on(home, dtype, default)
        if default.kind == "f" and chosen.kind != "f":
            raise DTypeError(f"dtype must be a real float, got {chosen}")
        if type(self._source) is Philox:
            return KernelSampler(self._source, home, size, chosen)
        return HostSampler(self._on_host, home, size, chosen)

    def _floats(self, size: Ints | None, dtype: Any, device: DeviceLike | None) -> Sampler:
        return self._sampler(size, dtype, float64, device)

    @named
    def random(
        self, size: Ints | None = None, dtype: DTypeLike | None = None, *, device: DeviceLike | None = None
    ) -> Array:
        """Return floats drawn evenly from 0 up to, but without, 1."""
        return self._floats(size, dtype, device).random()

    @named
    def standard_normal(
        self, size: Ints | None = None, dtype: DTypeLike | None = None, *, device: DeviceLike | None = None
    ) -> Array:
        """Return normal floats with mean 0 and standard deviation 1."""
        return self._floats(size, dtype, device).standard_normal()

    @named
    def standard_exponential(
        self, size: Ints | None = None, dtype: DTypeLike | None = None, *, device: DeviceLike | None = None
    ) -> Array:
        """Return floats from the exponential distribution with mean 1."""
        return self._floats(size, dtype, device).standard_exponential()

    @named
    def normal(
        self,
        loc: ArrayLike = 0.0,
        scale: ArrayLike = 1.0,
        size: Ints | None = None,
        *,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> Array:
        """Return normal floats with mean `loc` and standard deviation `scale`."""
        return self._floats(size, dtype, device).normal(loc, scale)

    @named
    def uniform(
        self,
        low: ArrayLike = 0.0,
        high: ArrayLike = 1.0,
        size: Ints | None = None,
        *,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> Array:
        """Return floats drawn evenly between `low` and `high`."""
        return self._floats(size, dtype, device).uniform(low, high)

    @named
    def exponential(
        self,
        scale: ArrayLike = 1.0,
        size: Ints | None = None,
        *,
        dtype: DTypeLike | None = None,
        device: DeviceLike | None = None,
    ) -> Array:
        """Return floats from the exponential distribution with mean `scale`."""
        return self._floats(size, dtype, device).exponential(scale)

    @named
    def poisson(
        self, lam: ArrayLike = 1.0, size: Ints | None = None, *, device: DeviceLike | None = None
    ) -> Array:
        """Return counts from the Poisson distribution with mean `lam`."""
        return self._sampler(size, int64, int64, device).poisson(lam)

    @named
    def integers(
        self,
        low: ArrayLike,
        high: ArrayLike | None = None,
        size: Ints | None = None,
        dtype: Any = int64,
        endpoint: bool = False,
        *,
        device: DeviceLike | None = None,
    ) -> Array:
        """Return integers from `low` up to `high`, or from zero up to `low`. `endpoint` includes the last."""
        bounds = (0, low) if high is None else (low, high)
        return self._sampler(size, dtype, int64, device).integers(*bounds, endpoint)

    def _pick(
        self, a: ArrayLike, axis: int, device: DeviceLike | None, draw: Callable[[int, Device], Array]
    ) -> Array:
        """Draw indices below an integer, or elements of an array, which stay on its device."""
        if isinstance(a, int | np.integer) or (type(a) is Array and not a.ndim):
            return draw(operator.index(a), self._home(device))
        x = asarray(a, device=device if isinstance(a, Array) else self._home(device))
        return take(x, draw(x.shape[arguments.axis_index(axis, x.ndim)], x.device), axis=axis)

    @named
    def permutation(self, x: ArrayLike, axis: int = 0, *, device: DeviceLike | None = None) -> Array:
        """Return an array shuffled along an axis, or the integers below `x` shuffled."""
        return self._pick(
            x,
            axis,
            device,
            lambda n, home: HostSampler(self._on_host, home, n, int64).permutation(n),
        )

    @named
    def shuffle(self, x: ArrayLike, axis: int = 0) -> None:
        """Shuffle an array along an axis, in place."""
        if isinstance(x, Array):
            x[...] = self.permutation(x, axis)
        else:  # a trace may shuffle its own lists, for which `compile` warns
            (self._on_host if type(self._source) is Philox else self._source).shuffle(x, axis)

    @named
    def choice(
        self,
        a: ArrayLike,
        size: Ints | None = None,
        replace: bool = True,
        p: ArrayLike | None = None,
        axis: int = 0,
        *,
        device: DeviceLike | None = None,
    ) -> Array:
        """Return a sample along an axis of `a`, or of the integers below it, with probabilities `p`."""
        weights = None if p is None else np.asarray(p)
        return self._pick(
            a,
            axis,
            device,
            lambda n, home: HostSampler(self._on_host, home, size, int64).choice(n, replace, weights),
        )


def default_rng(seed: Any = None, *, device: DeviceLike | None = None) -> Generator:
    """Return a generator.

    Parameters
    ----------
    seed : int, optional
        Or a `Philox`, or anything else that `numpy.random.default_rng` takes. By default, fresh entropy.
    device : Device or str, optional
        Where its arrays go.

    Examples
    --------
    >>> nn.random.default_rng(0).integers(10, size=3).tolist() == np.random.default_rng(0).integers(10, size=3).tolist()
    True
    """
    return seed if isinstance(seed, Generator) else Generator(seed, device=device)


# As in NumPy, the module's functions are the methods of one `RandomState`, which is not NumPy's own.
_shared = RandomState()
beta = _shared.beta
binomial = _shared.binomial
chisquare = _shared.chisquare
choice = _shared.choice
dirichlet = _shared.dirichlet
exponential = _shared.exponential
gamma = _shared.gamma
geometric = _shared.geometric
get_state = _shared.get_state
gumbel = _shared.gumbel
laplace = _shared.laplace
logistic = _shared.logistic
lognormal = _shared.lognormal
multinomial = _shared.multinomial
multivariate_normal = _shared.multivariate_normal
negative_binomial = _shared.negative_binomial
normal = _shared.normal
pareto = _shared.pareto
permutation = _shared.permutation
poisson = _shared.poisson
rand = _shared.rand
randint = _shared.randint
randn = _shared.randn
random = _shared.random
random_sample = _shared.random_sample
rayleigh = _shared.rayleigh
seed = _shared.seed
set_state = _shared.set_state
shuffle = _shared.shuffle
standard_cauchy = _shared.standard_cauchy
standard_normal = _shared.standard_normal
standard_t = _shared.standard_t
triangular = _shared.triangular
uniform = _shared.uniform
vonmises = _shared.vonmises
weibull = _shared.weibull

if not TYPE_CHECKING:  # a type checker would take every name to exist
    __getattr__ = partial(no_such_name, __name__)
