"""Padding, as `numpy.pad` does it."""

from __future__ import annotations

import contextlib
import functools
import itertools
from typing import Any, get_args

import numpy as np

from nnops._api.array import Array, wrap
from nnops._api.manipulation import along
from nnops._api.operands import scalar
from nnops._base import arguments
from nnops._base.arguments import Pairs
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import DType, extremes
from nnops._base.errors import ShapeError
from nnops._base.operand import Shape, require_indexable
from nnops._base.options import PadMode
from nnops._base.tensor import View
from nnops._core.copy.problem import constant_padding
from nnops._core.quantization import per_tensor
from nnops._core.resample.picking import extension
from nnops._core.resample.problem import RANK
from nnops._interop.call import SameKind
from nnops._interop.signatures import operator
from nnops._ops.per_channel import finish_padded, moving
from nnops._ops.staging import dense
from nnops._runtime.dispatch import assign, run

_MODES = get_args(PadMode)


@functools.lru_cache(maxsize=256)
def _passes(shape: Shape, padding: Pairs, mode: str) -> list[tuple[int | str, ...]]:
    """The options for each run of the `extension` rule. One run pads at most RANK neighbouring axes."""
    require_indexable(**{"the padded x": tuple(n + a + b for n, (a, b) in zip(shape, padding, strict=True))})
    axes = [axis for axis, sides in enumerate(padding) if any(sides)]
    passes: list[tuple[int | str, ...]] = []
    if any(shape[axis] == 0 for axis in axes):
        raise ShapeError(f"padding mode {mode!r} can't extend an empty axis, and x has shape {shape}")
    while axes:
        first = min(axis for axis in axes if axis > axes[-1] - RANK)
        passes.append((first, mode, *itertools.chain(*padding[first : axes[-1] + 1])))
        axes = [axis for axis in axes if axis < first]
    return passes or [(0, mode)]


def extended(x: Array, padding: Pairs, mode: str, out: View | None = None) -> Array:
    """Pad `x` with its own elements, by the `numpy.pad` mode "reflect", "symmetric", "edge" or "wrap"."""
    *passes, last = _passes(x.shape, padding, mode)
    device, tensor = x._device, dense(x._device, x._tensor)
    for options in passes:
        tensor = run(device, extension, options, (tensor,))
    return wrap(device, run(device, extension, last, (tensor,), out))


def _for_each_side(name: str, value: Any, ndim: int) -> list[tuple[Any, Any]]:
    """A (before, after) pair for each axis, from one value, one pair, or a pair for each axis."""
    rows = value if arguments.is_sequence(value) else [value]
    rows = rows if not len(rows) or any(map(arguments.is_sequence, rows)) else [rows]
    pairs = [(row[0], row[-1]) for row in rows if arguments.is_sequence(row) and 0 < len(row) < 3]
    if len(pairs) != len(rows) or len(rows) not in (1, ndim):
        raise ValueError(
            f"{name} takes a number, a (before, after), or one for each of {ndim} axes; got {value!r}"
        )
    return pairs * ndim if len(pairs) == 1 else pairs


def margins(pad_width: Any, ndim: int) -> Pairs:
    if isinstance(pad_width, dict):
        by_axis = {arguments.axis_index(axis, ndim): sides for axis, sides in pad_width.items()}
        pad_width = [arguments.per_axis("pad_width", by_axis.get(axis, 0), 2, 0) for axis in range(ndim)]
    pairs, integer = _for_each_side("pad_width", pad_width, ndim), arguments.integer
    return tuple(
        [(integer("pad_width", before, 0), integer("pad_width", after, 0)) for before, after in pairs]
    )


def _fill(value: Any, dtype: DType) -> np.generic:
    number = np.asarray(value)
    if number.dtype.kind in ("biufc" if dtype.kind == "c" else "biuf") and not number.ndim:
        with contextlib.suppress(OverflowError, ValueError):
            return scalar(number.item(), dtype)
    raise ValueError(f"constant_values must be numbers that {dtype} holds, got {value!r}")


@operator
def pad(
    x: ArrayLike,
    pad_width: Any,
    mode: PadMode = "constant",
    *,
    constant_values: Any = 0,
    out: ArrayLike | None = None,
) -> SameKind:
    """Add margins to an array of any dtype, as `numpy.pad` does.

    Parameters
    ----------
    x : array_like or QuantizedArray
        The input.
    pad_width : int, (before, after), or one (before, after) per axis
        It may also be a dictionary from an axis to an integer or a pair. Other axes are then not padded.
    mode : {"constant", "edge", "reflect", "symmetric", "wrap"}
        ``"symmetric"`` repeats the element at the edge, and ``"reflect"`` does not.
    constant_values : number, (before, after), or one (before, after) per axis
        For a quantized array they are real numbers, so the default is its zero point.

    Examples
    --------
    >>> nn.pad(np.array([1, 2, 3]), (2, 1), "reflect")
    array([3, 2, 1, 2, 3, 2])
    """
    call = moving(
        x, out, changed=lambda ndim: [a for a, sides in enumerate(margins(pad_width, ndim)) if any(sides)]
    )
    x, quant = wrap(call.device, call.tensors[0]), call.out_quant
    padding = margins(pad_width, x.ndim)
    mode = arguments.choice("mode", mode, _MODES)
    if mode != "constant":
        if arguments.is_sequence(constant_values) or constant_values != 0:
            raise ValueError(f"constant_values {constant_values!r} has no use in mode {mode!r}")
        return call.answer(extended(x, padding, mode, call.out)._tensor)
    if type(constant_values) in ((int,) if quant is None else (int, float)) and constant_values == 0:
        return finish_padded(call, constant_padding, (padding,))

    def filling(value: Any) -> np.generic:
        if quant is not None:
            steps = np.rint(arguments.real("constant_values", value) / per_tensor("x", quant).scale)
            value = (steps + quant.zero_point).clip(*extremes(quant.dtype))
        return _fill(value, x.dtype)

    if not arguments.is_sequence(constant_values):
        return call.finish(constant_padding, (padding, filling(constant_values).tobytes().hex()))
    fills = [list(map(filling, pair)) for pair in _for_each_side("constant_values", constant_values, x.ndim)]
    tensor = run(call.device, constant_padding, (padding, 0), call.tensors, call.out)
    result = wrap(call.device, tensor)
    # As in NumPy, a corner gets the value of the later axis.
    for axis, ((before, _), pair) in enumerate(zip(padding, fills, strict=True)):
        for part, fill in zip((slice(before), slice(before + x.shape[axis], None)), pair, strict=True):
            assign(call.device, result[along(axis, part)]._tensor, fill)
    return call.answer(tensor)
