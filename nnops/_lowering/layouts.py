"""Stores channels-first images with their channels last, where convolutions can read and write them fastest."""

import itertools
from dataclasses import replace
from typing import NamedTuple

from nnops._base.operand import contiguous
from nnops._base.tensor import Strided, Symbol, Tensor, new_placeholder, operand_of
from nnops._core.convolution.problem import MIN_CHANNELS_LAST, Convolution
from nnops._core.copy import problem as rearrange
from nnops._core.copy.problem import Copy
from nnops._core.map.problem import Map
from nnops._core.normalize.problem import Normalize, Sets
from nnops._core.resample.picking import Pick
from nnops._core.resample.problem import Resample
from nnops._lowering.copies import as_map
from nnops._lowering.graph import (
    Editor,
    Graph,
    Node,
    constant_values,
    is_known,
    is_whole,
    mapping,
    new_constant,
)
from nnops._lowering.slices import gap_of
from nnops._lowering.views import followed, reading, steps


class _Move(NamedTuple):
    """A symbol's elements as (images, channels, pixels), where they were and where they are."""

    old: Strided
    new: Strided

    @property
    def stored(self) -> Strided:
        return self.new.transpose((0, 2, 1))


def _new_move(symbol: Symbol, channels: int, pixels: int) -> _Move | None:
    images, rest = divmod(symbol.layout.size, channels * pixels)
    if rest or channels < MIN_CHANNELS_LAST or pixels == 1:
        return None
    shape, dtype = (images, channels, pixels), symbol.layout.dtype
    new = new_placeholder(symbol.device, contiguous(shape, dtype, (0, 2, 1)))
    return _Move(Strided(symbol, contiguous(shape, dtype)), new)


def _planes(out: Strided, x: Strided, channels: int) -> tuple[int, int] | None:
    """The channels and pixels of a map's channels-first result, given an input with so many `channels` last.

    A shuffle splits the channels over several axes. Those that follow the slowest in `out` are its channels.
    """
    every_axis = zip(steps(out), out.shape, steps(x), strict=True)
    axes = sorted(((step, n) for step, n, own in every_axis if 0 < abs(own) < channels), reverse=True)
    if not axes or axes[-1][0] < 1 or (axes[-1][0] == 1 and axes[-1][1] >= MIN_CHANNELS_LAST):
        return None
    slowest, count = pixels, _ = axes[0]
    for (outer, _), (step, n) in itertools.pairwise(axes):
        if outer == pixels == step * n:
            pixels = step
    layout = out.buffer.layout  # a slice has fewer channels than its symbol
    count = max(count, dict(zip(layout.strides, layout.shape, strict=True)).get(slowest, 1))
    return slowest * count // pixels, pixels


def _sets_by_pixels(problem: Normalize, images: int, channels: int, pixels: int) -> Sets | None:
    """The same sets once the channels are last, if each is one pixel's channels, or a group of whole planes."""
    sets = problem.sets
    if sets.images != images or sets.column_step:
        return None
    if sets.interleaved:
        is_by_pixel = (sets.rows, sets.groups, sets.width, sets.group_step) == (channels, pixels, 1, 0)
        return Sets(images * pixels, 1, 1, channels, column_step=sets.row_step) if is_by_pixel else None
    members, rest = divmod(channels, sets.groups)
    if rest or sets.rows not in (1, members) or problem.method != "standard":
        return None
    return Sets(images, sets.groups, pixels, members, True, group_step=members, column_step=1)


class _Mover:
    """Rewrites the nodes in order.

    A convolution stores its result channels-last, and so do the maps, poolings, normalisations and paddings that
    read such a result. Before a node that can't read that layout, a transpose restores the original one.
    """

    def __init__(self, graph: Graph) -> None:
        self._editor = editor = Editor(graph)
        self._moves: dict[Symbol, _Move] = {}
        # The channels of the new symbols, and of those that had them last anyway.
        self._by_pixels: dict[Symbol, int] = {}
        self._restored: set[Symbol] = set()
        self._movable: set[Symbol] = set()  # those on the way to a convolution
        for node in reversed(graph.nodes):
            if isinstance(node.problem, Convolution) or self._movable.intersection(node.writes):
                self._movable.update(node.reads)
        self._movable -= editor.visible | editor.changing
        self.nodes: list[Node] = []

    def add(self, node: Node) -> None:
        if isinstance(node.problem, Resample | Pick) and (resampled := self._resampled(node, node.problem)):
            return self.nodes.append(resampled)
        if type(node.problem) is Normalize and (normalized := self._normalized(node, node.problem)):
            return self.nodes.append(normalized)
        if type(node.problem) is Copy and node.inputs[0].buffer in self._moves:
            node = as_map(node)
        moved = reading(
            node, [self._followed(x) or self._moved_back(x) if type(x) is Strided else x for x in node.inputs]
        )
        if moved is None:
            moved = replace(node, inputs=list(map(self._moved_back, node.inputs)))
        if isinstance(moved.problem, Convolution):
            moved = self._convolved(moved, moved.problem)
        elif type(moved.problem) is Map:
            moved = self._mapped(moved, moved.problem)
        elif moved.rule is rearrange.constant_padding:
            moved = self._padded(moved)
        self.nodes.append(moved)

    def _followed(self, view: Strided) -> Strided | None:
        move = self._moves.get(view.buffer)
        return view if move is None else followed(view, *move)

    def _moved_back(self, tensor: Tensor) -> Tensor:
        """The same view, once its symbol holds the values."""
        if type(tensor) is Strided and tensor.buffer in self._moves and tensor.buffer not in self._restored:
            old, new = self._moves[tensor.buffer]
            self._restored.add(old.buffer)
            self.nodes.append(
                Node("transpose", old.buffer.device, rearrange.padded(operand_of(new)), [new], [old])
            )
        return tensor

    def _moved_result(self, node: Node, channels: int, pixels: int) -> _Move | None:
        """Store the result channels-last, if all its writers can. Of those that write a part, only maps can."""
        symbol = node.out.buffer
        move = _new_move(symbol, channels, pixels) if symbol in self._movable else None
        writers = self._editor.writers[symbol]
        if len(writers) > 1 or not is_whole(node.out) or type(node.problem) is Map:
            is_first = len(writers) == 1 or min(writers, key=self._editor.order.__getitem__).out is node.out
            writers = writers if len(writers) > 1 else {node}
            if not (
                move and is_first and all(type(w.problem) is Map and followed(w.out, *move) for w in writers)
            ):
                return None
        if move:
            self._moves[symbol] = move
            self._by_pixels[move.new.buffer] = channels
        return move

    def _channel_axis(self, view: Tensor) -> int | None:
        """Of a view of images that are stored with their channels last."""
        if type(view) is not Strided or 1 not in steps(view):
            return None
        return steps(view).index(1) if view.buffer in self._by_pixels else None

    def _convolved(self, node: Node, problem: Convolution) -> Node:
        if problem.plane == 1 < problem.pixels:
            self._by_pixels[node.out.buffer] = problem.filters
        move = self._moved_result(node, problem.filters, problem.plane)
        if move is None:
            return node
        y = contiguous(problem.y.shape, problem.y.dtype)
        return replace(node, problem=replace(problem, result=y, y=y), outs=[move.new.viewed(y, 0)])

    def _mapped(self, node: Node, problem: Map) -> Node:
        x = next((x for x in node.inputs if self._channel_axis(x) is not None), None)
        if (
            node.out.buffer not in self._moves
            and x
            and (planes := _planes(node.out, x, self._by_pixels[x.buffer]))
        ):
            self._moved_result(node, *planes)
        return mapping(node, problem.expression, node.inputs, self._followed(node.out) or node.out)

    def _resampled(self, node: Node, problem: Resample | Pick) -> Node | None:
        """A channels-first pooling or resizing, redone on the channels-last copy of its input.

        Its problem counts each channel of each image as an image of its own, with one channel.
        """
        x, out, move = node.inputs[0], node.out, self._moves.get(node.inputs[0].buffer)
        if problem.channels > 1 or not x.size or (move is None and (x.size > problem.images or x.ndim < 3)):
            return None
        channels = move.old.shape[1] if move and is_whole(x) else x.shape[min(1, x.ndim - 1)]
        (images, rest), pixels = divmod(problem.images, channels), out.size // problem.images
        if rest:
            return None
        planes = self._followed(
            x.viewed(contiguous((images, channels, x.size // problem.images), x.dtype), x.offset)
        )
        if planes is None or (gap := gap_of(x := planes.transpose((0, 2, 1)), problem)) is None:
            return None
        if pixels > 1:
            if not (result := self._moved_result(node, channels, pixels)):
                return None
            out = result.stored
        problem = replace(problem, result=operand_of(out), images=images, channels=channels, x_gap=gap)
        return replace(node, problem=problem, inputs=[x], outs=[out])

    def _normalized(self, node: Node, problem: Normalize) -> Node | None:
        """A channels-first normalisation, redone on the channels-last copy of its input."""
        x, *others = node.inputs
        move = self._moves.get(x.buffer)
        if move is None or not is_whole(x) or not (sets := _sets_by_pixels(problem, *move.old.shape)):
            return None
        channels, pixels = move.old.shape[1:]
        by_group = any(row.size < channels for row in others)  # the scale and the bias must go by channel
        if by_group and not all(map(is_known, others)):
            return None
        if not (result := self._moved_result(node, channels, pixels)):
            return None
        if by_group:
            others = [new_constant(node.device, constant_values(row).repeat(sets.width)) for row in others]
        problem = replace(problem, result=operand_of(result.stored), sets=sets)
        inputs = [move.stored, *map(self._moved_back, others)]
        return replace(node, problem=problem, inputs=inputs, outs=[result.stored])

    def _padded(self, node: Node) -> Node:
        axis, (padding, fill) = self._channel_axis(node.inputs[0]), node.options
        if axis is None or not (
            move := self._moved_result(node, node.out.shape[axis], steps(node.out)[axis])
        ):
            return node
        order = [*(a for a in range(node.out.ndim) if a != axis), axis]
        x, options = node.inputs[0].transpose(order), (tuple(padding[a] for a in order), fill)
        problem = rearrange.constant_padding([operand_of(x)], *options)
        return replace(
            node, problem=problem, inputs=[x], outs=[move.new.viewed(problem.result, 0)], options=options
        )


def move_channels_last(graph: Graph) -> None:
    mover = _Mover(graph)
    for node in graph.nodes:
        mover.add(node)
    graph.nodes = mover.nodes
