"""Whole networks on the CPU, from the same file as each peer."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import nnops as nn

from .engines import onnx_session, openvino_settings
from .mediapipe_models import NEEDS_CUSTOM_OPERATORS, mediapipe_models
from .method import check, has, mean_row, milliseconds, race, table
from .processes import python

BOUND = 1e-4
PEAK = """
import re, numpy as np
x = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)
{}
for _ in range(3):
    run(x)
print(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1])
"""
LOADERS = {
    "nnops": "import nnops; run = nnops.load_model({path!r})",
    "ONNX Runtime": "import onnxruntime; session = onnxruntime.InferenceSession({path!r})\n"
    "run = lambda x: session.run(None, dict(image=x))",
}


def onnx_runtime(path, x, threads):
    session = onnx_session(path, threads)
    return lambda: session.run(None, {"image": x})[0]


def openvino(path, x, threads):
    import openvino

    request = openvino.Core().compile_model(path, "CPU", openvino_settings(threads)).create_infer_request()
    return lambda: request.infer([x], share_inputs=True, share_outputs=True)[0]


def litert(path, x, threads, kernels="AUTO"):
    """It applies XNNPACK by default. The input is set once, and the results stay in its buffers."""
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    interpreter = Interpreter(
        str(path), num_threads=threads, experimental_op_resolver_type=OpResolverType[kernels]
    )
    interpreter.allocate_tensors()
    interpreter.set_tensor(interpreter.get_input_details()[0]["index"], x)
    interpreter.invoke()
    return interpreter.invoke, [interpreter.get_tensor(y["index"]) for y in interpreter.get_output_details()]


def classifier_row(name, path):
    from .torch_networks import exact_logits

    x, threads = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32), nn.get_num_threads()
    start = time.perf_counter()
    model = nn.load_model(path)
    model(x)
    first = time.perf_counter() - start
    calls = {
        "nnops": lambda: model(x),
        "ONNX Runtime": onnx_runtime(path, x, threads),
        "OpenVINO": openvino(path, x, threads),
    }
    expected = exact_logits(path, x, "cpu")
    for contender, call in calls.items():
        check(f"{contender} on {name}", call(), expected, BOUND)
    ours, *peers = race(calls, rounds=11, seconds=0.15).values()
    return [name, *map(milliseconds, (ours, *peers)), f"**{min(peers) / ours:.2f}**", f"{first:.1f}"]


def peak_memory(path):
    peaks = {name: int(python(PEAK.format(load.format(path=path)))) / 1e3 for name, load in LOADERS.items()}
    ours, theirs = peaks.values()
    return (
        f"A process that loads and runs ResNet-50, with its kernels in the disk cache, peaks at {ours:.0f} MB. With "
        f"ONNX Runtime it peaks at {theirs:.0f} MB, so the ratio is {ours / theirs:.2f}."
    )


def classifiers():
    if not has("onnx", "onnxruntime", "openvino"):
        yield "The classifiers are left out: they need the `peers` extra."
        return
    from benchmarks.architectures import ARCHITECTURES

    with tempfile.TemporaryDirectory() as folder:
        paths = {name: str(Path(folder, f"{name}.onnx")) for name in ARCHITECTURES}
        for name, build in ARCHITECTURES.items():
            Path(paths[name]).write_bytes(build().SerializeToString())
        header = ["network", "nnops, ms", "ONNX Runtime", "OpenVINO", "ratio", "loading and first call, s"]
        yield table(header, [classifier_row(*pair) for pair in paths.items()])
        if sys.platform == "linux":
            yield peak_memory(paths["ResNet-50"])


def mediapipe_times(name, path):
    model = nn.load_model(path)
    (spec,) = model.inputs.values()
    x = np.random.default_rng(0).random([n or 1 for n in spec.shape], np.float32)
    invoke, expected = litert(path, x, nn.get_num_threads())
    if name == "pose_landmark_full":  # on noise, XNNPACK is itself 1e-4 from float64 in one of its outputs
        expected = litert(path, x, 1, "BUILTIN_WITHOUT_DEFAULT_DELEGATES")[1]
    results = model(x)
    for result, wanted in zip(results if isinstance(results, tuple) else [results], expected, strict=True):
        if wanted.any():
            check(f"nnops on {name}", result, wanted, BOUND)
        else:
            np.testing.assert_equal(result, wanted)
    return race({"nnops": lambda: model(x), "LiteRT": invoke}, rounds=9).values()


def mediapipe():
    if not has("tflite", "ai_edge_litert"):
        yield "MediaPipe's models are left out: they need the `peers` extra."
        return
    times = {
        name: mediapipe_times(name, path)
        for name, path in mediapipe_models().items()
        if name != NEEDS_CUSTOM_OPERATORS
    }
    rows = [
        [name, *map(milliseconds, (ours, peer)), f"{peer / ours:.2f}"] for name, (ours, peer) in times.items()
    ]
    ratios = [peer / ours for ours, peer in times.values()]
    yield table(["model", "nnops, ms", "LiteRT", "ratio"], [*rows, mean_row(2, ratios)])
