"""Recurrent layers."""

from __future__ import annotations

import math

import numpy as np

from nnops._api.array import Array, wrap
from nnops._api.manipulation import reshape
from nnops._base import arguments
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import floating, int64, require_real, widened
from nnops._base.errors import DTypeError, ShapeError
from nnops._base.operand import require_indexable
from nnops._base.options import Direction
from nnops._base.tensor import View, reshaped
from nnops._core.map.problem import elementwise, identity
from nnops._core.recurrence.problem import GATES, recurrence
from nnops._interop.call import Call, SameKind
from nnops._interop.signatures import lstm_operator
from nnops._ops.convolution import linear
from nnops._ops.staging import dense
from nnops._runtime.devices import default_dtype
from nnops._runtime.dispatch import run
from nnops._runtime.host import check_values, download

_FIRST_REVERSED: dict[Direction, int] = {"forward": 1, "reverse": 0, "bidirectional": 1}


def _check_shapes(given: dict[str, Array], directions: int, batch_first: bool) -> None:
    x, w, r = given["x"], given["w"], given["r"]
    if x.ndim != 3 or not x.shape[batch_first]:
        axes = "batch, steps" if batch_first else "steps, batch"
        raise ShapeError(f"x must have shape ({axes}, features) with at least one step, got {x.shape}")
    leading = (directions,) if directions > 1 or w.ndim > 2 else ()
    batch, hidden = x.shape[not batch_first], r.shape[-1] if r.ndim else 0
    rows, state = (*leading, GATES * hidden), (*leading, batch, hidden)
    wanted = dict(r=(*rows, hidden), w=(*rows, x.shape[2]), bias=rows, h=state, c=state, lengths=(batch,))
    for name, shape in wanted.items():
        if name in given and given[name].shape != shape:
            raise ShapeError(
                f"{name} must have shape {shape}, for x of shape {x.shape} and {hidden} hidden units, but has "
                f"shape {given[name].shape}"
            )
    require_real(**{name: array.dtype for name, array in given.items()})
    require_indexable(**{name: array.shape for name, array in given.items()})


def _check_lengths(lengths: Array, steps: int) -> None:
    if lengths.size and lengths.dtype.kind not in "iu":
        raise DTypeError(f"lengths must be integers, but have dtype {lengths.dtype}")
    device = lengths._device

    def check(tensor: View) -> None:
        for length in download(device, tensor).tolist():
            if not 0 <= length <= steps:
                raise ValueError(f"lengths must be from 0 to the {steps} steps of x, got {length}")

    check_values(device, lengths._tensor, check)


@lstm_operator
def lstm(
    x: ArrayLike,
    w: ArrayLike,
    r: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    state: tuple[ArrayLike, ArrayLike] | None = None,
    lengths: ArrayLike | None = None,
    direction: Direction = "forward",
    cell_clip: float | None = None,
    batch_first: bool = False,
) -> tuple[SameKind, tuple[SameKind, SameKind]]:
    """Run one layer of long short-term memory over sequences.

    At each step, ``i, f, g, o = split(w @ x + r @ h + bias)``, then ``c = sigmoid(f) * c + sigmoid(i) * tanh(g)``
    and ``h = sigmoid(o) * tanh(c)``. That is PyTorch's and Keras's order of gates.

    Parameters
    ----------
    x : array_like
        ``(steps, batch, features)``, or with `batch_first` ``(batch, steps, features)``.
    w, r, bias : array_like
        ``(4 * hidden, features)``, ``(4 * hidden, hidden)`` and ``(4 * hidden,)``. These and the states may all
        have a first axis of directions, and must if there are two.
    state : (h, c), optional
        Before the first step, each ``(batch, hidden)``. By default zeros.
    lengths : array_like, optional
        The steps of each sequence. Past them its outputs are zero, and its state stays.
    direction : {"forward", "reverse", "bidirectional"}
        Outputs are always in the order of `x`. Two directions lie side by side, the forward one first.
    cell_clip : float, optional
        A bound on the magnitude of `c`.

    Returns
    -------
    y, (h, c)
        `h` at every step, in the layout of `x`; and the last state. Their dtype is the promotion of `x`, `w` and
        `r`, to a float.

    Examples
    --------
    >>> y, (h, c) = nn.lstm(np.ones((5, 1, 3)), np.ones((8, 3)), np.ones((8, 2)), cell_clip=2.0)
    >>> y.shape, c
    ((5, 1, 2), array([[2., 2.]]))
    """
    if state is not None and (
        not isinstance(state, tuple | list) or len(state) != 2 or any(s is None for s in state)
    ):
        raise ValueError("state must be a pair of arrays, (h, c)")
    optional = dict(
        zip(("bias", "h", "c", "lengths"), (bias, *(state or (None, None)), lengths), strict=True)
    )
    call = Call((x, w, r), *optional.values())
    names = ["x", "w", "r", *(name for name, value in optional.items() if value is not None)]
    given, device = dict(zip(names, call.arrays, strict=True)), call.device
    direction = arguments.choice("direction", direction, _FIRST_REVERSED)
    directions, batch_first = 1 + (direction == "bidirectional"), arguments.flag("batch_first", batch_first)
    bound = math.inf if cell_clip is None else float(arguments.real("cell_clip", cell_clip))
    if bound <= 0:
        raise ValueError(f"cell_clip must be positive, got {cell_clip}")
    _check_shapes(given, directions, batch_first)
    dtype = default_dtype(device, floating(np.result_type(*(given[name].dtype for name in "xwr"))))
    working, hidden, has_directions = widened(dtype), given["r"].shape[-1], given["r"].ndim == 3
    x, w, r = (given[name].astype(working, copy=False) for name in "xwr")
    x = wrap(device, x._tensor.transpose((1, 0, 2))) if batch_first else x
    steps, batch, features = x.shape
    if lengths is not None:
        _check_lengths(given["lengths"], steps)
    if state is None:
        zeros = run(device, elementwise, (identity, None, (directions, batch, hidden)), (working.type(0),))
        given["h"] = given["c"] = wrap(device, zeros)

    rows = directions * GATES * hidden
    shift = given.get("bias")
    if has_directions:
        w, shift = reshape(w, (rows, features)), None if shift is None else reshape(shift, rows)
    inputs = [
        linear(x, w, shift)._tensor,
        reshaped(dense(device, r._tensor), (directions, GATES * hidden, hidden)),
    ]
    kinds = dict(h=working, c=working, lengths=int64)
    inputs += [dense(device, given[name]._tensor, kind) for name, kind in kinds.items() if name in given]
    result = wrap(device, run(device, recurrence, (_FIRST_REVERSED[direction], bound), inputs))
    slots, whole = result.astype(dtype, copy=False)._tensor, slice(None)

    y = reshaped(slots[:steps, whole, whole, whole, ...], (steps, batch, directions * hidden))
    h, c = (slots[slot, whole, whole if has_directions else 0, whole, ...] for slot in (-2, -1))
    if has_directions:
        h, c = h.transpose((1, 0, 2)), c.transpose((1, 0, 2))
    return call.answer(y.transpose((1, 0, 2)) if batch_first else y), (call.answer(h), call.answer(c))
