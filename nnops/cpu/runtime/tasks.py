"""Sizing tasks for the threads at hand.

Only the way in which outputs are shared out may depend on the number of threads, and never the order of a sum.
"""

import math

from nnops._base.operand import ceil_div, round_up
from nnops._base.settings import threads

HAND_OFF = 3000  # cycles to post a launch and to hear that it is done
_HAND_OFF_PER_THREAD = 400


def threads_worth(cost: float) -> int:
    """How many threads finish so many cycles of work soonest."""
    return 1 if cost < 3 * HAND_OFF else int(math.sqrt(cost / _HAND_OFF_PER_THREAD))


def threads_for(cost: float) -> int:
    return min(threads_worth(cost), threads.count)


def even_band(items: int, most: int, cost: float) -> int:
    """The items of one task: at most `most`, and so that each thread gets as many tasks. `cost` is for them all."""
    tasks = round_up(ceil_div(max(items, 1), max(most, 1)), threads_for(cost))
    return ceil_div(max(items, 1), tasks)
