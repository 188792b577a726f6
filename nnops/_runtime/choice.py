"""The choice of algorithm and config: the user's, then a stored measurement, then the backend's cost model."""

import sys
import warnings
from collections.abc import Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple

from nnops._base.disk_cache import Entry, is_in_use
from nnops._base.errors import UnsupportedError
from nnops._base.settings import cache_dir
from nnops._core.backend import Algorithm, Problem
from nnops._runtime.devices import Device

_FOLDER = "tuning"
tuning = SimpleNamespace(changes=0)  # so that whoever else keeps plans can tell that they are stale
_unsaved: dict[tuple[Device, Problem], bytes] = {}  # winners that the disk refused


class Choice(NamedTuple):
    algorithm: Algorithm[Any]
    config: Any

    def __str__(self) -> str:
        return f"{self.algorithm.name} {self.config}"


def _usable(device: Device, problem: Problem) -> list[Algorithm[Any]]:
    wanted = problem.requested_algorithm
    allowed = [a for a in device._backend.algorithms[type(problem)] if wanted in ("auto", a.name)]
    if usable := [algorithm for algorithm in allowed if algorithm.refusal(problem) is None]:
        return usable
    why = allowed[-1].refusal(problem) if allowed else "this device has no such kernel"
    raise UnsupportedError(f"algorithm {wanted!r} does not apply: {why}")


def _ranked(usable: Sequence[Algorithm[Any]], problem: Problem) -> list[Choice]:
    if problem.result.size == 0:
        return [Choice(usable[0], None)]
    found = [Choice(algorithm, config) for algorithm in usable for config in algorithm.configs(problem)]
    if len(found) == 1:
        return found
    return sorted(found, key=lambda choice: choice.algorithm.cost(problem, choice.config))


def candidates(device: Device, problem: Problem) -> Sequence[Choice]:
    """Every way to solve the problem that the user allows, the one with the lowest estimated cost first."""
    usable = _usable(device, problem)
    traits, *others = {algorithm.traits for algorithm in usable}
    if others or traits is None or problem.result.size == 0 or (key := traits(problem)) is None:
        return _ranked(usable, problem)
    # A ranking keeps its algorithms alive, so their ids are not reused.
    return device._plans.ranking((*map(id, usable), key), partial(_ranked, usable, problem))


def can_solve(device: Device, problem: Problem) -> bool:
    """Whether the device has a kernel for it. Some kinds of problem are optional, as others can stand in."""
    return any(a.refusal(problem) is None for a in device._backend.algorithms.get(type(problem), ()))


def choose(device: Device, problem: Problem) -> Choice:
    found = candidates(device, problem)
    if not problem.is_tunable:
        return found[0]
    winner = _unsaved.get((device, problem)) if _unsaved else None
    if winner is None and is_in_use(_FOLDER):
        winner = _winner(device, problem).read()
    if not winner:
        return found[0]
    return next((choice for choice in found if str(choice).encode() == winner), found[0])


def _winner(device: Device, problem: Problem) -> Entry:
    """The cache entry with the name of the candidate that `tune` found fastest."""
    key = sys.modules["nnops"].__version__, device.description, problem
    return Entry(_FOLDER, "winner", repr(key).encode())


def keep_winner(device: Device, problem: Problem, choice: Choice) -> None:
    _unsaved[device, problem] = name = str(choice).encode()
    try:
        _winner(device, problem).write(name)
        _unsaved.pop((device, problem), None)
    except OSError as error:
        warnings.warn(
            f"tune: can't write to {cache_dir()} ({error.strerror}), so the winners last only for this process. "
            "Set NNOPS_CACHE_DIR to another folder.",
            RuntimeWarning,
            stacklevel=3,
        )
    finally:
        forget_plans(device)


def forget_plans(device: Device) -> None:
    device._plans.clear()
    tuning.changes += 1
