"""The convolution algorithms. Of two with equal costs, the earlier is chosen."""

from nnops._core.backend import Algorithms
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

ALGORITHMS: Algorithms = {
    Convolution: (
        gemm.GEMM,
        winograd.WINOGRAD,
        byte_depthwise.BYTE_DEPTHWISE,
        depthwise.DEPTHWISE,
        planar.PLANAR,
        indirect.INDIRECT,
        patches.PATCHES,
        amx.AMX,
    ),
    Separable: (separable.BANDED,),
}
