"""The zoo against ONNX Runtime on a large CPU: with 8 and 16 threads and AMX off, and with AMX.

Each model has a process of its own. A batch of those load and compile side by side, and are then timed one at a time.
"""

import multiprocessing
import os
import statistics
from collections import namedtuple
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import numpy as np
import torch

import nnops as nn

from . import zoo
from .engines import onnx_session
from .method import mean_and_worst, milliseconds, race, settle, table
from .waiting import BOUND, check_answer, needing_the_zoo

MANY_THREADS, AMX_THREADS = (8, 16), (2, 8)
AMX_FLOATS, AMX_BYTES = ["resnet50", "vit_base", "minilm"], ["resnet50_int8", "minilm_int8"]
# The detector's module only pretends to suppress boxes, and quantized models have no module.
IN_FLOAT64 = [name for name in zoo.NAMES if name != "detector" and name not in zoo.KINDS["int8"]]
PEER, ROUNDS = "ONNX Runtime", 5
Measured = namedtuple("Measured", "errors times is_repeatable")


def first(results):
    return results[0] if isinstance(results, tuple | list) else results


def settled_answer(model, inputs):
    """A model with open sizes is lowered once a shape has come back."""
    return [first(model(inputs)) for _ in range(4)][-1]


def errors(name, answers):
    """Against the module that the file came from, in float64."""
    module, inputs = zoo.seeded(name)[0].double(), map(torch.from_numpy, zoo.sample(name).values())
    with torch.no_grad():
        exact = first(module(*(x.double() if x.is_floating_point() else x for x in inputs))).numpy()
    found = {label: np.linalg.norm(y - exact) / np.linalg.norm(exact) for label, y in answers.items()}
    if not found[PEER] < 1e-2:
        raise SystemExit(f"{zoo.path(name)} is not the module that the seed gives: delete it")
    return found


def measure(name, counts, uses_amx, environment, all_loaded, turn):
    """The contenders' errors, with AMX; their seconds for each count of threads; whether all gave one thread's bits."""
    try:
        os.environ.update(environment)
        nn.set_num_threads(1)
        if has_amx() and not uses_amx:
            raise SystemExit("the CPU was opened before AMX could be turned off")
        torch.set_num_threads(1)
        path, inputs = zoo.path(name), zoo.sample(name)
        precisions = ["default", "fast"] if uses_amx and name in IN_FLOAT64 else ["default"]
        models = {precision: nn.load_model(path, precision=precision) for precision in precisions}
        answers = {precision: settled_answer(model, inputs) for precision, model in models.items()}
        answers[PEER] = onnx_session(path, 1).run(None, inputs)[0]
        check_answer(name, answers["default"], answers[PEER])
        found = errors(name, answers) if "fast" in models else {}
        sessions = {count: onnx_session(path, count) for count in counts}
    finally:
        all_loaded.wait()
    times, is_repeatable = {}, True
    with turn:
        for count, session in sessions.items():
            nn.set_num_threads(count)
            for precision, model in models.items():
                is_repeatable &= np.array_equal(settled_answer(model, inputs), answers[precision])
            calls = {precision: partial(model, inputs) for precision, model in models.items()}
            times[count] = race(calls | {PEER: partial(session.run, None, inputs)}, rounds=ROUNDS)
        settle()
    return Measured(found, times, is_repeatable)


def measure_all(counts_by_name, uses_amx):
    names, context, results = [*counts_by_name], multiprocessing.get_context("spawn"), {}
    environment = {"NNOPS_CPU_ISA": "avx512vnni"} if has_amx() and not uses_amx else {}
    for name in names:
        zoo.path(name)
    for start in range(0, len(names), size := 2 * nn.get_num_threads()):
        batch = names[start : start + size]
        with context.Manager() as manager, ProcessPoolExecutor(len(batch), context) as processes:
            shared = uses_amx, environment, manager.Barrier(len(batch)), manager.Lock()
            futures = [processes.submit(measure, name, counts_by_name[name], *shared) for name in batch]
            results |= {name: future.result() for name, future in zip(batch, futures, strict=True)}
    return results


def ratio(times):
    return times[PEER] / times["default"]


def cells(times):
    return [*map(milliseconds, times.values()), f"{ratio(times):.2f}"]


def repeatability(results):
    if others := [name for name, result in results.items() if not result.is_repeatable]:
        return f"**These gave other bits than on one thread: {', '.join(others)}.**"
    return "Every model that was timed gave the same bits as on one thread."


def error_cells(found):
    is_within = found["default"] <= max(BOUND, 10 * found[PEER])
    return [*(f"{error:.1e}" for error in found.values()), "yes" if is_within else "**no**"]


def cores_tables(names=zoo.NAMES):
    counts = available(MANY_THREADS)
    results = measure_all(dict.fromkeys(names, counts), uses_amx=False)
    times = {name: result.times for name, result in results.items()}

    def summary(group, count):
        return mean_and_worst([ratio(times[name][count]) for name in group if name in times])

    groups = zoo.KINDS | {"† never profiled": zoo.HELD_OUT, "the zoo": names}
    means = [[label, *(summary(group, count) for count in counts)] for label, group in groups.items()]
    rows = [
        [name + "†" * (name in zoo.HELD_OUT), *(cell for count in counts for cell in cells(own[count]))]
        for name, own in times.items()
    ]
    header = [label for count in counts for label in (f"nnops on {count}", PEER, "ratio")]
    return "\n\n".join(
        [
            table(["AMX off: geometric mean (worst)", *(f"{count} threads" for count in counts)], means),
            table(["AMX off, ms", *header], rows),
            repeatability(results),
        ]
    )


def amx_tables(checked=IN_FLOAT64):
    counts, timed = available(AMX_THREADS), AMX_FLOATS + AMX_BYTES
    results = measure_all(
        dict.fromkeys(timed, counts) | {name: () for name in checked if name not in timed}, True
    )
    rows = []
    for count in counts:
        times = {name: results[name].times[count] for name in timed}
        mean = statistics.geometric_mean(ratio(times[name]) for name in AMX_FLOATS)
        rows += [[name, count, *cells(times[name])] for name in AMX_FLOATS]
        rows += [["**geometric mean**", count, "", "", "", f"**{mean:.2f}**"]]
        rows += [[name, count, own[0], "", *own[1:]] for name in AMX_BYTES for own in [cells(times[name])]]
    labels = ['`"default"`', '`"fast"`', PEER]
    error_rows = [[name, *error_cells(result.errors)] for name, result in results.items() if result.errors]
    return "\n\n".join(
        [
            table(["AMX, ms", "threads", *labels, "ratio"], rows),
            table(["AMX, error against float64", *labels, "within the bound"], error_rows),
            repeatability(results),
        ]
    )


def available(counts):
    return [count for count in counts if count <= nn.get_num_threads()]


def has_amx():
    return "amx" in nn.Device("cpu").description


def cores():
    if available(MANY_THREADS):
        yield from needing_the_zoo(cores_tables)()


def amx():
    if has_amx():
        yield from needing_the_zoo(amx_tables)()
