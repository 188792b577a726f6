"""Resampling and picking."""

from functools import cached_property, partial

from nnops._base.dtypes import float16, float32, int32
from nnops._base.operand import MAX_ELEMENTS, ceil_div, contiguous
from nnops._base.tensor import Strided
from nnops._core.backend import Algorithms, Plan
from nnops._core.expression import placeholder
from nnops._core.reduce.problem import Reduce
from nnops._core.resample.picking import Pick
from nnops._core.resample.problem import UNIT, Resample, Shares
from nnops.cl.codegen import language
from nnops.cl.codegen.reduction_groups import capacity, power_of_two, reduction_sizes
from nnops.cl.codegen.runs import LOAD_BYTES
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Field, Kernel, divisor, real
from nnops.cl.reduce.plan import reduce_plan

_RUN = 4
_NARROW = 4
_MIN_TAPS_PER_ITEM, _MAX_TAPS_PER_ITEM = 4, 64
_SEPARATION_GAIN, _LAUNCH_TAPS = 3, 2**16  # what another pass must save to pay for its traffic and its launch
_SECTOR = 8  # elements: fewer neighbours than this waste bandwidth


def _image_sizes(problem: Resample | Pick, channel_run: int = 0) -> tuple[dict[str, int | Field], int]:
    """What both kernels need to know, and their units of work: one position in a run of images or of channels."""
    sizes, y_image = problem.sizes(), problem.result.size // problem.images
    y_image //= channel_run or 1
    units = (problem.images if channel_run else ceil_div(problem.images, _RUN)) * y_image
    x_image = sizes["depth_size"] * sizes["rows_size"] * sizes["columns_size"] * problem.channels
    divisors = dict(y_image=y_image, channels=problem.channels)
    divisors |= {key: sizes[key] for key in ("rows_out", "columns_out")}
    plain = dict(images=problem.images, units=units, x_image=x_image)
    return {**sizes, **plain, **{key: divisor(value) for key, value in divisors.items()}}, units


def _narrow_sides(problem: Resample) -> tuple[int, int]:
    """The most rows and columns of a box that is small enough to unroll, or else zeros."""
    depth, rows, columns = (span.longest for span in problem.spans)
    side = max(rows, columns)
    return (side if rows > 1 else 1, side) if depth == 1 and side <= _NARROW else (0, 0)


def _resample_kernel(context: Context, problem: Resample, channel_run: int, group: int) -> Kernel:
    """With a `channel_run`, a work-item takes so many channels in one aligned load."""
    formula, (sizes, units) = problem.formula, _image_sizes(problem, channel_run)
    taps, dtype = problem.spans[2].longest, formula.term.dtype

    # Long windows are shared: to fill the device, and with one channel so that the loads of a GPU coalesce.
    wanted = max(
        capacity(context) // units, context.simd_width * (problem.channels == 1 and not context.is_cpu)
    )
    lanes = power_of_two(max(min(wanted, taps // _MIN_TAPS_PER_ITEM), taps // _MAX_TAPS_PER_ITEM))
    lanes = min(lanes, max(1, group // min(_SECTOR, power_of_two(problem.channels))))
    return Kernel(
        context,
        "resample",
        headers=([], ["reduction_groups"]),
        macros={
            "RUN": channel_run or _RUN,
            "BY_CHANNELS": channel_run > 0,
            "X_IS_HALF": problem.x_dtype == float16,
            "IS_EXACT": formula.op == "maximum",
            **dict(zip(("NARROW_ROWS", "NARROW_COLUMNS"), _narrow_sides(problem), strict=True)),
            "SHARED": lanes > 1,
            "WEIGHTED": bool(formula.weight_sum),
            "x_t": language.stored_type(problem.x_dtype),
            "y_t": language.stored_type(problem.result.dtype),
            "total_t": language.value_type(dtype),
            "IDENTITY": language.literal(formula.identity, dtype),
            "TERM": language.function("term", formula.term, [problem.x_dtype, float32]),
            "COMBINE": language.function("combine", formula.combine(), [dtype, dtype]),
            "FINISH": language.function("finish", formula.finish, [dtype, dtype, float32, float32]),
            "LOAD(index)": language.load(problem.x_dtype, "x", "index"),
            "STORE(index, value)": language.store(problem.result.dtype, "y", "index", "value"),
        },
        buffers=["y", "x", "table", "weights"],
        sizes={
            **sizes,
            **reduction_sizes(group, lanes, lanes if problem.channels == 1 else 1),
            "entries": problem.entries,
            **{name: real(value) for name, value in zip("abc", formula.parameters, strict=True)},
        },
        items=units * lanes,
        group=group,
        regrouped=partial(_resample_kernel, context, problem, channel_run),
    )


class _OnePass(Plan):
    is_recordable = True

    def __init__(self, context: Context, problem: Resample) -> None:
        self._context, self._problem = context, problem
        self.resident = self.workspace = problem.table_bytes
        kernel = partial(_resample_kernel, context, problem, group=context.group_size)
        self._kernel, self._channel_run = kernel(0), LOAD_BYTES // problem.x_dtype.itemsize
        is_plain = problem.x_dtype == problem.result.dtype in (float16, float32)
        has_runs = is_plain and problem.channels % self._channel_run == 0
        is_narrow = problem.spans[2].longest < 2 * _MIN_TAPS_PER_ITEM  # and so is never shared
        self._by_channels = kernel(self._channel_run) if has_runs and is_narrow else None

    @cached_property
    def _tables(self) -> list[Strided]:
        return [self._context.upload(table) for table in self._problem.tables()]

    def run(self, out: Strided, /, *inputs: Strided) -> None:
        is_aligned = out.offset % self._channel_run == inputs[0].offset % self._channel_run == 0
        kernel = self._by_channels if self._by_channels and is_aligned else self._kernel
        kernel(out, inputs[0], *self._tables)


class _TwoPasses(Plan):
    is_recordable = True

    def __init__(self, context: Context, first: Resample, rest: Resample) -> None:
        self._first, self._rest = _OnePass(context, first), resample_plan(context, rest, None)
        self._allocate = context.allocator(first.result)
        self.resident = self._first.resident + self._rest.resident
        self.workspace = self._first.workspace + first.result.nbytes + self._rest.workspace

    def run(self, out: Strided, /, *inputs: Strided) -> None:
        self._first.run(totals := self._allocate(), *inputs)
        self._rest.run(out, totals)


def _as_reduction(context: Context, problem: Resample) -> Plan | None:
    """Global pooling of floats. Unlike a box, a reduction can be shared among work-groups."""
    formula, (*outer, pixels) = problem.formula, problem.spans
    is_global = outer == [UNIT, UNIT] and type(pixels) is Shares and pixels.out == 1
    if not is_global or problem.x_dtype.kind != "f" or problem.result.dtype.kind != "f":
        return None
    x = contiguous((problem.images, pixels.size, problem.channels), problem.x_dtype)
    dtype = formula.term.dtype
    term = None if formula.term == placeholder(0, x.dtype).astype(dtype) else formula.term
    finish = formula.finish.of(placeholder(0, dtype), placeholder(1, int32).astype(dtype))
    return reduce_plan(context, Reduce(problem.result, formula.op, x, (1,), term), finish=finish)


def resample_plan(context: Context, problem: Resample, config: None) -> Plan:
    """Large windows that overlap are combined an axis at a time, so that their sides add up instead of multiplying."""
    problem = problem.flattened()
    if reduction := _as_reduction(context, problem):
        return reduction
    first, rest = problem.separated()
    saves_work = _SEPARATION_GAIN * (first.flops + rest.flops) + _LAUNCH_TAPS < problem.flops
    if saves_work and not any(_narrow_sides(problem)) and first.result.size <= MAX_ELEMENTS:
        return _TwoPasses(context, first, rest)
    return _OnePass(context, problem)


class PickPlan(Plan):
    is_recordable = True

    def __init__(self, context: Context, problem: Pick, config: None) -> None:
        self._context, self._problem = context, problem
        self.resident = self.workspace = problem.table_bytes
        sizes, units = _image_sizes(problem)
        self._kernel = Kernel(
            context,
            "pick",
            macros={"RUN": _RUN, "item_t": language.stored_type(language.bits_dtype(problem.result.dtype))},
            buffers=["y", "x", "table"],
            sizes=sizes | {"depth_out": divisor(problem.axes[0].out)},
            items=units,
        )

    @cached_property
    def _table(self) -> Strided:
        return self._context.upload(self._problem.table())

    def run(self, out: Strided, /, *inputs: Strided) -> None:
        self._kernel(out, inputs[0], self._table)


def algorithms(context: Context) -> Algorithms:
    return {
        Resample: [context.algorithm("resample", resample_plan)],
        Pick: [context.algorithm("pick", PickPlan)],
    }
