"""Fills the table of operators. A stored graph needs no table, and imports only the modules of its own nodes."""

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
