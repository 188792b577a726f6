"""A layer whose input is quantized by its own range: a pass finds that, a pass quantizes, and a plain layer follows."""

import functools
from dataclasses import fields, replace
from typing import Any

import numpy as np

from nnops._base.dtypes import float32, int32
from nnops._base.operand import ceil_div, contiguous, round_up
from nnops._base.tensor import HostArray
from nnops._core.backend import Algorithm, Algorithms, WeightedPlan
from nnops._core.convolution.problem import Convolution
from nnops._core.convolution.quantized import DynamicallyQuantized, with_x_stored_as
from nnops._core.copy.problem import padded
from nnops.cpu.convolution import algorithms
from nnops.cpu.convolution.plan import ConvolutionPlan
from nnops.cpu.copy.plan import CopyPlan
from nnops.cpu.runtime.memory import CACHE_LINE, aligned_empty
from nnops.cpu.runtime.pool import Kernel
from nnops.cpu.runtime.tasks import even_band

_MAX_TASKS = 64  # of each pass, since every task of the second reads all the results of the first
_TASK_ELEMENTS = 2**15
_CYCLES = 1  # for an element, in both passes


@functools.lru_cache(maxsize=16)  # each algorithm asks, for each of its tiles
def _plain(problem: Convolution) -> Convolution:
    """The layer on a dense copy of the bytes. Its padding is in that copy, as the zero point changes with each call."""
    assert problem.quants is not None
    axes = {
        name: axis._replace(size=axis.before + axis.size + axis.after, before=0, after=0)
        for name, axis in dict(slices=problem.slices, rows=problem.rows, columns=problem.columns).items()
    }
    own = {field.name: getattr(problem, field.name) for field in fields(Convolution)}
    x = contiguous(padded(problem.x, _margins(problem)).result.shape, problem.quants.x.dtype)
    return replace(Convolution(**own), x=x, **axes)  # type: ignore[arg-type]


def _margins(problem: Convolution) -> tuple[tuple[int, int], ...]:
    spatial = tuple((axis.before, axis.after) for axis in problem.axes)
    return ((0, 0),) * (problem.x.ndim - len(spatial) - 1) + spatial + ((0, 0),)


class DynamicPlan(WeightedPlan):
    def __init__(self, algorithm: Algorithm[Convolution], problem: Convolution, config: Any) -> None:
        plain = _plain(problem)
        plan = algorithm.plan(plain, config)
        assert isinstance(plan, ConvolutionPlan)
        if plan.x_dtype != plain.x.dtype:
            plan = algorithm.plan(plain := with_x_stored_as(plain, plan.x_dtype), config)
        assert isinstance(plan, ConvolutionPlan)
        assert plain.quants is not None
        is_dense = problem.x.is_contiguous and problem.x.shape == plain.x.shape
        self._copy = None if is_dense else CopyPlan(padded(problem.x, _margins(problem)))
        self._plan, self._x, self.packing = plan, plain.x, plan.packing

        size = plain.x.size
        chunk = even_band(size, max(_TASK_ELEMENTS, ceil_div(size, _MAX_TASKS)), size * _CYCLES)
        self._tasks = tasks = ceil_div(size, chunk := round_up(chunk, CACHE_LINE))
        sizes = dict(size=size, chunk=chunk, tasks=tasks, terms=plan.sizes["bias_row"])
        sizes |= dict(shift=plain.quants.x.zero_point)
        self._quantize = Kernel(
            "dynamic.quantize", dict(dtype=plain.x.dtype), sizes, 2 * tasks, size * _CYCLES, barriers=[tasks]
        )
        self.resident = plan.resident
        self.workspace = plan.workspace + plain.x.nbytes + (self._copy.result.nbytes if self._copy else 0)

    def kernels(self) -> list[Kernel]:
        return [self._quantize, *self._plan.kernels(), *(self._copy.kernels() if self._copy else ())]

    def pack(self, *weights: HostArray) -> tuple[HostArray, ...]:
        return self._plan.pack(*weights)

    def run_packed(self, out: HostArray, x: HostArray, packed: tuple[HostArray, ...]) -> None:
        panels, own_terms, *rest = packed
        values, terms = aligned_empty(self._x.size, self._x.dtype), np.empty(own_terms.size, float32)
        ranges = np.empty(self._tasks * CACHE_LINE // int32.itemsize, int32)
        self._quantize(values, x if self._copy is None else self._copy(x), ranges, terms, own_terms)
        self._plan.run_packed(out, values, (panels, terms, *rest))


def _after_quantizing(algorithm: Algorithm[Convolution]) -> Algorithm[DynamicallyQuantized]:
    return Algorithm(
        algorithm.name,
        lambda problem, config: DynamicPlan(algorithm, problem, config),
        lambda problem: algorithm.refusal(_plain(problem)),
        lambda problem: algorithm.configs(_plain(problem)),
        lambda problem, config: algorithm.cost(_plain(problem), config),
        algorithm.traits,
    )


ALGORITHMS: Algorithms = {DynamicallyQuantized: [*map(_after_quantizing, algorithms.ALGORITHMS[Convolution])]}
