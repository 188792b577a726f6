"""Rewrites of maps: trivial layers become maps, chains become one kernel, and copies that nobody needs go."""

from collections.abc import Sequence

from nnops._base.dtypes import widened
from nnops._base.tensor import Strided, operand_of, same_elements
from nnops._core.convolution.problem import Convolution
from nnops._core.expression import Expr, placeholder
from nnops._core.map.powers import exponent_inputs, with_known_exponents
from nnops._core.map.problem import Map
from nnops._lowering.formulas import computing, formula_of, substituted
from nnops._lowering.graph import Editor, Node, constant_values, is_copy, is_known, joined_names, mapping
from nnops._lowering.views import followed, reading, repeats_elements, steps

_MAX_TERMS = 160  # of an expression as a tree, which doubles with each value that is used twice


def is_small(expression: Expr) -> bool:
    return expression.fold(lambda node, sizes: 1 + sum(sizes)) <= _MAX_TERMS


def expand_powers(editor: Editor, node: Node) -> bool:
    """``x ** 2`` and its kin become products and roots, and no longer read their exponent."""
    if type(problem := node.problem) is not Map:
        return False
    known = {}
    for position in exponent_inputs(problem.expression):
        x = node.inputs[position]
        if type(x) is not Strided:
            known[position] = x
        elif is_known(x) and not any(steps(x)):
            known[position] = constant_values(x[(*[0] * x.ndim, ...)])[()]
    if known and (expression := with_known_exponents(problem.expression, known)) != problem.expression:
        read = sorted(term.position for term in expression.nodes() if term.op == "input")
        terms = [placeholder(read.index(i) if i in read else 0, x.dtype) for i, x in enumerate(node.inputs)]
        editor.become(node, mapping(node, expression.of(*terms), [node.inputs[i] for i in read], node.out))
    return False


def _inlined(node: Node, source: Node) -> Node | None:
    """The map, computing for itself what it read of another's result, if that computes no element twice."""
    views = [x for x in node.inputs if type(x) is Strided and x.buffer is source.out.buffer]
    outer, inner = formula_of(node), formula_of(source)
    if not (outer and inner) or any(repeats_elements(x) or not same_elements(x, views[0]) for x in views):
        return None
    formula = substituted(outer, source.out, inner)
    if formula is None or (fused := computing(node, formula)) is None:
        return None
    fused.operator = joined_names(source, node)
    return fused


def fuse_maps(editor: Editor, node: Node) -> bool:
    for view in node.inputs if type(node.problem) is Map else ():
        source = editor.private_source(view)
        if source and type(source.problem) is Map and (fused := _inlined(node, source)):
            editor.become(node, fused, source)
            return True
    return False


def _are_dense(views: Sequence[Strided]) -> bool:
    return all(operand_of(view).is_contiguous for view in views)


def skip_copies(editor: Editor, node: Node) -> bool:
    """Have a copy's readers read its input. That cancels changes of layout which undo each other."""
    if not is_copy(node) or editor.source(node.out) is not node:
        return False
    original, symbol, changes = node.inputs[0], node.out.buffer, {}
    for reader in editor.readers[symbol]:
        places = [i for i, x in enumerate(reader.inputs) if type(x) is Strided and x.buffer is symbol]
        views = {i: view for i in places if (view := followed(reader.inputs[i], node.out, original))}
        is_worth_it = len(editor.readers[symbol]) == 1 or _are_dense(list(views.values()))
        if len(views) < len(places) or not is_worth_it:
            return False
        changes[reader] = reading(reader, [views.get(i, x) for i, x in enumerate(reader.inputs)])
    if editor.change_all(changes):
        editor.remove(node)
    return False


def make_map(editor: Editor, node: Node) -> bool:
    """A depthwise layer with one tap is a scale and a shift, which its neighbours can take over."""
    problem = node.problem
    if type(problem) is not Convolution or not problem.is_pointwise or problem.quants is not None:
        return False
    (x, w, *bias), y, dtype = node.inputs, node.out.viewed(problem.y, node.out.offset), problem.result.dtype
    is_per_channel = problem.groups == problem.filters and x.shape == y.shape
    if not is_per_channel or problem.algorithm != "auto" or dtype.kind != "f":
        return False
    rows = [w.viewed(problem.w.split(problem.filters), w.offset), *bias]
    inputs = [x, *(row.viewed(operand_of(row).broadcast(y.shape), row.offset) for row in rows)]
    value, gain, *shift = (
        placeholder(i, a.dtype).astype(dtype).astype(widened(dtype)) for i, a in enumerate(inputs)
    )
    expression = problem.epilogue.expression(widened(dtype)).of(sum(shift, value * gain)).astype(dtype)
    editor.become(node, mapping(node, expression, inputs, y))
    return False
