"""Top-k and non-maximum suppression."""

import math
from functools import partial

import numpy as np

from nnops._base.dtypes import int64
from nnops._base.operand import contiguous
from nnops._base.tensor import Strided
from nnops._core.backend import Algorithms, Plan
from nnops._core.select.problem import MAX_K, Suppress, TopK
from nnops.cl.codegen import language
from nnops.cl.codegen.reduction_groups import capacity
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Kernel, divisor

_MIN_SPLIT_LENGTH = 2**13  # a shorter row takes less time than a second launch


def _top_k_kernel(context: Context, problem: TopK, candidates: int, parts: int, group: int) -> Kernel:
    dtype, bits = problem.x_dtype, language.bits_dtype(problem.x_dtype)
    macros: dict[str, object] = {"IS_BOOL": dtype.kind == "b", "IS_SIGNED": dtype.kind == "i"}
    if dtype.kind == "f":
        macros = {"INFINITE": language.literal(np.asarray(np.inf, dtype).view(bits), bits)}
    sizes = dict(rows=problem.rows, length=problem.length, k=problem.k, largest=problem.largest)
    sizes |= dict(candidates=candidates, part=candidates // parts, has_winners=candidates < problem.length)
    return Kernel(
        context,
        "top_k",
        macros={
            "key_t": language.stored_type(bits),
            "word_t": "ulong" if bits.itemsize == 8 else "uint",
            "MAX_K": MAX_K,
            **macros,
        },
        buffers=["y", "x", "winners"],
        sizes={**sizes, "parts": divisor(parts)},
        items=problem.rows * parts * group,
        group=group,
        regrouped=partial(_top_k_kernel, context, problem, candidates, parts),
    )


class TopKPlan(Plan):
    """If the rows are few and long, a first launch finds the winners of their parts."""

    def __init__(self, context: Context, problem: TopK, config: None) -> None:
        parts, length, group = 1, problem.length, context.group_size
        if length >= _MIN_SPLIT_LENGTH:
            idle = capacity(context) // (problem.rows * group)
            parts = max(1, min(idle, math.isqrt(length // problem.k)))
        self._context, self._winners = context, contiguous((problem.rows, parts, problem.k), int64)
        self._first = _top_k_kernel(context, problem, length, parts, group)
        self._second = _top_k_kernel(context, problem, parts * problem.k, 1, group) if parts > 1 else None
        self.workspace = self._winners.nbytes * (parts > 1)

    def run(self, out: Strided, /, *inputs: Strided) -> None:
        winners = self._context.empty(self._winners) if self._second else out
        self._first(winners, inputs[0], winners)
        if self._second:
            self._second(out, inputs[0], winners)


def _suppress_kernel(context: Context, problem: Suppress, group: int) -> Kernel:
    return Kernel(
        context,
        "suppress",
        macros={
            "value_t": language.value_type(problem.dtype),
            "OVERLAPS": language.function("overlaps", problem.overlaps(), [problem.dtype] * 9),
        },
        buffers=["kept", "boxes", "order", "classes", "kept_boxes", "kept_classes"],
        sizes=dict(candidates=problem.candidates, most=problem.most, has_classes=problem.has_classes),
        items=group,
        group=group,
        regrouped=partial(_suppress_kernel, context, problem),
    )


class SuppressPlan(Plan):
    def __init__(self, context: Context, problem: Suppress, config: None) -> None:
        dtype = problem.dtype
        self._context, self._threshold = context, np.asarray(problem.threshold, dtype).tobytes()
        self._kept = contiguous((problem.most, 4), dtype), contiguous((problem.most,), int64)
        self._kernel = _suppress_kernel(context, problem, context.group_size)

    def run(self, out: Strided, /, *inputs: Strided) -> None:
        kept = map(self._context.empty, self._kept)
        self._kernel(out, inputs[0], inputs[1], inputs[-1], *kept, scalars=[self._threshold])


def algorithms(context: Context) -> Algorithms:
    return {
        TopK: [context.algorithm("radix select", TopKPlan)],
        Suppress: [context.algorithm("greedy", SuppressPlan)],
    }
