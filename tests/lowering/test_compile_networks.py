"""The blocks of real networks lose their copies and their passes, and change no result."""

import numpy as np
import pytest
from helpers import assert_close, assert_equal, normal, positive, put, small_integers
from internals import checked_memory, tensor_cores

import nnops as nn

both_layouts = pytest.mark.parametrize("layout", ["NHWC", "NCHW"])


class Layers:
    """Seeded layers for images in one layout."""

    def __init__(self, layout, device="cpu"):
        self.layout, self.device, self.axis = layout, device, 3 if layout == "NHWC" else 1

    def image(self, channels=16, size=(9, 7)):
        x = normal((2, *size, channels))
        return put(self.device, np.ascontiguousarray(np.moveaxis(x, 3, self.axis)))[0]

    def conv(self, x, filters=16, size=1, activation="relu", **options):
        channels = x.shape[self.axis]
        w, bias = put(self.device, normal((filters, size, size, channels)) / 8, normal((filters,)))
        options |= dict(padding="same", activation=activation, layout=self.layout, weight_layout="OHWI")
        return nn.conv2d(x, w, bias, **options)

    def norm(self, x):
        n = x.shape[self.axis]
        return nn.relu(nn.batch_norm(x, *put(self.device, normal((n,)), positive((n,))), layout=self.layout))

    def concat(self, *parts):
        return nn.concat(parts, axis=self.axis)

    def channels(self, x, start, stop):
        return x[(slice(None),) * self.axis + (slice(start, stop),)]

    def steps(self, function, x=None):
        """Those between a first layer and a last one, after a check against the eager result."""

        def network(x):
            return self.conv(function(self.conv(x)), size=3, algorithm="indirect")

        x = self.image() if x is None else x
        compiled, wanted = nn.compile(network), network(x)
        for _ in range(2):  # the second call is replayed
            assert_close(compiled(x), wanted, np.float32)
        return nn.explain(compiled, x).steps[1:-1]

    def operators(self, function, x=None):
        return [step.operator for step in self.steps(function, x)]


def dense_block(layers, is_nested=False):
    def block(x):
        parts = [x]
        for _ in range(4):
            whole = layers.concat(*parts)
            parts = [*([whole] if is_nested else parts), layers.conv(layers.norm(whole))]
        return layers.concat(*parts)

    return block


@both_layouts
@pytest.mark.parametrize("is_nested", [False, True])
def test_a_dense_block_is_one_step_for_each_layer(layout, is_nested):
    layers = Layers(layout)
    assert layers.operators(dense_block(layers, is_nested)) == ["batch_norm+relu, conv2d"] * 4


def test_opencl_copies_no_part_of_a_dense_block(cl):
    layers = Layers("NCHW", cl)
    assert layers.operators(dense_block(layers)) == ["batch_norm+relu", "conv2d"] * 4


@pytest.mark.parametrize("first", [10, 11])
def test_opencl_writes_slices_however_they_are_aligned(cl, first):
    layers = Layers("NHWC", cl)

    def block(x):
        third = x + layers.conv(x)
        return layers.concat(layers.conv(x, first), x, third, layers.conv(third, first))

    assert layers.operators(block) == ["conv2d+add", "conv2d", "conv2d"]


def test_tensor_cores_write_slices_and_add_them(cl):
    x, w = put(cl, small_integers((1, 6, 6, 16), np.float16), np.sign(normal((16, 1, 1, 16), np.float16)))

    def block(x):
        first = x + nn.conv2d(x, w, algorithm="gemm")
        return nn.concat([first, first + nn.conv2d(first, w, algorithm="gemm")], axis=3)

    with tensor_cores(cl), pytest.MonkeyPatch.context() as patch:
        patch.setattr("nnops.cl.convolution.gemm._cost", lambda *arguments: np.inf)
        backend = nn.Device(cl)._backend
        patch.setattr(backend, "algorithms", type(backend)(backend.context).algorithms)
        compiled = nn.compile(block)
        assert ["mma" in step.tile for step in nn.explain(compiled, x).steps] == [True, True]
        values, weights = np.asarray(x, float), np.asarray(w, float)[:, 0, 0].T
        first = values + values @ weights
        assert_equal(compiled(x), np.concatenate([first, first + first @ weights], 3))


@both_layouts
@pytest.mark.parametrize("filters", [13, 16])
def test_every_kernel_writes_and_reads_a_slice(layout, filters):
    layers = Layers(layout)

    def branches(x):
        x = layers.conv(x, filters)
        up = nn.conv_transpose2d(
            x, normal((16, 2, 2, filters)), stride=2, layout=layout, weight_layout="OHWI"
        )
        low = nn.max_pool2d(up, 2, stride=3, layout=layout)
        size = x.shape[1:3] if layout == "NHWC" else x.shape[2:]
        parts = [x, *(layers.conv(x, filters, 3, algorithm=name) for name in ("winograd", "indirect"))]
        parts += [nn.depthwise_conv2d(parts[1], normal((3, 3, filters)), padding=1, layout=layout)]
        parts += [nn.max_pool2d(parts[2], 3, stride=1, padding=1, layout=layout), parts[3] * parts[2]]
        parts += [
            nn.resize_image(low, size, method=method, layout=layout) for method in ("nearest", "bilinear")
        ]
        parts += [nn.conv_transpose2d(x, normal((16, 1, 1, filters)), layout=layout, weight_layout="OHWI")]
        return layers.concat(*parts)

    with checked_memory():
        assert not {"concat", "transpose"} & {*layers.operators(branches)}


@both_layouts
def test_a_split_is_a_view_and_may_be_a_residual(layout):
    layers = Layers(layout)

    def block(x):
        both = layers.conv(x, 32)
        second = layers.channels(both, 16, 32)
        third = second + layers.conv(second)
        return layers.concat(layers.channels(both, 0, 16), second, third, third + layers.conv(third, size=3))

    assert layers.operators(block) == ["conv2d", "conv2d+add", "conv2d+add"]


@both_layouts
def test_a_shuffle_keeps_the_channels_last(layout):
    layers = Layers(layout)

    def unit(x):
        return nn.channel_shuffle(layers.concat(x, layers.conv(x)), 2, layout=layout)

    assert layers.operators(lambda x: unit(x) * 2) == ["conv2d", "channel_shuffle", "multiply"]


def test_a_permutation_of_channels_goes_into_the_weights(device):
    layers = Layers("NHWC", device)
    taps, bias = put(device, normal((3, 3, 16)), normal((16,)))

    def shuffled(x):
        return nn.channel_shuffle(x, 4)

    def siblings(x):
        first, second, third = (layers.conv(nn.channel_shuffle(x, groups)) for groups in (2, 4, 4))
        return first * second * third

    assert layers.operators(shuffled) == []
    assert "channel_shuffle" not in layers.operators(siblings)
    assert layers.operators(lambda x: nn.depthwise_conv2d(shuffled(x), taps, bias, padding=1) * bias) == [
        "depthwise_conv2d+multiply"
    ]


def test_permutations_on_both_sides_of_depthwise_layers_add_up(device):
    layers = Layers("NHWC", device)
    taps, bias = put(device, normal((3, 3, 16)), normal((16,)))

    def chain(x):
        for groups in 2, 4:
            x = nn.depthwise_conv2d(nn.channel_shuffle(x, groups), taps, bias, padding=1)
        return nn.channel_shuffle(x, 4)

    assert layers.operators(chain) == ["depthwise_conv2d"] * 2


@both_layouts
def test_shuffled_halves_are_gathered_as_they_are_loaded(layout):
    layers = Layers(layout)

    def stage(x):
        x = layers.conv(x, 44)
        for _ in range(3):
            new = layers.conv(layers.channels(x, 22, 44), 22)
            x = nn.channel_shuffle(layers.concat(layers.channels(x, 0, 22), new), 2, layout=layout)
        return x

    with checked_memory():
        assert [step.algorithm for step in layers.steps(stage)] == ["gemm"] * 4 + ["runs"]
    assert [step.algorithm for step in layers.steps(lambda x: layers.conv(stage(x)))] == ["gemm"] * 5


@pytest.mark.parametrize("shift", [0, 2])
def test_rolls_and_windows_are_no_steps_of_their_own(shift):
    first, second = nn.Linear(normal((16, 16))), nn.Linear(normal((16, 16), seed=1))

    def block(x):
        windows = nn.roll(x, (-shift, -shift), (1, 2)).reshape(2, 2, 4, 3, 4, 16).transpose(0, 1, 3, 2, 4, 5)
        mixed = second(nn.softmax(first(windows.reshape(12, 16, 16)), axis=1))
        image = mixed.reshape(2, 2, 3, 4, 4, 16).transpose(0, 1, 3, 2, 4, 5).reshape(x.shape)
        return x + nn.roll(image, (shift, shift), (1, 2))

    layers = Layers("NHWC")
    with checked_memory():
        operators = layers.operators(block, layers.image(size=(8, 12)))
    assert [operator.split(", ")[-1] for operator in operators] == ["Linear", "softmax", "Linear+add"]


def test_a_part_that_changes_later_is_copied():
    layers = Layers("NHWC")

    def block(x):
        both = layers.concat(x, layers.conv(x))
        x[:, 0] += 1
        return layers.concat(both, x)

    assert "concat" in layers.operators(block)


@both_layouts
@pytest.mark.parametrize(
    ("size", "channels", "filters"), [((9, 7), 19, 16), ((3, 5), 1100, 96), ((40, 30), 16, 32)]
)
def test_excitation_scales_the_input_as_it_is_loaded(layout, size, channels, filters):
    layers = Layers(layout)

    def block(x):
        x = layers.conv(x, channels)
        gate = layers.conv(nn.global_avg_pool(x, keepdims=True, layout=layout), channels)
        return layers.conv(x * gate, filters)

    assert layers.operators(block, layers.image(size=size))[-1] == "multiply, conv2d"
    with checked_memory():
        layers.steps(block, layers.image(size=size))


@both_layouts
def test_a_pointwise_layer_takes_the_smaller_side_of_a_resampling(layout):
    layers = Layers(layout)

    def pooled(activation=None, **options):
        return lambda x: nn.avg_pool2d(layers.conv(x, 32, activation=activation), 2, layout=layout, **options)

    def resized(method, activation):
        return lambda x: layers.conv(
            nn.resize_image(x, scale=2, method=method, layout=layout), 32, 1, activation
        )

    assert layers.operators(pooled()) == ["avg_pool2d", "conv2d"]
    assert layers.operators(pooled("relu")) == ["conv2d", "avg_pool2d"]
    assert layers.operators(pooled(padding=1, count_include_pad=True)) == ["conv2d", "avg_pool2d"]
    assert layers.operators(resized("bilinear", None)) == ["conv2d", "resize_image"]
    assert layers.operators(resized("nearest", "relu")) == ["conv2d", "resize_image"]
    assert layers.operators(resized("bilinear", "relu")) == ["resize_image", "conv2d"]


@both_layouts
@pytest.mark.parametrize("pool", [nn.avg_pool2d, nn.max_pool2d])
def test_a_small_pooling_takes_over_the_map_before_it(layout, pool):
    layers = Layers(layout)

    def transition(**options):
        def block(x):
            x = pool(layers.norm(layers.concat(x, layers.conv(x))), 2, layout=layout, **options)
            return layers.concat(x, layers.conv(x))

        return block

    assert layers.operators(transition())[1:] == [f"batch_norm+relu+{pool.__name__}", "conv2d"]
    for options in (dict(stride=1), dict(ceil_mode=True), dict(padding=1)):
        assert layers.operators(transition(**options))[1:] == ["batch_norm+relu", pool.__name__, "conv2d"]


def test_normalisations_keep_the_channels_last(device):
    layers = Layers("NCHW", device)
    scale, bias, by_group = put(device, normal((16,)), normal((16,), seed=1), normal((4,)))

    def block(x):
        y = nn.group_norm(x, 4, scale, bias, layout="NCHW")
        # A group norm, as PyTorch exports it.
        y = nn.instance_norm(y.reshape(2, 4, -1), by_group, layout="NCHW").reshape(x.shape)
        return nn.softmax(y, 1)

    assert layers.operators(block) == ["group_norm", "instance_norm", "softmax"]


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_a_gather_checks_its_own_indices(dtype):
    def look_up(x, rows, columns):
        # Copies, so that the gathers touch no argument, and are recorded.
        x, rows, columns = x * 2, rows + 0, columns + 0
        return x[rows] + 1, x[::-1].T[:, rows] + 1, x[rows[:, None], columns] + 1, x[rows, [0, 1, 2]] + 1

    x, compiled = normal((5, 40)), nn.compile(look_up)
    rows, columns = np.array([4, -5, 2], dtype), np.array([39, 0, -1, 7], dtype)
    steps = nn.explain(compiled, x, rows, columns).steps
    assert sum(step.algorithm == "rows" for step in steps) == 4
    assert all(step.parameters.get("routine") != "check" for step in steps)
    for _ in range(3):
        for found, wanted in zip(compiled(x, rows, columns), look_up(x, rows, columns), strict=True):
            assert_equal(found, wanted)
        with pytest.raises(IndexError, match="index 40 is out of range for axis 1, of size 40"):
            compiled(x, rows, columns + 1)
        with pytest.raises(IndexError, match="index -6 is out of range for axis 0, of size 5"):
            compiled(x, rows - 1, columns)


def test_parts_in_common_leave_the_rest_of_an_argument_alone():
    def fill(u, v, a, b, c):
        u[0:1], u[1:2] = a, b
        v[0:1], v[1:2], v[2:3] = a, b, c

    u, v, parts = normal((4, 9)), normal((4, 9), seed=1), normal((3, 1, 9))
    target = nn.asarray(v.copy())
    nn.compile(fill)(nn.asarray(u.copy()), target, *(part.copy() for part in parts))
    assert_equal(target, np.concatenate([*parts, v[3:]]))


def test_neighbouring_copies_that_overlap_keep_their_order():
    def fill(x, y):
        y[:6].reshape(3, 2)[...] = x[:, :2]
        y[2:].reshape(3, 2)[...] = x[:, 2:]
        return y

    x = normal((3, 4))
    assert_equal(nn.compile(fill)(x, nn.zeros(8, dtype=x.dtype)), fill(x, np.zeros(8, x.dtype)))
