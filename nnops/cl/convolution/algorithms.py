"""The convolution algorithms. Of two with equal costs, the earlier is chosen."""

from nnops._core.backend import Algorithms
from nnops._core.convolution.problem import Convolution
from nnops._core.convolution.prologue import WithPrologue
from nnops.cl.convolution import depthwise, direct, gemm, gemv, indirect, quantized, winograd
from nnops.cl.driver.context import Context
from nnops.cl.nvidia import tensor_cores


def algorithms(context: Context) -> Algorithms:
    tensors, tensors_after_prologue = tensor_cores.algorithms(context)
    return {
        Convolution: [
            quantized.adapted(context, depthwise.algorithm(context)),
            quantized.adapted(context, indirect.algorithm(context)),
            quantized.adapted(context, tensors, takes_words=True),
            quantized.adapted(context, gemv.algorithm(context)),
            quantized.adapted(context, gemm.algorithm(context), takes_words=quantized.has_dp4a(context)),
            quantized.adapted(context, direct.algorithm(context)),
            quantized.adapted(context, winograd.algorithm(context)),
        ],
        WithPrologue: [tensors_after_prologue],
    }
