"""The ONNX classifiers in PyTorch, with batch norm folded: in float64 to check against, and at its best on a GPU."""

import tempfile
from pathlib import Path

import numpy as np
import onnx
import torch
import torch.nn.functional as F
from benchmarks.architectures import resnet50

import nnops as nn

from .method import BATCH, REPLAYS, check, graphed, race, table, wait


def in_pytorch(model, dtype, device, fuses=False):
    """With `fuses`, cuDNN adds the residual and applies ReLU inside the convolution."""
    weights = {
        t.name: torch.from_numpy(onnx.numpy_helper.to_array(t).astype(np.float64))
        for t in model.graph.initializer
    }
    makers = {node.output[0]: node for node in model.graph.node}
    for norm in (node for node in model.graph.node if node.op_type == "BatchNormalization"):
        (scale, bias, mean, variance), w = map(weights.get, norm.input[1:]), makers[norm.input[0]].input[1]
        gain = scale / (variance + 1e-5).sqrt()
        weights[w] = (weights[w] * gain[:, None, None, None]).contiguous(memory_format=torch.channels_last)
        weights[norm.output[0]] = bias - mean * gain
    weights = {name: value.to(device, dtype) for name, value in weights.items()}

    def forward(image):
        values = {"image": image}

        def convolution(norm):
            conv = makers[norm.input[0]]
            options = {a.name: onnx.helper.get_attribute_value(a) for a in conv.attribute}
            geometry = options["strides"], options["pads"][:2], (1, 1), options["group"]
            return value(conv.input[0]), weights[conv.input[1]], weights[norm.output[0]], *geometry

        def relu(name):
            before = makers[name]
            if not fuses:
                return value(name).relu_()
            if before.op_type == "Add":
                x, w, *rest = convolution(makers[before.input[0]])
                return torch.cudnn_convolution_add_relu(x, w, value(before.input[1]), 1, *rest)
            return torch.cudnn_convolution_relu(*convolution(before))

        def value(name):
            if name not in values:
                node = makers[name]
                first, *others = node.input
                values[name] = {
                    "BatchNormalization": lambda: F.conv2d(*convolution(node)),
                    "Relu": lambda: relu(first),
                    "Clip": lambda: value(first).clamp_(0, 6),
                    "Add": lambda: value(first) + value(others[0]),
                    "MaxPool": lambda: F.max_pool2d(value(first), 3, 2, 1),
                    "GlobalAveragePool": lambda: value(first).mean((2, 3)),
                    "Flatten": lambda: value(first),
                    "Gemm": lambda: F.linear(value(first), *map(weights.get, others)),
                }[node.op_type]()
            return values[name]

        logits = value("logits")
        values.clear()
        return logits

    return forward


def exact_logits(path, x, device):
    return (
        in_pytorch(onnx.load(path), torch.float64, device)(torch.from_numpy(x).to(device, torch.float64))
        .cpu()
        .numpy()
    )


def in_half_precision(model):
    for tensor in model.graph.initializer:
        tensor.CopyFrom(
            onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor).astype(np.float16), tensor.name)
        )
    for end in (*model.graph.input, *model.graph.output):
        end.type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    return model


def gpu_row(dtype, batch):
    model = resnet50(batch=batch) if dtype == "float32" else in_half_precision(resnet50(batch=batch))
    x = np.random.default_rng(0).standard_normal((batch, 3, 224, 224)).astype(dtype)
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(model, path := Path(folder, "resnet50.onnx"))
        ours, expected = nn.load_model(path, device="cl"), exact_logits(path, x, "cuda")
    image, tensor = (
        nn.asarray(x, device="cl"),
        torch.from_numpy(x).cuda().contiguous(memory_format=torch.channels_last),
    )
    bound, calls = 1e-4 if dtype == "float32" else 5e-3, {"nnops": lambda: ours(image)}
    for _ in range(3):
        check(f"nnops in {dtype}", ours(image), expected, bound)
    forwards = {fuses: in_pytorch(model, tensor.dtype, "cuda", fuses) for fuses in (False, True)}
    for fuses, forward in forwards.items():  # a graph doesn't keep their weights alive
        check(f"PyTorch in {dtype}", forward(tensor).cpu(), expected, bound)
        calls[fuses] = graphed(lambda forward=forward: forward(tensor))
    times = race(calls, wait, rounds=5, seconds=0.05, pause=False)
    unfused, fused = times[False] / REPLAYS, times[True] / REPLAYS
    figures = (f"{seconds * 1e3:.2f}" for seconds in (times["nnops"], unfused, fused))
    return [f"{dtype}, batch {batch}", *figures, f"**{min(unfused, fused) / times['nnops']:.2f}**"]


def on_gpu():
    torch.backends.cudnn.allow_tf32 = False
    rows = [gpu_row(dtype, batch) for batch in (BATCH, 1) for dtype in ("float32", "float16")]
    yield table(["ResNet-50", "nnops, ms", "PyTorch", "with cuDNN's fused calls", "ratio"], rows)
