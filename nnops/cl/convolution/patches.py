"""Cuts a convolution's result into the patches of `patch.cl`."""

from typing import NamedTuple

from nnops._core.convolution.problem import Convolution
from nnops._core.window import Axis
from nnops.cl.driver.launch import Sizes, divisor

# The (taps, stride) that get a kernel of their own. One more kernel serves all the others.
_COMMON_WINDOWS = {(taps, stride) for taps in (3, 5, 7) for stride in (1, 2)}


def can_share_inputs(problem: Convolution, axis: Axis) -> bool:
    is_on_one_grid = 1 in (axis.stride, axis.dilation)
    return (
        (problem.result.dtype.kind == "f" or problem.quants is not None)
        and is_on_one_grid
        and (axis.kernel, axis.stride) in _COMMON_WINDOWS
    )


def has_square_window(problem: Convolution) -> bool:
    """And one whose neighbours can share inputs both ways."""
    rows, columns = problem.rows, problem.columns
    is_square = (rows.kernel, rows.stride) == (columns.kernel, columns.stride)
    return is_square and can_share_inputs(problem, rows) and can_share_inputs(problem, columns)


class Patches(NamedTuple):
    """Patches of `rows` x `columns` outputs.

    If neighbouring windows can `share` inputs, a patch loads the grid that covers them all once. If not, it goes tap by
    tap, and loads one input for each output.
    """

    problem: Convolution
    rows: int
    columns: int
    share: bool

    def _along(self, axis: Axis, outputs: int) -> tuple[int, int, int]:
        """How many patches there are, the gap between a patch's outputs, and the step between its inputs."""
        gap = axis.dilation if self.share and outputs > 1 else 1
        return (
            axis._replace(dilation=gap).tile_count(outputs),
            gap,
            axis.dilation if self.share else axis.stride,
        )

    @property
    def total(self) -> int:
        down = self._along(self.problem.rows, self.rows)[0]
        across = self._along(self.problem.columns, self.columns)[0]
        return self.problem.images * self.problem.slices.out * down * across

    def macros(self) -> dict[str, int]:
        return {"PATCH_ROWS": self.rows, "PATCH_COLUMNS": self.columns}

    @property
    def window(self) -> tuple[int, int]:
        """The taps along a row that a kernel takes at a time, and the inputs from one output's to the next's."""
        return (self.problem.columns.kernel, self.problem.columns.stride) if self.share else (1, 1)

    def window_macros(self) -> dict[str, int]:
        return self.macros() | dict(zip(("TAPS", "STRIDE"), self.window, strict=True))

    def sizes(self, multiplier: int = 1) -> Sizes:
        down, row_gap, row_step = self._along(self.problem.rows, self.rows)
        across, column_gap, column_step = self._along(self.problem.columns, self.columns)
        return {
            "patches": self.total,
            "patches_down": divisor(down),
            "patches_across": divisor(across),
            "row_gap": divisor(row_gap),
            "column_gap": divisor(column_gap),
            "row_step": row_step,
            "column_step": column_step,
            "multiplier": divisor(multiplier),
        }
