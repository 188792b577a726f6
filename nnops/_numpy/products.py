"""Products of vectors and matrices."""

from __future__ import annotations

from numpy.typing import DTypeLike

from nnops import linalg
from nnops._api.array import Array
from nnops._api.linear_algebra import matmul, tensordot, vecdot
from nnops._api.manipulation import moveaxis
from nnops._api.operands import as_arrays, stored
from nnops._base.array_like import ArrayLike
from nnops._base.errors import named
from nnops._base.operand import require_matrices
from nnops._numpy.common import numpy_on_host
from nnops._numpy.shapes import diagonal, with_leading_axes

__all__ = ["cross", "dot", "inner", "kron", "matvec", "outer", "trace", "vdot", "vecmat"]


@named
def dot(a: ArrayLike, b: ArrayLike, out: Array | None = None) -> Array:
    """Sum the products over the last axis of `a` and the second last, or only, axis of `b`. A scalar multiplies."""
    x, y = as_arrays(a, b)
    if not x.ndim or not y.ndim:
        return stored(x * y, out)
    return stored(matmul(x, y) if max(x.ndim, y.ndim) <= 2 else tensordot(x, y, (-1, -min(y.ndim, 2))), out)


@numpy_on_host
def vdot(a: ArrayLike, b: ArrayLike, /) -> Array:
    """Return the dot product of the flattened arrays, with `a` conjugated."""
    return vecdot(*(x.ravel() for x in as_arrays(a, b)))


@named
def inner(a: ArrayLike, b: ArrayLike, /) -> Array:
    """Sum the products over the last axis of each array. A scalar multiplies."""
    x, y = as_arrays(a, b)
    return tensordot(x, y, (-1, -1)) if x.ndim and y.ndim else x * y


@named
def outer(a: ArrayLike, b: ArrayLike, out: Array | None = None) -> Array:
    """Return the product of each element of the flattened `a` with each of the flattened `b`."""
    x, y = as_arrays(a, b)
    return stored(x.ravel()[:, None] * y.ravel(), out)


@named
def matvec(x1: ArrayLike, x2: ArrayLike, /, out: Array | None = None) -> Array:
    """Multiply a stack of matrices by a stack of vectors."""
    matrices, vectors = as_arrays(x1, x2)
    require_matrices(matrices.shape)
    return stored(matmul(matrices, vectors[..., None])[..., 0], out)


@named
def vecmat(x1: ArrayLike, x2: ArrayLike, /, out: Array | None = None) -> Array:
    """Multiply a stack of conjugated vectors by a stack of matrices."""
    vectors, matrices = as_arrays(x1, x2)
    return matvec(matrices.mT, vectors.conj(), out)


@named
def kron(a: ArrayLike, b: ArrayLike) -> Array:
    """Return the Kronecker product: a block for each element of `a`, which is that element times `b`."""
    x, y = as_arrays(a, b)
    x, y = with_leading_axes(x, y.ndim), with_leading_axes(y, x.ndim)
    outer_x = x.reshape([n for size in x.shape for n in (size, 1)])
    inner_y = y.reshape([n for size in y.shape for n in (1, size)])
    return (outer_x * inner_y).reshape([m * n for m, n in zip(x.shape, y.shape, strict=True)])


@numpy_on_host
def cross(
    a: ArrayLike, b: ArrayLike, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Array:
    """Return the cross products of the 3-vectors along an axis of each array. `axis` sets all three axes."""
    axisa, axisb, axisc = (axisa, axisb, axisc) if axis is None else (axis,) * 3
    x, y = (moveaxis(array, own, -1) for array, own in zip(as_arrays(a, b), (axisa, axisb), strict=True))
    if x.shape[-1] == y.shape[-1] == 2:  # in a plane, only the third component is left
        return x[..., 0] * y[..., 1] - x[..., 1] * y[..., 0]
    return moveaxis(linalg.cross(x, y), -1, axisc)


@named
def trace(
    a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike | None = None,
    out: Array | None = None,
) -> Array:  # fmt: skip
    """Add up a diagonal of two axes."""
    return diagonal(a, offset, axis1, axis2).sum(-1, dtype, out)
