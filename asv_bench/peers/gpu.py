"""An NVIDIA GPU: nnops through OpenCL, beside PyTorch with cuDNN."""

import statistics

import torch
import torch.nn.functional as F
from benchmarks.layers import DENSE, DEPTHWISE

import nnops as nn

from . import arrays as array_functions
from .method import channels_first, check, exact, microseconds, race, table

BATCH = 32
REPLAYS = 20


def wait():
    torch.cuda.synchronize()
    nn.synchronize()


def graphed(call):
    """REPLAYS calls as a CUDA graph, which takes PyTorch's host time out of the figure."""
    with torch.cuda.stream(torch.cuda.Stream()):
        call()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(REPLAYS):
            call()
    return graph.replay


def measure(layer):
    """Seconds for nnops and for the faster of cuDNN's fused and unfused calls."""
    arrays = x, w, bias = layer.data(BATCH)
    ours, on_device = (
        nn.Conv2d(w, bias, activation="relu", device="cl", **layer.options),
        nn.asarray(x, device="cl"),
    )
    check(f"nnops on {layer}", ours(on_device), exact(layer, *arrays, device="cuda"))
    tensors = channels_first(x).cuda(), channels_first(w).cuda(), torch.from_numpy(bias).cuda()
    geometry = (layer.stride,) * 2, layer.padding, (layer.dilation,) * 2, layer.groups
    contenders = {
        "nnops": lambda: ours(on_device),
        "unfused": graphed(lambda: F.conv2d(*tensors, *geometry).relu_()),
        "fused": graphed(lambda: torch.cudnn_convolution_relu(*tensors, *geometry)),
    }
    times = race(contenders, wait, rounds=5, seconds=0.02, pause=0)
    return times["nnops"], min(times["unfused"], times["fused"]) / REPLAYS


def report():
    torch.backends.cudnn.benchmark, torch.backends.cudnn.allow_tf32 = True, False
    card = nn.Device("cl").description
    if card != torch.cuda.get_device_name():
        raise SystemExit(f'"cl" is {card}, but PyTorch runs on {torch.cuda.get_device_name()}')
    yield f"{card}, PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}; float32, batch {BATCH}."
    for family, layers in (("dense", DENSE), ("depthwise", DEPTHWISE)):
        times = {layer: measure(layer) for layer in layers}
        rows = [
            [
                layer,
                microseconds(ours),
                f"{layer.flops(BATCH) / ours / 1e12:.1f}",
                microseconds(peer),
                f"{peer / ours:.2f}",
            ]
            for layer, (ours, peer) in times.items()
        ]
        mean = statistics.geometric_mean(peer / ours for ours, peer in times.values())
        header = [family, "nnops, µs", "TFLOP/s", "cuDNN, µs", "ratio"]
        yield table(header, [*rows, ["**geometric mean**", "", "", "", f"**{mean:.2f}**"]])
    yield array_functions.on_gpu()
