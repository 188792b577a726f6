"""`profile`: the time that each kernel takes, by its device's own clock."""

import itertools
import json
import os
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

from nnops._base.errors import current_operator
from nnops._core.backend import Timing
from nnops._runtime.devices import Device
from nnops._runtime.scope import node_names, scope

T = TypeVar("T")


class ProfileEvent(NamedTuple):
    """One run of a kernel, or one transfer. `start` is in seconds from the profile's first event.

    The kernels of one step, as `explain` lists steps, have the same number in `step`.
    """

    operator: str
    kernel: str
    device: str
    start: float
    seconds: float
    step: int


class Profile:
    """What `profile` returns. Printing it gives the time per kernel, the longest first.

    Reading it waits for the work that it has seen.
    """

    def __init__(self) -> None:
        self._seen: list[tuple[str, str, str, list[Timing]]] = []  # operator, device, a model's nodes
        self._outer: dict[int, list[tuple[Profile, ...]]] = defaultdict(list)

    def __enter__(self) -> Self:
        self._outer[threading.get_ident()].append(listening.get())
        listening.set(tuple({*listening.get(), self}))
        return self

    def __exit__(self, *error: object) -> None:
        listening.set(self._outer[threading.get_ident()].pop())

    @property
    def events(self) -> tuple[ProfileEvent, ...]:
        """In order. Each has ``operator``, ``kernel``, ``device``, ``start``, ``seconds`` and ``step``."""
        events = [
            ProfileEvent(operator, timing.kernel, device, *timing.interval(), step)
            for step, (operator, device, _, timings) in enumerate(self._seen)
            for timing in timings
        ]
        first = min((event.start for event in events), default=0)
        return tuple(e._replace(start=(e.start - first) / 1e9, seconds=e.seconds / 1e9) for e in events)

    @property
    def seconds(self) -> float:
        """The time of all the events, added up."""
        return sum(event.seconds for event in self.events)

    def __repr__(self) -> str:
        times: dict[tuple[str, ...], list[float]] = defaultdict(list)
        slowest: dict[tuple[str, ...], str] = {}
        for event in sorted(self.events, key=lambda event: event.seconds):
            slowest[event[:3]] = self._seen[event.step][2]
            times[event[:3]].append(event.seconds)
        total = sum(map(sum, times.values()))
        rows = [("operator", "kernel", "device", "calls", "each, us", "total, ms", "share")]
        for (operator, kernel, device), runs in sorted(times.items(), key=lambda item: -sum(item[1])):
            spent = sum(runs)
            figures = f"{spent / len(runs) * 1e6:.1f}", f"{spent * 1e3:.3f}", f"{spent / (total or 1):.0%}"
            rows.append((operator, kernel, device, str(len(runs)), *figures))
        rows.append(("all", "", "", str(sum(map(len, times.values()))), "", f"{total * 1e3:.3f}", ""))
        formats = [
            f"{'<' if i < 3 else '>'}{max(map(len, column))}"
            for i, column in enumerate(zip(*rows, strict=True))
        ]
        nodes = ["slowest node" * any(slowest.values()), *(slowest[row[:3]] for row in rows[1:-1]), ""]
        lines = zip(rows, nodes, strict=True)
        return "\n".join("  ".join([*map(format, row, formats), node]).rstrip() for row, node in lines)

    def __getstate__(self) -> dict[str, Any]:
        steps = [(*names, [(t.kernel, t.interval()) for t in timings]) for *names, timings in self._seen]
        return {
            "steps": [(*names[:2], intervals) for *names, intervals in steps],
            "nodes": [step[2] for step in steps],
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        Profile.__init__(self)
        # nnops 0.1.0 could pickle only an empty profile, and wrote no steps.
        steps = zip(state.get("steps", ()), state.get("nodes", itertools.repeat("")), strict=False)
        for (operator, device, intervals), nodes in steps:
            timings = [Timing(kernel, partial(tuple, interval)) for kernel, interval in intervals]
            self._seen.append((operator, device, nodes, timings))

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the events as Chrome's trace JSON, which Perfetto opens. Each device has a track."""
        events = self.events
        tracks = {device: track for track, device in enumerate(sorted({e.device for e in events}), 1)}
        trace: list[dict[str, Any]] = [
            dict(ph="M", name="thread_name", pid=1, tid=track, args={"name": device})
            for device, track in tracks.items()
        ]
        for operator, kernel, device, start, seconds, step in events:
            name = f"{operator}: {kernel}"
            trace.append(
                dict(ph="X", name=name, pid=1, tid=tracks[device], ts=start * 1e6, dur=seconds * 1e6)
            )
            if nodes := self._seen[step][2]:
                trace[-1]["args"] = {"nodes": nodes}
        Path(path).write_text(json.dumps({"traceEvents": trace}), encoding="utf-8")


listening: ContextVar[tuple[Profile, ...]] = ContextVar("listening", default=())


def profile() -> Profile:
    """Time the kernels and transfers that this thread starts inside a ``with`` block.

    OpenCL work is timed by the device and stays asynchronous. On the CPU, a kernel's first run includes the time to
    compile or load it.

    Examples
    --------
    >>> with nn.profile() as p:
    ...     y = nn.conv2d(np.ones((8, 8, 3)), np.ones((4, 3, 3, 3)))
    >>> [event.operator for event in p.events]
    ['conv2d']
    """
    return Profile()


def timed(
    device: Device,
    kernel: str,
    work: Callable[..., T],
    *args: Any,
    operator: str = "",
    origins: Sequence[str] = (),
) -> T:
    """``work(*args)``, reported to the profiles that are listening."""
    profiles = listening.get()
    if not profiles:
        return work(*args)
    try:
        listening.set(())  # it is reported as a whole
        with device._backend.timing(kernel) as timings:
            result = work(*args)
    finally:
        listening.set(profiles)
    # An array's methods and operators have no name of their own.
    node = scope.get()
    operator = operator or (node.operator if node else current_operator()) or "Array"
    for listener in profiles:
        listener._seen.append((operator, device.name, ", ".join(origins or node_names()), timings))
    return result
