"""Reductions along axes. No atomics are used, so results repeat bit for bit."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from nnops._base.dtypes import complex128, extremes, int8, int32, widened
from nnops._base.operand import ceil_div, contiguous
from nnops._base.tensor import Strided
from nnops._core.backend import Algorithms, Plan
from nnops._core.reduce.problem import Reduce
from nnops.cl.codegen import language
from nnops.cl.codegen.reduction_groups import WARP, power_of_two
from nnops.cl.codegen.walk import units, walk_macros
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Kernel, Sizes, divisor

_RUN, _POSITION_RUN = 8, 16
_ITEMS_PER_UNIT = 8192  # work-items for each compute unit of a GPU: a few times what it holds at once
_MIN_LANES = 4
_MAX_UNITS_PER_ITEM = 128  # keeps each running sum short, and so accurate
_MIN_UNITS_PER_ITEM = 4


def _total_macros(problem: Reduce, is_first: bool, is_last: bool) -> dict[str, str]:
    dtype = widened(problem.result.dtype)
    source, stored = problem.x.dtype if is_first else dtype, problem.result.dtype if is_last else dtype
    # Mesa 25's llvmpipe hangs or crashes as it compiles a choice between a byte and -128 or 127
    if dtype == int8:
        problem, dtype = replace(problem, result=problem.result._replace(dtype=int32)), int32
    return {
        "x_t": language.stored_type(source),
        "y_t": language.stored_type(stored),
        "total_t": language.value_type(dtype),
        "IDENTITY": language.literal(problem.identity, dtype),
        "COMBINE": language.function("combine", problem.combine(dtype), [dtype, dtype]),
        "LOAD(index, ordinal)": language.cast(
            language.load(source, "x", "p.x_offset + index"), source, dtype
        ),
        "STORE(index, value)": language.store(stored, "y", "p.y_offset + index", "value"),
    }


def _position_macros(problem: Reduce, is_first: bool, is_last: bool) -> dict[str, str]:
    """Partial results are `Best` structs, which have no padding and fit in the room of a complex128."""
    dtype, element = problem.x.dtype, language.load(problem.x.dtype, "x", "p.x_offset + index")
    return {
        "x_t": language.stored_type(dtype) if is_first else "Best",
        "y_t": "long" if is_last else "Best",
        "value_t": "int" if dtype.kind != "f" and dtype.itemsize < 4 else language.value_type(dtype),
        "ordinal_t": "ulong" if dtype.itemsize == 8 else "uint",
        "total_t": "Best",
        "BEATS": ">" if problem.op == "argmax" else "<",
        "IDENTITY": f"(Best){{{language.literal(extremes(dtype)[problem.op == 'argmin'], dtype)}, UINT_MAX}}",
        "LOAD(index, ordinal)": f"(Best){{{element}, ordinal}}" if is_first else "x[index]",
        "STORE(index, best)": "y[p.y_offset + index] = best" + (".ordinal" if is_last else ""),
    }


def _kernel(
    context: Context,
    macros: Mapping[str, object],
    sizes: Sizes,
    results: int,
    splits: int,
    lanes: int,
    group: int,
) -> Kernel:
    lanes = min(lanes, group)
    groups = ceil_div(results, group // lanes)
    sharing = dict(lanes=divisor(lanes), group_results=divisor(group // lanes), groups=divisor(groups))
    return Kernel(
        context,
        "reduce",
        headers=(["walk"], []),
        macros=macros,
        buffers=["y", "x"],
        sizes={**sizes, **sharing},
        items=splits * groups * group,
        group=group,
        regrouped=partial(_kernel, context, macros, sizes, results, splits, lanes),
    )


class ReducePlan(Plan):
    """`lanes` work-items of a group share each result. If they are too few, `splits` groups share it too."""

    is_recordable = True

    def __init__(
        self, context: Context, problem: Reduce, config: None = None, original: Reduce | None = None
    ) -> None:
        self._context = context
        kept_walk, reduced_walk = problem.walks()
        run = _POSITION_RUN if problem.finds_position else _RUN
        kept, reduced = units(kept_walk, 1), units(reduced_walk, run)
        results, group = kept.total, context.group_size

        to_fill_device = ceil_div(
            context.compute_units * (group if context.is_cpu else _ITEMS_PER_UNIT), results
        )
        sharing = min(to_fill_device, reduced.total // _MIN_UNITS_PER_ITEM)
        sharing = max(sharing, ceil_div(reduced.total, _MAX_UNITS_PER_ITEM), 1)
        along_rows = results == 1 or abs(reduced_walk.steps(-1)[0]) < abs(kept_walk.steps(-1)[0])
        if along_rows:  # neighbouring lanes read neighbouring elements
            fewest = max(min(reduced.total // _MIN_UNITS_PER_ITEM, WARP), min(reduced.total, _MIN_LANES))
            lanes = min(group, power_of_two(max(sharing, fewest)))
        else:
            lanes = min(power_of_two(sharing), max(1, group // min(WARP, power_of_two(results))))
        splits = ceil_div(sharing, lanes)

        self._second_pass = None
        if splits > 1:
            self._partials = contiguous(
                (splits, results), complex128 if problem.finds_position else widened(problem.result.dtype)
            )
            self.workspace = self._partials.nbytes
            merging = Reduce(problem.result, problem.op, self._partials, (0,))
            self._second_pass = ReducePlan(context, merging, original=original or problem)
        spell = _position_macros if problem.finds_position else _total_macros
        walk = walk_macros(1 + problem.finds_position, 0, kept, reduced)
        macros = {**walk, "RUN": run, **spell(original or problem, original is None, splits == 1)}
        walks = {"kept": kept.field(walk["RANK"]), "reduced": reduced.field(walk["RANK"])}
        sizes: Sizes = {**walks, "splits": splits, "along_rows": along_rows}
        self._kernel = _kernel(context, macros, sizes, results, splits, lanes, group)

    def run(self, out: Strided, /, *inputs: Strided) -> None:
        if self._second_pass is None:
            self._kernel(out, inputs[0])
            return
        partials = self._context.empty(self._partials)
        self._kernel(partials, inputs[0])
        self._second_pass.run(out, partials)


def algorithms(context: Context) -> Algorithms:
    return {Reduce: [context.algorithm("reduce", ReducePlan)]}
