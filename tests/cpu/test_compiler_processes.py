"""On an empty cache, other processes compile a model's kernels."""

import numpy as np
import pytest
from helpers import normal, run_python
from onnx_models import model_of, node

SOURCE = """
    import sys, numpy as np, nnops as nn
    from nnops.cpu.runtime import compiler_processes

    if sys.argv[2] == "noisy":  # the other processes find a sitecustomize that prints
        sys.path.insert(0, sys.argv[1].removesuffix("model.onnx"))
    model = nn.load_model(sys.argv[1])
    started = list(compiler_processes._idle)
    if sys.argv[2] == "killed":
        for process in started:
            process.kill()
    print(len(started), model(np.zeros((2, 8), np.float32)).sum(), "numba" in sys.modules)
"""


@pytest.mark.parametrize(("fate", "compiles_here"), [("alive", False), ("noisy", False), ("killed", True)])
def test_the_answer_is_the_same_whoever_compiles(tmp_path, fate, compiles_here):
    nodes = [node("Gemm", ["x", "w", "bias"], ["y"])]
    proto = model_of(nodes, {"x": [2, 8]}, constants=dict(w=normal((8, 4)), bias=np.full(4, 3, np.float32)))
    (path := tmp_path / "model.onnx").write_bytes(proto.SerializeToString())
    (tmp_path / "sitecustomize.py").write_text("print('Loading', flush=True)")
    settings = dict(NNOPS_CACHE_DIR=str(tmp_path / "cache"), NNOPS_NUM_THREADS="2")
    assert run_python(SOURCE, str(path), fate, **settings).split() == ["2", "24.0", str(compiles_here)]
    if fate == "alive":
        assert run_python(SOURCE, str(path), fate, **settings).split() == ["0", "24.0", "False"]
