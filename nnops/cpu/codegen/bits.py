"""A word whose 64 bits are the lanes of a vector of booleans."""

import contextlib
from collections.abc import Callable, Iterator

from nnops._base.dtypes import bool_, int64, uint64
from nnops.cpu.codegen.functions import convert
from nnops.cpu.codegen.vectors import Value, Variable, builder, constant, either, llvm_type, loop, loop_while

WORD = 64


def packed(length: Value, is_set: Callable[[Value, int], Value]) -> Value:
    """The bits of ``is_set(index, lanes)``, for at most `length` indices. Those after them are zero."""
    word = Variable(constant(0, uint64))
    with either(length >= WORD) as (whole, part):
        with whole:
            word.value = Value(builder().bitcast(is_set(constant(0), WORD).raw, llvm_type(uint64)), uint64)
        with part, loop(0, length) as index:
            word.value |= convert(is_set(index, 0), uint64) << index
    return word.value


def unpacked(word: Value) -> Value:
    return Value(builder().bitcast(word.raw, llvm_type(bool_, WORD)), bool_)


def count_bits(word: Value) -> Value:
    return word.call("ctpop").view(int64)


@contextlib.contextmanager
def each_bit(word: Value) -> Iterator[Value]:
    """A run-time loop over the places of the bits that are set, from the lowest."""
    left = Variable(word)
    with loop_while(lambda: left.value.compare("!=", 0)):
        place = left.value.call("cttz", constant(True, bool_)).view(int64)
        left.value &= left.value - 1
        yield place
