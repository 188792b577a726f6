"""Squeeze-and-excite in two launches, where its steps would take four to seven."""

from functools import partial

from nnops._base.dtypes import float16, float32
from nnops._base.operand import ceil_div, contiguous
from nnops._base.tensor import Strided
from nnops._core.backend import Algorithms, Plan
from nnops._core.convolution.excitation import Excitation
from nnops.cl.codegen import language
from nnops.cl.codegen.runs import ByAlignment, run_width
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Kernel, Sizes, divisor, real

_SLOTS, _MAX_SLICE, _MAX_HIDDEN = 256, 128, 1024
_LOCAL_BYTES = 4 * (8 * _SLOTS + _MAX_SLICE + _MAX_HIDDEN)
_GROUPS_PER_UNIT = 4
# Down a span: enough to repay the weights, and few enough for an accurate sum.
_MIN_STEPS, _MAX_STEPS = 4, 256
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
    to_fill_device = ceil_div(_GROUPS_PER_UNIT * context.compute_units, images * slices)
    affordable = min(ceil_div(pixels, _MIN_STEPS * rows), _MAX_SHARES // (slices * problem.hidden))
    return max(min(to_fill_device, affordable), ceil_div(pixels, _MAX_STEPS * rows))


def _excite_macros(problem: Excitation) -> dict[str, object]:
    names, dtype = [f"x{k}" for k in range(problem.arrays)], problem.result.dtype
    loads = (f"float run_{x}[WIDTH]; load_run(x_t, run_{x}, {x} + (p.{x}_offset + at));" for x in names)
    return {
        "ACTIVATE": language.function("activate", problem.activation, [float32]),
        "GATE": language.function("gate", problem.gate, [float32]),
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
        lanes = ceil_div(channels // width, slices)
        rows = _SLOTS // lanes
        span = ceil_div(pixels, _spans(context, problem, slices, rows))
        spans = ceil_div(pixels, span)
        shares = contiguous((images, spans, slices, problem.hidden), float32)
        self._allocate, self.workspace = context.allocator(shares), shares.nbytes
        sizes: Sizes = {
            **dict(pixels=pixels, channels=channels, hidden=problem.hidden, scale=real(problem.scale)),
            **dict(slices=divisor(slices), slice=lanes * width, spans=divisor(spans), span=span),
            **dict(lanes=divisor(lanes), rows=rows, teams=max(_SLOTS // problem.hidden, 1)),
        }
        common = dict(SLOTS=_SLOTS, MAX_SLICE=_MAX_SLICE, MAX_HIDDEN=_MAX_HIDDEN, WIDTH=width)

        def kernel(
            name: str, macros: dict[str, object], buffers: list[str], is_aligned: bool, group: int = 0
        ) -> Kernel:
            group = group or context.group_size
            return Kernel(
                context,
                name,
                headers=([], ["runs", "channel_slices"]),
                macros={**common, "ALIGNED": is_aligned, "x_t": language.stored_type(dtype), **macros},
                buffers=buffers,
                sizes=sizes,
                items=images * spans * slices * group,
                group=group,
                regrouped=partial(kernel, name, macros, buffers, is_aligned),
            )

        buffers = ["y", "shares", "w", "bias", *(f"x{k}" for k in range(problem.arrays))]
        self._squeeze = ByAlignment(width, partial(kernel, "squeeze", {}, ["shares", "x", "w"]))
        self._excite = ByAlignment(width, partial(kernel, "excite", _excite_macros(problem), buffers))

    def run(self, out: Strided, /, *inputs: Strided) -> None:
        x, w, bias, *arrays = inputs
        self._squeeze(shares := self._allocate(), x, w)
        self._excite(out, shares, w, bias, *arrays)


def algorithms(context: Context) -> Algorithms:
    return {Excitation: [context.algorithm("squeeze and excite", ExcitationPlan, refusal=_refusal)]}
