"""B-splines: the filter that turns an image into their coefficients, and reading them at any points."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from nnops._api.array import Array, wrap
from nnops._api.creation import asarray
from nnops._api.manipulation import along
from nnops._base import arguments
from nnops._base.dtypes import DType, float32, float64
from nnops._base.operand import Shape
from nnops._base.options import BoundaryMode
from nnops._base.tensor import HostArray
from nnops._core.interpolate.formulas import spline_at_knots
from nnops._core.interpolate.problem import Sampling, at_points, on_grid
from nnops._ops.padding import pad
from nnops._ops.staging import dense
from nnops._runtime.devices import CPU, default_dtype
from nnops._runtime.dispatch import Rule, run
from nnops.ndimage._arguments import ArgumentError
from nnops.ndimage._correlation import correlate1d

_MAX_ORDER = 5
_PERIOD = 256  # of the impulse response's transform; the response has died away in a quarter of that
_FILTER_MODES: dict[str, BoundaryMode] = {
    "nearest": "reflect",
    "reflect": "reflect",
    "grid-mirror": "reflect",
    "grid-wrap": "wrap",
}
# No filter has these modes' edges exactly, so the image is padded first, by as much as in SciPy.
_PADDED_MODES, _MARGIN = ("nearest", "grid-constant"), 12


def spline_order(order: Any, minimum: int = 0) -> int:
    number = arguments.integer("order", order)
    if not minimum <= number <= _MAX_ORDER:
        raise ArgumentError(
            f"spline order not supported: it must be from {minimum} to {_MAX_ORDER}, got {number}"
        )
    return number


@functools.cache
def _impulse_response(order: int, dtype: DType) -> HostArray:
    """The prefilter, which undoes a spline's blur, as taps. They decay fast, and end at the dtype's rounding.

    Unlike the usual recursive filter, taps let every output be computed by itself.
    """
    response = np.fft.irfft(1 / np.abs(np.fft.rfft(spline_at_knots(order), _PERIOD)))[: _PERIOD // 4]
    decay = np.abs(response[10] / response[9])
    half = response[: int(np.log(np.finfo(dtype).eps / 8) / np.log(decay)) + 1]
    whole: HostArray = np.concatenate([half[:0:-1], half])
    whole /= whole.sum()
    return whole


def coefficients(x: Array, order: int, axis: int, mode: BoundaryMode, dtype: DType) -> Array:
    """The spline's coefficients along one axis of a real array."""
    precision = float32 if dtype.kind == "f" and dtype.itemsize < 8 else default_dtype(x.device, float64)
    weights = _impulse_response(order, precision)
    return correlate1d(x, weights, axis, dtype, _FILTER_MODES.get(mode, "mirror"))


class Spline(NamedTuple):
    """A real image, how to read it between its elements, and the dtype of what is read."""

    image: Array
    order: int
    mode: BoundaryMode
    fill: float
    needs_filter: bool
    dtype: DType

    @property
    def _real(self) -> DType:
        return default_dtype(self.image.device, float64)

    @property
    def _working(self) -> DType:
        is_single = (
            self.dtype.kind == "f" and np.result_type(self.image.dtype, self.dtype, float32) == float32
        )
        return float32 if is_single else self._real

    @property
    def _margin(self) -> int:
        return _MARGIN if self.needs_filter and self.order > 1 and self.mode in _PADDED_MODES else 0

    def _filtered(self, axes: Shape) -> Array:
        x = self.image
        if not (self.needs_filter and self.order > 1 and x.size):
            return x
        if margin := self._margin:
            widths = [(margin, margin) if axis in axes else (0, 0) for axis in range(x.ndim)]
            with np.errstate(all="ignore"):  # as in SciPy, the margin has the image's dtype
                value = np.array(self.fill).astype(x.dtype).item()
            x = pad(x, widths, "edge") if self.mode == "nearest" else pad(x, widths, constant_values=value)
        for axis in axes:
            x = coefficients(x, self.order, axis, self.mode, self._working)
        return x

    def _read(
        self, rule: Rule, x: Array, coordinates: Array, axes: Shape, shape: Shape, dtype: DType
    ) -> Array:
        sampling = Sampling(axes, self.order, self.mode, self.fill, self._margin, self._real)
        inputs = dense(x.device, x._tensor), coordinates._tensor
        return wrap(x.device, run(x.device, rule, (shape, dtype, *sampling), inputs))

    def _on_grid(
        self, x: Array, tables: Sequence[HostArray], axes: Shape, shape: Shape, dtype: DType
    ) -> Array:
        joined = asarray(np.concatenate(tables, axis=1), self._real, device=x.device)
        return self._read(on_grid, x, joined, axes, shape, dtype)

    def at_points(self, coordinates: Array) -> Array:
        axes = tuple(range(self.image.ndim))
        return self._read(
            at_points, self._filtered(axes), coordinates, axes, coordinates.shape[1:], self.dtype
        )

    def on_affine_grid(self, matrix: HostArray, offset: HostArray, axes: Shape, shape: Shape) -> Array:
        """The matrix has a row for each of the `axes`, and a column for each axis of the result that isn't carried."""
        own = [n for axis, n in enumerate(shape) if axis in axes or axis >= self.image.ndim]
        tables = [np.outer(column, np.arange(n)) for column, n in zip(matrix.T, own, strict=True)]
        tables[0] += offset[:, None]
        return self._on_grid(self._filtered(axes), tables, axes, shape, self.dtype)

    def at_positions(self, positions: Sequence[HostArray]) -> Array:
        """Each axis has its own positions, so the axes can be taken one by one, with far fewer taps."""
        image, shape = self.image, tuple(map(len, positions))
        is_exact_at_knots = self.needs_filter or self.order < 2
        stays = [
            is_exact_at_knots and len(p) == n and np.array_equal(p, np.arange(n))
            for p, n in zip(positions, image.shape, strict=True)
        ]
        if all(stays):  # each element is its own nearest, and needs only rounding to the result's dtype
            return self._replace(order=0)._on_grid(image, [positions[0][None]], (0,), shape, self.dtype)
        axes = tuple(axis for axis in range(image.ndim) if not stays[axis])
        x = self._filtered(axes)
        # Two taps an axis are worth a further pass only on the CPU, and would round an integer's ties otherwise.
        if self.order == 0 or (self.order == 1 and (self.dtype.kind != "f" or image.device is not CPU)):
            tables = [
                row[:, None] * positions[axis] for row, axis in zip(np.eye(len(axes)), axes, strict=True)
            ]
            return self._on_grid(x, tables, axes, shape, self.dtype)
        # The last axis is the slowest to read along, so it has its turn when the array is smallest.
        turns = sorted(
            axes, key=lambda axis: 1 if axis == image.ndim - 1 else shape[axis] / max(image.shape[axis], 1)
        )
        for axis in turns:
            resized = (*x.shape[:axis], shape[axis], *x.shape[axis + 1 :])
            dtype = self.dtype if axis == turns[-1] else self._working
            x = self._on_grid(x, [positions[axis][None]], (axis,), resized, dtype)
        # Along the later axes, the weights add up to 1 only roughly. But people look for `cval` with ==.
        if self.mode == "constant" and self.fill and self.dtype.kind == "f":
            for axis in turns[:-1]:
                self._fill_outside(x, axis, positions[axis])
        return x

    def _fill_outside(self, result: Array, axis: int, positions: HostArray) -> None:
        """The positions rise or fall, so those beyond the image are at their two ends."""
        inside = np.flatnonzero((positions >= 0) & (positions <= self.image.shape[axis] - 1)).tolist()
        for end in (slice(inside[0]), slice(inside[-1] + 1, None)) if inside else (slice(None),):
            result[along(axis, end)] = self.fill
