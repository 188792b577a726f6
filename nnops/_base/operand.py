"""`Operand`, which is all that a shape rule may know about an array, and the arithmetic of shapes and strides."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from nnops._base.dtypes import DType
from nnops._base.errors import LimitError, ShapeError

Shape: TypeAlias = tuple[int, ...]

MAX_ELEMENTS = 2**31 - 1  # kernels index with 32 bits


class Operand(NamedTuple):
    """An array without its data. Strides count elements. An immediate is a scalar passed by value."""

    shape: Shape
    dtype: DType
    strides: Shape
    immediate: bool = False

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def is_contiguous(self) -> bool:
        dense = 1
        for n, stride in zip(self.shape[::-1], self.strides[::-1], strict=True):
            if n != 1 and stride != dense:
                return 0 in self.shape
            dense *= n
        return True

    def permuted(self, axes: Sequence[int]) -> "Operand":
        shape, dtype, strides, immediate = self
        return Operand(tuple([shape[a] for a in axes]), dtype, tuple([strides[a] for a in axes]), immediate)

    def moved(self, source: int, destination: int) -> "Operand":
        axes = list(range(self.ndim))
        axis = axes.pop(source)
        axes.insert(destination % self.ndim, axis)
        return self.permuted(axes)

    def broadcast(self, shape: Shape) -> "Operand":
        if self.shape != shape and broadcast_shapes(self.shape, shape) != shape:
            raise ShapeError(f"shape {self.shape} does not broadcast to {shape}")
        own = tuple([0 if n == 1 else stride for n, stride in zip(self.shape, self.strides, strict=True)])
        return Operand(shape, self.dtype, (0,) * (len(shape) - len(own)) + own, self.immediate)

    def reshaped(self, shape: Shape) -> "Operand | None":
        """The same memory under another shape, or None where that needs a copy."""
        if math.prod(self.shape) <= 1:
            return contiguous(shape, self.dtype)
        pending: list[tuple[int, int]] = []  # as `coalesce` would give them; every plan comes here many times
        for n, stride in zip(self.shape, self.strides, strict=True):
            if n != 1:
                is_joined = pending and pending[-1][1] == stride * n
                pending.append((n * pending.pop()[0] if is_joined else n, stride))
        left, stride = pending.pop()
        strides = []
        for n in reversed(shape):
            if left == 1 and n > 1:
                left, stride = pending.pop()
            if left % n:
                return None
            strides.append(stride)
            left, stride = left // n, stride * n
        return Operand(shape, self.dtype, tuple(strides[::-1]))

    def split(self, *shape: int) -> "Operand":
        """A reshape that only splits axes or adds and drops unit ones, which never needs a copy."""
        result = self.reshaped(shape)
        assert result is not None
        return result


def contiguous(shape: Shape, dtype: DType, order: Sequence[int] | None = None) -> Operand:
    """A dense array whose axes run from slowest to fastest in `order`, by default C order."""
    strides, step = [0] * len(shape), 1
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = step
        step *= shape[axis] or 1
    return Operand(shape, dtype, tuple(strides))


def memory_order(strides: Shape) -> list[int]:
    """The axes from slowest to fastest."""
    return sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))


def coalesce(shape: Shape, streams: Sequence[Shape]) -> tuple[Shape, list[Shape]]:
    """Simplify a loop nest over `shape`. Each of `streams` holds the strides of one operand.

    Axes of size 1 are dropped, and two neighbouring axes are merged if every operand steps through them as if they
    were one. It returns the new shape, and each operand's new strides.
    """
    extents: list[int] = []
    steps: list[list[int]] = []
    for axis, n in enumerate(shape):
        here = [stream[axis] for stream in streams]
        if n == 1:
            continue
        if extents and steps[-1] == [step * n for step in here]:
            n *= extents.pop()
            steps.pop()
        extents.append(n)
        steps.append(here)
    return tuple(extents), [tuple(row[i] for row in steps) for i in range(len(streams))]


def broadcast_shapes(*shapes: Shape) -> Shape:
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, n in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1:
                result[axis] = n
            elif n not in (1, result[axis]):
                raise ShapeError(f"shapes {' and '.join(map(str, shapes))} do not broadcast together")
    return tuple(result)


def require_indexable(**shapes: Shape) -> None:
    for name, shape in shapes.items():
        if max((math.prod(shape), *shape)) > MAX_ELEMENTS:
            raise LimitError(f"{name} has shape {shape}, over the limit of 2**31 - 1 elements")


def require_matrices(shape: Shape) -> None:
    if len(shape) < 2:
        raise ShapeError(f"x must be a matrix or a stack of them, but has shape {shape}")


def require_countable(shape: Shape) -> None:
    """Refuse 2**63 elements or more: NumPy's own arithmetic on such sizes overflows, and can crash the process."""
    if math.prod(max(n, 1) for n in shape) >= 2**63:
        raise LimitError(f"the result would have shape {shape}, over the limit of 2**63 - 1 elements")


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def round_up(a: int, multiple: int) -> int:
    return ceil_div(a, multiple) * multiple
