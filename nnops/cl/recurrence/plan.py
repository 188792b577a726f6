"""An LSTM's steps: all in one launch if a work-group reads the weights faster than the host can launch."""

import struct
from functools import partial

import numpy as np

from nnops._base.operand import ceil_div
from nnops._base.tensor import Strided
from nnops._core.backend import Algorithms, Plan
from nnops._core.copy.problem import padded
from nnops._core.recurrence.problem import GATES, Recurrence
from nnops.cl.codegen import language
from nnops.cl.codegen.reduction_groups import power_of_two, reduction_sizes
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Kernel, divisor
from nnops.cl.map.plan import CopyPlan

# Bytes that stay in a compute unit's registers and cache.
_SMALL_WEIGHTS, _CPU_SMALL_WEIGHTS = 2**18, 3 * 2**19
_ROWS = 4
_UNITS = 16, 8, 4  # of a work-group, when each step is a launch
_LOADS = 4  # of weights, in flight in each work-item
_NVIDIA_HELD_BYTES = 768  # three quarters of a work-item's registers


def _steps_at_once(context: Context, problem: Recurrence) -> int | None:
    """All of them, if the weights are small. If not, the units are shared out, and each step is a launch."""
    most = problem.result.shape[2] * (_CPU_SMALL_WEIGHTS if context.is_cpu else _SMALL_WEIGHTS)
    return problem.sizes()["steps"] if problem.weights.nbytes <= most else None


def _kernel(context: Context, problem: Recurrence, group: int) -> Kernel:
    dtype, (batch, directions, hidden) = problem.result.dtype, problem.result.shape[1:]
    at_once, rows, held_bytes = _steps_at_once(context, problem), 1 if batch == 1 else min(_ROWS, group), 0
    if at_once is not None:
        if batch * directions <= 2 * context.compute_units:  # each sequence has a compute unit to itself
            rows, held_bytes = 1, _NVIDIA_HELD_BYTES if context.capability[0] else context.sum_bytes
        units_at_once, piece = min(power_of_two(hidden), group // rows), hidden
    else:
        per_group = directions * ceil_div(batch, rows) * hidden / context.compute_units  # with one on each
        wanted = next((n for n in _UNITS if n < 1.5 * per_group), _UNITS[-1])
        units_at_once = piece = min(wanted, group // rows)
    slices, bands = ceil_div(hidden, piece), ceil_div(batch, rows)
    return Kernel(
        context,
        "lstm",
        headers=([], ["reduction_groups"]),
        macros={
            "ROWS": rows,
            "HELD": held_bytes // (GATES * dtype.itemsize),
            "LOADS": _LOADS,
            "value_t": language.value_type(dtype),
            "NEW_CELL": language.function("new_cell", problem.new_cell(), [dtype] * 5),
            "NEW_OUTPUT": language.function("new_output", problem.new_output(), [dtype] * 2),
        },
        buffers=["y", "weights", "gates", "first_output", "first_cell", "lengths"],
        sizes={
            **problem.sizes(),
            **reduction_sizes(group, group // units_at_once, 1),
            **dict(at_once=at_once or 1, slice=piece, slices=divisor(slices), bands=divisor(bands)),
            "rounds": divisor(ceil_div(piece, units_at_once)),
        },
        items=directions * bands * slices * group,
        group=group,
        regrouped=partial(_kernel, context, problem),
    )


class RecurrencePlan(Plan):
    def __init__(self, context: Context, problem: Recurrence, config: None) -> None:
        dtype, (directions, hidden) = problem.result.dtype, problem.result.shape[2:]
        by_unit = problem.weights.split(directions, GATES, hidden, hidden).permuted((0, 3, 2, 1))
        self._packs = CopyPlan(context, padded(by_unit))
        self.workspace, self._bound = by_unit.nbytes, np.asarray(problem.cell_clip, dtype).tobytes()
        first_steps = range(0, problem.sizes()["steps"], _steps_at_once(context, problem) or 1)
        self._launches = [struct.pack("i", step) for step in first_steps]
        self.is_recordable = len(first_steps) == 1  # a recording would keep a kernel object for each step
        self._kernel = _kernel(context, problem, context.group_within(_ROWS * GATES * dtype.itemsize))

    def run(self, out: Strided, /, *inputs: Strided) -> None:
        gates, weights, output, cell = inputs[:4]
        buffers = out, self._packs(weights), gates, output, cell, inputs[-1]
        self._kernel.repeat(*buffers, scalars=[self._bound], varying=self._launches)


def algorithms(context: Context) -> Algorithms:
    return {Recurrence: [context.algorithm("fused steps", RecurrencePlan)]}
