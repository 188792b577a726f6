"""The data behind an array: a NumPy array on the host, and a `Strided` view of a buffer elsewhere."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias, TypeGuard, final, overload

import numpy as np
from numpy.typing import NDArray

from nnops._base.dtypes import DType
from nnops._base.operand import Operand, Shape, require_indexable

HostArray: TypeAlias = NDArray[Any]

_new = object.__new__


class Symbol:
    """The buffer of a placeholder: memory that exists only in a trace.

    `values` is a flat tensor with its contents if it is a constant, and otherwise None.
    """

    __slots__ = ("device", "layout", "values")

    def __init__(self, device: Any, layout: Operand, values: "View | None" = None) -> None:
        self.device, self.layout, self.values = device, layout, values


@final
class Strided:
    """A view of a backend's buffer, with the part of NumPy's interface that makes other views.

    `offset` counts elements. The buffer of a placeholder, which stands in for data while tracing, is a `Symbol`.
    """

    __slots__ = ("buffer", "dtype", "offset", "shape", "strides", "writeable")

    def __init__(self, buffer: Any, layout: Operand, offset: int = 0, writeable: bool = True) -> None:
        itemsize = layout.dtype.itemsize
        self.buffer = buffer
        self.offset = offset
        self.writeable = writeable
        self.shape: Shape = layout.shape
        self.dtype: DType = layout.dtype
        self.strides: Shape = tuple([stride * itemsize for stride in layout.strides])

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def on(self, buffer: Any) -> "Strided":
        """The same layout at the start of another buffer. It skips the constructor, which takes three times as long."""
        tensor = _new(Strided)
        tensor.buffer, tensor.offset, tensor.writeable = buffer, 0, True
        tensor.shape, tensor.dtype, tensor.strides = self.shape, self.dtype, self.strides
        return tensor

    def viewed(self, layout: Operand, offset: int) -> "Strided":
        """Another view of the same buffer."""
        return Strided(self.buffer, layout, offset, self.writeable)

    def transpose(self, axes: Sequence[int]) -> "Strided":
        return self._with([self.shape[a] for a in axes], [self.strides[a] for a in axes], self.offset)

    def _with(self, shape: Sequence[int], strides: Sequence[int], offset: int) -> "Strided":
        """`viewed`, for strides in bytes."""
        tensor = _new(Strided)
        tensor.buffer, tensor.offset, tensor.writeable = self.buffer, offset, self.writeable
        tensor.shape, tensor.dtype, tensor.strides = tuple(shape), self.dtype, tuple(strides)
        return tensor

    def __getitem__(self, key: tuple[Any, ...]) -> "Strided":
        """Basic indexing. `key` has an integer in range or a slice for every axis, any Nones, and a final ellipsis."""
        axes = zip(self.shape, self.strides, strict=True)
        shape, strides, offset = [], [], 0
        for item in key[:-1]:
            n, stride = (1, 0) if item is None else next(axes)
            if isinstance(item, int):
                offset += item % n * stride
                continue
            chosen = range(n)[item or slice(None)]
            shape.append(len(chosen))
            strides.append(stride * chosen.step if len(chosen) > 1 else stride)
            offset += chosen.start * stride if chosen else 0
        return self._with(shape, strides, self.offset + offset // self.dtype.itemsize)


View: TypeAlias = HostArray | Strided  # a tensor that lies in memory, as every result does
Tensor: TypeAlias = View | np.generic  # or an immediate: a NumPy scalar, which kernels get by value


def operand_of(tensor: Tensor) -> Operand:
    itemsize = tensor.dtype.itemsize
    strides = tuple([stride // itemsize for stride in tensor.strides])
    return Operand(tensor.shape, tensor.dtype, strides, isinstance(tensor, np.generic))


def new_placeholder(device: Any, layout: Operand) -> Strided:
    """A tensor with no data, for tracing. The layout must be dense."""
    return Strided(Symbol(device, layout), layout)


def is_placeholder(tensor: object) -> TypeGuard[Strided]:
    return type(tensor) is Strided and type(tensor.buffer) is Symbol


@overload
def rebased(view: Strided, memory: HostArray) -> HostArray: ...
@overload
def rebased(view: Strided, memory: Strided) -> Strided: ...
def rebased(view: Strided, memory: View) -> View:
    """The same shape, strides and offset as `view`, over the contiguous tensor `memory`.

    This is how a placeholder gets real data: `memory` takes the place of its symbol.
    """
    itemsize = view.dtype.itemsize
    if type(memory) is Strided:
        tensor = view.on(memory.buffer)
        tensor.offset = memory.offset * memory.dtype.itemsize // itemsize + view.offset
        tensor.writeable = view.writeable
        return tensor
    if 0 in view.shape:
        return np.empty(view.shape, view.dtype)
    array = np.ndarray(view.shape, view.dtype, memory, view.offset * itemsize, view.strides)
    if not view.writeable:
        array.flags.writeable = False
    return array


@overload
def spanned(tensor: HostArray) -> tuple[HostArray, int]: ...
@overload
def spanned(tensor: Strided) -> tuple[Strided, int]: ...
def spanned(tensor: View) -> tuple[View, int]:
    """The memory from a view's lowest address to its highest, as a flat tensor, and the view's offset in it."""
    layout, itemsize = operand_of(tensor), tensor.dtype.itemsize
    start, end = (nbytes // itemsize for nbytes in span(Strided(None, layout))) if layout.size else (0, 0)
    if type(tensor) is Strided:
        return tensor.viewed(Operand((end - start,), tensor.dtype, (1,)), tensor.offset + start), -start
    directions = [slice(None, None, -1 if stride < 0 else 1) for stride in tensor.strides]
    key: tuple[Any, ...] = (*directions, ...)
    return np.lib.stride_tricks.as_strided(tensor[key], (end - start,), (itemsize,)), -start


def reshape_view(tensor: View, shape: Shape) -> View | None:
    """The same memory under another shape of equal size, or None where that needs a copy."""
    if type(tensor) is Strided:
        layout = operand_of(tensor).reshaped(shape)
        return None if layout is None else tensor.viewed(layout, tensor.offset)
    if tensor.flags.c_contiguous or operand_of(tensor).reshaped(shape) is not None:
        return tensor.reshape(shape)
    return None


def reshaped(tensor: View, shape: Shape) -> View:
    """`reshape_view` where no copy can be needed: the tensor is contiguous, or only axes of size 1 come and go."""
    view = reshape_view(tensor, shape)
    assert view is not None
    return view


def last_axis_views(tensor: View) -> list[View]:
    """``tensor[..., k]`` for each k."""
    if type(tensor) is not Strided:
        return [tensor[..., k] for k in range(tensor.shape[-1])]
    shape, strides, step = tensor.shape[:-1], tensor.strides[:-1], tensor.strides[-1] // tensor.dtype.itemsize
    return [tensor._with(shape, strides, tensor.offset + k * step) for k in range(tensor.shape[-1])]


def split_first_axis(tensor: Strided, parts: int) -> Strided:
    """The view with one more axis, of so many equal parts. It takes a fifth of the time that `reshaped` does."""
    length, stride = tensor.shape[0] // parts, tensor.strides[0]
    return tensor._with((parts, length, *tensor.shape[1:]), (length * stride, *tensor.strides), tensor.offset)


def broadcast_view(tensor: View, shape: Shape) -> View:
    layout = operand_of(tensor).broadcast(shape)
    if type(tensor) is Strided:
        return Strided(tensor.buffer, layout, tensor.offset, writeable=False)
    return np.broadcast_to(tensor, shape)


def diagonal_view(tensor: View, may_write: bool = False) -> View:
    """The main diagonal of the last two axes. It is read-only, unless `may_write` and the tensor is not."""
    writeable = may_write and is_writable(tensor)
    if type(tensor) is not Strided:
        diagonal = tensor.diagonal(0, -2, -1)
        diagonal.flags.writeable = writeable
        return diagonal
    shape, _, strides, _ = operand_of(tensor)
    layout = Operand((*shape[:-2], min(shape[-2:])), tensor.dtype, (*strides[:-2], sum(strides[-2:])))
    return Strided(tensor.buffer, layout, tensor.offset, writeable)


def complex_part(tensor: View, part: int) -> View:
    """The real (0) or imaginary (1) parts, as a view."""
    if type(tensor) is not Strided:
        return tensor.imag if part else tensor.real
    dtype = np.finfo(tensor.dtype).dtype
    require_indexable(**{"x, as pairs of reals,": (span(tensor)[1] // dtype.itemsize,)})
    strides = tuple(stride // dtype.itemsize for stride in tensor.strides)
    return tensor.viewed(Operand(tensor.shape, dtype, strides), 2 * tensor.offset + part)


def is_writable(tensor: Tensor) -> bool:
    """False for a read-only tensor, and for a broadcast one, in which several indices share an element."""
    shape, strides = tensor.shape, tensor.strides
    if 0 in strides and tensor.size and any(n > 1 and not s for n, s in zip(shape, strides, strict=True)):
        return False
    return bool((tensor if type(tensor) is Strided else tensor.flags).writeable)


def span(tensor: Strided) -> tuple[int, int]:
    """The first byte of its buffer that a view touches, and the one past the last."""
    reaches = [(n - 1) * stride for n, stride in zip(tensor.shape, tensor.strides, strict=True)]
    itemsize = tensor.dtype.itemsize
    start = tensor.offset * itemsize
    return start + sum(r for r in reaches if r < 0), start + sum(r for r in reaches if r > 0) + itemsize


def may_overlap(a: Tensor, b: Tensor) -> bool:
    if type(a) is not Strided:
        return type(b) is np.ndarray and bool(np.may_share_memory(a, b))
    if type(b) is not Strided or a.buffer is not b.buffer:
        return False
    (a_start, a_end), (b_start, b_end) = span(a), span(b)
    return a_start < b_end and b_start < a_end


def same_elements(a: Tensor, b: Tensor) -> bool:
    """Whether each index refers to the same memory in both tensors."""
    if a is b:
        return True
    if type(a) is not type(b) or (a.shape, a.strides, a.dtype) != (b.shape, b.strides, b.dtype):
        return False
    if type(a) is Strided:
        return type(b) is Strided and a.buffer is b.buffer and a.offset == b.offset
    if type(a) is not np.ndarray or type(b) is not np.ndarray:
        return False
    return bool(a.__array_interface__["data"][0] == b.__array_interface__["data"][0])
