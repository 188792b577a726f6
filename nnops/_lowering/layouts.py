"""Stores channels-first images with their channels last, where convolutions can read and write them fastest."""

import math
from dataclasses import replace
from typing import NamedTuple

from nnops._base.operand import contiguous
from nnops._base.tensor import Strided, Symbol, Tensor, new_placeholder, operand_of
from nnops._core.convolution.problem import MIN_CHANNELS_LAST, Convolution
from nnops._core.copy import problem as rearrange
from nnops._core.map.problem import Map
from nnops._core.resample.picking import Pick
from nnops._core.resample.problem import Resample
from nnops._lowering.graph import Editor, Graph, Node, is_whole, mapping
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


class _Mover:
    """Rewrites the nodes in order.

    A convolution stores its result channels-last, and so do the maps, poolings and paddings that read such a result.
    Before a node that can't read that layout, a transpose restores the original one.
    """

    def __init__(self, graph: Graph) -> None:
        self._editor = editor = Editor(graph)
        self._moves: dict[Symbol, _Move] = {}
        self._by_pixels: set[Symbol] = set()  # the new symbols, and those that had their channels last anyway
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

    def _started(self, node: Node, channels: int, pixels: int) -> _Move | None:
        """Store the result channels-last, if all its writers can. Of those that write a part, only maps can."""
        symbol = node.out.buffer
        move = _new_move(symbol, channels, pixels) if symbol in self._movable else None
        writers = self._editor.writers[symbol]
        if len(writers) > 1 or not is_whole(node.out) or type(node.problem) is Map:
            is_first = min(writers, key=self._editor.order.__getitem__).out is node.out
            if not (
                move and is_first and all(type(w.problem) is Map and followed(w.out, *move) for w in writers)
            ):
                return None
        if move:
            self._moves[symbol] = move
            self._by_pixels.add(move.new.buffer)
        return move

    def _channel_axis(self, view: Tensor) -> int | None:
        """Of a view of images that are stored with their channels last."""
        if type(view) is not Strided or 1 not in steps(view):
            return None
        return steps(view).index(1) if view.buffer in self._by_pixels else None

    def _convolved(self, node: Node, problem: Convolution) -> Node:
        if problem.plane == 1 < problem.pixels:
            self._by_pixels.add(node.out.buffer)
        move = self._started(node, problem.filters, problem.plane)
        if move is None:
            return node
        y = contiguous(problem.y.shape, problem.y.dtype)
        return replace(node, problem=replace(problem, result=y, y=y), outs=[move.new.viewed(y, 0)])

    def _mapped(self, node: Node, problem: Map) -> Node:
        symbol = node.out.buffer
        axis = next((a for x in node.inputs if (a := self._channel_axis(x)) is not None), None)
        if symbol not in self._moves and axis is not None and (pixels := steps(node.out)[axis]) > 0:
            # A slice has fewer channels than its symbol.
            sizes = dict(zip(symbol.layout.strides, symbol.layout.shape, strict=True))
            self._started(node, max(sizes.get(pixels, 1), node.out.shape[axis]), pixels)
        return mapping(node, problem.expression, node.inputs, self._followed(node.out) or node.out)

    def _resampled(self, node: Node, problem: Resample | Pick) -> Node | None:
        """A channels-first pooling or resizing, redone on the channels-last copy of its input.

        Its problem counts each channel of each image as an image of its own, with one channel.
        """
        x, move = node.inputs[0], self._moves.get(node.inputs[0].buffer)
        if (
            move is None
            or not is_whole(x)
            or (problem.images, problem.channels) != (math.prod(move.old.shape[:2]), 1)
        ):
            return None
        (images, channels, _), pixels = move.old.shape, node.out.size // problem.images
        out = node.out
        if pixels > 1:
            if not (result := self._started(node, channels, pixels)):
                return None
            out = result.stored
        problem = replace(problem, result=operand_of(out), images=images, channels=channels)
        return replace(node, problem=problem, inputs=[move.stored], outs=[out])

    def _padded(self, node: Node) -> Node:
        axis, (padding, fill) = self._channel_axis(node.inputs[0]), node.options
        if axis is None or not (move := self._started(node, node.out.shape[axis], steps(node.out)[axis])):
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
