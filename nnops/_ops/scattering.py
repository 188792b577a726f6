"""`gather_nd` and `scatter_nd`, whose index array holds a position's coordinates along its last axis."""

from __future__ import annotations

import functools

from nnops._api.array import Array, wrap
from nnops._api.indexing import Selection
from nnops._api.manipulation import reshape
from nnops._api.operands import counting
from nnops._base import arguments
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import DType, int64, widened
from nnops._base.errors import DTypeError, ShapeError
from nnops._base.operand import Shape, require_indexable
from nnops._base.options import ScatterReduction
from nnops._base.tensor import View, last_axis_views, reshaped
from nnops._core.copy.problem import duplicate
from nnops._core.expression import Expr, apply, constant
from nnops._core.indexing import problem as routines
from nnops._core.map.problem import in_c_order
from nnops._interop.call import Call, SameKind
from nnops._interop.signatures import operator
from nnops._ops.staging import dense
from nnops._runtime.devices import CPU
from nnops._runtime.dispatch import assign, run
from nnops._runtime.host import with_checks_last

_REDUCTIONS: dict[ScatterReduction, str] = {
    "add": "add",
    "multiply": "multiply",
    "max": "maximum",
    "min": "minimum",
}


@functools.lru_cache(maxsize=256)
def _selected_shape(x: Shape, indices: Shape, index_dtype: DType, batch_dims: int) -> Shape:
    if index_dtype.kind not in "iu":
        raise DTypeError(f"indices must be integers, but have dtype {index_dtype}")
    if len(indices) <= batch_dims or indices[:batch_dims] != x[:batch_dims]:
        raise ShapeError(
            f"indices (shape {indices}) must share {batch_dims} batch axes with x (shape {x}), and have one more"
        )
    if not 1 <= indices[-1] <= len(x) - batch_dims:
        raise ShapeError(
            f"indices (shape {indices}) name {indices[-1]} axes, but x (shape {x}) has {len(x) - batch_dims} to index"
        )
    shape = indices[:-1] + x[batch_dims + indices[-1] :]
    require_indexable(x=x, indices=indices, selection=shape)
    return shape


def _selection(x: Array, indices: View, batch_dims: int) -> Selection:
    device = x._device
    coordinates = [wrap(device, part) for part in last_axis_views(indices)]
    for axis in range(batch_dims):
        shape = (x.shape[axis], *[1] * (indices.ndim - 2 - axis))
        coordinates.insert(axis, reshape(counting(shape[0], device), shape))
    return Selection(x, 0, coordinates, range(len(coordinates)))


@operator
def gather_nd(
    x: ArrayLike, indices: ArrayLike, *, batch_dims: int = 0, out: ArrayLike | None = None
) -> SameKind:
    """Return ``x[tuple(position)]`` for each position along the last axis of `indices`.

    Parameters
    ----------
    x : array_like
        Of any dtype. The axes that a position doesn't index are taken whole.
    indices : array_like
        Integers. Negative ones count from the end, and one out of range raises `IndexError`.
    batch_dims : int
        The number of leading axes that `x` and `indices` share. A position indexes the axes after them.

    Examples
    --------
    >>> nn.gather_nd(np.array([[1, 2], [3, 4]]), [[1, 0], [0, -1]])
    array([3, 2])
    """
    call = Call((x, indices), out=out)
    x, indices = call.arrays
    batch_dims = arguments.integer("batch_dims", batch_dims, minimum=0)
    shape = _selected_shape(x.shape, indices.shape, indices.dtype, batch_dims)
    call.expect(shape, x.dtype)
    result = _selection(x, indices._tensor, batch_dims).gather()
    return call.answer(result if call.out is None else assign(call.device, call.out, result))


def _flat_place(*terms: Expr) -> Expr:
    """The index into the flattened axes. `terms` alternates each axis's index, which may be negative, and size."""
    place = constant(0, int64)
    for given, size in zip(terms[::2], terms[1::2], strict=True):
        index = given.astype(int64)
        size_if_negative = apply("bitwise_and", apply("right_shift", index, 63), size)
        place = place * size + index + size_if_negative
    return place


def _scattered(x: Array, indices: Array, updates: Array, op: str | None) -> View:
    device, dtype = x._device, widened(x.dtype) if op else x.dtype
    selection, checks_first = _selection(x, indices._tensor, 0), device is not CPU or bool(op)
    if checks_first:  # so that a device's verdict travels while it copies
        selection.check_bounds()
    result = run(device, duplicate, (dtype,), (x._tensor,))
    values = (updates if updates.dtype == dtype else updates.astype(dtype))._tensor
    if op is None or not updates.size:
        return selection._replace(view=wrap(device, result)).run(
            routines.scatter, values, is_checked=checks_first
        )
    sizes = zip(selection.indices, x.shape, strict=False)
    terms = [term for index, size in sizes for term in (index._tensor, int64.type(size))]
    places = run(device, in_c_order, (_flat_place,), terms)
    width = updates.size // places.size
    rows = result if x.shape[1:] == (width,) else reshaped(result, (x.size // width, width))
    run(device, routines.accumulation, (op,), (rows, dense(device, values), places), rows)
    return result


@operator
def scatter_nd(
    x: ArrayLike,
    indices: ArrayLike,
    updates: ArrayLike,
    *,
    reduction: ScatterReduction | None = None,
    out: ArrayLike | None = None,
) -> SameKind:
    """Return a copy of `x` with `updates` at the positions that `gather_nd` would read.

    Parameters
    ----------
    x, indices : array_like
        As in `gather_nd`.
    updates : array_like
        Of the shape of ``gather_nd(x, indices)``. They are cast to the dtype of `x`.
    reduction : {"add", "multiply", "max", "min"}, optional
        Combines each update with what is there, in order. Without it, the last update of a position stays.

    Examples
    --------
    >>> nn.scatter_nd(np.zeros(3), [[2], [0], [2]], [1.0, 2.0, 3.0], reduction="add")
    array([2., 0., 4.])
    """
    call = Call((x, indices, updates), out=out)
    (x, indices, updates), device = call.arrays, call.device
    shape = _selected_shape(x.shape, indices.shape, indices.dtype, 0)
    if updates.shape != shape:
        raise ShapeError(
            f"indices (shape {indices.shape}) select shape {shape} of x (shape {x.shape}), but updates have "
            f"shape {updates.shape}"
        )
    if "biufc".index(updates.dtype.kind.replace("u", "i")) > "biufc".index(x.dtype.kind):
        raise DTypeError(f"updates of dtype {updates.dtype} can't be stored in x of dtype {x.dtype}")
    op = None if reduction is None else _REDUCTIONS[arguments.choice("reduction", reduction, _REDUCTIONS)]
    if op and x.dtype.kind not in "iuf":
        raise DTypeError(f"a reduction needs real numbers, but x has dtype {x.dtype}")
    call.expect(x.shape, x.dtype)

    result = with_checks_last(_scattered, x, indices, updates, op)
    if call.out is not None:
        return call.answer(assign(device, call.out, result))
    return call.answer(result if result.dtype == x.dtype else wrap(device, result).astype(x.dtype)._tensor)
