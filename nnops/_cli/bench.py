"""``nnops bench``."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

import nnops as nn
from nnops._base.operand import Shape
from nnops._base.options import Precision
from nnops._base.tensor import HostArray
from nnops._cli.inputs import GivenShape, answers, samples, shape_sets
from nnops._cli.terminal import print_field, print_table, repeat_with_progress
from nnops._runtime.profiling import ProfileEvent

_SECONDS_OF_RUNS = 2
_NEW_SIZES = 50
_FEWEST_RUNS, _MOST_RUNS, _MOST_PROFILED_RUNS = 5, 1000, 20


class _Layer(NamedTuple):
    operator: str
    algorithm: str
    seconds: float
    shapes: str = ""
    flops: int = 0


def _timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def _duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1e3:#.3g} ms".replace(". ", " ")


def _summary(times: Sequence[float]) -> str:
    spread = f"from {_duration(min(times))} to {_duration(max(times))}"
    return f"{_duration(statistics.median(times))}, the median of {len(times)} ({spread})"


def _print_new_sizes(model: nn.Model, sets: Sequence[Sequence[Shape]]) -> None:
    """One call for each set of shapes, in a shuffled order."""
    order = iter(np.random.default_rng(0).permutation(len(sets)))

    def time_next() -> float:
        return _timed(partial(answers, model, samples(model, sets[next(order)])))[0]

    times = repeat_with_progress("new sizes", len(sets), time_next)
    print_field("new size", f"{_summary(times)}; {_duration(sum(times))} in all")


def _listed(names: Sequence[str], arrays: Sequence[Any]) -> str:
    return ", ".join(f"{name}: {x.dtype}{list(x.shape)}" for name, x in zip(names, arrays, strict=True))


def _profiled(model: nn.Model, arrays: Sequence[nn.Array]) -> dict[int, list[ProfileEvent]]:
    with nn.profile() as profile:
        model(*arrays)
    steps = defaultdict(list)
    for event in profile.events:
        steps[event.step].append(event)
    return steps


def _layers(model: nn.Model, inputs: Sequence[HostArray], runs: int) -> list[_Layer]:
    arrays = [nn.asarray(x, device=model.device) for x in inputs]
    profiles = repeat_with_progress("profiling", runs, partial(_profiled, model, arrays))
    layers = {}
    for step, events in profiles[-1].items():
        seconds = statistics.median(sum(event.seconds for event in run.get(step, ())) for run in profiles)
        layers[step] = _Layer(events[0].operator, events[0].kernel, seconds)
    # Shapes that depend on data can't be explained.
    explained = dict(enumerate(nn.explain(model, *arrays).steps if nn.validate(model, *arrays) else ()))
    if all(
        step in explained and explained[step].operator == layer.operator for step, layer in layers.items()
    ):
        for step, layer in layers.items():
            about = explained[step]
            shapes = f"{', '.join(map(_compact, about.inputs[:2]))} -> {_compact(about.result)}"
            layers[step] = layer._replace(algorithm=about.algorithm, shapes=shapes, flops=about.flops)
    return list(layers.values())


def _compact(label: str) -> str:
    return label.removeprefix("float32").replace(", ", ",")


def _print_layers(layers: Sequence[_Layer], top: int | None) -> None:
    total = _Layer(
        "all", "", sum(layer.seconds for layer in layers), "", sum(layer.flops for layer in layers)
    )
    numbered = [(str(number), layer) for number, layer in enumerate(layers, 1)]
    if top:
        numbered = sorted(numbered, key=lambda pair: -pair[1].seconds)[:top]
    rows = [("#", "operator", "shapes", "algorithm", "time, us", "share", "GFLOP/s")]
    for number, (operator, algorithm, seconds, shapes, flops) in (*numbered, ("", total)):
        speed = f"{flops / seconds / 1e9:.1f}" if flops and seconds else ""
        share = f"{seconds / (total.seconds or 1):.1%}"
        rows.append((number, operator, shapes, algorithm, f"{seconds * 1e6:.1f}", share, speed))
    print_table(rows, "><<<>>>")


def bench(
    model: str,
    device: str,
    precision: Precision,
    shape: Sequence[GivenShape],
    runs: int | None,
    threads: int | None,
    top: int | None,
) -> int:
    if threads:
        nn.set_num_threads(threads)
    home = nn.Device(device)
    ((load_time, loaded),) = repeat_with_progress(
        "loading", 1, partial(_timed, partial(nn.load_model, model, device=home, precision=precision))
    )
    sets = shape_sets(loaded, shape, max(runs or _NEW_SIZES, 2))
    inputs = samples(loaded, sets.pop(len(sets) // 2))
    print_field("model", model)
    print_field(
        "device", f"{home}: {home.description}" + f", {nn.get_num_threads()} thread(s)" * (home == "cpu")
    )
    print_field("inputs", _listed(list(loaded.inputs), inputs))
    call = partial(answers, loaded, inputs)
    ((first_time, outputs),) = repeat_with_progress("compiling", 1, partial(_timed, call))
    print_field("outputs", _listed(list(loaded.outputs), outputs))
    print_field("load", _duration(load_time))
    print_field("first call", f"{_duration(first_time)}, with compiling")
    if sets:
        _print_new_sizes(loaded, sets)
    estimate = min(_timed(call)[0] for _ in range(3))
    runs = runs or min(max(int(_SECONDS_OF_RUNS / estimate), _FEWEST_RUNS), _MOST_RUNS)
    times = repeat_with_progress("timing", runs, lambda: _timed(call)[0])
    print_field("warm call", _summary(times))
    layers = _layers(loaded, inputs, min(runs, _MOST_PROFILED_RUNS))
    print()
    _print_layers(layers, top)
    return 0
