"""The choice of algorithm and config: the user's, then a stored measurement, then the backend's cost model."""

import sys
from types import SimpleNamespace
from typing import Any, NamedTuple

from nnops._core.backend import Algorithm, Problem
from nnops._core.disk_cache import Entry
from nnops._core.errors import UnsupportedError
from nnops._runtime.devices import Device

tuning = SimpleNamespace(changes=0)  # so that whoever else keeps plans can tell that they are stale


class Choice(NamedTuple):
    algorithm: Algorithm[Any]
    config: Any

    def __str__(self) -> str:
        return f"{self.algorithm.name} {self.config}"


def candidates(device: Device, problem: Problem) -> list[Choice]:
    """Every way to solve the problem that the user allows, the one with the lowest estimated cost first."""
    wanted = problem.requested_algorithm
    allowed = [a for a in device._backend.algorithms[type(problem)] if wanted in ("auto", a.name)]
    reasons = [algorithm.refusal(problem) for algorithm in allowed]
    usable = [algorithm for algorithm, reason in zip(allowed, reasons, strict=True) if reason is None]
    if not usable:
        why = reasons[-1] if reasons else "this device has no such kernel"
        raise UnsupportedError(f"algorithm {wanted!r} does not apply: {why}")
    if problem.result.size == 0:
        return [Choice(usable[0], None)]
    found = [Choice(algorithm, config) for algorithm in usable for config in algorithm.configs(problem)]
    return sorted(found, key=lambda choice: choice.algorithm.cost(problem, choice.config))


def choose(device: Device, problem: Problem) -> Choice:
    found = candidates(device, problem)
    winner = _winner(device, problem).read() if problem.is_tunable else None
    return (
        next((choice for choice in found if str(choice).encode() == winner), found[0]) if winner else found[0]
    )


def _winner(device: Device, problem: Problem) -> Entry:
    """It holds the name of a candidate."""
    return Entry(
        "tuning", "winner", repr((sys.modules["nnops"].__version__, device.description, problem)).encode()
    )


def keep_winner(device: Device, problem: Problem, choice: Choice) -> None:
    _winner(device, problem).write(str(choice).encode())
    device._plans.clear()
    tuning.changes += 1
