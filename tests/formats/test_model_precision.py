"""``load_model(precision=)``. Winograd shows which one is in force: "strict" rules it out."""

import pickle

import numpy as np
import onnx
import pytest
from helpers import assert_equal
from onnx_models import model_of, node

import nnops as nn
from nnops._cli import main
from nnops._ops.introspection import trace

RNG = np.random.default_rng(0)
X, W = (RNG.integers(-99, 99, shape).astype(np.float32) for shape in [(1, 32, 24, 24), (32, 32, 3, 3)])


def saved(folder, shape=X.shape):
    onnx.save(
        model_of([node("Conv", ["x", "w"], ["y"])], {"x": shape}, constants={"w": W}), folder / "m.onnx"
    )
    return folder / "m.onnx"


def precisions(model, x=X):
    problems = [record.step.problem for record in trace(model, (x,), {})[1]]
    return {problem.precision for problem in problems if hasattr(problem, "precision")}


@pytest.mark.parametrize("precision", ["default", "strict", "FAST"])
def test_it_reaches_every_kind_of_layer_and_each_copy(device, precision, tmp_path):
    nodes = [
        node("Conv", ["x", "w"], ["a"], pads=[1] * 4),
        node("MatMul", ["a", "columns"], ["b"]),
        node("ConvTranspose", ["b", "w"], ["y"]),
    ]
    constants = {"w": W, "columns": np.ones((24, 8), np.float32)}
    onnx.save(model_of(nodes, {"x": X.shape}, constants=constants), path := tmp_path / "m.onnx")
    model = nn.load_model(path, device=device, precision=precision)
    for copy in (model, pickle.loads(pickle.dumps(model)), model.to_device("cpu")):
        assert precisions(copy) == {precision.lower()}
    assert precisions(lambda x: nn.conv2d(x, W, layout="NCHW")) == {"default"}


@pytest.mark.parametrize("shape", [X.shape, ("n", *X.shape[1:])])
def test_strict_is_exact_after_the_default_was_stored(shape, tmp_path):
    windows = np.lib.stride_tricks.sliding_window_view(X.astype(float), (3, 3), (2, 3))
    exact, path = np.einsum("nchwij,ocij->nohw", windows, W), saved(tmp_path, shape)
    nn.load_model(path)(X)
    strict = nn.load_model(path, precision="strict")
    for _ in range(4):
        assert_equal(strict(X), exact)


def test_a_bad_one_is_refused(tmp_path):
    with pytest.raises(ValueError, match="load_model: precision must be one of 'default', 'strict', 'fast'"):
        nn.load_model(saved(tmp_path), precision="high")


def test_the_command_line_passes_it_on(tmp_path, capsys):
    assert main(["bench", str(saved(tmp_path)), "--precision", "strict", "--runs", "1"]) == 0
    assert "indirect" in capsys.readouterr().out
