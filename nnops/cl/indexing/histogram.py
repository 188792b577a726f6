"""Histograms. Counts take atomics. Weights are sorted by bin instead, so that their sums are the same every time."""

import numpy as np

from nnops._base.dtypes import int64, uint32, uint64
from nnops._base.operand import Operand, ceil_div, contiguous
from nnops._base.tensor import Strided
from nnops._core.backend import Algorithms, Plan
from nnops._core.expression import apply
from nnops._core.indexing.problem import Histogram, Scan, gather, histogram, sort
from nnops._core.map.problem import elementwise, identity
from nnops.cl.codegen import language
from nnops.cl.codegen.reduction_groups import capacity
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Kernel
from nnops.cl.indexing.scan import ScanPlan
from nnops.cl.indexing.scattering import GatherPlan
from nnops.cl.indexing.sort import SortPlan
from nnops.cl.indexing.staging import densifier
from nnops.cl.map.plan import MapPlan

_LOCAL_BINS = 4096
_FEWEST_PER_ITEM = 16  # places, to make up for clearing and adding a work-group's own bins
_FAN_BITS = 5


class _Zeros(Plan):
    is_recordable = True

    def __init__(self, context: Context, result: Operand) -> None:
        zero = Operand((), result.dtype, (), immediate=True)
        self._fill = MapPlan(context, elementwise([zero], identity, None, result.shape))

    def run(self, out: Strided, /, *inputs: Strided) -> None:
        self._fill.run(out, 0)


class _Counts(Plan):
    is_recordable = True

    def __init__(self, context: Context, problem: Histogram) -> None:
        places = problem.places
        self._clear, self._dense = _Zeros(context, problem.result), densifier(context, places)
        self._kernel = Kernel(
            context,
            "histogram",
            macros={
                "place_t": language.stored_type(places.dtype),
                "LOCAL_BINS": _LOCAL_BINS,
            },
            buffers=["y", "places"],
            sizes=dict(size=places.size, bins=problem.result.size),
            items=min(ceil_div(places.size, _FEWEST_PER_ITEM), capacity(context)),
        )

    def run(self, out: Strided, /, *inputs: Strided) -> None:
        self._clear.run(out)
        self._kernel(out, self._dense(inputs[0]))


class _Sums(Plan):
    is_recordable = True

    def __init__(self, context: Context, problem: Histogram, weights: Operand) -> None:
        size, bins, dtype = weights.size, problem.result.size, weights.dtype
        self._context, self._dense = context, densifier(context, weights)
        self._keys = contiguous((size,), uint32)
        self._order = contiguous((size,), int64)
        self._ends = contiguous((bins,), int64)
        # The places that count for nothing go to one more bin, which sorts last.
        bound = Operand((), uint64, (), immediate=True)
        clamp = elementwise(
            [problem.places, bound],
            lambda x, top: apply("minimum", x.astype(uint64), top),
            uint32,
            c_order=True,
        )
        self._clamp, self._bins = MapPlan(context, clamp), np.uint64(bins)
        self._sort = SortPlan(
            context, sort([self._keys], gives_indices=True, stable=True), bits=bins.bit_length()
        )
        self._count = _Counts(context, histogram([self._keys], bins))
        self._scan = ScanPlan(context, Scan(self._ends, "add", self._ends, 0))
        self._terms = contiguous((size,), dtype)
        self._gather = GatherPlan(context, gather([self._terms, self._order], 0), None)
        self._levels = []
        for shift in range(0, size.bit_length(), _FAN_BITS):
            blocks = size >> shift + _FAN_BITS
            kernel = Kernel(
                context,
                "sum_bins",
                macros={"weight_t": language.stored_type(dtype), "FAN_BITS": _FAN_BITS},
                buffers=["y", "next", "terms", "ends"],
                sizes=dict(blocks=blocks, bins=bins, shift=shift),
                items=max(blocks, bins),
            )
            self._levels.append((kernel, contiguous((blocks,), dtype)))
        self.workspace = self._sort.workspace + sum(
            x.nbytes for x in (self._keys, self._order, self._terms, self._ends)
        )

    def run(self, out: Strided, /, *inputs: Strided) -> None:
        (places, weights), empty = inputs, self._context.empty
        self._clamp.run(keys := empty(self._keys), places, self._bins)
        self._sort.run(order := empty(self._order), keys)
        self._count.run(ends := empty(self._ends), keys)
        self._scan.run(ends, ends)
        self._gather.run(terms := empty(self._terms), self._dense(weights), order)
        for kernel, layout in self._levels:
            kernel(out, sums := empty(layout), terms, ends)
            terms = sums


def _plan(context: Context, problem: Histogram, config: None) -> Plan:
    if not problem.places.size:
        return _Zeros(context, problem.result)
    return _Counts(context, problem) if problem.weights is None else _Sums(context, problem, problem.weights)


def algorithms(context: Context) -> Algorithms:
    return {Histogram: [context.algorithm("histogram", _plan)]}
