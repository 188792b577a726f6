"""Philox, with one block in each lane of a vector."""

from collections.abc import Callable, Sequence
from typing import Any

from nnops._base.dtypes import DType, uint32, uint64
from nnops._core.expression import Expr
from nnops._core.random.problem import KEY_STEPS, MAX_ATTEMPTS, MULTIPLIERS, ROUNDS, WORDS
from nnops.cpu.codegen.functions import convert, evaluate, minimum
from nnops.cpu.codegen.lanes import first_lanes
from nnops.cpu.codegen.vectors import (
    Pointer,
    Value,
    Variable,
    constant,
    either,
    emitted_kernel,
    lane_numbers,
    loop,
    loop_while,
    pointers,
    select,
    target,
)

_WORD = 2**32 - 1


def _scrambled(counter: Sequence[Value], key: Sequence[Value]) -> list[Value]:
    """Words lie in the lower halves of 64-bit lanes, where a product has room. The upper halves hold rubbish."""
    a, b, c, d = counter
    for turn in range(ROUNDS):
        first, second = (a & _WORD) * MULTIPLIERS[0], (c & _WORD) * MULTIPLIERS[1]
        keys = [part + turn * step for part, step in zip(key, KEY_STEPS, strict=True)]
        a, b, c, d = second >> 32 ^ b ^ keys[0], second, first >> 32 ^ d ^ keys[1], first
    return [convert(word, uint32) for word in (a, b, c, d)]


def _interleaved(vectors: Sequence[Value]) -> Value:
    if len(vectors) == 1:
        return vectors[0]
    even, odd = _interleaved(vectors[::2]), _interleaved(vectors[1::2])
    return even.shuffle([lane // 2 + lane % 2 * even.lanes for lane in range(2 * even.lanes)], odd)


def _until_accepted(attempt: Callable[[Value], Value], dtype: DType, lanes: int) -> Value:
    """Each lane keeps its first result that is not negative."""
    found, attempts = Variable(constant(-1, dtype, lanes)), Variable(constant(0, uint64))
    with loop_while(lambda: (found.value < 0).any() & (attempts.value < MAX_ATTEMPTS)):
        found.value = select(found.value < 0, attempt(attempts.value), found.value)
        attempts.value += 1
    return found.value


def draw(formulas: Sequence[Expr], parameter: DType | None) -> Callable[..., None]:
    dtype, per_block = formulas[0].dtype, len(formulas)

    @emitted_kernel
    def kernel(task: Value, worker: Value, p: Any, buffers: Pointer) -> None:
        y, state, given = pointers(buffers, dtype, uint32, parameter or dtype)
        lanes = target().vector_bytes // 4
        start = [convert(state[index], uint64).broadcast(lanes) for index in range(WORDS + 2)]
        end = minimum((task + 1) * p.band * per_block, p.size)
        with loop(task * p.band * per_block, end, lanes * per_block) as here:
            is_inside = first_lanes(end - here, lanes * per_block)
            block = start[0] + convert(lane_numbers(lanes), uint64) + (here // per_block).view(uint64)

            def numbers(attempt: Value | int, *values: Value) -> Value:
                words = _scrambled([block, start[1] + attempt, start[2], start[3]], start[WORDS:])
                return _interleaved([evaluate(formula, *words, *values) for formula in formulas])

            if parameter is None:
                drawn = numbers(0)
            else:
                is_own = p.parameter_step.compare("!=", 0)
                own = (given + here * p.parameter_step).load(lanes, is_inside & is_own)
                values = select(is_own, own, given.load().broadcast(lanes))
                drawn = _until_accepted(lambda attempt: numbers(attempt, values), dtype, lanes)
            with either(end - here >= lanes * per_block) as (whole, last):
                with whole:
                    (y + here).store(drawn)
                with last:
                    (y + here).store(drawn, is_inside)

    return kernel
