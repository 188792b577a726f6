"""Normalisation: one launch, or two if the sets are so few and so large that work-groups must share them."""

import struct

import numpy as np

from nnops._core.backend import Plan
from nnops._core.normalization import METHODS, Normalize
from nnops._core.operand import ceil_div, contiguous
from nnops._core.tensor import Strided
from nnops.cl import language
from nnops.cl.context import Context
from nnops.cl.launch import Kernel, divisor
from nnops.cl.teams import WARP, capacity, power_of_two, seating

_WHOLE, _SUMMARISE, _WRITE = (struct.pack("i", phase) for phase in range(3))
_RUN, _CPU_RUN = 16, 4  # a CPU needs no loads in flight, and takes seconds to compile long runs
_MAX_ROUNDS = 128  # keeps each running sum short, and so accurate
_MIN_ROUNDS_TO_SPLIT = 8  # fewer take less time than a second launch
_MERGES_PER_ROUND = 4  # of summaries, by each work-item of the second launch


class NormalizePlan(Plan):
    is_tapeable = True

    def __init__(self, context: Context, problem: Normalize, config: None) -> None:
        sets, dtype, group = problem.sets, problem.working, context.group_size
        count, size = sets.images * sets.groups, sets.rows * sets.width
        run = _CPU_RUN if context.is_cpu else _RUN
        near = lanes = min(power_of_two(ceil_div(size, run)), group)
        if sets.interleaved:  # enough teams sit side by side for a warp to read along a row
            near = min(power_of_two(sets.width), lanes)
            lanes = min(lanes, max(near, group * near // min(WARP, power_of_two(sets.groups) * near)))
        groups, rounds = ceil_div(count, group // lanes), ceil_div(size, lanes * run)
        splits = ceil_div(rounds, _MAX_ROUNDS)
        if rounds >= _MIN_ROUNDS_TO_SPLIT:
            affordable = int((_MERGES_PER_ROUND * lanes * rounds) ** 0.5)
            splits = max(splits, min(capacity(context) // (groups * group), rounds, affordable))
        rounds = ceil_div(rounds, splits)
        splits = ceil_div(size, rounds * lanes * run)

        self._context = context
        self._summaries = contiguous((splits, count, 3), dtype) if splits > 1 else None
        self.workspace = self._summaries.nbytes if self._summaries else 0
        self._eps, centre = np.asarray(problem.eps, dtype).tobytes(), METHODS[problem.method].centre
        loaded = language.load(problem.x_dtype, "x", "index")
        self._kernel = Kernel(
            context,
            "normalize_sets",
            headers=([], ["teams"]),
            macros={
                "RUN": run,
                "INTERLEAVED": sets.interleaved,
                "CENTRE_IS_MEAN": centre == "mean",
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
                **seating(context, lanes, near),
                **dict(sets=count, size=size, rounds=rounds, splits=splits, groups_per_split=divisor(groups)),
                **dict(groups=divisor(sets.groups), width=divisor(sets.width)),
                **dict(row_gap=(sets.groups - 1) * sets.width, group_step=sets.group_step),
                **dict(row_step=sets.row_step, column_step=sets.column_step),
                **dict(has_scale=problem.has_scale, has_bias=problem.has_bias),
            },
            items=splits * groups * group,
        )

    def run(self, out: Strided, /, *inputs: Strided) -> None:
        x, *affine = inputs
        scale, bias = (affine[0], affine[-1]) if affine else (x, x)  # one that is absent is never read
        summaries = self._context.empty(self._summaries) if self._summaries else out
        for phase in (_SUMMARISE, _WRITE) if self._summaries else (_WHOLE,):
            self._kernel(out, x, scale, bias, summaries, scalars=(self._eps, phase))
