"""Special functions, with the names and conventions of `scipy.special`, for real numbers.

Each answers in the kind of its first argument. float32 stays float32, and any other dtype gives float64. In a
compiled function they fuse like any other elementwise step.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from nnops._api.array import Array
from nnops._api.creation import full
from nnops._api.manipulation import broadcast_arrays, reshape
from nnops._api.operands import PYTHON_SCALARS, as_operands, mapped, unwrap
from nnops._api.statistics import reduced, summed
from nnops._base import arguments
from nnops._base.arguments import Ints
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import DType, float32, float64, floating, require_real, widened
from nnops._core.expression import Expr, apply, where
from nnops._core.map import special as formulas
from nnops._core.map.problem import array_function
from nnops._core.reduce.problem import reduced_shape
from nnops._interop.call import Call, SameKind
from nnops._interop.signatures import operator
from nnops._runtime.devices import default_dtype

__all__ = ["erf", "erfc", "erfinv", "expit", "gammaln", "i0", "j0", "j1", "logit", "logsumexp", "xlogy"]


def _on_floats(formula: Callable[..., Expr]) -> Callable[..., Expr]:
    def converting(*inputs: Expr) -> Expr:
        require_real(**{name: x.dtype for name, x in zip("xy", inputs, strict=False)})
        dtype = float32 if np.result_type(*(x.dtype for x in inputs)) == float32 else float64
        return formula(*(x.astype(dtype) for x in inputs))

    return converting


# Made once, as a plan is kept under the function that gives its formula.
_FORMULAS = {name: _on_floats(getattr(formulas, name)) for name in __all__ if name != "logsumexp"}
# The kernels' own erf is quicker, and in float32 as accurate.
_FORMULAS["erf"] = _on_floats(lambda x: apply("erf", x) if x.dtype == float32 else formulas.erf(x))


def _of_each(name: str, out: ArrayLike | None, *operands: ArrayLike) -> SameKind:
    return Call(operands, out=out).finish(array_function, (_FORMULAS[name],))


@operator
def erf(x: ArrayLike, out: ArrayLike | None = None) -> SameKind:
    """Return the error function.

    Examples
    --------
    >>> nn.special.erf(np.array([0.0, 1.0])).round(4)
    array([0.    , 0.8427])
    """
    return _of_each("erf", out, x)


@operator
def erfc(x: ArrayLike, out: ArrayLike | None = None) -> SameKind:
    """Return ``1 - erf(x)``, which stays accurate where it is tiny."""
    return _of_each("erfc", out, x)


@operator
def erfinv(x: ArrayLike, out: ArrayLike | None = None) -> SameKind:
    """Invert `erf`. It is NaN outside [-1, 1]."""
    return _of_each("erfinv", out, x)


@operator
def gammaln(x: ArrayLike, out: ArrayLike | None = None) -> SameKind:
    """Return the logarithm of the gamma function's absolute value."""
    return _of_each("gammaln", out, x)


@operator
def expit(x: ArrayLike, out: ArrayLike | None = None) -> SameKind:
    """Return the logistic function, ``1 / (1 + exp(-x))``."""
    return _of_each("expit", out, x)


@operator
def logit(x: ArrayLike, out: ArrayLike | None = None) -> SameKind:
    """Return ``log(x / (1 - x))``, which inverts `expit`."""
    return _of_each("logit", out, x)


@operator
def i0(x: ArrayLike, out: ArrayLike | None = None) -> SameKind:
    """Return the modified Bessel function of the first kind, of order 0."""
    return _of_each("i0", out, x)


@operator
def j0(x: ArrayLike, out: ArrayLike | None = None) -> SameKind:
    """Return the Bessel function of the first kind, of order 0."""
    return _of_each("j0", out, x)


@operator
def j1(x: ArrayLike, out: ArrayLike | None = None) -> SameKind:
    """Return the Bessel function of the first kind, of order 1."""
    return _of_each("j1", out, x)


@operator
def xlogy(x: ArrayLike, y: ArrayLike, out: ArrayLike | None = None) -> SameKind:
    """Return ``x * log(y)``, or 0 where `x` is 0 and `y` is not NaN. The two broadcast."""
    call = Call((x, y), out=out)
    has_scalar = type(x) in PYTHON_SCALARS or type(y) in PYTHON_SCALARS  # which takes the other's dtype
    tensors = unwrap((x, y), True, call.device)[1] if has_scalar else None
    return call.finish(array_function, (_FORMULAS["xlogy"],), tensors)


def _unless_weightless(a: Expr, b: Expr) -> Expr:
    return where(apply("equal", b, 0), -math.inf, a)


def _below_top(a: Expr, top: Expr, b: Expr | None = None) -> Expr:
    term = apply("exp", a - top)
    return where(apply("equal", a, top), 0, term if b is None else term * b)


def _at_top(a: Expr, top: Expr, b: Expr | None = None) -> Expr:
    is_top = apply("equal", a, top)
    return is_top.astype(a.dtype) if b is None else where(is_top, b, 0)


def _log_of_size(top: Expr, ties: Expr, rest: Expr) -> Expr:
    """With the largest terms kept apart, the others count even where they are below the rounding error."""
    total = ties + rest
    return top + where(total > 0.5, apply("log1p", ties - 1 + rest), apply("log", abs(total)))


def _sign(top: Expr, ties: Expr, rest: Expr) -> Expr:
    return where(apply("equal", top, -math.inf), 0, apply("sign", ties + rest))


def _log_of_sum(top: Expr, ties: Expr, rest: Expr) -> Expr:
    return where(_sign(top, ties, rest) < 0, math.nan, _log_of_size(top, ties, rest))


def _in_parts(a: Array, weights: list[Array], axis: Ints | None, dtype: DType) -> list[Array]:
    """The largest exponent, the weight of those equal to it, and the sum of the others' terms relative to it."""
    shape = reduced_shape(a.shape, axis, True)
    if not a.size:
        return [full(shape, value, dtype=dtype, device=a.device) for value in (-math.inf, 0, 0)]
    a, *weights = (x.astype(dtype, copy=False) for x in (a, *weights))
    a = mapped(_unless_weightless, a, *weights) if weights else a
    top = reduced(a, "maximum", axis, True, dtype)
    return [top, *(summed(term, [a, top, *weights], axis, True) for term in (_at_top, _below_top))]


@operator
def logsumexp(
    a: ArrayLike,
    axis: Ints | None = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
) -> SameKind:
    """Return ``log(sum(b * exp(a)))``, without overflow. float16 stays float16.

    Parameters
    ----------
    a : array_like
        The exponents.
    axis : int or sequence of int, optional
        The axes to reduce, by default all.
    b : array_like, optional
        Weights, which broadcast with `a`. A negative sum gives NaN.
    keepdims : bool
        Whether the reduced axes stay, with size 1.
    return_sign : bool
        Whether to return two arrays: the logarithm of the sum's absolute value, and its sign.

    Examples
    --------
    >>> nn.special.logsumexp(np.array([[1000.0, 1000.0]]), axis=1).round(3)
    array([1000.693])
    """
    call = Call((a,), b)
    x, *weights = broadcast_arrays(*(call.arrays if b is None else as_operands(a, b)))
    require_real(**{name: y.dtype for name, y in zip("ab", (x, *weights), strict=False)})
    if not x.ndim:
        x, *weights = (reshape(y, 1) for y in (x, *weights))
    dtype = default_dtype(call.device, floating(np.result_type(*(y.dtype for y in (x, *weights)))))
    shape = reduced_shape(x.shape, axis, keepdims)
    parts = [reshape(part, shape) for part in _in_parts(x, weights, axis, widened(dtype))]
    if not arguments.flag("return_sign", return_sign):
        return call.answer(mapped(_log_of_sum, *parts, dtype=dtype)._tensor)
    return tuple(
        call.answer(mapped(formula, *parts, dtype=dtype)._tensor) for formula in (_log_of_size, _sign)
    )
