"""Looks bytes up in a table of 256, with byte shuffles where x86 has them."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

from nnops._base.dtypes import int64, uint8
from nnops.cpu.codegen.functions import convert
from nnops.cpu.codegen.vectors import (
    Pointer,
    Value,
    Variable,
    call_llvm,
    constant,
    loop,
    pointers,
    select,
    target,
    when,
)
from nnops.cpu.codegen.walk import Row, walking

_SHUFFLES = {16: "ssse3.pshuf.b.128", 32: "avx2.pshuf.b", 64: "avx512.pshuf.b.512"}


def _instruction(name: str, *args: Value) -> Value:
    return Value(call_llvm(f"x86.{name}", args[0].raw.type, *(arg.raw for arg in args)), uint8)


def by_halves(table: Pointer, x: Value) -> Value:
    """One instruction looks the low seven bits up in two registers."""
    low, high = (
        _instruction("avx512.vpermi2var.qi.512", (table + at).load(64), x, (table + at + 64).load(64))
        for at in (0, 128)
    )
    return select(x < 128, low, high)


def _by_sixteens(table: Pointer, x: Value) -> Value:
    """A shuffle looks the low four bits up, and gives zero if the top bit is set. Adding 112 sets it from 16 on."""

    def part(first: int) -> Value:
        entries = (table + first).load(16).shuffle([lane % 16 for lane in range(x.lanes)])
        return _instruction(_SHUFFLES[x.lanes], entries, (x - first).call("uadd.sat", 112))

    return reduce(operator.or_, map(part, range(0, 256, 16)))


def look_up() -> Callable[..., None]:
    machine = target()
    widths = [64 if machine.has("avx512bw") else 32, 16] if machine.has("avx2") else []

    def visit_row(p: Any, buffers: Pointer, at: list[Value], length: Value) -> None:
        row, done = Row(buffers, 2), Variable(constant(0))
        y, x, table = pointers(row.buffers, uint8, uint8, uint8)
        y, x, y_step, x_step = y + at[0], x + at[1], row.steps[0], row.steps[1]
        with when(y_step.equals(1) & x_step.equals(1)):
            for lanes in widths:
                way = by_halves if lanes == 64 and machine.has("avx512vbmi") else _by_sixteens
                with loop(done.value, length & -lanes, lanes) as index:
                    (y + index).store(way(table, (x + index).load(lanes)))
                done.value = length & -lanes
        with loop(done.value, length, unroll=4) as index:
            (y + index * y_step).store(table[convert(x[index * x_step], int64)])

    return walking(2, visit_row)
