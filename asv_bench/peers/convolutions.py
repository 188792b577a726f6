"""Convolutions in one and three dimensions, transposed ones, and int8. "cl" must be an NVIDIA GPU."""

import importlib.util
import math
import statistics
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from benchmarks.layers import DENSE, DEPTHWISE

import nnops as nn

from .engines import on_bound_memory, onnx_session
from .method import BATCH, REPLAYS, check, exact, graphed, microseconds, race, table, wait

HAS_ONNX_RUNTIME = all(map(importlib.util.find_spec, ["onnx", "onnxruntime"]))


class Layer(NamedTuple):
    """It has a bias and a ReLU, and the padding that keeps its size or scales it by the stride."""

    sizes: tuple
    channels: int
    filters: int
    kernel: tuple
    stride: int = 1
    dilation: int = 1
    groups: int = 1
    transposed: bool = False

    def __str__(self):
        sizes, kernel = ("x".join(map(str, numbers)) for numbers in (self.sizes, self.kernel))
        extras = [f"{key} {n}" for key, n in zip(self._fields[4:7], self[4:7], strict=True) if n > 1]
        return ", ".join([sizes, f"{self.channels}>{self.filters}", kernel, *extras])

    @property
    def name(self):
        return f"conv{'_transpose' * self.transposed}{len(self.sizes)}d"

    @property
    def options(self):
        """As both nnops and PyTorch spell them."""
        axes, padding = len(self.sizes), tuple(self.dilation * (k // 2) for k in self.kernel)
        options = dict(stride=(self.stride,) * axes, dilation=(self.dilation,) * axes, groups=self.groups)
        if not self.transposed:
            return dict(options, padding=padding)
        spare = [k - self.stride for k in self.kernel]
        return dict(
            options, padding=tuple((n + 1) // 2 for n in spare), output_padding=tuple(n % 2 for n in spare)
        )

    def data(self, batch):
        """Random tensors, in PyTorch's layouts."""
        whole, part = (self.channels, self.filters) if self.transposed else (self.filters, self.channels)
        shapes = (batch, self.channels, *self.sizes), (whole, part // self.groups, *self.kernel), self.filters
        return [torch.from_numpy(np.random.default_rng(0).standard_normal(s, np.float32)) for s in shapes]


transposed = partial(Layer, transposed=True)
LAYERS = [
    Layer((16000,), 1, 512, (10,), stride=5),
    Layer((3000,), 80, 384, (3,)),
    Layer((1500,), 384, 384, (3,), stride=2),
    Layer((4096,), 64, 64, (3,), dilation=8),
    Layer((512,), 256, 256, (7,)),
    Layer((500,), 256, 256, (31,), groups=256),
    Layer((32, 32, 32), 1, 32, (3, 3, 3)),
    Layer((8, 56, 56), 3, 64, (3, 7, 7), stride=2),
    Layer((24, 24, 24), 32, 32, (3, 3, 3)),
    Layer((4, 14, 14), 128, 128, (3, 3, 3)),
    Layer((8, 14, 14), 256, 256, (3, 1, 1)),
    Layer((16, 28, 28), 108, 108, (3, 3, 3), groups=108),
    transposed((128,), 512, 256, (16,), stride=8),
    transposed((4096,), 128, 64, (4,), stride=2),
    transposed((28, 28), 256, 128, (2, 2), stride=2),
    transposed((16, 16), 256, 128, (4, 4), stride=2),
    transposed((32, 32), 128, 64, (3, 3), stride=2),
    transposed((64, 64), 64, 3, (4, 4), stride=2),
    transposed((56, 56), 64, 64, (4, 4), stride=2, groups=64),
    transposed((16, 16, 16), 64, 32, (2, 2, 2), stride=2),
    transposed((8, 8, 8), 128, 64, (3, 3, 3), stride=2),
]


def channels_last(tensor):
    return tensor.movedim(1, -1).contiguous().movedim(-1, 1)


def nnops_form(layer, x, w, bias, device):
    """A call on channels-last images, and the way from its result to channels first."""
    kind = getattr(nn, layer.name.replace("_t", "T").replace("c", "C", 1))
    letters = ("IO" if layer.transposed else "OI") + "DHW"[-len(layer.sizes) :]
    ours = kind(w, bias, activation="relu", weight_layout=letters, device=device, **layer.options)
    images = nn.asarray(x.movedim(1, -1).contiguous(), device=device)
    return "nnops", partial(ours, images), lambda y: np.moveaxis(np.asarray(y), -1, 1)


def pytorch_calls(layer, x, w, bias):
    """Both layouts, and the fused call, which on the CPU has packed weights. Only images can be channels-last."""
    options = layer.options
    yield partial(then_relu, getattr(F, layer.name), x, w, bias, **options)
    if len(layer.sizes) == 1:
        x, w = x[:, :, None], w[:, :, None]
        options = {
            key: v if key == "groups" else (int("padding" not in key), *v) for key, v in options.items()
        }
    x, w = channels_last(x), channels_last(w)
    yield partial(then_relu, getattr(F, layer.name.replace("1", "2")), x, w, bias, **options)
    geometry = [
        options[key]
        for key in ("padding", "output_padding", "stride", "dilation", "groups")
        if key in options
    ]
    if not x.is_cuda and torch.backends.mkldnn.is_available():
        name = "convolution_transpose" if layer.transposed else "convolution"
        packed = getattr(torch.ops.mkldnn, f"_reorder_{name}_weight")(w, *geometry, list(x.shape))
        yield partial(
            getattr(torch.ops.mkldnn, f"_{name}_pointwise").default,
            x,
            packed,
            bias,
            *geometry,
            "relu",
            [],
            "",
        )
    elif x.is_cuda and not layer.transposed:
        padding, stride, *rest = geometry
        yield partial(torch.cudnn_convolution_relu, x, w, bias, stride, padding, *rest)


def then_relu(function, *tensors, **options):
    return function(*tensors, **options).relu_()


def onnx_call(nodes, x, constants):
    """Run nodes from "x" to "y" in ONNX Runtime, on bound memory."""
    from onnx import helper, numpy_helper

    kind = helper.np_dtype_to_tensor_dtype(x.dtype)
    ends = [
        [helper.make_tensor_value_info(name, kind, shape)] for name, shape in (("x", x.shape), ("y", None))
    ]
    graph = helper.make_graph(
        [helper.make_node(op, inputs, [output], **attributes) for op, inputs, output, attributes in nodes],
        "layer",
        *ends,
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    return on_bound_memory(onnx_session(model.SerializeToString(), nn.get_num_threads()), x)


def onnx_attributes(options):
    names = dict(stride="strides", dilation="dilations", groups="group", output_padding="output_padding")
    renamed = {names[key]: options[key] for key in names.keys() & options.keys()}
    return renamed | {"pads": options["padding"] * 2}


def onnx_runtime_forms(layer, x, w, bias):
    op = "ConvTranspose" if layer.transposed else "Conv"
    nodes = [(op, ["x", "w", "bias"], "sums", onnx_attributes(layer.options)), ("Relu", ["sums"], "y", {})]
    yield "ONNX Runtime", onnx_call(nodes, x.numpy(), dict(w=w, bias=bias)), lambda y: y


def measure_float(layer, device):
    """Seconds for nnops, and for each peer in its fastest form."""
    on_gpu = device != "cpu"
    data = layer.data(BATCH if on_gpu else 1)
    tensors = [tensor.cuda() if on_gpu else tensor for tensor in data]
    forms = [nnops_form(layer, *data, device)]
    forms += [("PyTorch", call, torch.Tensor.cpu) for call in pytorch_calls(layer, *tensors)]
    forms += onnx_runtime_forms(layer, *data) if HAS_ONNX_RUNTIME and not on_gpu else ()
    expected = (
        getattr(F, layer.name)(*(tensor.double() for tensor in tensors), **layer.options).relu().cpu().numpy()
    )
    for name, call, channels_first in forms:
        check(f"{name} on {layer.name} {layer}", channels_first(call()), expected)
    replays = [REPLAYS if on_gpu and name != "nnops" else 1 for name, _, _ in forms]
    calls = [graphed(call) if count > 1 else call for (_, call, _), count in zip(forms, replays, strict=True)]
    best = {}
    for index, seconds in timed(dict(enumerate(calls)), device).items():
        best[forms[index][0]] = min(seconds / replays[index], best.get(forms[index][0], math.inf))
    return best


def timed(calls, device):
    if device == "cpu":  # ONNX Runtime's threads spin for about 60 ms, and would slow whoever comes next
        return race(calls, rounds=5)
    return race(calls, wait, rounds=5, seconds=0.02, pause=False)


def ratio_table(title, times):
    """`times` has a row of contenders for each layer, the first of which the others are compared with."""
    ours, *peers = next(iter(times.values()))
    ratios = {layer: [row[peer] / row[ours] for peer in peers] for layer, row in times.items()}
    rows = [
        [layer, *map(microseconds, row.values()), *(f"{ratio:.2f}" for ratio in ratios[layer])]
        for layer, row in times.items()
    ]
    means = [f"**{statistics.geometric_mean(column):.2f}**" for column in zip(*ratios.values(), strict=True)]
    header = [title, *(f"{name}, µs" for name in (ours, *peers)), *(f"ratio to {peer}" for peer in peers)]
    return table(header, [*rows, ["**geometric mean**", *[""] * (1 + len(peers)), *means]])


def float_table(device, layers=LAYERS):
    return ratio_table("float32", {f"{layer.name} {layer}": measure_float(layer, device) for layer in layers})


def measure_int8(layer, device):
    """The weights have 7 bits, without which ONNX Runtime's fastest AVX2 kernel saturates. Ours doesn't care."""
    x, w, bias = layer.data(1 if device == "cpu" else BATCH)
    x_quant = nn.Quantization(4 / 127, 128, dtype=nn.uint8)
    w_quant = nn.Quantization(abs(w).max((1, 2, 3)) / 63, axis=0)
    out_quant = nn.Quantization(4 * math.sqrt(w[0].size) / 255, dtype=nn.uint8)
    qx, qw = nn.quantize(x, x_quant), nn.quantize(w, w_quant)
    scales = x_quant.scale * w_quant.scale
    whole_bias = np.rint(bias / scales).astype(np.int32)
    x, w, bias = np.asarray(nn.dequantize(qx)), np.asarray(nn.dequantize(qw)), np.float32(whole_bias * scales)

    options, images = dict(layer.options, activation="relu", device=device), nn.asarray(x, device=device)
    quantized = partial(nn.Conv2d(qw, whole_bias, out_quant=out_quant, **options), qx.to_device(device))
    calls = {"int8": lambda: quantized().values}
    if HAS_ONNX_RUNTIME and device == "cpu":
        constants = dict(
            xs=np.float32(x_quant.scale), xz=np.uint8(128), w=np.moveaxis(np.asarray(qw.values), 3, 1)
        )
        constants |= dict(ws=np.float32(w_quant.scale), wz=np.int8(w_quant.zero_point))
        constants |= dict(ys=np.float32(out_quant.scale), yz=np.uint8(0), bias=whole_bias)
        geometry = dict(layer.options, stride=(layer.stride,) * 2, dilation=(layer.dilation,) * 2)
        nodes = [  # it runs channels-last, and so cancels the transposes
            ("Transpose", ["x"], "planes", dict(perm=[0, 3, 1, 2])),
            ("QLinearConv", ["planes", *constants], "result", onnx_attributes(geometry)),
            ("Transpose", ["result"], "y", dict(perm=[0, 2, 3, 1])),
        ]
        calls["ONNX Runtime int8"] = onnx_call(nodes, np.asarray(qx.values), constants)
    expected = exact(layer, x, w, bias, "cpu" if device == "cpu" else "cuda")
    for name, call in calls.items():
        if abs(np.asarray(call()) - np.minimum(expected / out_quant.scale, 255)).max() > 0.501:
            raise SystemExit(f"{name} on {layer} is wrong by over half a step")
    if device != "cpu":
        halves = nn.Conv2d(w.astype(np.float16), bias.astype(np.float16), **options)
        call = calls["float16"] = partial(halves, images.astype(nn.float16))
        check(f"float16 on {layer}", call(), expected)
    for algorithm in ["indirect"] * (device == "cpu" and layer in DENSE) + ["auto"]:
        call = calls[f"float32 {algorithm}"] = partial(
            nn.Conv2d(w, bias, algorithm=algorithm, **options), images
        )
        check(f"float32 on {layer}", call(), expected)
    return timed(calls, device)


def int8_tables(device):
    for family, layers in (("dense", DENSE), ("depthwise", DEPTHWISE)):
        yield ratio_table(f"{family}, int8", {layer: measure_int8(layer, device) for layer in layers})


def report(device):
    """The Markdown tables, for "cpu" at batch 1 or for "cl", an NVIDIA GPU, at batch 32."""
    torch.set_num_threads(nn.get_num_threads())
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    yield float_table(device)
    yield from int8_tables(device)
