"""The launches that make up a transform. Each reads an (outer, points, inner) array, and writes a dense one."""

import enum
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nnops._base.dtypes import DType, uint32
from nnops._base.operand import Operand, Shape, ceil_div, contiguous
from nnops._base.tensor import HostArray, Strided
from nnops.cl.codegen import language
from nnops.cl.codegen.phases import phase_macro
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Field, Kernel, Sizes, divisor
from nnops.cl.fourier import factors

POINTS, SLOTS_PER_ITEM = 16, 18  # of a work-item: those that it holds, and with the gaps, its local memory
SECTOR = 4  # points that memory delivers together
_BANKS = 16  # of local memory, in points
_WORTH_A_KERNEL = 2**20  # points

Form = enum.IntEnum("Form", "COMPLEX FROM_REAL TO_REAL", start=0)
Mode = enum.IntEnum("Mode", "COPIED WEIGHTED MIRRORED UNTANGLED_FROM_REAL UNTANGLED_TO_REAL", start=0)


class Ends(NamedTuple):
    """What happens to the input, and to the result."""

    conjugates_input: bool = False
    conjugates_result: bool = False
    scale: float = 1

    @property
    def opening(self) -> "Ends":
        return Ends(self.conjugates_input)

    @property
    def closing(self) -> "Ends":
        return self._replace(conjugates_input=False)


class Step:
    def __init__(
        self, context: Context, kernel: Kernel, result: Operand, ends: Ends, *tables: HostArray
    ) -> None:
        self.kernel, self.result = kernel, result
        self._tables = [context.upload(table) for table in tables]
        scale = complex(1, -1 if ends.conjugates_result else 1) * ends.scale
        self._scale = np.array(scale, result.dtype).tobytes()

    def run(self, out: Strided, x: Strided) -> None:
        self.kernel(out, x, *self._tables, scalars=[self._scale])


def pointwise(
    context: Context,
    x: Operand,
    points: int,
    mode: Mode,
    length: int,
    ends: Ends,
    weights: HostArray | None = None,
) -> Step:
    """A result with `points` points. `length` is that of the weights, or of the complex transform beside this step."""
    result = contiguous((x.shape[0], points, x.shape[2]), x.dtype)
    table, bits = factors.split_roots(2 * length) if weights is None else (weights, 0)
    kernel = Kernel(
        context,
        "fourier_points",
        headers=(["spectra"], []),
        macros={"point_t": language.stored_type(x.dtype)},
        buffers=["y", "x", "table"],
        sizes=dict(
            size=result.size,
            inner=divisor(x.shape[2]),
            points=divisor(points),
            length=length,
            available=x.shape[1],
            **dict(zip(("outer_step", "point_step", "inner_step"), x.strides, strict=True)),
            mode=mode,
            conjugates=ends.conjugates_input,
            root_bits=bits,
        ),
        items=result.size,
    )
    return Step(context, kernel, result, ends, table.astype(x.dtype))


class _Axis(NamedTuple):
    """One of the three that a pass's lines are spread over."""

    extent: int
    x_step: int
    y_step: int
    column_step: int = 0


def _transfer(group: int, lines: int, points: int, point_step: int, steps: Shape, keeps_line: bool) -> Field:
    """A `Transfer` in which neighbouring work-items touch neighbours in global memory."""
    is_across, lanes = 0 < abs(steps[0]) < abs(point_step), group // lines
    if not is_across and lanes < 2 * SECTOR and points <= group and not keeps_line:
        rows = group // points  # short lines: the grid covers a few whole ones at a time
        grid = points, points * rows, ceil_div(lines, rows), rows, 0
    else:
        grid = lines if is_across else lanes, lines * lanes, ceil_div(points, lanes), 0, lanes
    return Field("Transfer", [*divisor(grid[0]).words, is_across, *grid[1:], points, point_step, *steps])


def _tables(length: int, order: int) -> tuple[HostArray, HostArray, int]:
    """The roots, which are those of `order` followed by each stage's twiddles; the stages; and the roots' low bits."""
    roots, bits = factors.split_roots(order)
    stages, done = [], 1
    for radix in factors.radices(length):
        stages.append([radix, length // radix, len(roots), *divisor(done).words])
        roots = np.concatenate([roots, factors.stage_twiddles(radix, done)])
        done *= radix
    return roots, np.array(stages, uint32), bits


@functools.cache
def _pass_macros(dtype: DType) -> dict[str, object]:
    roots = np.concatenate([factors.root_powers(np.arange(n), n) for n in (16, 3, 5, 7)]).astype(dtype)
    return {
        "point_t": language.stored_type(dtype),
        "POINTS": POINTS,
        "SLOTS_PER_ITEM": SLOTS_PER_ITEM,
        "SMALL_ROOT_VALUES": ", ".join(language.literal(root, dtype) for root in roots),
    }


class Pass(NamedTuple):
    """One pass of a transform of `length * columns` points.

    Its result has shape (outer, columns, length * inner), and a transform along the middle axis completes the work.
    """

    x: Operand
    length: int
    columns: int
    ends: Ends
    form: Form = Form.COMPLEX

    @property
    def loaded(self) -> int:
        return self.length + (self.form == Form.TO_REAL)

    @property
    def stored(self) -> int:
        return self.length + (self.form == Form.FROM_REAL)

    @property
    def result(self) -> Operand:
        return contiguous((self.x.shape[0], self.columns, self.stored * self.x.shape[2]), self.x.dtype)

    @property
    def point_steps(self) -> tuple[int, int]:
        """Along a line, in the input and in the result."""
        return self.x.strides[1] * self.columns, self.x.shape[2]

    def axes(self, most_lines: int) -> list[_Axis]:
        """The first is that along which a tile has up to `most_lines` lines."""
        (outer, _, inner), x_steps, y_steps = self.x.shape, self.x.strides, self.result.strides

        def cost_per_line(axis: _Axis) -> float:
            """A tile costs the same however few lines it has, and more if it uses only a part of each sector."""
            strides = min(abs(axis.x_step), abs(self.point_steps[0])), min(axis.y_step, inner)
            return sum(min(max(stride, 1), SECTOR) for stride in strides) / min(axis.extent, most_lines)

        axes = [
            _Axis(inner, x_steps[2], 1),
            _Axis(self.columns, x_steps[1], y_steps[1], 1),
            _Axis(outer, x_steps[0], y_steps[0]),
        ]
        return [axes.pop(axes.index(min(axes, key=cost_per_line))), *axes]

    def sizes(self, axes: Sequence[_Axis], tiles: int) -> Sizes:
        """Those that both kernels take."""
        return dict(
            tiles=divisor(tiles),
            middle=divisor(axes[1].extent),
            lines=axes[0].extent,
            column=Field("Steps", [axis.column_step for axis in axes]),
            columns=self.columns,
            available=self.x.shape[1],
            conjugates=self.ends.conjugates_input,
        )


def _of_any_length(context: Context, group: int, work: Pass) -> Step:
    length, dtype, (x_step, y_step) = work.length, work.x.dtype, work.point_steps
    lanes, has_gaps = ceil_div(length, POINTS), factors.has_gaps(length)
    pitch = (max(work.loaded, work.stored) + has_gaps * length // _BANKS) | 1
    most_lines = min(group // lanes, group * SLOTS_PER_ITEM // pitch)
    extents, x_steps, y_steps, _ = zip(*(axes := work.axes(most_lines)), strict=True)
    lines = min(most_lines, extents[0])
    tiles, is_across = ceil_div(extents[0], lines), lines >= _BANKS
    roots, stages, bits = _tables(length, length * (work.columns if work.form == Form.COMPLEX else 2))
    kernel = Kernel(
        context,
        "fourier_pass",
        headers=(["fourier_types", "spectra", "butterflies"], []),
        macros=phase_macro(context) | _pass_macros(dtype),
        buffers=["y", "x", "roots", "stages"],
        sizes=dict(
            work.sizes(axes, tiles),
            tile_lines=lines,
            load=_transfer(group, lines, work.loaded, x_step, x_steps, keeps_line=False),
            store=_transfer(group, lines, work.stored, y_step, y_steps, keeps_line=work.columns > 1),
            length=length,
            lanes=lanes,
            is_across=is_across,
            width=divisor(lines if is_across else lanes),
            pitch=pitch,
            gap_shift=_BANKS.bit_length() - 1 if has_gaps else 31,
            stages=len(stages),
            root_bits=bits,
            form=work.form,
        ),
        items=tiles * extents[1] * extents[2] * group,
        group=group,
    )
    return Step(context, kernel, work.result, work.ends, roots.astype(dtype), stages)


def _of_a_power_of_two(context: Context, group: int, work: Pass) -> Step:
    length, dtype, (x_step, y_step) = work.length, work.x.dtype, work.point_steps
    lines = group * POINTS // length
    extents, x_steps, y_steps, _ = zip(*(axes := work.axes(lines)), strict=True)
    tiles, is_across = ceil_div(extents[0], lines), (0 < abs(x_steps[0]) < abs(x_step), y_steps[0] < y_step)
    roots, bits = factors.split_roots(length * work.columns)
    if work.form != Form.COMPLEX:
        roots = factors.root_powers(np.arange(length), 2 * length)
    twiddles = [
        factors.stage_twiddles(min(length // done, POINTS), done)
        for done in (POINTS, POINTS**2)
        if done < length
    ]
    forms = {"IS_FROM_REAL": work.form == Form.FROM_REAL, "IS_TO_REAL": work.form == Form.TO_REAL}
    kernel = Kernel(
        context,
        "fourier_power",
        headers=(["fourier_types", "spectra", "butterflies"], []),
        macros={**_pass_macros(dtype), **forms, "LENGTH": length},
        buffers=["y", "x", "roots"],
        sizes=dict(
            work.sizes(axes, tiles),
            x_steps=Field("Steps", x_steps),
            y_steps=Field("Steps", y_steps),
            x_point_step=x_step,
            y_point_step=y_step,
            loads_across=is_across[0],
            stores_across=is_across[1],
            pitch=length + length // _BANKS + any(is_across),
            root_bits=bits,
            first_twiddle=len(roots),
        ),
        items=tiles * extents[1] * extents[2] * group,
        group=group,
    )
    return Step(context, kernel, work.result, work.ends, np.concatenate([roots, *twiddles]).astype(dtype))


def in_local_memory(context: Context, group: int, work: Pass) -> Step:
    """Each power of two has a kernel of its own, for arrays that are large enough to repay compiling it."""
    is_special = work.length.bit_count() == 1 and work.length > POINTS and work.result.size >= _WORTH_A_KERNEL
    return (_of_a_power_of_two if is_special else _of_any_length)(context, group, work)
