"""The interpolation primitive: each output is a weighted sum of the inputs around a point."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnops._base.dtypes import DType, float32
from nnops._base.errors import ShapeError
from nnops._base.frozen import frozen
from nnops._base.operand import Operand, Shape, contiguous, require_indexable
from nnops._base.tensor import HostArray
from nnops._core.backend import Problem
from nnops._core.interpolate.formulas import Formulas, Method, edges, formulas
from nnops._core.walk import Stream, Walk


class Sampling(NamedTuple):
    """How to read an array. Its axes that are not in `axes` are carried over to the same axes of the result."""

    axes: Shape
    method: Method
    mode: str
    fill: float
    origin: int  # is added to each coordinate, since the array has been padded
    real: DType  # of the arithmetic on coordinates


@frozen
class Interpolate(Problem):
    """The inputs are `x`, which is contiguous, and `coordinates`, whose first axis is that of `sampling.axes`.

    A point's coordinates are a sum of `terms`, each of which walks over the result's indices.
    """

    x: Operand
    coordinates: Operand
    terms: tuple[Stream, ...]
    sampling: Sampling

    @property
    def working(self) -> DType:
        """The dtype of the sums. Those that are rounded to integers get all the precision that there is."""
        x, y, has_one_tap = self.x.dtype, self.result.dtype, self.sampling.method in (0, "nearest")
        if has_one_tap and x == y and x.kind in "iu":
            return x
        is_single = np.can_cast(x, float32) and np.can_cast(y, float32) and (y.kind == "f" or has_one_tap)
        return float32 if is_single else self.sampling.real

    @property
    def formulas(self) -> Formulas:
        return formulas(self.sampling.method, self.sampling.real, self.working, self.result.dtype)

    @property
    def taps(self) -> int:
        """How many inputs one output reads."""
        return int(len(self.formulas.weights) ** len(self.sampling.axes))

    @property
    def flops(self) -> int:
        return 2 * self.result.size * self.taps

    def walk(self) -> Walk:
        """Its streams are the result, `x` along its carried axes, and the terms."""
        carried = {axis: step for axis, step in enumerate(self.x.strides) if axis not in self.sampling.axes}
        steps = tuple(carried.get(axis, 0) for axis in range(self.result.ndim))
        return Walk(self.result.shape, (Stream(self.result.strides), Stream(steps), *self.terms)).simplified()

    def sizes_and_steps(self) -> list[tuple[int, int]]:
        return [(self.x.shape[axis], self.x.strides[axis]) for axis in self.sampling.axes]

    def edge_table(self) -> HostArray:
        axes, method, mode, _, origin, real = self.sampling
        return np.array([edges(self.x.shape[axis], mode, method, origin) for axis in axes], real)

    def fill_value(self) -> HostArray:
        fill = np.array([self.sampling.fill])
        if self.working.kind in "iu":  # it is stored as it is, so it is rounded here
            limits = np.iinfo(self.working)
            near = np.nan_to_num(fill + np.copysign(0.5, fill)).item()
            return np.array([min(max(int(near), limits.min), limits.max)], self.working)
        with np.errstate(over="ignore"):
            return fill.astype(self.working)

    def parameters(self) -> dict[str, object]:
        axes, method, mode, *_ = self.sampling
        return {"axes": axes, "order" if isinstance(method, int) else "method": method, "mode": mode}


def _problem(
    operands: Sequence[Operand], terms: Sequence[Stream], shape: Shape, dtype: DType, sampling: Sampling
) -> Interpolate:
    x, coordinates = operands
    require_indexable(x=x.shape, result=shape)
    if not x.size and 0 not in shape:
        raise ShapeError(f"there is nothing to interpolate in an array of shape {x.shape}")
    # An axis of one element may come with any stride, but the kernels tell a tap outside by its negative offset.
    x = contiguous(x.shape, x.dtype)
    return Interpolate(contiguous(shape, dtype), x, coordinates, tuple(terms), sampling)


def at_points(operands: Sequence[Operand], shape: Shape, dtype: DType, *options: object) -> Interpolate:
    """The coordinates along each axis broadcast to the result's `shape`. `options` make a `Sampling`."""
    coordinates = operands[1]
    steps = coordinates.broadcast((coordinates.shape[0], *shape)).strides[1:]
    return _problem(operands, [Stream(steps)], shape, dtype, Sampling._make(options))


def on_grid(operands: Sequence[Operand], shape: Shape, dtype: DType, *options: object) -> Interpolate:
    """The coordinates are a sum of one term for each of the result's own axes, whose tables lie end to end."""
    (x, tables), sampling = operands, Sampling._make(options)
    own = [axis for axis in range(len(shape)) if axis in sampling.axes or axis >= x.ndim]
    starts, step = itertools.accumulate([shape[axis] for axis in own[:-1]], initial=0), tables.strides[1]
    terms = [
        Stream(tuple(step * (other == axis) for other in range(len(shape))), start * step)
        for axis, start in zip(own, starts, strict=True)
    ]
    return _problem(operands, terms, shape, dtype, sampling)
