"""The forms in which a model can come: bytes, files, messages and PyTorch modules."""

import io
import pickle
import zipfile

import numpy as np
import pytest
import tflite_writer
from helpers import assert_close, assert_equal, heavy_peer, normal
from onnx_models import one_node

import nnops as nn

X = np.float32([-1, 2])
PROTO = one_node("Neg", X)
FILES = dict(onnx=PROTO.SerializeToString(), tflite=bytes(tflite_writer.one("NEG", [X])))


@pytest.mark.parametrize("kind", FILES)
def test_the_content_tells_the_format(kind, tmp_path):
    (path := tmp_path / "0a1b2c").write_bytes(data := FILES[kind])
    changing = bytearray(data)
    with path.open("rb") as file:
        models = list(map(nn.load_model, [data, changing, memoryview(data), io.BytesIO(data), file, path]))
    changing[:] = bytes(len(data))
    for model in models:
        assert_equal(pickle.loads(pickle.dumps(model))(X), -X)


def test_a_message_is_left_as_it_was():
    proto = one_node("Add", [2000], normal((2000,)))
    before = proto.SerializeToString()
    assert_equal(nn.load_model(proto)(np.zeros(2000)), normal((2000,)))
    assert proto.SerializeToString() == before


def test_a_bundle_lists_its_models(tmp_path):
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as bundle:
        for name in ("hand_detector.tflite", "geometry.binarypb", "hand_landmarks.tflite"):
            bundle.writestr(name, FILES["tflite"])
    (path := tmp_path / "hands.task").write_bytes(b"\0\0" + archive.getvalue())
    for source in path, archive.getvalue():
        with pytest.raises(
            ValueError, match=r"holds 'hand_detector.tflite', 'hand_landmarks.tflite'\. Load one"
        ):
            nn.load_model(source)
    assert_equal(nn.load_model(zipfile.ZipFile(path).read("hand_detector.tflite"))(X), -X)


@pytest.mark.parametrize(
    ("source", "options", "error", "message"),
    [
        (b"", {}, ValueError, "empty"),
        (b"no model at all", {}, ValueError, "not an ONNX model"),
        (io.StringIO("text"), {}, TypeError, "mode 'rb'"),
        (3, {}, TypeError, "got int"),
        ("weights.safetensors", {}, ValueError, "nn.from_torch"),
        (PROTO, dict(dtype=nn.int8), nn.DTypeError, "must be float16"),
        (PROTO, dict(seed=-1), ValueError, "seed"),
    ],
    ids=range(7),
)
def test_bad_arguments(source, options, error, message):
    with pytest.raises(error, match=message):
        nn.load_model(source, **options)


def test_quantizing_a_model_says_what_does_that():
    for attempt in lambda: nn.quantize(nn.load_model(PROTO)), lambda: nn.quantize(PROTO, nn.Quantization(1)):
        with pytest.raises(TypeError, match=r"onnxruntime\.quantization"):
            attempt()
    with pytest.raises(TypeError, match="quant is missing"):
        nn.quantize(X)


def test_a_pytorch_module():
    torch, _ = heavy_peer("torch"), heavy_peer("onnxscript")
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Linear(6, 4), torch.nn.Dropout(), torch.nn.BatchNorm1d(4).eval())
    model = nn.from_torch(module, normal((2, 6)), dynamic_shapes=({0: "batch"},))
    assert [part.training for part in module] == [True, True, False]
    assert model.inputs["input"].shape == (None, 6)
    x = torch.randn(5, 6)
    y = model(x)
    assert isinstance(y, torch.Tensor)
    assert_close(y, module.eval()(x).detach())
    for wrong in nn.compile, nn.load_model:
        with pytest.raises(TypeError, match=r"nn\.from_torch"):
            wrong(module)
    with pytest.raises(TypeError, match=r"must be a torch\.nn\.Module"):
        nn.from_torch(abs, x)

    class MadeOfOurs(torch.nn.Module):
        def forward(self, x):
            return nn.relu(x)

    assert_equal(nn.compile(MadeOfOurs())(X), [0, 2])
