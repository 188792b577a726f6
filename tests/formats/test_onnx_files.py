"""Files that are damaged, absurd or hostile get a quick, clear error, and models we can't serve a full list."""

import numpy as np
import pytest
from helpers import assert_equal, normal, run_python, traced_memory
from onnx import TensorProto, helper
from onnx_models import graph_of, load, model_of, node, one_node, value

import nnops as nn

X, HUGE = {"x": [2]}, [2**20, 2**20, 2**10]
ADD = [node("Add", ["x", "w"], ["y"])]


def refused(model, folder, message, error=ValueError):
    with traced_memory() as used:
        with pytest.raises(error, match=f"^load_model: .*{message}") as caught:
            load(model, folder)
        assert used()[1] < 2**22
    return str(caught.value)


def with_weight(**fields):
    return model_of(ADD, X, constants={"w": TensorProto(name="w", data_type=1, **fields)})


def calling_each_other(count, last):
    opsets, functions = [helper.make_opsetid("", 19), helper.make_opsetid("ours", 1)], []
    for index in range(count):
        kind = dict(op_type=f"F{index + 1}", domain="ours") if index + 1 < count else last
        calls = [node(inputs=[a], outputs=[b], **kind) for a, b in ("ab", "bc")]
        functions.append(helper.make_function("ours", f"F{index}", ["a"], ["c"], calls, opsets))
    return model_of([node("F0", ["x"], ["y"], domain="ours")], X, functions=functions)


def made_from(kind, *constants):
    names = [f"c{index}" for index in range(len(constants))]
    return model_of([node(kind, names, ["y"])], X, constants=dict(zip(names, constants, strict=True)))


def declaring(field, code):
    model = one_node("Neg", [2])
    model.graph.value_info.append(value("y0"))
    getattr(model.graph, field)[0].type.tensor_type.elem_type = code
    return model


DECLARATIONS, UNTYPED = ("input", "output", "value_info"), TensorProto(name="w", dims=[1], float_data=[1])
BAD = {
    "empty": (b"", "is empty"),
    "text": (b"version https://git-lfs.github.com/spec/v1\n", "not an ONNX model"),
    "zip": (b"PK\3\4" + bytes(100), "not an ONNX model"),
    "tflite": (b"\x1c\0\0\0TFL3" + bytes(100), "not an ONNX model"),
    "tensor": (TensorProto(name="w", dims=[1], float_data=[1]).SerializeToString(), "not an ONNX model"),
    "long field": (b"\x3a\xff\xff\xff\xff\x07", "truncated"),
    "cycle": (model_of([node("Add", ["x", "y"], ["z"]), node("Neg", ["z"], ["y"])], X), "has a cycle"),
    "own input": (model_of([node("Neg", ["y"], ["y"])], X), "has a cycle, so 'y'"),
    "recursion": (calling_each_other(2, dict(op_type="F0", domain="ours")), "functions form a cycle"),
    "doubling": (calling_each_other(30, dict(op_type="Neg")), r"stands for \d{10} nodes"),
    "undefined input": (model_of(ADD, X), "reads 'w', which nothing defines"),
    "undefined output": (model_of([], X), "nothing defines the output 'y'"),
    "defined twice": (model_of([node("Neg", ["x"], ["y"])] * 2, X), "defines 'y' twice"),
    "too few inputs": (one_node("Add", [2]), "Add node 'y0': it can't have 1 inputs"),
    "blank input": (one_node("Add", [2], None), "lacks the input B"),
    "no attribute": (one_node("Concat", [2]), "lacks the attribute axis"),
    "attribute's type": (one_node("Concat", [2], axis="0"), "axis must be of type INT"),
    "mixed dtypes": (one_node("Add", [2], np.int8(1)), "int8"),
    "weight of no dtype": (model_of(ADD, X, constants={"w": UNTYPED}), "tensor 'w' has the dtype code 0"),
    "unused weight of no dtype": (model_of([], X, ["x"], {"w": UNTYPED}), "dtype code 0"),
    "constant of no dtype": (model_of([node("Constant", [], ["y"], value=UNTYPED)], X), "dtype code 0"),
    "fill of no dtype": (one_node("ConstantOfShape", np.int64([2]), value=UNTYPED), "dtype code 0"),
    "cast to no dtype": (one_node("Cast", [2], to=0), "dtype code 0"),
    "cast to an unknown dtype": (one_node("Cast", [2], to=-3), "dtype code -3"),
    "input of no dtype": (declaring("input", 0), "input 'x' has the dtype code 0"),
    **{f"{field} of an unknown dtype": (declaring(field, 999), "dtype code 999") for field in DECLARATIONS},
    "misfit weights": (one_node("Conv", [1, 2, 4, 4], normal((1, 3, 1, 1))), "Conv node 'y0': .*channels"),
    "misfit weights, any batch": (one_node("Conv", ["n", 2, 4, 4], normal((1, 3, 1, 1))), "channels"),
    "zero stride, any size": (one_node("MaxPool", [1, 1, "w"], kernel_shape=[1], strides=[0]), "stride"),
    "constant index": (one_node("Gather", [2], [5]), "index 5 is out of range"),
    "count of given pads": (
        model_of([node("Pad", ["x", "pads"], ["y"])], {"x": [2], "pads": np.int64([0, 0, 0])}),
        "take 2 pads, got 3",
    ),
    "huge weight": (with_weight(dims=HUGE, raw_data=bytes(8)), "over the limit"),
    "large weight": (with_weight(dims=[2**30], raw_data=bytes(8)), "doesn't hold that much"),
    "short weight": (with_weight(dims=[2], float_data=[1]), "doesn't hold that much"),
    "negative weight": (with_weight(dims=[-1], raw_data=bytes(8)), "negative shape"),
    "huge input": (one_node("Neg", HUGE), "input 'x' has shape .* over the limit"),
    "many axes": (one_node("Neg", [1] * 100), "100 axes"),
    "huge fill": (made_from("ConstantOfShape", HUGE), "over the limit"),
    "negative fill": (made_from("ConstantOfShape", [2, -3]), "negative shape"),
    "huge range": (made_from("Range", 0, 2**50, 1), "over the limit"),
    "huge tile": (one_node("Tile", [2], [2**40]), "over the limit"),
    "huge expansion": (one_node("Expand", [1], HUGE), "over the limit"),
}


@pytest.mark.parametrize("case", BAD)
def test_bad_file(case, tmp_path):
    refused(BAD[case][0], tmp_path, BAD[case][1])


def test_wrong_names_and_a_file_too_large_to_be_a_model(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.onnx"):
        nn.load_model(tmp_path / "absent.onnx")
    with pytest.raises(ValueError, match=r"must end in \.onnx or \.tflite, got 'weights\.pt'"):
        nn.load_model("weights.pt")
    with (tmp_path / "large.onnx").open("wb") as file:
        file.truncate(2**31)
    with pytest.raises(ValueError, match="2147483648 bytes"):
        nn.load_model(file.name)


def test_every_truncation(tmp_path):
    model = with_weight(dims=[2], float_data=[1, 2])
    del model.opset_import[1:]
    data = model.SerializeToString()
    for size in range(1, len(data)):
        refused(data[:size], tmp_path, "not an ONNX model")


def test_a_huge_input_of_axes_is_not_made_up_at_load(tmp_path):
    model = model_of([node("ReduceMax", ["x", "axes"], ["y"])], X, [value("y")])
    model.graph.input.append(value("axes", [2**26], np.int64))
    model.graph.node.append(node("Gather", ["x", "index"], ["z"]))
    model.graph.output.append(value("z"))
    model.graph.initializer.append(helper.make_tensor("index", TensorProto.INT64, [1], [5]))
    refused(model, tmp_path, "index 5")  # which comes after it, and shows how much memory loading took


def test_what_fits_only_some_sizes_or_one_branch_still_loads(tmp_path):
    assert load(one_node("Reshape", ["n", 3], [7, 3]), tmp_path)(normal((7, 3))).shape == (7, 3)
    assert_equal(load(one_node("Gather", ["n"], [99]), tmp_path)(np.arange(100)), [99])
    branches = {
        f"{name}_branch": graph_of([node("Reshape", ["x", "to"], [name])], {}, [value(name)], {"to": [size]})
        for name, size in (("then", 3), ("else", 2))
    }
    model = load(model_of([node("If", ["flag"], ["y"], **branches)], X | {"flag": np.True_}), tmp_path)
    assert_equal(model([1, 2], False), [1, 2])
    with pytest.raises(nn.ShapeError, match="If node 'y': Reshape node 'then'"):
        model([1, 2], True)


def test_a_size_that_only_a_call_reveals_is_refused_too(tmp_path):
    model = load(model_of([node("ConstantOfShape", ["x"], ["y"])], {"x": np.int64(HUGE)}), tmp_path)
    assert_equal(model([1, 2, 1]), np.zeros((1, 2, 1)))
    with pytest.raises(nn.ShapeError, match=r"^Model: ConstantOfShape node 'y': .* over the limit"):
        model(HUGE)


def external(dims=(2,), **entries):
    pairs = [dict(key=key, value=str(text)) for key, text in entries.items()]
    return with_weight(dims=dims, data_location=TensorProto.EXTERNAL, external_data=pairs)


@pytest.fixture
def folder(tmp_path):
    """It holds `data`, and links to a secret that lies outside."""
    inside = tmp_path / "model"
    (tmp_path / "model2").mkdir()
    inside.mkdir()
    for path in (inside / "data", tmp_path / "secret", tmp_path / "model2" / "secret"):
        path.write_bytes(b"x" + np.float32([1, 2, 3]).tobytes())
    for name, target in dict(link=tmp_path / "secret", up=tmp_path, near="data", circle="circle").items():
        (inside / name).symlink_to(target)
    return inside


def test_external_data_may_lie_at_any_offset_and_behind_a_link_within_the_folder(folder):
    assert_equal(load(external(location="near", offset=5, length=8), folder)([0, 0]), [2, 3])
    assert_equal(load(external(location="./data", offset=1), folder / "up" / "model")([0, 0]), [1, 2])


def test_external_data_outside_the_folder(folder):
    absolute = folder.parent / "secret", folder / "data", "C:\\secret"
    for location in ("../secret", "../model2/secret", "link", "up/secret", "nothing/../../secret", *absolute):
        refused(external(location=location), folder, "outside the model's folder")
    with pytest.raises(ValueError, match="the model has no folder"):
        nn.onnx.Backend.prepare(external(location="data"))


def test_a_model_and_its_data_may_be_links_into_one_folder_as_in_hugging_faces_cache(folder):
    snapshot = folder.parent / "snapshots" / "main"
    snapshot.mkdir(parents=True)
    for name, target in {
        "model.onnx": "model/blob",
        "model.onnx.data": "model/data",
        "leak": "secret",
    }.items():
        (snapshot / name).symlink_to(f"../../{target}")
    for location in ("model.onnx.data", "data"):
        assert_equal(load(external(location=location, offset=1), snapshot)([0, 0]), [1, 2])
    assert (snapshot / "model.onnx").is_symlink()
    for location in ("leak", "link", "../secret", "../../secret", "../../model2/secret", folder / "data"):
        refused(external(location=location), snapshot, "outside the model's folder")
    (snapshot / "model.onnx").unlink()
    refused(external(location="model.onnx.data"), snapshot, "outside the model's folder")


def test_external_data_that_is_not_there(folder):
    for location in ("absent", "", ".", "circle", "a\0b", "a" * 5000):
        refused(external(location=location), folder, "no such file|not a usable path")
    for entries in (dict(offset=6), dict(offset=-1), dict(offset=2**70), dict(length=4), dict(length=2**60)):
        refused(external(location="data", **entries), folder, "needs 8 bytes.* which has 13")
    refused(external([2**30], location="data"), folder, "needs 4294967296 bytes")
    refused(external(location="data", offset="ten"), folder, "must be whole numbers")


def test_overlapping_external_tensors_cannot_multiply_a_small_file(folder):
    model = external(location="data", offset=0)
    for offset in range(1, 5):
        model.graph.initializer.append(external(location="data", offset=offset).graph.initializer[0])
    refused(model, folder, "overlap")


def test_all_that_is_lacking_is_listed_at_once(tmp_path):
    inner = graph_of([node("Unheard", ["x"], ["z"])], {}, [value("z")])
    nodes = [
        node("Mystery", ["x"], ["a"]),
        node("FusedConv", ["a"], ["b"], domain="com.example"),
        node("Pad", ["b", "pads"], ["c"], mode="mirror"),
        node("Relu", ["c"], ["d"], slope=2.0),
        node("Cast", ["d"], ["e"], to=TensorProto.FLOAT8E5M2),
        node("MaxPool", ["e"], ["f"], kernel_shape=[1] * 4),
        node("If", ["f"], ["g"], then_branch=inner, else_branch=inner),
        node("Gelu", ["g"], ["h"]),
        node("Mystery", ["h"], ["y"]),
    ]
    model = model_of(nodes, X, [value("y")], {"pads": [0, 0]})
    assert refused(model, tmp_path, "lacks", nn.UnsupportedError).partition("lacks: ")[2] == (
        "Mystery, com.example.FusedConv, Pad (mode='mirror'), Relu (attribute 'slope'), Cast (dtype float8e5m2), "
        "MaxPool (4 spatial axes), Unheard, Gelu (in opset 19)"
    )
    refused(one_node("Neg", [2], opset=999), tmp_path, "opset 999", nn.UnsupportedError)
    refused(
        one_node("Add", [2], np.float32(1), opset=6, broadcast=1), tmp_path, "broadcast", nn.UnsupportedError
    )


def test_names_never_reach_generated_source(tmp_path, cl):
    x, w, a, b, y, axis, label = (
        f"hostile{i}\"'); }}\n#error */ __import__('os') {{0}} %s <b>" for i in range(7)
    )
    nodes = [node("Mul", [x, w], [a], label), node("Sub", [a, x], [b], label), node("Tanh", [b], [y], label)]
    load(model_of(nodes, {x: [axis, 2]}, [y], {w: np.float32([2, 3])}), tmp_path)
    source = """
        import sys, numpy as np, pyopencl, llvmlite.binding as llvm, nnops as nn

        seen = {}
        def watch(owner, name, position):
            original = getattr(owner, name)
            def watched(*args, **kwargs):
                seen.setdefault(name, []).append(str(args[position]))
                return original(*args, **kwargs)
            setattr(owner, name, watched)
        watch(llvm, "parse_assembly", 0)
        watch(pyopencl._cl, "_Program", 1)
        sys.addaudithook(lambda event, args: event == "compile" and seen.setdefault(event, []).append(str(args[0])))

        import onnx
        for device in ("cpu", "cl"):
            model = nn.onnx.Backend.prepare(onnx.load(sys.argv[1]), device)
            for _ in range(3):  # node by node, and then lowered
                assert np.allclose(model.run([np.ones((70_000, 2), np.float32)])[0], np.tanh([1, 2]))
        assert not any("hostile" in text for texts in seen.values() for text in texts)
        print(sorted(seen))
    """
    seen = run_python(source, str(tmp_path / "model.onnx"), NNOPS_CACHE_DIR=str(tmp_path / "cache"))
    assert seen.strip() == "['_Program', 'compile', 'parse_assembly']"
