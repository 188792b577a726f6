"""Lets a pooling of small windows take over the map before it, as in DenseNet's transitions."""

import itertools
import math
import operator
from functools import reduce

from nnops._base.operand import Operand, contiguous
from nnops._core.expression import constant, placeholder
from nnops._core.map.problem import Map
from nnops._core.resample.pooling import Sliding
from nnops._core.resample.problem import Resample, Shares, Span
from nnops._lowering.graph import Editor, Node, is_whole, mapping

_MAX_TAPS = 4
_MIN_CHANNELS = 8  # with fewer, the slices have no runs to fill a vector


def _is_tiling(span: Span) -> bool:
    """Whether its windows are alike and lie side by side, so that no input is read twice."""
    is_flush = type(span) is Shares or (
        type(span) is Sliding and (span.stride, span.step) == (span.window, 1)
    )
    return is_flush and span.is_even


def unroll_pooling(editor: Editor, node: Node) -> bool:
    """It becomes a map of one slice for each tap, into which the map before it then fuses."""
    problem = node.problem
    if type(problem) is not Resample or problem.x_gap or not all(map(_is_tiling, problem.spans)):
        return False
    (x,), formula, window = node.inputs, problem.formula, [span.longest for span in problem.spans]
    source, taps = editor.private_source(x), math.prod(window)
    is_small = node.out.size and 1 < taps <= _MAX_TAPS
    if not (source and type(source.problem) is Map and is_whole(x) and is_small):
        return False
    if not x.dtype.kind == node.out.dtype.kind == "f" or formula.weight_sum or any(formula.parameters):
        return False

    dtype, channels = formula.term.dtype, problem.channels
    terms = [formula.term.of(placeholder(i, x.dtype)) for i in range(taps)]
    expression = formula.finish.of(reduce(formula.combine().of, terms), constant(taps, dtype))
    can_fuse = node.device._backend.can_fuse
    if channels < _MIN_CHANNELS or not (can_fuse(expression) and can_fuse(source.problem.expression)):
        return False

    shape = problem.images, *(span.out for span in problem.spans), channels
    given = problem.images, *(span.size for span in problem.spans), channels
    image, *steps, _ = contiguous(given, x.dtype).strides
    layout = Operand(shape, x.dtype, (image, *map(operator.mul, steps, window), 1))
    corners = itertools.product(*map(range, window))
    slices = [x.viewed(layout, x.offset + sum(map(operator.mul, steps, corner))) for corner in corners]
    result = contiguous((*shape[:-1], channels + problem.y_gap), node.out.dtype)._replace(shape=shape)
    editor.become(node, mapping(node, expression, slices, node.out.viewed(result, node.out.offset)))
    return False
