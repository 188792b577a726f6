"""The unit of a device's event times. It should be the nanosecond, but Apple silicon counts ticks of about 42."""

import time
from typing import Any

import numpy as np
import pyopencl as cl

from nnops._base.errors import UnsupportedError
from nnops.cl.driver.platforms import driver_name

_PAUSE = 0.02  # seconds


def _both_clocks(queue: Any, buffer: Any) -> tuple[int, int, int]:
    """The device's time at the end of a tiny copy, between the host's times before and after it."""
    before = time.perf_counter_ns()
    event = cl.enqueue_copy(queue, buffer, np.zeros(4, np.uint8), is_blocking=False)
    event.wait()
    return before, event.profile.end, time.perf_counter_ns()


def nanoseconds_per_tick(context: Any) -> float:
    """Times a pause by both clocks. The answer is exactly 1 unless the measurement rules that out."""
    queue = cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)
    buffer = cl.Buffer(context, cl.mem_flags.READ_WRITE, 4)
    _both_clocks(queue, buffer)  # the first copy is slow
    first_before, first, first_after = _both_clocks(queue, buffer)
    time.sleep(_PAUSE)
    second_before, second, second_after = _both_clocks(queue, buffer)
    if second <= first:
        raise UnsupportedError(f"{driver_name(queue.device)} does not time its kernels")
    least, most = (
        span / (second - first) for span in (second_before - first_after, second_after - first_before)
    )
    return 1 if least / 2 <= 1 <= 2 * most else (least + most) / 2
