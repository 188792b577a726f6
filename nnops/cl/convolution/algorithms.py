"""The convolution algorithms. Of two with equal costs, the earlier is chosen."""

from nnops._core.backend import Algorithms
from nnops._core.convolution.problem import Convolution
from nnops.cl.convolution import depthwise, direct, gemm, gemv, indirect, quantized, winograd
from nnops.cl.driver.context import Context
from nnops.cl.nvidia import tensor_cores


def algorithms(context: Context) -> Algorithms:
    return {
        Convolution: [
            quantized.adapted(
                context,
                module.algorithm(context),
                module is tensor_cores or (module is gemm and quantized.has_dp4a(context)),
            )
            for module in (depthwise, indirect, tensor_cores, gemv, gemm, direct, winograd)
        ]
    }
