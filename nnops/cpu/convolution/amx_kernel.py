"""Dense convolution and `linear` on AMX. `amx_blocks.py` describes the blocks and their patches.

A task multiplies one block by some panels of filters. The thread keeps the block in its scratch memory, for its next
tasks: the patch, as lines of (chunks, parts, phases, positions), and two tables. One lists the *tiles*, the sets of
positions whose sums the registers hold at once. The other cuts their outputs into *runs* of consecutive pixels.

The matrix unit works beside the vector units. So a tile's sums wait on the stack, and get their epilogue a run at a
time, between the steps of the next tile. The prefetching is spread over the steps too.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from nnops._base.dtypes import DType, bool_, float32, int8, int32, int64, uint8, uint32
from nnops._core.expression import Expr
from nnops.cpu.codegen.amx import TileRegisters
from nnops.cpu.codegen.functions import convert, maximum, minimum
from nnops.cpu.codegen.vectors import (
    Pointer,
    Value,
    Variable,
    constant,
    either,
    emitted_kernel,
    lane_numbers,
    loop,
    loop_while,
    pointers,
    select,
    stack,
    when,
)
from nnops.cpu.codegen.walk import cache_lines, scratch_of
from nnops.cpu.convolution.amx_blocks import AXES, LANES, LINE, PANEL, ROWS
from nnops.cpu.convolution.bfloat_kernel import (
    add_products,
    gain_for,
    load_floats,
    load_sums,
    store_parts,
    store_sums,
    undo_gain,
    zero_sums,
)
from nnops.cpu.convolution.epilogue_kernel import (
    NO_EXTRAS,
    Extras,
    Finish,
    InMemory,
    clamped,
    finisher,
    store_pixels,
)
from nnops.cpu.convolution.quantized import Exact
from nnops.cpu.matmul.panels_kernel import Matrix

_LEAD_BYTES = 2**13


class _Side(NamedTuple):
    """One axis of a block."""

    size: Value  # of the input
    stride: Value
    before: Value
    out: Value
    first: Value  # the block's first output
    outputs: Value
    inputs: Value  # that those read in each phase
    room: Value  # in the patch


def _sides(p: Any, block: Value) -> list[_Side]:
    sides = []
    for axis in reversed(AXES):
        size, stride, before, out, extent, blocks, room = (
            getattr(p, f"{axis}_{name}")
            for name in ["size", "stride", "before", "out", "extent", "blocks", "room"]
        )
        first, block = block % blocks * extent, block // blocks
        outputs = minimum(extent, out - first)
        sides.append(_Side(size, stride, before, out, first, outputs, outputs + room - extent, room))
    return sides[::-1]


@contextlib.contextmanager
def _loops(counts: Sequence[Value]) -> Iterator[list[Value]]:
    with contextlib.ExitStack() as nest:
        yield [nest.enter_context(loop(0, count)) for count in counts]


def _flat(index: Sequence[Value], sizes: Sequence[Value]) -> Value:
    total = index[0]
    for coordinate, size in zip(index[1:], sizes[1:], strict=True):
        total = total * size + coordinate
    return total


class _Scratch:
    """A thread's own memory. An entry of either table is three words."""

    def __init__(self, p: Any, start: Pointer) -> None:
        words = start.view(int64)
        # The pool zeroes this word for each launch. It is one more than the number of the block that is staged.
        self.block, self.tile_count, self.gain = words + -8, words + -7, (words + -6).view(float32)
        self.prefetched = words + -5  # the address of the weights that the last panel fetched ahead
        self.patch, self.partial_sums = start, start + p.patch_bytes
        # A tile has its first position, its rows, and the end of its runs.
        self.tiles = (self.partial_sums + p.panel_block * p.partial_bytes).view(int64)
        self.runs = self.tiles + p.table_words  # its first row in the tile, its first pixel, its length

    def run(self, number: Value) -> list[Value]:
        return [self.runs[number * 3 + word] for word in range(3)]


def _fill_patch(
    p: Any, sides: Sequence[_Side], scratch: _Scratch, inputs: Sequence[Pointer], first_chunk: Value
) -> None:
    """With one slice. `inputs` are x, a pixel of padding, and the phases' remainders."""
    (x, padding, phases), gain = inputs, scratch.gain.load()
    chunks = minimum(p.chunks - first_chunk, p.slice_chunks)
    chunk_channels = PANEL if x.dtype.kind == "f" else LINE
    with loop(0, p.phases) as phase, _loops([side.inputs for side in sides]) as index:
        at = [
            (side.first + i) * side.stride + phases[phase * len(sides) + axis] - side.before
            for axis, (side, i) in enumerate(zip(sides, index, strict=True))
        ]
        is_inside = at[0].below(sides[0].size)
        for coordinate, side in zip(at[1:], sides[1:], strict=True):
            is_inside &= coordinate.below(side.size)
        pixel = padding.unless(is_inside, x + _flat(at, [side.size for side in sides]) * p.pixel_step)
        position = phase * p.positions + _flat(index, [side.room for side in sides])
        with loop(0, chunks) as chunk:
            to = scratch.patch + (chunk * p.parts * p.plane_lines + position) * LINE
            first = (first_chunk + chunk) * chunk_channels
            source, remaining = pixel + first, p.channels - first
            for line in cache_lines(source + p.input_ahead, chunk_channels):
                line.prefetch(level=2)
            if x.dtype.kind == "f":
                pair = [load_floats(source + half, remaining - half) for half in (0, LANES)]
                store_parts(to.view(uint32), p.plane_lines * LANES, p.parts, pair, gain)
            else:
                mask = convert(lane_numbers(LINE), int8) < convert(minimum(remaining, LINE), int8)
                to.store(source.load(LINE, mask))


def _fill_tables(p: Any, sides: Sequence[_Side], scratch: _Scratch) -> None:
    """A tile starts at the first output that the one before did not reach."""
    tiles, runs, start = Variable(constant(0)), Variable(constant(0)), Variable(constant(-ROWS))
    length, column = sides[-1].outputs, Variable(constant(0))
    with _loops([side.outputs for side in sides[:-1]]) as line:
        column.value = constant(0)
        with loop_while(lambda: column.value < length):
            index = [*line, column.value]
            position = _flat(index, [side.room for side in sides])
            pixel = _flat([s.first + i for s, i in zip(sides, index, strict=True)], [s.out for s in sides])
            with when(position >= start.value + ROWS):
                start.value, tiles.value = position, tiles.value + 1
            row = position - start.value
            count = minimum(minimum(length - column.value, p.longest_run), -row + ROWS)
            run, tile = scratch.runs + runs.value * 3, scratch.tiles + (tiles.value - 1) * 3
            runs.value, column.value = runs.value + 1, column.value + count
            for entry, words in ((run, (row, pixel, count)), (tile, (start.value, row + count, runs.value))):
                for offset, word in enumerate(words):
                    (entry + offset).store(word)
    scratch.tile_count.store(tiles.value)


class _Lookahead:
    """Fetches weights into the second-level cache while the tiles work on one slice of a panel.

    The tiles share out the `following` slice. But if nothing has fetched their `own`, or if there is only one tile,
    the first keeps a few steps ahead of itself instead.
    """

    def __init__(self, scratch: _Scratch, own: Pointer, following: Pointer, step_bytes: Value) -> None:
        tiles = scratch.tile_count.load()
        self._is_cold = tiles.equals(1) | ~scratch.prefetched.load().equals(own.address)
        scratch.prefetched.store(following.address)
        sharers = maximum(tiles - select(self._is_cold, 1, 0), 1)
        self._share = select(following.address.equals(own.address), 0, (step_bytes + sharers - 1) // sharers)
        self._own, self._step_bytes, self._next = own + _LEAD_BYTES, step_bytes, Variable(following.address)

    def fetch(self, tile: Value, step: Value) -> None:
        is_own = self._is_cold & tile.equals(0)
        start = Pointer(self._next.value, uint8).unless(is_own, self._own + step * self._step_bytes)
        with loop(0, select(is_own, self._step_bytes, self._share), 4 * LINE) as offset:
            for line in cache_lines(start + offset, 4 * LINE):
                line.prefetch(level=2)
        self._next.value += select(is_own, 0, self._share)


class _Epilogue:
    """The sums of the last tile, and those of its runs that are yet to be stored."""

    def __init__(
        self,
        p: Any,
        scratch: _Scratch,
        sums: Pointer,
        results: Sequence[Pointer],
        finish: Callable[[Value], Finish],
    ) -> None:
        """`results` are y and the residual. `finish` takes a panel's first filter."""
        self._p, self._scratch, self.sums, self._finish = p, scratch, sums, finish
        self._y, self._residual = results
        self._run, self._end, self._filter = (Variable(constant(0)) for _ in range(3))

    def take(self, first_run: Value, end_run: Value, first_filter: Value) -> None:
        self._run.value, self._end.value, self._filter.value = first_run, end_run, first_filter

    def store_runs(self, stores_all: Value) -> None:
        """The next one, or all that are left."""
        p, first = self._p, self._filter.value
        end = select(stores_all, self._end.value, minimum(self._run.value + 1, self._end.value))
        with loop(self._run.value, end) as number:
            row, pixel, count = self._scratch.run(number)
            run = InMemory(self.sums + row * PANEL, constant(PANEL), count, ROWS, 2, LANES)
            store_pixels(
                p, run, self._finish(first), self._y, pixel, pixel + count, (first, p.filters - first)
            )
        self._run.value = end

    def prefetch_run(self, number: Value, first_filter: Value) -> None:
        """A panel's results lie too far apart for the hardware's prefetcher."""
        p, (_, first, count) = self._p, self._scratch.run(number)
        with when(p.plane.equals(1)), loop(first, first + count) as pixel:
            for line in cache_lines(self._y + (pixel * p.y_pixel + first_filter), PANEL):
                line.prefetch_for_writing()
            for line in cache_lines(self._residual + (pixel * p.residual_pixel + first_filter), PANEL):
                line.prefetch(level=2)


def _ends_a_thread(task: Value, tasks: Value, threads: Value) -> Value:
    """Whether the next task is, most likely, another thread's."""
    return ((task + 2) * threads - 1) // tasks > ((task + 1) * threads - 1) // tasks


def product(
    x_dtype: DType,
    y_dtype: DType,
    activation: Expr,
    exact: Exact | None = None,
    extras: Extras = NO_EXTRAS,
    is_shared: bool = False,
) -> Callable[..., None]:
    """If it `is_shared`, the epilogue is `clamped`, whatever the activation."""
    dtype, is_split = (float32, True) if exact is None else (int32, False)

    @emitted_kernel
    def kernel(task: Value, worker: Value, p: Any, buffers: Pointer) -> None:
        y, x, w, bias, residual, w_gain, padding, offsets = pointers(
            buffers, y_dtype, x_dtype, uint8, dtype, y_dtype, float32, x_dtype, int64
        )
        scratch = _Scratch(p, scratch_of(p, buffers, 8, worker, uint8))
        block, first_panel = task // p.panel_blocks, task % p.panel_blocks * p.panel_block
        end_panel, step_bytes = minimum(first_panel + p.panel_block, p.panels), p.parts * (PANEL * LINE)

        def finish(first: Value) -> Finish:
            if is_shared:
                own = bias + first, residual + first
                return lambda row, at: clamped(p, [row], own[0], own[1] + at * p.residual_pixel, y_dtype)[0]
            return finisher(p, activation, extras, exact, bias, first, y_dtype, (residual, first))

        def weights_of(panel: Value, chunk: Value) -> Pointer:
            offset: Value = (panel * p.chunks + chunk) * p.taps * step_bytes
            return w + offset

        def following(panel: Value, chunk: Value) -> Pointer:
            """The weights that this thread needs after these. If there are none, these again."""
            in_next_task = weights_of(select(end_panel < p.panels, end_panel, 0), constant(0))
            later = in_next_task.unless(_ends_a_thread(task, p.tasks, p.threads), weights_of(panel, chunk))
            later = later.unless(
                chunk + p.slice_chunks < p.chunks, weights_of(first_panel, chunk + p.slice_chunks)
            )
            return later.unless(panel + 1 < end_panel, weights_of(panel + 1, chunk))

        def multiply_slice(panel: Value, chunk: Value) -> None:
            weights, is_last = weights_of(panel, chunk), chunk + p.slice_chunks >= p.chunks
            steps, first_run = minimum(p.chunks - chunk, p.slice_chunks) * p.taps, Variable(constant(0))
            lookahead = _Lookahead(scratch, weights, following(panel, chunk), step_bytes)
            with loop(0, scratch.tile_count.load()) as tile:
                start, rows, end_run = (scratch.tiles[tile * 3 + word] for word in range(3))
                partial_sums = (scratch.partial_sums + (panel - first_panel) * p.partial_bytes).view(dtype)
                partial_sums += tile * (ROWS * PANEL)
                with either(chunk > 0) as (goes_on, begins):
                    with goes_on:
                        load_sums(registers, partial_sums)
                    with begins:
                        zero_sums(registers)
                with loop(0, steps) as step:
                    inputs = scratch.patch + (start * LINE + offsets[step]), p.plane_lines * LINE
                    for parts in (1, 2, 3) if is_split else (1,):
                        with when(p.parts.equals(parts)):
                            add_products(
                                registers, *inputs, weights + step * step_bytes, rows, parts, x_dtype
                            )
                    lookahead.fetch(tile, step)
                    with when(is_last & (first_run.value + step < end_run)):
                        epilogue.prefetch_run(first_run.value + step, panel * PANEL)
                    epilogue.store_runs(stores_all=(step + 1).equals(steps))
                store_sums(registers, partial_sums.unless(is_last, epilogue.sums))
                with when(is_last):
                    if is_split:
                        undo_gain(epilogue.sums, scratch.gain.load() * w_gain.load())
                    epilogue.take(first_run.value, end_run, panel * PANEL)
                first_run.value = end_run

        staged, sides = scratch.block.load(), _sides(p, block)
        with when(staged.equals(0)):
            scratch.prefetched.store(constant(0))
            if is_split:
                scratch.gain.store(gain_for(Matrix(x, p.pixel_step, constant(1)), p.input_pixels, p.channels))
        with when(~staged.equals(block + 1)):
            _fill_tables(p, sides, scratch)
            scratch.block.store(block + 1)
        registers = TileRegisters()
        epilogue = _Epilogue(p, scratch, stack(dtype, ROWS * PANEL), (y, residual), finish)
        with loop(0, p.chunks, p.slice_chunks) as chunk:
            with when(~staged.equals(block + 1) | (p.slice_chunks < p.chunks)):
                _fill_patch(p, sides, scratch, (x, padding, offsets + p.slice_chunks * p.taps), chunk)
            with loop(first_panel, end_panel) as panel:
                multiply_slice(panel, chunk)
        registers.release()
        epilogue.store_runs(stores_all=constant(1, bool_))

    return kernel
