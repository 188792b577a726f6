"""Linear algebra on stacks of matrices. On OpenCL, most factorisations go to the host and back."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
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
from nnops._api.ranges import eye, tril
from nnops._base import arguments
from nnops._base.arguments import Ints
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import floating, int32, widened
from nnops._base.errors import ShapeError, named
from nnops._base.interrupts import LARGE_CALL
from nnops._base.missing import no_such_name
from nnops._base.tensor import HostArray, diagonal_view, is_placeholder
from nnops._core.expression import Expr
from nnops._runtime.devices import default_dtype
from nnops._runtime.host import call_on_host
from nnops._runtime.recording import is_compiling

__all__ = [
    "LinAlgError", "cholesky", "cond", "cross", "det", "diagonal", "eig", "eigh", "eigvals", "eigvalsh", "inv", "lstsq",
    "matmul", "matrix_norm", "matrix_power", "matrix_rank", "matrix_transpose", "multi_dot", "norm", "outer", "pinv",
    "qr", "slogdet", "solve", "svd", "svdvals", "tensordot", "trace", "vecdot", "vector_norm",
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


def _matrices(x: Array, is_hermitian: bool) -> Matrices:
    m = Matrices(x, square=arguments.flag("hermitian", is_hermitian))
    return Matrices(tril(x) + tril(x, -1).mT.conj()) if is_hermitian else m


def _is_significant(singular: Array, m: Matrices, rtol: ArrayLike | None) -> Array:
    if rtol is None:
        rtol = max(m.rows, m.columns) * finfo(singular.dtype).eps
    return singular > singular[..., :1] * as_array_beside(singular, rtol)[..., None]


@named
def matrix_rank(
    x: ArrayLike, /, tol: ArrayLike | None = None, hermitian: bool = False, *, rtol: ArrayLike | None = None
) -> Array:
    """Count the singular values that are not negligible.

    Parameters
    ----------
    x : array_like
        A matrix, or a stack of them.
    rtol : float or array_like, optional
        Singular values up to this fraction of the largest count as zero. By default, ``max(m, n) * eps``.
    tol : float or array_like, optional
        In place of `rtol`: singular values up to this size count as zero.
    hermitian : bool
        Whether the matrices are Hermitian, so that only their lower triangles are read.
    """
    m = _matrices(as_first(x, tol, rtol), hermitian)
    if tol is None:
        return _is_significant(svdvals(m.x), m, rtol).sum(axis=-1)
    if rtol is not None:
        raise ValueError("give tol or rtol, not both")
    return (svdvals(m.x) > as_array_beside(m.x, tol)[..., None]).sum(axis=-1)


@named
def pinv(
    x: ArrayLike, /, rcond: ArrayLike | None = None, hermitian: bool = False, *, rtol: ArrayLike | None = None
) -> Array:
    """Return the Moore-Penrose pseudo-inverses.

    Parameters
    ----------
    x : array_like
        A matrix, or a stack of them.
    rtol : float or array_like, optional
        Singular values up to this fraction of the largest count as zero. By default, ``max(m, n) * eps``.
    rcond : float or array_like, optional
        NumPy's name for `rtol`.
    hermitian : bool
        Whether the matrices are Hermitian, so that only their lower triangles are read.
    """
    if rcond is not None and rtol is not None:
        raise ValueError("rcond and rtol are two names for one option, so give only one")
    rtol = rcond if rtol is None else rtol
    m = _matrices(as_first(x, rtol), hermitian)
    u, s, vh = svd(m.x, full_matrices=False)
    inverted = 1 / searching.where(_is_significant(s, m, rtol), s, math.inf)
    return conj((u * inverted[..., None, :]) @ vh).mT


def _magnitudes(x: Array) -> tuple[Array, Any]:
    """The elements' absolute values, wide enough to add up, and the dtype of a norm."""
    dtype = default_dtype(x._device, floating(x.dtype))
    return abs(x.astype(widened(dtype), copy=False)), finfo(dtype).dtype


def _square(x: Expr) -> Expr:
    return x * x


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
    if ord == 2 and x.dtype.char in "fd" and (x.size >= LARGE_CALL or is_compiling()):
        return mapped("sqrt", statistics.summed(_square, [x], axis, keepdims))
    if ord == 2 and x.dtype.char in "fd" and (axis is None or not arguments.is_sequence(axis)):
        vectors, chosen = (x.ravel(), 0) if axis is None else (x, arguments.axis_index(axis, x.ndim))
        norms = mapped("sqrt", vecdot(vectors, vectors, axis=chosen))
        return expand_dims(norms, arguments.axis_indices(axis, x.ndim)) if keepdims else norms
    sizes, dtype = _magnitudes(x)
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
    parts = svdvals(m.x) if ord in ("nuc", 2, -2) else _magnitudes(m.x)[0].sum(-2 if abs(ord) == 1 else -1)
    norms = parts.sum(-1) if ord == "nuc" else _largest(parts, -1) if ord > 0 else parts.min(-1)
    norms = norms.astype(default_dtype(m.x._device, m.real), copy=False)
    return norms[..., None, None] if keepdims else norms


@named
def norm(x: ArrayLike, ord: Any = None, axis: Ints | None = None, keepdims: bool = False) -> Array:
    """Return `vector_norm` along one axis, or `matrix_norm` along two. By default, the 2-norm of all the elements."""
    x = as_array(x)
    if ord is None:
        return vector_norm(x, axis=axis, keepdims=keepdims)
    axes = arguments.axis_indices(axis, x.ndim)
    if len(axes) == 1:
        return vector_norm(x, axis=axes[0], keepdims=keepdims, ord=ord)
    if len(axes) != 2:
        raise ShapeError(f"with an order, a norm takes one axis or two, not axes {axes} of shape {x.shape}")
    norms = matrix_norm(moveaxis(x, axes, (-2, -1)), ord=ord)
    return expand_dims(norms, axes) if keepdims else norms


@named
def cond(x: ArrayLike, p: Any = None) -> Array:
    """Return each matrix's condition number in the norm of order `p`, by default 2. A singular one gives infinity."""
    m = Matrices(x, square=p not in (None, 2, -2))
    return m.by_lapack(lambda a: np.linalg.cond(a, p), ((), m.real))[0]


@named
def lstsq(a: ArrayLike, b: ArrayLike, rcond: float | None = None) -> tuple[Array, Array, Array, Array]:
    """Return the least-squares solution of ``a @ x = b``, the squared residuals, the rank and the singular values.

    Singular values below `rcond` times the largest count as zero. The residuals are empty unless `a` has more rows than
    columns and full rank. Inside a compiled function their shape can't depend on the rank, so they are NaN instead.
    """
    a, b = as_arrays(a, b)
    if a.ndim != 2 or b.ndim not in (1, 2) or len(a) != len(b):
        raise ShapeError(f"a must have shape (m, n), and b (m,) or (m, k); got {a.shape} and {b.shape}")
    (rows, columns), dtype = a.shape, np.result_type(floating(a.dtype), floating(b.dtype))
    count, real = math.prod(b.shape[1:]) if rows > columns else 0, np.finfo(dtype).dtype

    def by_lapack(matrix: HostArray, right: HostArray) -> tuple[Any, ...]:
        solution, squares, rank, singular = np.linalg.lstsq(
            matrix.astype(widened(dtype), copy=False), right.astype(widened(dtype), copy=False), rcond
        )
        return solution, squares if squares.size == count else np.full(count, np.nan), rank, singular

    results = [((columns, *b.shape[1:]), dtype), ((count,), real), ((), int32), ((min(a.shape),), real)]
    tensors = call_on_host(a._device, by_lapack, [a._tensor, b._tensor], results)
    solution, squares, rank, singular = (wrap(a._device, tensor) for tensor in tensors)
    is_deficient = not is_placeholder(rank._tensor) and int(rank) < columns
    return solution, squares[:0] if is_deficient else squares, rank, singular


@named
def multi_dot(arrays: Sequence[ArrayLike]) -> Array:
    """Multiply a chain of matrices, in the order that takes the fewest operations. Its ends may be vectors."""
    chain = as_arrays(*arrays)
    if (
        len(chain) < 2
        or any(x.ndim != 2 for x in chain[1:-1])
        or not {chain[0].ndim, chain[-1].ndim} <= {1, 2}
    ):
        raise ShapeError(f"it takes two or more matrices, got shapes {[x.shape for x in chain]}")
    sizes = [math.prod(chain[0].shape[:-1]), *(len(x) for x in chain[1:]), math.prod(chain[-1].shape[1:])]

    @functools.cache
    def cheapest(first: int, last: int) -> tuple[int, int]:
        """The cost of ``chain[first:last]``, and where to split it."""
        splits = (
            (cheapest(first, k)[0] + cheapest(k, last)[0] + sizes[first] * sizes[k] * sizes[last], k)
            for k in range(first + 1, last)
        )
        return min(splits, default=(0, first))

    def product(first: int, last: int) -> Array:
        split = cheapest(first, last)[1]
        return chain[first] if last == first + 1 else product(first, split) @ product(split, last)

    return product(0, len(chain))


if not TYPE_CHECKING:  # a type checker would take every name to exist
    __getattr__ = functools.partial(no_such_name, __name__)
