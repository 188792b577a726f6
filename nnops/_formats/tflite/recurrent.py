"""Recurrent layers over whole sequences. Each call starts from the states that the file gives, which are zeros."""

from collections.abc import Sequence
from typing import Any

import nnops as nn
from nnops._base.options import Direction
from nnops._formats.tflite.registry import CLAMPS, clamped, refuse_if, translates

_RNN_ACTIVATIONS = (*CLAMPS, "TANH")


def _lstm(
    x: Any, parts: Sequence[Any], state: Sequence[Any], direction: Direction, clip: float, time_major: bool
) -> Any:
    """`parts` has the four gates' input weights and recurrent ones, 3 peepholes, 4 biases, and a projection's 2."""
    if len(state) < 2 or any(part is None for part in (*parts[1:4], *parts[5:8], *parts[12:15], *state)):
        raise ValueError("some of its weights, biases or states are missing")
    refuse_if(any(part is not None for part in parts[8:11]), "peepholes")
    refuse_if(any(part is not None for part in parts[15:17]), "a projection")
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


@translates("UNIDIRECTIONAL_SEQUENCE_LSTM", activation=("TANH",))
def lstm(
    x: Any, *parts: Any | None, activation: str, cell_clip: float, proj_clip: float, time_major: bool
) -> Any:
    refuse_if(any(part is not None for part in parts[19:]), "layer normalisation")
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
