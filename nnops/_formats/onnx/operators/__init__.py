"""The operators, a family to a module. Those that ONNX defines by others, and that aren't here, are expanded."""

from nnops._formats.onnx.operators import (  # noqa: F401
    attention,
    chance,
    control,
    convolution,
    deformable,
    elementwise,
    indexing,
    normalization,
    pooling,
    products,
    quantized,
    recurrent,
    reductions,
    resizing,
    sampling,
    shapes,
    signals,
)
