"""What a map, a stencil or a reduction computes at each index, in a form in which one can be put into another."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any, NamedTuple

from nnops._base.operand import Shape
from nnops._base.tensor import Strided, operand_of
from nnops._core.expression import Expr, placeholder
from nnops._core.map.problem import Map, operation_count
from nnops._core.map.stencil import Stencil
from nnops._core.reduce.problem import Reduce
from nnops._core.walk import Guard, Stream
from nnops._lowering.graph import Node, mapping
from nnops._lowering.patches import Patchwork, Span, as_tap, composed, whole
from nnops._lowering.views import steps
from nnops._runtime.devices import CPU

# Of one kernel: more would take long to compile, and pass the number of arguments that it can have.
_MAX_OPERANDS, _MAX_GUARDS, _MAX_OPERATIONS = 22, 16, 400


class Formula(NamedTuple):
    shape: Shape
    expression: Expr
    operands: tuple[Patchwork, ...]

    @property
    def views(self) -> list[Strided]:
        return [patch.value for operand in self.operands for patch in operand if type(patch.value) is Strided]


def formula_of(node: Node) -> Formula | None:
    """Of a map, or of a reduction's terms."""
    problem = node.problem
    if type(problem) is Map:
        shape, expression = node.out.shape, problem.expression
    elif type(problem) is Reduce and problem.x.size:
        shape, expression = problem.x.shape, problem.term or placeholder(0, problem.x.dtype)
    else:
        return None
    return Formula(shape, expression, tuple(whole(shape, x) for x in node.inputs))


def _identity(value: Strided | Any) -> Hashable:
    if type(value) is Strided:
        return value.buffer, value.dtype, value.offset, steps(value)
    return value.dtype, value.tobytes()


def substituted(reader: Formula, out: Strided, source: Formula) -> Formula | None:
    """`reader`, computing for itself what it read of `out`, which is the result of `source`."""
    operands: dict[Hashable, tuple[int, Patchwork]] = {}

    def term(operand: Patchwork) -> Expr:
        key = frozenset((patch.box, _identity(patch.value)) for patch in operand)
        return placeholder(operands.setdefault(key, (len(operands), operand))[0], operand[0].value.dtype)

    terms = []
    for operand in reader.operands:
        views = [patch.value for patch in operand if type(patch.value) is Strided]
        if not views or views[0].buffer is not out.buffer:
            terms.append(term(operand))
            continue
        # Padding stands for the source's result, and not for its operands.
        if views[0].dtype != out.dtype or (len(views) < len(operand) and source.expression.op != "input"):
            return None
        inner = []
        for held in source.operands:
            is_immediate = len(held) == 1 and type(held[0].value) is not Strided
            is_same_everywhere = is_immediate and len(views) == len(operand)
            new = whole(reader.shape, held[0].value) if is_same_everywhere else composed(operand, out, held)
            if not new:
                return None
            inner.append(term(new))
        terms.append(source.expression.of(*inner))
    expression = reader.expression.of(*terms)
    if len(operands) > _MAX_OPERANDS or operation_count(expression) > _MAX_OPERATIONS:
        return None
    return Formula(reader.shape, expression, tuple(operand for _, operand in operands.values()))


def computing(node: Node, formula: Formula) -> Node | None:
    """The map, stencil or reduction with another formula, if its device has a kernel for that."""
    shape, expression, operands = formula
    spans: dict[Span, int] = {}
    found = [tap for i, operand in enumerate(operands) if (tap := as_tap(operand, shape, i, spans))]
    has_taps = len(found) == len(operands) and len(spans) <= _MAX_GUARDS
    if not has_taps or not node.device._backend.can_fuse(expression):
        return None
    inputs, taps = [x for x, _ in found], tuple(tap for _, tap in found)
    if spans:
        guards = tuple(
            Guard(Stream(tuple(int(other == axis) for other in range(len(shape))), -span.start), len(span))
            for axis, span in spans
        )
        stencil = Stencil(operand_of(node.out), tuple(map(operand_of, inputs)), expression, taps, guards)
        return None if type(node.problem) is Reduce else replace(node, problem=stencil, inputs=inputs)

    layouts = [operand_of(x)._replace(shape=shape, strides=tap.stream.steps) for x, tap in found]
    inputs = [
        x.viewed(layout, x.offset + tap.stream.start) if type(x) is Strided else x
        for (x, tap), layout in zip(found, layouts, strict=True)
    ]
    if type(node.problem) is not Reduce:
        return mapping(node, expression, inputs, node.out)
    reduction = replace(node.problem, x=layouts[0], others=tuple(layouts[1:]), term=expression)
    is_left_to_numpy = node.device is CPU and reduction.expression.dtype.kind == "c"
    return None if is_left_to_numpy else replace(node, problem=reduction, inputs=inputs)
