"""The remaining primitives of the array API. Each is a NumPy routine on the host, and a kernel elsewhere."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nnops._base.dtypes import DType, float32, float64, int64
from nnops._base.errors import DTypeError, ShapeError
from nnops._base.frozen import frozen
from nnops._base.operand import Operand, Shape, broadcast_shapes, contiguous
from nnops._base.tensor import HostArray
from nnops._core.backend import Native, Plan, Problem
from nnops._core.command_buffer import Action
from nnops._core.expression import Expr, apply, placeholder


@frozen
class Routine(Problem):
    @abstractmethod
    def on_host(self, *arrays: HostArray) -> Any:
        """The result, by NumPy."""

    def parameters(self) -> dict[str, object]:
        return {"routine": type(self).__name__.lower()}


@frozen
class HostCall(Problem):
    """A NumPy function that no backend has a kernel for. It is here so that `explain` can show it."""

    name: str
    # A compiled function runs an impure one in every call, even on constants or if nothing reads its result.
    is_pure: bool = True

    def parameters(self) -> dict[str, object]:
        return {"routine": self.name}


@frozen
class Count(Routine):
    """0, 1, 2, and so on."""

    def on_host(self, *arrays: HostArray) -> HostArray:
        return np.arange(self.result.size, dtype=self.result.dtype)


def count(operands: Sequence[Operand], size: int, dtype: DType) -> Count:
    return Count(contiguous((size,), dtype))


@frozen
class Scan(Routine):
    """Running totals along one axis."""

    op: str
    x: Operand
    axis: int
    is_in_graph: bool = False  # a step of a compiled function, and so worth a kernel at once

    def on_host(self, *arrays: HostArray) -> Any:
        return getattr(np, self.op).accumulate(arrays[0], self.axis, self.result.dtype)


def scan(operands: Sequence[Operand], op: str, axis: int, dtype: DType) -> Scan:
    return Scan(contiguous(operands[0].shape, dtype), op, operands[0], axis)


@frozen
class Sort(Routine):
    """The values along the last axis in ascending order, or their indices. NaN comes last."""

    x: Operand
    gives_indices: bool
    stable: bool

    def on_host(self, *arrays: HostArray) -> HostArray:
        (x,) = arrays
        if self.gives_indices or x.dtype.kind == "c":
            return (np.argsort if self.gives_indices else np.sort)(x, kind="stable" if self.stable else None)
        # The unstable sort is many times faster, and only the two zeros can tell the difference.
        result = np.sort(x)
        if self.stable and x.dtype.kind == "f" and not result.all():
            result[result == 0] = x[x == 0]
        return result


def sort(operands: Sequence[Operand], gives_indices: bool, stable: bool) -> Sort:
    (x,) = operands
    return Sort(contiguous(x.shape, int64 if gives_indices else x.dtype), x, gives_indices, stable)


@frozen
class Search(Routine):
    """Where each value would go in a sorted vector of the same dtype."""

    ordered: Operand
    values: Operand
    after_equals: bool

    def on_host(self, *arrays: HostArray) -> Any:
        return np.searchsorted(arrays[0], arrays[1], "right" if self.after_equals else "left")


def search(operands: Sequence[Operand], after_equals: bool) -> Search:
    ordered, values = operands
    if ordered.ndim != 1:
        raise ShapeError(f"the sorted array must have one axis, but has shape {ordered.shape}")
    return Search(contiguous(values.shape, int64), ordered, values, after_equals)


@frozen
class Histogram(Routine):
    """How many of the integers in `places` equal 0, 1, 2 and so on, or the sums of their `weights`.

    Places that are negative or beyond the result count for nothing.
    """

    places: Operand
    weights: Operand | None  # real floats, of the same shape
    is_in_graph: bool = False  # a step of a compiled function, and so worth a kernel at once

    def on_host(self, *arrays: HostArray) -> Any:
        bins, places = self.result.size, arrays[0].ravel()
        weights = None if self.weights is None else arrays[1].ravel()
        # As unsigned numbers, the negative ones are beyond the result too. They all go to one more bin.
        places = np.minimum(places.astype(int64, copy=False).view(np.uint64), bins).view(int64)
        return np.bincount(places, weights, bins)[:bins].astype(self.result.dtype, copy=False)


def histogram(operands: Sequence[Operand], bins: int) -> Histogram:
    places, weights = operands[0], operands[1] if len(operands) > 1 else None
    if places.dtype.kind not in "biu":
        raise DTypeError(f"only integers can be counted, got {places.dtype}")
    if weights is not None and weights.shape != places.shape:
        raise ShapeError(f"the weights have shape {weights.shape}, but the values have shape {places.shape}")
    if weights is not None and weights.dtype not in (float32, float64):
        raise DTypeError(f"the weights must be float32 or float64, got {weights.dtype}")
    return Histogram(contiguous((bins,), int64 if weights is None else weights.dtype), places, weights)


@frozen
class Gather(Routine):
    """``x[..., i, j, ...]``: int64 arrays index neighbouring axes from `axis`, and are known to be in range."""

    x: Operand
    axis: int
    indices: tuple[Operand, ...]  # broadcast together
    is_in_graph: bool = False  # a step of a compiled function, and so worth a kernel at any size

    @property
    def selected_shape(self) -> Shape:
        rest = self.x.shape[self.axis + len(self.indices) :]
        return self.x.shape[: self.axis] + self.indices[0].shape + rest

    def on_host(self, *arrays: HostArray) -> Any:
        x, *indices = arrays
        if len(indices) == 1 and x.flags.c_contiguous:
            return x.take(indices[0], self.axis)
        key: Any = (*[slice(None)] * self.axis, *indices)
        return x[key]


class CheckingPlan(Plan):
    """A gather that checks its indices as it goes."""

    is_recordable = True

    @abstractmethod
    def run(self, out: Native, /, *inputs: Native, on_fault: Action = ...) -> None:
        """If one is out of range, it calls `on_fault`, which raises."""


def gather(operands: Sequence[Operand], axis: int) -> Gather:
    x, *indices = operands
    try:
        shape = broadcast_shapes(*(index.shape for index in indices))
    except ShapeError as error:
        raise IndexError(f"the index arrays' {error}") from None
    problem = Gather(x, x, axis, tuple(index.broadcast(shape) for index in indices))
    return replace(problem, result=contiguous(problem.selected_shape, x.dtype))


@frozen
class Scatter(Problem):
    """``x[..., i, j, ...] = values``, in place. Of several values for one element, the last stays.

    The inputs are `x`, the values and the indices. None of the others overlaps `x`.
    """

    selection: Gather
    values: Operand  # broadcast to the selection
    is_in_graph: bool = False  # a step of a compiled function, and so worth a kernel at once

    def parameters(self) -> dict[str, object]:
        return {"routine": "scatter"}

    def into(self, out: Operand) -> "Scatter":
        return self

    @property
    def works_in_place(self) -> bool:
        return True


def scatter(operands: Sequence[Operand], axis: int) -> Scatter:
    x, values, *indices = operands
    selection = gather((x, *indices), axis)
    return Scatter(x, selection, values.broadcast(selection.selected_shape))


@frozen
class Accumulate(Problem):
    """``x[places[i]] = op(x[places[i]], updates[i])`` for each i in order, in place.

    The inputs are contiguous: `x` and the updates as matrices, and the places, which are in range.
    """

    op: str
    updates: int

    def parameters(self) -> dict[str, object]:
        return {"routine": "scatter", "op": self.op}

    @property
    def works_in_place(self) -> bool:
        return True

    def combine(self) -> Expr:
        return apply(self.op, placeholder(0, self.result.dtype), placeholder(1, self.result.dtype))


def accumulation(operands: Sequence[Operand], op: str) -> Accumulate:
    x, _, places = operands
    return Accumulate(x, op, places.size)
