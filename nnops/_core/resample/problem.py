"""The resample primitive: each output combines a box of inputs, whose sides come from one table per axis."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nnops._base.dtypes import DType, extremes, float32, int32, int64, widened
from nnops._base.frozen import frozen
from nnops._base.operand import Operand, Shape, contiguous, require_indexable
from nnops._base.tensor import HostArray
from nnops._core.backend import Problem
from nnops._core.expression import Expr, apply, placeholder
from nnops._core.quantization import quantized

RANK = 3  # kernels see (images, depth, rows, columns, channels)


class Taps(NamedTuple):
    """For each output along an axis: its first input, how many it reads, and its factor of the divisor."""

    first: HostArray
    length: HostArray
    divisor: HostArray
    weights: HostArray | None = None  # (tap, output)


@frozen
class Span(ABC):
    """Which of an axis's `size` inputs each of its `out` outputs reads."""

    size: int
    out: int

    @property
    def step(self) -> int:
        """From one tap to the next."""
        return 1

    @property
    @abstractmethod
    def longest(self) -> int:
        """The most taps that any output has."""

    @property
    def is_even(self) -> bool:
        """Whether every output is known to have that many."""
        return False

    @abstractmethod
    def taps(self) -> Taps: ...


@frozen
class Shares(Span):
    """Each output reads the inputs that its equal share of the axis touches."""

    @property
    def longest(self) -> int:
        whole, rest = divmod(self.size, self.out)
        return min(self.size, whole + 2 * bool(rest))

    @property
    def is_even(self) -> bool:
        return self.size % self.out == 0

    def taps(self) -> Taps:
        edges = np.arange(self.out + 1) * self.size
        first, end = edges[:-1] // self.out, -(-edges[1:] // self.out)
        return Taps(first, end - first, end - first)


UNIT = Shares(1, 1)


@frozen
class Combined(Span):
    """An axis whose taps an earlier pass has combined. Only its factor of the divisor is left."""

    original: Span

    @property
    def longest(self) -> int:
        return 1

    def taps(self) -> Taps:
        return Taps(np.arange(self.out), np.ones(self.out, int), self.original.taps().divisor)


class Formula(NamedTuple):
    """``finish(op(term(x, a) for each tap), divisor, b, c)``, where a, b and c are the float32 `parameters`.

    If `weight_sum` isn't 0, the terms are weighted, and an output's weights along each axis add up to it.
    """

    term: Expr
    op: str
    finish: Expr
    weight_sum: int = 0
    parameters: tuple[float, float, float] = (0, 0, 0)

    def combine(self) -> Expr:
        return apply(self.op, placeholder(0, self.term.dtype), placeholder(1, self.term.dtype))

    @property
    def identity(self) -> float:
        return extremes(self.term.dtype)[0] if self.op == "maximum" else 0


class Rescaling(NamedTuple):
    """From quantized inputs to a quantized result. `step` is the result's scale over theirs."""

    dtype: DType
    zero_point: int
    step: float
    out_zero_point: int


def summing(
    x_dtype: DType, target: DType | Rescaling, most: int, squares: bool = False, averages: bool = False
) -> Formula:
    """A sum, or with `squares` the root of one. Quantized sums are exact, up to `most` times the largest term."""
    if isinstance(target, Rescaling):
        bits = 8 * x_dtype.itemsize * (1 + squares)
        dtype, real = int32 if most << bits <= 2**31 else int64, float32
        term = placeholder(0, x_dtype).astype(dtype) - placeholder(1, float32).astype(dtype)
    else:
        dtype = real = widened(target)
        term = placeholder(0, x_dtype).astype(dtype)
    total, divisor = (placeholder(position, dtype).astype(real) for position in (0, 1))
    total = total / divisor if averages else total
    term, total = (term * term, apply("sqrt", total)) if squares else (term, total)
    if not isinstance(target, Rescaling):
        return Formula(term, "add", total.astype(target))
    finish = quantized(total, placeholder(2, float32), placeholder(3, float32).astype(target.dtype))
    return Formula(term, "add", finish, parameters=target[1:])


@frozen
class Resample(Problem):
    """Every output has at least one tap. The input and the result are contiguous, but for any gaps between pixels."""

    x_dtype: DType
    images: int
    spans: tuple[Span, ...]  # RANK of them
    channels: int
    formula: Formula
    x_gap: int = 0  # in elements. Only a backend that `takes_slices` meets any.
    y_gap: int = 0

    @property
    def flops(self) -> int:
        taps = math.prod(span.longest for span in self.spans) if self.result.size else 0
        return self.result.size * taps * (1 + bool(self.formula.weight_sum))

    def parameters(self) -> dict[str, object]:
        return {"op": self.formula.op, "over": tuple(span for span in self.spans if span is not UNIT)}

    def flattened(self) -> "Resample":
        """If each image is reduced as a whole, the same problem with its spatial axes merged into one."""
        if all(type(span) is Shares and span.out == 1 for span in self.spans):
            return replace(self, spans=(UNIT, UNIT, Shares(math.prod(span.size for span in self.spans), 1)))
        return self

    def separated(self) -> tuple["Resample", "Resample"]:
        """A pass that combines along the last axis that has several taps, and the problem that is left."""
        axis = max((i for i, span in enumerate(self.spans) if span.longest > 1), default=RANK - 1)
        formula, done = self.formula, self.spans[axis]
        alone = tuple(
            done if i == axis else Shares(span.size, span.size) for i, span in enumerate(self.spans)
        )
        left = (*self.spans[:axis], Combined(done.out, done.out, done), *self.spans[axis + 1 :])
        total = placeholder(0, formula.term.dtype)
        totals = contiguous((self.images, *(span.out for span in alone), self.channels), total.dtype)
        return (
            replace(self, result=totals, y_gap=0, spans=alone, formula=formula._replace(finish=total)),
            replace(self, x_dtype=total.dtype, x_gap=0, spans=left, formula=formula._replace(term=total)),
        )

    def sizes(self) -> dict[str, int]:
        names = zip(("depth", "rows", "columns"), self.spans, strict=True)
        return {f"{n}_{key}": getattr(span, key) for n, span in names for key in ("size", "out", "step")}

    @property
    def entries(self) -> int:
        return sum(span.out for span in self.spans)

    @property
    def weights_shape(self) -> Shape:
        return max(span.longest for span in self.spans) if self.formula.weight_sum else 0, self.entries

    @property
    def table_bytes(self) -> int:
        return 12 * self.entries + math.prod(self.weights_shape) * self.formula.term.dtype.itemsize

    def tables(self) -> tuple[HostArray, HostArray]:
        """The rows (first, length, divisor), and the weights. Their columns are each axis's outputs in turn."""
        table, weights = np.empty((3, self.entries), np.int32), np.zeros(self.weights_shape)
        start = 0
        for span in self.spans:
            taps, entries = span.taps(), slice(start, start + span.out)
            table[:, entries] = taps[:3]
            if taps.weights is not None:
                weights[: len(taps.weights), entries] = taps.weights * self.formula.weight_sum
            elif weights.size:
                weights[0, entries] = 1
            start += span.out
        dtype = self.formula.term.dtype
        if dtype.kind != "f":  # rounding the running sums keeps each output's total
            weights = np.diff(np.rint(weights.cumsum(0)), axis=0, prepend=0)
        return table, weights.astype(dtype)


def folded(x: Operand, first: int, outs: Sequence[int], dtype: DType) -> tuple[Operand, int, int]:
    """The result if the axes from `first` get new sizes, and how many elements the axes before and after span."""
    before, after = x.shape[:first], x.shape[first + len(outs) :]
    result = contiguous((*before, *outs, *after), dtype)
    require_indexable(x=x.shape, result=result.shape)
    return result, math.prod(before), math.prod(after)


def resample(x: Operand, first: int, spans: Sequence[Span], formula: Formula) -> Resample:
    result, images, channels = folded(x, first, [span.out for span in spans], formula.finish.dtype)
    return Resample(result, x.dtype, images, (*[UNIT] * (RANK - len(spans)), *spans), channels, formula)
