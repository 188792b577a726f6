"""The plan of a `RankFilter`."""

import functools

from nnops._base.tensor import Strided
from nnops._core.backend import Algorithms, Plan
from nnops._core.filtering.merging import merged
from nnops._core.filtering.problem import RankFilter, c_cast
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Kernel
from nnops.cl.filtering.footprint import Footprint
from nnops.cl.filtering.keys import key_macros

_SMALL, _LARGE = 9, 27  # the taps that each network sorts


@functools.cache
def _network(size: int) -> str:
    """The statements that sort `keys`. Merges leave the wires shuffled, so each is named by where it ends."""
    comparators: list[tuple[int, int]] = []

    def compare(a: int, b: int) -> tuple[int, int]:
        comparators.append((a, b))
        return a, b

    def in_order(wires: list[int]) -> list[int]:
        half = len(wires) // 2
        return merged(in_order(wires[:half]), in_order(wires[half:]), compare) if half else wires

    ends = in_order(list(range(size))).index
    return " ".join(f"ORDER({ends(a)}, {ends(b)})" for a, b in comparators)


class RankPlan(Plan):
    is_recordable = True

    def __init__(self, context: Context, problem: RankFilter, config: None) -> None:
        stored, dtype = problem.result.dtype, problem.dtype
        self._context, self._footprint = context, Footprint(problem.result.shape, problem.window, run=1)
        self._cval = [c_cast(problem.cval, dtype).tobytes()]
        large = _SMALL if context.crashes_on_long_code else _LARGE
        macros = {
            **key_macros(dtype),
            "SMALL": _SMALL,
            "LARGE": large,
            "SMALL_NETWORK": _network(_SMALL),
            "LARGE_NETWORK": _network(large),
        }
        self._kernel = Kernel(
            context,
            "ranking",
            headers=(["axes"], ["footprint", "keys"]),
            macros=self._footprint.macros(stored, dtype, stored) | macros,
            buffers=["y", "x", "table"],
            sizes=self._footprint.sizes() | dict(rank=problem.rank),
            items=self._footprint.items,
        )

    @functools.cached_property
    def _table(self) -> Strided:
        return self._context.upload(self._footprint.table())

    def run(self, out: Strided, /, *inputs: Strided) -> None:
        self._kernel(out, inputs[0], self._table, scalars=self._cval)


def algorithms(context: Context) -> Algorithms:
    return {RankFilter: [context.algorithm("rank", RankPlan)]}
