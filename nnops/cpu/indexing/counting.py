"""The plan of a histogram in a compiled function."""

from nnops._base.operand import Operand, ceil_div
from nnops._base.tensor import HostArray
from nnops._core.backend import Algorithm, Plan
from nnops._core.indexing.problem import Histogram
from nnops.cpu.runtime.pool import Kernel

# The parts depend on the sizes alone, so that sums of weights have the same bits on any number of threads.
_MAX_PARTS, _MIN_PART = 32, 2**14
_PLACES_PER_BIN = 4  # of a part. With fewer, clearing and adding up its bins would cost more than counting.
_BAND = 2**11  # bins


def _step(x: Operand | None) -> int | None:
    flat = x and x.reshaped((x.size,))
    return flat and flat.strides[0]


class HistogramPlan(Plan):
    is_recordable = True

    def __init__(self, problem: Histogram, config: None) -> None:
        places, weights, bins = problem.places, problem.weights, problem.result.size
        parts = min(max(places.size // max(_MIN_PART, _PLACES_PER_BIN * bins), 1), _MAX_PARTS)
        sizes = dict(size=places.size, bins=bins, parts=parts, part=ceil_div(places.size, parts), band=_BAND)
        self._kernel = Kernel(
            "counting.count",
            dict(place=places.dtype, weight=weights and weights.dtype),
            sizes | dict(place_step=_step(places) or 0, weight_step=_step(weights) or 0),
            tasks=parts + ceil_div(bins, _BAND),
            cost=4 * places.size + 2 * parts * bins,
            barriers=[parts],
            shared=8 * parts * bins,
        )
        self.workspace = self._kernel.workspace

    def kernels(self) -> list[Kernel]:
        return [self._kernel]

    def run(self, out: HostArray, /, *inputs: HostArray) -> None:
        self._kernel(out, inputs[0], inputs[-1])  # without weights, the places stand in


def _refusal(problem: Histogram) -> str | None:
    is_flat = None not in map(_step, filter(None, (problem.places, problem.weights)))
    return (
        None if problem.is_in_graph and is_flat else "it takes a compiled function's evenly spaced elements"
    )


HISTOGRAM = Algorithm[Histogram]("parts", HistogramPlan, _refusal)
