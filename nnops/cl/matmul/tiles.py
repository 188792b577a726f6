"""The sizes and macros of `tiles.cl`."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from nnops._base.dtypes import DType, widened
from nnops._core.matmul.problem import Stack
from nnops.cl.codegen import language
from nnops.cl.driver.context import Context
from nnops.cl.matmul.stacks import stack_macros

TERMS = 16


class Tile(NamedTuple):
    """A work-group of `down` by `across` work-items, each of which has `item_rows` rows by `quads` quads."""

    down: int
    across: int
    item_rows: int
    quads: int = 1

    @property
    def items(self) -> int:
        return self.down * self.across

    @property
    def rows(self) -> int:
        return self.down * self.item_rows

    @property
    def columns(self) -> int:
        return 4 * self.across * self.quads

    def __str__(self) -> str:
        return f"{self.rows}x{self.columns}, {self.item_rows}x{4 * self.quads} an item"


_FOR_CPUS = Tile(4, 8, 8)
_LAST_RESORTS = Tile(4, 4, 4), Tile(1, 1, 4)  # for tiny work-groups


def fitting(context: Context, tiles: Sequence[Tile], fits: Callable[[Tile], bool]) -> list[Tile]:
    """A CPU gains little from a choice, and would have to compile each."""
    usual = [] if context.is_cpu else list(filter(fits, tiles))
    return usual or list(filter(fits, (*[_FOR_CPUS] * context.is_cpu, *_LAST_RESORTS)))[:1]


def tile_macros(context: Context, tile: Tile, dtype: DType, stack: Stack, operands: int) -> dict[str, object]:
    value = language.value_type(widened(dtype))
    return {
        **dict(
            ACROSS=tile.across, ITEM_ROWS=tile.item_rows, QUADS=tile.quads, TERMS=TERMS, IS_CPU=context.is_cpu
        ),
        **stack_macros(stack, operands),
        **dict(item_t=language.stored_type(dtype), value_t=value, value4=f"{value}4"),
        "LOAD(source, index)": language.load(dtype, "source", "index"),
        "STORE(index, value)": language.store(dtype, "y", "index", "value"),
    }
