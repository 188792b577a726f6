"""NumPy-like arrays and fast neural-network operators, on the CPU (Numba) and on OpenCL."""

from nnops._api.array import Array
from nnops._api.creation import asarray, astype, empty, full, ones, zeros
from nnops._api.elementwise import add, divide, multiply, negative, subtract
from nnops._api.manipulation import broadcast_to, permute_dims, reshape
from nnops._api.statistics import max, mean, min, sum
from nnops._core.activations import Activation
from nnops._core.dtypes import bool_ as bool
from nnops._core.dtypes import (
    complex64,
    complex128,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)
from nnops._core.errors import DeviceError, DTypeError, ShapeError, UnsupportedError
from nnops._ops.activations import (
    affine,
    elu,
    gelu,
    hard_sigmoid,
    hard_swish,
    leaky_relu,
    relu,
    relu6,
    scaled_tanh,
    sigmoid,
    silu,
    softplus,
)
from nnops._ops.asking import ArraySpec, Status, explain, infer, validate
from nnops._ops.convolution import conv2d, depthwise_conv2d, linear
from nnops._ops.explanation import Explanation
from nnops._ops.layers import Conv2d, DepthwiseConv2d, Linear
from nnops._ops.normalization import batch_norm, softmax
from nnops._ops.pooling import avg_pool2d, max_pool2d
from nnops._ops.rearrange import batch_to_space_nd, reshape_depthwise_weights, space_to_batch_nd
from nnops._runtime.devices import Device, default_device, devices, synchronize
from nnops._runtime.threads import get_num_threads, set_num_threads

__version__ = "0.1.0"

__all__ = [
    "Activation",
    "Array",
    "ArraySpec",
    "Conv2d",
    "DTypeError",
    "DepthwiseConv2d",
    "Device",
    "DeviceError",
    "Explanation",
    "Linear",
    "ShapeError",
    "Status",
    "UnsupportedError",
    "add",
    "affine",
    "asarray",
    "astype",
    "avg_pool2d",
    "batch_norm",
    "batch_to_space_nd",
    "bool",
    "broadcast_to",
    "complex64",
    "complex128",
    "conv2d",
    "default_device",
    "depthwise_conv2d",
    "devices",
    "divide",
    "elu",
    "empty",
    "explain",
    "float16",
    "float32",
    "float64",
    "full",
    "gelu",
    "get_num_threads",
    "hard_sigmoid",
    "hard_swish",
    "infer",
    "int8",
    "int16",
    "int32",
    "int64",
    "leaky_relu",
    "linear",
    "max",
    "max_pool2d",
    "mean",
    "min",
    "multiply",
    "negative",
    "ones",
    "permute_dims",
    "relu",
    "relu6",
    "reshape",
    "reshape_depthwise_weights",
    "scaled_tanh",
    "set_num_threads",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "space_to_batch_nd",
    "subtract",
    "sum",
    "synchronize",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "validate",
    "zeros",
]  # fmt: skip

# Pickles and tracebacks should name the public home of a class or function, which will not move.
for _public in map(globals().get, __all__):
    if callable(_public):
        _public.__module__ = __name__
