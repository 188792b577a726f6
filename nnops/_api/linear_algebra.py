"""Matrix products. Plain calls on the CPU go to NumPy, for the dtypes that BLAS has, and the rest to our kernels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, get_args

import numpy as np

from nnops._api.array import Array
from nnops._api.creation import empty
from nnops._api.manipulation import broadcast_to, moveaxis, permute_dims, reshape
from nnops._api.operands import as_array, as_arrays, mapped, on_host, primitive
from nnops._base import arguments
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import DType, float16, float32, widened
from nnops._base.errors import ShapeError, named
from nnops._base.operand import MAX_ELEMENTS, Shape, broadcast_shapes, require_matrices
from nnops._base.options import Precision
from nnops._base.tensor import is_placeholder, operand_of
from nnops._core.convolution.rules import linear
from nnops._core.expression import Expr, apply
from nnops._core.map.problem import require_storable
from nnops._core.matmul.problem import stacked_product, unpacked_product
from nnops._runtime.choice import can_solve, choose
from nnops._runtime.devices import CPU, default_dtype
from nnops._runtime.host import prefers_numpy
from nnops._runtime.precision import in_force
from nnops._runtime.recording import resolved
from nnops._runtime.scope import scope

_ROWS_WORTH_PACKING = 16
_WORTH_AMX = 2**25  # multiplications
# For fewer multiplications, NumPy's non-BLAS loops cost less than compiling a kernel.
_WORTH_A_KERNEL = 2**20
_WORTH_A_STEP = 2**12  # the same, in a compiled function
_TINY = 4  # rows and columns, of matrices that would leave most of a tile empty


def _common_dtype(a: Array, b: Array) -> DType:
    return default_dtype(a._device, np.result_type(a.dtype, b.dtype))


def _is_best_unpacked(a: Array, b: Array) -> bool:
    """A compiled function packs its constants only once."""
    is_packed_once = is_placeholder(resolved(a._tensor)) and not is_placeholder(resolved(b._tensor))
    if a.dtype != float16 or a._device is CPU or is_packed_once:
        return False
    return can_solve(a._device, unpacked_product([operand_of(a._tensor), operand_of(b._tensor)]))


def _product(a: Array, b: Array, batch: Shape, precision: Precision) -> Array:
    """The product of two stacks of matrices of one dtype."""
    (rows, depth), columns, dtype = a.shape[-2:], b.shape[-1], a.dtype
    if dtype.kind == "c":
        result = empty((*batch, rows, columns), dtype=dtype, device=a._device)
        product = partial(_product, batch=batch, precision=precision)
        result.real[...] = product(a.real, b.real) - product(a.imag, b.imag)
        result.imag[...] = product(a.real, b.imag) + product(a.imag, b.real)
        return result
    if math.prod(b.shape[:-2]) == 1:
        if _is_best_unpacked(a, b):
            return primitive(unpacked_product, (), a, b)
        sums = primitive(linear, (None, precision), a, reshape(b, (depth, columns)).T)
        return reshape(sums, (*batch, rows, columns)).astype(dtype, copy=False)
    if can_solve(a._device, stacked_product([operand_of(a._tensor), operand_of(b._tensor)], precision)):
        return primitive(stacked_product, (precision,), a, b)
    count = math.prod(batch)  # with no kernel for it, the stack is one grouped layer between two transposes
    a, b = (reshape(broadcast_to(x, (*batch, *x.shape[-2:])), (count, *x.shape[-2:])) for x in (a, b))
    side_by_side = reshape(permute_dims(a, (1, 0, 2)), (rows, count * depth))
    sums = primitive(linear, (None, precision, count), side_by_side, reshape(b.mT, (count * columns, depth)))
    by_matrix = permute_dims(reshape(sums, (rows, count, columns)), (1, 0, 2))
    return reshape(by_matrix.astype(dtype, copy=False).copy(), (*batch, rows, columns))


def _is_constant_matrix(b: Array) -> bool:
    return b.ndim == 2 and not is_placeholder(resolved(b._tensor))


def _beats_blas(a: Array, b: Array, size: int) -> bool:
    """Whether packing `b` pays, at any size: if it is a constant, or `a` has enough rows."""
    if _common_dtype(a, b) != float32 or b.ndim < 2 or max(size, a.size, b.size) > MAX_ELEMENTS:
        return False
    return _is_constant_matrix(b) or (a.ndim >= 2 and a.shape[-2] >= _ROWS_WORTH_PACKING)


def _is_for_numpy(a: Array, b: Array, shape: Shape) -> bool:
    """On the CPU. A compiled function's own kernels fuse, replay, and leave no BLAS threads spinning beside ours."""
    size, dtype = math.prod(shape), _common_dtype(a, b)
    if max(size, a.size, b.size) > MAX_ELEMENTS or dtype.kind == "c":
        return True
    if not prefers_numpy(CPU):
        return size * a.shape[-1] < _WORTH_A_STEP and not _beats_blas(a, b, size)
    is_thin = len(shape) < 2 or min(shape[-2:]) < _TINY
    return dtype.char in "fd" or size * a.shape[-1] < _WORTH_A_KERNEL or is_thin


def _thin_product(a: Array, b: Array, batch: Shape, precision: Precision) -> Array | None:
    """In a compiled function on the CPU, with too few rows or columns to be worth packing a variable `b`."""
    (rows, depth), columns = a.shape[-2:], b.shape[-1]
    if _is_constant_matrix(b) or not depth:
        return None
    terms = math.prod(batch) * rows * depth * columns
    if math.prod(b.shape[:-2]) == 1:  # the rows of all the matrices share it
        rows *= math.prod(batch)
    if (min(rows, columns) == 1 or max(rows, columns) <= _TINY) and terms <= MAX_ELEMENTS:
        return _dot(a[..., :, None, :], b.mT[..., None, :, :], _plain_term)
    has_few_rows = rows < _ROWS_WORTH_PACKING and a.dtype.kind == "f"
    return primitive(stacked_product, (precision,), a, b) if has_few_rows else None


def _is_stack_for_kernel(a: Array, b: Array, size: int) -> bool:
    if not size or a.ndim < 2 or a.dtype != b.dtype or not _beats_blas(a, b, size):
        return False
    return can_solve(CPU, stacked_product([operand_of(a._tensor), operand_of(b._tensor)]))


def _takes_amx(a: Array, b: Array, size: int, precision: Precision) -> bool:
    """Whether our kernel would run on AMX, which BLAS doesn't use for float32."""
    if precision == "strict" or size * a.shape[-1] < _WORTH_AMX or not _is_stack_for_kernel(a, b, size):
        return False
    problem = stacked_product([operand_of(a._tensor), operand_of(b._tensor)], precision)
    return choose(CPU, problem).algorithm.name == "amx"


@named
def matmul(x1: ArrayLike, x2: ArrayLike, /, *, precision: Precision = "strict") -> Array:
    """Return ``x1 @ x2``. Leading axes broadcast, and a vector counts as a row on the left, a column on the right.

    Parameters
    ----------
    x1 : array_like
        The first operand.
    x2 : array_like
        The second operand.
    precision : {"strict", "default", "fast"}
        As for `conv2d`: the last two let float32 use a device's matrix units.

    Examples
    --------
    >>> nn.asarray([[1, 2], [3, 4]]) @ nn.asarray([1, 1])
    Array([3, 7], dtype=int64, device='cpu')
    """
    x1, x2 = as_arrays(x1, x2)
    if precision != "strict":
        precision = in_force(arguments.choice("precision", precision, get_args(Precision)))
    if not x1.ndim or not x2.ndim or x1.shape[-1] != x2.shape[-2:][0]:
        raise ShapeError(f"shapes {x1.shape} and {x2.shape} do not fit (..., m, k) @ (..., k, n)")
    batch, dtype = broadcast_shapes(x1.shape[:-2], x2.shape[:-2]), _common_dtype(x1, x2)
    shape = (*batch, *x1.shape[-2:-1], *(x2.shape[-1:] if x2.ndim > 1 else ()))
    size = math.prod(shape)
    if prefers_numpy(x1._device):
        in_model = scope.get() is not None  # BLAS's threads would spin beside those of its layers
        if _is_stack_for_kernel(x1, x2, size) if in_model else _takes_amx(x1, x2, size, precision):
            return primitive(stacked_product, (precision,), x1, x2)
    if x1._device is CPU and _is_for_numpy(x1, x2, shape):
        return on_host(np.matmul, [x1, x2], shape, dtype)
    if size == 0:
        return empty(shape, dtype=dtype, device=x1._device)
    a, b = (x1 if x1.ndim > 1 else x1[None]), (x2 if x2.ndim > 1 else x2[:, None])
    if size == math.prod(batch):
        return reshape(_dot(a[..., 0, :], b[..., 0], _plain_term), shape)
    a, b = a.astype(dtype, copy=False), b.astype(dtype, copy=False)
    y = _thin_product(a, b, batch, precision) if a._device is CPU and not prefers_numpy(CPU) else None
    return reshape(_product(a, b, batch, precision) if y is None else y, shape)


def matmul_in_place(x: Array, other: ArrayLike) -> Array:
    result = matmul(x, other)
    require_storable(result.shape, result.dtype, x.shape, x.dtype)
    x[...] = result
    return x


@named
def matrix_transpose(x: ArrayLike, /) -> Array:
    """Return a view with the last two axes swapped.

    Parameters
    ----------
    x : array_like
        A matrix, or a stack of them.
    """
    x = as_array(x)
    require_matrices(x.shape)
    return moveaxis(x, -1, -2)


@named
def tensordot(x1: ArrayLike, x2: ArrayLike, /, axes: int | Sequence[Any] = 2) -> Array:
    """Sum the products over pairs of axes.

    Parameters
    ----------
    x1, x2 : array_like
        The operands.
    axes : int or (sequence of int, sequence of int)
        The axes of each to pair up; or a number n, for the last n of `x1` and the first n of `x2`.
    """
    x1, x2 = as_arrays(x1, x2)
    if not arguments.is_sequence(axes):
        count = arguments.integer("axes", axes, minimum=0)
        axes = range(-count, 0), range(count)
    first, second = (arguments.axis_indices(chosen, x.ndim) for chosen, x in zip(axes, (x1, x2), strict=True))  # type: ignore[arg-type]
    summed = [x1.shape[a] for a in first]
    if summed != [x2.shape[a] for a in second]:
        raise ShapeError(f"axes {first} of shape {x1.shape} do not match axes {second} of shape {x2.shape}")
    a, b = moveaxis(x1, first, range(-len(first), 0)), moveaxis(x2, second, range(len(second)))
    rows, columns, depth = a.shape[: a.ndim - len(first)], b.shape[len(second) :], math.prod(summed)
    return reshape(
        reshape(a, (math.prod(rows), depth)) @ reshape(b, (depth, math.prod(columns))), rows + columns
    )


def _plain_term(a: Expr, b: Expr) -> Expr:
    dtype = widened(np.result_type(a.dtype, b.dtype))
    return a.astype(dtype) * b.astype(dtype)


def _conjugate_term(a: Expr, b: Expr) -> Expr:
    return _plain_term(apply("conjugate", a) if a.dtype.kind == "c" else a, b)


def _dot(a: Array, b: Array, term: Any) -> Array:
    terms = mapped(term, a, b)
    return terms.sum(axis=-1, dtype=terms.dtype).astype(_common_dtype(a, b), copy=False)


@named
def vecdot(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Array:
    """Return the dot products along an axis, with `x1` conjugated. The other axes broadcast.

    Parameters
    ----------
    x1 : array_like
        The first operand.
    x2 : array_like
        The second operand.
    axis : int
        The axis to work along.
    """
    a, b = (moveaxis(x, arguments.integer("axis", axis), -1) for x in as_arrays(x1, x2))
    if a.shape[-1] != b.shape[-1]:
        raise ShapeError(f"the vectors along axis {axis} have lengths {a.shape[-1]} and {b.shape[-1]}")
    if prefers_numpy(a._device):
        return on_host(np.vecdot, [a, b], broadcast_shapes(a.shape, b.shape)[:-1], _common_dtype(a, b))
    return _dot(a, b, _conjugate_term)
