"""The function of a node: its operator's translation, with the conversions of quantized tensors around it.

In the graph a quantized tensor is its plain integers, and its value has their parameters. A translation takes it in
the form that its `Takes` names.
"""

import inspect
from collections.abc import Sequence
from typing import Any

import nnops as nn
from nnops._formats.tflite import arithmetic, detection, layers, movement, recurrent, selection  # noqa: F401 (they register)
from nnops._formats.tflite.registry import TRANSLATIONS, Takes
from nnops._formats.tflite.subgraph import Operator, Subgraph, Tensor


def _stored(result: Any, tensor: Tensor, takes: Takes) -> Any:
    """A translation's result, as the tensor holds it."""
    if isinstance(result, nn.QuantizedArray):
        result = result.values
    elif tensor.quant is not None and takes is not Takes.INTEGERS and result.dtype.kind == "f":
        result = nn.quantize(result, tensor.quant).values
    elif result.dtype in (nn.int64, nn.uint64) and tensor.dtype.kind in "iu":
        result = result.astype(tensor.dtype, copy=False)  # our indices and sums are the widest integers
    if result.dtype != tensor.dtype:
        raise nn.UnsupportedError(f"a result of {tensor.dtype} where its inputs give {result.dtype}")
    return result


def _all_stored(results: Sequence[Any], outputs: Sequence[Tensor], takes: Takes) -> tuple[Any, ...]:
    if len(results) != len(outputs):
        raise ValueError(f"it has {len(results)} results, but the model names {len(outputs)}")
    return tuple(_stored(result, tensor, takes) for result, tensor in zip(results, outputs, strict=True))


def _keywords(subgraph: Subgraph, operator: Operator) -> dict[str, Any]:
    out = subgraph.tensors[operator.outputs[0]]
    source = next((subgraph.tensors[index] for index in operator.inputs if index is not None), None)
    facts = dict(source=source, out=out, out_quant=out.quant, out_count=len(operator.outputs))
    return TRANSLATIONS[operator.name].keywords(**operator.options | facts)


def require_well_formed(subgraph: Subgraph, operator: Operator) -> None:
    """Check what holds whatever the inputs' sizes and values."""
    translation = TRANSLATIONS[operator.name]
    if not operator.outputs:
        raise ValueError("it has no outputs")
    try:
        translation.signature.bind(*operator.inputs, **_keywords(subgraph, operator))
    except TypeError as error:
        raise ValueError(f"its inputs or options are not those of the schema: {error}") from None
    parameters = list(translation.signature.parameters.values())
    for position in (position for position, index in enumerate(operator.inputs) if index is None):
        parameter = next(p for p in parameters[position::-1] if p.kind is not p.KEYWORD_ONLY)
        if parameter.default is inspect.Parameter.empty and parameter.annotation != Any | None:
            raise ValueError(f"its input {position} is missing")
    if translation.dtypes:
        first = subgraph.tensors[operator.inputs[0] or 0].dtype
        results = [nn.zeros((), dtype=first if dtype is None else dtype) for dtype in translation.dtypes]
        _all_stored(results, [subgraph.tensors[index] for index in operator.outputs], translation.takes)


def dequantized(quant: nn.Quantization, x: nn.Array) -> Any:
    return nn.dequantize(nn.QuantizedArray(x, quant))


class Evaluation:
    """`quants` has an entry for each input: what its integers stand for, or None to pass it on as it is."""

    def __init__(self, subgraph: Subgraph, operator: Operator) -> None:
        self._name = operator.name  # unlike a lambda, a name pickles
        translation = TRANSLATIONS[operator.name]
        self._outputs = [subgraph.tensors[index] for index in operator.outputs]
        self._keywords, self.takes = _keywords(subgraph, operator), translation.takes
        if self.takes is Takes.QUANTIZED and self._outputs[0].quant is None:
            self.takes = Takes.REALS
        self._float32_inputs = [
            position
            for position, index in enumerate(operator.inputs)
            if index is not None and subgraph.tensors[index].dtype == nn.float32
        ]
        self.quants = [
            None
            if index is None or position in translation.known or self.takes is Takes.INTEGERS
            else subgraph.tensors[index].quant
            for position, index in enumerate(operator.inputs)
        ]

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        takes, translation = self.takes, TRANSLATIONS[self._name]
        convert = dequantized if takes is Takes.REALS else lambda quant, x: nn.QuantizedArray(x, quant)
        operands = [
            x if quant is None else convert(quant, x) for x, quant in zip(inputs, self.quants, strict=True)
        ]
        if takes is Takes.QUANTIZED:
            given = [x for x in operands if isinstance(x, nn.Array)]
            if any(x.dtype.kind == "f" or x.dtype.itemsize < 4 for x in given):  # all but a bias
                raise nn.UnsupportedError("a quantized result of inputs that are not quantized")
        bias = dict(zip(translation.signature.parameters, operands, strict=False)).get("bias")
        if takes is Takes.REALS and isinstance(bias, nn.Array) and bias.dtype.kind != "f":
            raise nn.UnsupportedError(f"a bias of {bias.dtype} for a result of {self._outputs[0].dtype}")
        results = translation.function(*operands, **self._keywords)
        outputs = self._outputs
        is_in_half = any(inputs[position].dtype == nn.float16 for position in self._float32_inputs)
        if is_in_half:
            outputs = [tensor._replace(dtype=nn.float16) for tensor in outputs]
        return _all_stored(results if isinstance(results, tuple) else (results,), outputs, takes)
