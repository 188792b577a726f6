"""Normalisation and softmax, built from maps and reductions."""

import numpy as np

from nnops._api.array import ArrayLike
from nnops._api.statistics import reduced
from nnops._core import arguments
from nnops._core.dtypes import floating, require_real, widened
from nnops._core.elementwise import elementwise, identity
from nnops._core.errors import ShapeError, named
from nnops._core.expression import Expr, apply
from nnops._core.operand import require_indexable
from nnops._core.reduction import reduction
from nnops._core.tensor import reshape_view
from nnops._interop.call import Call
from nnops._runtime.devices import default_dtype
from nnops._runtime.dispatch import run


def _gain(var: Expr, scale: Expr, eps: Expr) -> Expr:
    return scale.astype(eps.dtype) / apply("sqrt", var.astype(eps.dtype) + eps)


def _normalized(x: Expr, mean: Expr, gain: Expr, bias: Expr) -> Expr:
    return (x.astype(gain.dtype) - mean.astype(gain.dtype)) * gain + bias.astype(gain.dtype)


@named
def batch_norm(
    x: ArrayLike,
    mean: ArrayLike,
    var: ArrayLike,
    scale: ArrayLike = None,
    bias: ArrayLike = None,
    *,
    eps: float = 1e-5,
    layout: str = "NHWC",
    out: ArrayLike = None,
) -> ArrayLike:
    """Return ``(x - mean) / sqrt(var + eps) * scale + bias``, with given statistics, as at inference.

    Parameters
    ----------
    x : array_like
        Its channels are the last axis (NHWC), or axis 1 (NCHW).
    mean, var, scale, bias : array_like
        One value per channel.

    Returns
    -------
    array
        Of the dtype of `x`. An integer `x` is promoted with the other operands, to a float.

    Examples
    --------
    >>> nn.batch_norm(np.array([[3.0, 8.0]]), [1.0, 2.0], [4.0, 9.0], eps=0)
    array([[1., 2.]])
    """
    call = Call((x, mean, var), scale, bias, out=out)
    names = ["x", "mean", "var", *(name for name, v in (("scale", scale), ("bias", bias)) if v is not None)]
    given = dict(zip(names, call.tensors, strict=True))
    require_real(**{name: tensor.dtype for name, tensor in given.items()})
    x = given.pop("x")
    channels_last = arguments.is_channels_last(layout)
    if arguments.real("eps", eps) < 0:
        raise ValueError(f"eps must not be negative, got {eps}")
    if x.ndim < 2 - channels_last:
        raise ShapeError(f"x has shape {x.shape}, which has no channel axis in layout {layout}")
    require_indexable(x=x.shape)
    axis = x.ndim - 1 if channels_last else 1
    for name, tensor in given.items():
        if tensor.shape != (x.shape[axis],):
            raise ShapeError(
                f"x has {x.shape[axis]} channels (shape {x.shape}, layout {layout}) but {name} has shape {tensor.shape}"
            )
        given[name] = reshape_view(tensor, (*tensor.shape, *[1] * (x.ndim - 1 - axis)))
    promoted = floating(np.result_type(*(tensor.dtype for tensor in call.tensors)))
    dtype = x.dtype if x.dtype.kind == "f" else default_dtype(call.device, promoted)
    call.expect(x.shape, dtype)

    number = widened(dtype).type
    gain = run(call.device, elementwise, (_gain,), (given["var"], given.get("scale", number(1)), number(eps)))
    return call.finish(
        elementwise, (_normalized, dtype), (x, given["mean"], gain, given.get("bias", number(0)))
    )


def _shifted_exponential(x: Expr, peak: Expr) -> Expr:
    return apply("exp", x.astype(peak.dtype) - peak)


@named
def softmax(x: ArrayLike, axis: int = -1, *, out: ArrayLike = None) -> ArrayLike:
    """Return ``exp(x) / sum(exp(x))`` along `axis`, without overflow. Integers give the default float.

    Parameters
    ----------
    x : array_like
        The input.
    axis : int
        The axis whose results add up to 1.
    out : array, optional
        Receives the result.

    Examples
    --------
    >>> nn.softmax(np.array([1000.0, 1000.0]))
    array([0.5, 0.5])
    """
    call = Call((x,), out=out)
    (x,) = call.arrays
    require_real(x=x.dtype)
    require_indexable(x=x.shape)
    axis, dtype = arguments.axis_index(axis, x.ndim), default_dtype(call.device, floating(x.dtype))
    call.expect(x.shape, dtype)
    if x.size == 0:
        return call.finish(elementwise, (identity, dtype))
    peak = reduced(x, "maximum", axis, True, widened(dtype))
    weights = run(call.device, elementwise, (_shifted_exponential,), (x._tensor, peak._tensor))
    totals = run(call.device, reduction, ("add", axis, True, weights.dtype), (weights,))
    return call.finish(elementwise, ("divide", dtype), (weights, totals))
