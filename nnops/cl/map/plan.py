"""Maps, stencils and copies. One kernel serves all: a copy is the identity map, with guards."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np

from nnops._base.operand import Operand
from nnops._base.tensor import Strided
from nnops._core.backend import Algorithms, Plan
from nnops._core.copy.problem import Copy
from nnops._core.expression import Expr, apply, placeholder, where
from nnops._core.map.problem import Map
from nnops._core.map.stencil import Stencil, Tap, as_stencil
from nnops._core.walk import Guard, Walk
from nnops.cl.codegen import language
from nnops.cl.codegen.inputs import Inputs, by_value
from nnops.cl.codegen.walk import by_locality, crossing_axis, stacked_units, units, walk_macros
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Kernel


def _tap_values(inputs: Inputs, taps: Sequence[Tap]) -> tuple[list[str], dict[str, int]]:
    """Each tap's value at element `i` of a run, and the sizes that hold the seams' jumps."""
    jumps: dict[str, int] = {}
    values, stream = [], 2
    for tap in taps:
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
        values.append(value)
    return values, jumps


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
    values, jumps = _tap_values(inputs, taps)
    arrays, masks = len(walk.streams) - len(guards), bool(guards) and outside != "seam"
    itemsize = max([dtype.itemsize, *(inputs.operands[i].dtype.itemsize for i in inputs.arrays)])
    run = 8 if masks or itemsize < 4 else 4
    crossing = crossing_axis(walk, arrays)
    if crossing is None and arrays > 1 and (stacked := by_locality(walk, run)):
        walk, axis, run = stacked
        layout = stacked_units(walk, run, guards, axis)
    else:
        layout = units(walk, run, guards, crossing)
    macros = walk_macros(arrays, len(guards), layout)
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
            "LOAD_TAPS(i)": " ".join(f"tap{k}[i] = {value};" for k, value in enumerate(values)),
            "TAPS(i)": ", ".join(f"tap{k}[i]" for k in range(len(taps))),
            "STORE(i, value)": language.store(dtype, "y", "p.y_offset + AT(2, i)", "value"),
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
        self._kernel = _map_kernel(
            context, stencil.expression, self._inputs, stencil.taps, walk, stencil.guards
        )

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


def algorithms(context: Context) -> Algorithms:
    maps = [context.algorithm("map", MapPlan)]
    return {Copy: [context.algorithm("copy", CopyPlan)], Map: maps, Stencil: maps}
