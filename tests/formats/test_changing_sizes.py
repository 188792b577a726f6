"""Models with open sizes: a new shape runs node by node, and one that comes back is lowered."""

import gc
import json
import pickle
import sys

import numpy as np
import pytest
from helpers import any_values, assert_close, assert_equal, normal, positive, run_python, traced_memory
from onnx_models import by_reference, graph_of, load, model_of, node, value

import nnops as nn
from nnops._graph import tracing
from nnops._graph.operators import executor, interpreter
from nnops._lowering import packing
from nnops._runtime import constants, plan_cache
from nnops.cpu.runtime import compiler

CALLS = 3  # in a row, the last of which is lowered


def detector():
    """Layers with all that they can take over, then pooling and resizing, and a tail that depends on the data."""
    nodes = [
        node("Conv", ["x", "w"], ["c"], "first", pads=[1, 1, 1, 1]),
        node("BatchNormalization", ["c", "scale", "shift", "mean", "variance"], ["n"], "norm"),
        node("Relu", ["n"], ["a"], "relu"),
        node("MaxPool", ["a"], ["p"], "pool", kernel_shape=[2, 2], strides=[2, 2]),
        node("Conv", ["p", "v", "shift"], ["d"], "second"),
        node("Mul", ["gain", "d"], ["m"]),
        node("Add", ["m", "gain"], ["e"]),
        node("Resize", ["e", "", "twice"], ["y"]),
        node("Greater", ["p", "one"], ["is_found"]),
        node("NonZero", ["is_found"], ["places"]),
    ]
    weights = dict(w=normal((16, 8, 3, 3)) / 8, v=normal((16, 16, 1, 1)), gain=normal((16, 1, 1)))
    weights |= {
        name: positive((16,)) + i / 4 for i, name in enumerate(["scale", "shift", "mean", "variance"], 1)
    }
    weights |= dict(twice=np.float32([1, 1, 2, 2]), one=np.float32(1))
    return model_of(nodes, {"x": [1, 8, "height", "width"]}, ["y", "places"], weights)


def decoder():
    """One step of attention, with keys that grow and a size that is worked out from the input's."""
    nodes = [
        node("MatMul", ["x", "w"], ["product"], "project"),
        node("Add", ["bias", "product"], ["new"], "bias"),
        node("Concat", ["past", "new"], ["keys"], axis=0),
        node("Transpose", ["keys"], ["columns"]),
        node("MatMul", ["new", "columns"], ["scores"]),
        node("Softmax", ["scores"], ["shares"], "attend"),
        node("Shape", ["shares"], ["length"], start=1),
        node("Concat", ["length", "rest"], ["shape"], axis=0),
        node("Reshape", ["shares", "shape"], ["y"]),
    ]
    weights = dict(w=normal((16, 16)) / 8, bias=normal((16,)), rest=[-1])
    return model_of(nodes, {"x": ["new", 16], "past": ["old", 16]}, ["y", "keys"], weights)


def counted(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: calls.append(name) or original(*args))
    return calls


def test_both_ways_agree_with_the_reference_on_one_packed_copy(tmp_path, device, monkeypatch):
    model = load(proto := detector(), tmp_path, device)
    traces = counted(monkeypatch, tracing.Tracer, "finish")
    hashes = counted(monkeypatch, packing.hashlib, "sha256")
    for height in (12, 6, 7, *[12] * (CALLS - 1)):
        y, places = model(x := normal((1, 8, height, 10), seed=height))
        wanted = by_reference(proto, x=x)
        assert y.flags.c_contiguous
        assert_close(y, wanted[0])
        assert_equal(places, wanted[1])
    assert not traces
    model(x)
    packs = counted(monkeypatch, constants, "Packed")
    hashes.clear()
    for _ in range(CALLS):
        assert_close(model(x[:, :, 1:])[0], by_reference(proto, x=x[:, :, 1:])[0])
    assert len(traces) == 2
    assert device != "cpu" or (packs, hashes) == ([], [])  # on OpenCL a new size can have another tile


def test_a_shape_that_keeps_coming_back_between_others_is_lowered(tmp_path, monkeypatch):
    model, traces = load(decoder(), tmp_path), counted(monkeypatch, tracing.Tracer, "finish")
    for other in range(70):
        model(normal((1, 16)), normal((3, 16)))
        model(normal((2, 16)), normal((other, 16)))
        assert len(traces) == (other >= 63)


def test_stacked_products_of_new_sizes_leave_blas_alone(tmp_path):
    nodes = [node("Transpose", ["x"], ["t"], perm=[0, 2, 1]), node("MatMul", ["x", "t"], ["y"])]
    model, x = load(model_of(nodes, {"x": [3, "n", 8]}), tmp_path), normal((3, 21, 8))
    with nn.profile() as profile:
        assert_close(model(x), x.astype(float) @ x.transpose(0, 2, 1), np.float32)
    assert profile.events[0][:2] == ("matmul", "panels")


def test_a_graph_pickles_and_runs_without_onnx(tmp_path):
    model = load(detector(), tmp_path)
    (path := tmp_path / "graph").write_bytes(pickle.dumps((model._network.graph, x := normal((1, 8, 6, 6)))))
    source = """
        import pickle, sys, nnops as nn
        from nnops._graph.operators.executor import Executor
        graph, x = pickle.loads(open(sys.argv[1], "rb").read())
        print(Executor(graph, nn.Device("cpu"))(nn.asarray(x))[1].tolist(), "onnx" in sys.modules)
    """
    assert run_python(source, str(path)).strip() == f"{model(x)[1].tolist()} False"


def test_what_an_integer_product_derives_from_its_weights_is_worked_out_once(tmp_path, device):
    nodes = [node("MatMulInteger", ["x", "w", "x0", zero], [y]) for zero, y in (("w0", "y"), ("w1", "z"))]
    weights = dict(
        w=any_values((16, 8), np.int8), x0=np.uint8(9), w0=np.int8(3), w1=any_values((8,), np.int8)
    )
    proto = model_of(nodes, {"x": np.zeros((1, 16), np.uint8)}, ["y", "z"], weights)
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "n"
    model, steps = load(proto, tmp_path, device), []
    for rows in (2, 3):
        with nn.profile() as profile:
            results = model(x := any_values((rows, 16), np.uint8))
        steps.append(profile.events[-1].step)
        for y, zero in zip(results, ("w0", "w1"), strict=True):
            assert_equal(y, (x.astype(int) - 9) @ (weights["w"].astype(int) - weights[zero]))
    assert steps[1] <= steps[0] - 6  # for each node a cast, a difference and a sum


def deep_decoder():
    """Stretches on both sides of the cache. One reads a number that follows its length, but only in steps of 8."""
    nodes = [
        node("Gather", ["table", "token"], ["x"], "embed"),
        node("Shape", ["x"], ["form"]),
        node("Shape", ["past"], ["length"], end=1),
        node("MatMul", ["x", "w"], ["product"]),
        node("Relu", ["product"], ["active"]),
        node("Add", ["active", "x"], ["new"]),
        node("Concat", ["past", "new"], ["keys"], axis=0),
        node("ReduceMean", ["keys", "first"], ["mean"]),
        node("Reshape", ["mean", "form"], ["row"]),
        node("Div", ["length", "eight"], ["eighths"]),
        node("Cast", ["eighths"], ["level"], to=1),
        node("Add", ["row", "level"], ["raised"]),
        node("Add", ["raised", "new"], ["total"]),
        node("MatMul", ["total", "w"], ["y"]),
    ]
    weights = dict(table=normal((9, 16)), w=normal((16, 16)) / 8, first=[0], eight=[8])
    proto = model_of(nodes, {"token": np.zeros(1, int), "past": ["old", 16]}, ["y", "keys", "new"], weights)
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "new"
    return proto


def test_the_stretches_whose_shapes_stay_are_lowered_once(tmp_path, device, monkeypatch):
    model, past = load(proto := deep_decoder(), tmp_path, device), np.zeros((0, 16), np.float32)
    traces, results = counted(monkeypatch, tracing.Tracer, "finish"), []
    for step in range(12):
        wanted = by_reference(proto, token=(token := np.array([step % 9])), past=past)
        results += zip(given := model(token, past), wanted, strict=True)
        past = given[1]
        assert len(traces) == 2 * (step > executor.STEADY_CALLS)
    for result, expected in results:  # later calls have left them alone
        assert_close(result, expected)
    with pytest.raises(IndexError, match=r"^Model: Gather node 'embed': "):
        model(np.array([9]), past)


def test_each_result_is_memory_of_its_own(tmp_path):
    nodes = [node("Relu", ["x"], ["y"]), *(node("Identity", [name], [f"same_{name}"]) for name in "xyw")]
    outputs = ["y", "same_y", "same_x", "same_w"]
    model = load(model_of(nodes, {"x": ["n"]}, outputs, dict(w=np.ones(2000, np.float32))), tmp_path)
    for size in (3, 4):
        results = model(x := np.ones(size, np.float32))
        for y in (*results, x):
            assert (y == 1).all()
            y[...] = 0


def test_a_growing_cache(tmp_path, device):
    model, past = load(proto := decoder(), tmp_path, device), np.zeros((0, 16), np.float32)
    for new in (5, 1, 1, 1):
        wanted = by_reference(proto, x=(x := normal((new, 16), seed=len(past))), past=past)
        y, past = model(x, past)
        assert_close(y, wanted[0])
        assert_close(past, wanted[1])


def test_results_outlive_the_memory_that_the_next_call_uses_again(tmp_path):
    nodes = [node("MatMul", ["x", "w"], ["a"]), node("Transpose", ["a"], ["view"])]
    nodes += [node("MatMul", [f"{old}", "w"], [new]) for old, new in ("ab", "bc", "cd")]
    proto = model_of(nodes, {"x": ["n", 16]}, ["view", "d"], dict(w=normal((16, 16)) / 4))
    model, inputs = load(proto, tmp_path), [normal((rows, 16), seed=rows) for rows in (3000, 2000, 9000)]
    for x, results in zip(inputs, list(map(model, inputs)), strict=True):
        for y, wanted in zip(results, by_reference(proto, x=x), strict=True):
            assert_close(y, wanted)


def test_after_the_first_few_shapes_no_kernel_is_compiled(tmp_path):
    images, steps = load(detector(), tmp_path), load(decoder(), tmp_path)

    def loaded_after(sizes):
        for size in sizes:
            images(normal((1, 8, size, 300 // size + 9)))
            steps(normal((size // 3, 16)), normal((size, 16)))
        return set(compiler._loaded)

    assert loaded_after((10, 23, 40)) == loaded_after(range(11, 90, 3))


def test_ten_thousand_shapes_hold_memory_flat(tmp_path, monkeypatch):
    # The caches fill and are trimmed over and over. Small ones leave a leak nowhere to hide.
    for module, limit in (
        (plan_cache, "_MAX_STEPS"),
        (interpreter, "_MAX_REMEMBERED"),
        (executor, "_MAX_COUNTED"),
    ):
        monkeypatch.setattr(module, limit, 16)
    nodes = [node("MatMul", ["x", "w"], ["p"]), node("Shape", ["p"], ["s"]), node("Neg", ["s"], ["y"])]
    model = load(model_of(nodes, {"x": ["a", "b", 16]}, constants=dict(w=normal((16, 16)))), tmp_path)
    x, blocks = normal((100, 100, 16)), []
    for a in range(1, 101):
        for b in range(1, 101):
            assert model(x[:a, :b]).tolist() == [-a, -b, -16]
        if a in (20, 100):
            gc.collect()
            blocks.append(sys.getallocatedblocks())
    assert blocks[1] - blocks[0] < 4000  # half an object for each shape in between
    with traced_memory() as used:
        for a in range(60, 101):
            model(x[:a])
        assert used()[0] < 3 * x.nbytes


def test_a_nodes_name_reaches_explain_and_profile(tmp_path, device):
    model, inputs = load(decoder(), tmp_path, device), (normal((2, 16)), normal((3, 16)))
    steps = {step.operator: step.parameters.get("nodes") for step in nn.explain(model, *inputs).steps}
    assert (steps["linear+add"], steps["softmax"]) == ("project, bias", "attend")
    for _ in range(CALLS):
        with nn.profile() as profile:
            model(*inputs)
        assert {"linear+add", "softmax"} <= {event.operator for event in profile.events}
        assert any(row.startswith("softmax") and row.endswith("attend") for row in str(profile).splitlines())
    profile.save_trace(path := tmp_path / "trace.json")
    assert {"nodes": "attend"} in [event.get("args") for event in json.loads(path.read_text())["traceEvents"]]


def test_a_bad_index_names_its_node_both_ways(tmp_path, device):
    proto = model_of(
        [node("Gather", ["w", "x"], ["y"], "embed")], {"x": np.int64([0])}, constants=dict(w=normal((4, 2)))
    )
    proto.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "n"
    model = load(proto, tmp_path, device)
    for _ in range(CALLS + 1):
        with pytest.raises(IndexError, match=r"^Model: Gather node 'embed': (getitem: )?index 4"):
            model(np.int64([1, 4]))


def test_chains_of_shape_arithmetic_that_differ_in_one_detail_keep_apart(tmp_path):
    def chain(name, first, second, index="zero", operator="Sub"):
        return [
            node("Shape", [first], [f"{name}1"]),
            node("Shape", [second], [f"{name}2"]),
            node("Gather", [f"{name}1", index], [f"{name}3"]),
            node(operator, [f"{name}3", f"{name}2"], [name]),
        ]

    nodes = [
        *chain("a", "x", "z"),
        *chain("b", "z", "x"),
        *chain("c", "x", "z", "one"),
        *chain("d", "x", "x"),
    ]
    nodes += chain("e", "x", "z", operator="Mul")
    proto = model_of(nodes, {"x": ["m", "n"], "z": ["p", "q"]}, list("abcde"), dict(zero=0, one=1))
    model = load(proto, tmp_path)
    for x, z in ((normal((2, 3)), normal((7, 11))), (normal((7, 11)), normal((2, 3)))):
        for y, wanted in zip(model(x, z), by_reference(proto, x=x, z=z), strict=True):
            assert_equal(y, wanted)


@pytest.mark.parametrize(("weight", "gain"), [(1e34, 1e5), (1e-36, 1e-5)])
def test_a_scale_stays_out_of_weights_that_it_would_push_out_of_range(tmp_path, weight, gain):
    nodes = [node("MatMul", ["x", "w"], ["a"]), node("Mul", ["a", "gain"], ["y"])]
    weights = dict(w=np.full((64, 16), weight, np.float32), gain=np.full(16, gain, np.float32))
    model = load(model_of(nodes, {"x": ["n", 64]}, ["y"], weights), tmp_path)
    for _ in range(4):
        assert_close(model(np.full((2, 64), 1 / weight, np.float32)), np.full((2, 16), 64 * gain))


def test_weights_that_are_sliced_by_the_inputs_size_leave_few_packed_copies(tmp_path):
    nodes = [node("Shape", ["x"], ["n"], start=1), node("Slice", ["w", "start", "n"], ["top"])]
    nodes += [node("MatMul", ["x", "top"], ["y"]), node("Add", ["w", "shift"], ["whole"])]
    proto = model_of(
        nodes, {"x": [1, "n"], "shift": [1]}, ["y", "whole"], dict(w=(w := normal((256, 32))), start=[0])
    )
    model, before = load(proto, tmp_path), len(constants._packings)
    for n in range(128, 256):
        assert_close(model(x := normal((1, n)), np.ones(1, np.float32))[0], x.astype(float) @ w[:n])
    assert 0 < len(constants._packings) - before <= 32


def test_a_reshape_says_why_an_empty_axis_does_not_fit(tmp_path):
    nodes = [node("Shape", ["x"], ["n"]), node("Concat", ["one", "n"], ["sizes"], axis=0)]
    proto = model_of([*nodes, node("Reshape", ["x", "sizes"], ["y"])], {"x": ["n"]}, ["y"], dict(one=[1]))
    with pytest.raises(nn.ShapeError, match=r"a zero in \(1, 0\) stands for the size of an axis"):
        load(proto, tmp_path)(np.zeros(0, np.float32))


def test_each_side_of_a_branch_that_an_input_chooses_is_lowered_as_a_graph_of_its_own(monkeypatch):
    sides = {
        name: graph_of([node(kind, ["a"], [name])], {}, [value(name)])
        for name, kind in dict(then_branch="Relu", else_branch="Neg").items()
    }
    nodes = [
        node("Add", ["x", "x"], ["a"]),
        node("If", ["flag"], ["b"], **sides),
        node("Add", ["b", "x"], ["y"]),
    ]
    model, x = nn.load_model(model_of(nodes, dict(x=[None], flag=np.array([True])))), np.float32([-1, 2])
    for call in range(5):
        if call == 4:
            monkeypatch.setattr("nnops._graph.operators.interpreter.run_node", None)
        assert model(x, np.array([True])).tolist() == [-1, 6]
        assert model(x, np.array([False])).tolist() == [1, -2]
