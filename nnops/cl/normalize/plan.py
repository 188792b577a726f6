"""Normalisation: one launch, or two if the sets are so few and so large that work-groups must share them."""

import struct
from functools import partial

import numpy as np

from nnops._base.dtypes import float16, float32
from nnops._base.operand import ceil_div, contiguous
from nnops._base.tensor import Strided
from nnops._core.backend import Algorithms, Plan
from nnops._core.normalize.problem import METHODS, Normalize, Sets
from nnops.cl.codegen import language
from nnops.cl.codegen.reduction_groups import capacity, power_of_two, reduction_sizes
from nnops.cl.codegen.runs import ByAlignment, run_width
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Kernel, divisor

_WHOLE, _SUMMARISE, _WRITE = (struct.pack("i", phase) for phase in range(3))
_RUN, _CPU_RUN = 16, 4  # a CPU needs no loads in flight, and takes seconds to compile long runs
_MAX_ROUNDS = 128  # keeps each running sum short, and so accurate
_MIN_ROUNDS_TO_SPLIT = 8  # fewer take less time than a second launch
_MERGES_PER_ROUND = 4  # of summaries, by each work-item of the second launch


def _run(context: Context) -> int:
    return _CPU_RUN if context.is_cpu else _RUN


def _lanes(context: Context, sets: Sets, group: int) -> tuple[int, int]:
    """How many work-items of a group share a set, and how many of those have consecutive ids."""
    near = lanes = min(power_of_two(ceil_div(sets.rows * sets.width, _run(context))), group)
    if sets.interleaved:  # enough sets lie side by side for a warp to read along a row
        near = min(power_of_two(sets.width), lanes)
        lanes = min(
            lanes, max(near, group * near // min(context.simd_width, power_of_two(sets.groups) * near))
        )
    return lanes, near


def _splits(context: Context, sets: Sets) -> int:
    """How many work-groups share a set."""
    group, size = context.group_size, sets.rows * sets.width
    lanes = _lanes(context, sets, group)[0]
    groups, rounds = (
        ceil_div(sets.images * sets.groups, group // lanes),
        ceil_div(size, lanes * _run(context)),
    )
    splits = ceil_div(rounds, _MAX_ROUNDS)
    if rounds >= _MIN_ROUNDS_TO_SPLIT:
        affordable = int((_MERGES_PER_ROUND * lanes * rounds) ** 0.5)
        splits = max(splits, min(capacity(context) // (groups * group), rounds, affordable))
    return ceil_div(rounds, ceil_div(rounds, splits))


def _width(context: Context, problem: Normalize) -> int:
    """How many neighbours a lane moves at once, if it holds its part of the set."""
    sets, size = problem.sets, problem.sets.rows * problem.sets.width
    is_by_element = (sets.groups, sets.rows, sets.column_step) == (1, 1, 1)
    if sets.interleaved or ((problem.has_scale or problem.has_bias) and not is_by_element):
        return 1
    is_plain = problem.x_dtype == problem.result.dtype in (float16, float32)
    return min(run_width(size, problem.x_dtype), _run(context)) if is_plain else 1


def _kernel(context: Context, problem: Normalize, splits: int, is_aligned: bool, group: int) -> Kernel:
    """Both kernels take the same arguments."""
    sets, dtype, run = problem.sets, problem.working, _run(context)
    count, size, (lanes, near) = (
        sets.images * sets.groups,
        sets.rows * sets.width,
        _lanes(context, sets, group),
    )
    groups, rounds = ceil_div(count, group // lanes), ceil_div(size, splits * lanes * run)
    centre, loaded = METHODS[problem.method].centre, language.load(problem.x_dtype, "x", "index")
    is_held = rounds == splits == 1
    width = _width(context, problem) if is_held else 1
    return Kernel(
        context,
        "normalize_held" if is_held else "normalize_sets",
        headers=([], ["reduction_groups", "sets", *["runs"] * (width > 1)]),
        macros={
            "RUN": run,
            "WIDTH": width,
            "ALIGNED": is_aligned and width > 1,
            "INTERLEAVED": sets.interleaved,
            "CENTRE_IS_MEAN": centre == "mean",
            "IS_AFFINE": METHODS[problem.method].is_affine,
            "CENTRE_IS_MAXIMUM": centre == "maximum",
            "LOWEST": language.literal(np.finfo(dtype).min, dtype),
            "x_t": language.stored_type(problem.x_dtype),
            "y_t": language.stored_type(problem.result.dtype),
            "value_t": language.value_type(dtype),
            "LOAD(index)": language.cast(loaded, problem.x_dtype, dtype),
            "STORE(index, value)": language.store(problem.result.dtype, "y", "index", "value"),
            **{
                part.upper(): language.function(part, problem.expression(part), [dtype] * arity)
                for part, arity in dict(term=1, moved=3, factor=3, result=3).items()
            },
        },
        buffers=["y", "x", "scale", "bias", "summaries"],
        sizes={
            **reduction_sizes(group, lanes, near),
            **dict(sets=count, size=size, rounds=rounds, splits=splits, groups_per_split=divisor(groups)),
            **dict(groups=divisor(sets.groups), width=divisor(sets.width)),
            **dict(row_gap=(sets.groups - 1) * sets.width, group_step=sets.group_step),
            **dict(row_step=sets.row_step, column_step=sets.column_step),
            **dict(has_scale=problem.has_scale, has_bias=problem.has_bias),
        },
        items=splits * groups * group,
        group=group,
        regrouped=partial(_kernel, context, problem, splits, is_aligned),
    )


class NormalizePlan(Plan):
    is_recordable = True

    def __init__(self, context: Context, problem: Normalize, config: None) -> None:
        sets, dtype, splits = problem.sets, problem.working, _splits(context, problem.sets)
        self._context, self._eps = context, np.asarray(problem.eps, dtype).tobytes()
        self._summaries = contiguous((splits, sets.images * sets.groups, 3), dtype) if splits > 1 else None
        self.workspace = self._summaries.nbytes if self._summaries else 0
        kernel = partial(_kernel, context, problem, splits, group=context.group_size)
        self._kernel = ByAlignment(_width(context, problem), kernel)

    def run(self, out: Strided, /, *inputs: Strided) -> None:
        x, *affine = inputs
        scale, bias = (affine[0], affine[-1]) if affine else (x, x)  # one that is absent is never read
        summaries = self._context.empty(self._summaries) if self._summaries else out
        for phase in (_SUMMARISE, _WRITE) if self._summaries else (_WHOLE,):
            self._kernel(out, x, scale, bias, summaries, scalars=(self._eps, phase))


def algorithms(context: Context) -> Algorithms:
    return {Normalize: [context.algorithm("normalize", NormalizePlan)]}
