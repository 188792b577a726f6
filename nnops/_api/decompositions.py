"""The part of `linalg` that needs a factorisation. LAPACK does it on the host, unless the device has a kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple, get_args, overload

import numpy as np

from nnops._api.array import Array, wrap
from nnops._api.operands import as_array, as_arrays, primitive
from nnops._base import arguments
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import DType, complex64, floating, widened
from nnops._base.errors import ShapeError, named
from nnops._base.operand import Shape, broadcast_shapes
from nnops._base.options import QrMode, Triangle
from nnops._base.tensor import operand_of
from nnops._core.linalg.problem import Elimination, Goal, elimination
from nnops._runtime.choice import can_solve
from nnops._runtime.devices import default_dtype
from nnops._runtime.host import call_on_host


class EigResult(NamedTuple):
    eigenvalues: Array
    eigenvectors: Array


class QRResult(NamedTuple):
    Q: Array
    R: Array


class SlogdetResult(NamedTuple):
    sign: Array
    logabsdet: Array


class SVDResult(NamedTuple):
    U: Array
    S: Array
    Vh: Array


class Matrices:
    """A stack of matrices, and the dtypes of what is computed from them."""

    def __init__(self, x: ArrayLike, square: bool = False) -> None:
        self.x = x = as_array(x)
        if x.ndim < 2 or (square and x.shape[-1] != x.shape[-2]):
            raise ShapeError(f"x must have shape (..., m, {'m' if square else 'n'}), but has shape {x.shape}")
        self.batch, (self.rows, self.columns) = x.shape[:-2], x.shape[-2:]
        self.smaller = min(self.rows, self.columns)
        self.dtype = floating(x.dtype)
        self.real, self.complex = np.finfo(self.dtype).dtype, np.result_type(self.dtype, complex64)

    def by_lapack(self, function: Callable[..., Any], *results: tuple[Shape, DType]) -> list[Array]:
        """Call LAPACK on the stack. `results` gives each result's shape, without the batch axes, and dtype."""
        return _lapack(function, [self.x], [(self.batch + shape, dtype) for shape, dtype in results])


def _lapack(
    function: Callable[..., Any], arrays: Sequence[Array], results: Sequence[tuple[Shape, DType]]
) -> list[Array]:
    def call(*values: Any) -> Any:
        return function(*(value.astype(widened(value.dtype), copy=False) for value in values))

    device = arrays[0]._device
    return [
        wrap(device, tensor) for tensor in call_on_host(device, call, [x._tensor for x in arrays], results)
    ]


def _by_kernel(goal: Goal, dtype: DType, *arrays: Array) -> Array | None:
    """The result, or None if the device has no kernel for these matrices."""
    device = arrays[0]._device
    if Elimination not in device._backend.algorithms:
        return None
    options = goal, default_dtype(device, dtype)
    problem = elimination([operand_of(x._tensor) for x in arrays], *options)
    if not problem.result.size or not can_solve(device, problem):
        return None
    return primitive(elimination, options, *arrays)


@named
def cholesky(x: ArrayLike, /, *, upper: bool = False) -> Array:
    """Return the lower (or upper) triangular factor of Hermitian positive-definite matrices.

    Parameters
    ----------
    x : array_like
        A matrix, or a stack of them.
    upper : bool
        Whether to return the upper factor.
    """
    m = Matrices(x, square=True)
    if (lower := _by_kernel("cholesky", m.dtype, m.x.mT if upper else m.x)) is not None:
        return lower.mT.copy() if upper else lower
    return m.by_lapack(lambda a: np.linalg.cholesky(a, upper=upper), ((m.rows, m.rows), m.dtype))[0]


@named
def det(x: ArrayLike, /) -> Array:
    """Return the determinants.

    Parameters
    ----------
    x : array_like
        A matrix, or a stack of them.
    """
    m = Matrices(x, square=True)
    if (determinants := _by_kernel("det", m.dtype, m.x)) is not None:
        return determinants
    return m.by_lapack(np.linalg.det, ((), m.dtype))[0]


@named
def slogdet(x: ArrayLike, /) -> SlogdetResult:
    """Return the determinants' ``sign`` and ``logabsdet``, the logarithm of their size.

    Parameters
    ----------
    x : array_like
        A matrix, or a stack of them.
    """
    m = Matrices(x, square=True)
    if (both := _by_kernel("slogdet", m.dtype, m.x)) is not None:
        return SlogdetResult(both[0], both[1].real)
    return SlogdetResult(*m.by_lapack(np.linalg.slogdet, ((), m.dtype), ((), m.real)))


@named
def inv(x: ArrayLike, /) -> Array:
    """Return the inverses. A singular matrix raises `LinAlgError`.

    Parameters
    ----------
    x : array_like
        A matrix, or a stack of them.
    """
    m = Matrices(x, square=True)
    if (inverses := _by_kernel("inv", m.dtype, m.x)) is not None:
        return inverses
    return m.by_lapack(np.linalg.inv, ((m.rows, m.rows), m.dtype))[0]


@named
def eig(x: ArrayLike, /) -> EigResult:
    """Return the complex ``eigenvalues``, and ``eigenvectors`` as columns.

    Parameters
    ----------
    x : array_like
        A matrix, or a stack of them.
    """
    m = Matrices(x, square=True)
    return EigResult(*m.by_lapack(np.linalg.eig, ((m.rows,), m.complex), ((m.rows, m.rows), m.complex)))


@named
def eigvals(x: ArrayLike, /) -> Array:
    """Return the complex eigenvalues.

    Parameters
    ----------
    x : array_like
        A matrix, or a stack of them.
    """
    m = Matrices(x, square=True)
    return m.by_lapack(np.linalg.eigvals, ((m.rows,), m.complex))[0]


@named
def eigh(x: ArrayLike, /, UPLO: Triangle = "L") -> EigResult:
    """Return the ascending ``eigenvalues`` of Hermitian matrices, and ``eigenvectors`` as columns.

    Parameters
    ----------
    x : array_like
        A matrix, or a stack of them.
    UPLO : {"L", "U"}
        Which triangle is read: the lower or the upper.
    """
    m, triangle = Matrices(x, square=True), arguments.choice("UPLO", UPLO, get_args(Triangle))
    return EigResult(
        *m.by_lapack(partial(np.linalg.eigh, UPLO=triangle), ((m.rows,), m.real), ((m.rows, m.rows), m.dtype))
    )


@named
def eigvalsh(x: ArrayLike, /, UPLO: Triangle = "L") -> Array:
    """Return the ascending eigenvalues of Hermitian matrices.

    Parameters
    ----------
    x : array_like
        A matrix, or a stack of them.
    UPLO : {"L", "U"}
        Which triangle is read: the lower or the upper.
    """
    m, triangle = Matrices(x, square=True), arguments.choice("UPLO", UPLO, get_args(Triangle))
    return m.by_lapack(partial(np.linalg.eigvalsh, UPLO=triangle), ((m.rows,), m.real))[0]


@named
def qr(x: ArrayLike, /, mode: QrMode = "reduced") -> QRResult:
    """Return ``Q``, with orthonormal columns, and the upper triangular ``R``.

    Parameters
    ----------
    x : array_like
        A matrix, or a stack of them.
    mode : {"reduced", "complete"}
        With "complete", ``Q`` is square.
    """
    m = Matrices(x)
    chosen: Any = arguments.choice("mode", mode, get_args(QrMode))
    inner = m.smaller if chosen == "reduced" else m.rows
    return QRResult(
        *m.by_lapack(
            lambda a: np.linalg.qr(a, chosen), ((m.rows, inner), m.dtype), ((inner, m.columns), m.dtype)
        )
    )


@overload
def svd(x: ArrayLike, /, full_matrices: bool = True, compute_uv: Literal[True] = True) -> SVDResult: ...
@overload
def svd(x: ArrayLike, /, full_matrices: bool = True, *, compute_uv: Literal[False]) -> Array: ...
@named
def svd(x: ArrayLike, /, full_matrices: bool = True, compute_uv: bool = True) -> SVDResult | Array:
    """Return the singular value decomposition: ``U``, the descending ``S``, and ``Vh``.

    Parameters
    ----------
    x : array_like
        A matrix, or a stack of them.
    full_matrices : bool
        Whether ``U`` and ``Vh`` are square.
    compute_uv : bool
        If false, ``S`` alone is returned.
    """
    if not arguments.flag("compute_uv", compute_uv):
        return svdvals(x)
    m = Matrices(x)
    left, right = (
        (m.rows, m.columns) if arguments.flag("full_matrices", full_matrices) else (m.smaller, m.smaller)
    )
    results = ((m.rows, left), m.dtype), ((m.smaller,), m.real), ((right, m.columns), m.dtype)
    return SVDResult(*m.by_lapack(lambda a: np.linalg.svd(a, full_matrices), *results))


@named
def svdvals(x: ArrayLike, /) -> Array:
    """Return the singular values, in descending order.

    Parameters
    ----------
    x : array_like
        A matrix, or a stack of them.
    """
    m = Matrices(x)
    return m.by_lapack(np.linalg.svdvals, ((m.smaller,), m.real))[0]


@named
def solve(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """Solve ``x1 @ result = x2``, where `x2` is one vector or a stack of matrices.

    Parameters
    ----------
    x1 : array_like
        The first operand.
    x2 : array_like
        The second operand.
    """
    a, b = as_arrays(x1, x2)
    m, right = Matrices(a, square=True), b.shape[-2:]
    if right[:1] != (m.rows,):
        raise ShapeError(f"x1 has shape {a.shape}, so x2 must have {m.rows} rows; it has shape {b.shape}")
    shape = broadcast_shapes(m.batch, b.shape[:-2]) + right
    dtype = np.result_type(m.dtype, floating(b.dtype))
    if (solutions := _by_kernel("solve", dtype, a, b if b.ndim > 1 else b[:, None])) is not None:
        return solutions.reshape(shape)
    return _lapack(np.linalg.solve, [a, b], [(shape, dtype)])[0]
