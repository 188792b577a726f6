"""One pass in place of the copies that shuffle a layer's channels or move its pixels."""

import math
from functools import partial

from nnops._base.tensor import Strided
from nnops._core.backend import Algorithms, Plan
from nnops._core.convolution.regrouping import Regrouping
from nnops.cl.codegen.runs import LOAD_BYTES, ByAlignment
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Field, Kernel, divisor

_ITEM_TYPES = {1: "uchar", 2: "ushort", 4: "uint", 8: "uint2", 16: "uint4"}


def _kernel(context: Context, problem: Regrouping, width: int, is_aligned: bool) -> Kernel:
    width, numbers = width if is_aligned else 1, range(len(problem.runs))
    items, start = problem.result.size // width, 0
    sizes: dict[str, int | Field] = dict(items=items, picks_rows=problem.picks_rows)
    for k, run in enumerate(problem.runs):
        length, step = run.shape[1] // width, run.strides[0] // width
        sizes |= {f"start{k}": start, f"length{k}": length, f"step{k}": step}
        start += length
    return Kernel(
        context,
        "regroup",
        macros={
            "WIDTH": width,
            "item_t": _ITEM_TYPES[width * problem.result.dtype.itemsize],
            "RUNS": ", ".join(f"__global const item_t *x{k}" for k in numbers),
            "TAKE_ALL": " ".join(f"TAKE({k})" for k in numbers),
        },
        buffers=["y", *(f"x{k}" for k in numbers), "rows"],
        sizes=sizes | {"columns": divisor(start)},
        items=items,
    )


class RegroupingPlan(Plan):
    is_recordable = True

    def __init__(self, context: Context, problem: Regrouping, config: None) -> None:
        lengths = (n for run in problem.runs for n in (run.shape[1], run.strides[0]))
        width = math.gcd(LOAD_BYTES // problem.result.dtype.itemsize, *lengths)
        self._kernel = ByAlignment(width, partial(_kernel, context, problem, width))
        self._picks_rows = problem.picks_rows

    def run(self, out: Strided, /, *inputs: Strided) -> None:
        self._kernel(out, *inputs, *[] if self._picks_rows else [out])  # then `rows` is never read


def algorithms(context: Context) -> Algorithms:
    return {Regrouping: [context.algorithm("regroup", RegroupingPlan)]}
