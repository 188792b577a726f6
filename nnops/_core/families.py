"""Finds a backend's algorithms, so that a new plan needs no line in any other file."""

import os
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, MutableMapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from nnops._base.forking import lazy_import
from nnops._core.backend import Algorithm, Backend, Problem
from nnops._core.convolution.polyphase import transposed_twins
from nnops._core.filtering.pooling import with_running_pooling

_PACKAGE = Path(__file__).parents[1]
_Listed: TypeAlias = Sequence[Algorithm[Any]]


def in_family(backend: str, family: str, name: str) -> Iterator[Any]:
    """Whatever has that name in the modules of one folder of a backend, if it has the folder.

    Those of Numba kernels are left out, as only the compiler imports them.
    """
    folder = _PACKAGE / backend / family
    for file in sorted(os.listdir(folder)) if folder.is_dir() else ():
        if file[0].isalpha() and file.endswith(".py") and not file.endswith("_kernel.py"):
            module = lazy_import(f"nnops.{backend}.{family}.{file.removesuffix('.py')}")
            if hasattr(module, name):
                yield getattr(module, name)


class ByFamily(MutableMapping[type[Problem], _Listed]):
    """A backend's algorithms. Those of a family, which is a folder of `_core`, are imported when first asked for.

    To the backend's own `tables` of a family, it adds the algorithms that any backend can build from its others.
    """

    def __init__(self, backend: Backend, tables: Callable[[str], Iterable[Any]], few_filters: int) -> None:
        self._backend, self._tables, self._few_filters = backend, tables, few_filters
        self._found: dict[type[Problem], _Listed] = {}
        self._families: set[str] = set()

    def _load(self, family: str) -> None:
        if family in self._families:
            return
        found = dict(ChainMap(*self._tables(family)))
        if family == "convolution":
            found.update(transposed_twins(self._backend, found, self._few_filters))
        if family == "resample":
            found.update(with_running_pooling(self._backend, found))
        for kind, listed in found.items():
            self._found.setdefault(kind, listed)
        self._families.add(family)

    def __getitem__(self, kind: type[Problem]) -> _Listed:
        if kind not in self._found:
            self._load(kind.__module__.removeprefix("nnops._core.").partition(".")[0])
        return self._found[kind]

    def __setitem__(self, kind: type[Problem], listed: _Listed) -> None:
        self._found[kind] = listed

    def __delitem__(self, kind: type[Problem]) -> None:
        del self._found[kind]

    def __iter__(self) -> Iterator[type[Problem]]:
        for package in sorted(_PACKAGE.glob("_core/*/__init__.py")):
            self._load(package.parent.name)
        return iter(self._found)

    def __len__(self) -> int:
        return sum(1 for _ in self)
