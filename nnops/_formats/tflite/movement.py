"""Operators that make, move or pick elements."""

import functools
import math
from typing import Any

import numpy as np

import nnops as nn
from nnops._api.manipulation import along
from nnops._base import arguments
from nnops._base.arguments import axis_index
from nnops._base.options import PadMode
from nnops._formats.compositions import counting, pieces, reversed_sequences
from nnops._formats.tflite.registry import Known, Quant, Takes, integer, ints, refuse_if, translates
from nnops._formats.tflite.subgraph import Tensor

moves = functools.partial(translates, takes=Takes.INTEGERS)


def _pairs(values: Known) -> list[tuple[int, int]]:
    flat = ints(values)
    return list(zip(flat[::2], flat[1::2], strict=True))


def _pad_widths(x: Any, widths: Known) -> list[tuple[int, int]]:
    if widths.size not in (2, 2 * x.ndim):
        raise nn.ShapeError(f"{x.ndim} axes take {2 * x.ndim} widths, got {widths.size}")
    return _pairs(widths)


@moves("DENSIFY")
def densify(x: Known) -> Any:
    return x


@moves("SHAPE")
def shape(x: Any) -> Any:
    return np.array(x.shape, np.int64)


@moves("RANK")
def rank(x: Any) -> Any:
    return np.array(x.ndim, np.int64)


@moves("BROADCAST_ARGS")
def broadcast_args(a: Known, b: Known) -> Any:
    return np.array(nn.broadcast_shapes(ints(a), ints(b)), np.int64)


@moves("RANGE")
def arange(start: Known, stop: Known, step: Known) -> Any:
    first, last, gap = (start.dtype.type(value.item()) for value in (start, stop, step))
    if start.dtype.kind != "f":
        return nn.arange(first, last, gap, dtype=start.dtype)
    # LiteRT divides in the tensors' own precision, where 1 / 0.02 is 50 and not a little more.
    if not np.isfinite(steps := (last - first) / gap):
        raise ValueError(f"the range from {first} to {last} in steps of {gap} has no end")
    return nn.arange(max(math.ceil(steps), 0), dtype=start.dtype) * gap + first


@moves("FILL")
def fill(shape: Known, value: Any) -> Any:
    return nn.broadcast_to(value.reshape(()), ints(shape))


@moves("ZEROS_LIKE")
def zeros_like(x: Any) -> Any:
    return nn.zeros_like(x)


@moves("RESHAPE", dtypes=[None])
def reshape(x: Any, shape: Known | None = None, *, new_shape: Known | None = None, out: Tensor) -> Any:
    if shape is not None and shape.ndim == 1:
        return nn.reshape(x, ints(shape))
    wanted = out.shape if new_shape is None else ints(new_shape)
    return nn.reshape(x, () if wanted == (0,) else wanted)  # old converters wrote a scalar's shape so


@moves("SQUEEZE")
def squeeze(x: Any, *, squeeze_dims: Known | None = None) -> Any:
    axes = () if squeeze_dims is None else ints(squeeze_dims)
    return nn.squeeze(x, axes or tuple(axis for axis, size in enumerate(x.shape) if size == 1))


@moves("EXPAND_DIMS")
def expand_dims(x: Any, axis: Known) -> Any:
    return nn.expand_dims(x, axis=integer(axis))


@moves("TRANSPOSE", dtypes=[None])
def transpose(x: Any, order: Known) -> Any:
    return nn.permute_dims(x, ints(order))


@moves("BROADCAST_TO")
def broadcast_to(x: Any, shape: Known) -> Any:
    return nn.broadcast_to(x, ints(shape))


@moves("TILE")
def tile(x: Any, counts: Known) -> Any:
    return nn.tile(x, ints(counts))


@moves("REVERSE_V2", dtypes=[None])
def reverse(x: Any, axes: Known) -> Any:
    return nn.flip(x, axis=ints(axes))


@translates("CONCATENATION", takes=Takes.QUANTIZED)
def concatenation(*arrays: Any, axis: int = 0, out_quant: Quant) -> Any:
    if out_quant is None:
        return nn.concat(arrays, axis=axis)
    return nn.quantized_concat(arrays, axis, out_quant=out_quant)


@moves("PACK")
def pack(*arrays: Any, axis: int = 0) -> Any:
    return nn.stack(arrays, axis=axis)


@moves("UNPACK")
def unpack(x: Any, *, axis: int = 0, out_count: int) -> Any:
    if x.shape[axis] != out_count:
        raise nn.ShapeError(f"axis {axis} of shape {x.shape} doesn't have {out_count} parts")
    return tuple(nn.unstack(x, axis=axis))


def _parts(x: Any, axis: Known, sizes: list[int]) -> tuple[Any, ...]:
    return tuple(pieces(x, axis_index(integer(axis), x.ndim), sizes))


@moves("SPLIT")
def split(axis: Known, x: Any, *, num_splits: int, out_count: int) -> Any:
    if num_splits != out_count:
        raise ValueError(f"it has {num_splits} results, but the model names {out_count}")
    return _parts(x, axis, [x.shape[integer(axis)] // out_count] * out_count)


@moves("SPLIT_V")
def split_v(x: Any, sizes: Known, axis: Known, *, num_splits: int) -> Any:
    rest = x.shape[integer(axis)] - sum(ints(sizes)) - 1
    return _parts(x, axis, [rest if size == -1 else size for size in ints(sizes)])


@moves("SLICE")
def plain_slice(x: Any, begin: Known, sizes: Known) -> Any:
    key = []
    for start, size, length in zip(ints(begin), ints(sizes), x.shape, strict=True):
        stop = length if size == -1 else start + size
        if not 0 <= start <= stop <= length:
            raise nn.ShapeError(f"{size} elements from {start} don't fit an axis of {length}")
        key.append(slice(start, stop))
    return x[tuple(key)]


@moves("STRIDED_SLICE")
def strided_slice(
    x: Any, begin: Known, end: Known, strides: Known, *, begin_mask: int = 0, end_mask: int = 0,
    ellipsis_mask: int = 0, new_axis_mask: int = 0, shrink_axis_mask: int = 0, offset: bool = False,
) -> Any:  # fmt: skip
    key: list[Any] = []
    for place, (start, stop, step) in enumerate(zip(ints(begin), ints(end), ints(strides), strict=True)):
        bit = 1 << place
        refuse_if(offset and (start < 0 or begin_mask & bit), "offset and a start that is masked or negative")
        if bit & (ellipsis_mask | new_axis_mask):
            key.append(... if bit & ellipsis_mask else None)
        elif bit & shrink_axis_mask:
            key.append(0 if bit & begin_mask else start)
        else:
            stop += start if offset else 0
            key.append(slice(None if bit & begin_mask else start, None if bit & end_mask else stop, step))
    return x[tuple(key)]


@moves("PAD", "PADV2")
def pad(x: Any, widths: Known, value: Known | None = None, *, out: Tensor) -> Any:
    zero = 0 if out.quant is None else out.quant.zero_point
    return nn.pad(x, _pad_widths(x, widths), constant_values=zero if value is None else value.item())


@moves("MIRROR_PAD")
def mirror_pad(x: Any, widths: Known, *, mode: str) -> Any:
    modes: tuple[PadMode, ...] = ("reflect", "symmetric")
    return nn.pad(x, _pad_widths(x, widths), arguments.choice("mode", mode, modes))


@translates("SPACE_TO_BATCH_ND", takes=Takes.QUANTIZED)
def space_to_batch(x: Any, block: Known, widths: Known) -> Any:
    return nn.space_to_batch_nd(x, ints(block), _pairs(widths))


@translates("BATCH_TO_SPACE_ND", takes=Takes.QUANTIZED)
def batch_to_space(x: Any, block: Known, crops: Known) -> Any:
    return nn.batch_to_space_nd(x, ints(block), _pairs(crops))


@moves("SPACE_TO_DEPTH")
def space_to_depth(x: Any, *, block_size: int) -> Any:
    return nn.space_to_depth(x, block_size)


@moves("DEPTH_TO_SPACE")
def depth_to_space(x: Any, *, block_size: int) -> Any:
    return nn.depth_to_space(x, block_size)


@moves("DILATE")
def dilate(x: Any, gaps: Known, value: Known) -> Any:
    for axis, gap in enumerate(ints(gaps)):
        widths = [(0, gap - 1 if other == axis + 1 else 0) for other in range(x.ndim + 1)]
        spread = nn.pad(nn.expand_dims(x, axis=axis + 1), widths, constant_values=value.item())
        x = spread.reshape(*x.shape[:axis], -1, *x.shape[axis + 1 :])[along(axis, slice(1 - gap or None))]
    return x


@moves("GATHER")
def gather(x: Any, indices: Any, *, axis: int = 0, batch_dims: int = 0) -> Any:
    axis, shared = axis_index(axis, x.ndim), batch_dims + indices.ndim if batch_dims < 0 else batch_dims
    before, after = x.shape[:axis], x.shape[axis + 1 :]
    if not 0 <= shared <= axis or x.shape[:shared] != indices.shape[:shared]:
        raise nn.ShapeError(
            f"shapes {x.shape} and {indices.shape} don't share {batch_dims} axes before axis {axis}"
        )
    if shared:
        count = math.prod(indices.shape[shared:])
        rows = indices.reshape(*before[:shared], *[1] * (axis - shared), count, *[1] * len(after))
        picked = nn.take_along_axis(x, rows, axis=axis)
    else:
        picked = nn.take(x, indices.reshape(-1), axis=axis)
    return nn.reshape(picked, (*before, *indices.shape[shared:], *after))


@translates("EMBEDDING_LOOKUP")
def embedding_lookup(indices: Any, table: Any) -> Any:
    return nn.take(table, indices, axis=0)


@moves("GATHER_ND")
def gather_nd(x: Any, indices: Any) -> Any:
    return nn.gather_nd(x, indices)


@moves("SCATTER_ND")
def scatter_nd(indices: Any, updates: Any, shape: Known) -> Any:
    zeros = nn.zeros(ints(shape), dtype=updates.dtype, device=updates.device)
    return nn.scatter_nd(zeros, indices, updates, reduction="add")


@moves("SPARSE_TO_DENSE")
def sparse_to_dense(indices: Any, shape: Known, values: Any, default: Any) -> Any:
    rows = indices.reshape(-1, len(ints(shape)))
    return nn.scatter_nd(fill(shape, default), rows, nn.broadcast_to(values, rows.shape[:1]))


def _segments(reduction: Any, x: Any, ids: Any, count: Known) -> Any:
    limits: Any = nn.finfo(x.dtype) if x.dtype.kind == "f" else nn.iinfo(x.dtype)
    start, spare = dict(add=0, multiply=1, max=limits.min, min=limits.max)[reduction], integer(count)
    totals = nn.full((spare + 1, *x.shape[ids.ndim :]), start, dtype=x.dtype, device=x.device)
    rows = nn.where(ids < 0, spare, nn.where(ids < spare, ids, spare + 1))  # a negative id drops its row
    return nn.scatter_nd(totals, rows[..., None], x, reduction=reduction)[:spare]


for _name, _reduction in dict(SUM="add", PROD="multiply", MAX="max", MIN="min").items():
    moves(f"UNSORTED_SEGMENT_{_name}")(functools.partial(_segments, _reduction))


@moves("SEGMENT_SUM")
def segment_sum(x: Any, ids: Known) -> Any:
    if ids.dtype.kind not in "iu":
        raise nn.DTypeError(f"segment ids must be integers, but have dtype {ids.dtype}")
    return _segments("add", x, nn.asarray(ids, device=x.device), np.array(int(ids.max(initial=-1)) + 1))


@moves("ONE_HOT")
def one_hot(indices: Any, depth: Known, on: Any, off: Any, *, axis: int = 0) -> Any:
    spread = nn.expand_dims(indices, axis=axis)
    return nn.where(spread == counting([integer(depth)] * spread.ndim, axis % spread.ndim), on, off)


@moves("MATRIX_SET_DIAG")
def matrix_set_diag(x: Any, diagonal: Any) -> Any:
    rows, columns = x.shape[-2:]
    column = nn.pad(diagonal, [(0, 0)] * (diagonal.ndim - 1) + [(0, max(rows - columns, 0))])[..., None]
    return nn.where(nn.eye(rows, columns, dtype=nn.bool, device=x.device), column, x)


@moves("MATRIX_DIAG")
def matrix_diag(diagonal: Any) -> Any:
    return nn.where(nn.eye(diagonal.shape[-1], dtype=nn.bool, device=diagonal.device), diagonal[..., None], 0)


@moves("REVERSE_SEQUENCE")
def reverse_sequence(x: Any, lengths: Any, *, seq_dim: int = 0, batch_dim: int = 0) -> Any:
    return reversed_sequences(x, lengths, axis_index(batch_dim, x.ndim), axis_index(seq_dim, x.ndim))


@moves("DYNAMIC_UPDATE_SLICE")
def dynamic_update_slice(x: Any, update: Any, starts: Any) -> Any:
    inside = nn.ones((), dtype=nn.bool, device=x.device)
    for axis, (size, length) in enumerate(zip(x.shape, update.shape, strict=True)):
        if length != size:
            places = counting(x.shape, axis) - nn.clip(starts[axis], 0, size - length)
            inside = inside & (places >= 0) & (places < length)
            update = nn.take(update, nn.clip(places, 0, length - 1).reshape(-1), axis=axis)
    return nn.where(inside, update, x)
