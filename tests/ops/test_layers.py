"""Conv2d, DepthwiseConv2d and Linear: layers that own their weights."""

import pickle

import numpy as np
import pytest
import reference
from helpers import (
    any_values,
    assert_close,
    assert_equal,
    dtype_on,
    in_layout,
    normal,
    poisoned,
    put,
    small_integers,
)
from samples import SAMPLES

import nnops as nn

each_layer = pytest.mark.parametrize(
    ("kind", "sample"),
    [
        pytest.param(nn.Conv2d, SAMPLES["conv2d"], id="Conv2d"),
        pytest.param(nn.DepthwiseConv2d, SAMPLES["depthwise_conv2d"], id="DepthwiseConv2d"),
        pytest.param(nn.Linear, SAMPLES["linear"], id="Linear"),
    ],
)


def build(kind, sample, device, **options):
    """The sample's layer, made from NumPy weights, and its input."""
    x, w, bias = sample.arrays
    return kind(w, bias, device=device, **sample.options, **options), nn.asarray(x, device=device)


@each_layer
def test_a_layer_computes_its_operator(device, kind, sample):
    layer, x = build(kind, sample, device)
    y = layer(x)
    assert layer.device == y.device == nn.Device(device)
    sample.check(y)


@each_layer
def test_a_layer_without_a_bias_and_with_an_activation(device, kind, sample):
    x, w = put(device, *sample.arrays[:2])
    y = kind(w, activation="relu", **sample.options)(x)
    assert_close(y, reference.activate(sample.reference(*sample.arrays[:2]), "relu"), np.float32)


@each_layer
def test_a_layer_takes_out(device, kind, sample):
    layer, x = build(kind, sample, device)
    out = poisoned(sample.exact.shape, np.float32, device)
    assert layer(x, out=out) is out
    sample.check(out)


@each_layer
def test_a_later_call_leaves_an_earlier_result_alone(device, kind, sample):
    layer, x = build(kind, sample, device)
    first = layer(x)
    layer(x * 2)
    sample.check(first)


@each_layer
def test_a_layer_lives_with_its_weights_and_copies_them(device, kind, sample):
    x, w, bias = put(device, *sample.arrays)
    layer = kind(w, bias, **sample.options)
    w[...] = 0
    bias[...] = 0
    assert layer.device == nn.Device(device)
    sample.check(layer(x))


@each_layer
def test_a_layer_copies_numpy_weights_and_answers_numpy_with_numpy(kind, sample):
    x, w, bias = (a.copy() for a in sample.arrays)
    layer = kind(w, bias, **sample.options)
    w[...] = bias[...] = 0
    y = layer(x)
    assert type(y) is np.ndarray
    sample.check(y)


@each_layer
def test_to_device_there_and_back(cl, kind, sample):
    layer, x = build(kind, sample, "cpu")
    sample.check(layer(x))
    moved = layer.to_device(cl)
    assert moved.device == nn.Device(cl)
    sample.check(moved(x.to_device(cl)))
    sample.check(moved.to_device("cpu")(x))


@each_layer
def test_a_layer_refuses_input_from_another_device(cl, kind, sample):
    layer, x = build(kind, sample, cl)
    with pytest.raises(ValueError, match="cpu") as caught:
        layer(x.to_device("cpu"))
    assert str(x.device) in str(caught.value)


@each_layer
def test_a_used_layer_refuses_the_wrong_number_of_channels(device, kind, sample):
    layer, x = build(kind, sample, device)
    layer(x)
    with pytest.raises(nn.ShapeError):
        layer(x[..., :3])


@each_layer
def test_a_pickle_restores_a_layer_and_holds_no_kernels(device, kind, sample):
    layer, x = build(kind, sample, device, activation="relu")
    expected = layer(x)
    data = pickle.dumps(layer)
    restored = pickle.loads(data)
    assert type(restored) is kind
    assert restored.device == layer.device
    assert_equal(restored(x), expected, np.float32)
    assert len(data) < sum(a.nbytes for a in sample.arrays[1:]) + 2000
    assert not any(name in data for name in (b"numba", b"pyopencl", b"nnops.cpu", b"nnops.cl"))


@pytest.mark.parametrize(
    ("kind", "exact", "weights"),
    [
        (nn.Conv2d, reference.conv2d, (7, 3, 2, 4)),
        (nn.DepthwiseConv2d, reference.depthwise_conv2d, (1, 3, 2, 8)),
    ],
    ids=["Conv2d", "DepthwiseConv2d"],
)
def test_one_layer_takes_images_of_any_size(device, kind, exact, weights):
    w = small_integers(weights)
    layer = kind(w, stride=2, padding="same", device=device)
    for shape in [(1, 8, 8), (1, 9, 7), (3, 1, 1), (5, 6), (2, 2, 4, 5), (0, 4, 4), (1, 70, 61), (1, 8, 8)]:
        x = small_integers((*shape, 4))
        padding = [reference.named_padding("same", n, k, 2) for n, k in zip(shape[-2:], (3, 2), strict=True)]
        assert_equal(layer(*put(device, x)), exact(x, w, stride=(2, 2), padding=padding), np.float32)


def test_one_linear_layer_takes_any_batch(device):
    w = small_integers((21, 13))
    layer = nn.Linear(w, device=device)
    for batch in [(1,), (), (50,), (2, 3), (0,), (1,)]:
        x = small_integers((*batch, 13))
        assert_equal(layer(*put(device, x)), reference.linear(x, w), np.float32)


def test_one_layer_takes_inputs_of_several_dtypes(device):
    w = normal((11, 3, 3, 7))
    layer = nn.Conv2d(w, device=device)
    for dtype, result in [("float32", "float32"), ("uint8", "float32"), ("float64", "float64")]:
        x = any_values((2, 9, 10, 7), dtype)
        assert_close(layer(*put(device, x)), reference.conv2d(x, w), dtype_on(device, result))


def test_every_keyword_reaches_the_kernel_and_survives_a_pickle(engine):
    device, algorithm = engine
    x, w, bias = small_integers((2, 9, 10, 6)), small_integers((8, 3, 2, 3)), small_integers((8,))
    options = {
        "stride": (2, 1),
        "padding": ((2, 1), (0, 3)),
        "dilation": (1, 2),
        "groups": 2,
        "padding_mode": "reflect",
    }
    layer = nn.Conv2d(
        w.transpose(1, 2, 3, 0),
        bias,
        device=device,
        layout="NCHW",
        weight_layout="HWIO",
        activation=nn.Activation("clip", min=-1, max=2.5),
        algorithm=algorithm,
        precision="strict",
        **options,
    )
    exact = in_layout(np.clip(reference.conv2d(x, w, bias, **options), -1, 2.5), "NCHW")
    for version in (layer, pickle.loads(pickle.dumps(layer))):
        assert_equal(version(*put(device, in_layout(x, "NCHW"))), exact, np.float32)


class Blur(nn.Conv2d):
    def __init__(self, size):
        super().__init__(np.ones((size, size), np.float32))
        self.size = size


def test_a_subclass_pickles_and_moves_with_its_attributes(device):
    layer = pickle.loads(pickle.dumps(Blur(2).to_device(device)))
    assert (type(layer), layer.size) == (Blur, 2)
    assert layer(nn.ones((2, 2), device=device)).tolist() == [[4]]
