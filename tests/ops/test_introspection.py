"""ArraySpec, infer, validate and explain: asking about a call without running it."""

import functools

import numpy as np
import pytest
import reference
from helpers import assert_close, assert_untouched, normal, poisoned, put, run_python
from hypothesis import given, settings
from samples import each_sample
from strategies import batch_shapes, geometries

import nnops as nn


def spec(*shape, dtype=nn.float32, device="cpu"):
    return nn.ArraySpec(shape, dtype, device=device)


def network(x, w, classes, *, stride=1):
    y = nn.conv2d(x, w, stride=stride, padding="same", activation="relu")
    y = nn.max_pool2d(y + y * 0.5, 2)
    y = nn.permute_dims(y[:, ::-1], (0, 3, 1, 2)).mean(axis=(2, 3))
    return nn.softmax(nn.linear(nn.reshape(y, (y.shape[0], -1)), classes))


NETWORK_SHAPES = [(2, 12, 12, 3), (8, 3, 3, 3), (10, 8)]


def test_a_spec_is_a_value(device):
    x = nn.ArraySpec([2, np.int64(3)], np.float32, device=device)
    assert (x.shape, x.dtype, x.device) == ((2, 3), np.dtype("float32"), nn.Device(device))
    assert x == spec(2, 3, device=nn.Device(device))
    assert x != spec(3, 2, device=device)
    assert x != spec(2, 3, dtype=nn.float16, device=device)


def test_a_spec_is_on_the_cpu_by_default(cl):
    assert nn.ArraySpec((2,), nn.float32) == spec(2, device="cpu") != spec(2, device=cl)


def test_a_spec_refuses_a_negative_size():
    with pytest.raises(ValueError, match="-3"):
        spec(2, -3)


@each_sample
def test_every_operator_answers_for_specs_arrays_and_both(device, sample):
    arrays = put(device, *sample.arrays)
    specs = [spec(*a.shape, device=device) for a in arrays]
    for operands in (specs, arrays, specs[:1] + arrays[1:]):
        result = nn.infer(sample.function, *operands, **sample.options)
        assert isinstance(result, nn.ArraySpec)
        assert result == spec(*sample.exact.shape, device=device)
        assert nn.validate(sample.function, *operands, **sample.options)
        assert sample.name in str(nn.explain(sample.function, *operands, **sample.options))


@each_sample
def test_numpy_operands_are_inferred_on_the_cpu(sample):
    assert nn.infer(sample.function, *sample.arrays, **sample.options) == spec(*sample.exact.shape)


@each_sample
@pytest.mark.parametrize("ask", [nn.infer, nn.validate, nn.explain])
def test_asking_does_not_write_to_out(device, sample, ask):
    out = poisoned(sample.exact.shape, np.float32, device)
    assert ask(sample.function, *put(device, *sample.arrays), **sample.options, out=out)
    assert_untouched(out)


@settings(max_examples=50)
@given(geometry=geometries(), batch=batch_shapes)
def test_infer_any_convolution(geometry, batch):
    image, weights = (*batch, *geometry.size, 2), (3, *geometry.kernel, 2)
    exact = reference.conv2d(np.zeros(image), np.zeros(weights), **geometry.explicit)
    assert nn.infer(nn.conv2d, spec(*image), spec(*weights), **geometry.options) == spec(*exact.shape)


def test_infer_promotes_every_pair_of_real_dtypes():
    narrow = [np.dtype(name) for name in ("bool", "int8", "uint8")]
    dtypes = narrow + [np.dtype(code) for code in ("i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8")]
    for x in dtypes:
        for w in dtypes:
            integer = np.int32 if x in narrow and w in narrow else np.int64
            expected = np.promote_types(x, w) if "f" in (x.kind, w.kind) else integer
            assert nn.infer(nn.conv2d, spec(4, 4, 2, dtype=x), spec(3, 1, 1, 2, dtype=w)).dtype == expected


def test_specs_on_two_devices_are_not_valid(cl):
    status = nn.validate(nn.conv2d, spec(1, 8, 8, 3, device=cl), spec(4, 3, 3, 3))
    assert not status
    assert "cpu" in status.reason
    assert str(nn.Device(cl)) in status.reason


def test_explain_a_convolution(engine):
    device, algorithm = engine
    x, w = spec(2, 56, 56, 64, device=device), spec(96, 3, 3, 32, device=device)
    report = nn.explain(nn.conv2d, x, w, stride=2, padding=1, groups=2, algorithm=algorithm)
    outputs, window = 2 * 28 * 28 * 96, 3 * 3 * 32
    assert all(isinstance(count, int) for count in (report.flops, report.bytes, report.workspace))
    assert report.algorithm == algorithm
    assert report.tile
    assert report.flops == 2 * outputs * window
    assert report.bytes >= 4 * (2 * 56 * 56 * 64 + 96 * window + outputs)
    assert report.workspace >= 0
    text = str(report).lower()
    for word in ("conv2d", "stride", algorithm, "tile", "flop", "workspace"):
        assert word in text


def test_explain_names_the_algorithm_that_auto_picks(device):
    x = spec(1, 56, 56, 64, device=device)
    dense = nn.explain(nn.conv2d, x, spec(64, 3, 3, 64, device=device), stride=2)
    assert dense.algorithm in ("indirect", "gemm")
    assert nn.explain(nn.depthwise_conv2d, x, spec(1, 3, 3, 64, device=device)).algorithm == "direct"
    assert nn.explain(nn.conv2d, x, spec(64, 3, 3, 1, device=device), groups=64).algorithm == "direct"


@pytest.mark.parametrize(
    ("image", "weights", "stride"),
    [((1, 224, 224, 3), (64, 7, 7, 3), 2), ((8, 56, 56, 64), (64, 3, 3, 64), 1)],
    ids=["stem", "3x3"],
)
def test_cpu_workspace_stays_under_input_plus_output_plus_a_megabyte_a_thread(image, weights, stride):
    call = nn.conv2d, spec(*image), spec(*weights)
    result = nn.infer(*call, stride=stride, padding="same")
    limit = 4 * (np.prod(image) + np.prod(result.shape)) + 2**20 * nn.get_num_threads()
    assert nn.explain(*call, stride=stride, padding="same").workspace < limit


def test_a_python_function_is_inferred_as_it_runs(device):
    x, w, classes = (normal(shape) / 3 for shape in NETWORK_SHAPES)
    specs = [spec(*shape, device=device) for shape in NETWORK_SHAPES]
    assert nn.infer(network, *specs, stride=2) == spec(2, 10, device=device)
    assert nn.validate(network, *specs, stride=2)
    features = np.maximum(reference.conv2d(x, w, stride=(2, 2), padding=((0, 1), (0, 1))), 0) * 1.5
    exact = reference.softmax(reference.linear(reference.max_pool2d(features, (2, 2)).mean((1, 2)), classes))
    assert_close(network(*put(device, x, w, classes), stride=2), exact, np.float32)


def test_explain_lists_the_steps_of_a_python_function(device):
    x, w = spec(1, 8, 8, 4, device=device), spec(4, 3, 3, 4, device=device)
    one = nn.explain(nn.conv2d, x, w, padding=1)
    two = nn.explain(lambda x, w: nn.conv2d(nn.conv2d(x, w, padding=1), w, padding=1), x, w)
    assert len(two.steps) == 2
    assert two.flops == 2 * one.flops
    text = str(nn.explain(network, *(spec(*shape, device=device) for shape in NETWORK_SHAPES)))
    assert all(name in text for name in ("conv2d", "max_pool2d", "linear", "softmax"))


def test_a_fault_inside_a_python_function_is_reported(device):
    specs = [spec(*shape, device=device) for shape in [*NETWORK_SHAPES[:2], (10, 9)]]
    with pytest.raises(nn.ShapeError, match=r"^linear: ") as caught:
        nn.infer(network, *specs)
    status = nn.validate(network, *specs)
    assert not status
    assert str(caught.value) in status.reason


def test_layers_and_closed_over_arrays(device):
    layer = nn.Conv2d(normal((8, 3, 3, 3)), stride=2, device=device)
    (offset,) = put(device, normal((8,)))
    x, expected = spec(1, 9, 9, 3, device=device), spec(1, 4, 4, 8, device=device)
    assert nn.infer(layer, x) == expected
    assert nn.infer(lambda x: layer(x) + offset * 2, x) == expected
    assert nn.explain(layer, x).flops == 2 * 4 * 4 * 8 * 27
    assert not nn.validate(layer, spec(1, 9, 9, 4, device=device))


def test_a_shape_that_depends_on_data_is_refused():
    with pytest.raises((TypeError, ValueError, nn.UnsupportedError), match=r"data|value"):
        nn.infer(lambda x: x[: int(nn.max(x))], spec(8))


def test_asking_compiles_nothing(device, tmp_path):
    source = """
        import sys
        import nnops as nn

        x = nn.ArraySpec((64, 1024, 1024, 16), nn.float32, device=sys.argv[1])
        w = nn.ArraySpec((16, 3, 3, 16), nn.float32, device=sys.argv[1])
        assert nn.validate(nn.conv2d, x, w) and nn.explain(nn.conv2d, x, w).flops
        print(nn.infer(nn.conv2d, x, w).shape)
    """
    assert run_python(source, device, NNOPS_CACHE_DIR=str(tmp_path)).strip() == "(64, 1022, 1022, 16)"
    assert [path for path in tmp_path.rglob("*") if path.is_file()] == []


def test_a_layer_first_made_while_asking_works_afterwards(device):
    layer = functools.cache(lambda: nn.Conv2d(np.ones((4, 3, 3, 2), np.float32), device=device))
    assert nn.infer(lambda x: layer()(x), spec(3, 3, 2, device=device)).shape == (1, 1, 4)
    assert layer()(nn.ones((3, 3, 2), dtype=nn.float32, device=device)).tolist() == [[[18] * 4]]


def test_an_array_made_while_asking_has_no_values_afterwards(device):
    ones = functools.cache(lambda: nn.ones((3, 3), device=device))
    nn.infer(ones)
    real, stale = nn.ones((3, 3), device=device), ones()
    for call in (
        lambda: stale + real,
        lambda: nn.conv2d(real, stale),
        lambda: nn.Conv2d(real)(stale),
        lambda: nn.relu(real, out=stale),
        lambda: np.asarray(stale),
    ):
        with pytest.raises(nn.UnsupportedError, match="values"):
            call()
