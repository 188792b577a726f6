"""bfloat16 and integers of a few bits, which are held in wider dtypes."""

import pickle

import numpy as np
import onnx
import pytest
from helpers import assert_close, assert_equal, normal
from onnx import TensorProto, helper
from onnx.helper import make_node as node
from onnx_models import model_of, one_node

import nnops as nn

BFLOAT16 = helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16)


@pytest.mark.parametrize("is_external", [False, True])
def test_narrow_weights(is_external, tmp_path):
    w, row = normal((41, 31)).astype(BFLOAT16), (np.arange(31 * 41).reshape(41, 31) % 16 - 8)
    nodes = [
        node("Cast", ["w"], ["wide"], to=TensorProto.FLOAT),
        node("DequantizeLinear", ["row", "scale"], ["real"]),
        node("Add", ["wide", "real"], ["both"]),
        node("MatMul", ["x", "both"], ["y"]),
    ]
    constants = dict(
        w=w, row=row.astype(helper.tensor_dtype_to_np_dtype(TensorProto.INT4)), scale=np.float32(0.5)
    )
    proto, x = model_of(nodes, {"x": [2, 41]}, constants=constants, opset=21), normal((2, 41))
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=is_external, size_threshold=100)
    model = nn.load_model(tmp_path / "m.onnx")
    for loaded in model, pickle.loads(pickle.dumps(model)):
        assert_close(loaded(x), x @ (w.astype(float) + row / 2), np.float32)


def test_a_cast_to_bfloat16_rounds_to_even(device):
    upper = np.arange(2**7, 2**16, 3, dtype=np.uint32) << 16
    x = np.concatenate([upper | lower for lower in (0, 0x7FFF, 0x8000, 0x8001)]).view(np.float32)
    x = np.append(x[~(abs(x) < np.finfo(np.float32).tiny * 2**24)], np.float32([0, np.inf, -np.inf, 3.4e38]))
    model = nn.load_model(one_node("Cast", x, to=TensorProto.BFLOAT16), device=device)
    with np.errstate(all="ignore"):
        assert_equal(model(x), x.astype(BFLOAT16).astype(np.float32), np.float32)
