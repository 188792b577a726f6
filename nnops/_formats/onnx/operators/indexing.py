"""Gathering and scattering."""

from typing import Any, Literal, TypeAlias

import numpy as np

import nnops as nn
from nnops import Array
from nnops._api.manipulation import along
from nnops._base.arguments import axis_index
from nnops._base.errors import ShapeError
from nnops._formats.compositions import counting, reversed_sequences
from nnops._formats.onnx.checks import require_sane
from nnops._formats.onnx.table import Known, Term, number, operator, widen

Reduction: TypeAlias = Literal["none", "add", "mul", "max", "min", "mean"]


def _positions(x: Array, indices: Array, axis: int) -> tuple[Array, ...]:
    if x.ndim != indices.ndim:
        raise ShapeError(
            f"data (shape {x.shape}) and indices (shape {indices.shape}) must have equally many axes"
        )
    axis = axis_index(axis, x.ndim)
    return tuple(indices if a == axis else counting(indices.shape, a) for a in range(x.ndim))


@operator("Gather")
def gather(x: Array, indices: Term, *, axis: int = 0) -> Array:
    return x[along(axis_index(axis, x.ndim), int(indices) if isinstance(indices, np.generic) else indices)]


@operator("GatherElements")
def gather_elements(x: Array, indices: Array, *, axis: int = 0) -> Array:
    return x[_positions(x, indices, axis)]


@operator("GatherND")
def gather_nd(x: Array, indices: Array, *, batch_dims: int = 0) -> Any:
    if indices.shape[-1:] == (0,):  # each position names all that is left of x
        inner = indices.shape[batch_dims:-1]
        spread = nn.expand_dims(x, tuple(range(batch_dims, batch_dims + len(inner))))
        return nn.broadcast_to(spread, (*indices.shape[:-1], *x.shape[batch_dims:]))
    return nn.gather_nd(x, indices, batch_dims=batch_dims)


@operator("ScatterND")
def scatter_nd(x: Array, indices: Array, updates: Array, *, reduction: Reduction = "none") -> Any:
    if indices.shape[-1:] == (0,):
        first = nn.zeros((*indices.shape[:-1], 1), dtype=nn.int64)
        return scatter_nd(x[None], first, updates, reduction=reduction)[0]
    if reduction != "mean":
        return nn.scatter_nd(
            x, indices, updates, reduction={"none": None, "mul": "multiply"}.get(reduction, reduction)
        )
    wide = widen(x) if x.dtype.kind == "f" or x.dtype.itemsize == 8 else x.astype(nn.int64)
    total = nn.scatter_nd(wide, indices, updates, reduction="add")
    count = nn.scatter_nd(nn.ones_like(wide), indices, nn.ones_like(updates), reduction="add")
    return (total / count if x.dtype.kind == "f" else total // count).astype(x.dtype, copy=False)


@operator("ScatterElements", "Scatter")
def scatter_elements(
    x: Array, indices: Array, updates: Array, *, axis: int = 0, reduction: Reduction = "none"
) -> Any:
    positions = nn.stack(nn.broadcast_arrays(*_positions(x, indices, axis)), axis=-1)
    return scatter_nd(x, positions, updates, reduction=reduction)


@operator("TensorScatter")
def tensor_scatter(
    cache: Array,
    update: Array,
    starts: Array | None = None,
    *,
    axis: int = -2,
    mode: Literal["linear", "circular"] = "linear",
) -> Any:
    places = counting(update.shape, axis := axis_index(axis, cache.ndim))
    if starts is not None:
        places = places + starts.reshape(-1, *[1] * (cache.ndim - 1))
    if mode == "circular":
        places = places % cache.shape[axis]
    return scatter_elements(cache, nn.broadcast_to(places, update.shape), update, axis=axis)


@operator("OneHot")
def one_hot(indices: Array, depth: Known, values: Array, *, axis: int = -1) -> Array:
    size, axis = int(number(depth)), axis_index(axis, indices.ndim + 1)
    require_sane("the result", shape := (*indices.shape[:axis], size, *indices.shape[axis:]))
    indices, places = nn.expand_dims(indices.astype(nn.int64, copy=False), axis), counting(shape, axis)
    return nn.where(nn.equal(nn.where(indices < 0, indices + size, indices), places), values[1], values[0])


@operator("ReverseSequence")
def reverse_sequence(
    x: Array, lengths: Array, *, batch_axis: Literal[0, 1] = 1, time_axis: Literal[0, 1] = 0
) -> Array:
    return reversed_sequences(x, lengths, batch_axis, time_axis)


@operator("NonZero")
def nonzero(x: Array) -> Array:
    return nn.stack(nn.nonzero(x)) if x.ndim else nn.zeros((0, int(bool(x))), dtype=nn.int64)


@operator("Compress")
def compress(x: Array, condition: Known, *, axis: int | None = None) -> Array:
    return nn.take(x, nn.asarray(np.flatnonzero(condition)), axis=axis)
