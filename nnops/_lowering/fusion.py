"""Fuses array code: maps into the reductions that read them, rolls and pads into stencils, and cheap shared values.

It goes from the last value to the first, so that a value's readers have their final form when its turn comes. If they
can all compute it for themselves, and an estimate says that this is quicker than storing it, it is never stored.
"""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from functools import reduce

from nnops._base.tensor import Strided, Symbol, operand_of
from nnops._core.expression import placeholder
from nnops._core.map.effort import effort
from nnops._core.map.problem import Map
from nnops._core.map.stencil import Stencil
from nnops._core.reduce.problem import Reduce
from nnops._core.walk import Stream, footprint
from nnops._lowering.formulas import Formula, computing, formula_of, substituted
from nnops._lowering.graph import Editor, Graph, Node, is_whole, joined_names, mapping
from nnops._lowering.patches import patchwork_of
from nnops._lowering.views import is_alike, repeats_elements, steps

# Costs are in operations on one float32.
_BYTE_COST = 3  # of a byte that is read from memory, or written to it
_TRANSPOSING_COST = 24  # for each index, if the operands lie in different orders
_MAX_UNROLLED = 4


def unroll_reduction(editor: Editor, node: Node) -> bool:
    """A reduction of a few terms, such as a point's coordinates, becomes a map of slices, which can fuse further."""
    problem = node.problem
    if type(problem) is not Reduce or problem.finds_position or problem.term is not None:
        return False
    if not 0 < problem.terms <= _MAX_UNROLLED or not node.out.size:
        return False
    (x,), dtype = node.inputs, problem.result.dtype
    choices = [range(n) if axis in problem.axes else [slice(None)] for axis, n in enumerate(x.shape)]
    slices = [x[(*key, ...)] for key in itertools.product(*choices)]
    terms = [placeholder(i, x.dtype).astype(dtype) for i in range(len(slices))]
    expression = reduce(problem.combine(dtype).of, terms)
    if node.device._backend.can_fuse(expression):
        out = node.out.viewed(operand_of(node.out).split(*slices[0].shape), node.out.offset)
        editor.become(node, mapping(node, expression, slices, out))
    return False


def _cost(formula: Formula, out: Strided | None) -> float:
    """`out` is its result, unless that is reduced."""
    shape, expression, operands = formula
    read: Counter[Symbol] = Counter()
    for view in formula.views:
        read[view.buffer] += footprint(view.shape, Stream(steps(view))) * view.dtype.itemsize
    traffic = sum(min(nbytes, symbol.layout.nbytes) for symbol, nbytes in read.items())

    loads = sum(len(operand) > 1 or type(operand[0].value) is Strided for operand in operands)
    work = (effort(expression) + loads) * max(node.dtype.itemsize for node in expression.nodes()) / 4
    large = [
        view for view in (*formula.views, out) if view and view.shape == shape and not repeats_elements(view)
    ]
    fastest = {
        min(((abs(s), a) for a, s in enumerate(steps(view)) if s), default=(0, 0))[1] for view in large
    }
    work += _TRANSPOSING_COST * (len(fastest) > 1)
    return math.prod(shape) * work + _BYTE_COST * (traffic + (out.size * out.dtype.itemsize if out else 0))


def _mapped_result(node: Node) -> Strided | None:
    return None if type(node.problem) is Reduce else node.out


def _clobbers(out: Strided, formula: Formula) -> bool:
    """Whether writing `out` could change an element that is still to be read."""
    views = (view for view in formula.views if view.buffer is out.buffer)
    return any(
        (view.offset, view.dtype) != (out.offset, out.dtype) or not is_alike(view, out) for view in views
    )


class _Fusion:
    def __init__(self, graph: Graph) -> None:
        self.editor = Editor(graph)
        self._formulas: dict[Node, Formula] = {}  # of the nodes that have changed

    def _formula(self, node: Node) -> Formula | None:
        return self._formulas.get(node) or formula_of(node)

    def _source(self, writers: Sequence[Node]) -> tuple[Strided, Formula] | None:
        """All of the symbol that they write, and its formula."""
        first = writers[0]
        if len(writers) == 1 and type(first.problem) in (Map, Stencil):
            formula = self._formula(first)
            return (first.out, formula) if formula and is_whole(first.out) else None
        if (found := patchwork_of(writers)) is None:
            return None
        out, patchwork = found
        return out, Formula(out.shape, placeholder(0, out.dtype), (patchwork,))

    def _can_wait(self, writers: Sequence[Node], reader: Node) -> bool:
        """Whether they would give the same if they ran just before the reader."""
        order = self.editor.order
        start, end = order[writers[0]], order[reader]
        changes = (node for symbol in writers[0].reads for node in self.editor.writers[symbol])
        return order[writers[-1]] < end and not any(start <= order[node] < end for node in changes)

    def try_to_inline(self, symbol: Symbol) -> None:
        editor = self.editor
        writers, readers = editor.in_order(editor.writers[symbol]), editor.in_order(editor.readers[symbol])
        before = [formula for reader in readers if (formula := self._formula(reader))]
        if symbol in editor.visible or not before or len(before) < len(readers):
            return
        can_wait = all(self._can_wait(writers, reader) for reader in readers)
        if not can_wait or not (found := self._source(writers)):
            return
        out, source = found
        after, fused = [], []
        for reader, formula in zip(readers, before, strict=True):
            new = substituted(formula, out, source)
            if new is None or _clobbers(reader.out, new) or (node := computing(reader, new)) is None:
                return
            after.append(new)
            fused.append(node)

        uses = [view for formula in before for view in formula.views if view.buffer is symbol]
        if sum(view.size for view in uses) > out.size:  # so some of it would be computed again
            results = list(map(_mapped_result, readers))
            if sum(map(_cost, after, results)) > _cost(source, out) + sum(map(_cost, before, results)):
                return
        for reader, formula, node in zip(readers, after, fused, strict=True):
            node.operator = joined_names(writers[0], reader)
            editor.become(reader, node, *(writers if reader is readers[-1] else ()))
            self._formulas[reader] = formula


def fuse_array_code(graph: Graph) -> None:
    fusion = _Fusion(graph)
    before = math.inf
    while len(graph.nodes) < before:  # a reader that had too many operands may have fewer by the end
        before = len(graph.nodes)
        for symbol in dict.fromkeys(node.out.buffer for node in reversed(graph.nodes) if len(node.outs) == 1):
            fusion.try_to_inline(symbol)
        graph.nodes = list(fusion.editor.order)
