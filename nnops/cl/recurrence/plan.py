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

_SMALL_WEIGHTS = 3 * 2**19  # bytes
_ROWS = 4
_UNITS = 16, 8, 4  # of a work-group, when each step is a launch
_HELD_BYTES = 96  # of weights, in each work-item's registers
_WIDEST_GROUP, _WIDE_LAYER = 1024, 64


def _steps_at_once(problem: Recurrence) -> int | None:
    """All of them, if the weights are small. If not, the units are shared out, and each step is a launch."""
    directions = problem.result.shape[2]
    return problem.sizes()["steps"] if problem.weights.nbytes <= directions * _SMALL_WEIGHTS else None


def _has_one_row_each(context: Context, problem: Recurrence) -> bool:
    """Whether the sequences are so few that each gets a work-group to itself, for all its steps."""
    batch, directions, _ = problem.result.shape[1:]
    return _steps_at_once(problem) is not None and batch * directions <= 2 * context.compute_units


def _group(context: Context, problem: Recurrence) -> int:
    """A lone work-group on a GPU's compute unit spends its time waiting for weights, so it is as wide as can be."""
    if context.is_cpu or not _has_one_row_each(context, problem) or problem.result.shape[3] < _WIDE_LAYER:
        return context.group_size
    fitting = context.local_bytes // (2 * GATES * problem.result.dtype.itemsize)
    return 1 << min(_WIDEST_GROUP, context.max_group, fitting).bit_length() - 1


def _kernel(context: Context, problem: Recurrence, group: int) -> Kernel:
    dtype, (batch, directions, hidden) = problem.result.dtype, problem.result.shape[1:]
    if (at_once := _steps_at_once(problem)) is not None:
        units_at_once, piece = min(power_of_two(hidden), group), hidden
        rows = 1 if _has_one_row_each(context, problem) else _ROWS
    else:
        at_once, rows = 1, 1 if batch == 1 else _ROWS
        per_group = directions * ceil_div(batch, rows) * hidden / context.compute_units  # with one on each
        units_at_once = piece = min(next((n for n in _UNITS if n < 1.5 * per_group), _UNITS[-1]), group)
    slices, bands = ceil_div(hidden, piece), ceil_div(batch, rows)
    return Kernel(
        context,
        "lstm",
        headers=([], ["reduction_groups"]),
        macros={
            "ROWS": rows,
            "HELD": _HELD_BYTES // (GATES * dtype.itemsize),
            "value_t": language.value_type(dtype),
            "NEW_CELL": language.function("new_cell", problem.new_cell(), [dtype] * 5),
            "NEW_OUTPUT": language.function("new_output", problem.new_output(), [dtype] * 2),
        },
        buffers=["y", "weights", "gates", "first_output", "first_cell", "lengths"],
        sizes={
            **problem.sizes(),
            **reduction_sizes(group, group // units_at_once, 1),
            **dict(at_once=at_once, slice=piece, slices=divisor(slices), bands=divisor(bands)),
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
        first_steps = range(0, problem.sizes()["steps"], _steps_at_once(problem) or 1)
        self._launches = [struct.pack("i", step) for step in first_steps]
        self.is_recordable = len(first_steps) == 1  # a recording would keep a kernel object for each step
        self._kernel = _kernel(context, problem, _group(context, problem))

    def run(self, out: Strided, /, *inputs: Strided) -> None:
        gates, weights, output, cell = inputs[:4]
        buffers = out, self._packs(weights), gates, output, cell, inputs[-1]
        self._kernel.repeat(*buffers, scalars=[self._bound], varying=self._launches)


def algorithms(context: Context) -> Algorithms:
    return {Recurrence: [context.algorithm("fused steps", RecurrencePlan)]}
