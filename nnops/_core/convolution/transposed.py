"""Transposed convolution: its rule, and its split into ordinary convolutions, each for one or more phases.

Input ``i`` and tap ``k`` add to output ``i * stride + k * dilation - before``. The outputs that lie a stride
apart form a phase. They share a few of the taps, and are an ordinary convolution of the input with those, reversed.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nnops._base.frozen import frozen
from nnops._base.operand import Operand, ceil_div, contiguous
from nnops._core.convolution.problem import Convolution
from nnops._core.convolution.requantization import Quants, for_filters
from nnops._core.convolution.rules import ConvOptions, checked_images, filters, problem_of
from nnops._core.copy.problem import Copy, padded
from nnops._core.walk import Guard, Stream, guard
from nnops._core.window import UNIT, Axis, Window


@frozen
class Transposed(Convolution):
    """Here `w` is (groups, filters of a group, *kernel, channels of a group), and padding is cut from the result."""

    @property
    def group_filters(self) -> int:
        return self.w.shape[1]

    @property
    def flops(self) -> int:
        return 2 * self.x.size * self.taps * self.group_filters


def transposed(
    operands: Sequence[Operand],
    options: ConvOptions,
    keeps_weights: bool = False,
    quants: Quants | None = None,
) -> Transposed:
    layer = filters(operands[1:], options, quants and quants.w)
    images = checked_images(operands, layer, options)
    axes = layer.window.spread(images.shape[-options.axes - 1 : -1], layer.output_padding)
    return problem_of(Transposed, operands[0], images, layer, axes, keeps_weights, quants)


class _Phases(NamedTuple):
    """Neighbouring phases along one axis, which are computed as more filters of one convolution."""

    phases: int
    last_tap: int  # of the first phase. Each further phase has the next one.
    tap_step: int
    cut: tuple[int, int]  # the inputs that go unused, before and after
    axis: Axis
    start: int  # where the first output of the first phase goes


def _phases(axis: Axis, merges: bool) -> tuple[list[_Phases], bool]:
    """The groups of phases, and whether they reach every output.

    Phases with equally many taps can share a convolution. If `merges`, they do even when the padding cuts them
    differently, and then a few outputs are computed in vain.
    """
    size, kernel, stride, dilation, before, _, out = axis
    common = math.gcd(stride, dilation)
    tap_step, input_step = stride // common, dilation // common

    def extent(phase: int) -> tuple[int, range]:
        """A phase's taps, and which of its outputs survive the padding."""
        taps, offset = ceil_div(kernel - phase, tap_step), phase * dilation - before
        reached = size + (taps - 1) * input_step if size else 0
        return taps, range(max(0, ceil_div(-offset, stride)), min(reached, ceil_div(out - offset, stride)))

    extents, found = [extent(phase) for phase in range(min(kernel, tap_step))], []
    for _, group in itertools.groupby(enumerate(extents), lambda pair: pair[1][0] if merges else pair[1]):
        members = list(group)
        (first, (taps, _)), kept = members[0], [outputs for _, (_, outputs) in members if outputs]
        if not kept:
            continue
        start, stop = min(outputs.start for outputs in kept), max(outputs.stop for outputs in kept)
        before_input, after_input = (taps - 1) * input_step - start, stop - size
        cut = max(0, -before_input), max(0, -after_input)
        window = Window((taps,), (1,), (input_step,), ((max(0, before_input), max(0, after_input)),))
        last_tap, position = first + (taps - 1) * tap_step, start * stride + first * dilation - before
        (forward,) = window.slide((size - sum(cut),))
        found.append(_Phases(len(members), last_tap, tap_step, cut, forward, position))
    return found, sum(len(outputs) for _, outputs in extents) == out


class Piece(NamedTuple):
    """An ordinary convolution, the copies that make its operands, and the one that interleaves its result."""

    problem: Convolution
    x: Copy | None
    w: Copy
    bias: Copy | None
    scatter: Copy | None  # None if it is the whole result


class Split(NamedTuple):
    stage: Copy | None  # of the input, once for all the pieces
    background: Piece | None  # for the outputs that no tap reaches, which hold just the bias
    pieces: tuple[Piece, ...]


@functools.lru_cache(maxsize=64)
def split(problem: Transposed, merges: bool) -> Split:
    groups, are_reached = zip(*(_phases(axis, merges) for axis in problem.axes), strict=True)
    stage = padded(problem.x) if math.prod(map(len, groups)) > 1 and not problem.x.is_contiguous else None
    x = problem.x if stage is None else stage.result
    pieces = tuple(_piece(problem, x, phases) for phases in itertools.product(*groups))
    return Split(stage, None if all(are_reached) else _background(problem), pieces)


def _gathered(x: Operand, start: int = 0) -> Copy:
    return replace(padded(x), source=Stream(x.strides, start))


def _piece(problem: Transposed, x: Operand, phases: Sequence[_Phases]) -> Piece:
    """Its filters are (groups, *phases, filters of a group)."""
    groups, group_filters, *_, channels = problem.w.shape
    group_step, filter_step, *tap_steps, channel_step = problem.w.strides
    axes, by_filter = tuple(p.axis for p in phases), (groups, *(p.phases for p in phases), group_filters)
    count, kernel = math.prod(by_filter), tuple(axis.kernel for axis in axes)

    backwards = [-step * p.tap_step * (p.axis.kernel > 1) for step, p in zip(tap_steps, phases, strict=True)]
    w = _gathered(
        Operand(
            (*by_filter, *kernel, channels),
            problem.w.dtype,
            (group_step, *tap_steps, filter_step, *backwards, channel_step),
        ),
        sum(step * p.last_tap for step, p in zip(tap_steps, phases, strict=True)),
    )
    by_group = (groups, *(1 for _ in phases), group_filters)
    bias = problem.bias and padded(problem.bias.split(*by_group).broadcast(by_filter))
    quants = problem.quants
    if quants is not None:
        own = np.broadcast_to(np.arange(groups * group_filters).reshape(by_group), by_filter)
        quants = quants._replace(w=for_filters(quants.w, own.ravel()))

    crop = None
    if any(p.cut[0] for p in phases):
        cuts = tuple((-p.cut[0], -p.cut[1]) for p in phases)
        crop = padded(x, ((0, 0),) * (x.ndim - len(axes) - 1) + cuts + ((0, 0),))
    sizes = (axis.size for axis in axes)
    x = crop.result if crop else x._replace(shape=(*x.shape[: -len(axes) - 1], *sizes, x.shape[-1]))

    y = contiguous((problem.images, *(axis.out for axis in axes), count), problem.y.dtype)
    is_whole = y.shape == problem.y.shape and not any(p.start for p in phases)
    is_whole &= all(axis.stride == 1 for axis in problem.axes)
    plain = _plain(
        problem, x, w.result.split(count, *kernel, channels), problem.y if is_whole else y, axes, quants
    )
    return Piece(plain, crop, w, bias, None if is_whole else _scatter(problem, phases, by_filter))


def _scatter(problem: Transposed, phases: Sequence[_Phases], by_filter: tuple[int, ...]) -> Copy:
    image_step, *steps, filter_step = problem.y.strides
    shape = (problem.images, *(p.axis.out for p in phases), *by_filter)
    outputs, within, start = [], [], 0
    guards: list[Guard] = []
    for index, (p, axis, step) in enumerate(zip(phases, problem.axes, steps, strict=True), 1):
        outputs.append(step * axis.stride)
        within.append(step * axis.dilation)
        start += step * p.start
        guards += guard(
            shape, {index: axis.stride, index + len(phases) + 1: axis.dilation}, p.start, axis.out
        )
    target = Stream((image_step, *outputs, filter_step * by_filter[-1], *within, filter_step), start)
    source = contiguous(shape, problem.y.dtype)
    return Copy(problem.result, source.dtype, shape, target, Stream(source.strides), tuple(guards), fill=None)


def _background(problem: Transposed) -> Piece:
    """A convolution of one pixel with no channels gives the activated bias, which is broadcast to the whole result."""
    count, dtype = problem.y.shape[-1], problem.y.dtype
    x, w = contiguous((1, 1, 1, 0), problem.x.dtype), contiguous((count, 1, 1, 0), problem.w.dtype)
    y = contiguous((1, 1, 1, count), dtype)
    plain = replace(_plain(problem, x, w, y, (UNIT, UNIT), problem.quants), groups=1)
    source = Stream(y.split(count).broadcast(problem.y.shape).strides)
    scatter = Copy(problem.result, dtype, problem.y.shape, Stream(problem.y.strides), source)
    return Piece(plain, None, padded(w), problem.bias and padded(problem.bias), scatter)


def _plain(
    problem: Transposed, x: Operand, w: Operand, y: Operand, axes: Sequence[Axis], quants: Quants | None
) -> Convolution:
    slices, rows, columns = (UNIT, *axes)[-3:]
    return Convolution(
        y, x, w, problem.bias and contiguous(w.shape[:1], problem.bias.dtype), y, rows, columns, problem.groups,
        problem.epilogue, problem.algorithm, problem.precision, problem.keeps_weights, slices, len(axes), quants,
    )  # fmt: skip
