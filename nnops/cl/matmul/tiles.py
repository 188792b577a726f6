"""The sizes and macros of `tiles.cl`."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from nnops._base.dtypes import DType, widened
from nnops._core.matmul.problem import Stack
from nnops.cl.codegen import language
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Field, divisor

TERMS = 16
_USUAL_RANK = 4  # one program serves every stack up to here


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
        **dict(OPERANDS=operands, RANK=max(len(stack.axes), _USUAL_RANK)),
        **dict(item_t=language.stored_type(dtype), value_t=value, value4=f"{value}4"),
        "LOAD(source, index)": language.load(dtype, "source", "index"),
        "STORE(index, value)": language.store(dtype, "y", "index", "value"),
    }


def stack_field(stack: Stack, operands: int) -> Field:
    words = [word for extent, *steps in stack.axes for word in (*divisor(extent).words, *steps)]
    spare = max(_USUAL_RANK - len(stack.axes), 0) * (3 + operands)
    return Field("Stack", [len(stack.axes), *words, *[0] * spare])
