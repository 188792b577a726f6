"""`Philox`, and the draws that kernels make from it."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from nnops._api.array import Array, wrap
from nnops._api.creation import asarray, copied
from nnops._api.manipulation import broadcast_to
from nnops._api.operands import scalar
from nnops._base import arguments
from nnops._base.arguments import Ints
from nnops._base.dtypes import DType, extremes, float64, int64, uint32, uint64, widened
from nnops._base.errors import DTypeError, ShapeError, require_known_format
from nnops._base.operand import Shape, broadcast_shapes
from nnops._base.tensor import HostArray, Tensor, View
from nnops._core.expression import Expr
from nnops._core.map.problem import Formula, elementwise
from nnops._core.random import distributions
from nnops._core.random.problem import Distribution, draw
from nnops._runtime.devices import Device, default_dtype
from nnops._runtime.dispatch import run
from nnops._runtime.host import call_on_host, check_values
from nnops._runtime.recording import recording

PICKLE_FORMAT = 1
_MAX_MEAN = 9e18  # of a Poisson distribution, whose counts must fit int64


class Philox:
    """A source of random bits for `Generator`, whose arrays are then drawn by kernels, on their own device.

    A seed gives the same integers and uniform floats on every device and at every thread count. They are not
    NumPy's. Inside a compiled function, each call draws new numbers.

    Parameters
    ----------
    seed : int, optional
        Or a sequence of them, or a `numpy.random.SeedSequence`. By default, fresh entropy.

    Examples
    --------
    >>> rng = nn.random.Generator(nn.random.Philox(0))
    >>> noisy = nn.compile(lambda x: x + rng.standard_normal(x.shape))
    >>> bool(nn.any(noisy(nn.zeros(3)) == noisy(nn.zeros(3))))
    False
    """

    _key: list[int]
    _draws: int
    # The trace that seeded it. A function that does so starts it afresh in each call, so its draws are constants.
    _seeded_in: Callable[[], object]

    def __init__(self, seed: Any = None) -> None:
        sequence = seed if isinstance(seed, np.random.SeedSequence) else np.random.SeedSequence(seed)
        self.__setstate__({"format": PICKLE_FORMAT, "key": sequence.generate_state(2).tolist(), "draws": 0})
        if seed is not None and (trace := recording.get()) is not None:
            self._seeded_in = weakref.ref(trace)

    def _next_state(self) -> HostArray:
        """The counter and the key for one array. The counter's last two words number the arrays."""
        with self._lock:
            number, self._draws = self._draws, self._draws + 1
        return np.array([0, 0, number % 2**32, number >> 32, *self._key], uint32)

    def __getstate__(self) -> dict[str, Any]:
        return {"format": PICKLE_FORMAT, "key": self._key, "draws": self._draws}

    def __setstate__(self, state: dict[str, Any]) -> None:
        require_known_format("Philox", state, PICKLE_FORMAT)
        self._key, self._draws = state["key"], state["draws"]
        self._lock, self._seeded_in = threading.Lock(), lambda: None


def host_generator(source: Philox) -> np.random.Generator:
    """For one draw from a distribution that has no kernel."""
    return np.random.default_rng(source._next_state())


class KernelSampler:
    """Draws one array of a `size` on a device. Its methods take the distribution's parameters."""

    def __init__(self, source: Philox, device: Device, size: Ints | None, dtype: DType) -> None:
        self._source, self._device, self._size, self._dtype = source, device, size, dtype

    def _shape(self, *parameters: Tensor) -> Shape:
        natural = broadcast_shapes(*(x.shape for x in parameters))
        shape = natural if self._size is None else arguments.as_shape(self._size)
        if broadcast_shapes(natural, shape) != shape:
            raise ShapeError(f"parameters of shape {natural} don't fit the size {shape}")
        return shape

    def _draw(self, distribution: Distribution, shape: Shape, dtype: DType, *parameter: Tensor) -> View:
        source, device = self._source, self._device
        is_constant = source._seeded_in() is recording.get()
        # A lambda can't be pickled. That keeps a model's executable, with its copy of the generator, out of the cache.
        state = call_on_host(device, lambda: source._next_state(), (), [((6,), uint32)], is_constant)
        return run(device, draw, (distribution, shape, dtype), [*state, *parameter])

    def _mapped(self, formula: Formula, *tensors: Tensor) -> Array:
        return wrap(self._device, run(self._device, elementwise, (formula, self._dtype), tensors))

    def _parameter(self, value: Any, dtype: DType) -> Tensor:
        """A number as an immediate, and anything else on the device."""
        if type(value) is Array or np.ndim(value):
            return asarray(value, dtype, device=self._device)._tensor
        return scalar(value, dtype)

    def _real(self, name: str, value: Any, low: float | None = None) -> Tensor:
        largest = float(np.finfo(dtype := widened(self._dtype)).max)
        return self._parameter(_within(name, value, -largest if low is None else low, largest), dtype)

    def _standard(self, distribution: Distribution) -> Array:
        return wrap(self._device, self._draw(distribution, self._shape(), self._dtype))

    def _transformed(self, formula: Formula, distribution: Distribution, *parameters: Tensor) -> Array:
        drawn = self._draw(distribution, self._shape(*parameters), widened(self._dtype))
        return self._mapped(formula, drawn, *parameters)

    def random(self) -> Array:
        return self._standard(distributions.uniform)

    def standard_normal(self) -> Array:
        return self._standard(distributions.normal)

    def standard_exponential(self) -> Array:
        return self._standard(distributions.exponential)

    def uniform(self, low: Any, high: Any) -> Array:
        bounds = self._real("low", low), self._real("high", high)
        return self._transformed(distributions.stretched, distributions.uniform, *bounds)

    def normal(self, loc: Any, scale: Any) -> Array:
        terms = self._real("scale", scale, 0), self._real("loc", loc)
        return self._transformed(_scaled_and_shifted, distributions.normal, *terms)

    def exponential(self, scale: Any) -> Array:
        return self._transformed("multiply", distributions.exponential, self._real("scale", scale, 0))

    def poisson(self, lam: Any) -> Array:
        mean = self._parameter(_within("lam", lam, 0, _MAX_MEAN), default_dtype(self._device, float64))
        shape = self._shape(mean)
        means = (
            asarray(mean, device=self._device) if isinstance(mean, np.generic) else wrap(self._device, mean)
        )
        if means.size > 1:
            means = copied(broadcast_to(means, shape), c_order=True)
        return wrap(self._device, self._draw(distributions.poisson, shape, int64, means._tensor))

    def integers(self, low: Any, high: Any, endpoint: bool) -> Array:
        if self._dtype.kind not in "biu":
            raise DTypeError(f"dtype must be an integer, got {self._dtype}")
        least, most = map(int, extremes(self._dtype))
        beyond = int(not endpoint)
        first = self._parameter(_within("low", low, least, most), self._dtype)
        last = self._parameter(_within("high", high, least + beyond, most + beyond) - beyond, self._dtype)
        shape = self._shape(first, last)
        if isinstance(first, np.generic) and isinstance(last, np.generic):
            _require_order(first.item() > last.item())
            is_narrow = last.item() - first.item() < 2**32
        else:
            crossed = run(self._device, elementwise, ("greater",), (first, last))
            check_values(
                self._device, crossed, lambda tensor: _require_order(wrap(self._device, tensor).any())
            )
            is_narrow = self._dtype.itemsize < 8
        numbers = [self._draw(distributions.bits, shape, uint64) for _ in range(1 if is_narrow else 2)]
        return self._mapped(distributions.bounded, first, last, *numbers)


def _scaled_and_shifted(x: Expr, scale: Expr, shift: Expr) -> Expr:
    return x * scale + shift


def _within(name: str, value: Any, low: float, high: float) -> Any:
    """A parameter as a number or an array, once it is known to lie between the bounds."""

    def require(least: float, most: float) -> None:
        if not low <= least <= most <= high:
            raise ValueError(f"{name} must be between {low} and {high}, and not NaN")

    def check(values: Any) -> None:
        if values.size:
            require(values.min().item(), values.max().item())

    if type(value) in (int, float):
        require(value, value)
        return value
    given = value if type(value) is Array else np.asarray(value)
    if given.dtype.kind not in "biuf":
        raise DTypeError(f"{name} must be real, but has dtype {given.dtype}")
    if type(given) is Array:
        check_values(given._device, given._tensor, lambda tensor: check(wrap(given._device, tensor)))
        return given
    check(given)
    return given if given.ndim else given.item()


def _require_order(is_crossed: Any) -> None:
    if is_crossed:
        raise ValueError("there is no integer between low and high")
