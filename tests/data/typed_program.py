# mypy: disable-error-code=empty-body
"""A user's program, which tests/project/test_types.py gives to mypy. It is never run.

`assert_type` states a result's type. An ignore comment states a rejection, since an unused one is an error.
"""

from pathlib import Path
from typing import Any, Self, assert_type

import numpy as np
from numpy.typing import ArrayLike, NDArray

import nnops as nn


class TorchLike:
    def __array__(self, dtype: Any = None) -> NDArray[Any]: ...
    def is_contiguous(self, memory_format: Any = None) -> bool: ...


class DaskLike:
    def __array__(self, dtype: Any = None) -> NDArray[Any]: ...
    def map_overlap(self, func: Any, depth: Any, boundary: Any = None) -> Self: ...


class XarrayLike:
    def __array__(self, dtype: Any = None) -> NDArray[Any]: ...
    def __getattr__(self, name: str) -> Any: ...


def results(
    host: NDArray[np.uint8], ours: nn.Array, q: nn.QuantizedArray, tensor: TorchLike, lazy: DaskLike
) -> None:
    assert_type(nn.conv2d(host, host), NDArray[Any])  # not uint8: these sums are int32
    assert_type(nn.conv2d(ours, host, padding="same", padding_mode="reflect", activation="relu"), nn.Array)
    assert_type(nn.conv2d(x=ours, w=host, stride=(1, 2), padding=[(0, 1), (1, 0)]), nn.Array)
    assert_type(nn.conv2d([[1.0]], [[2.0]]), nn.Array)
    assert_type(nn.conv2d(tensor, tensor), TorchLike)
    assert_type(nn.conv2d(lazy, host), DaskLike)
    assert_type(nn.conv2d(XarrayLike(), host), Any)
    assert_type(nn.conv2d(q, q), nn.Array)
    assert_type(nn.conv2d(q, q, out_quant=q.quant), nn.QuantizedArray)

    assert_type(nn.max_pool2d(host, 2, layout="NCHW"), NDArray[Any])
    assert_type(nn.max_pool2d(q, 2), nn.QuantizedArray)
    assert_type(nn.relu(1.5), nn.Array)
    assert_type(nn.relu(np.float32(1.5)), nn.Array)
    assert_type(nn.softmax(tensor), TorchLike)
    assert_type(nn.top_k(host, 3).indices, NDArray[Any])
    assert_type(nn.lstm(ours, host, host)[1], tuple[nn.Array, nn.Array])
    assert_type(nn.quantized_add(q, q), nn.Array)
    assert_type(nn.quantized_add(q, q, out_quant=q.quant), nn.QuantizedArray)
    assert_type(nn.dequantize(nn.quantize(host, q.quant)), nn.Array)
    assert_type(nn.sum(host) + nn.zeros(3, dtype="float32"), nn.Array)

    layer = nn.Conv2d(host, activation=nn.Activation("leaky_relu", alpha=0.1))
    assert_type(layer(host), NDArray[Any])
    assert_type(layer(ours), nn.Array)
    assert_type(layer(tensor), TorchLike)


def loosely_typed(host: np.ndarray, unknown: Any, anything: ArrayLike) -> None:
    assert_type(nn.relu(nn.conv2d(host, unknown)), NDArray[Any])
    assert_type(nn.Conv2d(anything)(host), NDArray[Any])
    assert_type(nn.exp(anything), nn.Array)
    nn.conv2d(anything, anything)
    assert_type(nn.relu(nn.conv2d(unknown, host)), Any)
    assert_type(nn.Linear(host)(nn.relu(unknown)), Any)


@nn.compile
def block(x: nn.Array, *, gain: float = 1.0) -> tuple[nn.Array, nn.Array]:
    return nn.relu(x) * gain, x


class Network:
    @nn.compile
    def forward(self, x: nn.Array) -> nn.Array:
        return nn.gelu(x)


def compiled(x: nn.Array) -> None:
    assert_type(block(x, gain=2.0), tuple[nn.Array, nn.Array])
    assert_type(Network().forward(x), nn.Array)
    assert_type(nn.compile(nn.relu)(x), nn.Array)
    assert_type(nn.compile(nn.Linear(x))(x), nn.Array)
    assert_type(nn.compile(lambda y: nn.relu(nn.gelu(y)))(x), Any)
    block(x, gain="high")  # type: ignore[arg-type]
    block()  # type: ignore[call-arg]


def mistakes(x: nn.Array) -> None:
    nn.conv2d(x, x, padding_mode="mirror")  # type: ignore[call-overload]
    nn.conv2d(x, x, padding="full")  # type: ignore[arg-type]
    nn.conv2d(x, x, activation="swish")  # type: ignore[call-overload]
    nn.conv2d(x, x, strides=2)  # type: ignore[call-overload]
    nn.conv2d(x)  # type: ignore[call-overload]
    nn.conv2d(Path("photo.png"), x)  # type: ignore[call-overload]
    nn.max_pool2d(x, 2, layout="HWCN")  # type: ignore[call-overload]
    nn.resize_image(x, (8, 8), method="lanczos")  # type: ignore[call-overload]
    nn.Conv2d(x, padding_mode="mirror")  # type: ignore[arg-type]
    nn.fft.fft(x, norm="unit")  # type: ignore[arg-type]
    nn.exp(None)  # type: ignore[arg-type]
    nn.ndimage.gausian_filter(x, 1)  # type: ignore[attr-defined]
    nn.signal.convolv(x, x)  # type: ignore[attr-defined]
