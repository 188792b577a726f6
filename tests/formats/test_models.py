"""`load_model` and `Model`: calling, asking, copying, and whole networks."""

import copy
import doctest
import os
import pickle
import sys

import numpy as np
import onnx
import pytest
from helpers import DATA, assert_close, assert_equal, heavy_peer, normal, run_python, seq
from onnx_models import architectures, by_onnxruntime, load, model_of, node

import nnops as nn

A, B, WEIGHT = seq(2, 3), seq(3), np.float32([1, 10, 100])


def two_of_each():
    nodes = [node("Sub", ["a", "b:0"], ["difference"]), node("Mul", ["a", "w"], ["product"])]
    return model_of(nodes, {"a": ["n", 3], "b:0": [3]}, ["difference", "product"], {"w": WEIGHT})


@pytest.fixture
def model(tmp_path, device):
    return load(two_of_each(), tmp_path, device)


def assert_right(results, kind=np.ndarray):
    assert type(results) is tuple
    assert [type(y) for y in results] == [kind, kind]
    assert_equal(results[0], A - B, np.float32)
    assert_equal(results[1], A * WEIGHT, np.float32)


def test_inputs_go_by_position_by_name_or_in_a_dictionary(model):
    assert_right(model(A, B))
    assert_right(model(A, **{"b:0": B}))
    assert_right(model(**{"b:0": B, "a": A}))
    assert_right(model({"b:0": B, "a": A}))


def test_it_moves_and_casts_its_inputs_and_answers_in_the_kind_of_the_first(model, device):
    assert_right(model(A.astype(">f8", order="F"), nn.asarray(B, device=device)))
    assert_right(model(A.astype(np.uint8), [1, 2, 3]))
    for first in (A.tolist(), nn.asarray(A), nn.asarray(A, dtype=nn.int16, device=device)):
        assert_right(results := model(first, B), nn.Array)
        assert results[0].device == model.device == device
    torch = heavy_peer("torch")
    assert_right(model(torch.from_numpy(A), B), torch.Tensor)


@pytest.mark.parametrize(
    ("args", "names", "error", "message"),
    [
        ((A,), {}, TypeError, r"nothing was given for \['b:0'\]"),
        ((A, B, B), {}, TypeError, "but 3 were given"),
        ((A,), {"b": B}, TypeError, r"no input 'b'; the inputs are \['a', 'b:0'\]"),
        ((A, B), {"a": A}, TypeError, "'a' was given twice"),
        ((A.T, B), {}, nn.ShapeError, r"'a' must have shape \(None, 3\), but has shape \(3, 2\)"),
        ((B, B), {}, nn.ShapeError, "Add a batch axis"),
        ((A, B * 1j), {}, nn.DTypeError, "'b:0' must be float32, but is complex64"),
        ((A, None), {}, nn.DTypeError, "'b:0' must be float32, but is object"),
    ],
)
def test_wrong_inputs(tmp_path, args, names, error, message):
    with pytest.raises(error, match=f"^Model: .*{message}"):
        load(two_of_each(), tmp_path)(*args, **names)


def test_integers_must_fit_and_floats_are_never_truncated(tmp_path):
    model = load(model_of([node("Identity", ["x"], ["y"])], {"x": np.uint8([0, 0])}), tmp_path)
    assert_equal(model([0, 255]), [0, 255], np.uint8)
    with pytest.raises(nn.DTypeError, match="from -1 to 255"):
        model([-1, 255])
    with pytest.raises(nn.DTypeError, match="must be uint8, but is float64"):
        model([0.5, 1])


def test_specs(model, device):
    spec = nn.ArraySpec((None, 3), nn.float32, device)
    assert model.inputs == {"a": spec, "b:0": nn.ArraySpec((3,), nn.float32, device)}
    assert model.outputs == {"difference": spec, "product": spec}
    assert "'a': float32 (None, 3)" in repr(model)
    with pytest.raises(nn.ShapeError, match="leaves sizes open"):
        nn.infer(model, *model.inputs.values())


def test_it_works_inside_infer_explain_and_compile(model, device):
    spec = nn.ArraySpec((5, 3), nn.float32, device)
    assert nn.infer(model, spec, B) == nn.infer(model, nn.ArraySpec((5, 3), nn.float64), B) == (spec, spec)
    assert nn.explain(model, spec, B).flops == 30
    assert not nn.validate(model, nn.ArraySpec((5, 4)), B)
    assert_right(nn.compile(lambda a, b: model(abs(a), b))(nn.asarray(A, device=device), B), nn.Array)
    assert_right(model(A, B))


@pytest.mark.parametrize("last", ["Identity", "NonZero"])  # with and without a trace
def test_results_share_no_memory_with_inputs_weights_or_each_other(tmp_path, device, last):
    nodes = [
        node("Identity", ["x"], ["same"]),
        node("Transpose", ["w"], ["weight"]),
        node(last, ["x"], ["z"]),
    ]
    model = load(model_of(nodes, {"x": [3]}, ["same", "weight", "z"], {"w": WEIGHT}), tmp_path, device)
    x = nn.asarray(B, device=device, copy=True)
    for _ in range(2):
        same, weight, _ = model(x)
        assert_equal(same, B)
        assert_equal(weight, WEIGHT)
        same[...], weight[...] = 0, 0


def test_the_part_before_a_shape_that_depends_on_values_is_still_fused(tmp_path, device):
    nodes = [
        node("MatMul", ["x", "w"], ["product"]),
        node("Relu", ["product"], ["scores"]),
        node("NonZero", ["scores"], ["places"]),
        node("Shape", ["scores"], ["shape"], end=1),
        node("Add", ["places", "shape"], ["y"]),
    ]
    proto = model_of(nodes, {"x": ["n", 3]}, ["y", "scores"], {"w": normal((3, 4))})
    model = load(proto, tmp_path, device)
    for x in (normal((2, 3)), normal((5, 3)), normal((5, 3), seed=1)):
        with nn.profile() as profile:
            results = model(x)
        assert "linear+relu" in str(profile)
        for result, wanted in zip(results, by_onnxruntime(proto, x=x), strict=True):
            assert_close(result, wanted)
    with pytest.raises(nn.UnsupportedError, match="values"):
        nn.infer(model, x)


def test_a_model_may_have_no_inputs_or_one_with_no_axes(tmp_path):
    assert_equal(load(model_of([node("Neg", ["w"], ["y"])], {}, constants={"w": B}), tmp_path)(), -B)
    y = load(model_of([node("Neg", ["x"], ["y"])], {"x": []}), tmp_path)(np.float32(2))
    assert (type(y), y.tolist()) == (np.ndarray, -2)


def test_copies_and_pickles_need_no_file(tmp_path, device):
    folder = tmp_path / "mes modèles (2)"
    (folder / "données").mkdir(parents=True)
    path, data = folder / "Réseau.ONNX", "données/poids 1.bin"
    onnx.save(two_of_each(), path, "protobuf", save_as_external_data=True, location=data, size_threshold=0)
    model = nn.load_model(path, device=device)
    assert_right(nn.load_model(os.path.relpath(path))(A, B))
    for file in (path, folder / data):
        file.unlink()
    assert model.to_device(device) is model
    assert model.to_device("cpu").device == "cpu"
    for other in (
        pickle.loads(pickle.dumps(model)),
        copy.deepcopy(model),
        model.to_device("cpu").to_device(device),
    ):
        assert other.device == device
        assert_right(other(A, B))


def test_the_first_format_of_pickle_still_opens():
    model = pickle.loads((DATA / "model-1.pickle").read_bytes())
    assert_right(model(A, B))
    with pytest.raises(ValueError, match="format 99, by a newer nnops"):
        model.__setstate__(model.__getstate__() | {"format": 99})


def test_the_second_format_of_pickle_keeps_the_options():
    """It has dtype=float16 and seed=1. Its outputs are a product with [[1 + 2**-12]], and three uniform draws."""
    model = pickle.loads((DATA / "model-2.pickle").read_bytes())
    product, draws = model(np.float32([[3]]))
    assert product.tolist() == [[3]]
    wanted = nn.random.Generator(nn.random.Philox(1)).uniform(0.0, 1.0, 3, dtype=nn.float32)
    assert draws.tolist() == wanted.tolist()


def test_onnx_is_imported_on_first_use_and_its_absence_names_the_extra(tmp_path):
    load(two_of_each(), tmp_path)
    source = """
        import sys, nnops as nn
        assert "onnx" not in sys.modules and not hasattr(nn, "nothing")
        sys.modules["onnx"] = None
        for use in (lambda: nn.load_model(sys.argv[1]), lambda: nn.onnx):
            try:
                use()
            except ImportError as error:
                print(error)
    """
    printed = run_python(source, str(tmp_path / "model.onnx"), NNOPS_CACHE_DIR=str(tmp_path / "empty"))
    assert printed.count('pip install "nnops[onnx]"') == 2


def test_the_backend(device):
    backend = nn.onnx.Backend
    assert backend.supports_device(device.upper())
    assert not any(map(backend.supports_device, ["CUDA", "CL:99"]))
    assert backend.is_compatible(two_of_each(), device)
    assert not backend.is_compatible(model_of([node("Nothing", ["x"], ["y"])], {"x": [1]}))
    assert_right(tuple(results := backend.run_model(two_of_each(), {"a": A, "b:0": B}, device)))
    assert results["product"] is results[1]
    assert_equal(
        backend.run_node(node("Clip", ["x"], ["y"], max=2.0), [B], device, opset_version=9)[0], [1, 2, 2]
    )
    examples = doctest.DocTestParser().get_doctest(
        backend.__doc__, {"nn": nn, "np": np}, "Backend", None, None
    )
    assert doctest.DocTestRunner().run(examples) == (0, 2)


def test_mobilenet_with_a_symbolic_batch_and_size(tmp_path):
    proto = architectures.mobilenet_v2(batch="n", side="side")
    model = load(proto, tmp_path)
    for x in (normal((1, 3, 64, 64)), normal((3, 3, 33, 47))):
        assert_close(model(x), *by_onnxruntime(proto, image=x), bound=1e-4)
    with pytest.raises(nn.ShapeError, match=r"Pass x.transpose\(0, 3, 1, 2\)"):
        model(normal((1, 32, 32, 3)))


def trained_weights():
    try:
        from huggingface_hub import hf_hub_download
        from safetensors.numpy import load_file

        return load_file(hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors"))
    except Exception as error:  # the hub's client has many kinds of network error
        if os.environ.get("CI"):
            raise
        pytest.skip(f"needs the demo extra, and the weights: {error!r}")


# Prints the peak of the process's own memory, which `getrusage` would inherit from this one.
CLASSIFY = """
    import re, sys, numpy as np
    x = np.load(sys.argv[2])
    {}
    np.save(sys.argv[3], [run(), run()][1])
    print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
OURS = "import nnops; model = nnops.load_model(sys.argv[1]); run = lambda: model(x)"
THEIRS = "import onnxruntime as o; s = o.InferenceSession(sys.argv[1]); run = lambda: s.run(None, dict(image=x))[0]"


def test_trained_resnet50_matches_onnxruntime_in_no_more_than_half_as_much_memory_again(tmp_path, cl):
    heavy_peer("onnxruntime")  # before the download
    proto, x = architectures.resnet50(trained_weights()), normal((1, 3, 224, 224))
    (wanted,) = by_onnxruntime(proto, image=x)
    for device in ("cpu", cl):
        model = load(proto, tmp_path, device)
        for _ in range(2):  # which leaves every kernel on disk, so that no compiler is measured below
            assert_close(model(x), wanted, bound=1e-4)
    if sys.platform == "linux":
        np.save(tmp_path / "x.npy", x)
        paths, peaks = [str(tmp_path / name) for name in ("model.onnx", "x.npy", "y.npy")], []
        for engine in (OURS, THEIRS):
            peaks.append(int(run_python(CLASSIFY.format(engine), *paths)))
            assert_close(np.load(paths[2]), wanted, bound=1e-4)
        assert peaks[0] <= 1.5 * peaks[1]
