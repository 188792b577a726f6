"""Squeeze-and-excite in one or two launches, where its steps would take four to seven."""

from functools import cached_property, partial

import numpy as np

from nnops._base.dtypes import float16, float32
from nnops._base.operand import ceil_div, contiguous, round_up
from nnops._base.tensor import Strided
from nnops._core.backend import Algorithms, Plan
from nnops._core.convolution.excitation import Excitation
from nnops.cl.codegen import language
from nnops.cl.codegen.runs import ByAlignment, run_width
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Kernel, Sizes, divisor, real

_SLOTS, _MAX_SLICE, _MAX_HIDDEN = 256, 128, 1024
_LOCAL_BYTES = 4 * (8 * _SLOTS + 2 * _MAX_SLICE + _MAX_HIDDEN + 1)
_AT_ONCE = 2  # work-groups that any compute unit holds
_BATCH = 4  # steps down a span that are loaded together
_MAX_STEPS = 256  # few enough for an accurate sum
_MAX_STEPS_TO_MEET = (
    64  # more could outlast the bounded wait, and then each group would squeeze the whole image
)
_MAX_SHARES = 2**14  # of an image's hidden units, as each of its work-groups adds them all up


def _refusal(context: Context, problem: Excitation) -> str | None:
    if problem.result.dtype not in (float16, float32):
        return "it takes only float16 and float32"
    if problem.hidden > _MAX_HIDDEN or context.local_bytes < _LOCAL_BYTES:
        return "the hidden units don't fit in local memory"
    return None


def _spans(context: Context, problem: Excitation, slices: int, rows: int) -> int:
    """How many work-groups share out the pixels of a slice."""
    images, pixels, _ = problem.result.shape

    def filling(groups_per_unit: int, least_steps: int) -> int:
        to_fill_device = groups_per_unit * context.compute_units // (images * slices)
        return min(
            to_fill_device, ceil_div(pixels, least_steps * rows), _MAX_SHARES // (slices * problem.hidden)
        )

    # Each group repeats the work on the weights, so only long spans repay more than two for a compute unit.
    return max(
        filling(_AT_ONCE, _BATCH), filling(2 * _AT_ONCE, 4 * _BATCH), ceil_div(pixels, _MAX_STEPS * rows)
    )


def _excite_macros(problem: Excitation) -> dict[str, object]:
    names, dtype = [f"x{k}" for k in range(problem.arrays)], problem.result.dtype
    loads = (f"float run_{x}[WIDTH]; load_run(x_t, run_{x}, {x} + (p.{x}_offset + at));" for x in names)
    return {
        "ACTIVATE": language.function("activate", problem.activation, [float32], dtype),
        "GATE": language.function("gate", problem.gate, [float32], dtype),
        "FUNCTION": language.function("compute", problem.expression, [dtype] * (1 + problem.arrays)),
        "ARRAYS": ", ".join(f"__global const x_t *restrict {x}" for x in names),
        "LOAD_RUNS(at)": " ".join(loads),
        "RUNS(i)": ", ".join(f"run_{x}[i]" for x in names),
    }


class ExcitationPlan(Plan):
    is_recordable = True

    def __init__(self, context: Context, problem: Excitation, config: None) -> None:
        (images, pixels, channels), dtype = problem.result.shape, problem.result.dtype
        width, slices = run_width(channels, dtype), ceil_div(channels, _MAX_SLICE)
        runs = channels // width
        lanes = min(round_up(ceil_div(runs, slices), 2), runs)  # a pair fills a sector of memory
        rows = _SLOTS // lanes
        span = ceil_div(pixels, _spans(context, problem, slices, rows))
        spans = ceil_div(pixels, span)
        parts = spans * slices
        shares = contiguous((images, parts, problem.hidden), float32)
        self._allocate, self.workspace = context.allocator(shares), shares.nbytes
        sizes: Sizes = {
            **dict(pixels=pixels, channels=channels, hidden=problem.hidden, scale=real(problem.scale)),
            **dict(slices=divisor(slices), slice=lanes * width, spans=divisor(spans), span=span),
            **dict(lanes=divisor(lanes), rows=rows, parts=parts),
            "unit_items": max(min(_SLOTS // problem.hidden, ceil_div(parts, 8)), 1),
        }
        # Work-groups may wait for each other only if the device can hold all of an image's at once.
        is_held = parts <= _AT_ONCE * context.compute_units
        meets = context.has_device_fence and is_held and span <= _MAX_STEPS_TO_MEET * rows
        self._context, self._meetings = context, images * meets
        common = dict(SLOTS=_SLOTS, MAX_SLICE=_MAX_SLICE, MAX_HIDDEN=_MAX_HIDDEN, WIDTH=width, BATCH=_BATCH)
        macros = {**common, "x_t": language.stored_type(dtype), **_excite_macros(problem)}
        arrays = [f"x{k}" for k in range(problem.arrays)]

        def kernel(squeezes: bool, excites: bool, is_aligned: bool, group: int = 0) -> Kernel:
            group = group or context.group_size
            return Kernel(
                context,
                "excitation",
                headers=([], ["runs"]),
                macros={**macros, "SQUEEZES": squeezes, "EXCITES": excites, "ALIGNED": is_aligned},
                buffers=["y", "shares", *["counters"] * meets, "x", "w", "bias", *arrays],
                sizes=sizes,
                items=images * parts * group,
                group=group,
                regrouped=partial(kernel, squeezes, excites, is_aligned),
            )

        steps = [(True, True)] if meets else [(True, False), (False, True)]
        self._kernels = [ByAlignment(width, partial(kernel, *step)) for step in steps]

    @cached_property
    def _counters(self) -> list[Strided]:
        return [self._context.upload(np.zeros(self._meetings, np.uint32))] if self._meetings else []

    def run(self, out: Strided, /, *inputs: Strided) -> None:
        shares = self._allocate()
        for kernel in self._kernels:
            kernel(out, shares, *self._counters, *inputs)


def algorithms(context: Context) -> Algorithms:
    return {Excitation: [context.algorithm("squeeze and excite", ExcitationPlan, refusal=_refusal)]}
