"""Attention for many queries: in tiles, with a running softmax.

A task takes some panels of one head's queries through all the keys, a block at a time. Each lane of a vector is one
query throughout. So the queries, the scores and the sums are all panels, the scores feed the second product as they
lie, and the softmax needs no work across lanes. A query's result does not depend on which task has it.
"""

import math
from typing import Any, NamedTuple

from nnops._base.dtypes import DType, bool_, int32
from nnops.cpu.attention.plan import BLOCK_KEYS, SHORT_TILE
from nnops.cpu.attention.softmax_kernel import (
    FILL,
    SCALE,
    gain,
    larger,
    lowest,
    unless_nan,
    weight,
    with_mask,
)
from nnops.cpu.codegen.blocks import copy_matrix
from nnops.cpu.codegen.functions import convert, minimum
from nnops.cpu.codegen.vectors import (
    Pointer,
    Value,
    Variable,
    constant,
    either,
    lane_numbers,
    loop,
    select,
    when,
)
from nnops.cpu.codegen.walk import copy_row, prefetch_results
from nnops.cpu.matmul.panels_kernel import Matrix, pack_panel, tile_of_products


class Head(NamedTuple):
    y: Matrix
    q: Matrix
    k: Matrix
    v: Matrix
    mask: Matrix


class Panel(NamedTuple):
    """What a task keeps of some queries. `peaks` and `totals` are one row each."""

    first: Value
    size: Value
    peaks: Pointer
    totals: Pointer
    queries: Pointer
    sums: Pointer


class TiledTask:
    """Its scratch memory holds a block's scores, mask, keys and values, and then each `Panel`."""

    def __init__(
        self,
        p: Any,
        head: Head,
        numbers: Pointer,
        scratch: Pointer,
        tile: tuple[int, ...],
        mask: DType | None,
    ) -> None:
        self._p, self._head, self._numbers, self._mask_dtype = p, head, numbers, mask
        self._dtype, (self._rows, self._vectors, self._lanes) = scratch.dtype, tile
        self._width = self._vectors * self._lanes
        self._scores = scratch
        self._mask = self._scores + BLOCK_KEYS * self._width
        self._keys = self._mask + BLOCK_KEYS * self._width
        self._values = self._keys + p.key_step * BLOCK_KEYS
        self._panels = self._values + p.value_step * BLOCK_KEYS

    def run(self, start: Value, end: Value) -> None:
        """For the queries from `start` to `end`."""
        width = self._width
        with loop(start, end, width) as first:
            self._begin(self._panel(start, first, end))
        with loop(0, self._keys_seen(end), BLOCK_KEYS) as key:
            self._copy_block(key, minimum(self._keys_seen(end) - key, BLOCK_KEYS))
            with loop(start, end, width) as first:
                panel = self._panel(start, first, end)
                count = minimum(self._keys_seen(first + panel.size) - key, BLOCK_KEYS)
                with when(count > 0):
                    self._find_scores(panel, count)
                    self._apply_masks(panel, key, count)
                    self._add_values(panel, count, self._weigh(panel, count))
        with loop(start, end, width) as first:
            self._finish(self._panel(start, first, end))

    def _keys_seen(self, queries: Value) -> Value:
        return select(self._p.causal > 0, minimum(queries, self._p.keys), self._p.keys)

    def _panel(self, start: Value, first: Value, end: Value) -> Panel:
        p, width = self._p, self._width
        peaks = self._panels + (first - start) * (p.key_step + p.value_step + 2)
        queries = peaks + 2 * width
        return Panel(
            first, minimum(end - first, width), peaks, peaks + width, queries, queries + p.key_step * width
        )

    def _load(self, panel: Pointer, row: "Value | int" = 0) -> list[Value]:
        start = panel + row * self._width
        return [(start + lane).load(self._lanes) for lane in range(0, self._width, self._lanes)]

    def _store(self, panel: Pointer, row: "Value | int", vectors: list[Value]) -> None:
        for index, vector in enumerate(vectors):
            (panel + row * self._width + index * self._lanes).store(vector)

    def _begin(self, panel: Panel) -> None:
        p = self._p
        scale = self._numbers[SCALE]
        zeros = [constant(0, self._dtype, self._lanes)] * self._vectors
        queries = self._head.q.part(panel.first).flipped
        pack_panel(panel.queries, self._width, queries, p.depth, panel.size, lambda x: x * scale)
        self._store(panel.peaks, 0, [lowest(self._dtype, self._lanes)] * self._vectors)
        self._store(panel.totals, 0, zeros)
        with loop(0, p.value_step) as row:
            self._store(panel.sums, row, zeros)

    def _copy_block(self, key: Value, count: Value) -> None:
        """Where they lie, a head's rows are often a power of two apart, and would push each other out of the cache."""
        p, k, v, zero, one = self._p, self._head.k, self._head.v, constant(0), constant(1)
        with loop(0, count) as row:
            copy_row(self._keys + row * p.depth, one, k.at(key + row), k.column_step, zero, p.depth)
            values = self._values + row * p.value_step
            copy_row(values, one, v.at(key + row), v.column_step, zero, p.columns)
            with loop(p.columns, p.value_step) as column:
                (values + column).store(constant(0, self._dtype))

    def _find_scores(self, panel: Panel, count: Value) -> None:
        p = self._p
        with loop(0, count, self._rows) as first:
            keys = [self._keys + minimum(first + row, count - 1) * p.depth for row in range(self._rows)]
            tile = tile_of_products(self._dtype, keys, 1, panel.queries, self._vectors, p.depth)
            for row, scores in enumerate(tile):
                self._store(self._scores, first + row, scores)

    def _apply_masks(self, panel: Panel, key: Value, count: Value) -> None:
        mask, fill = self._head.mask.part(panel.first, key), self._numbers[FILL]

        def apply(row: Value, terms: list[Value]) -> None:
            pairs = zip(self._load(self._scores, row), terms, strict=True)
            self._store(
                self._scores, row, [with_mask(*pair, self._mask_dtype == bool_, fill) for pair in pairs]
            )

        if self._mask_dtype is not None:
            with either(mask.row_step.equals(0)) as (for_all_queries, for_each):
                with for_all_queries, loop(0, count) as row:
                    apply(row, [convert(mask.at(0, row).load(), self._dtype)] * self._vectors)
                with for_each:
                    pack_panel(self._mask, self._width, mask.flipped, count, panel.size)
                    with loop(0, count) as row:
                        apply(row, self._load(self._mask, row))
        diagonal = panel.first - key  # the row of the last key that the first query sees
        with when(self._p.causal > 0), loop(select(diagonal < 0, 0, diagonal + 1), count) as row:
            first_to_see = convert(row - diagonal, int32)
            hidden = [
                lane_numbers(self._lanes) + i * self._lanes < first_to_see for i in range(self._vectors)
            ]
            pairs = zip(hidden, self._load(self._scores, row), strict=True)
            self._store(
                self._scores, row, [select(is_hidden, -math.inf, score) for is_hidden, score in pairs]
            )

    def _weigh(self, panel: Panel, count: Value) -> list[Value]:
        """Turn the scores into weights. It gives the factors by which the weights of earlier blocks have shrunk."""
        old_peaks = self._load(panel.peaks)
        peaks = list(map(Variable, old_peaks))
        with loop(0, count, unroll=2) as row:
            for peak, score in zip(peaks, self._load(self._scores, row), strict=True):
                peak.value = larger(peak.value, score)
        totals = [Variable(constant(0, self._dtype, self._lanes)) for _ in peaks]
        with loop(0, count, unroll=2) as row:
            scores = self._load(self._scores, row)
            weights = [weight(score - peak.value) for score, peak in zip(scores, peaks, strict=True)]
            self._store(self._scores, row, list(map(unless_nan, weights)))
            for total, new in zip(totals, weights, strict=True):
                total.value += new
        factors = [unless_nan(weight(old - peak.value)) for old, peak in zip(old_peaks, peaks, strict=True)]
        parts = zip(self._load(panel.totals), factors, totals, strict=True)
        self._store(panel.totals, 0, [old.times_plus(factor, new.value) for old, factor, new in parts])
        self._store(panel.peaks, 0, [peak.value for peak in peaks])
        return factors

    def _add_values(self, panel: Panel, count: Value, factors: list[Value]) -> None:
        p = self._p
        spans = (constant(0), p.tall_columns, self._rows), (p.tall_columns, p.value_step, SHORT_TILE)
        for start, end, height in spans:
            with loop(start, end, height) as first:
                values = [self._values + first + row for row in range(height)]
                tile = tile_of_products(self._dtype, values, p.value_step, self._scores, self._vectors, count)
                for row, sums in enumerate(tile):
                    self._rescale_and_add(panel, first + row, factors, sums)

    def _rescale_and_add(self, panel: Panel, row: Value, factors: list[Value], sums: list[Value]) -> None:
        parts = zip(self._load(panel.sums, row), factors, sums, strict=True)
        self._store(panel.sums, row, [old.times_plus(*new) for old, *new in parts])

    def _finish(self, panel: Panel) -> None:
        p, y = self._p, self._head.y.part(panel.first)
        with when(y.column_step.equals(1)), loop(0, panel.size) as row:
            prefetch_results(y.at(row), p.columns)
        gains = [gain(total, self._numbers) for total in self._load(panel.totals)]
        with loop(0, p.columns) as row:
            self._store(
                panel.sums, row, [a * b for a, b in zip(self._load(panel.sums, row), gains, strict=True)]
            )
        copy_matrix(
            y.start, y.column_step, y.row_step, panel.sums, constant(self._width), p.columns, panel.size
        )
