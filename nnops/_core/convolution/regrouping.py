"""Pixels that are put together from runs of other arrays' channels, alone or as a pointwise layer loads them."""

from nnops._base.frozen import frozen
from nnops._base.operand import Operand
from nnops._core.backend import Problem

MAX_RUNS = 24  # each is an argument of the kernel


@frozen
class Regrouping(Problem):
    """``concat(runs, axis=1)[rows]``, as (pixels, channels). It stands for shuffles, concatenations and rolls.

    The inputs are the runs and then, if it `picks_rows`, the row of each pixel as int32.
    """

    runs: tuple[Operand, ...]  # (rows, adjacent channels)
    picks_rows: bool

    def parameters(self) -> dict[str, object]:
        return {"runs": len(self.runs), "picks_rows": self.picks_rows or None}
