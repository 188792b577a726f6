"""The convolution algorithms. Of two with equal costs, the earlier is chosen."""

from dataclasses import replace

from nnops._core.backend import Algorithm, Algorithms
from nnops._core.convolution.problem import Convolution
from nnops._core.convolution.separable import Separable
from nnops.cpu.convolution import (
    amx,
    byte_depthwise,
    depthwise,
    gemm,
    indirect,
    patches,
    planar,
    separable,
    winograd,
)
from nnops.cpu.convolution.quantized import unless_table_fits

_LAYERS = (
    gemm.GEMM,
    winograd.WINOGRAD,
    byte_depthwise.BYTE_DEPTHWISE,
    depthwise.DEPTHWISE,
    planar.PLANAR,
    indirect.INDIRECT,
    patches.PATCHES,
    amx.AMX,
)


def _with_table_refusal(algorithm: Algorithm[Convolution]) -> Algorithm[Convolution]:
    return replace(
        algorithm, refusal=lambda problem: unless_table_fits(problem) or algorithm.refusal(problem)
    )


ALGORITHMS: Algorithms = {Convolution: [*map(_with_table_refusal, _LAYERS)], Separable: (separable.BANDED,)}
