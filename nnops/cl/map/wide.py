"""Large maps in float16, which move eight elements at a time."""

import math

from nnops._base.dtypes import float16, float32
from nnops._core.map.problem import Map
from nnops._core.walk import Stream, Walk
from nnops.cl.codegen import language
from nnops.cl.codegen.inputs import Inputs
from nnops.cl.codegen.walk import units, walk_macros
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Kernel

WIDTH = 8
_WORTH_A_KERNEL = 2**16  # elements. Fewer take no longer than their launch anyway.


def is_wide(problem: Map, walk: Walk) -> bool:
    """Whether each array's rows are aligned pieces, or one element that is repeated. The walk's streams are theirs."""
    dtypes = {problem.result.dtype, *(x.dtype for x in problem.inputs if not x.immediate)}
    if float16 not in dtypes or dtypes - {float16, float32} or math.prod(walk.shape) < _WORTH_A_KERNEL:
        return False
    rows = [stream for stream in walk.streams if stream.steps[-1]]
    lengths = (n for stream in rows for n in (stream.start, *stream.steps[:-1]))
    return all(stream.steps[-1] == 1 for stream in rows) and math.gcd(walk.shape[-1], *lengths) % WIDTH == 0


def wide_kernel(context: Context, problem: Map, inputs: Inputs, walk: Walk) -> Kernel:
    streams = tuple(Stream((*s.steps[:-1], s.steps[-1] * WIDTH), s.start) for s in walk.streams)
    layout = units(Walk((*walk.shape[:-1], walk.shape[-1] // WIDTH), streams), 1)
    loads, elements = [], [f"x{k}" for k in range(len(problem.inputs))]
    for number, (k, step) in enumerate(zip(inputs.arrays, walk.steps(-1)[1:], strict=True)):
        position, x_t = f"AT({3 + number})", language.stored_type(problem.inputs[k].dtype)
        whole = f"load_run({x_t}, piece{k}, x{k} + (p.x{k}_offset + {position}));"
        loads.append(whole if step else f"piece{k}[0] = {inputs.element(k, position)};")
        elements[k] = f"piece{k}[{'k' if step else 0}]"
    macros = walk_macros(len(streams), 0, layout)
    return Kernel(
        context,
        "wide_map",
        headers=(["walk", "runs"], []),
        macros={
            **macros,
            **dict(WIDTH=WIDTH, ALIGNED=True, INPUTS=inputs.parameters),
            "y_t": language.stored_type(problem.result.dtype),
            "FUNCTION": language.function("compute", problem.expression, [x.dtype for x in problem.inputs]),
            "DECLARE_PIECES": " ".join(f"float piece{k}[WIDTH];" for k in inputs.arrays),
            "LOAD_PIECES": " ".join(loads),
            "ELEMENTS(k)": ", ".join(elements),
        },
        buffers=["y", *inputs.buffers],
        scalars=len(inputs.scalars),
        sizes={"walk": layout.field(macros["RANK"])},
        items=layout.total,
    )
