"""Removes the copies of a concatenation: each part is made in its place in the result, and is read there too.

A trace has no node for a concatenation. It has an empty symbol, and one copy into it for each part.
"""

import itertools
import operator
from collections.abc import Hashable, Sequence

from nnops._base.operand import Operand, coalesce, memory_order
from nnops._base.tensor import Strided, Symbol, operand_of
from nnops._lowering.graph import Editor, Graph, Node, Rule, copying, is_copy, is_whole
from nnops._lowering.slices import relocated
from nnops._lowering.views import followed, repeats_elements, steps
from nnops._runtime.devices import CPU

_MIN_RUN = 8  # elements: in a place with shorter runs, a part's kernels couldn't use vectors


def sparing_parts(rule: Rule) -> Rule:
    """The rule, for all but the copies into a part of a symbol."""
    return lambda editor, node: (not is_copy(node) or is_whole(node.out)) and rule(editor, node)


def _concatenations(editor: Editor) -> dict[Symbol, list[Node]]:
    """The symbols that copies fill exactly and that then stay as they are, each with its copies in order."""
    found = {
        symbol: editor.in_order(writers)
        for symbol, writers in editor.writers.items()
        if len(writers) > 1 and symbol not in editor.changing and all(map(is_copy, writers))
        if sum(part.out.size for part in writers) == symbol.layout.size
        if are_disjoint([part.out for part in writers])
    }
    return dict(sorted(found.items(), key=lambda item: editor.order[item[1][0]]))


def _signature(part: Node) -> Hashable:
    """What is copied, and to which index. The parts of any two concatenations that agree in this hold the same."""
    source, layout, offset = part.inputs[0], part.out.buffer.layout, part.out.offset
    if operand_of(part.out).strides != layout.strides or not layout.is_contiguous:
        return part
    corner = tuple(offset // step % n for n, step in zip(layout.shape, layout.strides, strict=True))
    return source.buffer, source.offset, source.shape, source.strides, source.dtype, corner


def extend_concatenations(graph: Graph) -> None:
    """``concat([a, b, c])`` after ``concat([a, b])``, as in DenseNet, becomes ``concat([concat([a, b]), c])``."""
    editor = Editor(graph)
    # By the first part, with where each ends.
    latest: dict[Hashable, tuple[Symbol, list[Hashable], float]] = {}
    for symbol, parts in _concatenations(editor).items():
        if any(part.inputs[0].buffer in editor.changing for part in parts):
            continue
        signatures = list(map(_signature, parts))
        earlier, known, end = latest.get(signatures[0], (symbol, [], 0))
        latest[signatures[0]] = symbol, signatures, editor.order[parts[-1]]
        is_prefix = 0 < len(known) < len(parts) and signatures[: len(known)] == known
        fits = all(map(operator.le, earlier.layout.shape, symbol.layout.shape))
        if is_prefix and fits and end < editor.order[parts[0]]:
            first, corner = parts[0], Strided(symbol, symbol.layout._replace(shape=earlier.layout.shape))
            whole = copying(Strided(earlier, earlier.layout), corner, first.operator)
            editor.become(first, whole, *parts[1 : len(known)])
    graph.nodes = list(editor.order)


def _extended(first: Strided, second: Strided, axis: int) -> Strided | None:
    """One view of both, if the second goes on along an axis where the first ends."""
    layout = operand_of(first)
    is_next = second.offset == first.offset + layout.shape[axis] * layout.strides[axis]
    is_same_grid = first.buffer is second.buffer and first.dtype == second.dtype
    if not (is_next and is_same_grid and first.strides == second.strides):
        return None
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    shape = (*before, first.shape[axis] + second.shape[axis], *after)
    is_flush = (second.shape[:axis], second.shape[axis + 1 :]) == (before, after)
    return first.viewed(layout._replace(shape=shape), first.offset) if is_flush else None


def join_parts(editor: Editor, node: Node) -> bool:
    """The pieces of a split that are concatenated again, as in YOLO, become one part."""
    if not is_copy(node) or not editor.changing.isdisjoint((*node.reads, *node.writes)):
        return False
    earlier = editor.readers[node.inputs[0].buffer] & editor.writers[node.out.buffer]
    for other in (n for n in earlier if is_copy(n) and editor.order[n] == editor.order[node] - 1):
        for axis in range(node.out.ndim if other.out.ndim == node.out.ndim else 0):
            source = _extended(other.inputs[0], node.inputs[0], axis)
            out = _extended(other.out, node.out, axis)
            if source and out and not repeats_elements(out):
                editor.become(node, copying(source, out, node.operator), other)
                return False
    return False


def _stacked(first: Strided, second: Strided) -> Strided | None:
    """One view of both, along a new first axis."""
    shape, dtype, strides, _ = operand_of(first)
    if first.buffer is not second.buffer or operand_of(second) != operand_of(first):
        return None
    return first.viewed(Operand((2, *shape), dtype, (second.offset - first.offset, *strides)), first.offset)


def stack_parts(editor: Editor, node: Node) -> bool:
    """Two copies that differ only in where they start, as in Swin's merging of patches, are one launch on a device."""
    if node.device is CPU or not is_copy(node) or not editor.changing.isdisjoint((*node.reads, *node.writes)):
        return False
    symbol, place = node.out.buffer, editor.order[node]
    earlier = (writer for writer in editor.writers[symbol] if editor.order[writer] < place)
    other = max(earlier, key=editor.order.__getitem__, default=None)
    if other is None or not is_copy(other) or any(editor.order[n] <= place for n in editor.readers[symbol]):
        return False
    source, out = _stacked(other.inputs[0], node.inputs[0]), _stacked(other.out, node.out)
    if not source or not out or repeats_elements(out):
        return False
    editor.become(node, copying(source, out, node.operator), other)
    return True


def are_disjoint(views: Sequence[Strided]) -> bool:
    """True if their positions, as they are or modulo one of their steps, lie in intervals that don't meet."""

    def interval(view: Strided, period: int) -> tuple[int, int]:
        reaches = [(n - 1) * step for n, step in zip(view.shape, steps(view), strict=True) if step % period]
        start = (view.offset + sum(reach for reach in reaches if reach < 0)) % period
        return start, start + sum(map(abs, reaches)) + 1

    if any(view.dtype != views[0].dtype for view in views):
        return False
    for period in (views[0].buffer.layout.nbytes, *(step for step in steps(views[0]) if step > 1)):
        intervals = [*sorted(interval(view, period) for view in views), (period, period)]
        if all(end <= start for (_, end), (start, _) in itertools.pairwise(intervals)):
            return True
    return False


def _keeps_runs(source: Strided, target: Strided) -> bool:
    order = memory_order(source.strides)
    both = [operand_of(view).permuted(order) for view in (source, target)]
    shape, (old, new) = coalesce(both[0].shape, [layout.strides for layout in both])
    return not shape or (old[-1] == new[-1] == 1 and (len(shape) == 1 or shape[-1] >= _MIN_RUN))


def _place(editor: Editor, part: Node) -> bool:
    """Move the symbol that `part` copies to where it is copied, if all who use it can follow."""
    source, target = part.inputs[0], part.out
    symbol = source.buffer
    is_free = symbol.values is None and symbol not in editor.visible and symbol not in editor.changing
    if not (is_free and is_whole(source) and not repeats_elements(source) and _keeps_runs(source, target)):
        return False
    if source.offset:  # it is reversed
        return False
    changes = {}
    for node in (editor.readers[symbol] | editor.writers[symbol]) - {part}:
        if (moved := relocated(node, symbol, lambda view: followed(view, source, target))) is None:
            return False
        changes[node] = moved
    editor.remove(part)
    return editor.change_all(changes)


def write_in_place(graph: Graph) -> None:
    """From the last concatenation to the first, so that the parts of nested ones move only once."""
    editor = Editor(graph)
    parts = {
        part
        for symbol, writers in editor.writers.items()
        if len(writers) > 1 and symbol not in editor.changing and symbol not in graph.inputs
        if are_disjoint([out for node in writers for out in node.outs if out.buffer is symbol])
        for part in filter(is_copy, writers)
    }
    for part in reversed(graph.nodes):
        if part in parts and _place(editor, part):
            graph.assembled.add(part.out.buffer)
    graph.nodes = list(editor.order)
