"""Normalisation and softmax."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnops._base import arguments
from nnops._base.arguments import Ints
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import floating, require_real, widened
from nnops._base.operand import require_indexable
from nnops._base.options import Layout
from nnops._base.tensor import reshaped
from nnops._core.channels import channel_axis, require_per_channel
from nnops._core.expression import Expr, apply
from nnops._core.map.problem import elementwise
from nnops._core.normalize.problem import along_axes, epsilon, in_groups
from nnops._core.resample.pooling import channel_energy
from nnops._interop.call import Call, SameKind
from nnops._interop.signatures import operator
from nnops._ops.staging import dense, float_dtype
from nnops._runtime.devices import default_dtype
from nnops._runtime.dispatch import Rule, run


def _gain(var: Expr, scale: Expr, eps: Expr) -> Expr:
    return scale.astype(eps.dtype) / apply("sqrt", var.astype(eps.dtype) + eps)


def _normalized(x: Expr, mean: Expr, gain: Expr, bias: Expr) -> Expr:
    return (x.astype(gain.dtype) - mean.astype(gain.dtype)) * gain + bias.astype(gain.dtype)


@operator
def batch_norm(
    x: ArrayLike,
    mean: ArrayLike,
    var: ArrayLike,
    scale: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    eps: float = 1e-5,
    layout: Layout = "NHWC",
    out: ArrayLike | None = None,
) -> SameKind:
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
        It has the dtype of `x`. An integer `x` is promoted with the other operands, to a float.

    Examples
    --------
    >>> nn.batch_norm(np.array([[3.0, 8.0]]), [1.0, 2.0], [4.0, 9.0], eps=0)
    array([[1., 2.]])
    """
    call = Call((x, mean, var), scale, bias, out=out)
    names = ["x", "mean", "var", *(name for name, v in (("scale", scale), ("bias", bias)) if v is not None)]
    given = dict(zip(names, call.tensors, strict=True))
    require_real(**{name: tensor.dtype for name, tensor in given.items()})
    data = given.pop("x")
    axis, eps = channel_axis(data.shape, layout), epsilon(eps)
    require_indexable(x=data.shape)
    for name, tensor in given.items():
        require_per_channel(name, tensor.shape, data.shape, layout)
        given[name] = reshaped(tensor, (*tensor.shape, *[1] * (data.ndim - 1 - axis)))
    promoted = floating(np.result_type(*(tensor.dtype for tensor in call.tensors)))
    dtype = data.dtype if data.dtype.kind == "f" else default_dtype(call.device, promoted)
    call.expect(data.shape, dtype)

    number = widened(dtype).type
    gain = run(call.device, elementwise, (_gain,), (given["var"], given.get("scale", number(1)), number(eps)))
    return call.finish(
        elementwise, (_normalized, dtype), (data, given["mean"], gain, given.get("bias", number(0)))
    )


def _normalize(
    rule: Rule,
    options: Sequence[Any],
    x: ArrayLike,
    scale: ArrayLike | None,
    bias: ArrayLike | None,
    out: ArrayLike | None,
) -> SameKind:
    call = Call((x,), scale, bias, out=out)
    data, *others = call.tensors
    names, dtype = ("scale",) * (scale is not None) + ("bias",) * (bias is not None), float_dtype(call)
    for index, tensor in enumerate(others):
        others[index] = dense(call.device, tensor, widened(dtype), names[index])
    return call.finish(rule, (dtype, names, *options), (dense(call.device, data), *others))


@operator
def layer_norm(
    x: ArrayLike,
    scale: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    axis: Ints = -1,
    eps: float = 1e-5,
    out: ArrayLike | None = None,
) -> SameKind:
    """Return ``(x - mean) / sqrt(var + eps) * scale + bias``, with the mean and variance taken along `axis`.

    Parameters
    ----------
    x : array_like
        The result has its dtype. Integers give the default float.
    scale, bias : array_like, optional
        Of the shape that `x` has along `axis`.
    axis : int or sequence of int
        One axis, or several neighbouring ones.

    Examples
    --------
    >>> nn.layer_norm(np.array([[1.0, 3.0], [10.0, 0.0]]), eps=0)
    array([[-1.,  1.],
           [ 1., -1.]])
    """
    return _normalize(along_axes, ("standard", axis, eps), x, scale, bias, out)


@operator
def rms_norm(
    x: ArrayLike,
    scale: ArrayLike | None = None,
    *,
    axis: Ints = -1,
    eps: float = 1e-5,
    out: ArrayLike | None = None,
) -> SameKind:
    """Return ``x / sqrt(mean(x * x) + eps) * scale``, with the mean taken along `axis`.

    Parameters
    ----------
    x : array_like
        The result has its dtype. Integers give the default float.
    scale : array_like, optional
        Of the shape that `x` has along `axis`.
    axis : int or sequence of int
        One axis, or several neighbouring ones.

    Examples
    --------
    >>> nn.rms_norm(np.array([1.0, -7.0]), eps=0)
    array([ 0.2, -1.4])
    """
    return _normalize(along_axes, ("rms", axis, eps), x, scale, None, out)


@operator
def group_norm(
    x: ArrayLike,
    groups: int,
    scale: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    eps: float = 1e-5,
    layout: Layout = "NHWC",
    out: ArrayLike | None = None,
) -> SameKind:
    """Like `layer_norm`, with a mean and a variance for each group of neighbouring channels in each image.

    Parameters
    ----------
    x : array_like
        ``(N, ..., C)`` or ``(N, C, ...)``.
    groups : int
        It must divide the number of channels.
    scale, bias : array_like, optional
        One value per channel.

    Examples
    --------
    >>> nn.group_norm(np.array([[1.0, 3.0, 10.0, 0.0]]), 2, eps=0)
    array([[-1.,  1.,  1., -1.]])
    """
    groups = arguments.integer("groups", groups)
    return _normalize(in_groups, (groups, eps, layout), x, scale, bias, out)


@operator
def instance_norm(
    x: ArrayLike,
    scale: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    *,
    eps: float = 1e-5,
    layout: Layout = "NHWC",
    out: ArrayLike | None = None,
) -> SameKind:
    """`group_norm` with each channel in a group of its own.

    Examples
    --------
    >>> nn.instance_norm(np.array([[[1.0, 3.0], [10.0, 0.0]]]), eps=0, layout="NCHW")
    array([[[-1.,  1.],
            [ 1., -1.]]])
    """
    return _normalize(in_groups, (None, eps, layout), x, scale, bias, out)


@operator
def l2_normalize(
    x: ArrayLike, axis: Ints = -1, *, eps: float = 1e-12, out: ArrayLike | None = None
) -> SameKind:
    """Return ``x / max(sqrt(sum(x * x)), eps)``, with the sum taken along one axis or several neighbouring ones.

    Examples
    --------
    >>> nn.l2_normalize(np.array([3.0, 4.0]))
    array([0.6, 0.8])
    """
    return _normalize(along_axes, ("l2", axis, eps), x, None, None, out)


def _damped(x: Expr, energy: Expr, alpha: Expr, beta: Expr, bias: Expr) -> Expr:
    logarithm = apply("maximum", apply("log", energy * alpha + bias), -1e30)  # finite, so that 0 ** 0 is 1
    return x.astype(energy.dtype) * apply("exp", -beta * logarithm)


@operator
def local_response_norm(
    x: ArrayLike,
    size: int,
    *,
    alpha: float = 1e-4,
    beta: float = 0.75,
    bias: float = 1.0,
    layout: Layout = "NHWC",
    out: ArrayLike | None = None,
) -> SameKind:
    """Return ``x / (bias + alpha / size * sum(x * x)) ** beta``, with the sum taken over nearby channels.

    Parameters
    ----------
    x : array_like
        Its channels are the last axis (NHWC), or axis 1 (NCHW).
    size : int
        The sum covers ``size // 2`` channels before each one, and ``(size - 1) // 2`` after it.

    Examples
    --------
    >>> nn.local_response_norm(np.array([3.0, 4.0]), 3, alpha=3, beta=0.5, bias=0)
    array([0.6, 0.8])
    """
    call = Call((x,), out=out)
    (data,), dtype = call.tensors, float_dtype(call)
    axis, size = channel_axis(data.shape, layout), arguments.integer("size", size, minimum=1)
    numbers = (
        arguments.real("alpha", alpha) / size,
        arguments.real("beta", beta),
        arguments.real("bias", bias),
    )
    call.expect(data.shape, dtype)
    energy = run(call.device, channel_energy, (widened(dtype), axis, size), (dense(call.device, data),))
    return call.finish(elementwise, (_damped, dtype), (data, energy, *map(energy.dtype.type, numbers)))


@operator
def softmax(x: ArrayLike, axis: Ints = -1, *, out: ArrayLike | None = None) -> SameKind:
    """Return ``exp(x) / sum(exp(x))`` along `axis`, without overflow. Integers give the default float.

    Parameters
    ----------
    x : array_like
        The input.
    axis : int or sequence of int
        The axis, or the neighbouring axes, whose results add up to 1.
    out : array, optional
        Receives the result.

    Examples
    --------
    >>> nn.softmax(np.array([1000.0, 1000.0]))
    array([0.5, 0.5])
    """
    return _normalize(along_axes, ("softmax", axis, 0), x, None, None, out)


def softmax_in_float16(x: ArrayLike, axis: Ints) -> SameKind:
    """Softmax as ONNX defines it, rounding to float16 after every step.

    ONNX's tests of attention are strict enough to fail the more exact result.
    """
    return _normalize(along_axes, ("float16 softmax", axis, 0), x, None, None, None)


@operator
def log_softmax(x: ArrayLike, axis: Ints = -1, *, out: ArrayLike | None = None) -> SameKind:
    """Return ``log(softmax(x, axis))``, also where the softmax itself would round to zero.

    Examples
    --------
    >>> nn.log_softmax(np.array([0.0, -1000.0]))
    array([    0., -1000.])
    """
    return _normalize(along_axes, ("log_softmax", axis, 0), x, None, None, out)
