"""A map that the tensor-core kernel applies to a pointwise layer's input as it loads it, such as a batch norm."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from nnops._base.dtypes import float16, float32
from nnops._core.convolution.problem import Convolution
from nnops._core.convolution.prologue import WithPrologue
from nnops.cl.codegen import language
from nnops.cl.codegen.inputs import Inputs

T = TypeVar("T")
_MAX_VECTORS = 4  # each takes eight registers


class Prologue(NamedTuple):
    """Of the map's operands, one is the `image`, and each of the others has a value for each channel."""

    problem: WithPrologue
    image: int
    layer: Convolution  # with the image as its input

    @classmethod
    def of(cls, problem: WithPrologue) -> "Prologue | None":
        operands, layer = problem.operands, problem.layer
        images = [i for i, x in enumerate(operands) if any(x.strides[:2])]
        if layer.quants or not layer.is_pointwise or layer.groups > 1 or len(images) != 1:
            return None
        suits = all(x.dtype in (float16, float32) and x.strides[2] == 1 for x in operands)
        x = operands[images[0]].reshaped(layer.x.shape)
        if not suits or len(operands) > 1 + _MAX_VECTORS or x is None or x.dtype != layer.x.dtype:
            return None
        return cls(problem, images[0], replace(layer, x=x))

    def vectors(self, operands: Sequence[T]) -> list[T]:
        return [x for i, x in enumerate(operands) if i != self.image]

    @property
    def inputs(self) -> Inputs:
        return Inputs(self.vectors(self.problem.operands))

    def macros(self) -> dict[str, object]:
        """For `tile_prologue.cl` and `repair.cl`."""
        inputs, dtypes = self.inputs, [x.dtype for x in self.problem.operands]
        arguments = [f"(vectors)[{i}]" for i in inputs.arrays]
        arguments.insert(self.image, "x")
        addresses = [f"({x} + (p.{x}_offset + (first)))" for x in inputs.buffers]
        values = [language.load(x.dtype, at, "k") for x, at in zip(inputs.operands, addresses, strict=True)]
        return {
            "PROLOGUE": language.function("prologue", self.problem.expression, dtypes, self.layer.x.dtype),
            "PROLOGUE_VECTORS": len(inputs.arrays),
            "PROLOGUE_PARAMETERS": inputs.parameters + "," * bool(inputs.arrays),
            "PROLOGUE_ARGUMENTS": "".join(f"{name}, " for name in inputs.buffers),
            "VECTORS_AT(first, k)": "".join(f"{value}, " for value in values),
            "VECTOR_ADDRESSES(first)": "".join(f"{address}, " for address in addresses),
            "mapped(x, vectors)": f"prologue({', '.join(arguments)})",
        }
