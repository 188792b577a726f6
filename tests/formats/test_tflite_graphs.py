"""TFLite's signatures, batches, subgraphs and integer recurrences, against LiteRT."""

import pickle

import numpy as np
import pytest
from helpers import any_values, assert_equal, normal
from tflite_cases import MATRIX, fused, weights
from tflite_writer import (
    RELU,
    TANH,
    Model,
    assert_matches,
    check,
    given,
    litert,
    one,
    options,
    result,
    stored,
    table,
)

import nnops as nn

I8, I16, I32 = np.int8, np.int16, np.int32


def with_subgraphs(main, *others):
    """The others' operator codes and buffers move to the main one."""
    for other in others:
        for operator in other.graph.operators:
            operator.opcodeIndex += len(main.root.operatorCodes)
        for tensor in (tensor for tensor in other.graph.tensors if hasattr(tensor, "buffer")):
            tensor.buffer += len(main.root.buffers)
        main.root.operatorCodes += other.root.operatorCodes
        main.root.buffers += other.root.buffers
        main.root.subgraphs.append(other.graph)
    return main


def signature(key, subgraph, inputs, outputs):
    sides = (
        [table("TensorMap", name=name, tensor_index=i) for name, i in side.items()]
        for side in (inputs, outputs)
    )
    return table(
        "SignatureDef", signature_key=key, subgraph_index=subgraph, inputs=next(sides), outputs=next(sides)
    )


def test_signatures(tmp_path):
    a, b = MATRIX, MATRIX**2
    both = with_subgraphs(one("SUB", [a, b]), one("DIV", [a, b]))
    both.root.signatureDefs = [
        signature("divide", 1, dict(under=1, over=0), dict(ratio=2)),
        signature("subtract", 0, dict(right=1, left=0), dict(difference=2)),
    ]
    (path := tmp_path / "both.tflite").write_bytes(bytes(both))
    for _ in range(2):  # the second time from the cache
        main, other = nn.load_model(path), nn.load_model(path, signature="divide")
        assert (list(main.inputs), list(main.outputs)) == (["t0", "t1"], ["t2"])
        assert (list(other.inputs), list(other.outputs)) == (["over", "under"], ["ratio"])
        for y in main(a, b), main(right=b, left=a), main(t1=b, left=a):
            assert_equal(y, a - b)
        for y in other(a, b), other(under=b, t0=a), pickle.loads(pickle.dumps(other))(dict(over=a, under=b)):
            assert_equal(y, a / b)
    with pytest.raises(TypeError, match="given twice"):
        main(t0=a, left=a)
    with pytest.raises(ValueError, match=r"no signature 'add'; the model has \['divide', 'subtract'\]"):
        nn.load_model(path, signature="add")


def test_another_batch_than_the_declared_one(device, tmp_path):
    def layer(batch):
        return one(
            "FULLY_CONNECTED", [normal((batch, 8)), weights(3, 8), None], None, fused("FullyConnected", RELU)
        )

    for _ in range(2):  # the second time from the cache
        model = layer(1).load(tmp_path, device)
        assert model.inputs["t0"].shape == (1, 8)
        for batch in 1, 5:
            assert_matches(model(normal((batch, 8))), litert(bytes(layer(batch)), [normal((batch, 8))]))
    with pytest.raises(nn.ShapeError, match=r"must have shape \(1, 8\)"):
        model(normal((1, 9)))


def branching(condition, otherwise="SQUARE"):
    choice = options("If", then_subgraph_index=1, else_subgraph_index=2)
    main = one("IF", [np.array([condition]), MATRIX], result(shape=MATRIX.shape), choice)
    return with_subgraphs(main, one("MUL", [MATRIX, weights(8)]), one(otherwise, [MATRIX]))


@pytest.mark.parametrize("condition", [True, False])
def test_a_branch(condition, device, tmp_path):
    check(branching(condition), tmp_path, device)


@pytest.mark.parametrize(
    "start", [given(I32(0)), given(I32(9)), stored(I32(1))], ids=["data", "no turn", "constant"]
)
def test_a_loop(start, device, tmp_path):
    test, body = Model(), Model()
    test.add("LESS", [I32(0)[...], stored(I32(4))], result(np.bool))
    test.add("NEG", [MATRIX])
    test.graph.operators.pop(), test.graph.outputs.pop()  # so that the matrix is an input which nothing reads
    body.add("ADD", [I32(0)[...], stored(I32(1))], result(I32))
    body.add("ADD", [MATRIX, weights(8)])
    loop = options("While", cond_subgraph_index=1, body_subgraph_index=2)
    main = one("WHILE", [start, MATRIX], [result(I32), result(shape=MATRIX.shape)], loop)
    check(with_subgraphs(main, test, body), tmp_path, device)


def test_bad_subgraphs(tmp_path):
    with pytest.raises(nn.UnsupportedError, match="uses: LSH_PROJECTION"):
        branching(True, "LSH_PROJECTION").load(tmp_path)
    for number, message in (0, "form a cycle"), (3, "refers to subgraph 3"):
        (model := branching(True)).graph.operators[0].builtinOptions.elseSubgraphIndex = number
        with pytest.raises(ValueError, match=message):
            model.load(tmp_path)
    (model := branching(True)).graph.operators[0].inputs.pop()
    with pytest.raises(ValueError, match="IF, is invalid: its then subgraph must take"):
        model.load(tmp_path)


def memory(shape, dtype, *quant):
    return given(np.zeros(shape, dtype), *quant, isVariable=True)


@pytest.mark.parametrize("has_input_gate", [True, False])
def test_an_integer_lstm(has_input_gate, device, tmp_path):
    def gates(shape, dtype, scale):
        parts = [stored(any_values(shape, I8, seed).astype(dtype), scale * (1 + seed)) for seed in range(4)]
        return parts if has_input_gate else [None, *parts[1:]]

    parts = [
        *gates((6, 8), I8, 0.002),
        *gates((6, 6), I8, 0.003),
        *[None] * 3,
        *gates((6,), I32, 4e-5),
        None,
        None,
    ]
    inputs = [
        given(any_values((2, 7, 8), I8), 0.02, 5),
        *parts,
        memory((2, 6), I8, 2**-7, 3),
        memory((2, 6), I16, 2**-12),
    ]
    model = one(
        "UNIDIRECTIONAL_SEQUENCE_LSTM", [*inputs, *[None] * 4], result(I8, 2**-7, 3, shape=(2, 7, 6)),
        fused("UnidirectionalSequenceLSTM", TANH, cell_clip=1.5),
    )  # fmt: skip
    between = [*(result(I16, 2**-12) for _ in range(4)), result(I8, 2**-7, 3)]
    model.graph.operators[0].intermediates = [model._index(tensor, False) for tensor in between]
    check(model, tmp_path, device, steps=1)


def test_an_integer_svdf(tmp_path):
    inputs = [
        given(any_values((2, 8), I8), 0.02, 5),
        stored(any_values((6, 8), I8), 0.01),
        stored(any_values((6, 4), I16) // 64, 0.002),
        stored(I32([9000, -7000, 300]), 2e-5),
        memory((2, 24), I16, 0.01),
    ]
    filtering = options("SVDF", rank=2, fused_activation_function=RELU)
    check(one("SVDF", inputs, result(I8, 0.05, -10), filtering), tmp_path, steps=1)


@pytest.mark.parametrize(("source", "target"), [(I16, I32), (I32, I8)])
def test_quantizing_to_and_from_int32(source, target, tmp_path):
    x = given(any_values((40,), I16).astype(source), 0.001)
    check(one("QUANTIZE", [x], result(target, 0.0003 if target == I32 else 0.2)), tmp_path, steps=1)
