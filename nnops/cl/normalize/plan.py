"""Normalisation: one launch, or two if the sets are so few and so large that work-groups must share them."""

import struct
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from nnops._base.dtypes import float16, float32
from nnops._base.operand import ceil_div, contiguous
from nnops._base.tensor import Strided
from nnops._core.backend import Algorithms, Plan
from nnops._core.expression import Expr, placeholder
from nnops._core.normalize.mapped import MappedNormalize, unmapped
from nnops._core.normalize.problem import METHODS, Normalize, Sets
from nnops.cl.codegen import language
from nnops.cl.codegen.reduction_groups import SECTOR_LANES, capacity, power_of_two, reduction_sizes
from nnops.cl.codegen.runs import ByAlignment, run_width
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Kernel, divisor
from nnops.cl.normalize.row_inputs import RowInputs, are_few_rows

_WHOLE, _SUMMARISE, _WRITE = (struct.pack("i", phase) for phase in range(3))
_RUN, _CPU_RUN = 16, 4  # a CPU needs no loads in flight, and takes seconds to compile long runs
_MAX_ROUNDS = 128  # keeps each running sum short, and so accurate
_MIN_ROUNDS_TO_SPLIT = 8  # fewer take less time than a second launch
_MERGES_PER_ROUND = 4  # of summaries, by each work-item of the second launch
_PIECES, _USUAL_PIECES = 4, 3  # of a row, in each lane. Most networks' widths are three times a power of two.
_ROWS_GROUP = 128  # small, as a work-group keeps its registers until its last row is done
_EARLY_SHARE = 4  # holding the scale and the bias too cuts the work-items that a device runs at once by this
_ARITIES = dict(term=1, moved=3, factor=3, result=3)


class _Sharing(NamedTuple):
    """A set has `lanes` work-items in each of `splits` work-groups, which take so many `rounds`."""

    group: int
    lanes: int
    near: int
    splits: int = 1
    rounds: int = 1


def _run(context: Context, width: int = 1) -> int:
    """The elements that a lane takes at a time, in pieces of `width`."""
    return max(_CPU_RUN, width) if context.is_cpu else max(_RUN, _PIECES * width)


def _lanes(context: Context, sets: Sets, width: int, group: int) -> tuple[int, int]:
    """How many work-items of a group share a set, and how many of those have consecutive ids."""
    near = lanes = min(power_of_two(ceil_div(sets.rows * sets.width, _run(context, width))), group)
    if sets.interleaved:  # enough sets lie side by side for a warp to read along a row
        near = min(power_of_two(sets.width // width), lanes)
        lanes = min(
            lanes, max(near, group * near // min(context.simd_width, power_of_two(sets.groups) * near))
        )
    return lanes, near


def _splits(context: Context, sets: Sets, width: int) -> int:
    """How many work-groups share a set."""
    group, size = context.group_size, sets.rows * sets.width
    lanes = _lanes(context, sets, width, group)[0]
    groups = ceil_div(sets.images * sets.groups, group // lanes)
    rounds = ceil_div(size, lanes * _run(context, width))
    splits = ceil_div(rounds, _MAX_ROUNDS)
    if rounds >= _MIN_ROUNDS_TO_SPLIT:
        affordable = int((_MERGES_PER_ROUND * lanes * rounds) ** 0.5)
        splits = max(splits, min(capacity(context) // (groups * group), rounds, affordable))
    return ceil_div(rounds, ceil_div(rounds, splits))


def _is_plain(problem: Normalize) -> bool:
    return {problem.x_dtype, problem.result.dtype} <= {float16, float32}


def _width(problem: Normalize) -> int:
    """How many neighbours a lane can move at once."""
    length = problem.sets.width
    return max(run_width(length, problem.x_dtype), run_width(length, float32)) if _is_plain(problem) else 1


def _holds_rows(context: Context, problem: Normalize) -> bool:
    """Whether the sets are rows of floats, like their scale and bias, and fit in a work-group's registers."""
    sets = problem.sets
    is_by_element = (sets.groups, sets.rows, sets.column_step) == (1, 1, 1)
    if sets.interleaved or ((problem.has_scale or problem.has_bias) and not is_by_element):
        return False
    most = context.group_size * _run(context) * (1 if _width(problem) == 1 else 2)
    return _is_plain(problem) and sets.rows * sets.width <= most


def _formulas(problem: Normalize) -> dict[str, str]:
    parts = {part: problem.expression(part) for part in _ARITIES}
    if problem.method == "softmax" and problem.result.dtype == float16:
        parts["term"] = Expr("quick_exp", float32, (placeholder(0, float32),))
    return {
        part.upper(): language.function(part, formula, [problem.working] * _ARITIES[part])
        for part, formula in parts.items()
    }


def _launch(
    context: Context,
    problem: Normalize,
    name: str,
    macros: Mapping[str, object],
    sharing: _Sharing,
    regrouped: Callable[[int], Kernel],
    rows: RowInputs | None = None,
) -> Kernel:
    sets, dtype, (group, lanes, near, splits, rounds) = problem.sets, problem.working, sharing
    count, size = sets.images * sets.groups, sets.rows * sets.width
    groups = ceil_div(count, group // lanes)
    centre, loaded = METHODS[problem.method].centre, language.load(problem.x_dtype, "x", "index")
    return Kernel(
        context,
        name,
        headers=([], ["reduction_groups", "runs", "sets", "indices"]),
        macros={
            **macros,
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
            **_formulas(problem),
        },
        buffers=["y", *rows.buffers, "scale", "bias"] if rows else ["y", "x", "scale", "bias", "summaries"],
        scalars=rows.scalars + 1 if rows else 2,
        sizes={
            **(rows.sizes if rows else {}),
            **reduction_sizes(group, lanes, near),
            **dict(sets=count, size=size, rounds=rounds, splits=splits, groups_per_split=divisor(groups)),
            **dict(groups=divisor(sets.groups), width=divisor(sets.width)),
            **dict(row_gap=(sets.groups - 1) * sets.width, group_step=sets.group_step),
            **dict(row_step=sets.row_step, column_step=sets.column_step),
            **dict(has_scale=problem.has_scale, has_bias=problem.has_bias),
        },
        items=splits * groups * group,
        group=group,
        regrouped=regrouped,
    )


def _rows_kernel(
    context: Context, problem: Normalize, rows: RowInputs, is_aligned: bool, widest: int
) -> Kernel:
    """Few lanes to a row spend the least on their reductions. Few numbers of pieces make few programs."""
    sets, width, is_affine = problem.sets, _width(problem), problem.has_scale or problem.has_bias
    loads = sets.rows * sets.width // width
    wanted = max(ceil_div(loads, _PIECES if width > 1 else 2 * _PIECES), min(loads // 2, SECTOR_LANES))
    lanes = min(power_of_two(wanted), widest)
    pieces = ceil_div(loads, lanes)
    if pieces != _USUAL_PIECES or not is_affine:
        pieces = max(power_of_two(pieces), _PIECES)
    is_small = context.is_cpu or sets.images * lanes * _EARLY_SHARE <= capacity(context)
    macros = {
        **rows.macros(),
        **dict(WIDTH=width, PIECES=pieces, ALIGNED=is_aligned and width > 1 and rows.are_aligned(width)),
        **dict(HAS_SCALE=problem.has_scale, HAS_BIAS=problem.has_bias),
        "LOADS_EARLY": is_affine and is_small,
    }
    sharing = _Sharing(min(max(lanes, _ROWS_GROUP), widest), lanes, lanes)
    regrouped = partial(_rows_kernel, context, problem, rows, is_aligned)
    return _launch(context, problem, "normalize_rows", macros, sharing, regrouped, rows)


def _sets_kernel(
    context: Context, problem: Normalize, width: int, splits: int, is_aligned: bool, group: int
) -> Kernel:
    sets, run, (lanes, near) = problem.sets, _run(context, width), _lanes(context, problem.sets, width, group)
    rounds = ceil_div(sets.rows * sets.width, splits * lanes * run)
    name = "normalize_held" if rounds == splits == width == 1 else "normalize_sets"
    macros = dict(
        RUN=run, WIDTH=width, ALIGNED=is_aligned and width > 1, BY_COLUMNS=width > 1 and sets.column_step
    )
    regrouped = partial(_sets_kernel, context, problem, width, splits, is_aligned)
    return _launch(context, problem, name, macros, _Sharing(group, lanes, near, splits, rounds), regrouped)


class RowsPlan(Plan):
    is_recordable = True

    def __init__(self, context: Context, problem: MappedNormalize, config: None = None) -> None:
        self._rows, self._eps = RowInputs(problem), np.float32(problem.norm.eps).tobytes()
        kernel = partial(_rows_kernel, context, problem.norm, self._rows, widest=context.group_size)
        self._kernel = ByAlignment(_width(problem.norm), kernel)

    def run(self, out: Strided, /, *inputs: Any) -> None:
        tensors, scalars, affine = self._rows.arguments(inputs)
        scale, bias = (affine[0], affine[-1]) if affine else (out, out)  # one that is absent is never read
        self._kernel(out, *tensors, scale, bias, scalars=(*scalars, self._eps))


class SetsPlan(Plan):
    is_recordable = True

    def __init__(self, context: Context, problem: Normalize) -> None:
        sets, dtype, group = problem.sets, problem.working, context.group_size
        is_held = sets.rows * sets.width <= _lanes(context, sets, 1, group)[0] * _run(context)
        width = 1 if is_held else _width(problem)
        splits = _splits(context, sets, width)
        kernel = partial(_sets_kernel, context, problem, width, splits, group=group)
        self._kernel = ByAlignment(width, kernel)
        self._context, self._eps = context, np.asarray(problem.eps, dtype).tobytes()
        self._summaries = contiguous((splits, sets.images * sets.groups, 3), dtype) if splits > 1 else None
        self.workspace = self._summaries.nbytes if self._summaries else 0

    def run(self, out: Strided, /, *inputs: Strided) -> None:
        x, *affine = inputs
        scale, bias = (affine[0], affine[-1]) if affine else (x, x)  # one that is absent is never read
        summaries = self._context.empty(self._summaries) if self._summaries else out
        for phase in (_SUMMARISE, _WRITE) if self._summaries else (_WHOLE,):
            self._kernel(out, x, scale, bias, summaries, scalars=(self._eps, phase))


def _plan(context: Context, problem: Normalize, config: None) -> Plan:
    if _holds_rows(context, problem):
        return RowsPlan(context, unmapped(problem))
    return SetsPlan(context, problem)


def _refusal(context: Context, problem: MappedNormalize) -> str | None:
    fits = _holds_rows(context, problem.norm) and are_few_rows(problem)
    return None if fits else "registers can't hold its rows"


def algorithms(context: Context) -> Algorithms:
    return {
        Normalize: [context.algorithm("normalize", _plan)],
        MappedNormalize: [context.algorithm("normalize", RowsPlan, refusal=_refusal)],
    }
