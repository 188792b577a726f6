"""Shares buffers with `pyopencl.array`."""

from typing import Any

import pyopencl as cl

from nnops._base.dtypes import SUPPORTED
from nnops._base.forking import lazy_import
from nnops._base.operand import MAX_ELEMENTS
from nnops._base.tensor import Strided, operand_of
from nnops.cl.driver.context import Context
from nnops.cl.driver.platforms import refuse_after_fork


def export(context: Context, tensor: Strided) -> Any:
    refuse_after_fork()
    offset = tensor.offset * tensor.dtype.itemsize
    return lazy_import("pyopencl.array").Array(
        context.queue, tensor.shape, tensor.dtype, data=tensor.buffer, offset=offset, strides=tensor.strides
    )


def adopt(context: Context, array: Any) -> Strided | None:
    """The array's own buffer as a tensor, or None if this device's kernels can't use it."""
    refuse_after_fork()
    buffer, itemsize = array.base_data, array.dtype.itemsize
    if not isinstance(buffer, cl.MemoryObjectHolder) or array.context != context.queue.context:
        return None
    if buffer.flags & cl.mem_flags.USE_HOST_PTR:  # it may be misaligned, or freed while our work is queued
        return None
    is_whole = not any(nbytes % itemsize for nbytes in (array.offset, *array.strides))
    if array.dtype not in SUPPORTED or not is_whole or buffer.size // itemsize > MAX_ELEMENTS:
        return None
    if array.queue != context.queue:  # ours would not wait for that queue's work
        array.finish()
        if array.queue is not None:
            array.queue.finish()
    return Strided(buffer, operand_of(array), array.offset // itemsize)
