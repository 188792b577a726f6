"""The self-test of `nnops info`: a small call for each family of kernels, and what NumPy makes of it in float64."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import nnops as nn
from nnops._base.tensor import HostArray

BOUND = 1e-5


class Check(NamedTuple):
    """`ours` and `exact` take the same random float32 arrays, of these shapes."""

    shapes: list[tuple[int, ...]]
    ours: Callable[..., Any]
    exact: Callable[..., Any]


def _convolved(x: HostArray, w: HostArray, stride: int = 1) -> Any:
    windows = sliding_window_view(x, w.shape[1:3], axis=(1, 2))[:, ::stride, ::stride]
    return np.einsum("nyxcij,oijc->nyxo", windows, w, optimize=True)


def _convolution(algorithm: str, channels: int, size: int = 3) -> Check:
    shapes: list[tuple[int, ...]] = [(2, 11, 9, channels), (16, size, size, channels)]
    return Check(shapes, partial(nn.conv2d, algorithm=algorithm), _convolved)


def _with_infinity(x: Any) -> Any:
    x[0, 5, 5, 0] = np.inf
    return x


def _quantized(x: Any, w: Any) -> Any:
    quant = nn.Quantization(2**-4)
    return nn.conv2d(nn.quantize(x, quant), nn.quantize(w, quant))


def _in_float16(x: Any, w: Any) -> Any:
    """On NVIDIA's GPUs, a first layer of this size takes the tensor cores. Its sums are whole, and so exact."""
    return nn.conv2d(*(nn.sign(a).astype(nn.float16) for a in (x, w)), stride=2)


def _in_blocks(x: Any, w: Any) -> Any:
    quant = nn.Quantization(np.full((len(w), 2), 0.5), axis=1, block=32, bits=4)
    return nn.Linear(nn.quantize(w, quant))(x)


def _softmax(x: HostArray) -> Any:
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def _assigned(x: Any) -> Any:
    x[[3, 0, 3]] = x[[1, 2, 5]]
    return x


def _accumulated(x: HostArray, updates: HostArray) -> Any:
    np.add.at(x, [1, 0, 1], updates)
    return x


def _weighted_counts(xp: Any, x: Any, weights: Any) -> Any:
    return xp.bincount(abs(x * 4).astype(xp.int32), weights)


def _spectra(xp: Any, *signals: Any) -> Any:
    return xp.concat([xp.fft.rfft(x).imag for x in signals], axis=1)


def _lstm(x: HostArray, w: HostArray, r: HostArray) -> Any:
    output = cell = np.zeros((x.shape[1], r.shape[1]))
    outputs = []
    for step in x:
        i, f, g, o = np.split(step @ w.T + output @ r.T, 4, axis=1)
        cell = cell / (1 + np.exp(-f)) + np.tanh(g) / (1 + np.exp(-i))
        outputs.append(output := np.tanh(cell) / (1 + np.exp(-o)))
    return outputs


def _suppressed(scores: Any) -> Any:
    """Each box is there twice, and overlaps no other."""
    boxes = np.array([[i // 2, 0, i // 2 + 1, 1] for i in range(len(scores))], np.float32)
    return nn.non_max_suppression(nn.asarray(boxes, device=scores.device), scores, 0.5)


def _better_of_each_pair(scores: HostArray) -> Any:
    better = np.arange(0, len(scores), 2) + scores.reshape(-1, 2).argmax(1)
    return better[np.argsort(-scores[better])]


def _between_pixels(x: Any) -> Any:
    _, height, width, _ = x.shape
    grid = np.meshgrid(np.linspace(-1, 1, 2 * width - 1)[1::2], np.linspace(-1, 1, height))
    return nn.grid_sample(x, np.stack(grid, -1, dtype=np.float32)[None], align_corners=True)


def _smoothed(x: HostArray) -> Any:
    """The recursion ``y[i] = x[i] + y[i - 1] / 2``, whose response dies out within 60 samples."""
    return np.convolve(x, 0.5 ** np.arange(60))[: len(x)]


def _regions(x: Any) -> Any:
    """Every third row is a region, whose elements are a row away from the background."""
    stripes = nn.broadcast_to((nn.arange(len(x), device=x.device) % 3 == 1)[:, None], x.shape)
    labels, count = nn.ndimage.label(stripes)
    return nn.ndimage.sum_labels(x * nn.ndimage.distance_transform_edt(stripes), labels, range(1, count + 1))


def _drawn(device: nn.Device) -> Any:
    return nn.random.Generator(nn.random.Philox(0), device=device).random(5, np.float32) * 2**24


def _depthwise(channels: int) -> Check:
    return Check(
        [(2, 11, 9, channels), (3, 3, channels)],
        nn.depthwise_conv2d,
        lambda x, w: np.einsum("nyxcij,ijc->nyxc", sliding_window_view(x, (3, 3), axis=(1, 2)), w),
    )


def _excited(x: Any, first: Any, second: Any) -> Any:
    squeeze, excite = nn.Linear(first, activation="relu"), nn.Linear(second)
    return nn.compile(lambda x: x * excite(squeeze(x.mean(1, keepdims=True))))(x)


def _replayed(x: Any) -> Any:
    """The second call of a compiled function records its launches, and the third only replays them."""
    function = nn.compile(lambda x: nn.softmax(nn.softmax(nn.softmax(x))))
    return [function(x * factor) for factor in (3, 2, 1)][-1]


_IMAGE, _ROWS = (2, 11, 9, 8), (9, 70)
_FIRST_DRAWS = [2049955, 9433466, 9063808, 14530684, 15442892]  # from Philox(0), as on the CPU
CHECKS = {
    "indirect convolution": _convolution("indirect", 8),
    "gemm convolution": _convolution("gemm", 16, size=1),
    "matrix-vector product": Check(
        [(1, 1, 3, 1200), (6, 1, 1, 1200)], lambda x, w: nn.conv2d(x, w, algorithm="gemm"), _convolved
    ),
    "direct convolution": _convolution("direct", 2),
    "winograd convolution": Check(
        [(1, 14, 13, 16), (8, 3, 3, 16)],
        lambda x, w: nn.conv2d(_with_infinity(x), w, algorithm="winograd"),
        lambda x, w: _convolved(_with_infinity(x), w),
    ),
    "depthwise convolution": _depthwise(8),
    "depthwise, odd channels": _depthwise(5),
    "quantized convolution": Check(
        [_IMAGE, (16, 3, 3, 8)], _quantized, lambda x, w: _convolved(np.rint(16 * x), np.rint(16 * w)) / 256
    ),
    "float16 convolution": Check(
        [(8, 128, 128, 3), (64, 7, 7, 3)],
        _in_float16,
        lambda x, w: _convolved(np.sign(x), np.sign(w), stride=2),
    ),
    "squeeze-and-excite": Check(
        [(2, 70, 136), (6, 136), (136, 6)],
        _excited,
        lambda x, first, second: x * (np.maximum(x.mean(1, keepdims=True) @ first.T, 0) @ second.T),
    ),
    "regrouping": Check(
        [(5, 6, 8), (4, 8)],
        lambda x, w: nn.compile(lambda x: nn.linear(nn.roll(nn.roll(x, 1, axis=0), 2, axis=1), w))(x),
        lambda x, w: np.roll(x, (1, 2), (0, 1)) @ w.T,
    ),
    "4-bit product": Check(
        [(2, 64), (9, 64)], _in_blocks, lambda x, w: x @ np.clip(np.rint(2 * w), -8, 7).T / 2
    ),
    "stacked product": Check([(3, 40, 33), (3, 33, 36)], nn.matmul, np.matmul),
    "attention": Check(  # with more keys than one span holds
        [(1, 2, 16), (1, 17000, 16), (1, 17000, 16)],
        lambda q, k, v: nn.attention(q, k, v, precision="strict"),
        lambda q, k, v: _softmax(q @ k.mT / 4) @ v,
    ),
    "attention, on any tensor cores": Check(
        [(1, 70, 16)] * 3, nn.attention, lambda q, k, v: _softmax(q @ k.mT / 4) @ v
    ),
    "map": Check([_ROWS], lambda x: nn.sigmoid(x.T) * 2, lambda x: 2 / (1 + np.exp(-x.T))),
    "float16 map": Check(
        [(1024, 1024)], lambda x: nn.sign(x).astype(nn.float16) * 3, lambda x: np.sign(x) * 3
    ),
    "sum": Check([_ROWS], lambda x: x.sum(axis=1), lambda x: x.sum(axis=1)),
    "large sum": Check([(70, 50, 160)], lambda x: x.sum(axis=1), lambda x: x.sum(axis=1)),
    "argmax": Check([_ROWS], partial(nn.argmax, axis=1), partial(np.argmax, axis=1)),
    "softmax": Check([_ROWS], nn.softmax, _softmax),
    "column softmax": Check([(7, 45)], partial(nn.softmax, axis=0), lambda x: _softmax(x.T).T),
    "long softmax": Check([(2, 9000)], nn.softmax, _softmax),
    "pooling": Check(
        [_IMAGE],
        partial(nn.max_pool2d, window=3, stride=1),
        lambda x: sliding_window_view(x, (3, 3), axis=(1, 2)).max((-2, -1)),
    ),
    "padding": Check([_ROWS], lambda x: nn.pad(x, 2, "reflect"), lambda x: np.pad(x, 2, "reflect")),
    "range": Check([_ROWS], lambda x: nn.arange(len(x), device=x.device), lambda x: np.arange(len(x))),
    "scan": Check([_ROWS], partial(nn.cumulative_sum, axis=1), partial(np.cumsum, axis=1)),
    "column scan": Check([(150, 9)], partial(nn.cumulative_sum, axis=0), partial(np.cumsum, axis=0)),
    "histogram": Check([(700,), (700,)], partial(_weighted_counts, nn), partial(_weighted_counts, np)),
    "fft": Check([(3, 67), (3, 480)], partial(_spectra, nn), partial(_spectra, np)),
    "large fft": Check([(1024, 2048)], partial(_spectra, nn), partial(_spectra, np)),
    "solve": Check([(9, 5, 5), (9, 5, 2)], nn.linalg.solve, np.linalg.solve),
    "sort and search": Check(
        [(5000,), (9,)],
        lambda x, y: nn.searchsorted(nn.sort(x), y),
        lambda x, y: np.searchsorted(np.sort(x), y),
    ),
    "indexing": Check([_ROWS], _assigned, _assigned),
    "scatter": Check(
        [_ROWS, (3, 70)],
        lambda x, updates: nn.scatter_nd(x, [[1], [0], [1]], updates, reduction="add"),
        _accumulated,
    ),
    "top-k": Check([_ROWS], lambda x: nn.top_k(x, 5)[1], lambda x: np.argsort(-x)[:, :5]),
    "suppression": Check([(40,)], _suppressed, _better_of_each_pair),
    "lstm": Check([(4, 2, 6), (12, 6), (12, 3)], lambda *arrays: nn.lstm(*arrays)[0], _lstm),
    "interpolation": Check([(1, 5, 6, 3)], _between_pixels, lambda x: (x[:, :, :-1] + x[:, :, 1:]) / 2),
    "image filter": Check(
        [_ROWS],
        lambda x: nn.ndimage.uniform_filter(x, 3)[1:-1, 1:-1],
        lambda x: sliding_window_view(x, (3, 3)).mean((-2, -1)),
    ),
    "median filter": Check(
        [_ROWS],
        lambda x: nn.ndimage.median_filter(x, 3)[1:-1, 1:-1],
        lambda x: np.median(sliding_window_view(x, (3, 3)), (-2, -1)),
    ),
    "regions": Check([_ROWS], _regions, lambda x: x[1::3].sum(1)),
    "recursive filter": Check(
        [(3000,)], lambda x: nn.signal.lfilter(np.float32(1), np.array([1, -0.5], "f4"), x), _smoothed
    ),
    "polyphase filter": Check(
        [(9,), (70,)], lambda h, x: nn.signal.upfirdn(h, x, down=3), lambda h, x: np.convolve(x, h)[::3]
    ),
    "signal convolution": Check(
        [(700,), (9,)], lambda x, h: nn.signal.convolve(x, h, method="direct"), np.convolve
    ),
    "random numbers": Check([_ROWS], lambda x: _drawn(x.device), lambda x: _FIRST_DRAWS),
    "replay": Check([_ROWS], _replayed, lambda x: _softmax(_softmax(_softmax(x)))),
}


def error_of(check: Check, device: nn.Device) -> float:
    """The relative error. It is NaN or infinite if the two don't have their infinities in the same places."""
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape, np.float32) for shape in check.shapes]
    exact = np.asarray(check.exact(*(array.astype(np.float64) for array in arrays)), np.float64)
    result = np.asarray(check.ours(*(nn.asarray(array, device=device) for array in arrays)), np.float64)
    if result.shape != exact.shape:
        return np.inf
    differ = result != exact
    with np.errstate(invalid="ignore"):
        return float(
            np.linalg.norm(result[differ] - exact[differ]) / np.linalg.norm(exact[np.isfinite(exact)])
        )
