"""Reductions along axes. No atomics are used, so results repeat bit for bit."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

from nnops._base.dtypes import DType, complex128, extremes, int8, int32, widened
from nnops._base.operand import Operand, ceil_div, contiguous
from nnops._base.tensor import Strided
from nnops._core.backend import Algorithms, Plan
from nnops._core.expression import Expr, placeholder
from nnops._core.map.problem import Map
from nnops._core.reduce.problem import Reduce
from nnops._core.walk import Stream, Walk, footprint, packed
from nnops.cl.codegen import language
from nnops.cl.codegen.inputs import Inputs
from nnops.cl.codegen.reduction_groups import SECTOR_LANES, capacity, power_of_two
from nnops.cl.codegen.walk import units, walk_macros
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Kernel, Sizes, divisor
from nnops.cl.map.plan import MapPlan
from nnops.cl.reduce.dense import Dense, as_dense, dense_kernel

_RUN, _POSITION_RUN = 8, 16
_WAVES = 4  # a GPU gets so many times the work-items that it holds at once
_MAX_UNITS_PER_ITEM = 128  # keeps each running sum short, and so accurate
_MIN_UNITS_PER_ITEM = 4
_MANY_REPEATS, _FEW_TERMS = 8, 128
_WORTH_A_LAUNCH = 2**22  # terms
_NEAR = 4  # elements: a step at which a warp's loads still share cache lines


def _term_macros(problem: Reduce, dtype: DType, spelling: str = "{}") -> dict[str, str]:
    """``TERM(i)`` is element `i` of a run, in `dtype`."""
    inputs, term = Inputs(problem.operands), problem.term or placeholder(0, problem.x.dtype)
    elements = ", ".join(inputs.element(k, f"AT({3 + k}, i)") for k in range(len(problem.operands)))
    return {
        "INPUTS": inputs.parameters,
        "FUNCTION": language.function("term", term.astype(dtype), [x.dtype for x in problem.operands]),
        "TERM(i)": spelling.format(f"term({elements})"),
    }


def _total_macros(problem: Reduce, finish: Expr | None, is_last: bool) -> dict[str, str]:
    dtype = widened(problem.result.dtype)
    stored = problem.result.dtype if is_last else dtype
    # Mesa 25's llvmpipe hangs or crashes as it compiles a choice between a byte and -128 or 127
    if dtype == int8:
        problem, dtype = replace(problem, result=problem.result._replace(dtype=int32)), int32
    finish = finish if finish and is_last else placeholder(0, dtype)
    return {
        **_term_macros(problem, dtype),
        "FINISH": language.function("finish", finish, [dtype, int32]),
        "y_t": language.stored_type(stored),
        "total_t": language.value_type(dtype),
        "IDENTITY": language.literal(problem.identity, dtype),
        "COMBINE": language.function("combine", problem.combine(dtype), [dtype, dtype]),
        "STORE(index, value)": language.store(stored, "y", "p.y_offset + index", "finish(value, p.terms)"),
    }


def _position_macros(problem: Reduce, is_first: bool, is_last: bool) -> dict[str, str]:
    """Partial results are `Best` structs, which have no padding and fit in the room of a complex128."""
    dtype = problem.expression.dtype
    merging = {"INPUTS": "__global const Best *x0", "FUNCTION": "", "TERM(i)": "x0[AT(3, i)]"}
    return {
        **(_term_macros(problem, widened(dtype), "(Best){{{}, AT(2, i)}}") if is_first else merging),
        "y_t": "long" if is_last else "Best",
        "value_t": "int" if dtype.kind != "f" and dtype.itemsize < 4 else language.value_type(dtype),
        "ordinal_t": "ulong" if dtype.itemsize == 8 else "uint",
        "total_t": "Best",
        "BEATS": ">" if problem.op == "argmax" else "<",
        "IDENTITY": f"(Best){{{language.literal(extremes(dtype)[problem.op == 'argmin'], dtype)}, UINT_MAX}}",
        "STORE(index, best)": "y[p.y_offset + index] = best" + (".ordinal" if is_last else ""),
    }


def _kernel(
    context: Context,
    macros: Mapping[str, object],
    inputs: Inputs,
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
        buffers=["y", *inputs.buffers],
        scalars=len(inputs.scalars),
        sizes={**sizes, **sharing},
        items=splits * groups * group,
        group=group,
        regrouped=partial(_kernel, context, macros, inputs, sizes, results, splits, lanes),
    )


def _repeats(walk: Walk, stream: Stream) -> bool:
    return footprint(walk.shape, stream) * _MANY_REPEATS <= math.prod(walk.shape)


def _goes_along_rows(walk: Walk, kept: int) -> bool:
    """Whether neighbouring work-items should take neighbouring terms, rather than neighbouring results."""
    operands = walk.streams[1:]
    if math.prod(walk.shape[:kept]) == 1:
        return True
    if math.prod(walk.shape[kept:]) <= _FEW_TERMS and all(_repeats(walk, stream) for stream in operands):
        return False
    steps = max(operands, key=partial(footprint, walk.shape)).steps
    return abs(steps[-1]) < next((abs(step) for step in reversed(steps[:kept]) if step), math.inf)


def _repacked(
    context: Context, problem: Reduce, walk: Walk, axis: int
) -> tuple[Walk, dict[int, tuple[MapPlan, Operand]]]:
    """A small operand that is read again and again across `axis` is first copied, to lie along it."""
    streams, copies = list(walk.streams), {}
    if problem.x.size >= _WORTH_A_LAUNCH and walk.shape[axis] >= context.simd_width // 2:
        for k, (x, stream) in enumerate(zip(problem.operands, walk.streams[1:], strict=True)):
            if abs(stream.steps[axis]) > _NEAR and _repeats(walk, stream):
                source, dense = packed(walk.shape, stream, x.dtype, axis)
                copies[k] = MapPlan(context, Map(dense, (source,), placeholder(0, x.dtype))), dense
                streams[1 + k] = Stream(dense.broadcast(walk.shape).strides)
    return Walk(walk.shape, tuple(streams)), copies


class _Passes(Plan):
    """`lanes` work-items of a group share each result. If they are too few, `splits` groups share it too."""

    is_recordable = True
    _second_pass: Plan | None = None

    def _split(
        self, context: Context, problem: Reduce, splits: int, finish: Expr | None, original: Reduce
    ) -> None:
        if splits > 1:
            dtype = complex128 if problem.finds_position else widened(problem.result.dtype)
            partials = contiguous((splits, problem.result.size), dtype)
            merging = Reduce(problem.result, problem.op, partials, (0,))
            self._second_pass = _WalkingPlan(context, merging, finish, original)
            self._partials = context.allocator(partials)
            self.workspace += partials.nbytes


class _DensePlan(_Passes):
    def __init__(self, context: Context, problem: Reduce, dense: Dense, finish: Expr | None) -> None:
        self._split(context, problem, dense.splits, finish, problem)
        self._kernel = dense_kernel(
            context, problem, dense, _total_macros(problem, finish, dense.splits == 1)
        )

    def run(self, out: Strided, /, *inputs: Strided) -> None:
        if self._second_pass is None:
            return self._kernel(inputs[0], out)
        self._kernel(inputs[0], totals := self._partials())
        self._second_pass.run(out, totals)


class _WalkingPlan(_Passes):
    def __init__(
        self, context: Context, problem: Reduce, finish: Expr | None, original: Reduce | None = None
    ) -> None:
        """It takes any terms, in any layout. A second pass has an `original`."""
        self._context, self._inputs = context, Inputs(problem.operands)
        walk, rank = problem.walk()
        along_rows = _goes_along_rows(walk, rank)
        walk, self._copies = _repacked(context, problem, walk, (len(walk.shape) if along_rows else rank) - 1)
        self.workspace = sum(layout.nbytes for _, layout in self._copies.values())
        run = _POSITION_RUN if problem.finds_position else _RUN
        if problem.term is not None:  # its kernel is its own, and computes a whole run
            run = min(_RUN, walk.shape[-1] or 1)
        kept = units(walk.along(range(rank)), 1)
        reduced = units(walk.along(range(rank, len(walk.shape))), run)
        results, group = kept.total, context.group_size

        to_fill_device = ceil_div(capacity(context) * (1 if context.is_cpu else _WAVES), results)
        sharing = min(to_fill_device, reduced.total // _MIN_UNITS_PER_ITEM)
        sharing = max(sharing, ceil_div(reduced.total, _MAX_UNITS_PER_ITEM), 1)
        is_small = results * reduced.total * _MIN_UNITS_PER_ITEM <= capacity(context)
        if is_small:  # then only the waits for memory count, and a whole work-group has the fewest
            sharing = max(sharing, min(reduced.total, group if along_rows else group // context.simd_width))
        if along_rows:  # neighbouring lanes read neighbouring elements
            fewest = max(
                min(reduced.total // _MIN_UNITS_PER_ITEM, context.simd_width),
                min(reduced.total, SECTOR_LANES),
            )
            lanes = min(group, power_of_two(max(sharing, fewest)))
        else:
            # Results that read the same elements should share a work-group, and so a cache.
            width = context.simd_width * (
                4 if all(_repeats(walk, stream) for stream in walk.streams[1:]) else 1
            )
            lanes = min(power_of_two(sharing), max(1, group // min(width, power_of_two(results))))
        splits = ceil_div(sharing, lanes)

        self._split(context, problem, splits, finish, original or problem)
        if problem.finds_position:
            totals = _position_macros(original or problem, original is None, splits == 1)
        else:
            totals = _total_macros(problem, finish, splits == 1)
        streams = walk_macros(len(walk.streams), 0, kept, reduced)
        walks = {"kept": kept.field(streams["RANK"]), "reduced": reduced.field(streams["RANK"])}
        sizes: Sizes = {
            **walks,
            "splits": splits,
            "along_rows": along_rows,
            "terms": (original or problem).terms,
        }
        macros = {**streams, "RUN": run, "IS_FUSED": problem.term is not None, **totals}
        self._kernel = _kernel(context, macros, self._inputs, sizes, results, splits, lanes, group)

    def run(self, out: Strided, /, *inputs: Strided) -> None:
        values, empty = list(inputs), self._context.empty
        for k, (copy, layout) in self._copies.items():
            values[k] = empty(layout)
            copy.run(values[k], inputs[k])
        arrays, scalars = self._inputs.arguments(values)
        totals = out if self._second_pass is None else self._partials()
        self._kernel(totals, *arrays, scalars=scalars)
        if self._second_pass is not None:
            self._second_pass.run(out, totals)


def reduce_plan(context: Context, problem: Reduce, config: None = None, finish: Expr | None = None) -> Plan:
    """`finish` makes each result of its total and the int32 number of terms."""
    if dense := as_dense(context, problem):
        return _DensePlan(context, problem, dense, finish)
    return _WalkingPlan(context, problem, finish)


def algorithms(context: Context) -> Algorithms:
    return {Reduce: [context.algorithm("reduce", reduce_plan)]}
