"""The plan of a normalisation."""

import math

import numpy as np

from nnops._base.operand import ceil_div, round_up
from nnops._base.tensor import HostArray
from nnops._core.backend import Algorithm, Algorithms, Plan
from nnops._core.normalize.problem import METHODS, Normalize, Sets
from nnops.cpu.runtime.pool import Kernel
from nnops.cpu.runtime.tasks import even_band

_TASK_ELEMENTS = 2**14
_CACHED_ELEMENTS = 2**15  # they and their results stay in the second-level cache
_MIN_STRIP, _MAX_STRIP = 32, 1024  # columns
_MAX_BANDS = 64  # each band reads every band's sums, so the cost grows with their square


def _tiling(sets: Sets, may_split: bool) -> dict[str, int]:
    """Memory is read fastest in whole rows, so tall sets are split by rows if they may be."""
    columns, band = sets.groups * sets.width, sets.rows
    strip = min(max(_CACHED_ELEMENTS // sets.rows, _MIN_STRIP), _MAX_STRIP)
    if may_split and columns <= _MAX_STRIP and sets.rows * columns > 2 * _CACHED_ELEMENTS:
        strip, band = columns, max(ceil_div(_CACHED_ELEMENTS, columns), ceil_div(sets.rows, _MAX_BANDS))
    strip = min(round_up(strip, math.lcm(sets.width, _MIN_STRIP // 2)), columns)
    sizes = dict(strip=strip, strips=ceil_div(columns, strip), band=band, bands=ceil_div(sets.rows, band))
    return sizes | dict(room=round_up(strip, _MIN_STRIP))


class NormalizePlan(Plan):
    is_recordable = True

    def __init__(self, problem: Normalize, config: None) -> None:
        sets, centre = problem.sets, METHODS[problem.method].centre
        self._eps, self._summaries = np.asarray(problem.eps, problem.working), 0
        constants: dict[str, object] = dict(
            x_dtype=problem.x_dtype, y_dtype=problem.result.dtype, centre=centre
        )
        constants["is_affine"] = METHODS[problem.method].is_affine
        constants |= {part: problem.expression(part) for part in ("term", "factor", "result")}
        sizes = sets._asdict() | dict(has_scale=problem.has_scale, has_bias=problem.has_bias)
        cost = problem.result.size * (2 if centre == "maximum" else 1)
        if not sets.interleaved:
            most = ceil_div(_TASK_ELEMENTS, sets.rows * sets.width + 64)
            sizes["band"] = even_band(sets.images * sets.groups, most, cost)
            tasks = ceil_div(sets.images * sets.groups, sizes["band"])
            self._calls = [Kernel("normalization.along", constants, sizes, tasks, cost)]
            return
        sizes |= _tiling(sets, may_split=centre == "mean")
        name, tasks = "normalization.across", sets.images * sizes["strips"] * sizes["bands"]
        if centre == "mean":
            name = "normalization.standardize_across"
            constants = {key: constants[key] for key in ("x_dtype", "y_dtype", "factor")}
        phases = [dict(summarises=1, writes=1)]
        if sizes["bands"] > 1:
            phases = [dict(summarises=1, writes=0), dict(summarises=0, writes=1)]
            self._summaries = 2 * tasks * sizes["room"]
        scratch = 5 * 8 * sizes["room"]
        self._calls = [Kernel(name, constants, sizes | now, tasks, cost, scratch) for now in phases]
        self.workspace = self._calls[0].workspace + self._summaries * 8

    def kernels(self) -> list[Kernel]:
        return self._calls

    def run(self, out: HostArray, /, *inputs: HostArray) -> None:
        x, *affine = inputs
        scale, bias = (affine[0], affine[-1]) if affine else (x, x)  # one that is absent is never read
        summaries = np.empty(self._summaries)
        for kernel in self._calls:
            kernel(out, x, self._eps, scale, bias, summaries)


ALGORITHMS: Algorithms = {Normalize: [Algorithm("passes", NormalizePlan)]}
