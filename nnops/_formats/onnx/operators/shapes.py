"""Constants, shapes, and operators that only move elements."""

import math
from typing import Any, Literal

import numpy as np

import nnops as nn
from nnops import Array
from nnops._base.arguments import axis_index, axis_indices
from nnops._base.errors import ShapeError
from nnops._base.operand import ceil_div
from nnops._base.options import PadMode
from nnops._base.tensor import HostArray
from nnops._formats.compositions import pieces
from nnops._formats.dry_run import before_host_work
from nnops._formats.onnx.checks import require_sane
from nnops._formats.onnx.table import AsItIs, DataType, Known, NodeInfo, ints, number, operator


@operator("Constant")
def constant(
    *,
    value: Any = None,
    value_float: Any = None,
    value_floats: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
) -> Any:
    for given, dtype in (
        (value, None),
        (value_float, np.float32),
        (value_floats, np.float32),
        (value_int, np.int64),
        (value_ints, np.int64),
    ):
        if given is not None:
            return np.asarray(given, dtype)
    raise ValueError("it has no value")


def _check_shape(node: NodeInfo) -> None:
    require_sane("its result", ints(node.constants.get(0)))


@operator("ConstantOfShape", refuses=_check_shape)
def constant_of_shape(shape: Known, *, value: Any = None) -> HostArray:
    require_sane("the result", ints(shape))
    return np.broadcast_to(np.float32(0) if value is None else value.reshape(()), ints(shape))


@operator("Range")
def count(start: Known, limit: Known, delta: Known, *, stash_type: Literal[1, 11] = 1) -> Any:
    first, last, step = map(number, (start, limit, delta))
    size = max(math.ceil((last - first) / step) if start.dtype.kind == "f" else -((first - last) // step), 0)
    require_sane("the result", (size,))
    before_host_work(size)
    return (np.arange(size) * step + first).astype(start.dtype, copy=False)


@operator("EyeLike")
def eye_like(x: AsItIs, *, dtype: DataType = None, k: int = 0) -> HostArray:
    rows, columns = x.shape
    before_host_work(rows, columns)
    return np.eye(rows, columns, k, x.dtype if dtype is None else dtype)


@operator("Identity")
def identity(x: AsItIs) -> Any:
    return x


@operator("Shape")
def shape_of(x: AsItIs, *, start: int = 0, end: int | None = None) -> HostArray:
    return np.array(x.shape[start:end], np.int64)


@operator("Size")
def size_of(x: AsItIs) -> HostArray:
    return np.array(x.size, np.int64)


@operator("Reshape", since=5)
def reshape(x: Array, shape: Known, *, allowzero: int = 0) -> Array:
    sizes = ints(shape)
    if not allowzero and 0 in sizes[x.ndim :]:
        raise ShapeError(f"a zero in {sizes} stands for the size of an axis that shape {x.shape} lacks")
    return x.reshape([n if n or allowzero else x.shape[axis] for axis, n in enumerate(sizes)])


@operator("Flatten")
def flatten(x: Array, *, axis: int = 1) -> Array:
    axis = axis if axis == x.ndim else axis_index(axis, x.ndim)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@operator("Squeeze")
def squeeze(x: Array, axes: Known = None) -> Array:
    return nn.squeeze(x, ints(axes) or None)


@operator("Unsqueeze")
def unsqueeze(x: Array, axes: Known) -> Array:
    return nn.expand_dims(x, ints(axes))


@operator("Transpose")
def transpose(x: Array, *, perm: list[int] | None = None) -> Array:
    return nn.transpose(x, perm or None)


@operator("Expand")
def expand(x: Array, shape: Known) -> Array:
    require_sane("the result", wanted := nn.broadcast_shapes(x.shape, ints(shape)))
    return nn.broadcast_to(x, wanted)


@operator("Tile", since=6)
def tile(x: Array, repeats: Known) -> Array:
    require_sane("the result", [n * times for n, times in zip(x.shape, ints(repeats), strict=True)])
    return nn.tile(x, ints(repeats))


@operator("Concat", since=4)
def concat(*arrays: Array, axis: int) -> Array:
    return nn.concat(arrays, axis=axis)


def chunks(total: int, size: int, count: int) -> tuple[int, ...]:
    before_host_work(count)
    return tuple(max(min(size, total - index * size), 0) for index in range(count))


@operator("Split", since=2)
def split(
    x: Array, split: Known = None, *, axis: int = 0, num_outputs: int | None = None, outputs: int
) -> Any:
    total = x.shape[axis := axis_index(axis, x.ndim)]
    count = num_outputs or outputs
    return tuple(
        pieces(x, axis, ints(split) or chunks(total, ceil_div(total, count), min(count, total + outputs)))
    )


@operator("Slice")
def sliced(x: Array, starts: Known, ends: Known, axes: Known = None, steps: Known = None) -> Array:
    key, count = [slice(None)] * x.ndim, len(ints(starts))
    for axis, start, end, step in zip(
        ints(axes) or range(count), ints(starts), ints(ends), ints(steps) or [1] * count, strict=True
    ):
        size = x.shape[axis := axis_index(axis, x.ndim)]
        key[axis] = slice(max(start, -size), end, step)  # going backwards, ONNX clamps the start to the first
    return x[tuple(key)]


@operator("Pad", since=2)
def pad(
    x: Array,
    pads: Known,
    value: Known = None,
    axes: Known = None,
    *,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Any:
    amounts, margins = ints(pads), [(0, 0)] * x.ndim
    chosen = axis_indices(ints(axes), x.ndim) or range(x.ndim if amounts or axes is None else 0)
    if len(amounts) != 2 * len(chosen):
        raise ValueError(f"{len(chosen)} axes take {2 * len(chosen)} pads, got {len(amounts)}")
    for axis, before, after in zip(chosen, amounts, amounts[len(chosen) :], strict=False):
        margins[axis] = before, after
    return padded(x, margins, mode, 0 if value is None or not np.size(value) else number(value))


def padded(x: Array, margins: list[tuple[int, int]], mode: PadMode = "constant", value: Any = 0) -> Any:
    """A negative margin cuts."""
    shape = [n + before + after for n, (before, after) in zip(x.shape, margins, strict=True)]
    require_sane("the result", shape)
    x = x[tuple(slice(max(-before, 0), min(after, 0) or None) for before, after in margins)]
    if all(before <= 0 and after <= 0 for before, after in margins):
        return x
    widths = [(max(before, 0), max(after, 0)) for before, after in margins]
    y = nn.pad(x, widths, mode, constant_values=value if mode == "constant" else 0)
    return y if list(y.shape) == shape else y[tuple(map(slice, shape))]  # a cut went into the other margin


@operator("DepthToSpace")
def depth_to_space(x: Array, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Any:
    return nn.depth_to_space(x, blocksize, mode=mode, layout="NCHW")


@operator("SpaceToDepth")
def space_to_depth(x: Array, *, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Any:
    return nn.space_to_depth(x, blocksize, mode=mode, layout="NCHW")


@operator("Trilu")
def triangle(x: Array, k: Known = 0, *, upper: int = 1) -> Array:
    return (nn.triu if upper else nn.tril)(x, k=number(k))
