"""Depthwise layers on each width of vector. A cap on the instruction set holds for a whole process."""

import math
import statistics
from pathlib import Path

from benchmarks.layers import DEPTHWISE, DILATED_DEPTHWISE

import nnops as nn

from . import engines
from .method import check, exact, microseconds, race, table
from .processes import python

AVX2 = dict(NNOPS_CPU_ISA="avx2", ONEDNN_MAX_CPU_ISA="AVX2", ATEN_CPU_CAPABILITY="avx2")


def layer_times(layer, peers):
    """Seconds for nnops, and for each peer in its fastest form."""
    data = x, w, bias = layer.data(batch=1)
    ours, image = nn.Conv2d(w, bias, activation="relu", **layer.options), nn.asarray(x)
    forms = [("nnops", lambda: ours(image), lambda y: y)]
    forms += [form for engine in peers for form in engine(layer, *data, nn.get_num_threads())]
    expected = exact(layer, *data)
    for name, call, to_nhwc in forms:
        check(f"{name} on {layer}", to_nhwc(call()), expected)
    times, best = race({i: call for i, (_, call, _) in enumerate(forms)}, rounds=5, seconds=0.01), {}
    for index, (name, _, _) in enumerate(forms):
        best[name] = min(times[index], best.get(name, math.inf))
    return best


def comparison(is_capped=False):
    """ONNX Runtime takes no cap, and so sits out."""
    peers = [engine for engine in engines.installed() if not (is_capped and engine is engines.onnx_runtime)]
    rows, ratios = [], []
    for layer in DEPTHWISE + DILATED_DEPTHWISE:
        ours, *others = (times := layer_times(layer, peers)).values()
        ratios.append(min(others) / ours)
        rows.append([layer, *map(microseconds, times.values()), f"{ratios[-1]:.2f}"])
    mean = ["**geometric mean**", *[""] * len(times), f"**{statistics.geometric_mean(ratios):.2f}**"]
    header = [nn.Device("cpu").description, *(f"{name}, µs" for name in times), "ratio"]
    return table(header, [*rows, mean])


def report():
    yield comparison()
    if "512-bit" in nn.Device("cpu").description:
        folder = str(Path(__file__).parents[1])
        source = f"import sys; sys.path.insert(0, {folder!r}); from peers import depthwise"
        yield python(f"{source}; print(depthwise.comparison(is_capped=True))", **AVX2).strip()
