"""Finds a backend's algorithms, so that a new plan needs no line in any other file."""

import importlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def in_families(backend: str, name: str) -> Iterator[Any]:
    """Whatever has that name in the modules of the package `backend` whose folder is named after one of `_core`.

    Those of Numba kernels are left out, as only the compiler imports them.
    """
    core = Path(__file__).parent
    for path in sorted(Path(importlib.import_module(backend).__path__[0]).glob("*/[a-z]*.py")):
        if (core / path.parent.name).is_dir() and not path.stem.endswith("_kernel"):
            module = importlib.import_module(f"{backend}.{path.parent.name}.{path.stem}")
            if hasattr(module, name):
                yield getattr(module, name)
