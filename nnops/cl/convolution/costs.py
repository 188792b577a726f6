"""How long a kernel should take on a GPU, in cycles. The rates are the device's, and other constants fit an H200."""

from nnops._base.operand import ceil_div
from nnops._core.convolution.problem import Convolution
from nnops.cl.driver.context import Context


def traffic(context: Context, nbytes: int) -> float:
    return nbytes / context.compute_units / context.rates.bytes_per_cycle


def moved_bytes(problem: Convolution) -> int:
    return problem.x.nbytes + problem.w.nbytes + problem.result.nbytes * (1 + problem.has_residual)


def soft_maximum(*limits: float) -> float:
    """Limits that are near each other never overlap perfectly."""
    return float(sum(limit**3 for limit in limits) ** (1 / 3))


def packing(context: Context, problem: Convolution, packed_bytes: int) -> float:
    """What a call pays to pack its weights, unless a layer keeps them."""
    if problem.keeps_weights:
        return 0
    return context.rates.launch_cycles + traffic(context, problem.w.nbytes + packed_bytes)


def duration(
    context: Context, problem: Convolution, groups: int, at_once: float, busy: float, latency: float
) -> float:
    """A soft maximum of the three limits: arithmetic, waiting and memory.

    A compute unit holds `at_once` of the work-groups at a time. Each group takes `busy` cycles of the unit's
    arithmetic, and `latency` cycles from start to end when it has the unit to itself.
    """
    per_unit = ceil_div(groups, context.compute_units)
    waiting = ceil_div(per_unit, max(int(at_once), 1)) * latency
    return soft_maximum(per_unit * busy, waiting, traffic(context, moved_bytes(problem)))
