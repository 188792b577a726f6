"""ONNX's random operators, and a model's seed."""

import pickle

import numpy as np
import pytest
from helpers import assert_equal
from onnx import TensorProto
from onnx.helper import make_node as node
from onnx_models import graph_of, model_of, one_node

import nnops as nn

N = 20_000
ZEROS = np.zeros(N, np.float32)


def drawn(proto, device, x):
    return np.asarray(nn.load_model(proto, device=device, seed=0)(x))


def test_the_distributions(device):
    y = drawn(one_node("RandomNormalLike", ZEROS, mean=3.0, scale=2.0), device, ZEROS)
    assert [y.mean(), y.std(), (abs(y - 3) < 2).mean()] == pytest.approx([3, 2, 0.683], rel=0.02)
    y = drawn(
        one_node("RandomUniformLike", ZEROS > 0, low=-1.0, high=5.0, dtype=TensorProto.FLOAT),
        device,
        ZEROS > 0,
    )
    assert np.quantile(y, [0, 0.5, 1]) == pytest.approx([-1, 2, 5], abs=0.06)
    chances = np.float32([[0], [0.3], [1]]) + ZEROS
    y = drawn(one_node("Bernoulli", chances, dtype=TensorProto.BOOL), device, chances)
    assert (y.dtype, y[0].any(), y[1].mean(), y[2].all()) == (bool, False, pytest.approx(0.3, abs=0.01), True)
    logits = np.float32([[-np.inf, 0, np.log(3), -np.inf], [500, 500, 0, 500]])
    y = drawn(one_node("Multinomial", logits, sample_size=N), device, logits)
    shares = [np.bincount(row, minlength=4) / N for row in y]
    assert y.dtype == np.int32
    np.testing.assert_allclose(shares, [[0, 0.25, 0.75, 0], [1 / 3, 1 / 3, 0, 1 / 3]], rtol=0.04)


def noisy(size, **attributes):
    """Small draws that read nothing, which must be neither folded nor remembered."""
    nodes = [
        node("RandomUniform", [], ["a"], shape=[3], **attributes),
        node("RandomUniform", [], ["b"], shape=[3], **attributes),
        node("Sub", ["a", "b"], ["noise"]),
        node("Add", ["x", "noise"], ["y"]),
    ]
    return model_of(nodes, {"x": [size, 3]})


def calls(model):
    return np.concatenate([np.asarray(model(np.zeros((1, 3)))) for _ in range(6)])


@pytest.mark.parametrize("size", [1, None])
def test_each_call_draws_anew_and_a_seed_fixes_them_all(size, device, tmp_path):
    (path := tmp_path / "noisy.onnx").write_bytes(noisy(size).SerializeToString())
    first = calls(model := nn.load_model(path, device=device, seed=1))
    assert len(np.unique(first)) == first.size
    for same in nn.load_model(path, seed=1), pickle.loads(pickle.dumps(model)):
        assert_equal(calls(same), first)
    others = [calls(nn.load_model(path, device=device, seed=seed)) for seed in (2, None, None)]
    assert len(np.unique([first, *others, calls(nn.compile(model))])) == 5 * first.size


def test_the_seed_of_a_node_serves_unless_the_model_has_one():
    own, again, other = (calls(nn.load_model(noisy(1, seed=7.0), seed=seed)) for seed in (None, None, 1))
    assert_equal(own, again)
    assert len(np.unique([own, other])) == 2 * own.size


def test_each_turn_of_a_loop_draws_anew():
    body = graph_of(
        [node("RandomNormal", [], ["z"], shape=[2])], dict(i=np.int64(0), go=np.True_), ["go", "z"]
    )
    model = nn.load_model(model_of([node("Loop", ["x", ""], ["y"], body=body)], {"x": np.int64(0)}), seed=0)
    assert len(np.unique([model(np.int64(3)), model(np.int64(3))])) == 12
