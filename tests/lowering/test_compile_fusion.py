"""Each rewrite happens where it should, and changes no result."""

import numpy as np
import pytest
from helpers import any_values, assert_close, assert_equal, normal, positive, put, traced_memory
from internals import checked_memory, has_tensor_cores, pretending, tensor_cores

import nnops as nn

IMAGE = normal((2, 9, 7, 16))
PLANAR = np.ascontiguousarray(IMAGE.transpose(0, 3, 1, 2))
VECTORS = normal((16,), seed=1), positive((16,)), normal((16,), seed=2), normal((16,), seed=3)


def fused_steps(function, *arrays, bound=None):
    """The compiled function's steps, after a check against the eager result."""
    compiled, wanted = nn.compile(function), function(*arrays)
    for _ in range(2):
        found = compiled(*arrays)
        assert_close(getattr(found, "values", found), getattr(wanted, "values", wanted), wanted.dtype, bound)
    return nn.explain(compiled, *arrays).steps


def operators(function, *arrays, **options):
    return [step.operator for step in fused_steps(function, *arrays, **options)]


def weights(device, *shape, dtype=np.float32):
    return put(device, normal(shape, dtype) / 8)[0]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_residual_block_is_one_kernel(device, dtype):
    w, (x, *statistics) = (
        weights(device, 16, 3, 3, 16, dtype=dtype),
        put(device, *(a.astype(dtype) for a in (IMAGE, *VECTORS))),
    )

    def block(x):
        y = nn.conv2d(nn.pad(x, ((0, 0), (1, 1), (0, 2), (0, 0))), w * 2) + statistics[0]
        return nn.relu(nn.batch_norm(y, *statistics) + x)

    (step,) = fused_steps(block, x)
    assert step.operator == "pad+conv2d+add+batch_norm+relu"
    assert (step.parameters["padding"], str(step.parameters["activation"])) == (
        ((1, 1), (0, 2)),
        "maximum(add(x0, x1), 0.0)",
    )


@pytest.mark.parametrize(("algorithm", "size"), [("gemm", 1), ("indirect", 3), ("winograd", 3)])
@pytest.mark.parametrize("filters", [13, 32])
def test_each_dense_kernel_takes_vectors_and_a_residual(device, algorithm, size, filters):
    w = weights(device, filters, size, size, 16)
    x, slopes, flat = put(device, IMAGE, normal((filters,)), normal((1 + 2 * 9 * 7 * filters,)))

    def function(x, flat):
        y = nn.prelu(nn.conv2d(x, w, padding="same", algorithm=algorithm), slopes)
        return y + flat[1:].reshape(y.shape)

    assert operators(function, x, flat) == ["conv2d+prelu+add"]


def test_other_layers_take_what_they_can(device):
    x, slopes = put(device, IMAGE, VECTORS[0])
    depthwise, square, matrix = (weights(device, *shape) for shape in [(3, 3, 16), (16, 2, 2, 16), (16, 16)])
    statistics = put(device, *VECTORS)
    for function, wanted in [
        (lambda x: nn.prelu(nn.depthwise_conv2d(x, depthwise), slopes), "depthwise_conv2d+prelu"),
        (
            lambda x: nn.relu(nn.batch_norm(nn.conv_transpose2d(x, square, stride=2), *statistics)),
            "conv_transpose2d+batch_norm+relu",
        ),
        (lambda x: nn.relu(x @ matrix + slopes + x), "matmul+add+relu"),
        (lambda x: (y := nn.linear(x, matrix)) * nn.sigmoid(y), "linear+sigmoid+multiply"),
    ]:
        assert operators(function, x) == [wanted]


def test_weights_and_bias_may_be_arguments(device):
    arrays = put(device, IMAGE, normal((16, 3, 3, 16)), VECTORS[0])
    assert operators(lambda x, w, b: nn.relu(nn.conv2d(x, w, padding=1) + b + x), *arrays) == [
        "conv2d+add+relu"
    ]


@pytest.mark.parametrize("gain", [0.0, np.inf, np.nan, 1e-41, 1e38])
def test_a_gain_that_the_weights_could_not_hold_is_applied_afterwards(gain):
    w = np.full((8, 1, 1, 16), 1e20 if gain < 1 else 1e-20 * 16, np.float32)
    x, gains = abs(IMAGE) * np.float32(1e10 if gain < 1 else 1), np.full(8, gain, np.float32)
    (step,) = fused_steps(lambda x: nn.conv2d(x, w) * gains, nn.asarray(x))
    assert step.parameters["activation"] is not None


def test_a_value_that_is_used_twice_or_returned_is_kept(device):
    w, (x,) = weights(device, 16, 1, 1, 16), put(device, IMAGE)
    first, *others = operators(lambda x: nn.conv2d(nn.relu(y := nn.conv2d(x, w)), w) + y, x)
    takes_prologues = device == "cpu" or has_tensor_cores(device)
    assert (first, others) == ("conv2d", ["relu, conv2d+add"] if takes_prologues else ["relu", "conv2d+add"])


def test_a_chain_of_maps_is_one_kernel(device):
    def chain(x, row):
        y = nn.square(x * row + 1).transpose(0, 2, 1, 3)[:, ::2]
        return nn.where(y >= 2, nn.tanh(y), nn.clip(y, 0.5, 1)) - row

    assert len(fused_steps(chain, *put(device, IMAGE, VECTORS[0]))) == 1


def test_a_long_chain_with_shared_terms_is_cut_before_it_explodes():
    def chain(x):
        for _ in range(250):
            x = (x + x) * 0.5
        return x

    assert 1 < len(fused_steps(chain, nn.asarray(IMAGE))) < 12


def test_changes_of_layout_cancel(device):
    w = weights(device, 16, 3, 3, 16)

    def layer(x):
        return nn.conv2d(x.transpose(0, 2, 3, 1).copy(), w, padding=1).transpose(0, 3, 1, 2).copy()

    steps = fused_steps(
        lambda x: nn.max_pool2d(layer(nn.relu(layer(x))).transpose(0, 2, 3, 1), 2), *put(device, PLANAR)
    )
    assert [step.operator for step in steps] == ["conv2d+relu", "conv2d", "max_pool2d"]


def test_a_channels_first_network_runs_with_channels_last(device):
    w, last = weights(device, 16, 16, 3, 3), weights(device, 5, 32, 1, 1)

    def network(x):
        y = nn.conv2d(x, w, padding=1, layout="NCHW")
        z = nn.resize_image(nn.max_pool2d(y, 2, layout="NCHW"), (9, 7), layout="NCHW")
        z = nn.relu(nn.conv2d(z, w, padding=1, layout="NCHW") + y)
        return nn.conv2d(nn.concat([y, z], axis=1), last, layout="NCHW")

    steps = fused_steps(network, *put(device, PLANAR))
    assert [step.operator for step in steps] == [
        "conv2d",
        "max_pool2d",
        "resize_image",
        "conv2d+add+relu",
        *["concat"] * (device != "cpu"),  # of the part that the pooling reads
        "conv2d",
    ]
    assert (steps[0].result, steps[-1].result) == ("float32[2, 9, 7, 16]", "float32[2, 5, 9, 7]")


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize("is_quantized", [False, True])
def test_space_to_batch_and_back_is_a_dilation(device, layout, is_quantized):
    x, w, options = IMAGE if layout == "NHWC" else PLANAR, normal((8, 3, 3, 16)), {}
    x, w = put(device, *(any_values(a.shape, np.int8) if is_quantized else a for a in (x, w)))
    if is_quantized:
        x, w = nn.QuantizedArray(x, nn.Quantization(0.1, 5)), nn.QuantizedArray(w, nn.Quantization(0.01))
        options = dict(out_quant=nn.Quantization(1.0, -3))

    def function(x):
        y = nn.space_to_batch_nd(x, (2, 3), ((2, 3), (3, 5)), layout=layout)
        y = nn.conv2d(y, w, layout=layout, weight_layout="OHWI", **options)
        return nn.batch_to_space_nd(
            y if is_quantized else nn.relu(y), (2, 3), ((0, 1), (0, 2)), layout=layout
        )

    (step,) = fused_steps(function, x)
    assert (step.parameters["dilation"], step.parameters["padding"]) == ((2, 3), ((2, 2), (3, 3)))


def test_one_dimension_dilates_too():
    w = normal((8, 3, 16))
    (step,) = fused_steps(
        lambda x: nn.batch_to_space_nd(nn.conv1d(nn.space_to_batch_nd(x, (3,)), w), (3,)),
        nn.asarray(IMAGE[:, :, 0]),
    )
    assert step.parameters["dilation"] == (3,)


def test_constants_are_folded_and_dead_steps_dropped(device):
    (w,) = put(device, VECTORS[1])
    assert operators(lambda x: (nn.exp(x), x * nn.cumulative_sum(nn.sqrt(w)))[1], *put(device, IMAGE)) == [
        "multiply"
    ]


def test_buffers_are_reused_by_lifetime_and_weights_held_once():
    w, x = normal((256, 1, 1, 256)) / 16, nn.asarray(normal((1, 32, 32, 256)))

    def deep(x):
        for _ in range(20):
            x = nn.conv2d(x, w)
        return x

    compiled, wanted = nn.compile(deep), nn.compile(deep)(x)
    with traced_memory() as used:
        results = [compiled(x), compiled(x[:, :2])]
        held = used()[0]
    assert held < 4 * x.nbytes + w.nbytes
    assert_equal(results[0], wanted)


@pytest.mark.parametrize(("algorithm", "size"), [("gemm", 1), ("indirect", 3), ("winograd", 3)])
def test_channels_of_zeros_are_not_written_out_for_a_residual(device, algorithm, size):
    w = weights(device, 21, size, size, 16)

    def function(x):
        padded = nn.pad(x, ((0, 0), (0, 0), (0, 0), (0, 5)))
        return nn.relu(nn.conv2d(x, w, padding="same", algorithm=algorithm) + padded)

    assert operators(function, *put(device, IMAGE)) == ["conv2d+add+relu"]


def test_a_depthwise_layer_with_one_tap_is_a_scale(device):
    w, scale, (x, bias) = (
        weights(device, 16, 1, 1, 16),
        weights(device, 1, 1, 16),
        put(device, IMAGE, VECTORS[0]),
    )
    steps = operators(lambda x: nn.depthwise_conv2d(nn.conv2d(x, w), scale, bias, activation="relu"), x)
    assert steps == ["conv2d+depthwise_conv2d"]


@pytest.mark.parametrize("target", ["avx2", "avx512"])
@pytest.mark.parametrize("seed", range(12))
def test_depthwise_and_pointwise_layers_run_together(target, seed):
    rng = np.random.default_rng(seed)
    rows, columns, wide = rng.integers(70, 100), rng.integers(40, 200), rng.choice([40, 44])
    size, stride, dilation = [(3, 1, 1), (3, 2, 1), (2, 3, 1), (2, 1, 3)][seed % 4]
    first, taps, last = (
        weights("cpu", *shape) for shape in [(wide, 1, 1, 20), (size, size, wide), (20, 1, 1, wide)]
    )
    padding = "same" if seed < 8 else rng.integers(0, 9, (2, 2))
    expands, slopes = seed % 3 > 0, normal((20,))

    def block(x):
        y = nn.conv2d(x, first) if expands else x
        y = nn.conv2d(nn.depthwise_conv2d(y, taps, stride=stride, dilation=dilation, padding=padding), last)
        return nn.prelu(y + x, slopes) if y.shape == x.shape else y

    x = nn.asarray(normal((1 + seed % 2, rows, columns, 20 if expands else wide)))
    with pretending(target), checked_memory():
        (step,) = fused_steps(block, x)
    assert (step.algorithm, step.parameters["layers"]) == ("bands", 2 + expands)
    if target == "avx2":
        with pretending(target):
            fused_steps(block, x)


@pytest.mark.parametrize(("dtype", "filters"), [(np.float16, 24), (np.float16, 21), (np.float32, 24)])
def test_tensor_cores_add_a_residual_first_or_last(cl, dtype, filters, monkeypatch):
    w = weights(cl, filters, 1, 1, 16, dtype=dtype)
    x, residual = put(cl, IMAGE.astype(dtype), normal((2, 9, 7, filters), dtype))
    x[0, 3, 3, 1] = residual[1, 2, 2, 5] = np.inf

    def function(x, residual):
        y = nn.relu(nn.conv2d(x, w, algorithm="gemm") + residual * 2)
        return nn.relu(nn.conv2d(x, w, algorithm="gemm")) + y

    with tensor_cores(cl):
        assert all("mma" in step.tile for step in fused_steps(function, x, residual)[1:])


def test_equal_quantized_weights_keep_their_own_clamps(device):
    x, w = (nn.quantize(a, nn.Quantization(0.05)) for a in put(device, IMAGE, normal((16, 3, 3, 16))))

    def both(x):
        layers = (nn.conv2d(x, w, out_quant=x.quant, activation=name) for name in ("relu", None))
        return nn.stack([y.values for y in layers])

    fused_steps(both, x)


def test_a_kernel_that_the_channels_share_is_not_scaled(device):
    x, kernel, gains = put(device, IMAGE, normal((3, 3, 1)), VECTORS[0])
    (step,) = fused_steps(lambda x: nn.depthwise_conv2d(x, nn.broadcast_to(kernel, (3, 3, 16))) * gains, x)
    assert step.parameters["activation"] is not None


@pytest.mark.parametrize(("size", "gain"), [(300, 200), (1e-3, 1 / 255)])
def test_halves_are_not_scaled_out_of_their_range(size, gain):
    w, x = np.float16(normal((16, 1, 1, 16)) * size), nn.asarray(np.float16(IMAGE / size))
    (step,) = fused_steps(lambda x: nn.conv2d(x, w) * gain, x)
    assert step.parameters["activation"] is not None


def test_adding_a_row_leaves_constant_weights_packed(device):
    w, (x,) = weights(device, 16, 16), put(device, IMAGE[0, 0, :1])
    (step,) = fused_steps(lambda x: nn.linear(x, w) + x, x)
    assert str(step.parameters["activation"]) == "add(x0, x1)"


def test_a_batch_of_products_stays_off_blas():
    a, b = put("cpu", normal((2, 3, 17, 16)), normal((3, 16, 16)))
    assert [step.algorithm for step in fused_steps(lambda a, b: a @ b.mT, a, b)] == ["panels"]
