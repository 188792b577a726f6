"""The CPU: layer objects beside the inference engines."""

import statistics

from benchmarks.layers import DENSE, DEPTHWISE

import nnops as nn

from . import engines
from .method import check, exact, microseconds, race, table


def measure(layer):
    """Seconds for nnops, and for each peer in its fastest form."""
    arrays = x, w, bias = layer.data(batch=1)
    expected = exact(layer, *arrays)
    ours, image = nn.Conv2d(w, bias, activation="relu", **layer.options), nn.asarray(x)
    forms = [("nnops", lambda: ours(image), lambda y: y)]
    forms += [form for engine in engines.installed() for form in engine(layer, *arrays, nn.get_num_threads())]
    for name, call, to_nhwc in forms:
        check(f"{name} on {layer}", to_nhwc(call()), expected)
    best = {}
    for (name, _), seconds in race({(name, i): call for i, (name, call, _) in enumerate(forms)}).items():
        best[name] = min(seconds, best.get(name, seconds))
    return best


def report():
    for family, layers in (("dense", DENSE), ("depthwise", DEPTHWISE)):
        times = {layer: measure(layer) for layer in layers}
        names = list(times[layers[0]])
        ratios = {layer: min(t[name] for name in names[1:]) / t["nnops"] for layer, t in times.items()}
        rows = [
            [
                layer,
                f"{layer.flops(1) / t['nnops'] / 1e9:.0f}",
                *map(microseconds, t.values()),
                f"{ratios[layer]:.2f}",
            ]
            for layer, t in times.items()
        ]
        means = [
            statistics.geometric_mean(t[name] / t["nnops"] for t in times.values()) for name in names[1:]
        ]
        means.append(statistics.geometric_mean(ratios.values()))
        rows.append(["**geometric mean of the ratios**", "", "", *(f"**{mean:.2f}**" for mean in means)])
        yield table([family, "GFLOP/s", *(f"{name}, µs" for name in names), "ratio to the fastest"], rows)
