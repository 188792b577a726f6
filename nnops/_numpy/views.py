"""Views with strides or a dtype of the caller's choice."""

from nnops._api.array import Array, wrap
from nnops._base.dtypes import DType
from nnops._base.errors import ShapeError, UnsupportedError
from nnops._base.operand import Operand, Shape, require_indexable
from nnops._base.tensor import Strided, is_placeholder, rebased, span, spanned
from nnops._runtime.devices import require_dtype


def strided_view(x: Array, shape: Shape, strides: Shape) -> Array:
    """A read-only view from the first element of `x`. Its strides are in bytes, and it must stay within `x`."""
    if len(shape) != len(strides) or any(stride % x.itemsize for stride in strides):
        raise ValueError(
            f"shape {shape} needs a stride for each axis, in multiples of {x.itemsize}; got {strides}"
        )
    memory, offset = spanned(x._tensor)
    layout = Operand(shape, x.dtype, tuple(stride // x.itemsize for stride in strides))
    view = Strided(None, layout, offset, writeable=False)
    start, end = span(view)
    if layout.size and (start < 0 or end > memory.size * x.itemsize):
        raise ShapeError(f"shape {shape} with strides {strides} reaches outside an array of shape {x.shape}")
    return wrap(x._device, rebased(view, memory))


def reinterpreted(x: Array, dtype: DType) -> Array:
    """`Array.view`. If the dtype has another size, the last axis grows or shrinks."""
    tensor, size = x._tensor, require_dtype(x._device, dtype).itemsize
    if type(tensor) is not Strided:
        return wrap(x._device, tensor.view(dtype))
    if is_placeholder(tensor):
        raise UnsupportedError(
            "a traced array can't be viewed as another dtype. Take the view outside the function."
        )
    shape, strides, start = x.shape, x.strides, tensor.offset * x.itemsize
    if size != x.itemsize:
        is_dense = x.ndim and (shape[-1] == 1 or strides[-1] == x.itemsize)
        if not is_dense or any(nbytes % size for nbytes in (start, shape[-1] * x.itemsize, *strides[:-1])):
            raise ValueError(
                f"to be viewed as {dtype}, the last axis must be contiguous, and hold whole elements"
            )
        require_indexable(view=(span(tensor)[1] // size,))
        shape, strides = (*shape[:-1], shape[-1] * x.itemsize // size), (*strides[:-1], size)
    return wrap(
        x._device, tensor.viewed(Operand(shape, dtype, tuple(s // size for s in strides)), start // size)
    )
