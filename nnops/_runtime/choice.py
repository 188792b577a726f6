"""The choice of algorithm and config: the user's, then a stored measurement, then the backend's cost model."""

import contextlib
import hashlib
import os
import sys
import threading
from pathlib import Path
from typing import Any, NamedTuple

from nnops._core import winograd
from nnops._core.backend import Algorithm, Problem
from nnops._core.convolution import Convolution
from nnops._core.errors import UnsupportedError
from nnops._core.settings import cache_dir
from nnops._runtime.devices import Device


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
        why = reasons[0] if reasons else "this device has no such kernel"
        if wanted == "winograd" and isinstance(
            problem, Convolution
        ):  # what rules it out on every device comes first
            why = winograd.refusal(problem) or why
        raise UnsupportedError(f"algorithm {wanted!r} does not apply: {why}")
    if problem.result.size == 0:
        return [Choice(usable[0], None)]
    found = [Choice(algorithm, config) for algorithm in usable for config in algorithm.configs(problem)]
    return sorted(found, key=lambda choice: choice.algorithm.cost(problem, choice.config))


def choose(device: Device, problem: Problem) -> Choice:
    found = candidates(device, problem)
    if problem.is_tunable:
        with contextlib.suppress(OSError):
            winner = _winner_file(device, problem).read_bytes()
            return next((choice for choice in found if str(choice).encode() == winner), found[0])
    return found[0]


def _winner_file(device: Device, problem: Problem) -> Path:
    """It holds the name of a candidate, so a damaged one matches none and is ignored."""
    key = repr((sys.modules["nnops"].__version__, device.description, problem))
    return cache_dir() / "tuning" / hashlib.sha256(key.encode()).hexdigest()[:40]


def keep_winner(device: Device, problem: Problem, choice: Choice) -> None:
    path = _winner_file(device, problem)
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(f".{os.getpid()}-{threading.get_ident()}.tmp")
    draft.write_bytes(str(choice).encode())
    draft.replace(path)
    device._plans.clear()
