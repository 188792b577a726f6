"""Recurrent layers. `lstm` serves the usual LSTM, and a loop over the steps serves the rest."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, TypeAlias

import nnops as nn
from nnops import Array
from nnops._base.errors import ShapeError
from nnops._formats.onnx.checks import quoted
from nnops._formats.onnx.table import NodeInfo, operator

Direction: TypeAlias = Literal["forward", "reverse", "bidirectional"]
Floats: TypeAlias = Sequence[float]
Maybe: TypeAlias = Array | None
# Of the direction's index, the input's share of the gates, and the state. It returns the next state.
Cell: TypeAlias = Callable[..., list[Array]]

# Each function, and the defaults of the alpha and the beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Any], tuple[float, ...]]] = dict(
    relu=(nn.relu, ()),
    tanh=(nn.tanh, ()),
    sigmoid=(nn.sigmoid, ()),
    affine=(nn.affine, (1.0, 0.0)),
    leakyrelu=(nn.leaky_relu, (0.01,)),
    thresholdedrelu=(lambda x, alpha: nn.where(x > alpha, x, 0), (1.0,)),
    scaledtanh=(nn.scaled_tanh, (1.0, 1.0)),
    hardsigmoid=(lambda x, alpha, beta: nn.clip(x * alpha + beta, 0, 1), (0.2, 0.5)),
    elu=(nn.elu, (1.0,)),
    softsign=(lambda x: x / (1 + abs(x)), ()),
    softplus=(nn.softplus, ()),
)
_LSTM_ACTIVATIONS = ["sigmoid", "tanh", "tanh"]


def _unknown_activations(node: NodeInfo) -> str | None:
    unknown = [name for name in node.attributes.get("activations", ()) if name.lower() not in _ACTIVATIONS]
    return f"activations {quoted(unknown)}" if unknown else None


def _activations(
    names: Sequence[str], alphas: Floats, betas: Floats, clip: float | None
) -> list[Callable[..., Any]]:
    def apply(function: Callable[..., Any], parameters: Floats, x: Array, is_gate: bool = True) -> Any:
        return function(nn.clip(x, -clip, clip) if clip is not None and is_gate else x, *parameters)

    supplies, functions = (iter(alphas), iter(betas)), []
    for name in names:
        function, defaults = _ACTIVATIONS[name.lower()]
        functions.append(partial(apply, function, list(map(next, supplies, defaults))))
    return [*functions]


def _require_sizes(x: Array, r: Array, gates: int, hidden_size: int | None, direction: str) -> None:
    hidden = hidden_size or r.shape[-1]
    wanted = 1 + (direction == "bidirectional"), gates * hidden, hidden
    if x.ndim != 3 or r.shape != wanted:
        raise ShapeError(
            f"X must have 3 axes and R shape {wanted}, but they have shapes {x.shape} and {r.shape}"
        )


def _summed(bias: Maybe) -> Maybe:
    """The input's and the state's biases, as one."""
    return None if bias is None else nn.add(*nn.unstack(bias.reshape(len(bias), 2, -1), axis=1))


def _swapped(x: Any, layout: int) -> Any:
    return nn.moveaxis(x, 0, 1) if layout else x


def _first_states(x: Array, r: Array, given: Sequence[Maybe], layout: int) -> list[Array]:
    shape = len(r), x.shape[1 - layout], r.shape[2]
    return [nn.zeros(shape, dtype=x.dtype) if state is None else _swapped(state, layout) for state in given]


def _in_layout(y: Array, states: Sequence[Array], layout: int) -> tuple[Array, ...]:
    return y.transpose(2, 0, 1, 3) if layout else y, *(_swapped(state, layout) for state in states)


def _unrolled(
    cell: Cell,
    x: Array,
    w: Array,
    bias: Maybe,
    lengths: Maybe,
    states: list[Array],
    direction: str,
    layout: int,
) -> tuple[Array, ...]:
    x, outputs, last = _swapped(x, layout), [], []
    for side in range(len(w)):
        gates = nn.linear(x, w[side], None if bias is None else bias[side])
        state, ys = [first[side] for first in states], {}
        for step in range(len(x))[:: -1 if side or direction == "reverse" else 1]:
            new = cell(side, gates[step], *state)
            if lengths is None:
                state, ys[step] = new, new[0]
            else:
                is_live = lengths[:, None] > step
                state = [nn.where(is_live, *pair) for pair in zip(new, state, strict=True)]
                ys[step] = nn.where(is_live, new[0], 0)
        outputs.append(nn.stack([ys[step] for step in range(len(x))]))
        last.append(state)
    return _in_layout(
        nn.stack(outputs, axis=1), [nn.stack(sides) for sides in zip(*last, strict=True)], layout
    )


def _parts(x: Array, count: int) -> tuple[Array, ...]:
    return nn.unstack(x.reshape(*x.shape[:-1], count, x.shape[-1] // count), axis=-2)


@operator("RNN", since=7, refuses=_unknown_activations)
def rnn(
    x: Array,
    w: Array,
    r: Array,
    bias: Maybe = None,
    lengths: Maybe = None,
    h: Maybe = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Sequence[str] = ("tanh", "tanh"),
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int | None = None,
    layout: Literal[0, 1] = 0,
) -> Any:
    _require_sizes(x, r, 1, hidden_size, direction)
    functions = _activations(activations, activation_alpha, activation_beta, clip)

    def cell(side: int, gates: Array, h: Array) -> list[Array]:
        return [functions[side](gates + nn.linear(h, r[side]))]

    return _unrolled(cell, x, w, _summed(bias), lengths, _first_states(x, r, [h], layout), direction, layout)


@operator("GRU", since=7, refuses=_unknown_activations)
def gru(
    x: Array,
    w: Array,
    r: Array,
    bias: Maybe = None,
    lengths: Maybe = None,
    h: Maybe = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Sequence[str] = ("sigmoid", "tanh") * 2,
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int | None = None,
    layout: Literal[0, 1] = 0,
    linear_before_reset: int = 0,
) -> Any:
    _require_sizes(x, r, 3, hidden_size, direction)
    functions, split = _activations(activations, activation_alpha, activation_beta, clip), 2 * r.shape[2]
    outer, inner = _parts(nn.zeros((len(r), 3 * split), dtype=x.dtype) if bias is None else bias, 2)

    def cell(side: int, gates: Array, h: Array) -> list[Array]:
        f, g = functions[2 * side : 2 * side + 2]
        update, reset = _parts(f(gates[:, :split] + nn.linear(h, r[side, :split], inner[side, :split])), 2)
        kept = nn.linear(h if linear_before_reset else h * reset, r[side, split:], inner[side, split:])
        candidate = g(gates[:, split:] + (kept * reset if linear_before_reset else kept))
        return [(1 - update) * candidate + update * h]

    return _unrolled(cell, x, w, outer, lengths, _first_states(x, r, [h], layout), direction, layout)


def _in_our_order(x: Array) -> Array:
    """ONNX's gates are input, output, forget and cell."""
    i, o, f, c = nn.unstack(x.reshape(len(x), 4, x.shape[1] // 4, *x.shape[2:]), axis=1)
    return nn.concat([i, f, c, o], axis=1)


@operator("LSTM", since=7, refuses=_unknown_activations)
def lstm(
    x: Array,
    w: Array,
    r: Array,
    bias: Maybe = None,
    lengths: Maybe = None,
    h: Maybe = None,
    c: Maybe = None,
    peepholes: Maybe = None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Sequence[str] = _LSTM_ACTIVATIONS * 2,
    clip: float | None = None,
    direction: Direction = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: Literal[0, 1] = 0,
) -> Any:
    _require_sizes(x, r, 4, hidden_size, direction)
    states, bias = _first_states(x, r, [h, c], layout), _summed(bias)
    is_usual = [name.lower() for name in activations[: 3 * len(r)]] == _LSTM_ACTIVATIONS * len(r)
    if is_usual and peepholes is None and clip is None and not input_forget:
        weights = _in_our_order(w), _in_our_order(r), None if bias is None else _in_our_order(bias)
        y, last = nn.lstm(
            _swapped(x, layout), *weights, state=(states[0], states[1]), lengths=lengths, direction=direction
        )
        return _in_layout(y.reshape(*y.shape[:2], len(r), r.shape[2]).transpose(0, 2, 1, 3), last, layout)
    functions = _activations(activations, activation_alpha, activation_beta, clip)

    def cell(side: int, gates: Array, h: Array, c: Array) -> list[Array]:
        f, g, last = functions[3 * side : 3 * side + 3]
        admit, emit, keep, candidate = _parts(gates + nn.linear(h, r[side]), 4)

        def gate(x: Array, index: int, c: Array) -> Any:
            return f(x if peepholes is None else x + _parts(peepholes[side], 3)[index] * c)

        admit = gate(admit, 0, c)
        c = (1 - admit if input_forget else gate(keep, 2, c)) * c + admit * g(candidate)
        return [gate(emit, 1, c) * last(c, is_gate=False), c]

    return _unrolled(cell, x, w, bias, lengths, states, direction, layout)
