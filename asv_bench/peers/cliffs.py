"""Random layers, to find those for which the cost model picks an algorithm that is much slower than another of ours."""

import random
import statistics
from functools import partial

from benchmarks.layers import Layer

import nnops as nn
from nnops._core.convolution.winograd import MIN_CHANNELS

from .method import microseconds, race, table

ALGORITHMS = "gemm", "winograd", "direct", "indirect"
SIDES = 2, 4, 7, 10, 14, 19, 28, 40, 56, 75, 112, 200
WIDTHS = 1, 3, 4, 8, 12, 16, 24, 32, 48, 64, 96, 128, 256, 512, 960


def random_layers(count, seed=0):
    """Dense, depthwise and grouped ones, of a size that networks have."""
    pick, found = random.Random(seed).choice, []
    while len(found) < count:
        channels, filters, groups = pick(WIDTHS), pick(WIDTHS), 1
        if group := pick([0, 0, 0, 0, 1, 1, 2, 4, 8, 16]):
            groups = max(channels // group, 2)
            channels, filters = groups * group, groups * group * pick([1, 1, 1, 2])
        kernel = pick([(1, 1), (3, 3), (3, 3), (3, 3), (5, 5), (7, 7), (1, 7)])
        stride, dilation = pick([(1, 1), (1, 1), (1, 1), (2, 1), (1, 2), (1, 6), (1, 18)])
        layer = Layer(pick(SIDES), channels, filters, kernel, stride, dilation, groups)
        if 1e6 < layer.flops(1) < 1e9 and channels * filters * kernel[0] * kernel[1] < 4e6 * groups:
            found.append(layer)
    return found


def timed(layer):
    """The chosen algorithm, and the seconds of each."""
    x, w, bias = layer.data(batch=1)
    forms = {name: nn.Conv2d(w, bias, algorithm=name, **layer.options) for name in ALGORITHMS}
    calls = {name: partial(form, x) for name, form in forms.items() if nn.validate(form, x)}
    times = race(calls, rounds=5, seconds=0.005, pause=False)
    return nn.explain(nn.Conv2d(w, bias, **layer.options), x).algorithm, times


def loss(layer, chosen, times):
    """The time of the chosen algorithm over that of the fastest that "auto" may pick, and a row that names them."""
    allowed = [name for name in times if name != "winograd" or layer.channels >= MIN_CHANNELS]
    best = min(allowed, key=times.get)
    row = [layer, *(f"{name}, {microseconds(times[name])}" for name in (chosen, best))]
    return times[chosen] / times[best], row


def report(count=600):
    results = [(layer, *timed(layer)) for layer in random_layers(count)]
    losses = sorted((loss(*result) for result in results), key=lambda pair: -pair[0])
    mean = statistics.geometric_mean(ratio for ratio, _ in losses)
    yield f"On {count} random layers, the chosen algorithm takes {mean:.2f} times as long as our fastest. The worst:"
    rows = [[*row, f"{ratio:.2f}"] for ratio, row in losses[:5]]
    yield table(["layer", "chosen, µs", "fastest, µs", "times as long"], rows)
    forgone = max(
        times[chosen] / times["winograd"]
        for layer, chosen, times in results
        if "winograd" in times and layer.channels < MIN_CHANNELS
    )
    yield (
        f"That leaves out Winograd below {MIN_CHANNELS} input channels, which the default avoids. "
        f"Asked for by name, it is up to {forgone:.2f} times as fast there."
    )
