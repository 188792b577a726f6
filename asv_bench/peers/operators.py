"""The operators other than convolutions, beside PyTorch: python -m peers.operators cpu|cl [WORD ...].

PyTorch gets the same memory layout as nnops. On a GPU both are timed twice: called from Python, and replayed
without it, from a CUDA graph and from a compiled function that hold equally many calls.
"""

import functools
import gc
import math
import multiprocessing
import os
import statistics
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F

import nnops as nn

from .method import BATCH, REPLAYS, attempt, check, graphed, microseconds, race, table, wait

LAYOUTS = ("NHWC", "NCHW")


class Case(NamedTuple):
    """Shapes are at batch 1 and channels last. `ours` takes `layout=` if `layouts` isn't empty."""

    name: str
    shape: tuple
    ours: Callable
    theirs: Callable
    others: tuple = ()  # the shapes of more operands, or functions from a generator and the batch to one
    layouts: tuple = LAYOUTS


@functools.cache
def _random_numbers(count):
    return np.random.default_rng(0).standard_normal(count, np.float32)


def normal(shape, start=0):
    """The cases share their numbers, as drawing them takes longer than the timing does."""
    end = start + math.prod(shape)
    return _random_numbers(1 << end.bit_length())[start:end].reshape(shape)


def calling(function, *args, **options):
    return lambda x, *others, **layout: function(x, *args, *others, **options, **layout)


def reflect(x, layout):
    sides = [(0, 0), (3, 3), (3, 3)]
    return nn.pad(x, [*sides, (0, 0)] if layout == "NHWC" else [(0, 0), *sides], "reflect")


def zero_pad(x, layout):
    sides = [(0, 0), (1, 1), (1, 1)]
    return nn.pad(x, [*sides, (0, 0)] if layout == "NHWC" else [(0, 0), *sides])


def over_channels(function):
    return lambda x, layout: function(x, -1 if layout == "NHWC" else 1)


def resizing(method, shape, size):
    name, options = ("nearest-exact", {}) if method == "nearest" else (method, {"align_corners": False})
    ours, theirs = (
        calling(nn.resize_image, size, method=method),
        calling(F.interpolate, size, mode=name, **options),
    )
    return Case(f"resize_image, {method} to {size}", shape, ours, theirs)


def rows_of(count, distinct=False):
    def make(rng, batch):
        rows = rng.choice(count * batch, 2048 * batch, replace=not distinct)
        return rows[:, None]

    return make


def recurrent(steps, sequences, features, hidden):
    """The batch is its own, the same on every device."""
    layers = {}

    def theirs(x, *parameters):
        if (key := (x.dtype, x.device)) not in layers:
            layer = layers[key] = torch.nn.LSTM(features, hidden).to(x.device, x.dtype).eval()
            for own, given in zip(layer.parameters(), (*parameters, 0), strict=True):
                own.copy_(given)
        return layers[key](x)[0]

    def scaled(*shape):
        return lambda rng, batch: rng.standard_normal(shape, np.float32) / shape[-1] ** 0.5

    others = scaled(4 * hidden, features), scaled(4 * hidden, hidden), scaled(4 * hidden)
    return Case(
        f"lstm, {hidden} units", (steps, sequences, features), lambda *a: nn.lstm(*a)[0], theirs, others, ()
    )


def scatter_add(x, indices, updates):
    return x.index_add(0, indices[:, 0], updates)


def updates(rng, batch):
    return normal((2048 * batch, 128), start=1)


STEM, MIDDLE = (1, 112, 112, 64), (1, 56, 56, 128)
CASES = [
    Case(
        "max_pool2d, 3x3 s2",
        STEM,
        calling(nn.max_pool2d, 3, stride=2, padding=1),
        calling(F.max_pool2d, 3, 2, 1),
    ),
    Case("avg_pool2d, 2x2", MIDDLE, calling(nn.avg_pool2d, 2), calling(F.avg_pool2d, 2)),
    Case(
        "avg_pool2d, 3x3 s1",
        (1, 35, 35, 192),
        calling(nn.avg_pool2d, 3, stride=1, padding=1, count_include_pad=True),
        calling(F.avg_pool2d, 3, 1, 1),
    ),
    Case("l2_pool2d, 2x2", MIDDLE, calling(nn.l2_pool2d, 2), calling(F.lp_pool2d, 2, 2)),
    Case("max_pool1d, 4", (1, 8000, 64), calling(nn.max_pool1d, 4), calling(F.max_pool1d, 4)),
    Case("max_pool3d, 2x2x2", (1, 16, 32, 32, 32), calling(nn.max_pool3d, 2), calling(F.max_pool3d, 2)),
    Case(
        "adaptive_avg_pool2d, 6",
        (1, 45, 45, 256),
        calling(nn.adaptive_avg_pool2d, 6),
        calling(F.adaptive_avg_pool2d, 6),
    ),
    *(
        Case(
            "global_avg_pool",
            shape,
            calling(nn.global_avg_pool, keepdims=True),
            calling(F.adaptive_avg_pool2d, 1),
        )
        for shape in [(1, 7, 7, 2048), MIDDLE]
    ),
    Case(
        "layer_norm",
        (1, 512, 768),
        nn.layer_norm,
        lambda x, *p: F.layer_norm(x, (768,), *p),
        ((768,),) * 2,
        (),
    ),
    Case("group_norm, 32", MIDDLE, calling(nn.group_norm, 32), calling(F.group_norm, 32), ((128,),) * 2),
    Case("instance_norm", STEM, nn.instance_norm, calling(F.instance_norm, None, None), ((64,),) * 2),
    Case("l2_normalize", (1, 38, 38, 512), over_channels(nn.l2_normalize), F.normalize),
    Case(
        "local_response_norm, 5",
        (1, 55, 55, 96),
        calling(nn.local_response_norm, 5),
        calling(F.local_response_norm, 5),
    ),
    Case("softmax", (1, 12, 197, 197), nn.softmax, calling(F.softmax, -1), (), ()),
    Case("softmax, channels", (1, 128, 128, 21), over_channels(nn.softmax), calling(F.softmax, 1)),
    Case("log_softmax", (1, 256, 1000), nn.log_softmax, calling(F.log_softmax, -1), (), ()),
    Case("prelu", STEM, nn.prelu, F.prelu, ((64,),)),
    *(
        Case(ours.__name__, MIDDLE, ours, theirs, (), ())
        for ours, theirs in [(nn.gelu, F.gelu), (nn.silu, F.silu), (nn.hard_swish, F.hardswish)]
    ),
    resizing("nearest", (1, 40, 40, 128), 80),
    resizing("bilinear", (1, 64, 64, 64), 128),
    resizing("bilinear", (1, 512, 512, 3), 224),
    resizing("bicubic", (1, 128, 128, 3), 512),
    Case("pad, constant", STEM, zero_pad, calling(F.pad, (1,) * 4)),
    Case("pad, reflect", STEM, reflect, calling(F.pad, (3,) * 4, "reflect")),
    Case("space_to_depth, 2", STEM, calling(nn.space_to_depth, 2, mode="CRD"), calling(F.pixel_unshuffle, 2)),
    Case("depth_to_space, 2", MIDDLE, calling(nn.depth_to_space, 2, mode="CRD"), calling(F.pixel_shuffle, 2)),
    Case("channel_shuffle, 2", MIDDLE, calling(nn.channel_shuffle, 2), calling(F.channel_shuffle, 2)),
    Case(
        "gather_nd, 2048 rows",
        (4096, 128),
        nn.gather_nd,
        lambda x, i: x.index_select(0, i[:, 0]),
        (rows_of(4096),),
        (),
    ),
    Case(
        "scatter_nd, 2048 rows",
        (4096, 128),
        nn.scatter_nd,
        lambda x, i, new: x.index_copy(0, i[:, 0], new),
        (rows_of(4096, distinct=True), updates),
        (),
    ),
    Case(
        "scatter_nd, add",
        (4096, 128),
        calling(nn.scatter_nd, reduction="add"),
        scatter_add,
        (rows_of(4096), updates),
        (),
    ),
    *(
        Case(
            f"top_k, {k}",
            shape,
            lambda x, k=k: nn.top_k(x, k).values,
            lambda x, k=k: x.topk(k).values,
            (),
            (),
        )
        for shape, k in [((64, 1000), 5), ((1, 100_000), 100)]
    ),
    recurrent(100, 1, 128, 128),
    recurrent(50, 32, 256, 256),
    recurrent(50, 8, 512, 512),
]


def operands(case, layout, device):
    """Our function, and its operands on the host."""
    rng = np.random.default_rng(0)
    batch = 1 if device == "cpu" or case.name.startswith("lstm") else BATCH
    x = normal((case.shape[0] * batch, *case.shape[1:]))
    x = x.reshape(np.moveaxis(x, -1, 1).shape) if layout == "NCHW" else x
    others = [
        make(rng, batch) if callable(make) else rng.standard_normal(make, np.float32) for make in case.others
    ]
    return functools.partial(case.ours, layout=layout) if layout else case.ours, [x, *others]


def _run_once(number, layout):
    ours, values = operands(CASES[number], layout, "cl")
    ours(*(nn.asarray(a, device="cl") for a in values))


def compile_side_by_side(chosen):
    """Fills the disk cache, as one process would spend longer compiling than timing. A failure shows up later."""
    with ProcessPoolExecutor(min(6, os.cpu_count()), multiprocessing.get_context("spawn")) as processes:
        for case, layout in chosen:
            processes.submit(_run_once, CASES.index(case), layout)


def on_cpu(ours, theirs, arrays):
    torch.set_num_threads(1)  # sometimes its best: on a small machine, its threads can end up on one core
    alone = race({"PyTorch": theirs}, rounds=7, seconds=0.02, pause=False)["PyTorch"]
    torch.set_num_threads(nn.get_num_threads())
    own, peer = race({"nnops": lambda: ours(*arrays), "PyTorch": theirs}, rounds=11, seconds=0.02).values()
    return [(own, min(peer, alone))]


def on_gpu(ours, theirs, arrays):
    @nn.compile
    def compiled(*given):  # each call has parameters of its own, so that none can be merged with another
        return [ours(*given[start : start + len(arrays)]) for start in range(0, len(given), len(arrays))]

    compiled(*(repeated := arrays * REPLAYS))
    contenders = {
        "called": lambda: ours(*arrays),
        "eager": theirs,
        "compiled": lambda: compiled(*repeated),
        "graph": graphed(theirs),
    }
    called, eager, replayed, graph = race(contenders, wait, rounds=3, seconds=0.004, pause=False).values()
    return [(called, eager), (replayed / REPLAYS, graph / REPLAYS)]


def measure(case, layout, device):
    """The shape of x, and for each way of timing, the seconds of nnops and of PyTorch."""
    ours, values = operands(case, layout, device)
    arrays = [nn.asarray(a, device=device) for a in values]
    tensors = [torch.from_numpy(a).to("cpu" if device == "cpu" else "cuda") for a in values]
    if layout == "NHWC":
        tensors[0] = tensors[0].movedim(-1, 1)
    exact = case.theirs(*(t.double() if t.is_floating_point() else t for t in tensors))
    check(f"{case.name} {layout}", ours(*arrays), exact.movedim(1, -1) if layout == "NHWC" else exact)
    return values[0].shape, (on_cpu if device == "cpu" else on_gpu)(
        ours, lambda: case.theirs(*tensors), arrays
    )


@torch.no_grad()
def comparison(device, words=()):
    """The Markdown table for "cpu" or "cl". With `words`, only of the cases whose names hold one."""
    torch.backends.cudnn.allow_tf32 = False
    gc.freeze()  # capturing a graph collects garbage, which is slow with all of PyTorch to look through
    ways, rows, ratios = [""] if device == "cpu" else [" called", " replayed"], [], []
    cases = [case for case in CASES if not words or any(word in case.name for word in words)]
    chosen = [(case, layout) for case in cases for layout in case.layouts or [""]]
    if device != "cpu":
        compile_side_by_side(chosen)
    for case, layout in chosen:
        if not (measured := attempt(f"{case.name} {layout}", measure, case, layout, device)):
            rows.append([case.name, layout, *["failed", "", ""] * len(ways)])
            continue
        shape, times = measured
        ratios.append([peer / ours for ours, peer in times])
        rows.append(row := [case.name, f"{'x'.join(map(str, shape))} {layout}".strip()])
        for ours, peer in times:
            row += [microseconds(ours), microseconds(peer), f"{peer / ours:.2f}"]
        print(*row, sep=" | ", flush=True)
    header, means = ["operator, float32", "x"], ["**geometric mean**", ""]
    for way, column in zip(ways, zip(*ratios, strict=True), strict=True):
        header += [f"nnops{way}, µs", "PyTorch, µs", "ratio"]
        means += ["", "", f"**{statistics.geometric_mean(column):.2f}**"]
    return table(header, [*rows, means])


if __name__ == "__main__":
    print(comparison(sys.argv[1] if sys.argv[1:] else "cpu", sys.argv[2:]))
