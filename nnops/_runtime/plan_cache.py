"""A bounded cache from a call's key to its planned step."""

import contextlib
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from nnops._base.tensor import View
from nnops._core.backend import Plan, Problem

_MAX_STEPS = 2048
_MAX_RESIDENT_BYTES = 2**28


class Step(NamedTuple):
    """A problem and how it will be solved."""

    problem: Problem
    algorithm: str
    config: Any
    plan: Plan
    allocate: Callable[[], View]  # the result
    writes_out: bool = False  # whether the plan can write straight into the caller's `out`


class PlanCache(dict[Hashable, Step]):
    """Drops its oldest steps when it is full. It takes no lock, so a fork can't catch it holding one."""

    _resident = 0  # bytes. Those of steps that have gone stay in it until the next trimming.

    def __init__(self) -> None:
        self._rankings: dict[Hashable, Sequence[Any]] = {}

    def clear(self) -> None:
        super().clear()
        self._rankings = {}

    def ranking(self, key: Hashable, rank: Callable[[], Sequence[Any]]) -> Sequence[Any]:
        """The cached ranking of algorithms and configs, for problems that differ only in size."""
        if (found := self._rankings.get(key)) is None:
            if len(self._rankings) >= _MAX_STEPS:
                self._rankings = {}
            found = self._rankings[key] = rank()
        return found

    def keep(self, key: Hashable, step: Step) -> Step:
        self[key] = step
        self._resident += step.plan.resident
        if self._resident > _MAX_RESIDENT_BYTES or len(self) > _MAX_STEPS:
            self._trim()
        return step

    def _trim(self) -> None:
        entries = self.copy()
        resident = sum(step.plan.resident for step in entries.values())
        surplus = len(entries) - _MAX_STEPS * 3 // 4 if len(entries) > _MAX_STEPS else 0
        for key, step in entries.items():
            if surplus <= 0 and resident <= _MAX_RESIDENT_BYTES:
                break
            with contextlib.suppress(KeyError):  # another thread is trimming too
                del self[key]
            surplus, resident = surplus - 1, resident - step.plan.resident
        self._resident = resident
