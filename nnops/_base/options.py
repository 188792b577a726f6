"""The strings that each option takes. Type checkers read these types, and `arguments.choice` checks the same values."""

from typing import Literal, TypeAlias

ChannelsLast: TypeAlias = Literal["NHWC", "NWC", "NDHWC", "channels_last"]
ChannelsFirst: TypeAlias = Literal["NCHW", "NCW", "NCDHW", "channels_first"]
Layout: TypeAlias = Literal[ChannelsLast, ChannelsFirst]

NamedPadding: TypeAlias = Literal["valid", "same", "same_lower", "causal"]
PaddingMode: TypeAlias = Literal["zeros", "reflect", "symmetric", "edge", "wrap"]
AlgorithmName: TypeAlias = Literal["auto", "indirect", "winograd", "gemm", "direct"]
Precision: TypeAlias = Literal["default", "strict", "fast"]
ActivationName: TypeAlias = Literal[
    "relu", "relu6", "clip", "leaky_relu", "elu", "gelu", "silu", "sigmoid", "tanh", "scaled_tanh", "hard_swish",
    "hard_sigmoid", "softplus", "affine", "abs", "sqrt", "square",
]  # fmt: skip

ResizeMethod: TypeAlias = Literal["nearest", "bilinear", "bicubic"]
Coordinates: TypeAlias = Literal["half_pixel", "align_corners", "asymmetric"]
Rounding: TypeAlias = Literal["floor", "ceil", "half_up", "half_down"]
PadMode: TypeAlias = Literal["constant", "edge", "reflect", "symmetric", "wrap"]
GridPadding: TypeAlias = Literal["zeros", "border", "reflection"]
BoundaryMode: TypeAlias = Literal[
    "reflect", "constant", "nearest", "mirror", "wrap", "grid-mirror", "grid-constant", "grid-wrap"
]
BlockOrder: TypeAlias = Literal["DCR", "CRD"]
ScatterReduction: TypeAlias = Literal["add", "multiply", "max", "min"]
BoxFormat: TypeAlias = Literal["corners", "center"]
Direction: TypeAlias = Literal["forward", "reverse", "bidirectional"]

FftNorm: TypeAlias = Literal["backward", "ortho", "forward"]
QrMode: TypeAlias = Literal["reduced", "complete"]
Triangle: TypeAlias = Literal["L", "U"]
Order: TypeAlias = Literal["C", "F"]
CopyOrder: TypeAlias = Literal["C", "F", "A", "K"]
Casting: TypeAlias = Literal["no", "equiv", "safe", "same_kind", "unsafe"]
IndexMode: TypeAlias = Literal["raise", "wrap", "clip"]
SortKind: TypeAlias = Literal["quicksort", "mergesort", "heapsort", "stable"]
Side: TypeAlias = Literal["left", "right"]
GridIndexing: TypeAlias = Literal["xy", "ij"]
