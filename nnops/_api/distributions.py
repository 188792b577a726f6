"""Random numbers that NumPy draws on the host. The legacy `RandomState` is here too."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Generic, TypeVar, cast

import numpy as np
from numpy.typing import DTypeLike

from nnops._api.array import Array, wrap
from nnops._api.creation import asarray
from nnops._api.indexing import take
from nnops._api.philox import Philox, host_generator
from nnops._base.arguments import Ints, as_shape
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import DType, widened
from nnops._base.errors import UnsupportedError, named
from nnops._base.nesting import map_leaves
from nnops._base.operand import broadcast_shapes
from nnops._runtime.devices import Device, DeviceLike, chosen_device
from nnops._runtime.host import call_on_host
from nnops._runtime.recording import is_compiling

Drawn = TypeVar("Drawn")


class HostSampler:
    """Draws one array of a `size` with NumPy's generator, and moves it to a device."""

    def __init__(self, source: np.random.Generator, device: Device, size: Ints | None, dtype: DType) -> None:
        self._source: Any = source
        self._device, self._size, self._dtype = device, size, dtype

    def _draw(self, draw: Callable[..., Any], *parameters: Any) -> Array:
        values = [np.asarray(value) if isinstance(value, Array) else value for value in parameters]
        shape = broadcast_shapes(*map(np.shape, values)) if self._size is None else as_shape(self._size)
        drawn = call_on_host(self._device, lambda: draw(*values, size=shape), (), [(shape, self._dtype)])
        return wrap(self._device, *drawn)

    def random(self) -> Array:
        def draw(size: Any) -> Any:
            values = self._source.random(size, widened(self._dtype))
            # Round down to float16's 11 bits, since rounding to the nearest could reach 1.
            return values if self._dtype == values.dtype else np.floor(values * 2048) / 2048

        return self._draw(draw)

    def standard_normal(self) -> Array:
        return self._draw(functools.partial(self._source.standard_normal, dtype=widened(self._dtype)))

    def standard_exponential(self) -> Array:
        return self._draw(functools.partial(self._source.standard_exponential, dtype=widened(self._dtype)))

    def uniform(self, low: Any, high: Any) -> Array:
        return self._draw(self._source.uniform, low, high)

    def normal(self, loc: Any, scale: Any) -> Array:
        return self._draw(self._source.normal, loc, scale)

    def exponential(self, scale: Any) -> Array:
        return self._draw(self._source.exponential, scale)

    def poisson(self, lam: Any) -> Array:
        return self._draw(self._source.poisson, lam)

    def integers(self, low: Any, high: Any, endpoint: bool) -> Array:
        return self._draw(
            functools.partial(self._source.integers, dtype=self._dtype, endpoint=endpoint), low, high
        )

    def permutation(self, count: int) -> Array:
        return self._draw(lambda size: self._source.permutation(count))

    def choice(self, count: int, replace: bool, chances: Any) -> Array:
        return self._draw(functools.partial(self._source.choice, count, replace=replace, p=chances))


class _Distributions(Generic[Drawn]):
    """The methods that `Generator` and `RandomState` have in common."""

    _source: Any  # NumPy's generator, or a Philox
    _device: Device | None

    @property
    def _on_host(self) -> Any:
        """NumPy's generator, for one draw."""
        if is_compiling():
            raise UnsupportedError(
                "a compiled function would repeat one draw. Draw outside it and pass the array in, or draw uniform, "
                "normal, integer, exponential or Poisson numbers from nn.random.Generator(nn.random.Philox(seed))."
            )
        return host_generator(self._source) if type(self._source) is Philox else self._source

    def _values(self, method: str, *parameters: Any) -> Any:
        draw = getattr(self._on_host, method)
        on_host = map_leaves(lambda leaf: np.asarray(leaf)[()] if type(leaf) is Array else leaf, parameters)
        return draw(*on_host)

    def _placed(self, values: Any, device: DeviceLike | None) -> Any:
        return asarray(values, device=chosen_device(self._device if device is None else device))

    def _by_numpy(self, method: str, device: DeviceLike | None, *parameters: Any) -> Drawn:
        return cast(Drawn, self._placed(self._values(method, *parameters), device))

    @named
    def beta(
        self, a: ArrayLike, b: ArrayLike, size: Ints | None = None, *, device: DeviceLike | None = None
    ) -> Drawn:
        """Return floats from the beta distribution."""
        return self._by_numpy("beta", device, a, b, size)

    @named
    def binomial(
        self, n: ArrayLike, p: ArrayLike, size: Ints | None = None, *, device: DeviceLike | None = None
    ) -> Drawn:
        """Return the successes in `n` trials of probability `p`."""
        return self._by_numpy("binomial", device, n, p, size)

    @named
    def chisquare(
        self, df: ArrayLike, size: Ints | None = None, *, device: DeviceLike | None = None
    ) -> Drawn:
        """Return floats from the chi-squared distribution."""
        return self._by_numpy("chisquare", device, df, size)

    @named
    def dirichlet(
        self, alpha: ArrayLike, size: Ints | None = None, *, device: DeviceLike | None = None
    ) -> Drawn:
        """Return vectors of shares that add up to 1, from the Dirichlet distribution."""
        return self._by_numpy("dirichlet", device, alpha, size)

    @named
    def gamma(
        self,
        shape: ArrayLike,
        scale: ArrayLike = 1.0,
        size: Ints | None = None,
        *,
        device: DeviceLike | None = None,
    ) -> Drawn:
        """Return floats from the gamma distribution."""
        return self._by_numpy("gamma", device, shape, scale, size)

    @named
    def geometric(self, p: ArrayLike, size: Ints | None = None, *, device: DeviceLike | None = None) -> Drawn:
        """Return the number of trials up to the first success."""
        return self._by_numpy("geometric", device, p, size)

    @named
    def gumbel(
        self,
        loc: ArrayLike = 0.0,
        scale: ArrayLike = 1.0,
        size: Ints | None = None,
        *,
        device: DeviceLike | None = None,
    ) -> Drawn:
        """Return floats from the Gumbel distribution."""
        return self._by_numpy("gumbel", device, loc, scale, size)

    @named
    def laplace(
        self,
        loc: ArrayLike = 0.0,
        scale: ArrayLike = 1.0,
        size: Ints | None = None,
        *,
        device: DeviceLike | None = None,
    ) -> Drawn:
        """Return floats from the Laplace distribution."""
        return self._by_numpy("laplace", device, loc, scale, size)

    @named
    def logistic(
        self,
        loc: ArrayLike = 0.0,
        scale: ArrayLike = 1.0,
        size: Ints | None = None,
        *,
        device: DeviceLike | None = None,
    ) -> Drawn:
        """Return floats from the logistic distribution."""
        return self._by_numpy("logistic", device, loc, scale, size)

    @named
    def lognormal(
        self,
        mean: ArrayLike = 0.0,
        sigma: ArrayLike = 1.0,
        size: Ints | None = None,
        *,
        device: DeviceLike | None = None,
    ) -> Drawn:
        """Return floats whose logarithm is normal."""
        return self._by_numpy("lognormal", device, mean, sigma, size)

    @named
    def multinomial(
        self, n: ArrayLike, pvals: ArrayLike, size: Ints | None = None, *, device: DeviceLike | None = None
    ) -> Drawn:
        """Return how often each outcome occurs in `n` trials."""
        return self._by_numpy("multinomial", device, n, pvals, size)

    @named
    def multivariate_normal(
        self, mean: ArrayLike, cov: ArrayLike, size: Ints | None = None, *, device: DeviceLike | None = None
    ) -> Drawn:
        """Return normal vectors with this mean and covariance."""
        return self._by_numpy("multivariate_normal", device, mean, cov, size)

    @named
    def negative_binomial(
        self, n: ArrayLike, p: ArrayLike, size: Ints | None = None, *, device: DeviceLike | None = None
    ) -> Drawn:
        """Return the failures before the `n`-th success."""
        return self._by_numpy("negative_binomial", device, n, p, size)

    @named
    def pareto(self, a: ArrayLike, size: Ints | None = None, *, device: DeviceLike | None = None) -> Drawn:
        """Return floats from the Pareto distribution of the second kind."""
        return self._by_numpy("pareto", device, a, size)

    @named
    def rayleigh(
        self, scale: ArrayLike = 1.0, size: Ints | None = None, *, device: DeviceLike | None = None
    ) -> Drawn:
        """Return floats from the Rayleigh distribution."""
        return self._by_numpy("rayleigh", device, scale, size)

    @named
    def standard_cauchy(self, size: Ints | None = None, *, device: DeviceLike | None = None) -> Drawn:
        """Return floats from the Cauchy distribution."""
        return self._by_numpy("standard_cauchy", device, size)

    @named
    def standard_t(
        self, df: ArrayLike, size: Ints | None = None, *, device: DeviceLike | None = None
    ) -> Drawn:
        """Return floats from Student's t distribution."""
        return self._by_numpy("standard_t", device, df, size)

    @named
    def triangular(
        self,
        left: ArrayLike,
        mode: ArrayLike,
        right: ArrayLike,
        size: Ints | None = None,
        *,
        device: DeviceLike | None = None,
    ) -> Drawn:
        """Return floats from a triangular distribution."""
        return self._by_numpy("triangular", device, left, mode, right, size)

    @named
    def vonmises(
        self, mu: ArrayLike, kappa: ArrayLike, size: Ints | None = None, *, device: DeviceLike | None = None
    ) -> Drawn:
        """Return angles from the von Mises distribution."""
        return self._by_numpy("vonmises", device, mu, kappa, size)

    @named
    def weibull(self, a: ArrayLike, size: Ints | None = None, *, device: DeviceLike | None = None) -> Drawn:
        """Return floats from the Weibull distribution."""
        return self._by_numpy("weibull", device, a, size)


class RandomState(_Distributions[Any]):
    """NumPy's legacy generator, whose numbers a seed gives here too. The functions of `nnops.random` share one.

    As in NumPy, a single number comes as a plain scalar. Arrays go to `device`, or else to the default device.
    """

    def __init__(self, seed: Any = None, *, device: DeviceLike | None = None) -> None:
        self._device = None if device is None else Device(device)
        if seed is not None:
            self.seed(seed)

    @functools.cached_property
    def _source(self) -> Any:
        """Made on first use, since importing `numpy.random` takes a while."""
        return np.random.RandomState()

    def _placed(self, values: Any, device: DeviceLike | None) -> Any:
        return super()._placed(values, device) if isinstance(values, np.ndarray) else values

    @named
    def seed(self, seed: Any = None) -> None:
        """Start the sequence again from a seed, by default from fresh entropy."""
        self._source.seed(np.asarray(seed)[()] if type(seed) is Array else seed)

    def get_state(self) -> Any:
        """Return the state, for `set_state`."""
        return self._source.get_state()

    def set_state(self, state: Any) -> None:
        """Go on from a state that `get_state` gave."""
        self._source.set_state(state)

    @named
    def rand(self, *shape: int, device: DeviceLike | None = None) -> Any:
        """Return `random`, for a shape that is given as several integers."""
        return self._by_numpy("rand", device, *shape)

    @named
    def randn(self, *shape: int, device: DeviceLike | None = None) -> Any:
        """Return `standard_normal`, for a shape that is given as several integers."""
        return self._by_numpy("randn", device, *shape)

    @named
    def randint(
        self, low: ArrayLike, high: ArrayLike | None = None, size: Ints | None = None, dtype: DTypeLike = int, *,
        device: DeviceLike | None = None,
    ) -> Any:  # fmt: skip
        """Return integers from `low` up to `high`, or from zero up to `low`."""
        return self._by_numpy("randint", device, low, high, size, dtype)

    @named
    def random(self, size: Ints | None = None, *, device: DeviceLike | None = None) -> Any:
        """Return floats drawn evenly from 0 up to, but without, 1."""
        return self._by_numpy("random", device, size)

    @named
    def standard_normal(self, size: Ints | None = None, *, device: DeviceLike | None = None) -> Any:
        """Return normal floats with mean 0 and standard deviation 1."""
        return self._by_numpy("standard_normal", device, size)

    @named
    def normal(
        self,
        loc: ArrayLike = 0.0,
        scale: ArrayLike = 1.0,
        size: Ints | None = None,
        *,
        device: DeviceLike | None = None,
    ) -> Any:
        """Return normal floats with mean `loc` and standard deviation `scale`."""
        return self._by_numpy("normal", device, loc, scale, size)

    @named
    def uniform(
        self,
        low: ArrayLike = 0.0,
        high: ArrayLike = 1.0,
        size: Ints | None = None,
        *,
        device: DeviceLike | None = None,
    ) -> Any:
        """Return floats drawn evenly between `low` and `high`."""
        return self._by_numpy("uniform", device, low, high, size)

    @named
    def exponential(
        self, scale: ArrayLike = 1.0, size: Ints | None = None, *, device: DeviceLike | None = None
    ) -> Any:
        """Return floats from the exponential distribution with mean `scale`."""
        return self._by_numpy("exponential", device, scale, size)

    @named
    def poisson(
        self, lam: ArrayLike = 1.0, size: Ints | None = None, *, device: DeviceLike | None = None
    ) -> Any:
        """Return counts from the Poisson distribution with mean `lam`."""
        return self._by_numpy("poisson", device, lam, size)

    random_sample = random

    @named
    def choice(
        self, a: ArrayLike, size: Ints | None = None, replace: bool = True, p: ArrayLike | None = None, *,
        device: DeviceLike | None = None,
    ) -> Any:  # fmt: skip
        """Return a sample of a vector, or of the integers below `a`, with probabilities `p`."""
        if type(a) is Array and a.ndim == 1:
            return take(asarray(a, device=device), self._values("choice", len(a), size, replace, p))
        return self._by_numpy("choice", device, a, size, replace, p)

    @named
    def permutation(self, x: ArrayLike, *, device: DeviceLike | None = None) -> Any:
        """Return an array shuffled along its first axis, or the integers below `x` shuffled."""
        if type(x) is Array and x.ndim:
            return take(asarray(x, device=device), self._values("permutation", len(x)), 0)
        return self._by_numpy("permutation", device, x)

    @named
    def shuffle(self, x: Any) -> None:
        """Shuffle an array or a list along its first axis, in place."""
        if type(x) is Array:
            x[...] = x[self._values("permutation", len(x))]
        else:
            self._source.shuffle(x)
