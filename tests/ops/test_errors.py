"""Bad calls: which error, what it says, and that nothing has run."""

from typing import NamedTuple

import numpy as np
import pytest
from helpers import assert_untouched, numbers_in, poisoned, put
from samples import SAMPLES

import nnops as nn
from nnops import DTypeError, ShapeError, UnsupportedError


class Refusal(NamedTuple):
    error: type
    name: str
    arrays: list
    mentions: list  # numbers and words that the message must hold
    options: dict

    def __call__(self, device, ask=None):
        function, operands = getattr(nn, self.name), put(device, *self.arrays)
        return ask(function, *operands, **self.options) if ask else function(*operands, **self.options)

    def message(self, device, ask=None):
        with pytest.raises(self.error) as caught:
            self(device, ask)
        return str(caught.value)


def refusal(label, error, name, operands, mentions, **options):
    """An operand is an array, or the shape of a float32 one."""
    arrays = [np.ones(a, np.float32) if isinstance(a, tuple) else a for a in operands]
    return pytest.param(Refusal(error, name, arrays, mentions, options), id=f"{name}-{label}")


X, W, DEPTHWISE = (1, 9, 11, 8), (6, 3, 3, 8), (1, 3, 3, 8)
INT8 = [np.ones(X, np.int8), np.ones(W, np.int8)]
FAR = 25_000  # This much padding on each side takes any image past 2**31 elements.

REFUSALS = [
    refusal("channels", ShapeError, "conv2d", [X, (6, 3, 3, 5)], [8, 5]),
    refusal("x-rank", ShapeError, "conv2d", [(13,), W], [13]),
    refusal("w-rank", ShapeError, "conv2d", [X, (6, 3, 3, 3, 8)], [6, 3, 8]),
    refusal("tall-kernel", ShapeError, "conv2d", [X, (6, 10, 3, 8)], [10, 9]),
    refusal("dilated-kernel", ShapeError, "conv2d", [X, W], [13, 11], dilation=(1, 6), stride=20),
    refusal("empty-kernel", ShapeError, "conv2d", [X, (6, 0, 3, 8)], [0]),
    refusal("group-inputs", ShapeError, "conv2d", [X, (6, 3, 3, 2)], [8, 3], groups=3),
    refusal("group-outputs", ShapeError, "conv2d", [X, (6, 3, 3, 2)], [6, 4], groups=4),
    refusal("bias-length", ShapeError, "conv2d", [X, W, (7,)], ["bias", 7, 6]),
    refusal("bias-rank", ShapeError, "conv2d", [X, W, (6, 6)], ["bias", 6]),
    refusal("huge", ShapeError, "conv2d", [X, W], ["2**31"], padding=FAR),
    refusal("complex-x", DTypeError, "conv2d", [np.ones(X, np.complex64), W], ["complex64"]),
    refusal("complex-w", DTypeError, "conv2d", [X, np.ones(W, np.complex64)], ["complex64"]),
    refusal("float-bias", DTypeError, "conv2d", [*INT8, (6,)], ["bias", "float32"]),
    refusal("integer-gelu", DTypeError, "conv2d", INT8, ["gelu"], activation="gelu"),
    refusal("winograd", UnsupportedError, "conv2d", [X, W], ["winograd"], algorithm="winograd", stride=2),
    refusal("direct", UnsupportedError, "conv2d", [X, W], ["direct"], algorithm="direct"),
    refusal("channels", ShapeError, "depthwise_conv2d", [X, (1, 3, 3, 12)], [8, 12]),
    refusal("dense-weights", ShapeError, "depthwise_conv2d", [X, W], [6]),
    refusal("bias-length", ShapeError, "depthwise_conv2d", [X, (1, 3, 3, 16), (8,)], ["bias", 8, 16]),
    refusal("wide-kernel", ShapeError, "depthwise_conv2d", [X, (1, 3, 12, 8)], [12, 11]),
    refusal("huge", ShapeError, "depthwise_conv2d", [X, DEPTHWISE], ["2**31"], padding=FAR),
    refusal("features", ShapeError, "linear", [(4, 7), (5, 9)], [7, 9]),
    refusal("w-rank", ShapeError, "linear", [(4, 7), (2, 5, 7)], [2, 5, 7]),
    refusal("bias-length", ShapeError, "linear", [(4, 7), (5, 7), (7,)], ["bias", 5, 7]),
    refusal("huge", ShapeError, "linear", [(50_000, 1), (50_000, 1)], ["2**31"]),
    refusal("complex", DTypeError, "linear", [np.ones((4, 7), np.complex64), (5, 7)], ["complex64"]),
    refusal("rank", ShapeError, "max_pool2d", [(13,)], [13], window=2),
    refusal("tall-window", ShapeError, "max_pool2d", [X], [10, 9], window=10),
    refusal("only-padding", ShapeError, "max_pool2d", [X], ["padding"], window=2, padding=2),
    refusal("straddling", ShapeError, "max_pool2d", [(1, 1, 1, 2)], [], window=2, dilation=2, padding=1),
    refusal("complex", DTypeError, "max_pool2d", [np.ones(X, np.complex64)], ["complex64"], window=2),
    refusal("wide-window", ShapeError, "avg_pool2d", [X], [12, 11], window=(2, 12)),
    refusal("only-padding", ShapeError, "avg_pool2d", [X], ["padding"], window=2, padding=((0, 3), (0, 0))),
    refusal("indivisible", ShapeError, "space_to_batch_nd", [X], [11, 4], block_shape=(3, 4)),
    refusal("rank", ShapeError, "space_to_batch_nd", [(4, 6)], [], block_shape=(2, 2)),
    refusal(
        "huge", ShapeError, "space_to_batch_nd", [X], ["2**31"], block_shape=(1, 1), paddings=[(FAR, FAR)] * 2
    ),
    refusal("indivisible", ShapeError, "batch_to_space_nd", [(7, 3, 3, 1)], [7, 4], block_shape=(2, 2)),
    refusal(
        "overcropped", ShapeError, "batch_to_space_nd", [(2, 3, 1)], [6], block_shape=(2,), crops=[(4, 5)]
    ),
    refusal("rank", ShapeError, "reshape_depthwise_weights", [(3, 7)], [3, 7]),
    refusal("dense-weights", ShapeError, "reshape_depthwise_weights", [W], [6]),
    refusal("mean-length", ShapeError, "batch_norm", [X, (7,), (8,)], ["mean", 7, 8]),
    refusal("var-length", ShapeError, "batch_norm", [X, (8,), (7,)], ["var", 7, 8]),
    refusal("scale-length", ShapeError, "batch_norm", [X, (8,), (8,), (7,)], ["scale", 7, 8]),
    refusal("bias-length", ShapeError, "batch_norm", [X, (8,), (8,), None, (7,)], ["bias", 7, 8]),
    refusal("rank", ShapeError, "avg_pool3d", [(9, 11)], [9, 11], window=2),
    refusal("rank", ShapeError, "global_avg_pool", [(9, 11)], [9, 11]),
    refusal("empty", ShapeError, "adaptive_max_pool1d", [(2, 0, 3)], [2, 0, 3], size=2),
    refusal("scale-shape", ShapeError, "layer_norm", [X, (7,)], ["scale", 7, 8]),
    refusal("apart", ValueError, "layer_norm", [X], ["neighbouring"], axis=(1, 3)),
    refusal("complex", DTypeError, "layer_norm", [X, None, np.ones(8, np.complex64)], ["bias", "complex64"]),
    refusal("groups", ShapeError, "group_norm", [X], [8, 3], groups=3),
    refusal("bias-length", ShapeError, "instance_norm", [X, None, (9,)], ["bias", 9, 8]),
    refusal("alpha-length", ShapeError, "prelu", [X, (8,)], ["alpha", 8, 9], layout="NCHW"),
    refusal("no-size", ValueError, "resize_image", [X], ["size", "scale"]),
    refusal("vanishing", ShapeError, "resize_image", [X], [9], scale=0.1),
    refusal("huge", ShapeError, "resize_image", [X], ["2**31"], size=2 * FAR),
    refusal("widths", ValueError, "pad", [X], ["pad_width", 4], pad_width=[(1, 1)] * 3),
    refusal("negative", ValueError, "pad", [X], ["pad_width", -1], pad_width=-1),
    refusal("mode", ValueError, "pad", [X], ["median", "reflect"], pad_width=1, mode="median"),
    refusal("value", ValueError, "pad", INT8[:1], [300, "int8"], pad_width=1, constant_values=300),
    refusal("empty", ShapeError, "pad", [(0, 3)], [0, 3], pad_width=1, mode="edge"),
    refusal("huge", ShapeError, "pad", [X], ["2**31"], pad_width=FAR),
    refusal("indivisible", ShapeError, "space_to_depth", [X], [9, 11, 3], block=3),
    refusal("indivisible", ShapeError, "depth_to_space", [X], [8, 9], block=3),
    refusal("groups", ShapeError, "channel_shuffle", [X], [8, 3], groups=3),
    refusal("depth", ShapeError, "gather_nd", [(9, 11), np.zeros((5, 3), int)], [3, 2]),
    refusal("batch", ShapeError, "gather_nd", [(9, 11), np.zeros((5, 1), int)], [9, 5], batch_dims=1),
    refusal("floats", DTypeError, "gather_nd", [X, (5, 1)], ["float32"]),
    refusal("updates", ShapeError, "scatter_nd", [(9, 11), np.zeros((5, 1), int), (5, 7)], [11, 7]),
    refusal("floats", DTypeError, "scatter_nd", [np.zeros(9, int), np.zeros((5, 1), int), (5,)], ["float32"]),
    refusal("k", ShapeError, "top_k", [X], [9, 8], k=9),
    refusal("boxes", ShapeError, "non_max_suppression", [(9, 5), (9,)], [9, 5, 4]),
    refusal("scores", ShapeError, "non_max_suppression", [(9, 4), (8,)], [9, 8]),
    refusal("w", ShapeError, "lstm", [(9, 2, 5), (24, 7), (24, 6)], [24, 5, 7]),
    refusal("directions", ShapeError, "lstm", [(9, 2, 5), (24, 5), (24, 6)], [2], direction="bidirectional"),
    refusal("axis", ValueError, "softmax", [X], ["axis", 5], axis=5),
    refusal("complex", DTypeError, "relu", [np.ones(X, np.complex64)], ["complex64"]),
]

CONVOLUTION_OPTIONS = {
    "stride": [0, -1, 1.5, (1, 0), (1, 1, 1), "1"],
    "dilation": [0, (1, -2), (1, 1, 1)],
    "padding": [-1, 0.5, (1, -1), (1, 1, 1), (1, 1, 1, 1), ((1, 1), (1, -1)), ((1, 1, 1), (1, 1)), "snug"],
    "padding_mode": ["mirrored", 0],
    "layout": ["NHCW", 0],
    "weight_layout": ["OHWW", "OHWX"],
    "activation": ["rectify", 3],
    "algorithm": ["magic"],
    "precision": ["sloppy"],
}
POOLING_OPTIONS = {
    "window": [0, (3, -3), (3, 3, 3)],
    "stride": [0],
    "padding": [-1, "snug"],
    "layout": ["NHCW"],
}
BAD_OPTIONS = {
    "conv2d": CONVOLUTION_OPTIONS | {"groups": [0, -1, 1.5]},
    "depthwise_conv2d": CONVOLUTION_OPTIONS,
    "linear": {"activation": ["rectify"]},
    "max_pool2d": POOLING_OPTIONS | {"dilation": [0]},
    "avg_pool2d": POOLING_OPTIONS,
    "space_to_batch_nd": {
        "block_shape": [(2, 0), (2, -2), (2, 1.5)],
        "paddings": [((0, 0),), ((0, 0), (-1, 1)), ((0, 0, 0), (0, 0, 0))],
        "layout": ["NHCW"],
    },
    "batch_to_space_nd": {"block_shape": [(2, 0)], "crops": [((0, 0),), ((0, 0), (-1, 1))]},
    "reshape_depthwise_weights": {"c0": [0, -4, 2.5]},
    "batch_norm": {"layout": ["NHCW"], "eps": [-1.0]},
    "softmax": {"axis": [0.5]},
    "l2_pool2d": {"average": [1]},
    "layer_norm": {"axis": [None, ()], "eps": [-1.0]},
    "group_norm": {"groups": [0, None], "layout": ["NHCW"]},
    "local_response_norm": {"size": [0], "beta": [None]},
    "resize_image": {
        "size": [0, (), (2, 1.5)],
        "method": ["lanczos"],
        "coordinates": ["corners"],
        "rounding": ["up"],
        "cubic_a": [0.5],
    },
    "space_to_depth": {"block": [0, (2, 2, 2)], "mode": ["RCD"]},
}


@pytest.mark.parametrize(
    ("error", "base"),
    [
        (nn.ShapeError, ValueError),
        (nn.DTypeError, TypeError),
        (nn.UnsupportedError, NotImplementedError),
        (nn.DeviceError, RuntimeError),
    ],
)
def test_each_error_is_also_a_builtin_one(error, base):
    assert issubclass(error, base)


@pytest.mark.parametrize("call", REFUSALS)
def test_the_message_names_the_operator_and_the_numbers(device, call):
    message = call.message(device)
    assert message.startswith(f"{call.name}: ")
    for mention in call.mentions:
        assert mention in (numbers_in(message) if isinstance(mention, int) else message)


@pytest.mark.parametrize("call", REFUSALS)
def test_the_message_is_the_same_on_both_devices(cl, call):
    assert call.message(cl) == call.message("cpu")


@pytest.mark.parametrize("call", REFUSALS)
def test_asking_reports_what_the_call_raises(device, call):
    message = call.message(device)
    assert call.message(device, nn.infer) == message
    assert call.message(device, nn.explain) == message
    status = call(device, nn.validate)
    assert not status
    assert message in status.reason


def test_a_channels_first_image_gets_the_documented_hint(device):
    with pytest.raises(nn.ShapeError) as caught:
        nn.conv2d(*put(device, np.ones((1, 3, 224, 224), np.float32), np.ones((64, 3, 3, 3), np.float32)))
    assert str(caught.value) == (
        "conv2d: x has 224 channels (shape (1, 3, 224, 224), layout NHWC) but w expects 3. "
        'Is x NCHW? Pass layout="NCHW".'
    )


@pytest.mark.parametrize(
    ("name", "keyword"), [(name, keyword) for name, options in BAD_OPTIONS.items() for keyword in options]
)
def test_a_bad_option_is_named_and_leaves_out_untouched(device, name, keyword):
    sample = SAMPLES[name]
    operands, out = put(device, *sample.arrays), poisoned(sample.exact.shape, np.float32, device)
    for value in BAD_OPTIONS[name][keyword]:
        with pytest.raises(ValueError, match=rf"^{name}: .*{keyword}") as caught:
            sample(*operands, **{keyword: value}, out=out)
        assert not isinstance(value, str) or value.lower() in str(caught.value).lower()
        assert not nn.validate(sample.function, *operands, **sample.options | {keyword: value})
    assert_untouched(out)


@pytest.mark.parametrize("name", ["conv2d", "depthwise_conv2d", "linear", "batch_norm"])
def test_a_bad_last_operand_leaves_out_untouched(device, name):
    sample = SAMPLES[name]
    *operands, bias = put(device, *sample.arrays)
    out = poisoned(sample.exact.shape, np.float32, device)
    with pytest.raises(nn.ShapeError):
        sample(*operands, bias[1:], out=out)
    assert_untouched(out)


@pytest.mark.parametrize(
    ("name", "keyword", "good", "lookalikes"),
    [
        ("conv2d", "stride", 1, [1.0, True, np.float32(1), np.True_]),
        ("conv2d", "stride", (1, 1), [(1.0, 1), (1, True)]),
        ("conv2d", "dilation", 1, [1.0, True]),
        ("conv2d", "groups", 1, [1.0, True]),
        ("conv2d", "padding", 0, [0.0, False]),
        ("conv2d", "padding", ((1, 1), (1, 1)), [((1, 1), (1, 1.0)), ((True, 1), (1, 1))]),
        ("depthwise_conv2d", "stride", 1, [1.0, True]),
        ("max_pool2d", "window", 3, [3.0]),
        ("avg_pool2d", "stride", 1, [1.0, True]),
        ("space_to_batch_nd", "block_shape", (2, 1), [(2.0, 1), (2, True)]),
        ("batch_to_space_nd", "crops", ((0, 1), (0, 0)), [((0, True), (0, 0)), ((0, 1), (0.0, 0))]),
        ("reshape_depthwise_weights", "c0", 1, [1.0, True]),
        ("softmax", "axis", 1, [1.0, True]),
    ],
)
def test_a_warm_call_refuses_values_that_only_equal_an_integer(device, name, keyword, good, lookalikes):
    sample = SAMPLES[name]
    operands = put(device, *sample.arrays)
    for value in lookalikes:
        assert value == good
        sample(*operands, **{keyword: good})
        with pytest.raises(ValueError, match=rf"^{name}: .*{keyword}"):
            sample(*operands, **{keyword: value})


@pytest.mark.parametrize(
    ("name", "parameters", "mention"),
    [
        ("rectify", {}, "rectify"),
        ("relu", {"alpha": 1}, "alpha"),
        ("leaky_relu", {"slope": 0.1}, "slope"),
        ("clip", {"min": 3, "max": 2}, "min"),
    ],
)
def test_bad_activations(name, parameters, mention):
    with pytest.raises(ValueError, match=mention):
        nn.Activation(name, **parameters)


def test_a_layer_refuses_bad_weights_and_options_when_it_is_made(device):
    w = np.ones(W, np.float32)
    with pytest.raises(ValueError, match="stride"):
        nn.Conv2d(w, stride=0, device=device)
    with pytest.raises(nn.ShapeError, match="bias"):
        nn.Conv2d(w, np.ones(7, np.float32), device=device)
    with pytest.raises(nn.ShapeError):
        nn.DepthwiseConv2d(w, device=device)
    with pytest.raises(nn.ShapeError):
        nn.Linear(w, device=device)


@pytest.mark.parametrize("name", SAMPLES)
def test_an_operand_of_2_to_the_31_elements_is_refused(device, name):
    """Only a spec goes to OpenCL, and the NumPy array is broadcast, so neither takes any memory."""
    sample = SAMPLES[name]
    x, *others = sample.arrays
    shape = (2**31, *x.shape[1:])
    huge = nn.ArraySpec(shape, nn.float32, device=device)
    with pytest.raises(nn.ShapeError, match=r"2\*\*31"):
        nn.infer(sample.function, huge, *put(device, *others), **sample.options)
    with pytest.raises(nn.ShapeError, match=r"2\*\*31"):
        sample(np.broadcast_to(np.float32(1), shape), *others)


def test_the_size_limit_is_exact():
    assert nn.validate(nn.relu, nn.ArraySpec((2**31 - 1,), nn.int8))
    assert not nn.validate(nn.relu, nn.ArraySpec((2**31,), nn.int8))
