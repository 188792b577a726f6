"""Following a view's elements into other memory, and making a node read them there."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from nnops._base.operand import Operand, Shape, coalesce, memory_order
from nnops._base.tensor import Strided, operand_of
from nnops._core.attention.problem import Attention
from nnops._core.convolution.problem import Convolution
from nnops._core.copy.problem import Copy
from nnops._core.map.problem import Map
from nnops._core.reduce.problem import Reduce
from nnops._lowering.graph import Node, is_whole, mapping
from nnops._runtime.devices import CPU

_WIDEST_LOAD = 8  # elements


def steps(view: Strided) -> Shape:
    """The strides in elements, and zero where they don't matter."""
    itemsize = view.dtype.itemsize
    return tuple(
        [0 if n == 1 else stride // itemsize for n, stride in zip(view.shape, view.strides, strict=True)]
    )


def is_alike(a: Strided, b: Strided) -> bool:
    return a.shape == b.shape and steps(a) == steps(b)


def reads_in_order(view: Strided, out: Strided) -> bool:
    """Whether a map reads all of a symbol as `view`, forwards, and lays its result `out` out alike."""
    return is_whole(view) and is_alike(view, out) and min(steps(view), default=0) >= 0


def repeats_elements(view: Strided) -> bool:
    """Whether two indices might name one element."""
    reach = 0
    for step, n in sorted((abs(step), n) for step, n in zip(steps(view), view.shape, strict=True) if n > 1):
        if step <= reach:
            return True
        reach += step * (n - 1)
    return False


def followed(view: Strided, old: Strided, new: Strided) -> Strided | None:
    """The elements that `view` picks from `old`, as a view of `new`; or None if no strides can express that.

    `old` and `new` hold the same values in two layouts, and `old` covers its symbol. A position in `old` is a number
    in the mixed radix of its axes. If stepping through `view` never carries from one digit into the next, each digit
    maps to `new` on its own.
    """
    if view.dtype != old.dtype or not view.size:
        return None
    found = _followed(view.shape, steps(view), view.offset, old.shape, steps(old), steps(new))
    return found and new.viewed(Operand(view.shape, new.dtype, found[0]), new.offset + found[1])


@functools.lru_cache(1024)  # a network has few distinct shapes, and every rewrite asks again
def _followed(
    shape: Shape, strides: Shape, offset: int, whole: Shape, old_strides: Shape, new_strides: Shape
) -> tuple[Shape, int] | None:
    if min(old_strides, default=0) < 0:
        return None
    order = memory_order(old_strides)
    sizes, (units, targets) = coalesce(
        tuple(whole[a] for a in order),
        [tuple(layout[a] for a in order) for layout in (old_strides, new_strides)],
    )

    def digits(distance: int) -> list[int]:
        sign = -1 if distance < 0 else 1
        return [sign * (abs(distance) // unit % size) for unit, size in zip(units, sizes, strict=True)]

    def in_new(distance: int) -> int:
        return sum(digit * target for digit, target in zip(digits(distance), targets, strict=True))

    moves = [[(n - 1) * digit for digit in digits(step)] for n, step in zip(shape, strides, strict=True)]
    for size, start, *reaches in zip(sizes, digits(offset), *moves, strict=True):
        if start + sum(r for r in reaches if r < 0) < 0 or start + sum(r for r in reaches if r > 0) >= size:
            return None  # it carries from one run of `old` into the next
    # Kernels look at the stride of an axis of one channel too.
    found = tuple(1 if n == 1 else in_new(step) for n, step in zip(shape, strides, strict=True))
    return found, in_new(offset)


def _loads_as_well(new: Strided, old: Strided) -> bool:
    """Whether a view's rows are as fit for wide loads as another's."""
    alignments = [math.gcd(_WIDEST_LOAD, view.offset, *steps(view)[:-1]) for view in (new, old)]
    return steps(new)[-1:] == steps(old)[-1:] and alignments[0] >= alignments[1]


def reading(node: Node, inputs: Sequence[Strided | Any]) -> Node | None:
    """The node on other views of the same shapes, unless its kernel depends on their strides."""
    problem, inputs = node.problem, list(inputs)
    if type(problem) is Map:
        return mapping(node, problem.expression, inputs, node.out)
    pairs = enumerate(zip(inputs, node.inputs, strict=True))
    changed = [i for i, (new, old) in pairs if new is not old and not is_alike(new, old)]
    if not changed or node.plan is not None:
        return replace(node, inputs=inputs)
    if type(problem) is Attention and node.rule is not None and node.device is not CPU:
        if not all(_loads_as_well(inputs[i], node.inputs[i]) for i in changed):
            return None
        attention = node.rule(list(map(operand_of, inputs)), *node.options).into(operand_of(node.out))
        return None if attention is None else replace(node, problem=attention, inputs=inputs)
    if changed != [0]:
        return None
    x = operand_of(inputs[0])
    if isinstance(problem, Convolution | Reduce):
        return replace(node, problem=replace(problem, x=x), inputs=inputs)
    if type(problem) is Copy and node.rule is not None:
        return replace(node, problem=node.rule([x], *node.options), inputs=inputs)
    return None
