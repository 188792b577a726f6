"""A histogram in two phases: each part of the input fills bins of its own, and then those are added up in order."""

from collections.abc import Callable
from typing import Any

from nnops._base.dtypes import DType, float64, int64
from nnops.cpu.codegen.functions import convert, minimum
from nnops.cpu.codegen.vectors import (
    Pointer,
    Value,
    Variable,
    constant,
    either,
    emitted_kernel,
    loop,
    pointers,
    when,
)
from nnops.cpu.codegen.walk import scratch_of


def count(place: DType, weight: DType | None) -> Callable[..., None]:
    total = int64 if weight is None else float64

    @emitted_kernel
    def kernel(task: Value, worker: Value, p: Any, buffers: Pointer) -> None:
        y, places, weights = pointers(buffers, weight or int64, place, weight or int64)
        partials = scratch_of(p, buffers, 3, worker, total)
        first = (task - p.parts) * p.band
        with either(task < p.parts) as (counts, adds_up):
            with counts:
                own = partials + task * p.bins
                with loop(0, p.bins) as index:
                    (own + index).store(constant(0, total))
                with loop(task * p.part, minimum((task + 1) * p.part, p.size)) as at:
                    index = convert(places[at * p.place_step], int64)
                    term = constant(1) if weight is None else convert(weights[at * p.weight_step], total)
                    with when(index.below(p.bins)):
                        (own + index).store(own[index] + term)

            with adds_up, loop(first, minimum(first + p.band, p.bins)) as index:
                whole = Variable(partials[index])
                with loop(1, p.parts) as part:
                    whole.value += partials[part * p.bins + index]
                (y + index).store(convert(whole.value, y.dtype))

    return kernel
