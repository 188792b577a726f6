"""An epilogue's formula as a C function, and its parameters as members of `Sizes`."""

import numpy as np

from nnops._base.dtypes import DType
from nnops._core.convolution.epilogue import Epilogue
from nnops.cl.codegen import language
from nnops.cl.driver.launch import Sizes


def activation_arguments(epilogue: Epilogue, dtype: DType, stored: DType) -> tuple[dict[str, object], Sizes]:
    """ACTIVATE defines `activate`, and PARAMETERS is its last arguments, each after a comma."""
    parameters, sizes, arguments = epilogue.parameters(dtype), dict[str, int](), ""
    for index, parameter in enumerate(parameters):
        words = np.frombuffer(parameter.value.tobytes(), np.int32).tolist()
        members = {f"parameter{index}_{part}": word for part, word in enumerate(words)}
        bits = ", ".join(f"p.{name}" for name in members)
        arguments += f", as_{language.value_type(dtype)}({bits if len(words) == 1 else f'(int2)({bits})'})"
        sizes |= members
    inputs = [dtype] * (epilogue.operands + len(parameters))
    return dict(
        ACTIVATE=language.function("activate", epilogue.formula(dtype), inputs, stored), PARAMETERS=arguments
    ), sizes
