"""The generators from which a model's random operators draw."""

from contextvars import ContextVar

import numpy as np

from nnops._runtime.recording import recording_to
from nnops.random import Generator, Philox


class Draws:
    """One model's. Without a seed of the model's, a node that has one draws from a generator of that seed."""

    def __init__(self, seed: int | None = None) -> None:
        self._seed = seed
        # They are made on first use, as NumPy's seeding is slow to import.
        self._generators: dict[int | None, Generator] = {}

    def generator(self, node_seed: float | None) -> Generator:
        seed = self._seed
        if seed is None and node_seed is not None:
            seed = int(np.float32(node_seed).view(np.uint32))
        if seed not in self._generators:
            with recording_to(None):  # one that is seeded in a trace would repeat its numbers in each call
                self._generators.setdefault(seed, Generator(Philox(seed)))
        return self._generators[seed]


model_draws: ContextVar[Draws] = ContextVar("model_draws")


def generator_for(node_seed: float | None) -> Generator:
    """Outside a call, as when a node is tried at load, it is one that is thrown away."""
    return (model_draws.get(None) or Draws()).generator(node_seed)
