"""The plan of recursive filters. `_core/signal/iir.py` explains chunks and runs."""

from functools import partial

from nnops._base.operand import contiguous, require_indexable
from nnops._base.tensor import Strided
from nnops._core.backend import Algorithms, Plan
from nnops._core.signal.iir import RADIX, Iir
from nnops.cl.codegen import language
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Kernel, divisor

_BLOCK_BYTES = 128  # of each run: one transaction of a GPU's memory
_GROUP = 64


def _filtering(context: Context, problem: Iir, is_final: bool, group: int) -> Kernel:
    dtype, runs = problem.result.dtype, problem.lines * (problem.chunks if is_final else problem.chunks - 1)
    return Kernel(
        context,
        "iir",
        macros={
            "value_t": language.value_type(dtype),
            **dict(SECTIONS=problem.sections, ORDER=problem.order, PARTS=problem.parts),
            "STEPS": _BLOCK_BYTES // dtype.itemsize,
        },
        buffers=["out", "x", "coefficients", "starts"],
        sizes={
            **dict(lines=divisor(problem.lines), length=problem.length, chunk=problem.chunk, runs=runs),
            **dict(is_reversed=problem.is_reversed, is_final=is_final),
            "has_starts": problem.has_state or (is_final and problem.chunks > 1),
        },
        items=runs // problem.parts,
        group=group,
        regrouped=partial(_filtering, context, problem, is_final),
    )


def _carrying(context: Context, problem: Iir, level: int) -> Kernel:
    signals = problem.lines // problem.parts
    return Kernel(
        context,
        "carry_states",
        macros=dict(
            value_t=language.value_type(problem.result.dtype),
            SIZE=problem.states * problem.parts,
            RADIX=RADIX,
        ),
        buffers=["carried", "states", "transitions"],
        sizes=dict(count=signals * problem.chunks, apart=signals * RADIX**level, level=level),
        items=signals * problem.chunks,
    )


class IirPlan(Plan):
    is_recordable = True

    def __init__(self, context: Context, problem: Iir, config: None) -> None:
        group = min(_GROUP, context.group_within(problem.parts * (_BLOCK_BYTES + 16)))
        self._first, self._final = (
            _filtering(context, problem, is_final, group) for is_final in (False, True)
        )
        levels = [level for level in range(8) if RADIX**level < problem.chunks]
        self._carries = [_carrying(context, problem, level) for level in levels]
        starts = contiguous((problem.chunks * problem.lines * problem.states,), problem.result.dtype)
        require_indexable(**{"the filter's state": starts.shape})
        self._new_starts, self.workspace = context.allocator(starts), 2 * starts.nbytes * bool(levels)

    def run(self, out: Strided, /, *inputs: Strided) -> None:
        x, coefficients, transitions = inputs[:3]
        starts = inputs[-1]  # it is not read unless it is the given state
        if self._carries:
            given, starts, spare = starts, self._new_starts(), self._new_starts()
            self._first(starts, x, coefficients, given)
            for carry in self._carries:
                carry(spare, starts, transitions)
                starts, spare = spare, starts
        self._final(out, x, coefficients, starts)


def algorithms(context: Context) -> Algorithms:
    return {Iir: [context.algorithm("across runs", IirPlan)]}
