"""What ONNX Runtime's optimisers fuse, but for attention."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
from onnx import TensorProto

from nnops._base.errors import UnsupportedError
from nnops._formats.onnx.expansions.body import Body, Maybe, constant, expansion, like, microsoft, number
from nnops._formats.onnx.messages import Slot
from nnops._formats.onnx.operators.convolution import conv
from nnops._formats.onnx.operators.microsoft import as_factor, positions_of

# The attributes of each activation that a layer may have fused. Clip's two are inputs.
_ACTIVATIONS: dict[str, tuple[str, ...]] = dict(
    Elu=("alpha",), HardSigmoid=("alpha", "beta"), HardSwish=(), LeakyRelu=("alpha",), Relu=(),
    Selu=("alpha", "gamma"), Sigmoid=(), Softplus=(), Softsign=(), Tanh=(), ThresholdedRelu=("alpha",),
)  # fmt: skip
Flag: TypeAlias = Literal[0, 1]


def _activated(body: Body, x: Slot, activation: str, parameters: Sequence[float | None]) -> Any:
    if not activation:
        return x
    if activation == "Clip":
        return body.Clip(x, *(None if limit is None else number(limit, x) for limit in parameters))
    if activation not in _ACTIVATIONS:
        raise UnsupportedError(f"activation={activation[:40]!r}")
    return getattr(body, activation)(x, **dict(zip(_ACTIVATIONS[activation], parameters, strict=False)))


@microsoft("Gelu", "BiasGelu")
def gelu(body: Body, x: Slot, bias: Maybe = None) -> Any:
    return body.Gelu(body.plus(x, bias))


@microsoft("FastGelu")
def fast_gelu(body: Body, x: Slot, bias: Maybe = None) -> Any:
    return body.Gelu(body.plus(x, bias), approximate="tanh")


@microsoft("QuickGelu")
def quick_gelu(body: Body, x: Slot, *, alpha: float = 1.702) -> Any:
    return body.Mul(x, body.Sigmoid(x if alpha == 1 else body.Mul(x, number(alpha, x))))


@microsoft("FusedConv", attributes_of=conv)
def fused_conv(
    body: Body, x: Slot, w: Slot, bias: Maybe = None, residual: Maybe = None, *, activation: str = "",
    activation_params: Sequence[float] = (), **window: Any,
) -> Any:  # fmt: skip
    return _activated(
        body, body.plus(body.Conv(x, w, bias, **window), residual), activation, activation_params
    )


@microsoft("FusedGemm")
def fused_gemm(
    body: Body, a: Slot, b: Slot, c: Maybe = None, *, activation: str = "", activation_alpha: float | None = None,
    activation_beta: float | None = None, activation_gamma: float | None = None, alpha: float = 1.0, beta: float = 1.0,
    transA: int = 0, transB: int = 0,
) -> Any:  # fmt: skip
    y = body.Gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    return _activated(
        body, y, activation, [activation_alpha, activation_gamma if activation == "Selu" else activation_beta]
    )


def _factor(body: Body, x: Slot, is_flipped: int, rows_come_first: int) -> Any:
    if not is_flipped and not rows_come_first:
        return x
    if x.shape is None or rows_come_first or len(x.shape) < 2:
        return body.call(
            as_factor, [x], like(x, None), is_flipped=is_flipped, rows_come_first=rows_come_first
        )
    *stack, rows, columns = range(len(x.shape))
    return body.Transpose(x, perm=[*stack, columns, rows])


@microsoft("FusedMatMul", "TransposeMatMul")
def fused_matmul(
    body: Body, a: Slot, b: Slot, *, alpha: float = 1.0, transA: Flag = 0, transB: Flag = 0, transBatchA: Flag = 0,
    transBatchB: Flag = 0,
) -> Any:  # fmt: skip
    y = body.MatMul(_factor(body, a, transA, transBatchA), _factor(body, b, transB, transBatchB))
    return y if alpha == 1 else body.Mul(y, number(alpha, y))


# ONNX Runtime writes these two in ONNX's own domain, whatever the opset.
@expansion("LayerNormalization")
def early_layer_norm(
    body: Body, x: Slot, scale: Slot, bias: Maybe = None, *, axis: int = -1, epsilon: float = 1e-5,
    stash_type: int = 1, outputs: int,
) -> Any:  # fmt: skip
    return body.LayerNormalization(x, scale, bias, axis=axis, epsilon=epsilon, outputs=max(outputs, 1))


@expansion("SimplifiedLayerNormalization")
def simplified_layer_norm(
    body: Body, x: Slot, scale: Slot, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Any:
    return body.RMSNormalization(x, scale, axis=axis, epsilon=epsilon)


@microsoft("SkipLayerNormalization")
def skip_layer_norm(
    body: Body,
    x: Slot,
    skip: Slot,
    scale: Slot,
    shift: Maybe = None,
    bias: Maybe = None,
    *,
    epsilon: float = 1e-12,
) -> Any:
    """The results in the middle are for training."""
    total = body.plus(x, bias, skip)
    return body.LayerNormalization(total, scale, shift, epsilon=epsilon), None, None, total


@microsoft("SkipSimplifiedLayerNormalization")
def skip_rms_norm(
    body: Body, x: Slot, skip: Slot, scale: Slot, bias: Maybe = None, *, epsilon: float = 1e-12
) -> Any:
    total = body.plus(x, bias, skip)
    return body.RMSNormalization(total, scale, epsilon=epsilon), None, None, total


def embedded(
    body: Body, ids: Slot, rows: Sequence[Maybe], scale: Slot, shift: Slot, mask: Maybe, eps: float
) -> Any:
    """The results of an embedding layer, from the rows of its tables. The second is each sequence's length."""
    words, *others = rows
    assert words is not None
    total, last = body.plus(words, *others), constant([-1], np.int64)
    is_kept = body.Equal(mask, number(1, mask)) if mask else body.Less(ids, ids)
    lengths = body.ReduceSum(body.Cast(is_kept, to=TensorProto.INT32), last, keepdims=0)
    return body.LayerNormalization(total, scale, shift, epsilon=eps), lengths, total


def positions(body: Body, ids: Slot) -> Any:
    return body.call(positions_of, [ids], like(ids, ids.shape and ids.shape[-1:]))


@microsoft("EmbedLayerNormalization")
def embed_layer_norm(
    body: Body, ids: Slot, segment_ids: Maybe, words: Slot, places: Slot, segments: Maybe, scale: Slot, shift: Slot,
    mask: Maybe = None, position_ids: Maybe = None, *, epsilon: float = 1e-12, mask_index_type: int = 1,
) -> Any:  # fmt: skip
    rows = [
        body.Gather(words, ids),
        body.Gather(places, position_ids or positions(body, ids)),
        segment_ids and body.Gather(segments, segment_ids),
    ]
    return embedded(body, ids, rows, scale, shift, mask, epsilon)
