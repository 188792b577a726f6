"""Importing this fills the table of operators. A stored graph needs no table, and imports only its own nodes."""

from nnops._formats.onnx.operators import (  # noqa: F401
    attention,
    control,
    convolution,
    deformable,
    elementwise,
    indexing,
    normalization,
    pooling,
    products,
    quantized,
    random,
    recurrent,
    reductions,
    resizing,
    sampling,
    shapes,
    signals,
)
