"""What a TFLite file can hold beside operators, and files that are unsupported or damaged."""

import contextlib
import pickle

import numpy as np
import pytest
from helpers import assert_equal, normal, traced_memory
from tflite_cases import MATRIX, X, fused, lstm_weights, weights, window
from tflite_writer import (
    RELU6,
    SAME,
    SIGN_BIT,
    TANH,
    Model,
    assert_matches,
    check,
    given,
    litert,
    load,
    one,
    options,
    result,
    schema,
    state,
    stored,
    table,
)  # fmt: skip

import nnops as nn

PLAIN_LSTM = fused("UnidirectionalSequenceLSTM", TANH)


def small_network():
    """Float16 weights, and a reshape whose sizes are worked out from a symbolic batch."""
    model, whole = Model(), lambda *shape: result(np.int32, shape=shape)
    x = given(X[:1], name="image", shapeSignature=[-1, 7, 6, 8])
    w = model.add("DEQUANTIZE", [stored(normal((16, 3, 2, 8), np.float16))])
    y = model.add("CONV_2D", [x, w, weights(16)], None, window("Conv2D", SAME, (2, 1), RELU6))
    shape = model.add("SHAPE", [y], whole(4), options("Shape", out_type=schema.TensorType.INT32))
    batch = model.add(
        "STRIDED_SLICE", [shape, [0], [1], [1]], whole(), options("StridedSlice", shrink_axis_mask=1)
    )
    sizes = model.add(
        "PACK", [model.add("MUL", [batch, 4], whole()), -1], whole(2), options("Pack", values_count=2)
    )
    model.add("RESHAPE", [y, sizes], result(shape=(4, 96), name="rows", shapeSignature=[-1, 96]))
    return model


def test_a_symbolic_batch(device, tmp_path):
    data = bytes(small_network())
    model = load(data, tmp_path, device)
    assert model.inputs == {"image": nn.ArraySpec((None, 7, 6, 8), device=device)}
    assert model.outputs == {"rows": nn.ArraySpec((None, 96), device=device)}
    for batch in (2, 1, 5):
        x = normal((batch, 7, 6, 8))
        assert_matches(model(image=x), litert(data, [x]))
    assert nn.infer(model, nn.ArraySpec((3, 7, 6, 8), device=device)).shape == (12, 96)


def test_a_symbolic_image_size_need_not_fit_as_declared(tmp_path):
    x = given(X[:1, :1, :1], shapeSignature=[1, -1, -1, 8])
    y = result(shape=(1, 1, 1, 16), shapeSignature=[1, -1, -1, 16])
    data = bytes(
        one("CONV_2D", [x, weights(16, 3, 2, 8), weights(16)], y, window("Conv2D", 1, (1, 1), RELU6))
    )
    model = load(data, tmp_path)
    assert_matches(model(X[:1]), litert(data, [X[:1]]))
    with pytest.raises(nn.ShapeError, match="CONV_2D node"):
        model(X[:1, :2])


def test_a_shape_may_depend_on_data(tmp_path):
    network = small_network()
    y = network.tensors[network.graph.operators[1].outputs[0]]
    rows = network.add(
        "WHERE", [network.add("GREATER", [y, stored(np.float32(3))], result(np.bool))], result(np.int64)
    )
    network.add("GATHER_ND", [y, rows])
    network.add("RESHAPE", [y, network.tensors[network.graph.operators[2].outputs[0]]])
    model = network.load(tmp_path)
    for x in (X, -X, X[:1]):
        assert_matches(model(x), litert(bytes(network), [x]))


def test_what_comes_before_such_a_shape_is_still_fused(tmp_path):
    network = Model()
    y = network.add("CONV_2D", [X, weights(16, 3, 2, 8), weights(16)], None, window("Conv2D", SAME, (2, 1)))
    network.add("WHERE", [network.add("RELU6", [y])], result(np.int64))
    model = network.load(tmp_path)
    with nn.profile() as profile:
        model(X)
    assert "conv2d+relu6" in [event.operator for event in profile.events]


def test_weights_are_uploaded_once(cl, tmp_path):
    model, x = small_network().load(tmp_path, cl), nn.asarray(X, device=cl)
    model(x)
    with nn.profile() as profile:
        model(x)
    assert profile.events
    assert not [event for event in profile.events if event.kernel in ("upload", "download")]


def test_a_model_pickles(tmp_path):
    model = small_network().load(tmp_path)
    assert_equal(pickle.loads(pickle.dumps(model))(X), model(X))


def test_quantized_inputs_and_outputs_are_plain_integers(tmp_path):
    x = np.arange(-8, 8, dtype=np.int8)
    model = one("RELU", [given(x, 0.5, -3)], result(np.int8, 0.25, 4)).load(tmp_path)
    (source,), (target,) = model.inputs.values(), model.outputs.values()
    assert (source.quant, target.quant) == (nn.Quantization(0.5, -3), nn.Quantization(0.25, 4))
    assert type(model(x)) is np.ndarray
    for argument in (x, nn.QuantizedArray(x, source.quant)):
        assert_equal(model(argument), np.maximum(x + 3, 0) * 2 + 4, np.int8)


def test_int4_weights_and_a_filter_of_zeros(tmp_path):
    w = np.random.default_rng(0).integers(-8, 8, (3, 8), np.int8) * np.array([[1], [0], [1]], np.int8)
    packed = w.ravel()[::2] & 15 | w.ravel()[1::2] << 4
    kernel = stored(packed, [0.5, 0, 0.25], type=schema.TensorType.INT4, shape=[3, 8])
    model = one("FULLY_CONNECTED", [MATRIX, kernel, None]).load(tmp_path)
    assert_matches(model(MATRIX), [MATRIX @ (w.T * np.float32([0.5, 0, 0.25]))])


def test_an_output_may_be_an_input_a_constant_or_listed_twice(tmp_path):
    network = one("MUL", [given(MATRIX, name=""), stored(MATRIX, name="")])
    network.graph.outputs = [0, 1, 2, 2]
    model = network.load(tmp_path)
    assert len(model.outputs) == 4
    for _ in range(2):
        results = model(MATRIX)
        assert_matches(results, [MATRIX, MATRIX, MATRIX**2, MATRIX**2])
        results[1][...] = 0


def test_a_recurrent_state_does_not_outlive_a_call(tmp_path):
    inputs = [X[0], *lstm_weights(), state(7, 5), state(7, 5)]
    network = one("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, None, PLAIN_LSTM)
    model = network.load(tmp_path)
    assert_equal(model(X[0]), model(X[0]))


def with_outside_weights(offset, size):
    network = one("MUL", [MATRIX, stored(MATRIX)])
    network.root.buffers[1] = table("Buffer", offset=offset, size=size)
    return bytes(network).ljust(4096, b"\0") + (2 * MATRIX).tobytes()


def test_weights_may_follow_the_flatbuffer(tmp_path):
    assert_matches(load(with_outside_weights(4096, MATRIX.nbytes), tmp_path)(MATRIX), [2 * MATRIX**2])


def axis(dense=0, segments=None, indices=None, kind="Int32Vector"):
    if segments is None:
        return table("DimensionMetadata", denseSize=dense)
    code = getattr(schema.SparseIndexVector, kind)
    segments, indices = table(kind, values=segments), table(kind, values=indices)
    lists = dict(arraySegments=segments, arraySegmentsType=code, arrayIndices=indices, arrayIndicesType=code)
    return table("DimensionMetadata", format=schema.DimensionType.SPARSE_CSR, **lists)


def sparse(count, shape, order, blocked, *axes):
    layout = table("SparsityParameters", traversalOrder=order, blockMap=blocked, dimMetadata=list(axes))
    model = Model()
    w = model.add("DENSIFY", [stored(normal((count,)), shape=shape, sparsity=layout)])
    model.add("MUL", [np.ones(1, np.float32), w])
    return model


@pytest.mark.parametrize(
    "layout",
    [
        (3, [3, 4], [0, 1], [], axis(3), axis(0, [0, 2, 2, 3], [0, 3, 1], "Uint8Vector")),
        (3, [3, 4], [0, 1], [], axis(0, [0, 2], [0, 2], "Uint16Vector"), axis(0, [0, 1, 3], [2, 0, 3])),
        (12, [4, 6], [0, 1, 2, 3], [0, 1], axis(2), axis(0, [0, 1, 2], [1, 0]), axis(2), axis(3)),
        (8, [2, 8], [0, 1, 2], [1], axis(2), axis(0, [0, 1, 2], [1, 0]), axis(4)),
        (3, [3, 3], [1, 0], [], axis(3), axis(0, [0, 2, 2, 3], [0, 2, 1])),
    ],
)
def test_sparse_weights(layout, tmp_path):
    (dense,) = check(sparse(*layout), tmp_path, bound=0)
    assert np.count_nonzero(dense) == layout[0]


def test_everything_unsupported_is_listed_at_once(tmp_path):
    model = Model()
    y = model.add("LSH_PROJECTION", [X], result(shape=X.shape))
    y = model.add("Frobnicate", [y], result(shape=X.shape))
    y = model.add("ADD", [y, y], result(shape=X.shape), fused("Add", SIGN_BIT))
    y = model.add("CONCATENATION", [y], result(shape=X.shape), fused("Concatenation", RELU6))
    model.add("FULLY_CONNECTED", [y, weights(16, 8)], None, options("FullyConnected", weights_format=1))
    model.add("FAKE_QUANT", [y], None, options("FakeQuant", max=1.0, num_bits=8, narrow_range=True))
    model.add(
        "RESIZE_BILINEAR", [y, [2, 2]], None, options("ResizeBilinear", align_corners=1, half_pixel_centers=1)
    )
    model.add("ABS", [given(X, type=schema.TensorType.STRING)])
    model.add("ABS", [y], result(np.int32))
    model.add("ABS", [y], result(np.int8, 1.0))
    model.graph.tensors[-1].quantization.detailsType = schema.QuantizationDetails.CustomQuantization
    model.add("MUL", [y, y], result(np.float32, newerField=1))
    model.add("FULLY_CONNECTED", [y, weights(2, 8), [1, 2]])
    parts = lstm_weights()
    parts[9] = weights(5)
    model.add(
        "UNIDIRECTIONAL_SEQUENCE_LSTM", [X[0], *parts, state(7, 5), state(7, 5)], None,
        PLAIN_LSTM,
    )  # fmt: skip
    with pytest.raises(nn.UnsupportedError) as caught:
        model.load(tmp_path)
    for feature in (
        *(
            "LSH_PROJECTION",
            "'Frobnicate'",
            "ADD with activation SIGN_BIT",
            "CONCATENATION with activation RELU6",
        ),
        *("SHUFFLED4x16INT8", "narrow_range", "both align_corners", "STRING", "ABS with a result of int32"),
        *("blockwise", "fields that the `tflite` package doesn't know", "peepholes", "a bias of int32"),
    ):
        assert feature in str(caught.value)


def test_names_are_only_data(tmp_path):
    name = "x'); raise SystemExit #\n*/ \x1b[2J"
    model = one("MUL", [given(MATRIX, name=name), stored(MATRIX, name=name)], result(name=name)).load(
        tmp_path
    )
    assert list(model.inputs) == list(model.outputs) == [name]
    assert_equal(model({name: MATRIX}), MATRIX**2)
    (step,) = nn.explain(model, MATRIX).steps
    assert "SystemExit" not in step.parameters["expression"]
    assert "SystemExit" in step.parameters["nodes"]
    assert step.parameters["nodes"].isprintable()
    with pytest.raises(nn.UnsupportedError) as caught:
        one(name, [MATRIX]).load(tmp_path)
    assert str(caught.value).isprintable()


@contextlib.contextmanager
def little_memory():
    with traced_memory() as used:
        yield
        assert used()[1] < 50e6


def changed(path, value):
    """The small network, with one field set."""
    model = small_network()
    *parents, last = path.split(".")
    target = model.root if parents[:1] == ["root"] or not parents else model.graph
    for part in parents:
        target = (
            target
            if part in ("root", "graph")
            else target[int(part)]
            if part.isdigit()
            else getattr(target, part)
        )
    setattr(target, last, value)
    return model


def huge_vector():
    data = bytes(one("MUL", [MATRIX, stored(MATRIX)]))
    start = data.index(MATRIX.tobytes())
    return data[: start - 4] + b"\xff\xff\xff\x7f" + data[start:]


BAD_FILES = {
    "empty": (b"", "not a TFLite model"),
    "text": (b"<html>Not found</html>", "not a TFLite model"),
    "only an identifier": (b"\xff\xff\xff\x7fTFL3", "points outside"),
    "no graph": (changed("root.subgraphs", []), "no graph"),
    "no outputs": (changed("graph.outputs", []), "no outputs"),
    "tensor index": (changed("operators.1.inputs", [2, 99, 3]), "tensor 99"),
    "negative index": (changed("graph.outputs", [-2]), "tensor -2"),
    "operator index": (changed("operators.0.opcodeIndex", 77), "operator code 77"),
    "buffer index": (changed("tensors.0.buffer", 1000), "entry 1000"),
    "cycle": (changed("operators.1.inputs", [4, 1, 3]), "cyclic"),
    "two writers": (changed("operators.2.outputs", [4]), "written twice"),
    "overwritten constant": (changed("operators.2.outputs", [3]), "written twice"),
    "missing input": (changed("operators.1.inputs", [2, -1, 3]), "CONV_2D.*input 1 is missing"),
    "extra input": (changed("operators.0.inputs", [0, 0]), "DEQUANTIZE.*too many"),
    "no results": (changed("operators.0.outputs", []), "cyclic or incomplete"),
    "no options": (changed("operators.1.builtinOptionsType", 0), "CONV_2D.*options"),
    "zero stride": (changed("operators.1.builtinOptions.strideW", 0), "CONV_2D.*stride"),
    "wrong channels": (changed("tensors.2.shape", [1, 7, 6, 5]), "CONV_2D.*5 channels"),
    "negative size": (changed("tensors.0.shape", [-4, 2]), r"shape \(-4, 2\)"),
    "short weights": (changed("tensors.0.shape", [2**15, 2**15]), "2,147,483,648 bytes, but it has 1,536"),
    "absurd input": (changed("tensors.2.shape", [1, 2**30, 2**30, 8]), "limit"),
    "absurd rank": (changed("tensors.0.shape", [1] * 1000), "1,000 axes"),
    "absurd vector": (huge_vector(), "points outside"),
    "absurd padding": (one("PAD", [stored(MATRIX), [[0, 10**9]] * 2]), "PAD.*limit"),
    "absurd split": (one("SPLIT", [0, MATRIX[:0]], None, options("Split", num_splits=2**31 - 1)), "SPLIT"),
    "absurd unpack": (one("UNPACK", [result(shape=(2**30,))], None, options("Unpack", num=2**30)), "UNPACK"),
    "absurd axis": (
        one("REVERSE_SEQUENCE", [X, [1, 1]], None, options("ReverseSequence", batch_dim=2**30)),
        "axis 1073741824",
    ),
    "no state": (
        one("UNIDIRECTIONAL_SEQUENCE_LSTM", [X[0], *lstm_weights(), None, None], None, PLAIN_LSTM),
        "states are missing",
    ),
    "weights past the end": (with_outside_weights(4096, 10**6), "lie outside"),
    "weights far outside": (with_outside_weights(2**63, 2**63), "lie outside"),
    "scales": (one("ABS", [given(np.zeros(4, np.int8), [1.0, 2.0, 3.0])]), "3"),
    "negative scale": (one("ABS", [given(np.zeros(4, np.int8), -1.0)]), "scale"),
    "absurd sparse": (sparse(1, [1, 2**30], [0, 1], [], axis(1), axis(0, [0, 1], [5])), "over the limit"),
    "sparse rows": (sparse(1, [2**21, 1], [0, 1], [], axis(2**21), axis(0, [0, 1], [0])), "more rows"),
    "sparse index": (sparse(1, [1, 4], [0, 1], [], axis(1), axis(0, [0, 1], [4])), "outside an axis of 4"),
    "sparse segments": (sparse(1, [1, 4], [0, 1], [], axis(1), axis(0, [0, 2**30], [0])), "segments"),
    "sparse count": (
        sparse(2, [1, 4], [0, 1], [], axis(1), axis(0, [0, 1], [0])),
        "1 positions for 2 values",
    ),
    "sparse order": (sparse(1, [1, 4], [0, 0], [], axis(1), axis(0, [0, 1], [0])), "doesn't describe"),
    "sparse block": (
        sparse(1, [1, 4], [0, 1, 2], [1], axis(1), axis(0, [0, 1], [0]), axis(0)),
        "blocks of 0",
    ),
}


@pytest.mark.parametrize(("file", "message"), BAD_FILES.values(), ids=BAD_FILES)
def test_a_bad_file_gets_a_clear_error_in_little_memory(file, message, tmp_path):
    small_network().load(tmp_path)  # so that imports are not counted
    with little_memory(), pytest.raises(ValueError, match=message):
        load(bytes(file), tmp_path)


def test_a_huge_constant_is_not_folded_at_load(tmp_path):
    small_network().load(tmp_path)
    with little_memory():
        model = one("TILE", [stored(MATRIX), [5000, 5000]]).load(tmp_path)
    assert [spec.shape for spec in model.outputs.values()] == [(25000, 40000)]


def test_a_file_that_is_cut_anywhere_is_refused(tmp_path):
    network = small_network()
    for code in network.root.operatorCodes:
        code.customCode = None  # which only a custom operator's is read
    data = bytes(network)
    # The last four bytes may be padding.
    for length in {*range(0, len(data) - 4, 7), *range(len(data) - 60, len(data) - 4)}:
        with pytest.raises(ValueError, match=r"truncated|not a TFLite model"):
            load(data[:length], tmp_path)
