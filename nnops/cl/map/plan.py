"""Maps and copies. One kernel serves both: a copy is the identity map, with guards."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from nnops._base.dtypes import DType, widened
from nnops._base.operand import Operand, memory_order
from nnops._base.tensor import Strided
from nnops._core.backend import Algorithms, Plan
from nnops._core.copy.problem import Copy
from nnops._core.expression import Expr, apply, placeholder, where
from nnops._core.map.problem import Map
from nnops._core.walk import Guard, Stream, Walk
from nnops.cl.codegen import language
from nnops.cl.codegen.walk import by_locality, crossing_axis, stacked_units, units, walk_macros
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Kernel


def _map_kernel(
    context: Context,
    expression: Expr,
    inputs: Sequence[Operand],
    walk: Walk,
    guards: Sequence[Guard] = (),
    fills: bool = False,
) -> Kernel:
    """The walk's streams are the result's, those of the inputs that aren't immediates, and the guards'."""
    dtype = expression.dtype
    arrays = {f"x{i}": x.dtype for i, x in enumerate(inputs) if not x.immediate}
    scalars = {f"x{i}": x.dtype for i, x in enumerate(inputs) if x.immediate}
    parameters = [f"__global const {language.stored_type(kind)} *{name}" for name, kind in arrays.items()]
    parameters += [f"const {language.value_type(kind)} {name}" for name, kind in scalars.items()]
    if guards:
        parameters.append(f"const {language.value_type(dtype)} fill")
    loads = [
        f"{name}_run[i] = {language.load(kind, name, f'p.{name}_offset + AT({stream}, i)')};"
        for stream, (name, kind) in enumerate(arrays.items(), 3)
    ]
    arguments = ", ".join(f"x{i}" if x.immediate else f"x{i}_run[i]" for i, x in enumerate(inputs))
    run = 8 if guards or max(kind.itemsize for kind in (dtype, *arrays.values())) < 4 else 4
    crossing = crossing_axis(walk, 1 + len(arrays))
    if crossing is None and arrays and (stacked := by_locality(walk, run)):
        walk, axis, run = stacked
        layout = stacked_units(walk, run, guards, axis)
    else:
        layout = units(walk, run, guards, crossing)
    macros = walk_macros(1 + len(arrays), len(guards), layout)
    return Kernel(
        context,
        "elementwise",
        headers=(["walk"], []),
        macros={
            **macros,
            "RUN": run,
            "FILLS": fills and bool(guards),
            "y_t": language.stored_type(dtype),
            "FUNCTION": language.function("compute", expression, [x.dtype for x in inputs]),
            "INPUTS": ", ".join(parameters),
            "DECLARE_RUNS": " ".join(
                f"{language.value_type(k)} {name}_run[RUN];" for name, k in arrays.items()
            ),
            "LOAD_INPUTS(i)": " ".join(loads),
            "ARGUMENTS(i)": arguments,
            "STORE(i, value)": language.store(dtype, "y", "p.y_offset + AT(2, i)", "value"),
        },
        buffers=["y", *arrays],
        scalars=len(scalars) + 1,
        sizes={"walk": layout.field(macros["RANK"])},
        items=layout.total,
    )


def _by_value(value: object, dtype: DType) -> bytes:
    with np.errstate(over="ignore"):
        return np.asarray(value, dtype).astype(widened(dtype)).tobytes()


class MapPlan(Plan):
    is_recordable = True

    def __init__(self, context: Context, problem: Map, config: None = None) -> None:
        self._arrays = [i for i, x in enumerate(problem.inputs) if not x.immediate]
        self._scalars = [(i, x.dtype) for i, x in enumerate(problem.inputs) if x.immediate]
        streams = tuple(Stream(x.strides) for x in (problem.result, *problem.inputs) if not x.immediate)
        walk = Walk(problem.result.shape, streams).along(memory_order(problem.result.strides)).simplified()
        self._kernel = _map_kernel(context, problem.expression, problem.inputs, walk)

    def run(self, out: Strided, /, *inputs: Strided | Any) -> None:
        scalars = [_by_value(inputs[i], dtype) for i, dtype in self._scalars]
        self._kernel(out, *[inputs[i] for i in self._arrays], scalars=scalars)


class CopyPlan(Plan):
    is_recordable = True

    def __init__(self, context: Context, problem: Copy, config: None = None) -> None:
        self._context, self.result = context, problem.result
        source, dtype = problem.source_dtype, problem.result.dtype
        fill = _by_value(problem.fill_value, dtype)
        if source == dtype and not problem.flushes:
            fill = np.asarray(problem.fill_value, dtype).tobytes()
            source = dtype = language.bits_dtype(dtype)
        self._scalars = [fill] if problem.guards else []
        expression, inputs = placeholder(0, source).astype(dtype), [Operand((), source, ())]
        if problem.flushes:
            expression = where(apply("absolute", expression) < float(np.finfo(dtype).tiny), 0, expression)
        fills = problem.fill is not None
        self._kernel = _map_kernel(context, expression, inputs, problem.walk(), problem.guards, fills)

    def run(self, out: Strided, /, *inputs: Strided) -> None:
        self._kernel(out, inputs[0], scalars=self._scalars)

    def __call__(self, x: Strided) -> Strided:
        """The copy, in new memory."""
        out = self._context.empty(self.result)
        if self.result.size:
            self.run(out, x)
        return out


def algorithms(context: Context) -> Algorithms:
    return {Copy: [context.algorithm("copy", CopyPlan)], Map: [context.algorithm("map", MapPlan)]}
