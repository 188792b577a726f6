"""`all`, `any`, `diff`, `isclose` and `allclose`."""

from __future__ import annotations

import numpy as np

from nnops._api.array import Array
from nnops._api.joining import concat
from nnops._api.manipulation import along, broadcast_to
from nnops._api.operands import as_array, as_arrays, as_first, as_operands, mapped, stored
from nnops._api.statistics import masked, reduced
from nnops._base import arguments
from nnops._base.arguments import Ints
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import bool_, floating, widened
from nnops._base.errors import named
from nnops._core.expression import Expr, apply


@named
def all(
    x: ArrayLike,
    /,
    axis: Ints | None = None,
    out: Array | None = None,
    keepdims: bool = False,
    *,
    where: ArrayLike = True,
) -> Array:
    """Say whether every element is non-zero.

    Parameters
    ----------
    x : array_like
        The input.
    axis : int or sequence of int, optional
        The axes to reduce, by default all.
    keepdims : bool
        Whether the reduced axes stay, with size 1.
    out : Array, optional
        Receives the result.
    where : array_like
        Which elements count. It broadcasts to `x`.
    """
    return stored(reduced(masked(as_first(x, where), where, True), "logical_and", axis, keepdims, bool_), out)


@named
def any(
    x: ArrayLike,
    /,
    axis: Ints | None = None,
    out: Array | None = None,
    keepdims: bool = False,
    *,
    where: ArrayLike = True,
) -> Array:
    """Say whether some element is non-zero.

    Parameters
    ----------
    x : array_like
        The input.
    axis : int or sequence of int, optional
        The axes to reduce, by default all.
    keepdims : bool
        Whether the reduced axes stay, with size 1.
    out : Array, optional
        Receives the result.
    where : array_like
        Which elements count. It broadcasts to `x`.
    """
    return stored(reduced(masked(as_first(x, where), where, False), "logical_or", axis, keepdims, bool_), out)


@named
def diff(
    x: ArrayLike,
    /,
    n: int = 1,
    axis: int = -1,
    prepend: ArrayLike | None = None,
    append: ArrayLike | None = None,
) -> Array:
    """Return the differences of neighbours along an axis. For booleans, whether they differ.

    Parameters
    ----------
    x : array_like
        The input.
    axis : int
        The axis to work along.
    n : int
        How many times to take differences.
    prepend, append : array_like, optional
        Joined to `x` along the axis first. A scalar is broadcast to a slice of length 1.
    """
    x = as_first(x, prepend, append)
    axis = arguments.axis_index(axis, x.ndim)
    if prepend is not None or append is not None:
        parts = as_arrays(*(part for part in (prepend, x, append) if part is not None))
        one_slice = [1 if a == axis else size for a, size in enumerate(x.shape)]
        x = concat([part if part.ndim else broadcast_to(part, one_slice) for part in parts], axis=axis)
    for _ in range(min(arguments.integer("n", n, minimum=0), x.shape[axis])):
        later, earlier = x[along(axis, slice(1, None))], x[along(axis, slice(-1))]
        x = later != earlier if x.dtype == bool_ else later - earlier
    return as_array(x)


def _is_close(a: Expr, b: Expr, rtol: Expr, atol: Expr) -> Expr:
    b = b.astype(widened(floating(b.dtype)))
    size = apply("absolute", b)
    within = apply(
        "less_equal", apply("absolute", a - b), size * rtol.astype(size.dtype) + atol.astype(size.dtype)
    )
    return apply("logical_or", apply("logical_and", within, apply("isfinite", b)), apply("equal", a, b))


@named
def isclose(
    a: ArrayLike, b: ArrayLike, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Array:
    """Say where ``abs(a - b) <= atol + rtol * abs(b)``, or the two are the same infinity.

    Parameters
    ----------
    a : array_like
        The values.
    b : array_like
        What they should be.
    rtol : float
        The relative tolerance.
    atol : float
        The absolute tolerance.
    equal_nan : bool
        Whether NaN is close to NaN.
    """
    a, b = as_operands(a, b)
    with np.errstate(all="ignore"):
        close = mapped(_is_close, a, b, np.float64(rtol), np.float64(atol))
    return close | (mapped("isnan", a) & mapped("isnan", b)) if equal_nan else close


@named
def allclose(
    a: ArrayLike, b: ArrayLike, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Say whether `isclose` holds everywhere. It waits for the device.

    Parameters
    ----------
    a : array_like
        The values.
    b : array_like
        What they should be.
    rtol : float
        The relative tolerance.
    atol : float
        The absolute tolerance.
    equal_nan : bool
        Whether NaN is close to NaN.

    Examples
    --------
    >>> nn.allclose(nn.asarray([0.1]) * 3, 0.3)
    True
    """
    return bool(all(isclose(a, b, rtol, atol, equal_nan)))
