"""Quantized convolution, on the kernels that sum plain integers: their loads and their epilogue do the rest.

The host takes the zero points off the weights, and works out each filter's terms. Where the device has a dot product
of bytes, four channels pass through the kernel as one 32-bit word.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from nnops._base.dtypes import extremes, float32, int8, int32, int64, uint8
from nnops._base.operand import MAX_ELEMENTS, Operand, contiguous, round_up
from nnops._base.tensor import HostArray, Strided, last_axis_views
from nnops._core.backend import Algorithm, WeightedPlan
from nnops._core.convolution.problem import Convolution
from nnops._core.convolution.requantization import RealTerms, bounds, filter_terms
from nnops._core.copy.problem import padded
from nnops._core.expression import Expr, apply, placeholder
from nnops._core.map.problem import in_c_order
from nnops._core.quantization import Quantization, requantized
from nnops.cl.codegen import language
from nnops.cl.convolution.epilogue import activation_arguments
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Sizes
from nnops.cl.map.plan import CopyPlan, MapPlan

_WORD = 4  # bytes
_BLOCK = 64  # filters, of the table of shortcuts


def has_dp4a(context: Context) -> bool:
    return context.capability >= (6, 1)


def padding_word(x: Quantization) -> int:
    """The zero point in each of four bytes."""
    return int(x.zero_point) % 256 * 0x01010101


def kernel_arguments(context: Context, problem: Convolution) -> tuple[dict[str, object], Sizes]:
    """The macros and sizes of `quantized.cl`."""
    assert problem.quants is not None
    x, out = problem.quants.x, problem.quants.out
    sizes = {"x_padding": x.zero_point, "x_zero_point": x.zero_point}
    macros: dict[str, object] = {
        "QUANTIZED": True,
        "IN_WORDS": problem.x.dtype == int32,
        "REAL_RESULT": out is None,
    }
    if macros["IN_WORDS"]:  # the bytes keep their zero point, and the terms make up for it
        sizes = {"x_padding": padding_word(x), "x_zero_point": 0}
        macros |= {"X_IS_SIGNED": x.dtype == int8, "HAS_DP4A": has_dp4a(context)}
    if out is None:
        more_macros, more_sizes = activation_arguments(problem.epilogue, float32, problem.result.dtype)
        return macros | more_macros, {**sizes, **more_sizes}
    dtypes = [int64, int32, int32, out.dtype, out.dtype, out.dtype]
    *terms, least, most = (placeholder(*pair) for pair in enumerate(dtypes))
    macros["ACTIVATE"] = language.function(
        "requantize", apply("clip", requantized(*terms), least, most), dtypes
    )
    low, high = bounds(problem.epilogue.activation, out)
    macros["CLAMPS"] = (low, high) != extremes(out.dtype)
    if out.dtype.itemsize == 1:
        macros["PACKED_BYTE"] = '"s8"' if out.dtype == int8 else '"u8"'
    return macros, sizes | {"y_zero_point": out.zero_point, "y_low": low, "y_high": high}


def _in_words(problem: Convolution) -> Convolution | None:
    """The problem with each group's channels padded to whole words, if a dot product of bytes is exact for it."""
    words = round_up(problem.group_channels, _WORD) // _WORD
    x, w = (*problem.x.shape[:-1], problem.groups * words), (*problem.w.shape[:-1], words)
    inner = replace(problem, x=contiguous(x, int32), w=contiguous(w, int32), bias=None)
    suits = problem.has_byte_products and problem.group_channels > 2 and inner.x.nbytes <= MAX_ELEMENTS
    return inner if suits else None


def _word_of(*channels: Expr) -> Expr:
    shifted = (apply("left_shift", x.astype(uint8).astype(int32), 8 * k) for k, x in enumerate(channels))
    return reduce(partial(apply, "bitwise_or"), shifted)


def _word_maker(context: Context, x: Operand) -> Callable[[Strided], Strided]:
    """A function that gives a buffer with the last axis of `x` padded to whole words, as bytes or as int32.

    If that axis fits one word, as a photo's colours do, a map builds each word. A copy would store byte by byte.
    """
    *shape, channels = x.shape
    if channels >= _WORD:
        return CopyPlan(context, padded(x, ((0, 0),) * len(shape) + ((0, -channels % _WORD),)))
    problem = in_c_order([Operand(x.shape[:-1], x.dtype, x.strides[:-1])] * channels, _word_of)
    plan, allocate = MapPlan(context, problem), context.allocator(problem.result)

    def words(tensor: Strided) -> Strided:
        plan.run(out := allocate(), *last_axis_views(tensor.viewed(x, tensor.offset)))
        return out

    return words


class QuantizedPlan(WeightedPlan):
    def __init__(
        self, context: Context, problem: Convolution, inner: Convolution, plan: WeightedPlan
    ) -> None:
        self._context, self._problem, self._inner, self._plan = context, problem, inner, plan
        self._in_words = inner.x.dtype == int32
        self.packing = f"{plan.packing} {self._in_words}"
        self.workspace, self.resident = plan.workspace, plan.resident
        if self._in_words:
            x = problem.x
            self._stage = _word_maker(context, x.split(*x.shape[:-1], problem.groups, problem.group_channels))
            self._is_dense = x.is_contiguous and problem.group_channels % _WORD == 0
            self.workspace += 0 if self._is_dense else inner.x.nbytes

    def pack(self, *weights: Strided) -> tuple[Strided, ...]:
        context, problem, quants = self._context, self._problem, self._problem.quants
        assert quants is not None
        views = zip((problem.w, problem.bias), weights, strict=False)
        w, *bias = (
            context.download(CopyPlan(context, padded(view))(tensor)) for view, tensor in views if view
        )
        w = w - np.reshape(quants.w.zero_point, (-1,) + (1,) * (w.ndim - 1)).astype(int32)
        terms = filter_terms(quants, len(w), bias[0] if bias else None)
        table = np.empty(
            len(w), [("bias", int64), ("factors", float32 if isinstance(terms, RealTerms) else int32, 2)]
        )
        with np.errstate(over="ignore"):
            table["bias"], table["factors"] = terms.bias, np.transpose(terms[1:])
        if self._in_words:
            table["bias"] -= quants.x.zero_point * w.reshape(len(w), -1).sum(1, int64)
            w = _as_words(w)
        words = table.view(int64)
        if quants.out is not None:
            table = np.resize(table, round_up(len(table), _BLOCK))
            shortcuts = _shortcuts(table, quants.largest_sum(problem.depth), quants.out)
            lacking = np.cumsum(shortcuts["factors"][:, 1] < 0, dtype=int64)
            transposed = shortcuts.reshape(-1, 4, _BLOCK // 4).transpose(0, 2, 1).ravel()
            words = np.concatenate([table.view(int64), transposed.view(int64), [0], lacking])
        return self._plan.pack(context.upload(w), context.upload(words))

    def _words(self, x: Strided) -> Strided:
        x = x if self._is_dense and x.offset % _WORD == 0 else self._stage(x)
        return x.viewed(self._inner.x, x.offset // _WORD)

    def run_packed(self, out: Strided, x: Strided, packed: tuple[Strided, ...]) -> None:
        self._plan.run_packed(out, self._words(x) if self._in_words else x, packed)

    def bound(
        self, packed: tuple[Strided, ...], allocate: Callable[[], Strided]
    ) -> Callable[[Strided], Strided]:
        if not self._in_words:
            return self._plan.bound(packed, allocate)
        call = self._plan.bound(packed, allocate)
        # A plan takes only its input's buffer and offset, so bytes at the start of one will do for words.
        return lambda x: call(x if self._is_dense and not x.offset else self._words(x))


def _shortcuts(table: HostArray, largest_sum: int, out: Quantization) -> HostArray:
    """Each filter's requantization as one multiplication, one addition and a shift of the high word.

    That rounds a tie up, not to even. But a tie needs a product that is an odd multiple of 2**(shift - 1), and one
    that doesn't saturate has a total of few bits, so only a multiplier that ends in many zeros can meet any.
    """
    bias, (multiplier, shift) = table["bias"], table["factors"].T.astype(int64)
    steps = 2.0 ** (8 * out.dtype.itemsize)  # from the zero point, beyond which a result saturates
    may_tie = (multiplier & -multiplier) * steps * 2 >= multiplier
    largest = (abs(bias.astype(float)) + largest_sum) * multiplier + steps * 2.0**shift
    suits = ~may_tie & (shift >= 32) & (largest < 0.99 * 2.0**63) & (largest_sum < 2**31)
    shortcuts, shift = table.copy(), np.where(suits, shift, 31)
    shortcuts["bias"] = bias * multiplier + ((2 * out.zero_point + 1) << (shift - 1))
    shortcuts["factors"][:, 1] = shift - 32
    return shortcuts


def _as_words(w: HostArray) -> HostArray:
    return np.pad(w.astype(int8), [(0, 0)] * (w.ndim - 1) + [(0, -w.shape[-1] % _WORD)]).view(int32)


def adapted(
    context: Context, algorithm: Algorithm[Convolution], takes_words: bool = False
) -> Algorithm[Convolution]:
    """`algorithm`, for quantized problems too."""

    def inner(problem: Convolution) -> Convolution:
        if problem.quants is None:
            return problem
        in_words = _in_words(problem) if takes_words else None
        return in_words or replace(problem, w=contiguous(problem.w.shape, int32), bias=None)

    def asking(question: Callable[..., Any]) -> Callable[..., Any]:
        return lambda problem, *config: question(inner(problem), *config)

    def plan(problem: Convolution, config: Any) -> WeightedPlan:
        plain = algorithm.plan(inner(problem), config)
        assert isinstance(plain, WeightedPlan)
        return plain if problem.quants is None else QuantizedPlan(context, problem, inner(problem), plain)

    def refusal(problem: Convolution) -> str | None:
        if problem.quants is not None and isinstance(problem.epilogue.activation, Expr):
            return "it fuses no formula into a quantized layer"
        return algorithm.refusal(inner(problem))

    return Algorithm(algorithm.name, plan, refusal, asking(algorithm.configs), asking(algorithm.cost))
