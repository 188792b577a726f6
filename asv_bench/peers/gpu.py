"""An NVIDIA GPU: nnops through OpenCL, beside PyTorch with cuDNN."""

import functools
import importlib.util
import statistics
import time
import warnings
from typing import NamedTuple

import numpy as np
import pyopencl
import torch
import torch.nn.functional as F
from benchmarks.layers import DENSE, DEPTHWISE, MORE_DENSE, REARRANGEMENTS, SMALL_DEPTHWISE

import nnops as nn

from . import arrays as array_functions
from . import attention, convolutions, gpu_arrays, gpu_zoo, images, operators, signals, waiting
from .method import (
    BATCH,
    REPLAYS,
    attempt,
    channels_first,
    check,
    exact,
    graphed,
    microseconds,
    race,
    table,
    wait,
)


class Mode(NamedTuple):
    dtype: str
    precision: str = "default"
    batch: int = BATCH


MODES = {
    "float32": Mode("float32"),
    "float16": Mode("float16"),
    '`"fast"`, against TF32': Mode("float32", "fast"),
    "float32, batch 1": Mode("float32", batch=1),
    '`"strict"`': Mode("float32", "strict"),
}
DEPTHWISE_MODES = ["float32", "float16", "float32, batch 1"]


def measure(layer, mode, tunes):
    """Seconds for nnops, and its ratio to the faster of cuDNN's fused and unfused calls."""
    torch.backends.cudnn.allow_tf32 = mode.precision == "fast"
    arrays = x, w, bias = layer.data(mode.batch, mode.dtype)
    ours = nn.Conv2d(w, bias, activation="relu", device="cl", precision=mode.precision, **layer.options)
    image, expected = nn.asarray(x, device="cl"), exact(layer, *arrays, device="cuda")
    tensors = channels_first(x).cuda(), channels_first(w).cuda(), torch.from_numpy(bias).cuda()
    geometry = (layer.stride,) * 2, layer.padding, (layer.dilation,) * 2, layer.groups
    contenders = {
        "nnops": lambda: ours(image),
        "unfused": graphed(lambda: F.conv2d(*tensors, *geometry).relu_()),
        "fused": graphed(lambda: torch.cudnn_convolution_relu(*tensors, *geometry)),
    }
    if tunes:
        nn.tune(ours, image)
    check(f"nnops on {layer}", ours(image), expected, 5e-3 if mode.precision == "fast" else None)
    times = race(contenders, wait, rounds=5, seconds=0.005, pause=False)
    return times["nnops"], min(times["unfused"], times["fused"]) / REPLAYS / times["nnops"]


def layer_table(family, layers, modes, tunes=False):
    rows, ratios = [], {name: [] for name in modes}
    for layer in layers:
        rows.append(row := [layer])
        for name in modes:
            seconds, ratio = attempt(f"{layer}, {name}", measure, layer, MODES[name], tunes) or (None, None)
            row.append(f"{ratio:.2f} ({microseconds(seconds)})" if ratio else "failed")
            ratios[name].append(ratio)
        print(*row, sep=" | ", flush=True)
    means = (
        f"**{statistics.geometric_mean(column):.2f}**" if all(column) else "" for column in ratios.values()
    )
    yield "Each cell has cuDNN's time over ours, and our time in µs."
    yield table([family, *modes], [*rows, ["**geometric mean**", *means]])


def rearranging_row(name, layout):
    side, channels, block, margins = REARRANGEMENTS[name]
    shape = (BATCH, side, side, channels) if layout == "NHWC" else (BATCH, channels, side, side)
    values, arguments = np.random.default_rng(0).random(shape, np.float32), ((block, block), margins)
    space = nn.asarray(values, device="cl")
    batch = nn.space_to_batch_nd(space, *arguments, layout=layout)
    check(name, batch, nn.space_to_batch_nd(values, *arguments, layout=layout))
    check(name, nn.batch_to_space_nd(batch, *arguments, layout=layout), values)
    source, target = nn.to_pyopencl(space), nn.to_pyopencl(nn.empty_like(space))
    contenders = {
        "there": lambda: nn.space_to_batch_nd(space, *arguments, layout=layout),
        "back": lambda: nn.batch_to_space_nd(batch, *arguments, layout=layout),
        "copy": lambda: pyopencl.enqueue_copy(
            source.queue, target.base_data, source.base_data, byte_count=values.nbytes
        ),
    }
    times = race(contenders, nn.synchronize, rounds=5, seconds=0.01, pause=False)
    moved = {"there": (space.size + batch.size) / 2 / space.size, "back": 1}
    return [f"{name}, {layout}", *(f"{times['copy'] / times[way] * moved[way]:.2f}" for way in moved)]


def rearranging():
    rows = [rearranging_row(name, layout) for name in REARRANGEMENTS for layout in ("NHWC", "NCHW")]
    yield table(["bandwidth over a copy's", "`space_to_batch_nd`", "`batch_to_space_nd`"], rows)


def host():
    context = nn.Device("cl").queue.context
    queue, buffer = (
        pyopencl.CommandQueue(context),
        pyopencl.Buffer(context, pyopencl.mem_flags.READ_WRITE, 64),
    )
    warnings.simplefilter("ignore", pyopencl.CompilerWarning)
    bare = pyopencl.Kernel(pyopencl.Program(context, "kernel void bare(global int *a) {}").build(), "bare")
    bare.set_arg(0, buffer)
    start = time.perf_counter()
    layer, image = (
        nn.Conv2d(np.ones((8, 1, 1, 8), np.float32), device="cl"),
        nn.asarray(np.ones((4, 4, 8), "f4"), device="cl"),
    )
    check("a tiny layer", layer(image), np.full((4, 4, 8), 8))
    first, launches = time.perf_counter() - start, 50
    chain = nn.compile(lambda x: functools.reduce(lambda y, _: nn.softmax(y), range(launches), x))
    check("a chain of softmaxes", chain(image), np.full((4, 4, 8), 1 / 8))
    contenders = {
        "layer": lambda: layer(image),
        "replay": lambda: chain(image),
        "bare": lambda: pyopencl.enqueue_nd_range_kernel(queue, bare, (32,), (32,)),
    }
    times = race(contenders, lambda: (queue.finish(), nn.synchronize()), rounds=15, seconds=0.01, pause=False)
    warm, ratio = microseconds(times["layer"]), times["layer"] / times["bare"]
    yield f"A warm call of a tiny layer takes {warm} µs, which is {ratio:.2f} times a bare launch from PyOpenCL."
    yield f"Its first call takes {first:.2f} s, most of it to compile unless the driver has cached that."
    yield f"In a compiled function of {launches} tiny steps, each takes {microseconds(times['replay'] / launches)} µs."


def networks():
    if importlib.util.find_spec("onnx"):
        yield from importlib.import_module("peers.torch_networks").on_gpu()


SECTIONS = {
    "zoo-float16": lambda: gpu_zoo.report("float16", BATCH),
    "zoo-batch-1": lambda: gpu_zoo.report("float16", 1),
    "zoo-float32": lambda: gpu_zoo.report("float32", BATCH),
    "networks": networks, "changing": waiting.changing_on_opencl, "host": host,
    "layers": lambda: layer_table("dense", DENSE, list(MODES)),
    "other-layers": lambda: layer_table("other dense layers", MORE_DENSE, list(MODES)[:4]),
    "depthwise": lambda: layer_table("depthwise", DEPTHWISE + SMALL_DEPTHWISE, DEPTHWISE_MODES),
    "rearranging": rearranging, "arrays": lambda: [array_functions.on_gpu()],
    "attention": lambda: attention.report("cl"),
    "operators": lambda: [operators.comparison("cl")], "convolutions": lambda: convolutions.report("cl"),
    "signal": signals.on_gpu,
    "programs": gpu_arrays.report,
    "ndimage": images.on_gpu,
    # Last, as its winners would count in the sections after it.
    "tuned": lambda: layer_table("dense, after `nn.tune`", DENSE, list(MODES)[:2], tunes=True),
}  # fmt: skip


def set_up():
    """Returns the machine's description."""
    torch.backends.cudnn.benchmark = True
    card = nn.Device("cl").description
    if card != torch.cuda.get_device_name():
        raise SystemExit(f'"cl" is {card}, but PyTorch runs on {torch.cuda.get_device_name()}')
    driver, cudnn = nn.Device("cl").queue.device.driver_version, torch.backends.cudnn.version()
    return f"{card}, driver {driver}, PyTorch {torch.__version__}, cuDNN {cudnn}."
