"""Removes the copies that only rearrange channels or pixels around a layer: shuffles, splits, rolls and windows.

A layer can take its channels in any order, once its weights are in that order too. So it reads them where they were
before the copies: as a view if that is one run, or else through a `Regrouping`, which becomes its prologue.
"""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from nnops._base.dtypes import int32
from nnops._base.operand import Operand, contiguous
from nnops._base.tensor import HostArray, Strided, Symbol, new_placeholder, operand_of
from nnops._core.channels import pixel_step
from nnops._core.convolution.problem import MIN_CHANNELS_LAST, Convolution
from nnops._core.convolution.prologue import WithRegrouping
from nnops._core.convolution.regrouping import MAX_RUNS, Regrouping
from nnops._core.window import UNIT
from nnops._lowering.concatenations import are_disjoint
from nnops._lowering.copies import as_map
from nnops._lowering.graph import Editor, Graph, Node, is_copy, joined_names, new_constant
from nnops._lowering.prologues import takes_prologue
from nnops._lowering.provenance import Provenance, provenance_of
from nnops._lowering.views import is_alike, reading, repeats_elements
from nnops._lowering.weights import bias_rows, convolution_of, with_bias
from nnops._runtime.choice import can_solve
from nnops._runtime.devices import CPU

# How much the copies must have moved, in images, to be worth a prologue, and to be worth one pass in their place.
_WORTH_A_PROLOGUE, _WORTH_A_PASS = 0.5, 1.5


def _is_layer_on(node: Node, symbol: Symbol) -> bool:
    """Whether it is a layer of floats, with constant weights and enough channels, that reads the symbol only as x."""
    problem = node.problem
    if type(problem) is not Convolution or not problem.keeps_weights or problem.quants:
        return False
    x = node.inputs[0]
    is_plain = x.dtype == symbol.layout.dtype and x.dtype.kind == "f" and x.size > 0 and node.out.size > 0
    return (
        is_plain and x.shape[-1] >= MIN_CHANNELS_LAST and x.buffer is symbol and node.reads.count(symbol) == 1
    )


def _reordered(editor: Editor, node: Node, order: HostArray) -> dict[Node, Node] | None:
    """The layers that change if this one gets its channels in that order. A depthwise one passes it on."""
    problem, symbol = convolution_of(node), node.out.buffer
    if repeats_elements(node.inputs[1]):
        return None
    # It has an order already if it has taken over the copies after a depthwise layer.
    total = order if node.channel_order is None else node.channel_order[order]
    changes = {node: replace(node, channel_order=total)}
    if problem.groups == 1:
        return changes
    is_depthwise = problem.groups == problem.filters == len(order) and not problem.has_residual
    if not is_depthwise or editor.source(node.out) is not node or (bias := bias_rows(node)) is None:
        return None
    changes[node] = with_bias(changes[node], new_constant(node.device, bias[:, order]))
    for reader in editor.readers[symbol]:
        is_next = _is_layer_on(reader, symbol) and is_alike(reader.inputs[0], Strided(None, problem.y))
        if not is_next or (further := _reordered(editor, reader, order)) is None:
            return None
        changes |= further
    return changes


def _regrouping(runs: Sequence[Strided], rows: HostArray | None, copies: Sequence[Node]) -> Node:
    """It goes by the names of the copies that it stands for."""
    device, pixels = runs[0].buffer.device, runs[0].shape[0] if rows is None else len(rows)
    result = contiguous((pixels, sum(run.shape[1] for run in runs)), runs[0].dtype)
    problem = Regrouping(result, tuple(map(operand_of, runs)), rows is not None)
    inputs = [*runs] if rows is None else [*runs, new_constant(device, rows.astype(int32))]
    origins = tuple(dict.fromkeys(name for copy in copies for name in copy.origins))
    return Node(
        joined_names(*copies), device, problem, inputs, [new_placeholder(device, result)], origins=origins
    )


def _as_input(layer: Node, pixels: Strided) -> Node:
    """The layer, on a view of (pixels, channels)."""
    x = pixels.viewed(operand_of(pixels).split(*layer.inputs[0].shape), pixels.offset)
    new = reading(layer, [x, *layer.inputs[1:]])
    assert new is not None
    return new


def _is_prologue_of(regrouping: Node, layer: Node) -> bool:
    assert type(regrouping.problem) is Regrouping
    problem = convolution_of(layer)
    return takes_prologue(layer.device, WithRegrouping(problem.result, problem, regrouping.problem))


class _Regrouper:
    """Goes from the last symbol that copies write to the first. They go if all its readers can do without them."""

    def __init__(self, graph: Graph, copies: Sequence[Node]) -> None:
        self.editor, self._assembled = Editor(graph), graph.assembled
        self._direct: set[Node] = set()  # regroupings that read nothing which a copy wrote
        by_symbol: dict[Symbol, list[Node]] = defaultdict(list)
        for copy in reversed(copies):
            by_symbol[copy.out.buffer].insert(0, copy)
        self.copies = {symbol: own for symbol, own in by_symbol.items() if self._can_look_behind(symbol, own)}

    def _can_look_behind(self, symbol: Symbol, copies: Sequence[Node]) -> bool:
        """Whether what they read stays as it is, and so does what they write."""
        editor, views = self.editor, [view for copy in copies for view in (copy.out, *copy.inputs)]
        outs = [out for node in editor.writers[symbol] for out in node.outs if out.buffer is symbol]
        return (
            symbol not in editor.visible
            and all(view.size and view.dtype == view.buffer.layout.dtype for view in views)
            and editor.changing.isdisjoint(view.buffer for view in views)
            and len(outs) <= MAX_RUNS
            # A roll's quadrants are told apart only in pairs.
            and (are_disjoint(outs) or all(map(are_disjoint, itertools.combinations(outs, 2))))
        )

    def dissolve(self, symbol: Symbol) -> None:
        readers = self.editor.in_order(self.editor.readers[symbol] - self._direct)
        if all(_is_layer_on(reader, symbol) for reader in readers) and self._bypass_copies(readers):
            for copy in self.copies.pop(symbol):
                self.editor.remove(copy)
        else:
            self._move_before_layer(symbol)

    def _bypass_copies(self, readers: Sequence[Node]) -> bool:
        """Have all these layers read their inputs where those came from, or else none."""
        by_view: dict[Hashable, list[Node]] = defaultdict(list)
        for layer in readers:
            by_view[operand_of(layer.inputs[0]), layer.inputs[0].offset].append(layer)
        edits = []
        for layers in by_view.values():
            if (found := provenance_of(layers[0].inputs[0], self.copies)) is None:
                return False
            if found.moved:
                if (edit := self._edit(layers, found)) is None:
                    return False
                edits.append((layers[0], *edit))
        for first, regrouping, changes in edits:
            if regrouping:
                self.editor.insert(regrouping, before=first)
                self._direct.add(regrouping)
            self.editor.change_all(changes)
        return True

    def _edit(self, layers: Sequence[Node], found: Provenance) -> tuple[Node | None, dict[Node, Node]] | None:
        """Any regrouping that these layers need for their one input, and the layers that change."""
        changes, is_in_order = {layer: layer for layer in layers}, (np.diff(found.order) > 0).all()
        for layer in () if is_in_order else layers:
            if (reordered := _reordered(self.editor, layer, found.order)) is None:
                return None
            changes |= reordered
        regrouping, pixels = None, found.runs[0]
        if len(found.runs) > 1 or found.rows is not None:
            regrouping = _regrouping(found.runs, found.rows, found.copies)
            pixels = regrouping.out
            if not can_solve(regrouping.device, regrouping.problem):
                return None
        changes |= {layer: _as_input(changes[layer], pixels) for layer in layers}
        if regrouping:
            is_prologue = len(layers) == 1 and _is_prologue_of(regrouping, changes[layers[0]])
            if found.moved < pixels.size * (_WORTH_A_PROLOGUE if is_prologue else _WORTH_A_PASS):
                return None
        return regrouping, changes

    def _move_before_layer(self, symbol: Symbol) -> None:
        """If the copies only reorder the pixels of a pointwise layer's result, it reads its input in that order.

        It can then take over what follows, such as a residual.
        """
        editor, copies, root = self.editor, self.copies[symbol], symbol
        while root in self.copies and root not in self._assembled:
            root = self.copies[root][0].inputs[0].buffer
        node = editor.source(Strided(root, root.layout))
        if not node or not node.reads or not _is_layer_on(node, node.reads[0]):
            return
        layer, x = convolution_of(node), node.inputs[0]
        pixels, rest = divmod(symbol.layout.size, layer.filters)
        is_plain = layer.is_pointwise and layer.y.is_contiguous and not layer.has_residual and not layer.is_3d
        is_cheap = pixels <= layer.pixels and x.shape[-1] * _WORTH_A_PROLOGUE <= layer.filters
        if rest or not (is_plain and is_cheap) or not (step := pixel_step(layer.x)):
            return
        y = contiguous((pixels, 1, 1, layer.filters), symbol.layout.dtype)
        found = provenance_of(Strided(symbol, y), self.copies)
        if found is None or found.rows is None or (np.diff(found.order) < 0).any():
            return
        (run, *others), passed = found.runs, set(found.copies)
        rows, columns = np.divmod(run.offset + found.rows * operand_of(run).strides[0], layer.filters)
        is_private = all(editor.readers[copy.inputs[0].buffer] <= passed for copy in passed)
        if others or run.buffer is not root or columns.any() or not is_private:
            return

        channels = x.shape[-1]
        given = x.viewed(Operand((layer.pixels, channels), x.dtype, (step, 1)), x.offset)
        regrouping = _regrouping([given], rows, found.copies)
        x = regrouping.out.viewed(contiguous((pixels, 1, 1, channels), x.dtype), 0)
        layer = replace(layer, result=symbol.layout, x=operand_of(x), y=y, rows=UNIT, columns=UNIT)
        moved = replace(
            node, problem=layer, inputs=[x, *node.inputs[1:]], outs=[Strided(symbol, symbol.layout)]
        )
        # A device takes no prologue, but there too one pass before the layer beats those after it.
        is_one_pass = node.device is not CPU and channels <= layer.filters
        if is_one_pass or _is_prologue_of(regrouping, moved):
            editor.insert(regrouping, before=node)
            editor.become(copies[-1], moved, node, *copies[:-1])
            del self.copies[symbol]


def regroup_at_layers(graph: Graph) -> bool:
    """Answers whether anything has changed."""
    copies = [node for node in graph.nodes if is_copy(as_map(node))]
    if not copies or not any(type(n.problem) is Convolution for n in graph.nodes):
        return False
    regrouper = _Regrouper(graph, copies)
    for symbol in list(regrouper.copies):
        regrouper.dissolve(symbol)
    graph.nodes = regrouper.editor.in_order(regrouper.editor.order)
    return regrouper.editor.has_edited
