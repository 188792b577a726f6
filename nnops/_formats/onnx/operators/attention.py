"""Attention. Its rarer forms are expanded from ONNX's definition."""

from collections.abc import Mapping, Sequence
from typing import Any

import nnops as nn
from nnops import Array
from nnops._api.operands import primitive
from nnops._base.errors import ShapeError
from nnops._core.attention.problem import attention as rule
from nnops._formats.onnx.table import operator
from nnops._graph.operators.graph import Value
from nnops._runtime.precision import in_force

_PLAIN = dict(softcap=0, left_window_size=-1, right_window_size=-1)


def _is_rare(attributes: Mapping[str, Any], inputs: Sequence[Value | None], outputs: Sequence[str]) -> bool:
    """float16 is among these: ONNX's tests ask for its rounding after every step."""
    dtypes = {x.dtype for x in (*inputs[:3], *inputs[4:6]) if x}
    mask = (*inputs[3:4], None)[0]
    return (
        dtypes not in ({nn.float32}, {nn.float64})
        or (mask is not None and (mask.dtype is None or mask.dtype.kind not in "bf"))
        or any(attributes.get(name, plain) != plain for name, plain in _PLAIN.items())
        or any(inputs[6:])
        or any(outputs[3:])
    )


def by_heads(x: Array, heads: int | None) -> Array:
    if x.ndim == 4:
        return x
    if x.ndim != 3 or not heads or heads < 0 or x.shape[2] % heads:
        raise ShapeError(
            f"shape {x.shape} has neither four axes, nor three whose last splits into {heads} heads"
        )
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).transpose(0, 2, 1, 3)


def side_by_side(y: Array) -> Array:
    """The reverse of `by_heads`."""
    return y.transpose(0, 2, 1, 3).reshape(y.shape[0], y.shape[2], y.shape[1] * y.shape[3])


def appended(past: Array | None, new: Array) -> Array:
    """A cache of keys or values, with new ones after it."""
    return new if past is None else nn.concat([past, new], axis=2)


def attend(q: Array, k: Array, v: Array, mask: Array | None, past: int | None, scale: float | None) -> Array:
    """With a number of `past` keys it is causal: each query sees those, and the new keys up to its own."""
    if past and past < k.shape[2] - 1:
        is_seen = nn.arange(k.shape[2]) <= nn.arange(past, past + q.shape[2])[:, None]
        mask = (
            is_seen if mask is None else nn.where(is_seen, mask, False if mask.dtype == nn.bool else -nn.inf)
        )
    options = past == 0, scale, in_force("default"), -nn.inf, "empty", True
    return primitive(rule, options, q, k, v, *[] if mask is None else [mask])


@operator("Attention", since=23, expands_if=_is_rare)
def attention(
    q: Array,
    k: Array,
    v: Array,
    mask: Array | None = None,
    past_key: Array | None = None,
    past_value: Array | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int | None = None,
    q_num_heads: int | None = None,
    qk_matmul_output_mode: int = 0,
    scale: float | None = None,
    softcap: float = 0,
    left_window_size: int = -1,
    right_window_size: int = -1,
    opset: int,
) -> tuple[Array, Array, Array]:
    queries, k, v = by_heads(q, q_num_heads), by_heads(k, kv_num_heads), by_heads(v, kv_num_heads)
    k, v = appended(past_key, k), appended(past_value, v)
    past, keys = 0 if past_key is None else past_key.shape[2], k.shape[2]
    if mask is not None and mask.ndim and (opset > 23 or mask.shape[-1] != 1):
        keys = min(keys, mask.shape[-1])  # those beyond a short mask are hidden
    y = attend(queries, k[:, :, :keys], v[:, :, :keys], mask, past if is_causal else None, scale)
    return side_by_side(y) if q.ndim == 3 else y, k, v
