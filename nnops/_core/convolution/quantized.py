"""Quantized layers whose input is not yet the bytes that they multiply."""

from dataclasses import replace

from nnops._base.dtypes import DType
from nnops._base.frozen import frozen
from nnops._core.convolution.problem import Convolution
from nnops._core.quantization import stored_as


@frozen
class DynamicallyQuantized(Convolution):
    """`x` is float32, and is first quantized to uint8 by its own range, as by ONNX's DynamicQuantizeLinear.

    The exact sums become float32, and take the product of the scales and then the bias, each rounded in turn. A
    backend need not take this problem.
    """


def with_x_stored_as(problem: Convolution, dtype: DType) -> Convolution:
    """The same layer, for bytes that have been widened or moved to the other sign."""
    assert problem.quants is not None
    quants = problem.quants._replace(x=stored_as(problem.quants.x, dtype))
    return replace(problem, x=problem.x._replace(dtype=dtype), quants=quants)
