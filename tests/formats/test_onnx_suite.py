"""ONNX's own backend suite. Each of its tests passes, or is refused at load by the name of what nnops lacks."""

import functools
import re
import warnings

import onnx.backend.test
import pytest

import nnops as nn

PARTS = 4
LIGHT_MODELS = [
    "bvlc_alexnet", "densenet121", "inception_v1", "inception_v2", "resnet50", "shufflenet", "squeezenet", "vgg19",
    "zfnet512",
]  # fmt: skip
ON_OPENCL = re.compile(
    r"test_(basic_conv|conv|\w*pool|resize|upsample|\w*quantizelinear|qlinear|matmulinteger)"
)
NARROW_DTYPES = r"dtype float[468]"
BY_CHANCE = "test_bernoulli"  # these expect the very numbers that NumPy once drew


class Backend(nn.onnx.Backend):
    """The suite knows only "CPU" and "CUDA", so the device comes from here."""

    device = "cpu"

    @classmethod
    def is_compatible(cls, model, device="CPU"):
        return True  # so that a refusal is seen, and not skipped

    @classmethod
    def prepare(cls, model, device="CPU"):
        cls.model, cls.is_loaded = model, False
        prepared = super().prepare(model, cls.device)
        cls.is_loaded = True
        return prepared


@functools.cache
def suite():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # its cases overflow on purpose as they are made
        return onnx.backend.test.BackendTest(Backend).test_cases


def names_of(kind):
    names = vars(suite()[f"OnnxBackend{kind}ModelTest"])
    return sorted(name for name in names if name.endswith("_cpu") and not name.startswith(BY_CHANCE))


def run(kind, name, device):
    Backend.device = device
    getattr(suite()[f"OnnxBackend{kind}ModelTest"](name), name)()


def refusals(kind, names, device):
    refused, failed = {}, {}
    for name in names:
        try:
            run(kind, name, device)
        except nn.UnsupportedError as error:
            words = set(re.findall(r"\w+", str(error).partition("lacks: ")[2]))
            is_named = "dtype" in words or words & set(re.findall(r'"(\w+)"', str(Backend.model.graph)))
            (refused if is_named and not Backend.is_loaded else failed)[name] = str(error)
        except Exception as error:
            failed[name] = repr(error)[:500]
    assert not failed, failed
    return refused


@pytest.mark.parametrize("part", range(PARTS))
def test_nodes_on_the_cpu(part):
    names = names_of("Node")[part::PARTS]
    assert len(names) - len(refusals("Node", names, "cpu")) >= 1990 / PARTS


def test_convolutions_pooling_resizing_and_quantized_nodes_on_opencl(cl):
    names = list(filter(ON_OPENCL.match, names_of("Node")))
    refused = refusals("Node", names, cl)
    assert all(re.search(NARROW_DTYPES, reason) for reason in refused.values()), refused
    assert len(names) - len(refused) >= 159


def test_simple_models():
    names = names_of("Simple")
    assert len(names) - len(refusals("Simple", names, "cpu")) >= 14


@pytest.mark.parametrize("name", LIGHT_MODELS)
def test_light_model(name, tmp_path, monkeypatch):
    monkeypatch.setenv("ONNX_MODELS", str(tmp_path))
    monkeypatch.setattr("onnx.backend.test.runner.urlretrieve", None)  # they come in the package
    run("Real", f"test_{name}_cpu", "cpu")
