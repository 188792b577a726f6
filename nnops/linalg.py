"""Linear algebra on stacks of matrices. On OpenCL, whatever needs a factorisation goes to the host and back."""

from __future__ import annotations

import math
from typing import Any

from numpy.linalg import LinAlgError
from numpy.typing import DTypeLike

from nnops._api import searching, statistics
from nnops._api.array import Array, wrap
from nnops._api.decompositions import (
    Matrices,
    cholesky,
    det,
    eig,
    eigh,
    eigvals,
    eigvalsh,
    inv,
    qr,
    slogdet,
    solve,
    svd,
    svdvals,
)
from nnops._api.dtypes import finfo
from nnops._api.elementwise.arithmetic import conj
from nnops._api.joining import stack
from nnops._api.linear_algebra import matmul, matrix_transpose, tensordot, vecdot
from nnops._api.manipulation import broadcast_to, expand_dims, moveaxis, unstack
from nnops._api.operands import as_array, as_array_beside, as_arrays, as_first, mapped
from nnops._api.ranges import eye
from nnops._base import arguments
from nnops._base.arguments import Ints
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import floating, widened
from nnops._base.errors import ShapeError, named
from nnops._base.tensor import diagonal_view
from nnops._runtime.devices import default_dtype

__all__ = [
    "LinAlgError", "cholesky", "cross", "det", "diagonal", "eig", "eigh", "eigvals", "eigvalsh", "inv", "matmul",
    "matrix_norm", "matrix_power", "matrix_rank", "matrix_transpose", "outer", "pinv", "qr", "slogdet", "solve",
    "svd", "svdvals", "tensordot", "trace", "vecdot", "vector_norm",
]  # fmt: skip


@named
def cross(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Array:
    """Return the cross products of the three-element vectors along an axis.

    Parameters
    ----------
    x1 : array_like
        The first operand.
    x2 : array_like
        The second operand.
    axis : int
        The axis to work along.
    """
    a, b = (unstack(x, axis=axis) for x in as_arrays(x1, x2))
    if (len(a), len(b)) != (3, 3):
        raise ShapeError(
            f"the vectors along axis {axis} must have 3 elements, but have {len(a)} and {len(b)}"
        )
    return moveaxis(stack([a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)], axis=-1), -1, axis)


@named
def outer(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Return the product of each element of one vector with each of another.

    Parameters
    ----------
    x1 : array_like
        The first operand.
    x2 : array_like
        The second operand.
    """
    a, b = as_arrays(x1, x2)
    if (a.ndim, b.ndim) != (1, 1):
        raise ShapeError(f"both must be vectors, but have shapes {a.shape} and {b.shape}")
    return a[:, None] * b


@named
def diagonal(x: ArrayLike, /, *, offset: int = 0) -> Array:
    """Return a read-only view of a diagonal of each matrix.

    Parameters
    ----------
    x : array_like
        A matrix, or a stack of them.
    offset : int
        Which diagonal: 0 is the main one, and those above it are positive.
    """
    x, offset = Matrices(x).x, arguments.integer("offset", offset)
    return wrap(x._device, diagonal_view(x[..., max(-offset, 0) :, max(offset, 0) :]._tensor))


@named
def trace(x: ArrayLike, /, *, offset: int = 0, dtype: DTypeLike | None = None) -> Array:
    """Add up a diagonal of each matrix.

    Parameters
    ----------
    x : array_like
        A matrix, or a stack of them.
    offset : int
        Which diagonal: 0 is the main one, and those above it are positive.
    dtype : dtype, optional
        Of the result, and of the arithmetic. By default that of `x`, with integers widened to 64 bits.
    """
    return diagonal(x, offset=offset).sum(axis=-1, dtype=dtype)


@named
def matrix_power(x: ArrayLike, n: int, /) -> Array:
    """Raise square matrices to a whole power. A negative one inverts them first.

    Parameters
    ----------
    x : array_like
        A matrix, or a stack of them.
    n : int
        The power.
    """
    m, n = Matrices(x, square=True), arguments.integer("n", n)
    if n == 0:
        return broadcast_to(eye(m.rows, dtype=m.x.dtype, device=m.x._device), m.x.shape).copy()
    base = inv(m.x) if n < 0 else m.x.copy()
    result = base
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ base if bit == "1" else result @ result
    return result


def _is_significant(singular: Array, m: Matrices, rtol: ArrayLike | None) -> Array:
    if rtol is None:
        rtol = max(m.rows, m.columns) * finfo(singular.dtype).eps
    return singular > singular[..., :1] * as_array_beside(singular, rtol)[..., None]


@named
def matrix_rank(x: ArrayLike, /, *, rtol: ArrayLike | None = None) -> Array:
    """Count the singular values that are not negligible.

    Parameters
    ----------
    x : array_like
        A matrix, or a stack of them.
    rtol : float or array_like, optional
        Singular values up to this fraction of the largest count as zero. By default, ``max(m, n) * eps``.
    """
    m = Matrices(as_first(x, rtol))
    return _is_significant(svdvals(m.x), m, rtol).sum(axis=-1)


@named
def pinv(x: ArrayLike, /, *, rtol: ArrayLike | None = None) -> Array:
    """Return the Moore-Penrose pseudo-inverses.

    Parameters
    ----------
    x : array_like
        A matrix, or a stack of them.
    rtol : float or array_like, optional
        Singular values up to this fraction of the largest count as zero. By default, ``max(m, n) * eps``.
    """
    m = Matrices(as_first(x, rtol))
    u, s, vh = svd(m.x, full_matrices=False)
    inverted = 1 / searching.where(_is_significant(s, m, rtol), s, math.inf)
    return conj((u * inverted[..., None, :]) @ vh).mT


def _sizes(x: Array) -> tuple[Array, Any]:
    """The elements' absolute values, wide enough to add up, and the dtype of a norm."""
    dtype = default_dtype(x._device, floating(x.dtype))
    return abs(x.astype(widened(dtype), copy=False)), finfo(dtype).dtype


def _largest(x: Array, axis: Ints | None, keepdims: bool = False) -> Array:
    """The maximum of non-negative values, or zero if there are none."""
    return (x.max if x.size else x.sum)(axis, keepdims=keepdims)


@named
def vector_norm(
    x: ArrayLike, /, *, axis: Ints | None = None, keepdims: bool = False, ord: float = 2
) -> Array:
    """Return ``sum(abs(x) ** ord) ** (1 / ord)``, or its limit. Order 0 counts the non-zero elements.

    Parameters
    ----------
    x : array_like
        The input.
    axis : int or sequence of int, optional
        The axes to reduce, by default all.
    keepdims : bool
        Whether the reduced axes stay, with size 1.
    ord : float
        The order, which may be infinite.
    """
    x, ord = as_array(x), arguments.real("ord", ord)
    if ord == 2 and x.dtype.char in "fd" and (axis is None or not arguments.is_sequence(axis)):
        vectors, chosen = (x.ravel(), 0) if axis is None else (x, arguments.axis_index(axis, x.ndim))
        norms = mapped("sqrt", vecdot(vectors, vectors, axis=chosen))
        return expand_dims(norms, arguments.axis_indices(axis, x.ndim)) if keepdims else norms
    sizes, dtype = _sizes(x)
    if math.isinf(ord):
        norms = _largest(sizes, axis, keepdims) if ord > 0 else sizes.min(axis, keepdims=keepdims)
    elif ord in (0, 1):
        norms = statistics.sum(sizes if ord else sizes != 0, axis=axis, keepdims=keepdims)
    else:
        norms = statistics.sum(sizes**ord, axis=axis, keepdims=keepdims) ** (1 / ord)
    return norms.astype(dtype, copy=False)


@named
def matrix_norm(x: ArrayLike, /, *, keepdims: bool = False, ord: Any = "fro") -> Array:
    """Return a norm of each matrix.

    Parameters
    ----------
    x : array_like
        A matrix, or a stack of them.
    keepdims : bool
        Whether the matrices' axes stay, with size 1.
    ord : {"fro", "nuc", 1, 2, inf, -1, -2, -inf}
        Frobenius or nuclear; or the largest column sum (1), singular value (2) or row sum (inf). Their
        negatives give the smallest.
    """
    m = Matrices(x)
    if ord in ("fro", None):
        return vector_norm(m.x, axis=(-2, -1), keepdims=keepdims)
    if ord not in ("nuc", 1, 2, math.inf, -1, -2, -math.inf):
        raise ValueError(f'ord must be "fro", "nuc", or plus or minus 1, 2 or inf; got {ord!r}')
    parts = svdvals(m.x) if ord in ("nuc", 2, -2) else _sizes(m.x)[0].sum(-2 if abs(ord) == 1 else -1)
    norms = parts.sum(-1) if ord == "nuc" else _largest(parts, -1) if ord > 0 else parts.min(-1)
    norms = norms.astype(default_dtype(m.x._device, m.real), copy=False)
    return norms[..., None, None] if keepdims else norms
