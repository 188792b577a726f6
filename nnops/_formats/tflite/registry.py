"""The table of operators.

A translation's positional parameters are the operator's inputs, and its keyword-only ones are the options, by the
names that `options` gives them. An input that is annotated `Known` arrives as a NumPy array, so the model can be
traced only if it doesn't depend on the inputs' values. A translation may also ask for `source` and `out`,
the `Tensor`s of its first input and result, for `out_quant`, and for `out_count`, the number of results.
"""

import inspect
from collections.abc import Callable, Sequence
from enum import Enum
from typing import Annotated, Any, NamedTuple, TypeAlias, TypeVar

import nnops as nn
from nnops._base.operand import Shape
from nnops._base.tensor import HostArray
from nnops._formats.tflite.subgraph import Operator

F = TypeVar("F", bound=Callable[..., Any])
Known: TypeAlias = Annotated[HostArray, "on the host"]
Quant: TypeAlias = nn.Quantization | None


class Takes(Enum):
    """The form in which a translation gets a quantized input."""

    REALS = "dequantized; a float result is then quantized"
    INTEGERS = "as they are, since it only moves them"
    QUANTIZED = "as a QuantizedArray if the result is quantized too, and else dequantized"


# These repeat what the tensors say, or choose how LiteRT rounds a result that we compute at least as exactly.
_REDUNDANT = {
    *("depth_multiplier", "values_count", "num", "validate_indices"),
    *("in_data_type", "out_data_type", "out_type", "output_type", "idx_out_type", "quantized_bias_type"),
    *("asymmetric_quantize_inputs", "pot_scale_int16"),
}
CLAMPS = {
    "NONE": None,
    "RELU": nn.Activation("relu"),
    "RELU6": nn.Activation("relu6"),
    "RELU_N1_TO_1": nn.Activation("clip", min=-1, max=1),
}
_CHOICES = {
    "padding": ("SAME", "VALID"),
    "mode": ("REFLECT", "SYMMETRIC"),
    "activation": tuple(CLAMPS),
}


class Translation(NamedTuple):
    function: Callable[..., Any]
    takes: Takes
    signature: inspect.Signature
    known: frozenset[int]  # the positions of the inputs that are `Known`
    choices: dict[str, tuple[Any, ...]]
    shapes: Callable[..., Sequence[Shape]] | None
    dtypes: Sequence[Any]

    def refused_options(self, operator: Operator) -> list[str]:
        refused = []
        for name, value in operator.options.items():
            if name in self.signature.parameters:
                is_served = name not in self.choices or value in self.choices[name]
            else:
                is_served = name in _REDUNDANT or str(value) in ("NONE", "DEFAULT", "False", "0", "0.0")
            if not is_served:
                refused.append(f"{operator.name} with {name}{'' if value is True else f' {value}'}")
        return refused

    def keywords(self, **given: Any) -> dict[str, Any]:
        return {name: value for name, value in given.items() if name in self.signature.parameters}


TRANSLATIONS: dict[str, Translation] = {}


def translates(
    *operators: str,
    takes: Takes = Takes.REALS,
    shapes: Callable[..., Sequence[Shape]] | None = None,
    dtypes: Sequence[Any] = (),
    **choices: tuple[Any, ...],
) -> Callable[[F], F]:
    """Register a translation. `choices` gives the values that it serves of an option.

    `shapes` gives its results' shapes from its options, where neither a trace nor the file can. `dtypes` gives
    theirs where a trace may not; None stands for that of the first input.
    """

    def register(function: F) -> F:
        signature = inspect.signature(function)
        known = frozenset(
            position
            for position, parameter in enumerate(signature.parameters.values())
            if parameter.annotation in (Known, Known | None)
        )
        for operator in operators:
            TRANSLATIONS[operator] = Translation(
                function, takes, signature, known, _CHOICES | choices, shapes, dtypes
            )
        return function

    return register


def ints(values: Known) -> tuple[int, ...]:
    if values.dtype.kind not in "iu" or values.size > 4096:
        raise ValueError(f"a few sizes or axes are needed, got {values.size} of dtype {values.dtype}")
    return tuple(values.ravel().tolist())


def integer(value: Known) -> int:
    if value.size != 1:
        raise ValueError(f"one integer is needed, got {value.size}")
    return ints(value)[0]


def distinct_axes(x: Any, axes: Known) -> tuple[int, ...]:
    return tuple(sorted({axis + x.ndim if -x.ndim <= axis < 0 else axis for axis in ints(axes)}))


def clamped(x: Any, activation: str) -> Any:
    """A fused activation, after an operator that has no `activation=`."""
    if activation == "NONE":
        return x
    if activation == "RELU_N1_TO_1" or x.dtype.kind != "f":
        return nn.clip(x, *{"RELU": (0, None), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1)}[activation])
    return nn.relu(x) if activation == "RELU" else nn.relu6(x)


def refuse_if(condition: object, feature: str) -> None:
    if condition:
        raise nn.UnsupportedError(feature)
