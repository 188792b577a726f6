"""Lets the operators that move or resample elements take arrays that are quantized per channel."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any, NoReturn, TypeGuard

from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import float32, int32
from nnops._base.errors import UnsupportedError
from nnops._base.operand import Shape, contiguous
from nnops._base.tensor import HostArray
from nnops._core.expression import Expr
from nnops._core.map.problem import elementwise
from nnops._core.quantization import Quantization, require_unblocked, saturated
from nnops._core.resample.problem import Rescaling
from nnops._interop.call import SameKind
from nnops._interop.quantized import QuantizedArray, QuantizedCall, quant_of
from nnops._ops.staging import dense
from nnops._runtime.dispatch import Rule, run


def is_per_channel(x: object) -> TypeGuard[QuantizedArray]:
    """Whether `x` is quantized with a scale and a zero point for each channel."""
    require_unblocked("x", quant_of(x))
    return isinstance(x, QuantizedArray) and x.quant.axis is not None


def quantized_axis(x: QuantizedArray) -> int | None:
    """The channel axis of its quantization, counted from the front."""
    return None if x.quant.axis is None else x.quant.axis % x.ndim


def refuse(x: QuantizedArray, name: str = "x") -> NoReturn:
    raise UnsupportedError(
        f"{name} has parameters along axis {x.quant.axis}, and those of the result would not follow one axis. "
        f"Quantize it per tensor, or pass {name}.values."
    )


def require_untouched(x: QuantizedArray, axes: Collection[int]) -> None:
    """Refuse `x` if its quantization's channel axis is among the `axes` that the operator changes."""
    if quantized_axis(x) in axes:
        refuse(x)


def moving(x: ArrayLike, out: ArrayLike | None, changed: Callable[[int], Collection[int]]) -> QuantizedCall:
    """The call of an operator that only moves elements, so that its result has the quantization of `x`, if any.

    ``changed(ndim)`` lists the axes along which elements move. A per-channel quantization along one is refused.
    """
    if is_per_channel(x):
        require_untouched(x, changed(x.ndim))
    return QuantizedCall((x,), out=out, out_quant=quant_of(x))


def finish_padded(call: QuantizedCall, rule: Rule, options: Sequence[Any]) -> SameKind:
    """Finish with a rule whose last option is the integer to pad with: 0, or the zero point."""
    quant, (x,) = call.out_quant, call.tensors
    if quant is None or quant.axis is None:
        return call.finish(rule, (*options, 0 if quant is None else quant.zero_point))
    zero_points = call.parameters(quant, x.shape, float32)[1]
    # Zero points differ by channel: subtract them, pad with 0, and add them back. Any overflow cancels out.
    centered = run(call.device, elementwise, ("subtract",), (x, zero_points))
    padded = run(call.device, rule, (*options, 0), (centered,))
    return call.finish(elementwise, ("add",), (padded, zero_points))


def result_shape(x: QuantizedArray, rule: Rule, options: Sequence[Any]) -> Shape:
    """The shape that a rule gives for `x`. It raises for bad options."""
    return rule((contiguous(x.shape, x.dtype),), *options).result.shape


def regrouped_quant(quant: Quantization, sources: HostArray, axis: int) -> Quantization | None:
    """The quantization of a result whose channel i holds elements of the input channels `sources[i]`.

    It is None if some result channel would mix channels with different parameters.
    """
    parts = [values.take(sources, mode="wrap") for values in (quant.scale, quant.zero_point)]
    if any((part != part[:, :1]).any() for part in parts):
        return None
    return Quantization(parts[0][:, 0], parts[1][:, 0], dtype=quant.dtype, axis=axis)


def _centered(values: Expr, zero_point: Expr) -> Expr:
    return values.astype(int32) - zero_point.astype(int32)


def _uncentered(steps: Expr, zero_point: Expr) -> Expr:
    return saturated(steps + zero_point.astype(int32), zero_point.dtype)


def pool_or_resize(
    x: QuantizedArray,
    rule: Rule,
    before: Sequence[Any],
    after: Sequence[Any],
    quant: Quantization,
    out: ArrayLike | None,
) -> SameKind:
    """Pool or resize an `x` that is quantized per channel. The rule's options are ``(*before, rescaling, *after)``.

    Each channel keeps its scale, so only the zero points matter. If they differ, they are subtracted first and added
    back afterwards.
    """
    call = QuantizedCall((x,), out=out, out_quant=quant)
    device, (values,), zero_points = call.device, call.tensors, set(quant.zero_point.tolist())
    if len(zero_points) == 1:
        (zero_point,) = zero_points
        target = Rescaling(quant.dtype, zero_point, 1.0, zero_point)
        return call.finish(rule, (*before, target, *after), (dense(device, values),))
    options = (*before, Rescaling(int32, 0, 1.0, 0), *after)
    call.expect(result_shape(x, rule, options), quant.dtype)
    steps = run(device, elementwise, (_centered,), (values, call.parameters(x.quant, x.shape, float32)[1]))
    steps = run(device, rule, options, (dense(device, steps),))
    return call.finish(elementwise, (_uncentered,), (steps, call.parameters(quant, steps.shape, float32)[1]))
