"""What each operator should give, in plain NumPy, sharing no code with the library.

Floats are computed in float64 and integers in int64. Images are (..., H, W, C), weights are (O, kh, kw, I),
and `padding` is ((top, bottom), (left, right)).
"""

import functools
import math

import numpy as np

NO_PADDING = ((0, 0), (0, 0))


def widen(a):
    a = np.asarray(a)
    return a.astype(np.float64 if a.dtype.kind == "f" else np.int64)


def span(kernel, dilation):
    """How many input positions a dilated kernel stretches over."""
    return dilation * (kernel - 1) + 1


def named_padding(name, size, kernel, stride=1, dilation=1):
    """The (before, after) that a padding's name means on one axis."""
    if name == "valid":
        return 0, 0
    if name == "causal":
        return span(kernel, dilation) - 1, 0
    total = max(0, (math.ceil(size / stride) - 1) * stride + span(kernel, dilation) - size)
    small, large = total // 2, total - total // 2
    return {"same": (small, large), "same_lower": (large, small)}[name]


@np.errstate(invalid="ignore")
def conv2d(
    x, w, bias=None, *, stride=(1, 1), padding=NO_PADDING, dilation=(1, 1), groups=1, padding_mode="zeros"
):
    x, w = widen(x), widen(w)
    mode = "constant" if padding_mode == "zeros" else padding_mode
    x = np.pad(x, [(0, 0)] * (x.ndim - 3) + [*padding, (0, 0)], mode)
    outputs, kh, kw, inputs = w.shape
    rows = np.arange(0, x.shape[-3] - span(kh, dilation[0]) + 1, stride[0])[:, None]
    columns = np.arange(0, x.shape[-2] - span(kw, dilation[1]) + 1, stride[1])
    positions = (*x.shape[:-3], len(rows), len(columns))
    y = np.zeros((*positions, groups, outputs // groups), np.result_type(x, w))
    for ky, kx in np.ndindex(kh, kw):
        pixels = x[..., rows + ky * dilation[0], columns + kx * dilation[1], :]
        taps = w[:, ky, kx].reshape(groups, outputs // groups, inputs)
        y += np.einsum("...gi,goi->...go", pixels.reshape(*positions, groups, inputs), taps)
    y = y.reshape(*positions, outputs)
    return y if bias is None else y + widen(bias)


def depthwise_conv2d(x, w, bias=None, **geometry):
    """`w` is (1, kh, kw, C*M)."""
    return conv2d(x, np.swapaxes(w, 0, 3), bias, groups=x.shape[-1], **geometry)


def linear(x, w, bias=None):
    y = np.einsum("...i,oi->...o", widen(x), widen(w))
    return y if bias is None else y + widen(bias)


def sigmoid(x):
    return np.exp(-np.logaddexp(0, -x))


ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: np.clip(x, 0, 6),
    "clip": lambda x, min=None, max=None: np.clip(x, min, max),
    "leaky_relu": lambda x, alpha=0.01: np.where(x < 0, alpha * x, x),
    "elu": lambda x, alpha=1.0: np.where(x < 0, alpha * np.expm1(x), x),
    "gelu": lambda x: x / 2 * np.vectorize(math.erfc)(-x / math.sqrt(2)),
    "silu": lambda x: x * sigmoid(x),
    "sigmoid": sigmoid,
    "tanh": np.tanh,
    "scaled_tanh": lambda x, a, b: a * np.tanh(b * x),
    "hard_swish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "hard_sigmoid": lambda x: np.clip(x / 6 + 0.5, 0, 1),
    "softplus": lambda x: np.logaddexp(0, x),
    "affine": lambda x, a, b: a * x + b,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "square": np.square,
}


@np.errstate(invalid="ignore", over="ignore")
def activate(x, name, **parameters):
    return ACTIVATIONS[name](widen(x), **parameters)


def pooling_windows(size, window, stride, padding, dilation=1, ceil_mode=False):
    """For each output along one axis: the inputs it reads, and how many of its taps the padded axis holds."""
    before, after = padding
    room = size + before + after - span(window, dilation)
    starts = list(range(-before, room - before + 1, stride))
    if ceil_mode and room % stride and starts[-1] + stride < size:
        starts.append(starts[-1] + stride)
    taps = [range(start, start + span(window, dilation), dilation) for start in starts]
    return [([p for p in t if 0 <= p < size], sum(p < size + after for p in t)) for t in taps]


@np.errstate(invalid="ignore")
def pool(kind, x, windows, counted=False):
    """`windows` holds `pooling_windows` for each spatial axis. `kind` is "max", "mean", "norm" or "rms"."""
    x, axes = widen(x) if kind == "max" else np.asarray(x, np.float64), tuple(range(-1 - len(windows), -1))
    y = np.empty((*x.shape[: axes[0]], *map(len, windows), x.shape[-1]), x.dtype)
    for position in np.ndindex(*map(len, windows)):
        inputs, padded_sides = zip(*(axis[i] for axis, i in zip(windows, position, strict=True)), strict=True)
        patch = x[(..., *np.ix_(*inputs), slice(None))]
        area = math.prod(padded_sides if counted else map(len, inputs))
        y[(..., *position, slice(None))] = {
            "max": lambda patch, area: patch.max(axes),
            "mean": lambda patch, area: patch.sum(axes) / area,
            "norm": lambda patch, area: np.sqrt((patch**2).sum(axes)),
            "rms": lambda patch, area: np.sqrt((patch**2).sum(axes) / area),
        }[kind](patch, area)
    return y


def sliding_pool(
    kind, x, window, *, stride=None, padding=None, dilation=None, ceil_mode=False, count_include_pad=False
):
    rank = len(window)
    options = window, stride or window, padding or [(0, 0)] * rank, dilation or [1] * rank
    axes = zip(x.shape[-1 - rank : -1], *options, strict=True)
    return pool(kind, x, [pooling_windows(*axis, ceil_mode) for axis in axes], count_include_pad)


def adaptive_pool(kind, x, size):
    def shares(n, out):
        return [
            ([p for p in range(n) if p * out < (i + 1) * n and (p + 1) * out > i * n], 0) for i in range(out)
        ]

    return pool(kind, x, list(map(shares, x.shape[-1 - len(size) : -1], size)))


max_pool2d, avg_pool2d, l2_pool2d = (
    functools.partial(sliding_pool, kind) for kind in ("max", "mean", "norm")
)


def _phases(block):
    """For each offset in a block, in C order, the index of the positions that have that offset."""
    for offsets in np.ndindex(*block):
        yield (slice(None), *(slice(o, None, b) for o, b in zip(offsets, block, strict=True)))


def space_to_batch_nd(x, block_shape, paddings=None):
    if paddings is not None:
        x = np.pad(x, [(0, 0), *paddings] + [(0, 0)] * (x.ndim - 1 - len(block_shape)))
    return np.concatenate([x[phase] for phase in _phases(block_shape)])


def batch_to_space_nd(x, block_shape, crops=None):
    parts = np.split(x, math.prod(block_shape))
    sizes = [size * b for size, b in zip(x.shape[1:], block_shape, strict=False)]
    y = np.empty((len(parts[0]), *sizes, *x.shape[1 + len(block_shape) :]), x.dtype)
    for phase, part in zip(_phases(block_shape), parts, strict=True):
        y[phase] = part
    if crops is None:
        return y
    kept = [slice(before, size - after) for size, (before, after) in zip(sizes, crops, strict=True)]
    return y[(slice(None), *kept)]


def reshape_depthwise_weights(w, c0=4, *, transpose=False):
    kh, kw, channels = w.shape[-3:]
    w = w.reshape(kh, kw, channels)
    packed = np.zeros((math.ceil(channels / c0), kh * kw * c0), w.dtype)
    for ky, kx, channel in np.ndindex(kh, kw, channels):
        block, lane = divmod(channel, c0)
        tap = ky * kw + kx
        packed[block, lane * kh * kw + tap if transpose else tap * c0 + lane] = w[ky, kx, channel]
    return packed


def batch_norm(x, mean, var, scale=None, bias=None, *, eps=1e-5):
    y = (widen(x) - widen(mean)) / np.sqrt(widen(var) + eps)
    if scale is not None:
        y = y * widen(scale)
    return y if bias is None else y + widen(bias)


@np.errstate(invalid="ignore")
def softmax(x, axis=-1):
    x = np.asarray(x, np.float64)
    e = np.exp(x - x.max(axis=axis, keepdims=True))
    return e / e.sum(axis=axis, keepdims=True)
