"""Recurrent layers over whole sequences. Each call starts from the states that the file gives, which are zeros."""

from collections.abc import Sequence
from typing import Any

import numpy as np

import nnops as nn
from nnops._base.options import Direction
from nnops._formats.tflite.registry import CLAMPS, Quant, Takes, clamped, refuse_if, translates

_RNN_ACTIVATIONS = (*CLAMPS, "TANH")
_GATE_STEP = 2.0**-12


def _require_usual(parts: Sequence[Any], state: Sequence[Any]) -> None:
    """`parts` has the four gates' input weights and recurrent ones, 3 peepholes, 4 biases, and a projection's 2."""
    if len(state) < 2 or any(part is None for part in (*parts[1:4], *parts[5:8], *parts[12:15], *state)):
        raise ValueError("some of its weights, biases or states are missing")
    refuse_if(any(part is not None for part in parts[8:11]), "peepholes")
    refuse_if(any(part is not None for part in parts[15:17]), "a projection")


def _rounded(x: Any, step: float) -> Any:
    """To what an int16 holds, in such steps."""
    return nn.clip(nn.round(x * (1 / step)), -(2**15), 2**15 - 1) * step


def _integer_lstm(
    x: Any,
    parts: Sequence[Any],
    state: Sequence[Any],
    clip: float,
    time_major: bool,
    out_quant: nn.Quantization,
) -> Any:
    """Products are of integers. The rest is float32, and is rounded wherever LiteRT stores an integer."""
    _require_usual(parts, state)
    refuse_if(x.shape[not time_major] > 4096, "more than 4,096 steps")

    def joined(gates: Sequence[Any]) -> Any:
        given = [gate for gate in gates if gate is not None]
        scales = np.concatenate([np.broadcast_to(gate.quant.scale, gate.shape[:1]) for gate in given])
        return nn.QuantizedArray(nn.concat([gate.values for gate in given]), nn.Quantization(scales, axis=0))

    refuse_if(
        not all(isinstance(w, nn.QuantizedArray | None) for w in (x, *parts[:8], *state)), "plain integers"
    )
    w, r, bias = joined(parts[:4]), joined(parts[4:8]), nn.concat([b for b in parts[11:15] if b is not None])
    hidden, cell_step, axis = r.shape[1], state[1].quant.scale, 0 if time_major else 1
    h, c, outputs = state[0].reshape(-1, hidden)[:1], nn.dequantize(state[1]).reshape(-1, hidden)[:1], []
    for from_x in nn.unstack(_rounded(nn.linear(x, w, bias), _GATE_STEP), axis=axis):
        gates = _rounded(from_x + nn.linear(h, r), _GATE_STEP)
        *entry, forget, candidate, output = nn.unstack(gates.reshape(len(gates), -1, hidden), axis=1)
        kept = nn.sigmoid(forget)
        added = (nn.sigmoid(entry[0]) if entry else 1 - kept) * nn.tanh(candidate)
        c = _rounded(_rounded(kept * c, cell_step) + added, cell_step)
        c = nn.clip(c, -clip, clip) if clip > 0 else c
        h = nn.quantize(nn.sigmoid(output) * nn.tanh(c), out_quant)
        outputs.append(h.values)
    return nn.stack(outputs, axis=axis)


def _lstm(
    x: Any, parts: Sequence[Any], state: Sequence[Any], direction: Direction, clip: float, time_major: bool
) -> Any:
    _require_usual(parts, state)
    refuse_if(any(part.dtype.kind != "f" for part in (x, parts[12])), "integer arithmetic")
    # With no input gate of its own, a cell takes 1 - sigmoid(f), which is sigmoid(-f).
    w, r, bias = (
        nn.concat([-forget if entry is None else entry, forget, cell, output])
        for entry, forget, cell, output in (parts[:4], parts[4:8], parts[11:15])
    )
    h, c = (part.reshape(-1, r.shape[1]) for part in state)
    if (batch := x.shape[time_major]) != h.shape[0]:
        h, c = (nn.broadcast_to(part[:1], (batch, r.shape[1])) for part in (h, c))
    bound = clip if clip > 0 else None
    return nn.lstm(
        x, w, r, bias, state=(h, c), direction=direction, cell_clip=bound, batch_first=not time_major
    )[0]


@translates("UNIDIRECTIONAL_SEQUENCE_LSTM", takes=Takes.QUANTIZED, activation=("TANH",))
def lstm(
    x: Any,
    *parts: Any | None,
    activation: str,
    cell_clip: float,
    proj_clip: float,
    time_major: bool,
    out_quant: Quant,
) -> Any:
    refuse_if(any(part is not None for part in parts[19:]), "layer normalisation")
    if out_quant is not None:
        return _integer_lstm(x, parts[:17], parts[17:19], cell_clip, time_major, out_quant)
    return _lstm(x, parts[:17], parts[17:19], "forward", cell_clip, time_major)


@translates("BIDIRECTIONAL_SEQUENCE_LSTM", activation=("TANH",))
def bidirectional_lstm(
    x: Any, *parts: Any | None, activation: str, cell_clip: float, proj_clip: float, time_major: bool,
    merge_outputs: bool,
) -> Any:  # fmt: skip
    refuse_if(any(part is not None for part in parts[38:]), "auxiliary inputs")
    both = (
        _lstm(x, parts[:17], parts[34:36], "forward", cell_clip, time_major),
        _lstm(x, parts[17:34], parts[36:38], "reverse", cell_clip, time_major),
    )
    return nn.concat(both, axis=-1) if merge_outputs else both


@translates("UNIDIRECTIONAL_SEQUENCE_RNN", activation=_RNN_ACTIVATIONS)
def rnn(x: Any, w: Any, r: Any, bias: Any, h: Any, *, activation: str, time_major: bool) -> Any:
    if any(part is None for part in (w, r, h)):
        raise ValueError("its weights or its state are missing")
    axis, outputs = 0 if time_major else 1, []
    refuse_if(x.shape[axis] > 4096, "more than 4,096 steps")
    for step in nn.unstack(nn.linear(x, w, bias), axis=axis):
        total = step + nn.linear(h, r)
        outputs.append(h := nn.tanh(total) if activation == "TANH" else clamped(total, activation))
    return nn.stack(outputs, axis=axis)


@translates("BIDIRECTIONAL_SEQUENCE_RNN", activation=_RNN_ACTIVATIONS)
def bidirectional_rnn(
    x: Any, *parts: Any | None, activation: str, time_major: bool, merge_outputs: bool
) -> Any:
    refuse_if(any(part is not None for part in parts[8:]), "auxiliary inputs")
    axis = 0 if time_major else 1
    forward = rnn(x, *parts[:4], activation=activation, time_major=time_major)
    backward = rnn(nn.flip(x, axis=axis), *parts[4:8], activation=activation, time_major=time_major)
    both = forward, nn.flip(backward, axis=axis)
    return nn.concat(both, axis=-1) if merge_outputs else both


@translates("SVDF", takes=Takes.QUANTIZED)
def svdf(
    x: Any,
    features: Any,
    times: Any,
    bias: Any | None,
    memory: Any,
    *,
    rank: int,
    activation: str,
    out_quant: Quant,
) -> Any:
    """One step of filters that are factored over features and time. With no memory yet, only the last tap counts."""
    if times.ndim != 2 or rank < 1 or times.shape[0] % rank:
        raise nn.ShapeError(f"time weights of shape {times.shape} don't fit the rank {rank}")
    newest = nn.linear(x, features)
    if out_quant is not None:
        refuse_if(not all(isinstance(part, nn.QuantizedArray) for part in (times, memory)), "plain integers")
        bias = (
            None if bias is None else nn.astype(bias, nn.float32) * (memory.quant.scale * times.quant.scale)
        )
        # With integers, LiteRT leaves the activation to the result's range.
        activation = "NONE"
        newest, times = nn.dequantize(nn.quantize(newest, memory.quant)), nn.dequantize(times)
    y = (newest * times[:, -1]).reshape(x.shape[0], -1, rank).sum(2)
    return clamped(y if bias is None else y + bias, activation)
