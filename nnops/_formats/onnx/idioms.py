"""Runs of nodes that stand for one operator, which exporters spell out.

The last step of a run is made that operator. The others then drop out, unless something else reads them.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from nnops._formats.onnx.messages import shape_of
from nnops._formats.onnx.running import Slot, Step
from nnops._formats.onnx.table import OPERATORS, Passing, ints


def _become(step: Step, name: str, inputs: Sequence[Slot | None], **keywords: Any) -> None:
    operator = OPERATORS[name]
    step.function, step.inputs = partial(operator.function, **keywords), inputs
    step.passing = [operator.passing(position) or Passing.ARRAY for position in range(len(inputs))]


def _constant(step: Step, position: int) -> Any:
    """The values of an input, if it is there and they are known at load."""
    slot = step.inputs[position] if position < len(step.inputs) else None
    return slot and slot.value


def _scalar(step: Step, position: int) -> float:
    """NaN if the input is no constant float without axes."""
    value = _constant(step, position)
    return float(value) if value is not None and not value.ndim and value.dtype.kind == "f" else math.nan


def _averages_last_axis(mean: Step) -> bool:
    keywords, shape = mean.function.keywords, shape_of(mean.inputs[0] and mean.inputs[0].type)
    axes = ints(keywords.get("axes", _constant(mean, 1)))
    return bool(keywords.get("keepdims", 1)) and axes in ((-1,), (len(shape or ()) - 1,))


def _is_8_bit(step: Step, per_filter: bool = False) -> bool:
    """Whether the parameters of a QuantizeLinear or a DequantizeLinear suit the integer kernels."""
    scale, zero_point, keywords = _constant(step, 1), _constant(step, 2), step.function.keywords
    if scale is None or zero_point is None or any(keywords.get(k) for k in ("block_size", "precision")):
        return False
    if scale.size > 1 and not (per_filter and keywords.get("axis") == 0):
        return False
    is_usual = scale.dtype == np.float32 and keywords.get("output_dtype") in (
        None,
        scale.dtype,
        zero_point.dtype,
    )
    return bool(is_usual and zero_point.itemsize == 1 and ((scale > 1e-20) & (scale < 1e20)).all())


class _Idioms:
    def __init__(self, steps: Sequence[Step]) -> None:
        self._makers = {step.outputs[0]: step for step in steps if len(step.outputs) == 1}

    def source(self, step: Step | None, name: str, position: int = 0) -> Step | None:
        """The step that makes one of the inputs, if it is a `name`."""
        slot = step.inputs[position] if step and position < len(step.inputs) else None
        maker = slot and self._makers.get(slot)
        return maker if maker and maker.is_a(name) else None

    def log_sum_exp(self, log: Step) -> None:
        """Step by step, small terms are lost and large ones overflow. ONNX spells LogSoftmax out like this."""
        if (total := self.source(log, "ReduceSum")) and (exp := self.source(total, "Exp")):
            _become(log, "ReduceLogSumExp", [*exp.inputs, *total.inputs[1:]], **total.function.keywords)

    def layer_norm(self, divide: Step) -> None:
        """There was no operator for it before opset 17."""
        centered, add = self.source(divide, "Sub"), self.source(self.source(divide, "Sqrt", 1), "Add")
        mean, variance = self.source(centered, "ReduceMean", 1), self.source(add, "ReduceMean")
        square = self.source(variance, "Pow")
        if not (centered and add and mean and variance and square):
            return
        is_norm = mean.inputs[0] is centered.inputs[0] and square.inputs[0] is divide.inputs[0]
        is_norm &= _averages_last_axis(mean) and _averages_last_axis(variance)
        if is_norm and _scalar(square, 1) == 2 and 0 <= _scalar(add, 1) < math.inf:
            _become(divide, "LayerNormalization", mean.inputs[:1], epsilon=_scalar(add, 1), outputs=1)

    def scale_or_bias(self, step: Step) -> None:
        """Of such a layer norm, which has its input alone, and then a scale."""
        norm, terms = self.source(step, "LayerNormalization"), _constant(step, 1)
        if norm and len(norm.inputs) == 1 + step.is_a("Add") and terms is not None and terms.ndim == 1:
            _become(step, "LayerNormalization", [*norm.inputs, step.inputs[1]], **norm.function.keywords)

    def integer_layer(self, quantize: Step) -> None:
        """A convolution or a sum between DequantizeLinear and QuantizeLinear needs no floats."""
        layer = self.source(quantize, "Conv") or self.source(quantize, "Add")
        a, b, bias = (self.source(layer, "DequantizeLinear", position) for position in range(3))
        if not (
            layer and a and b and _is_8_bit(quantize) and _is_8_bit(a) and _is_8_bit(b, layer.is_a("Conv"))
        ):
            return
        inputs = [*a.inputs, *b.inputs, *quantize.inputs[1:]]
        if layer.is_a("Add"):
            _become(quantize, "com.microsoft.QLinearAdd", inputs)
        elif len(layer.inputs) == 2:
            _become(quantize, "QLinearConv", inputs, **layer.function.keywords)
        elif bias and _counts_in(bias, _constant(a, 1) * _constant(b, 1)):
            _become(quantize, "QLinearConv", [*inputs, bias.inputs[0]], **layer.function.keywords)


def _counts_in(bias: Step, unit: Any) -> bool:
    """Whether a DequantizeLinear takes int32 constants to those multiples of `unit`."""
    values, scale = _constant(bias, 0), _constant(bias, 1)
    if values is None or scale is None or values.dtype != np.int32 or scale.size != unit.size:
        return False
    is_centered = len(bias.inputs) < 3 or bool(np.all(_constant(bias, 2) == 0))
    return is_centered and np.allclose(scale.ravel(), unit.ravel(), rtol=1e-6, atol=0)


def join_idioms(steps: Sequence[Step]) -> None:
    idioms = _Idioms(steps)
    last_steps = dict(
        Log=idioms.log_sum_exp,
        Div=idioms.layer_norm,
        Mul=idioms.scale_or_bias,
        Add=idioms.scale_or_bias,
        QuantizeLinear=idioms.integer_layer,
    )
    for step in steps:
        for name, join in last_steps.items():
            if step.is_a(name):
                join(step)
