"""The CPU: each of the project's targets, beside its peers."""

import statistics
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from benchmarks.layers import DENSE, DEPTHWISE, FILTERS, MORE_DENSE, REARRANGEMENTS, Layer

import nnops as nn

from . import (
    array_code,
    attention,
    chart,
    cliffs,
    convolutions,
    depthwise,
    engines,
    hub_models,
    images,
    many_cores,
    models,
    networks,
    operators,
    processes,
    signals,
    static_int8,
    waiting,
)
from .method import channels_first, check, exact, mean_row, microseconds, race, table

LARGE = [layer for layer in DENSE if layer.flops(1) > 2e8]


def against_engines(layer):
    """The algorithm; seconds for nnops and for each peer in its fastest form; and the ratio after `nn.tune`."""
    ours, image = engines.layer_call(layer)
    best = engines.fastest_forms(layer, lambda: ours(image), engines.installed())
    times = raced = {name: seconds for name, (seconds, _) in best.items()}
    rival = min(list(times)[1:], key=times.get)
    before, after = nn.explain(ours, image), nn.tune(ours, image)
    if (before.algorithm, before.tile) != (after.algorithm, after.tile):
        check(f"tuned nnops on {layer}", ours(image), exact(layer, *layer.data(batch=1)))
        raced = race({name: best[name][1] for name in ("nnops", rival)})
    return before.algorithm, times, raced[rival] / raced["nnops"]


def ceiling():
    """The rate of a large product in NumPy's BLAS, which is near the limit of the multiply-add units."""
    a = np.random.default_rng(0).random((2048, 2048), np.float32)
    return 2 * 2048**3 / race({"product": lambda: a @ a}, pause=False)["product"]


def layers():
    ratios, limit = {}, ceiling()
    yield f"A large matrix product in NumPy runs at {limit / 1e9:.0f} GFLOP/s. Winograd can pass that, by doing less."
    for family, members in (("dense", DENSE), ("depthwise", DEPTHWISE), ("other dense layers", MORE_DENSE)):
        rows, tuned, ratios[family], over_pytorch = [], [], {}, []
        for layer in members:
            algorithm, times, tuned_ratio = against_engines(layer)
            ours, *peers = times.values()
            ratio = ratios[family][layer] = min(peers) / ours
            tuned.append(tuned_ratio)
            over_pytorch.append(times["PyTorch"] / ours)
            rate = f"{layer.flops(1) / ours / 1e9:.0f}"
            rows.append(
                [
                    layer,
                    algorithm,
                    rate,
                    *map(microseconds, times.values()),
                    f"{ratio:.2f}",
                    f"{tuned_ratio:.2f}",
                ]
            )
        header = [family, "algorithm", "GFLOP/s", *(f"{name}, µs" for name in times), "ratio", "tuned"]
        yield table(header, [*rows, mean_row(2 + len(times), ratios[family].values(), tuned)])
        yield f"Against PyTorch alone, the mean is {statistics.geometric_mean(over_pytorch):.2f}."
    plain = [r for layer, r in ratios["dense"].items() if layer[3:] == ((3, 3), 1, 1, 1)]
    yield f"On the {len(plain)} plain 3x3 dense layers of stride 1, the mean is {statistics.geometric_mean(plain):.2f}."
    chart.draw({family: ratios[family] for family in ("dense", "depthwise")})


def plain_ratio(layer, layout):
    data = x, w, bias = layer.data(batch=1)
    tensors = [channels_first(x), channels_first(w)]
    if layout == "NCHW":
        tensors = [tensor.contiguous() for tensor in tensors]
        x, w = (tensor.numpy() for tensor in tensors)
    tensors.append(torch.from_numpy(bias))
    contenders = {
        "nnops": lambda: nn.conv2d(x, w, bias, layout=layout, **layer.options),
        "PyTorch": lambda: F.conv2d(*tensors, **layer.options),
    }
    result = contenders["nnops"]()
    check(
        f"{layer}, {layout}",
        result if layout == "NHWC" else np.moveaxis(result, 1, 3),
        exact(layer, *data, relu=False),
    )
    times = race(contenders)
    return times["PyTorch"] / times["nnops"]


def functions():
    ratios = {layer: [plain_ratio(layer, layout) for layout in ("NHWC", "NCHW")] for layer in DENSE}
    rows = [[layer, *(f"{ratio:.2f}" for ratio in pair)] for layer, pair in ratios.items()]
    header = ["`nn.conv2d` over `torch.nn.functional.conv2d`", "NHWC", "NCHW"]
    yield table(header, [*rows, mean_row(0, *zip(*ratios.values(), strict=True))])


def filters():
    rows = []
    for layer in FILTERS:
        x, w, bias = layer.data(batch=1)
        if layer.groups > 1:  # one kernel for every channel, as OpenCV filters a photo
            w = np.repeat(w[:1], len(w), axis=0)
        bias = 0 * bias
        contenders = {"nnops": lambda x=x, w=w, layer=layer: nn.conv2d(x, w, **layer.options)}
        contenders |= engines.image_filters(layer, x[0], w, nn.get_num_threads())
        expected = exact(layer, x, w, bias, relu=False)
        for name, call in contenders.items():
            check(f"{name} on {layer}", call() if name == "nnops" else np.dstack(call()), expected)
        times = race(contenders, rounds=5)
        ours = times.pop("nnops")
        rows.append([layer, microseconds(ours), *(f"{seconds / ours:.1f}" for seconds in times.values())])
    yield table(["image filter", "nnops, µs", *(f"ratio to {name}" for name in times)], rows)


def rearranging_row(name, layout):
    side, channels, block, margins = REARRANGEMENTS[name]
    space = np.random.default_rng(0).random(
        (1, side, side, channels) if layout == "NHWC" else (1, channels, side, side), np.float32
    )
    arguments = (block, block), margins
    batch = nn.space_to_batch_nd(space, *arguments, layout=layout)
    back, batch_twin, space_twin = np.empty_like(space), batch.copy(), space.copy()
    times = race(
        {
            "there": lambda: nn.space_to_batch_nd(space, *arguments, layout=layout, out=batch),
            "copy there": lambda: np.copyto(batch_twin, batch),
            "back": lambda: nn.batch_to_space_nd(batch, *arguments, layout=layout, out=back),
            "copy back": lambda: np.copyto(space_twin, space),
        },
        pause=0,
    )
    check(name, back, space)
    return [f"{name}, {layout}", *(f"{times[f'copy {way}'] / times[way]:.2f}" for way in ("there", "back"))]


def rearranging():
    rows = [rearranging_row(name, layout) for name in REARRANGEMENTS for layout in ("NHWC", "NCHW")]
    yield table(["speed over `numpy.copyto`", "`space_to_batch_nd`", "`batch_to_space_nd`"], rows)


def opencl_ratio(layer):
    data = x, w, bias = layer.data(batch=1)
    options = dict(activation="relu", **layer.options)
    native, ours = (
        nn.Conv2d(w, bias, algorithm="indirect", **options),
        nn.Conv2d(w, bias, device="cl", **options),
    )
    image = nn.asarray(x, device="cl")
    check(f"OpenCL on {layer}", ours(image), exact(layer, *data))
    times = race({"cpu": lambda: native(x), "cl": lambda: ours(image)}, nn.synchronize, rounds=5)
    return times["cpu"] / times["cl"]


def opencl():
    if nn.devices()[1:] and "Portable" in nn.Device("cl").queue.device.platform.name:
        ratios = [opencl_ratio(layer) for layer in DENSE]
        spread = f"{statistics.geometric_mean(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        yield f'On the dense layers, PoCL has {spread} of the speed of `"cpu"` with `algorithm="indirect"`.'


def with_threads(set_threads, count, call):
    def run():
        set_threads(count)
        return call()

    return run


def scaling():
    times = against_engines(Layer(4, 8, 8, (3, 3)))[1]
    ours, theirs = (microseconds(times[name]) for name in ("nnops", "PyTorch"))
    yield f"A tiny layer (4, 8>8, 3x3) takes {ours} µs, and {theirs} in PyTorch."
    threads, gains = nn.get_num_threads(), {"nnops": [], "PyTorch": []}
    for layer in LARGE:
        ours, contenders = partial(*engines.layer_call(layer)), {}
        for n in (1, threads):  # PyTorch packs its weights for one thread count
            *_, (_, peer, _) = engines.pytorch(layer, *layer.data(batch=1), n)
            contenders["nnops", n] = with_threads(nn.set_num_threads, n, ours)
            contenders["PyTorch", n] = with_threads(torch.set_num_threads, n, peer)
        times = race(contenders, rounds=15)
        for name, values in gains.items():
            values.append(times[name, 1] / times[name, threads])
    summary = (
        f"{statistics.geometric_mean(g):.2f} in {name} ({min(g):.2f} to {max(g):.2f})"
        for name, g in gains.items()
    )
    yield f"On the {len(LARGE)} layers of over 0.2 GFLOP, {threads} threads over one give {' and '.join(summary)}."


# Scaling comes before the layers, which leave their winners in this run's cache.
SECTIONS = {
    "scaling": scaling, "layers": layers, "functions": functions, "filters": filters, "rearranging": rearranging,
    "depthwise": depthwise.report, "cliffs": cliffs.report,
    "networks": networks.classifiers, "zoo": models.report, "int8": static_int8.report, "mediapipe": networks.mediapipe,
    "cores": many_cores.cores, "amx": many_cores.amx,
    "starting": waiting.starting, "changing": waiting.changing, "hubs": hub_models.report,
    "opencl": opencl, "processes": processes.report,
    "signal": signals.on_cpu,
    "calls": array_code.single_calls, "programs": array_code.compiled_programs,
    "attention": lambda: attention.report("cpu"),
    "operators": lambda: [operators.comparison("cpu")], "convolutions": lambda: convolutions.report("cpu"),
    "ndimage": images.on_cpu,
}  # fmt: skip


def set_up():
    """Returns the machine's description."""
    torch.set_num_threads(nn.get_num_threads())
    return f"{nn.Device('cpu').description}, {nn.get_num_threads()} threads; {engines.versions()}."
