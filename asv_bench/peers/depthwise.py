"""Depthwise layers on each width of vector. A cap on the instruction set holds for a whole process."""

from pathlib import Path

from benchmarks.layers import DEPTHWISE, DILATED_DEPTHWISE

import nnops as nn

from . import engines
from .method import mean_row, microseconds, table
from .processes import python

AVX2 = dict(NNOPS_CPU_ISA="avx2", ONEDNN_MAX_CPU_ISA="AVX2", ATEN_CPU_CAPABILITY="avx2")


def layer_times(layer, peers):
    """Seconds for nnops, and for each peer in its fastest form."""
    ours, image = engines.layer_call(layer)
    best = engines.fastest_forms(layer, lambda: ours(image), peers, rounds=5, seconds=0.01)
    return {name: seconds for name, (seconds, _) in best.items()}


def comparison(is_capped=False):
    """ONNX Runtime takes no cap, and so sits out."""
    peers = [engine for engine in engines.installed() if not (is_capped and engine is engines.onnx_runtime)]
    rows, ratios = [], []
    for layer in DEPTHWISE + DILATED_DEPTHWISE:
        ours, *others = (times := layer_times(layer, peers)).values()
        ratios.append(min(others) / ours)
        rows.append([layer, *map(microseconds, times.values()), f"{ratios[-1]:.2f}"])
    header = [nn.Device("cpu").description, *(f"{name}, µs" for name in times), "ratio"]
    return table(header, [*rows, mean_row(len(times), ratios)])


def report():
    yield comparison()
    if "512-bit" in nn.Device("cpu").description:
        folder = str(Path(__file__).parents[1])
        source = f"import sys; sys.path.insert(0, {folder!r}); from peers import depthwise"
        yield python(f"{source}; print(depthwise.comparison(is_capped=True))", **AVX2).strip()
