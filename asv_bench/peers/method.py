"""Checking and timing, the same for every contender."""

import gc
import importlib.util
import statistics
import time
import traceback

import numpy as np
import torch
import torch.nn.functional as F

import nnops as nn

BOUNDS = {"float32": 1e-5, "float16": 2e-3}
BATCH = 32  # on a GPU
REPLAYS = 20


def channels_first(array):
    """An NHWC or OHWI array as the channels-last tensor of the same memory."""
    return torch.from_numpy(array).permute(0, 3, 1, 2)


def exact(layer, x, w, bias, device="cpu", relu=True):
    """The layer's NHWC result in float64."""
    tensors = (
        t.to(device, torch.float64) for t in (channels_first(x), channels_first(w), torch.from_numpy(bias))
    )
    y = F.conv2d(*tensors, **layer.options)
    return (y.relu() if relu else y).permute(0, 2, 3, 1).cpu().numpy()


def relative_error(result, expected):
    if torch.is_tensor(expected):  # which may be on a GPU, where this is far quicker
        result = torch.tensor(result, device=expected.device).reshape(expected.shape)
        return float((result - expected).norm() / expected.norm())
    return np.linalg.norm(result.reshape(expected.shape) - expected) / np.linalg.norm(expected)


def check(name, result, expected, bound=None):
    result = np.asarray(result)
    error = relative_error(result, expected)
    if not error <= (bound or BOUNDS[result.dtype.name]):
        raise SystemExit(f"{name} is wrong: its relative error is {error:.2g}")


def attempt(name, function, *args):
    """Its result, or None if it raises or fails a check, so that the other cases still run."""
    try:
        return function(*args)
    except (Exception, SystemExit):
        print(f"{name} failed: {traceback.format_exc(limit=-4)[-2000:]}", flush=True)
        return None


def settle():
    """Wait until the process is idle. A peer's threads may spin for 60 ms after its last call."""
    for _ in range(50):
        before = time.process_time()
        time.sleep(0.01)
        if time.process_time() - before < 0.002:
            return


def race(contenders, wait=lambda: None, rounds=7, seconds=0.04, pause=True):
    """Each contender's median seconds per call. They take turns, with a pause for spinning threads to stop."""

    def burst(call, count):
        wait()
        start = time.perf_counter()
        for _ in range(count):
            call()
        wait()
        return (time.perf_counter() - start) / count

    counts = {}
    for name, call in contenders.items():
        burst(call, 2)
        counts[name] = max(1, round(seconds / burst(call, 3)))
    times = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, call in contenders.items():
            if pause:
                settle()
            burst(call, 1 + counts[name] // 4)
            times[name].append(burst(call, counts[name]))
    return {name: statistics.median(samples) for name, samples in times.items()}


def wait():
    torch.cuda.synchronize()
    nn.synchronize()


def graphed(call, replays=REPLAYS):
    """So many calls as a CUDA graph, which takes PyTorch's host time out of the figure."""
    with torch.cuda.stream(torch.cuda.Stream()):
        call()
    graph = torch.cuda.CUDAGraph()
    gc.collect()  # freeing an OpenCL buffer in the middle would spoil the capture
    with torch.cuda.graph(graph, capture_error_mode="relaxed"):
        for _ in range(replays):
            call()
    return graph.replay


def table(header, rows):
    """Markdown."""
    return "\n".join(
        "| " + " | ".join(map(str, row)) + " |" for row in [header, ["---"] * len(header), *rows]
    )


def microseconds(seconds):
    return f"{seconds * 1e6:.1f}" if seconds < 1e-4 else f"{seconds * 1e6:.0f}"


def mean_row(blanks, *ratios):
    """A table's last row: so many empty cells, and then the mean of each list of ratios."""
    return [
        "**geometric mean**",
        *[""] * blanks,
        *(f"**{statistics.geometric_mean(r):.2f}**" for r in ratios),
    ]


def has(*modules):
    return all(map(importlib.util.find_spec, modules))


def milliseconds(seconds):
    return f"{seconds * 1e3:.2f}"


def mean_and_worst(ratios):
    return f"**{statistics.geometric_mean(ratios):.2f}** ({min(ratios):.2f})" if ratios else ""
