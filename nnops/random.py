"""Seeded random arrays. NumPy draws them on the host, so a seed gives NumPy's values on every device."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import DTypeLike

from nnops._api.array import Array, wrap
from nnops._api.creation import asarray, dtype_on
from nnops._api.distributions import RandomState, _Distributions
from nnops._api.indexing import take
from nnops._base import arguments
from nnops._base.arguments import Ints
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import DType, float64, int64, widened
from nnops._base.errors import DTypeError, UnsupportedError, named
from nnops._base.missing import no_such_name
from nnops._base.operand import broadcast_shapes
from nnops._runtime.devices import Device, DeviceLike, chosen_device
from nnops._runtime.host import call_on_host
from nnops._runtime.recording import is_compiling

__all__ = [
    "Generator", "RandomState", "beta", "binomial", "chisquare", "choice", "default_rng", "dirichlet", "exponential",
    "gamma", "geometric", "get_state", "gumbel", "laplace", "logistic", "lognormal", "multinomial",
    "multivariate_normal", "negative_binomial", "normal", "pareto", "permutation", "poisson", "rand", "randint",
    "randn", "random", "random_sample", "rayleigh", "seed", "set_state", "shuffle", "standard_cauchy",
    "standard_normal", "standard_t", "triangular", "uniform", "vonmises", "weibull",
]  # fmt: skip


class Generator(_Distributions[Array]):
    """A source of random arrays. Make one with `default_rng`.

    Its methods follow those of `numpy.random.Generator`. Each also takes a `device`, by default the generator's
    or else the default device, and always returns an `Array`.
    """

    def __init__(self, seed: Any = None, *, device: DeviceLike | None = None) -> None:
        self._source: Any = np.random.default_rng(seed)
        self._device = None if device is None else Device(device)

    def _home(self, device: DeviceLike | None) -> Device:
        return chosen_device(self._device if device is None else device)

    def _draw(
        self,
        draw: Callable[..., Any],
        parameters: tuple[Any, ...],
        size: Ints | None,
        dtype: DType,
        home: Device,
    ) -> Array:
        if is_compiling():
            raise UnsupportedError(
                "a compiled function would repeat one draw. Draw outside it, and pass the array in."
            )
        values = [np.asarray(value) if isinstance(value, Array) else value for value in parameters]
        shape = broadcast_shapes(*map(np.shape, values)) if size is None else arguments.as_shape(size)
        return wrap(home, *call_on_host(home, lambda: draw(*values, size=shape), (), [(shape, dtype)]))

    def _floats(
        self,
        draw: Callable[..., Any],
        parameters: tuple[Any, ...],
        size: Ints | None,
        dtype: Any,
        device: DeviceLike | None,
    ) -> Array:
        home = self._home(device)
        chosen = dtype_on(home, dtype, float64)
        if chosen.kind != "f":
            raise DTypeError(f"dtype must be a real float, got {chosen}")
        return self._draw(
            lambda *values, size: draw(chosen, *values, size=size), parameters, size, chosen, home
        )

    @named
    def random(
        self, size: Ints | None = None, dtype: DTypeLike | None = None, *, device: DeviceLike | None = None
    ) -> Array:
        """Return floats drawn evenly from 0 up to, but without, 1."""

        def draw(chosen: DType, size: Any) -> Any:
            values = self._source.random(size, widened(chosen))
            return (
                values if chosen == values.dtype else np.floor(values * 2048) / 2048
            )  # rounding could reach 1

        return self._floats(draw, (), size, dtype, device)

    @named
    def standard_normal(
        self, size: Ints | None = None, dtype: DTypeLike | None = None, *, device: DeviceLike | None = None
    ) -> Array:
        """Return normal floats with mean 0 and standard deviation 1."""
        return self._floats(
            lambda chosen, size: self._source.standard_normal(size, widened(chosen)), (), size, dtype, device
        )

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
        return self._floats(
            lambda _, *values, size: self._source.normal(*values, size=size),
            (loc, scale),
            size,
            dtype,
            device,
        )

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
        return self._floats(
            lambda _, *values, size: self._source.uniform(*values, size=size),
            (low, high),
            size,
            dtype,
            device,
        )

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
        home = self._home(device)
        chosen, bounds = dtype_on(home, dtype, int64), (0, low) if high is None else (low, high)
        return self._draw(
            partial(self._source.integers, dtype=chosen, endpoint=endpoint), bounds, size, chosen, home
        )

    def _pick(
        self, a: ArrayLike, axis: int, device: DeviceLike | None, draw: Callable[[int, Device], Array]
    ) -> Array:
        """Draw indices below an integer, or elements of an array, which stay on its device."""
        if isinstance(a, int | np.integer):
            return draw(int(a), self._home(device))
        x = asarray(a, device=device if isinstance(a, Array) else self._home(device))
        return take(x, draw(x.shape[arguments.axis_index(axis, x.ndim)], x.device), axis=axis)

    @named
    def permutation(self, x: ArrayLike, axis: int = 0, *, device: DeviceLike | None = None) -> Array:
        """Return an array shuffled along an axis, or the integers below `x` shuffled."""
        return self._pick(
            x,
            axis,
            device,
            lambda n, home: self._draw(lambda size: self._source.permutation(n), (), n, int64, home),
        )

    @named
    def shuffle(self, x: ArrayLike, axis: int = 0) -> None:
        """Shuffle an array along an axis, in place."""
        if isinstance(x, Array):
            x[...] = self.permutation(x, axis)
        else:
            self._source.shuffle(x, axis)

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
            lambda n, home: self._draw(
                partial(self._source.choice, n, replace=replace, p=weights), (), size, int64, home
            ),
        )


def default_rng(seed: Any = None, *, device: DeviceLike | None = None) -> Generator:
    """Return a generator.

    Parameters
    ----------
    seed : int, optional
        Or anything else that `numpy.random.default_rng` takes. By default, fresh entropy.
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

if not TYPE_CHECKING:  # which would take every name to exist
    __getattr__ = partial(no_such_name, __name__)
