"""Normalisation. Statistics are always in float32 or better, which is what ``stash_type=1`` asks."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import nnops as nn
from nnops import Array
from nnops._base.arguments import axis_index
from nnops._formats.compositions import counting
from nnops._formats.onnx.table import NodeInfo, operator, widen
from nnops._graph.operators.graph import Value
from nnops._ops.normalization import softmax_in_float16


def _has_old_training_outputs(node: NodeInfo) -> str | None:
    is_old = node.attributes["outputs"] > 1 and not node.attributes.get("training_mode")
    return "training outputs before opset 14" if is_old else None


@operator("BatchNormalization", since=7, refuses=_has_old_training_outputs)
def batch_norm(
    x: Array,
    scale: Array,
    bias: Array,
    mean: Array,
    var: Array,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: Literal[1] = 1,
    training_mode: int = 0,
    outputs: int,
) -> Any:
    def normalized(mean: Array, var: Array) -> Any:
        if x.ndim == 1:  # a batch with one channel
            return nn.batch_norm(x[:, None], mean, var, scale, bias, eps=epsilon)[:, 0]
        return nn.batch_norm(x, mean, var, scale, bias, eps=epsilon, layout="NCHW")

    if not training_mode:
        return normalized(mean, var)
    axes = (0, *range(2, x.ndim))
    found = widen(x).mean(axes).reshape(-1), widen(x).var(axes).reshape(-1)
    running = (
        (old * momentum + new * (1 - momentum)).astype(old.dtype, copy=False)
        for old, new in zip((mean, var), found, strict=True)
    )
    return normalized(*found), *running


@operator("InstanceNormalization")
def instance_norm(x: Array, scale: Array, bias: Array, *, epsilon: float = 1e-5) -> Any:
    return nn.instance_norm(x, scale, bias, eps=epsilon, layout="NCHW")


@operator("GroupNormalization")
def group_norm(
    x: Array,
    scale: Array,
    bias: Array,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
    opset: int,
) -> Any:
    if opset < 21:  # one of each for a group
        scale, bias = (nn.repeat(terms, x.shape[1] // num_groups) for terms in (scale, bias))
    return nn.group_norm(x, num_groups, scale, bias, eps=epsilon, layout="NCHW")


def _from_axis(x: Array, axis: int) -> tuple[int, ...]:
    return tuple(range(axis_index(axis, x.ndim), x.ndim))


@operator("LayerNormalization")
def layer_norm(
    x: Array,
    scale: Array | None = None,
    bias: Array | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: Literal[1] = 1,
    outputs: int,
) -> Any:
    axes = _from_axis(x, axis)
    if all(terms is None or terms.shape == x.shape[axis:] for terms in (scale, bias)):
        y = nn.layer_norm(x, scale, bias, axis=axes, eps=epsilon)
    else:
        y = nn.layer_norm(x, axis=axes, eps=epsilon) * scale
        y = y if bias is None else y + bias
    if outputs == 1:
        return y
    x = x.astype(nn.float32, copy=False)
    return y, x.mean(axes, keepdims=True), 1 / nn.sqrt(x.var(axes, keepdims=True) + epsilon)


def _mixes_dtypes(
    attributes: Mapping[str, Any], inputs: Sequence[Value | None], outputs: Sequence[str]
) -> bool:
    return attributes.get("stash_type", 1) != 1 or len({x and x.dtype for x in inputs}) > 1


@operator("RMSNormalization", since=23, expands_if=_mixes_dtypes)
def rms_norm(x: Array, scale: Array, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> Any:
    axes = _from_axis(x, axis)
    if scale.shape == x.shape[axis:]:
        return nn.rms_norm(x, scale, axis=axes, eps=epsilon)
    return nn.rms_norm(x, axis=axes, eps=epsilon) * scale


@operator("LpNormalization")
def lp_norm(x: Array, *, axis: int = -1, p: Literal[1, 2] = 2) -> Array:
    norm = nn.linalg.vector_norm(widen(x), axis=axis, keepdims=True, ord=p)
    return (x / nn.where(norm == 0, 1, norm)).astype(x.dtype, copy=False)


@operator("LRN")
def response_norm(x: Array, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Any:
    # ONNX's even window has its odd channel on the other side.
    order = slice(None, None, 1 if size % 2 else -1)
    y = nn.local_response_norm(x[:, order], size, alpha=alpha, beta=beta, bias=bias, layout="NCHW")
    return y[:, order]


def _softmax_axes(x: Array, axis: int | None, opset: int) -> tuple[int, ...]:
    if opset < 13:
        return _from_axis(x, 1 if axis is None else axis)
    return (axis_index(-1 if axis is None else axis, x.ndim),)


@operator("Softmax")
def softmax(x: Array, *, axis: int | None = None, opset: int) -> Any:
    axes = _softmax_axes(x, axis, opset)
    if x.dtype != nn.float16 or not 0 < math.prod(x.shape[a] for a in axes) <= nn.finfo(nn.float16).max:
        return nn.softmax(x, axes)
    return softmax_in_float16(x, axes)


@operator("LogSoftmax")
def log_softmax(x: Array, *, axis: int | None = None, opset: int) -> Any:
    # ONNX asks that a log-probability close to zero keep its digits, and the kernel's one sum rounds them away.
    # At most one class is that likely, so its probability is taken again, as what the others leave.
    axes = _softmax_axes(x, axis, opset)
    y = nn.log_softmax(widen(x), axes)
    others = nn.where(y > -0.5, 0, nn.exp(y)).sum(axes, keepdims=True)
    return nn.where(y > -0.5, nn.log1p(-others), y).astype(x.dtype, copy=False)


@operator("Hardmax")
def hardmax(x: Array, *, axis: int | None = None, opset: int) -> Array:
    if not x.size:
        return x
    axes = _softmax_axes(x, axis, opset)
    lines = x.reshape(*x.shape[: axes[0]], -1, *x.shape[axes[-1] + 1 :])
    places = counting(lines.shape, axes[0])
    return nn.equal(lines.argmax(axes[0], keepdims=True), places).astype(x.dtype).reshape(x.shape)
