"""Arrays that are pieced together from views of one other array: rolls, pads, and slices of those.

A patch is a box of indices with the view, or the one value, that fills it. A patchwork is patches that tile a shape.
A kernel can read one directly if it is a tap: a single view, from which each axis jumps away at a few seams.
"""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from nnops._base.operand import Operand, Shape, ceil_div, contiguous
from nnops._base.tensor import Strided
from nnops._core.copy.problem import Copy
from nnops._core.expression import constant
from nnops._core.map.stencil import Seam, Tap
from nnops._core.resample.picking import Margins, Pick
from nnops._core.walk import Stream
from nnops._lowering.graph import Node, is_copy
from nnops._lowering.views import followed, steps

Box: TypeAlias = tuple[range, ...]
Span: TypeAlias = tuple[int, range]  # an axis, and some indices along it

_MAX_PATCHES = 125


class Patch(NamedTuple):
    box: Box
    value: Strided | Any  # a view of the box's shape, or an immediate

    def origin(self, strides: Shape) -> int:
        """The offset of index zero, if the view went on that far with these strides."""
        return self.value.offset - sum(
            span.start * step for span, step in zip(self.box, strides, strict=True)
        )

    def within(self, box: Box) -> "Patch":
        if type(self.value) is not Strided:
            return Patch(box, self.value)
        return Patch(box, _view(self.value, box, steps(self.value), self.origin(steps(self.value))))


Patchwork: TypeAlias = tuple[Patch, ...]


def whole(shape: Shape, value: Strided | Any) -> Patchwork:
    return (Patch(tuple(map(range, shape)), value),)


def _view(memory: Strided, box: Box, strides: Shape, origin: int) -> Strided:
    offset = origin + sum(span.start * step for span, step in zip(box, strides, strict=True))
    return memory.viewed(Operand(tuple(map(len, box)), memory.dtype, strides), offset)


def _contains(outer: Box, inner: Box) -> bool:
    return all(a.start <= b.start and b.stop <= a.stop for a, b in zip(outer, inner, strict=True))


def _in_grid(shape: Shape, patches: Sequence[Patch]) -> Patchwork | None:
    """The patches, cut wherever any of them ends. Of two that overlap the later counts, and a hole gives None."""
    spans = []
    for axis, n in enumerate(shape):
        edges = {0, n, *(edge for patch in patches for edge in (patch.box[axis].start, patch.box[axis].stop))}
        spans.append(list(itertools.starmap(range, itertools.pairwise(sorted(edges)))))
    if math.prod(map(len, spans)) > _MAX_PATCHES:
        return None
    cells = []
    for box in itertools.product(*spans):
        if (cover := next((p for p in reversed(patches) if _contains(p.box, box)), None)) is None:
            return None
        cells.append(cover.within(box))
    return tuple(cells)


def _of_copies(copies: Sequence[Node], layout: Operand) -> Patchwork | None:
    patches = []
    for copy in copies:
        out = copy.out
        if out.ndim != layout.ndim or out.dtype != layout.dtype:
            return None
        box = []
        for length, step, n, unit in zip(out.shape, steps(out), layout.shape, layout.strides, strict=True):
            start = out.offset // unit % n
            if (length > 1 and step != unit) or start + length > n:
                return None
            box.append(range(start, start + length))
        patches.append(Patch(tuple(box), copy.inputs[0]))
    return _in_grid(layout.shape, patches)


def _of_padding(problem: Copy, x: Strided) -> Patchwork | None:
    box = list(map(range, problem.shape))
    for (moves, start), limit in problem.guards:
        if sorted(filter(None, moves)) != [1]:
            return None
        axis = moves.index(1)
        box[axis] = _common(box[axis], range(-start, limit - start))
    inside = _view(x, tuple(box), problem.source.steps, x.offset + problem.source.start)
    margins = whole(problem.shape, x.dtype.type(problem.fill_value))
    return _in_grid(problem.shape, [*margins, Patch(tuple(box), inside)]) if inside.size else None


def _of_extension(axes: Sequence[Margins], x: Strided) -> Patchwork | None:
    def runs(axis: Margins) -> list[tuple[range, int]]:
        """Outputs that read consecutive inputs, and the first of those."""
        margin = [*range(axis.before), *range(axis.before + axis.kept, axis.out)]
        singles = [(range(i, i + 1), int(source)) for i, source in zip(margin, axis.table(), strict=True)]
        return [(range(axis.before, axis.before + axis.kept), 0), *singles]

    if math.prod(axis.out - axis.kept + 1 for axis in axes) > _MAX_PATCHES:
        return None
    patches = []
    for cell in itertools.product([(range(x.shape[0]), 0)], *map(runs, axes), [(range(x.shape[-1]), 0)]):
        sources = tuple(range(first, first + len(span)) for span, first in cell)
        patches.append(Patch(tuple(span for span, _ in cell), _view(x, sources, steps(x), x.offset)))
    return tuple(patches)


def patchwork_of(writers: Sequence[Node]) -> tuple[Strided, Patchwork] | None:
    """All of the symbol that these nodes write, and what it holds, if they only roll or pad one array."""
    first = writers[0]
    problem, out, symbol = first.problem, first.out, first.out.buffer
    patches, layout = None, symbol.layout
    if len(writers) > 1:
        if all(is_copy(node) and node.reads == first.reads for node in writers):
            patches = _of_copies(writers, layout)
    elif type(problem) is Copy:
        layout = contiguous(problem.shape, out.dtype)
        is_plain = problem.source_dtype == out.dtype and problem.fill is not None and not problem.flushes
        if problem.guards and is_plain and problem.target == Stream(layout.strides):
            patches = _of_padding(problem, first.inputs[0])
    elif type(problem) is Pick and not (problem.x_gap or problem.y_gap):
        x, axes = first.inputs[0], [axis for axis in problem.axes if type(axis) is Margins]
        if len(axes) == len(problem.axes):
            given = contiguous((problem.images, *(axis.size for axis in axes), problem.channels), x.dtype)
            layout = contiguous((problem.images, *(axis.out for axis in axes), problem.channels), x.dtype)
            patches = _of_extension(axes, x.viewed(given, x.offset))
    is_whole = (layout.size, layout.dtype) == (symbol.layout.size, symbol.layout.dtype)
    return (Strided(symbol, layout), patches) if patches and is_whole else None


def _common(a: range, b: range) -> range:
    return range(max(a.start, b.start), min(a.stop, b.stop))


def _solutions(step: int, low: int, high: int, n: int) -> range:
    """The i in range(n) with ``low <= step * i < high``."""
    if step < 0:
        return _solutions(-step, 1 - high, 1 - low, n)
    if step == 0:
        return range(n if low <= 0 < high else 0)
    return _common(range(n), range(ceil_div(low, step), ceil_div(high, step)))


def _overlap(patch: Patch, out: Strided, box: Box) -> Box | None:
    """The indices at which a patch reads this box of `out`, or None if they are no box."""
    view, found = patch.value, list(patch.box)
    for axis, wanted in enumerate(box):
        if len(wanted) == out.shape[axis]:
            continue
        # In a layout whose only stride is a 1 along this axis, an element's position is its index there.
        numbering = Operand(out.shape, out.dtype, tuple(int(other == axis) for other in range(out.ndim)))
        if not view.ndim or (index := followed(view, out, Strided(None, numbering))) is None:
            return None
        moves = steps(index)
        major = max(range(view.ndim), key=lambda other: abs(moves[other]))
        reaches = [(n - 1) * moves[other] for other, n in enumerate(view.shape) if other != major]
        lowest, highest = (index.offset + sum(limit(r, 0) for r in reaches) for limit in (min, max))
        inside = _solutions(moves[major], wanted.start - lowest, wanted.stop - highest, view.shape[major])
        touching = _solutions(moves[major], wanted.start - highest, wanted.stop - lowest, view.shape[major])
        if inside != touching:
            return None
        start = patch.box[major].start
        found[major] = _common(found[major], range(start + inside.start, start + inside.stop))
    return tuple(found)


def composed(reading: Patchwork, out: Strided, held: Patchwork) -> Patchwork | None:
    """`reading` has views of `out`, which holds the patchwork `held`. The result reads what that is made of."""
    patches = [patch for patch in reading if type(patch.value) is not Strided]
    for patch, part in itertools.product([p for p in reading if type(p.value) is Strided], held):
        if (box := patch.box if len(held) == 1 else _overlap(patch, out, part.box)) is None:
            return None
        if not all(box):
            continue
        value = part.value
        if type(value) is Strided:
            if len(held) > 1:
                value = _view(value, tuple(map(range, out.shape)), steps(value), part.origin(steps(value)))
            if (value := followed(patch.within(box).value, out, value)) is None:
                return None
        patches.append(Patch(box, value))
    return tuple(patches) if len(patches) <= _MAX_PATCHES else None


def as_tap(
    patchwork: Patchwork, shape: Shape, source: int, guards: dict[Span, int]
) -> tuple[Strided | Any, Tap] | None:
    """The tensor to pass, and the tap on it. `guards` numbers the spans at which any tap jumps, and gets this one's."""
    if len(patchwork) == 1:
        value = patchwork[0].value
        return value, Tap(source, Stream(steps(value) if type(value) is Strided else (0,) * len(shape)))
    cells = _in_grid(shape, patchwork) or ()
    views = [cell for cell in cells if type(cell.value) is Strided]
    fills = {constant(cell.value, cell.value.dtype) for cell in cells if type(cell.value) is not Strided}
    moves = [
        {steps(cell.value)[axis] for cell in views if len(cell.box[axis]) > 1} for axis in range(len(shape))
    ]
    if len({cell.value.buffer for cell in views}) != 1 or len(fills) > 1 or max(map(len, moves)) > 1:
        return None
    strides = tuple(min(step, default=0) for step in moves)
    main = max(views, key=lambda cell: cell.value.size)

    def departures(cell: Patch) -> list[Span]:
        return [(axis, span) for axis, span in enumerate(cell.box) if span != main.box[axis]]

    def jump(cell: Patch) -> int | None:
        return cell.origin(strides) - main.origin(strides) if type(cell.value) is Strided else None

    # The cells in line with the largest give each axis's jumps. Everywhere else, those have to add up.
    jumps = {spans[0]: jump(cell) for cell in cells if len(spans := departures(cell)) == 1}
    for cell in cells:
        parts = [jumps[span] for span in departures(cell)]
        if jump(cell) != (None if None in parts else sum(filter(None, parts))):
            return None
    seams = tuple(Seam(guards.setdefault(span, len(guards)), j) for span, j in jumps.items() if j != 0)
    stream = Stream(strides, main.origin(strides) - main.value.offset)
    return main.value, Tap(source, stream, seams, fills.pop() if fills else None)
