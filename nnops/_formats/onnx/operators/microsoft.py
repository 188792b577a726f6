"""The steps of ONNX Runtime's operators that no standard node does. `expansions` calls them.

In its attention, a `scale` of 0 stands for the usual one.
"""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

import nnops as nn
from nnops import Array
from nnops._base.errors import ShapeError
from nnops._base.tensor import HostArray
from nnops._formats.compositions import pieces
from nnops._formats.dry_run import before_host_work
from nnops._formats.onnx.operators.attention import appended, attend, by_heads, side_by_side
from nnops._formats.onnx.table import AsItIs, Known, ints, number, widen

Maybe: TypeAlias = Array | None


def moved_axis(x: Array, *, source: int, target: int) -> Array:
    return nn.moveaxis(x, source, target)


def as_factor(x: Array, *, is_flipped: int, rows_come_first: int) -> Array:
    if x.ndim < 2:
        return x
    x = nn.moveaxis(x, 0, -2) if rows_come_first else x
    return x.mT if is_flipped else x


def positions_of(ids: AsItIs) -> HostArray:
    before_host_work(ids.shape[-1])
    return np.arange(ids.shape[-1], dtype=ids.dtype)


def nibbles(x: Array, *, count: int | None) -> Array:
    """The lower half of each byte comes first."""
    return nn.stack([x & 15, x >> 4], axis=-1).reshape(*x.shape[:-1], 2 * x.shape[-1])[..., :count]


def _penalties(mask: Maybe, bias: Maybe, batch: int, keys: int, fill: float) -> Maybe:
    """What is added to the scores. A vector has each sequence's end, and then perhaps each one's start."""
    if mask is None:
        return bias
    if mask.shape in ((batch,), (2 * batch,)):
        places, ends = nn.arange(keys, dtype=mask.dtype), mask.reshape(-1, 1, 1, 1)
        is_kept = places < ends if len(mask) == batch else (places < ends[:batch]) & (places >= ends[batch:])
    elif mask.ndim in (2, 3):
        is_kept = (mask[:, None, None] if mask.ndim == 2 else mask[:, None]) > 0
    else:
        raise ShapeError(f"a mask of shape {mask.shape} doesn't fit a batch of {batch} with {keys} keys")
    penalties = nn.where(is_kept, np.float32(0), np.float32(fill))
    return penalties if bias is None else penalties + bias


def self_attention(
    qkv: Array, mask: Maybe = None, past: Maybe = None, bias: Maybe = None, *, heads: int, sizes: Sequence[int],
    fill: float, scale: float, is_causal: int, keeps: bool,
) -> Any:  # fmt: skip
    """`past` is the keys on top of the values. If it `keeps` those, they are a second result."""
    q, k, v = (by_heads(x, heads) for x in pieces(qkv, 2, sizes or [qkv.shape[-1] // 3] * 3))
    if past is not None:
        k, v = map(appended, past, (k, v))
    penalties = _penalties(mask, bias, len(q), k.shape[2], fill)
    earlier = k.shape[2] - q.shape[2] if is_causal else None
    y = side_by_side(attend(q, k, v, penalties, earlier, scale or None))
    return (y, nn.stack([k, v])) if keeps else y


def multi_head_attention(
    q: Array, k: Maybe = None, v: Maybe = None, bias: Maybe = None, mask: Maybe = None, score_bias: Maybe = None,
    past_key: Maybe = None, past_value: Maybe = None, *, heads: int, fill: float, scale: float, is_causal: int,
) -> Any:  # fmt: skip
    """An operand of five axes, (batch, length, heads, parts, depth), also holds those that follow it."""
    parts: list[Array] = []
    for x in (q, k, v):
        if x is not None:
            parts += nn.unstack(x.transpose(3, 0, 2, 1, 4)) if x.ndim == 5 else [by_heads(x, heads)]
    if len(parts) != 3:
        raise ShapeError(f"its inputs hold {len(parts)} of the queries, the keys and the values")
    if bias is not None:
        rows = pieces(bias, 0, [heads * x.shape[3] for x in parts])
        biased = 1 if k is not None and k.ndim == 4 else 3  # keys that come by heads are from a cache
        parts[:biased] = [
            x + row.reshape(heads, 1, x.shape[3]) for x, row in zip(parts[:biased], rows, strict=False)
        ]
    q, k, v = parts[0], appended(past_key, parts[1]), appended(past_value, parts[2])
    # A single query is the newest token, and sees every key.
    past = k.shape[2] - parts[1].shape[2] if is_causal and q.shape[2] > 1 else None
    penalties = _penalties(mask, score_bias, len(q), k.shape[2], fill)
    return side_by_side(attend(q, k, v, penalties, past, scale or None)), k, v


def _pairs(x: Array, is_interleaved: int) -> Array:
    half = x.shape[-1] // 2
    return x.reshape(*x.shape[:-1], *((half, 2) if is_interleaved else (2, half)))


def angles(
    positions: Array, cos: Array, sin: Array, *, span: int, is_interleaved: int
) -> tuple[Array, Array]:
    """What each element, and what its partner, is multiplied by: (batch, tokens, span). All layers share them."""
    if positions.ndim != 2 or cos.ndim != 2 or cos.shape != sin.shape:
        raise ShapeError(
            f"the positions and tables must be matrices, got {positions.shape}, {cos.shape} and {sin.shape}"
        )
    cos, sin = (table[:, : span // 2 or None][positions] for table in (cos, sin))
    shape, axis = (*positions.shape, 2 * cos.shape[2]), -1 if is_interleaved else -2
    return nn.stack([cos, cos], axis=axis).reshape(shape), nn.stack([-sin, sin], axis=axis).reshape(shape)


def _rotated(x: Array, cos: Array, sin: Array, is_interleaved: int) -> Array:
    """`x` is by heads, of which the `angles` may span only the first part."""
    if (span := cos.shape[2]) > x.shape[3] or cos.shape[1] != x.shape[2]:
        raise ShapeError(f"angles for {cos.shape[1]} tokens of {span} don't fit heads of shape {x.shape}")
    pairs, cos, sin = (_pairs(part, is_interleaved) for part in (x[..., :span], cos[:, None], sin[:, None]))
    turned = pairs * cos + nn.flip(pairs, axis=-1 if is_interleaved else -2) * sin
    y = turned.astype(x.dtype, copy=False).reshape(*x.shape[:-1], span)
    return y if span == x.shape[-1] else nn.concat([y, x[..., span:]], axis=-1)


def positions_from(first: Array, x: AsItIs) -> Array:
    """One position alone is that of the first token."""
    return first if first.ndim > 1 else first.reshape(1, 1) + nn.arange(x.shape[-2])


def positions_up_to(last: Array, tokens: Known) -> Array:
    """A prompt that is padded on the right starts at zero."""
    count = number(tokens)
    return nn.maximum(last.reshape(-1, 1) - (count - 1), 0) + nn.arange(count, dtype=last.dtype)


def positions_given(ids: Array, total: Array, tokens: Known) -> Array:
    """A first prompt, which is all of the `total`, counts up from the first element alone."""
    count = number(tokens)
    return nn.where(total == count, ids[:1, :1] + nn.arange(count, dtype=ids.dtype), ids[:, :count])


def rotary_embedding(x: Array, cos: Array, sin: Array, *, heads: int, is_interleaved: int) -> Array:
    y = _rotated(by_heads(x, heads or x.shape[-1] // cos.shape[-1]), cos, sin, is_interleaved)
    return y if x.ndim == 4 else side_by_side(y)


def grouped_heads(
    q: Array, k: Maybe, v: Maybe, cos: Maybe = None, sin: Maybe = None, *, heads: int, shared_heads: int,
    is_interleaved: int,
) -> Any:  # fmt: skip
    """The queries, keys and values by heads, of which the first two are rotated. `q` may hold all three."""
    if k is None or v is None:
        q, k, v = pieces(by_heads(q, heads + 2 * shared_heads), 1, [heads, shared_heads, shared_heads])
    else:
        q, k, v = by_heads(q, heads), by_heads(k, shared_heads), by_heads(v, shared_heads)
    if cos is None or sin is None:
        return q, k, v
    return _rotated(q, cos, sin, is_interleaved), _rotated(k, cos, sin, is_interleaved) if k.size else k, v


def _cache(past: Maybe, new: Array, starts: Sequence[int], length: int) -> Array:
    """Each sequence's past up to its start, then its new entries, and then zeros."""
    if len(set(starts)) == 1 and starts[0] + new.shape[2] == length:
        return appended(past if past is None or past.shape[2] == starts[0] else past[:, :, : starts[0]], new)
    cache = nn.zeros((*new.shape[:2], length, new.shape[3]), dtype=new.dtype)
    for row, start in enumerate(starts):
        if past is not None:
            cache[row, :, :start] = past[row, :, :start]
        cache[row, :, start : start + new.shape[2]] = new[row]
    return cache


def _spelled_out(
    q: Array, k: Array, v: Array, mask: Array, scale: float, softcap: float, sinks: Maybe
) -> Any:
    """For capped scores, and for sinks: one more score for each head, which takes a share and has no value."""
    k, v = (widen(nn.repeat(x, q.shape[1] // x.shape[1], axis=1)) for x in (k, v))
    scores = widen(q) @ k.mT * (scale or 1 / math.sqrt(q.shape[3]))
    scores = (nn.tanh(scores / softcap) * softcap if softcap > 0 else scores) + mask
    if sinks is not None:
        scores = nn.concat(
            [scores, nn.broadcast_to(widen(sinks).reshape(-1, 1, 1), (*scores.shape[:3], 1))], axis=3
        )
    return (nn.softmax(scores)[..., : k.shape[2]] @ v).astype(q.dtype, copy=False)


def cached_attention(
    q: Array, k: Array, v: Array, past_key: Maybe, past_value: Maybe, last_positions: Known, total: Known,
    bias: Maybe = None, sinks: Maybe = None, *, scale: float, softcap: float, window: int, is_smooth: bool,
) -> Any:  # fmt: skip
    """Causal attention, in which each sequence has a length of its own. The caches may have room to spare.

    A layer that shares another's caches has no new keys or values: those hold its tokens already.
    """
    queries, held = q.shape[2], 0 if past_key is None else past_key.shape[2]
    ends, length = [last + 1 for last in ints(last_positions)], max(number(total), held)
    starts = [max(end - queries, 0) for end in ends]
    if k.shape[2] not in (0, queries):
        raise ShapeError(f"{queries} queries take as many new keys, or none, but there are {k.shape[2]}")
    kept = starts if k.shape[2] else ends
    if len(ends) != len(q) or min(ends) < 1 or max(kept) > held or (seen := max(starts) + queries) > length:
        raise ShapeError(
            f"sequences of lengths {ends} don't fit {len(q)} times {queries} tokens after {held}, in {length}"
        )
    caches = _cache(past_key, k, kept, length), _cache(past_value, v, kept, length)
    k, v = caches if seen == length else (cache[:, :, :seen] for cache in caches)
    mask = None if bias is None else bias[..., :seen]
    is_usual = softcap <= 0 and sinks is None and not is_smooth
    if is_usual and min(ends) == seen and not 0 <= window < seen:
        return attend(q, k, v, mask, starts[0], scale or None), *caches
    own = nn.asarray(np.add.outer(starts, np.arange(queries)))[:, None, :, None]
    places, newest = nn.arange(seen), nn.minimum(own, nn.asarray(ends).reshape(-1, 1, 1, 1) - 1)
    is_seen = (places <= newest) & (places > newest - (window if window >= 0 else seen))
    mask = nn.where(is_seen, np.float32(0) if mask is None else mask, -nn.inf)
    if is_usual:
        return attend(q, k, v, mask, None, scale or None), *caches
    sinks = nn.zeros(1, dtype=q.dtype) if sinks is None and is_smooth else sinks
    return _spelled_out(q, k, v, mask, scale, softcap, sinks), *caches
