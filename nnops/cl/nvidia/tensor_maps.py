"""The descriptors by which Hopper's copy engine fetches the rows of a matrix. See `describe_rows.cl`."""

import contextvars
import functools

from nnops._base.dtypes import float16, uint8
from nnops._base.operand import contiguous
from nnops._base.tensor import Strided
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Kernel
from nnops.cl.nvidia.instructions import product_macros

_MAP_BYTES, _WARP = 128, 32
LOW_BITS = 34  # of an address, that one coordinate holds in steps of 16 bytes
# Hopper's drivers before CUDA 12.5 can't make a map in a kernel, or take its strides in other units.
_OLD_DRIVERS = tuple(f"{release}." for release in range(520, 555))


def has_tensor_maps(context: Context) -> bool:
    return not context.device.driver_version.startswith(_OLD_DRIVERS)


@functools.lru_cache(maxsize=1024)
def tensor_map(context: Context, box_rows: int, rows: int, width: int, pitch: int) -> Strided:
    """For a matrix whose `rows` have `width` bytes and are `pitch` bytes apart, anywhere in the device's memory."""
    with context.driver():
        made = Strided(context.buffer_of(bytes(_MAP_BYTES)), contiguous((_MAP_BYTES,), uint8))
    kernel = Kernel(
        context,
        "describe_rows",
        headers=(["chunks"], []),
        macros={**product_macros("wgmma", float16), "LOW_BITS": LOW_BITS},
        buffers=["map"],
        sizes=dict(box_rows=box_rows, rows=rows, width=width, pitch=pitch),
        items=_WARP,
        group=_WARP,
    )
    contextvars.Context().run(kernel, made)  # now, even if a command buffer is being recorded
    return made
