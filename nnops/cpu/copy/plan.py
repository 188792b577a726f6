"""The plan of a strided copy."""

from collections.abc import Callable
from functools import partial

import numpy as np

from nnops._base.tensor import HostArray
from nnops._core.backend import Algorithm, Algorithms, Plan
from nnops._core.copy.problem import Copy
from nnops._core.walk import Walk
from nnops.cpu.runtime.memory import WORTH_ALIGNING, aligned_empty
from nnops.cpu.runtime.pool import Kernel
from nnops.cpu.runtime.walk import WalkingKernel

_BLOCK = 4
_RUN_CHUNK = 512
_CHUNK = 64  # of a transposition: so many lines of the source stay in the first-level cache


def _crossing(walk: Walk) -> tuple[int, int] | None:
    """The axes along which the target and the source lie in memory, if they differ."""
    target, source = (stream.steps for stream in walk.streams[:2])
    if target[-1] == 1 and source[-1] != 1 and 1 in source and 0 not in walk.shape:
        return len(target) - 1, source.index(1)
    return None


class CopyPlan(Plan):
    is_recordable = True

    def __init__(self, problem: Copy, config: None = None) -> None:
        self.result = problem.result
        empty = aligned_empty if self.result.nbytes >= WORTH_ALIGNING else np.empty
        self._allocate: Callable[[], HostArray] = partial(empty, self.result.size, self.result.dtype)
        source, target = problem.source_dtype, problem.result.dtype
        self._fill = np.asarray(problem.fill_value, target)
        if source == target and not problem.flushes:  # only the size matters, so dtypes share kernels
            source = target = np.dtype(f"V{target.itemsize}")
        constants = dict(
            source_dtype=source, target_dtype=target, guards=len(problem.guards), flushes=problem.flushes
        )
        sizes, walk = dict(fills=int(problem.fill is not None)), problem.walk()
        crossing = _crossing(walk) if target.itemsize <= 8 else None
        if crossing is None:
            self._across = self._fill
            self._kernel = WalkingKernel("copy.copy", constants, walk, problem.guards, sizes=sizes)
            return

        # The walk's rows follow the target's contiguous axis, unless that is short. The kernel loops over the other.
        gathers = walk.shape[crossing[0]] > _BLOCK or walk.shape[crossing[1]] <= _BLOCK
        along, across = crossing if gathers else crossing[::-1]
        height, others = walk.shape[across], [axis for axis in range(len(walk.shape)) if axis not in crossing]
        # Order the remaining axes by the operand that is read or written with a stride.
        others.sort(key=lambda axis: -abs(walk.steps(axis)[gathers]))
        self._across = np.array(walk.steps(across), np.int64)
        name, chunk, shape = "copy.transpose", _CHUNK, dict(block_rows=min(height, _BLOCK))
        run_steps = [stream.steps for stream in (walk.streams[gathers], *walk.streams[2:])]
        is_one_run = all(steps[along] == height * steps[across] for steps in run_steps)
        if (
            height <= _BLOCK
            and is_one_run
            and source == target
            and (not problem.guards or gathers == sizes["fills"])
        ):
            name, chunk, shape = "copy.interleave", _RUN_CHUNK, dict(ways=height)
        self._kernel = WalkingKernel(
            name,
            {**constants, **shape, "gathers": gathers},
            walk.along([*others, along]),
            problem.guards,
            sizes={**sizes, "height": height},
            element_cost=height,
            max_chunk=chunk,
            reorders=False,
        )

    def kernels(self) -> list[Kernel]:
        return [self._kernel.kernel]

    def run(self, out: HostArray, /, *inputs: HostArray) -> None:
        self._kernel(out, inputs[0], self._fill, self._across)

    def __call__(self, x: HostArray) -> HostArray:
        """The copy, in a new flat array."""
        out = self._allocate()
        self._kernel(out, x, self._fill, self._across)
        return out


ALGORITHMS: Algorithms = {Copy: [Algorithm("copy", CopyPlan)]}
