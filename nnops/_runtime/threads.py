"""How many threads the CPU's operators use."""

from nnops._base import arguments, settings
from nnops._base.errors import named
from nnops._runtime.choice import forget_plans
from nnops._runtime.devices import CPU


@named
def set_num_threads(n: int) -> None:
    """Set how many threads an operator on ``"cpu"`` may use, the caller's included.

    No other library's threads are affected, and results don't depend on the number.
    """
    count = settings.checked_threads("n", arguments.integer("n", n))
    if count != vars(settings.threads).get("count"):
        settings.threads.count = count
        forget_plans(CPU)  # their tasks are sized for the threads


def get_num_threads() -> int:
    """Return how many threads an operator on ``"cpu"`` may use.

    The default is ``NNOPS_NUM_THREADS``, or else the number of CPUs that this process is allowed.
    """
    return settings.threads.count
