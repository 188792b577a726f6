"""A model's graph is kept on disk, so that a later process needn't read the file again."""

import gc
import itertools
import os
import pickle
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import assert_close, assert_equal, normal, run_python
from onnx_models import load, model_of, node
from test_tflite_files import small_network

import nnops as nn
from nnops._base.paging import aligned_copies
from nnops._formats import model as loading

X = normal((3, 64))


def layers(*weights):
    names = ["x", *(f"h{i}" for i in range(len(weights) - 1)), "y"]
    nodes = [node("MatMul", [names[i], f"w{i}"], [names[i + 1]]) for i in range(len(weights))]
    return model_of(nodes, {"x": ["n", 64]}, constants={f"w{i}": w for i, w in enumerate(weights)})


@pytest.fixture
def entries(tmp_path, monkeypatch):
    """Gives the stored graphs. Only they go to an empty cache: the kernels stay in the usual one."""
    from nnops._base import disk_cache

    class Apart(disk_cache.Entry):
        def __init__(self, folder, *others):
            super().__init__(tmp_path / "graphs", *others)

    monkeypatch.setattr("nnops._formats.stored.Entry", Apart)
    return lambda: sorted((tmp_path / "graphs").glob("*"))


def without_readers(path, **options):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(loading, "reader", None)
        return nn.load_model(path, **options)


def test_a_second_load_needs_no_reader_and_keeps_no_weights(device, tmp_path, entries):
    weights = [
        normal((64, 64)),
        np.ones((64, 64), np.float32),
        np.tril(normal((64, 64), seed=1), -9),
        normal((64, 64)),
    ]
    onnx.save(layers(*weights), path := tmp_path / "model.onnx")
    first, second = nn.load_model(path, device=device), without_readers(path, device=device)
    (entry,) = entries()
    assert entry.stat().st_size < 1.5 * weights[0].nbytes  # the ones match in too many places to be found
    assert (second.inputs, second.outputs) == (first.inputs, first.outputs)
    path.unlink()
    for model in (second, pickle.loads(pickle.dumps(second)), second.to_device("cpu")):
        assert_close(model(X), np.linalg.multi_dot([X.astype(float), *weights]))


def test_every_part_of_a_file_counts_towards_its_key(tmp_path, entries, monkeypatch):
    monkeypatch.setattr("nnops._formats.stored._HASHED_AT_ONCE", 5000)
    w, path = normal((64, 64)), tmp_path / "model.onnx"
    for count, row in enumerate((0, 25, 45, 63), 1):
        w[row] += 1
        onnx.save(layers(w), path)
        assert_close(nn.load_model(path)(X), X.astype(float) @ w)
        without_readers(path)
        assert len(entries()) == count


def test_a_model_of_fixed_sizes_is_traced_once_for_all_processes(tmp_path, entries, monkeypatch):
    w, bias, table = normal((64, 64)), normal((64,)), normal((50, 64))
    nodes = [
        node("Gather", ["table", "x"], ["rows"]),
        node("Gemm", ["rows", "w", "bias"], ["sums"], transB=1),
        node("Mul", ["sums", "bias"], ["y"]),
    ]
    constants = dict(w=w, bias=bias, table=table)
    onnx.save(
        model_of(nodes, {"x": np.array([1, 2, 3])}, constants=constants), path := tmp_path / "model.onnx"
    )
    exact = (table.astype(float) @ w.T + bias) * bias
    assert_close(nn.load_model(path)(np.array([1, 2, 3])), exact[1:4])
    assert [entry.stat().st_size < table.nbytes for entry in entries()] == [True, True]
    monkeypatch.setattr("nnops._graph.compiled.Tracer", None)
    model = without_readers(path)
    for rows in ([4, 0, -1], [7, 7, 8], [9, 1, 2]):
        assert_close(model(np.array(rows)), exact[rows])
    with pytest.raises(IndexError, match="Gather"):
        model(np.array([0, 50, 0]))


def test_a_tflite_file_is_kept_too(tmp_path, entries):
    (path := tmp_path / "model.tflite").write_bytes(bytes(small_network()))
    first, second = nn.load_model(path), without_readers(path)
    x = normal((2, 7, 6, 8))
    np.testing.assert_equal(second(x), first(x))


def test_one_changed_weight_makes_another_entry(tmp_path, entries):
    w = normal((64, 64))
    for w[40, 40] in (1, 2, 1):
        onnx.save(layers(w), tmp_path / "model.onnx")
        assert_close(nn.load_model(tmp_path / "model.onnx")(X), X.astype(float) @ w)
    assert len(entries()) == 2


def test_a_model_with_external_data_is_read_every_time(tmp_path, entries):
    w = normal((64, 64))
    onnx.save(layers(w), tmp_path / "model.onnx", save_as_external_data=True, location="data")
    for gain in (1, 2):
        (tmp_path / "data").write_bytes((gain * w).tobytes())
        assert_close(nn.load_model(tmp_path / "model.onnx")(X), X.astype(float) @ w * gain)
    assert not entries()


def test_a_damaged_entry_is_made_again(tmp_path, entries):
    onnx.save(layers(w := normal((64, 64))), path := tmp_path / "model.onnx")
    nn.load_model(path)
    (entry,) = entries()
    entry.write_bytes(entry.read_bytes()[:-9])
    for loader in (nn.load_model, without_readers):
        assert_close(loader(path)(X), X.astype(float) @ w)


def test_a_later_process_does_not_import_onnx(tmp_path):
    onnx.save(layers(np.ones((64, 64), np.float32)), path := tmp_path / "model.onnx")
    source = """
        import sys, numpy as np, nnops as nn
        print(nn.load_model(sys.argv[1])(np.ones((3, 64), np.float32)).sum(), "onnx" in sys.modules)
    """
    nn.load_model(path)
    assert run_python(source, str(path)).split() == ["12288.0", "False"]


def test_a_file_that_is_replaced_while_it_loads_is_read_again(tmp_path, entries, monkeypatch):
    onnx.save(layers(normal((64, 64)), normal((64, 64), seed=1)), path := tmp_path / "model.onnx")
    nn.load_model(path)
    w = normal((64, 64), seed=2)

    def copies_of_another(file, places):
        onnx.save(layers(w), path)
        return aligned_copies(file, places)

    monkeypatch.setattr("nnops._formats.stored.aligned_copies", copies_of_another)
    assert_close(nn.load_model(path)(X), X.astype(float) @ w)


def test_a_python_without_nameless_files_keeps_the_copy_in_memory(tmp_path, entries, monkeypatch):
    monkeypatch.setattr("nnops._base.paging._MIN_BYTES", 0)
    monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    onnx.save(layers(w := normal((64, 64))), path := tmp_path / "model.onnx")
    assert_close(nn.load_model(path)(X), X.astype(float) @ w)


def resident_in_nameless_files():
    """In kilobytes, for each that is mapped."""
    return re.findall(r"/#\d+ \(deleted\)\n(?:.*\n)*?Rss: +(\d+)", Path("/proc/self/smaps").read_text())


@pytest.mark.skipif(not hasattr(os, "O_TMPFILE"), reason="elsewhere the file stays in memory")
@pytest.mark.parametrize("has_room", [True, False])
def test_packed_weights_leave_memory_and_outlive_their_file(tmp_path, entries, monkeypatch, has_room):
    monkeypatch.setattr("nnops._base.paging._MIN_BYTES", 0)
    monkeypatch.setenv("TMPDIR", str(tmp_path if has_room else tmp_path / "missing"))
    try:
        os.close(os.open(tmp_path, os.O_TMPFILE | os.O_RDWR))
    except OSError:
        pytest.skip("this file system has no nameless files")
    weights = [normal((64, 64), seed=seed) for seed in range(3)]
    onnx.save(layers(*weights), path := tmp_path / "model.onnx")
    exact, original = np.linalg.multi_dot([X.astype(float), *weights]), path.read_bytes()
    gc.collect()
    others = resident_in_nameless_files()
    model = nn.load_model(path)
    path.write_bytes(bytes(len(original)))
    assert_close(model(X), exact)
    assert sorted(resident_in_nameless_files()) == sorted(others + ["0"] * has_room)
    assert model.__getstate__()["data"] == original
    assert_close(pickle.loads(pickle.dumps(model))(X), exact)


def test_a_model_with_a_long_formula_is_stored_and_loaded(tmp_path, entries):
    """It is deeper than `pickle` can recurse."""
    names = ["x", *(f"t{i}" for i in range(379)), "y"]
    nodes = [node("Add", [a, "one"], [b]) for a, b in itertools.pairwise(names)]
    model = model_of(nodes, {"x": [300]}, constants=dict(one=np.float32(1)))
    for _ in range(2):
        assert_equal(load(model, tmp_path)(np.zeros(300, np.float32)), np.full(300, 380))
    assert len(entries()) == 2  # the graph and its executable
