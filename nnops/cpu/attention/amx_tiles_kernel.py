"""Attention for many queries, with both products on AMX. The queries and the weights are the right operands."""

from typing import Any

from nnops._base.dtypes import DType, float32
from nnops.cpu.attention.tiles_kernel import Head, Panel, TiledTask
from nnops.cpu.codegen.amx import TileRegisters
from nnops.cpu.codegen.functions import minimum
from nnops.cpu.codegen.vectors import Pointer, Value, Variable, constant, loop, stack
from nnops.cpu.convolution.amx_blocks import LANES, PANEL
from nnops.cpu.convolution.bfloat_kernel import gain_for, undo_gain
from nnops.cpu.matmul.amx_panels_kernel import (
    SQUARE,
    multiply_squares,
    split_left,
    split_panel,
    whole_squares,
)


class AmxTask(TiledTask):
    def __init__(
        self, p: Any, head: Head, numbers: Pointer, scratch: Pointer, parts: int, mask: DType | None
    ) -> None:
        super().__init__(p, head, numbers, scratch, (PANEL, PANEL // LANES, LANES), mask)
        self._parts, self._registers = parts, TileRegisters()
        # Of the block's values, as they were split.
        self._gain, self._value_keys = Variable(constant(1, float32)), Variable(constant(0))

    def run(self, start: Value, end: Value) -> None:
        super().run(start, end)
        self._registers.release()

    def _begin(self, panel: Panel) -> None:
        super()._begin(panel)
        split_panel(panel.queries, self._p.depth, self._parts)

    def _copy_block(self, key: Value, count: Value) -> None:
        p, values = self._p, self._head.v.part(key)
        split_left(self._keys, self._head.k.part(key), count, p.depth, self._parts)
        self._gain.value, self._value_keys.value = gain_for(values, count, p.columns), whole_squares(count)
        split_left(self._values, values.flipped, p.columns, count, self._parts, self._gain.value)

    def _find_scores(self, panel: Panel, count: Value) -> None:
        p = self._p
        with loop(0, count, PANEL) as first:
            scores, keys = self._scores + first * PANEL, self._keys + first * p.key_step
            multiply_squares(
                self._registers, scores, keys, panel.queries, count - first, p.depth, self._parts
            )

    def _add_values(self, panel: Panel, count: Value, factors: list[Value]) -> None:
        p, sums = self._p, stack(float32, SQUARE)
        split_panel(self._scores, count, self._parts, is_bounded=True)
        with loop(0, p.columns, PANEL) as first:
            values, rows = self._values + first * self._value_keys.value, minimum(p.columns - first, PANEL)
            multiply_squares(self._registers, sums, values, self._scores, rows, count, self._parts)
            undo_gain(sums, self._gain.value)
            with loop(0, rows) as row:
                self._rescale_and_add(panel, first + row, factors, self._load(sums, row))
