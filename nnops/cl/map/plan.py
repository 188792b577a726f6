"""Maps, stencils and copies. One kernel serves all: a copy is the identity map, with guards."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np

from nnops._base.operand import Operand, round_up
from nnops._base.tensor import Strided
from nnops._core.backend import Algorithms, Plan
from nnops._core.copy.problem import Copy
from nnops._core.expression import Expr, apply, placeholder, where
from nnops._core.map.problem import Map
from nnops._core.map.stencil import Stencil, Tap, as_stencil
from nnops._core.walk import Guard, Walk
from nnops.cl.codegen import language
from nnops.cl.codegen.inputs import Inputs, by_value
from nnops.cl.codegen.runs import ByAlignment
from nnops.cl.codegen.walk import (
    WARP,
    Units,
    by_locality,
    crossing_axis,
    stacked_units,
    tiled_units,
    units,
    walk_macros,
)
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Kernel
from nnops.cl.map import wide

_LARGE = 2**22  # elements: enough to repay a kernel that has its steps compiled in
_LARGE_RUN = 8


def _loads(
    inputs: Inputs, taps: Sequence[Tap], positions: Sequence[str]
) -> tuple[dict[str, str], dict[str, int]]:
    """The macros that load element `i` of each tap's run, and the sizes that hold the seams' jumps."""
    jumps: dict[str, int] = {}
    plain, at_seams, stream = [], [], 2
    for k, tap in enumerate(taps):
        stream += not inputs.operands[tap.source].immediate
        position = f"AT({stream}, i)"
        for seam in tap.seams:
            if seam.jump is not None:
                name = f"jump{len(jumps)}"
                jumps[name] = seam.jump
                position += f" + (AT_SEAM({seam.guard}, i) ? p.{name} : 0)"
        value = inputs.element(tap.source, position)
        if margins := [f"AT_SEAM({seam.guard}, i)" for seam in tap.seams if seam.jump is None]:
            assert tap.fill is not None
            value = f"{' | '.join(margins)} ? {language.literal(tap.fill.value, tap.fill.dtype)} : {value}"
        at_seams.append(f"tap{k}[i] = {value};")
        plain.append(f"tap{k}[i] = {inputs.element(tap.source, positions[stream - 2])};")
    return {"LOAD_TAPS(i)": " ".join(plain), "LOAD_TAPS_AT_SEAMS(i)": " ".join(at_seams)}, jumps


def _layout(walk: Walk, guards: Sequence[Guard], run: int) -> tuple[Units, int, list[str]]:
    """The walk's units, the length of their runs, and the position of element `i` in each array."""
    arrays, columns = len(walk.streams) - len(guards), walk.shape[-1]
    steps, positions = walk.steps(-1)[:arrays], [f"AT({2 + k}, i)" for k in range(arrays)]
    is_large = math.prod(walk.shape) >= _LARGE
    if is_large and set(steps) <= {0, 1} and columns >= 0.9 * round_up(columns, WARP * _LARGE_RUN):
        positions = [f"AT_STEP({2 + k}, i, {step * WARP})" for k, step in enumerate(steps)]
        return tiled_units(walk, _LARGE_RUN, guards), _LARGE_RUN, positions
    crossing = crossing_axis(walk, arrays)
    if crossing is None and arrays > 1 and (stacked := by_locality(walk, run)):
        walk, axis, run = stacked
        return stacked_units(walk, run, guards, axis), run, positions
    return units(walk, run, guards, crossing), run, positions


def _map_kernel(
    context: Context,
    expression: Expr,
    inputs: Inputs,
    taps: Sequence[Tap],
    walk: Walk,
    guards: Sequence[Guard] = (),
    outside: Literal["seam", "skip", "fill"] = "seam",
) -> Kernel:
    """The walk's streams are the result's, those of the taps that aren't immediates, and the guards'.

    A stencil's guards mark its seams. Where a copy's guard fails, the element is skipped or filled.
    """
    dtype, dtypes = expression.dtype, [inputs.operands[tap.source].dtype for tap in taps]
    masks = bool(guards) and outside != "seam"
    itemsize = max([dtype.itemsize, *(inputs.operands[i].dtype.itemsize for i in inputs.arrays)])
    layout, run, positions = _layout(walk, guards, 8 if masks or itemsize < 4 else 4)
    loads, jumps = _loads(inputs, taps, positions)
    macros = walk_macros(len(positions), len(guards), layout)
    return Kernel(
        context,
        "elementwise",
        headers=(["walk"], []),
        macros={
            **macros,
            "RUN": run,
            "MASKS": masks,
            "FILLS": masks and outside == "fill",
            "y_t": language.stored_type(dtype),
            "FUNCTION": language.function("compute", expression, dtypes),
            "INPUTS": inputs.parameters + f", const {language.value_type(dtype)} fill" * masks,
            "DECLARE_RUNS": " ".join(f"{language.value_type(d)} tap{k}[RUN];" for k, d in enumerate(dtypes)),
            **loads,
            "TAPS(i)": ", ".join(f"tap{k}[i]" for k in range(len(taps))),
            "STORE(i, value)": language.store(dtype, "y", f"p.y_offset + {positions[0]}", "value"),
        },
        buffers=["y", *inputs.buffers],
        scalars=len(inputs.scalars) + 1,
        sizes={"walk": layout.field(macros["RANK"]), **jumps},
        items=layout.total,
    )


class MapPlan(Plan):
    is_recordable = True

    def __init__(self, context: Context, problem: Map | Stencil, config: None = None) -> None:
        stencil, self._inputs = as_stencil(problem), Inputs(problem.inputs)
        arrays = tuple(tap for tap in stencil.taps if not stencil.inputs[tap.source].immediate)
        walk = replace(stencil, taps=arrays).walk()
        plain = partial(
            _map_kernel, context, stencil.expression, self._inputs, stencil.taps, walk, stencil.guards
        )
        self._kernel: Kernel | ByAlignment
        if type(problem) is Map and wide.is_wide(problem, walk):
            kernel = wide.wide_kernel(context, problem, self._inputs, walk)
            self._kernel = ByAlignment(wide.WIDTH, lambda is_aligned: kernel if is_aligned else plain())
        else:
            self._kernel = plain()

    def run(self, out: Strided, /, *inputs: Strided | Any) -> None:
        arrays, scalars = self._inputs.arguments(inputs)
        self._kernel(out, *arrays, scalars=scalars)


class CopyPlan(Plan):
    is_recordable = True

    def __init__(self, context: Context, problem: Copy, config: None = None) -> None:
        self._context, self.result = context, problem.result
        source, dtype = problem.source_dtype, problem.result.dtype
        fill = by_value(problem.fill_value, dtype)
        if source == dtype and not problem.flushes:
            fill = np.asarray(problem.fill_value, dtype).tobytes()
            source = dtype = language.bits_dtype(dtype)
        self._scalars = [fill] if problem.guards else []
        expression, inputs = placeholder(0, source).astype(dtype), Inputs([Operand((), source, ())])
        if problem.flushes:
            expression = where(apply("absolute", expression) < float(np.finfo(dtype).tiny), 0, expression)
        walk = problem.walk()
        self._kernel = _map_kernel(
            context,
            expression,
            inputs,
            [Tap(0, walk.streams[1])],
            walk,
            problem.guards,
            "skip" if problem.fill is None else "fill",
        )

    def run(self, out: Strided, /, *inputs: Strided) -> None:
        self._kernel(out, inputs[0], scalars=self._scalars)

    def __call__(self, x: Strided) -> Strided:
        """The copy, in new memory."""
        out = self._context.empty(self.result)
        if self.result.size:
            self.run(out, x)
        return out


def _cost(context: Context, problem: Map | Stencil, config: None) -> float:
    """At most, if memory is the limit. It is in the cycles of the layers' costs."""
    nbytes = problem.result.nbytes + sum(x.nbytes for x in problem.inputs if not x.immediate)
    return context.rates.launch_cycles + nbytes / context.compute_units / context.rates.bytes_per_cycle


def algorithms(context: Context) -> Algorithms:
    maps = [context.algorithm("map", MapPlan, cost=_cost)]
    return {Copy: [context.algorithm("copy", CopyPlan)], Map: maps, Stencil: maps}
