"""ONNX Runtime's forms of attention. What depends on the length of a cache is a node of its own, so that all the
rest of a decoder's layer keeps its shapes from token to token.
"""

from collections.abc import Sequence
from typing import Any, Literal

from nnops._formats.onnx.expansions.body import Body, Maybe, like, microsoft
from nnops._formats.onnx.expansions.fused import Flag
from nnops._formats.onnx.expansions.quantized import integer_matmul
from nnops._formats.onnx.messages import Slot
from nnops._formats.onnx.operators import microsoft as functions
from nnops._formats.onnx.operators.attention import side_by_side


def _attended(x: Slot) -> Slot:
    return like(x, (*(x.shape or (None, None))[:2], None))


def _self_attention(
    body: Body, qkv: Slot, mask: Maybe, past: Maybe, bias: Maybe, outputs: int, **options: Any
) -> Any:
    results = [_attended(qkv), like(qkv, [None] * 5)][: max(outputs, 1)]
    return body.call(
        functions.self_attention, [qkv, mask, past, bias], *results, keeps=outputs > 1, **options
    )


@microsoft("Attention")
def attention(
    body: Body, x: Slot, w: Slot, bias: Maybe = None, mask: Maybe = None, past: Maybe = None,
    attention_bias: Maybe = None, *, num_heads: int, mask_filter_value: float = -10000.0,
    qkv_hidden_sizes: Sequence[int] = (), scale: float = 0.0, unidirectional: Flag = 0, do_rotary: Literal[0] = 0,
    past_present_share_buffer: Literal[0] = 0, rotary_embedding_dim: int = 0, outputs: int,
) -> Any:  # fmt: skip
    options = dict(heads=num_heads, fill=mask_filter_value, scale=scale, is_causal=unidirectional)
    qkv = body.plus(body.MatMul(x, w), bias)
    return _self_attention(
        body, qkv, mask, past, attention_bias, outputs, sizes=tuple(qkv_hidden_sizes), **options
    )


@microsoft("QAttention")
def quantized_attention(
    body: Body, x: Slot, w: Slot, bias: Slot, x_scale: Slot, w_scale: Slot, mask: Maybe = None,
    x_zero_point: Maybe = None, w_zero_point: Maybe = None, past: Maybe = None, *, num_heads: int,
    mask_filter_value: float = -10000.0, scale: float = 0.0, unidirectional: Flag = 0, do_rotary: Literal[0] = 0,
    past_present_share_buffer: Literal[0] = 0, outputs: int,
) -> Any:  # fmt: skip
    qkv = integer_matmul(body, x, w, x_scale, w_scale, x_zero_point, w_zero_point, bias)
    options = dict(heads=num_heads, fill=mask_filter_value, scale=scale, is_causal=unidirectional)
    return _self_attention(body, qkv, mask, past, None, outputs, sizes=(), **options)


@microsoft("MultiHeadAttention")
def multi_head_attention(
    body: Body, q: Slot, k: Maybe = None, v: Maybe = None, bias: Maybe = None, mask: Maybe = None,
    attention_bias: Maybe = None, past_key: Maybe = None, past_value: Maybe = None, *, num_heads: int,
    mask_filter_value: float = -10000.0, scale: float = 0.0, unidirectional: Flag = 0,
) -> Any:  # fmt: skip
    inputs = [q, k, v, bias, mask, attention_bias, past_key, past_value]
    caches = (like(q, [None] * 4) for _ in "kv")
    options = dict(heads=num_heads, fill=mask_filter_value, scale=scale, is_causal=unidirectional)
    return body.call(functions.multi_head_attention, inputs, _attended(q), *caches, **options)


def _angles(body: Body, positions: Slot, cos: Slot, sin: Slot, **options: int) -> Any:
    return body.call(
        functions.angles, [positions, cos, sin], *(like(cos, [None] * 3) for _ in range(2)), **options
    )


@microsoft("GroupQueryAttention")
def group_query_attention(
    body: Body, q: Slot, k: Maybe, v: Maybe, past_key: Maybe, past_value: Maybe, last_positions: Slot, total: Slot,
    cos: Maybe = None, sin: Maybe = None, position_ids: Maybe = None, attention_bias: Maybe = None,
    sinks: Maybe = None, *, num_heads: int, kv_num_heads: int, scale: float = 0.0, softcap: float = 0.0,
    local_window_size: int = -1, do_rotary: Flag = 0, rotary_interleaved: Flag = 0, smooth_softmax: int = 0,
    causal: Literal[1] = 1, qk_output: Literal[0] = 0, sliding_window_cache: Literal[0] = 0,
    k_quant_type: Literal["NONE"] = "NONE", v_quant_type: Literal["NONE"] = "NONE", kv_cache_bit_width: int = 0,
    qk_norm_epsilon: float = 1e-6,
) -> Any:  # fmt: skip
    """ONNX Runtime saves every attribute that has a default, also those that go with inputs which are refused here."""
    inputs = [q, k, v]
    if do_rotary:
        if not cos or not sin:
            raise ValueError("do_rotary needs the inputs cos_cache and sin_cache")
        # All layers have as many tokens as the first, so that they can share their angles.
        tokens = body.shared(last_positions, lambda: body.Shape(q, start=1, end=2))
        positions = like(position_ids or last_positions, [None] * 2)
        if position_ids:
            body.call(functions.positions_given, [position_ids, total, tokens], positions)
        else:
            body.call(functions.positions_up_to, [last_positions, tokens], positions)
        inputs += _angles(body, positions, cos, sin, span=0, is_interleaved=rotary_interleaved)
    options = dict(heads=num_heads, shared_heads=kv_num_heads, is_interleaved=rotary_interleaved)
    heads = body.call(functions.grouped_heads, inputs, *(like(q, [None] * 4) for _ in "qkv"), **options)
    y, *caches = body.call(
        functions.cached_attention,
        [*heads, past_key, past_value, last_positions, total, attention_bias, sinks],
        *(like(q, [None] * 4) for _ in "ykv"),
        scale=scale,
        softcap=softcap,
        window=local_window_size,
        is_smooth=smooth_softmax == 1,
    )
    return body.call(side_by_side, [y], _attended(q)), *caches


@microsoft("RotaryEmbedding")
def rotary_embedding(
    body: Body, x: Slot, position_ids: Slot, cos: Slot, sin: Slot, *, interleaved: Flag = 0, num_heads: int = 0,
    rotary_embedding_dim: int = 0, is_packed_batching: Literal[0] = 0, scale: float = 1.0,
) -> Any:  # fmt: skip
    """As in ONNX Runtime, `scale` does nothing: it is in the tables already."""
    if position_ids.shape is None or len(position_ids.shape) != 2:
        position_ids = body.call(functions.positions_from, [position_ids, x], like(position_ids, [None] * 2))
    angles = _angles(body, position_ids, cos, sin, span=rotary_embedding_dim, is_interleaved=interleaved)
    return body.call(
        functions.rotary_embedding,
        [x, *angles],
        like(x, x.shape),
        heads=num_heads,
        is_interleaved=interleaved,
    )
