"""Attention and RMS norm as exporters spell them. ONNX's reference evaluator says what each file means."""

import numpy as np
import pytest
import tflite_writer as tflite
from helpers import assert_close, normal, put
from onnx import TensorProto
from onnx_models import by_reference, load, model_of, node
from operator_reference import attention

import nnops as nn

LOWEST = float(np.finfo(np.float32).min)
KEEP = normal((2, 1, 5, 7)) > -0.5
KEEP[0, 0, 1] = False  # a row with nothing kept
INPUTS = dict(
    q=normal((2, 4, 5, 8)),
    k=normal((2, 4, 7, 8)),
    v=normal((2, 4, 7, 8), seed=1),
    keep=KEEP,
    bias=normal((4, 5, 7)),
)


def swapped(s, x):
    return s("Transpose", x, perm=[0, 1, 3, 2])


def scores(s):
    return s("MatMul", "q", swapped(s, "k"))


def weighted(s, scores, v="v", axis=-1):
    return s("MatMul", s("Softmax", scores, axis=axis), v)


def legacy_sdpa(s):
    depth = s("Cast", s("Slice", s("Shape", "q"), [-1], [9]), to=TensorProto.FLOAT)
    root = s("Sqrt", s("Div", 1.0, s("Sqrt", depth)))
    product = s("MatMul", s("Mul", "q", root), s("Mul", swapped(s, "k"), root))
    weights = s("Softmax", s("Add", product, s("Where", "keep", 0.0, -np.inf)))
    return s("MatMul", s("Where", s("IsNaN", weights), 0.0, weights), "v")


def dynamo_with_repeated_heads(s):
    def repeated(x):
        heads = s("Unsqueeze", s("Slice", x, [0], [2], [1]), [2])
        return s("Reshape", s("Expand", heads, [1, 1, 2, 1, 1]), [2, 4, -1, 8])

    k = repeated("k")
    flat = s("Reshape", k, s("Concat", [-1], s("Shape", k, start=2), axis=0))
    flipped = s("Reshape", s("Transpose", flat, perm=[0, 2, 1]), [2, 4, 8, -1])
    return weighted(s, s("MatMul", s("Mul", "q", 0.5), s("Mul", flipped, 0.5)), repeated("v"))


def gpt2(s):
    masked = s("Add", s("Where", "keep", s("Div", scores(s), 3.0), LOWEST), "bias")
    return s("MatMul", s("Identity", s("Cast", s("Softmax", masked), to=TensorProto.FLOAT)), "v")


def masked_fill(s):
    product = scores(s)
    return weighted(s, s("Where", s("Expand", s("Not", "keep"), s("Shape", product)), -1e4, product))


def swin(s):
    by_window = s("Reshape", s("Add", scores(s), "bias"), [1, 2, 4, -1, 7])
    masked = s("Add", by_window, s("Where", "keep", 0.0, -100.0))
    return weighted(s, s("Reshape", masked, [2, 4, -1, 7]))


def heads_in_the_batch(s):
    q, k, v = (s("Reshape", x, [8, -1, 8]) for x in "qkv")
    by_head = s("Reshape", s("MatMul", q, s("Transpose", k, perm=[0, 2, 1])), [2, 4, -1, 7])
    return weighted(s, s("Reshape", s("Sub", by_head, "bias"), [8, -1, 7]), v)


def of_unknown_rank(s, axis):
    """As in files of opset 11, where ONNX infers no rank after a reshape to sizes that are worked out."""
    q = s("Reshape", "q", s("Compress", [2, 4, 5, 8], s("Greater", s("Shape", "q"), [0])))
    return weighted(s, s("MatMul", q, swapped(s, "k")), axis=axis)


FORMS = {
    "of unknown rank": lambda s: of_unknown_rank(s, 3),
    "not along the keys, of unknown rank": lambda s: of_unknown_rank(s, 2),
    **{
        f.__name__: f
        for f in (legacy_sdpa, dynamo_with_repeated_heads, gpt2, masked_fill, swin, heads_in_the_batch)
    },
    "a row of NaN": lambda s: weighted(s, s("Where", "keep", scores(s), -np.inf)),
    "a bias and then a mask": lambda s: weighted(s, s("Where", "keep", s("Add", "bias", scores(s)), LOWEST)),
    "the operator": lambda s: s("Attention", "q", "k", "v", "keep", is_causal=1),
    "not along the keys": lambda s: weighted(s, scores(s), axis=2),
    "not with a scaled mask": lambda s: weighted(s, s("Mul", s("Add", scores(s), "bias"), 0.5)),
    "not with a small fill and a bias": lambda s: weighted(
        s, s("Add", s("Where", "keep", scores(s), -1.0), "bias")
    ),
    "not with a mask that adds an axis": lambda s: weighted(s, s("Add", scores(s), normal((3, 1, 1, 1, 7)))),
    "not with a factor for each key": lambda s: weighted(s, s("Mul", scores(s), normal((7,)))),
}


def spelled(form, inputs, is_open):
    nodes, constants = [], {}

    def name_of(x):
        if isinstance(x, str):
            return x
        constants[name := f"c{len(constants)}"] = np.int64(x) if isinstance(x, list) else np.float32(x)
        return name

    def step(kind, *operands, **attributes):
        nodes.append(node(kind, list(map(name_of, operands)), [name := f"v{len(nodes)}"], **attributes))
        return name

    result = form(step)
    model = model_of(nodes, inputs, [result], constants, opset=23)
    for item in model.graph.input if is_open else ():
        for axis, size in enumerate(item.type.tensor_type.shape.dim[-2:]):
            size.dim_param = f"{item.name}{axis}"
    return model


@pytest.mark.parametrize("is_open", [False, True], ids=["lowered", "node by node"])
@pytest.mark.parametrize("name", FORMS)
def test_attention_in_onnx(name, is_open, tmp_path):
    file = spelled(FORMS[name], INPUTS, is_open)
    with np.errstate(all="ignore"):
        (exact,) = by_reference(file, **INPUTS)
    model = load(file, tmp_path)
    with nn.profile() as profile:
        assert_close(model(*INPUTS.values()), exact, np.float32)
    kernels = {"tiles", "passes", "panels"}.intersection(str(profile).split())
    assert "tiles" not in kernels if name.startswith("not") else kernels == {"tiles"}


@pytest.mark.parametrize("form", [legacy_sdpa, gpt2])
def test_attention_on_opencl(cl, form, tmp_path):
    file = spelled(form, INPUTS, is_open=False)
    with np.errstate(all="ignore"):
        (exact,) = by_reference(file, **INPUTS)
    assert_close(load(file, tmp_path, cl)(*put(cl, *INPUTS.values())), exact, np.float32)


def test_the_guard_against_nan_also_zeroes_a_row_with_a_nan_score(tmp_path):
    inputs = INPUTS | dict(q=INPUTS["q"].copy())
    inputs["q"][1, 2, 3, 0] = np.nan
    result = load(spelled(legacy_sdpa, inputs, is_open=False), tmp_path)(*inputs.values())
    assert np.isfinite(result).all()
    assert not result[1, 2, 3].any()


def test_attention_in_tflite(tmp_path):
    model, (q, k, v, _, bias) = tflite.Model(), INPUTS.values()
    given = [tflite.given(x) for x in (q, k, v)]
    product = model.add("BATCH_MATMUL", given[:2], None, tflite.options("BatchMatMul", adj_y=True))
    masked = model.add(
        "ADD", [model.add("MUL", [product, tflite.stored(np.float32(0.3))]), tflite.stored(bias)]
    )
    weights = model.add("SOFTMAX", [masked], None, tflite.options("Softmax", beta=1.0))
    model.add("BATCH_MATMUL", [weights, given[2]], None, tflite.options("BatchMatMul"))
    loaded = model.load(tmp_path)
    assert_close(loaded(q, k, v), attention(q, k, v, bias, scale=0.3), np.float32)
    assert [step.operator for step in nn.explain(loaded, q, k, v).steps] == ["attention"]


def rms_norm(s, inverse, axis=-1):
    root = s(
        "Sqrt", s("Add", s("ReduceMean", s("Pow", s("Cast", "q", to=TensorProto.FLOAT), 2.0), [axis]), 0.1)
    )
    return s("Mul", normal((8,)), s("Cast", s("Mul", "q", inverse(s, root)), to=TensorProto.FLOAT))


NORMS = {
    "legacy": lambda s: rms_norm(s, lambda s, x: s("Div", 1.0, x)),
    "dynamo": lambda s: rms_norm(s, lambda s, x: s("Reciprocal", x)),
    "the operator": lambda s: s("RMSNormalization", "q", normal((8,)), epsilon=0.1),
    "not along the last axis": lambda s: rms_norm(s, lambda s, x: s("Reciprocal", x), axis=2),
}


@pytest.mark.parametrize("name", NORMS)
def test_rms_norm(name, tmp_path):
    q = INPUTS["q"]
    model = load(file := spelled(NORMS[name], dict(q=q), is_open=False), tmp_path)
    assert_close(model(q), by_reference(file, q=q)[0], np.float32)
    assert ([step.algorithm for step in nn.explain(model, q).steps] == ["passes"]) != name.startswith("not")
