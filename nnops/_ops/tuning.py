"""Choosing algorithms by measurement."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from nnops._base.tensor import Strided, Tensor, View, operand_of, rebased, spanned
from nnops._core.backend import WeightedPlan
from nnops._core.convolution.problem import Convolution
from nnops._ops.explanation import Explanation
from nnops._ops.introspection import explain, trace
from nnops._runtime.choice import Choice, candidates, keep_winner
from nnops._runtime.devices import Device
from nnops._runtime.recording import Record

_ROUNDS = 5
_BURST_SECONDS = 0.005
_HOPELESS = 2  # a candidate that is this many times slower than the best is not timed again
_MARGIN = 0.97  # the cost model's choice stays unless another is clearly faster


def _random_like(device: Device, tensor: Tensor) -> View:
    """Random data with the same strides. The caller may have given only specs, and zeros can run unusually fast."""
    layout = operand_of(tensor)
    memory, offset = spanned(Strided(None, layout))
    values = np.random.default_rng(0).integers(1, 8, memory.size, np.uint8).astype(tensor.dtype)
    return rebased(Strided(None, layout, offset), device._backend.upload(values))


def _fastest(record: Record) -> Choice:
    device, problem = record.device, record.step.problem
    assert isinstance(problem, Convolution)
    x, weights, residual = problem.sorted_inputs([_random_like(device, t) for t in record.inputs])
    # A layer that writes into a concatenation spans more memory than its result has.
    memory, offset = spanned(Strided(None, problem.result))
    out = rebased(Strided(None, problem.result, offset), device._backend.empty(operand_of(memory)))

    def seconds(choice: Choice) -> float:
        plan = choice.algorithm.plan(problem, choice.config)
        assert isinstance(plan, WeightedPlan)
        packed, elapsed, count = plan.pack(*weights), math.inf, 1
        for _ in range(3):  # to compile, to find out how many calls make a burst, and to time one
            device._backend.synchronize()
            start = time.perf_counter()
            for _ in range(count):
                plan.run_packed(
                    out, x, (*(packed if problem.keeps_weights else plan.pack(*weights)), *residual)
                )
            device._backend.synchronize()
            elapsed = (time.perf_counter() - start) / count
            count = math.ceil(_BURST_SECONDS / elapsed)
        return elapsed

    choices = candidates(device, problem)
    best = [seconds(choice) for choice in choices]
    for _ in range(_ROUNDS - 1):
        limit = _HOPELESS * min(best)
        best = [min(t, seconds(choice)) if t < limit else t for choice, t in zip(choices, best, strict=True)]
    best[0] *= _MARGIN
    return choices[best.index(min(best))]


def tune(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """Time every algorithm and tile for each convolution in a call, and keep the winners on disk.

    Later calls with the same shapes and options use them, in this process and in others that share the cache
    folder. The timing is done on random data, so `function` is not run and nothing is written to its arguments.

    Parameters
    ----------
    function, *args, **kwargs
        As for `infer`.

    Returns
    -------
    Explanation
        How the call will now run.
    """
    records = trace(function, args, kwargs)[1]
    for record in {(r.device, r.step.problem): r for r in records}.values():
        if record.step.problem.is_tunable and record.step.problem.result.size:
            keep_winner(record.device, record.step.problem, _fastest(record))
    return explain(function, *args, **kwargs)
