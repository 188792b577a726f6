"""The names by which pickles refer to nnops. This module never moves, and never loses a name.

A pickle refers to a class or a function by its module and its name. So that private modules can move, a public one
is given its public module. A class with no public name, such as that of a compiled function, is given this module.
"""

import importlib
import importlib.machinery
import importlib.util
import inspect
import sys
from types import ModuleType
from typing import Any, Self

from nnops._api.decompositions import EigResult, QRResult, SlogdetResult, SVDResult
from nnops._api.distributions import _Distributions
from nnops._api.dtypes import FloatInfo, Info, IntegerInfo
from nnops._api.sets import UniqueAllResult, UniqueCountsResult, UniqueInverseResult
from nnops._graph.compiled import CompiledFunction
from nnops._interop.signatures import TopKResult
from nnops._ops.explanation import ExplainedStep
from nnops._ops.layers import _Layer
from nnops._runtime.profiling import ProfileEvent

__all__ = [
    "CompiledFunction", "EigResult", "ExplainedStep", "FloatInfo", "Info", "IntegerInfo", "Omitted", "ProfileEvent",
    "QRResult", "SVDResult", "SlogdetResult", "TopKResult", "UniqueAllResult", "UniqueCountsResult",
    "UniqueInverseResult", "_Distributions", "_Layer",
]  # fmt: skip

# The private names in the pickles of nnops 0.1.0, under the module that they had then. Each resolves to today's class
# or function of that name, which is public or listed above. "Old=New" resolves to the one called New.
_OLD_NAMES = {
    "_api.array": "Array",
    "_api.decompositions": "EigResult QRResult SlogdetResult SVDResult "
    "cholesky det eig eigh eigvals eigvalsh inv qr slogdet solve svd svdvals",
    "_api.dtypes": "FloatInfo Info IntegerInfo",
    "_api.sets": "UniqueAllResult UniqueCountsResult UniqueInverseResult",
    "_core.errors": "LimitError=ShapeError TwoDevicesError=ValueError ValuesNeededError=UnsupportedError",
    "_core.expression": "Expr=Omitted",
    "_core.picking": "Margins=Omitted",
    "_core.pooling": "Sliding=Omitted",
    "_core.resampling": "Shares=Omitted",
    "_core.resizing": "Interpolated=Omitted Nearest=Omitted",
    "_formats.model": "Model",
    "_graph.compiled": "CompiledFunction",
    "_interop.quantized": "QuantizedArray",
    "_ops.explanation": "ExplainedStep",
    "_ops.layers": "_Layer",
    "_ops.selection": "TopKResult",
    "_runtime.profiling": "Profile ProfileEvent",
}


class Omitted:
    """Replaces an internal object among the parameters of an old `Explanation`, once its class is gone."""

    def __new__(cls, *fields: object) -> Self:
        return super().__new__(cls)

    def __repr__(self) -> str:
        return "..."


def set_home(value: Any, module: str) -> None:
    """Make pickles name `module` for one of our classes or functions."""
    if (
        callable(value)
        and not inspect.ismethod(value)
        and getattr(value, "__module__", "").startswith("nnops._")
    ):
        value.__module__ = module
        if inspect.isclass(value):
            for method in filter(inspect.isfunction, vars(value).values()):
                set_home(method, module)


def _old_module(name: str) -> ModuleType:
    """The module of that name, or an empty one in its place if there no longer is one."""
    if name not in sys.modules:
        _old_module(name.rpartition(".")[0])
        if importlib.util.find_spec(name) is None:
            spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
            sys.modules[name] = importlib.util.module_from_spec(spec)
    return importlib.import_module(name)


def register(*public_modules: ModuleType) -> None:
    """Give each class and function its lasting name, and keep the old names importable.

    Python imports a package before any module in it, so this has run by the time that pickle looks for an old name.
    """
    current: dict[str, Any] = {"ValueError": ValueError}
    for module in (*public_modules, sys.modules[__name__]):
        for name in vars(module).keys() & module.__all__:  # lazy names get their home when they load
            set_home(value := getattr(module, name), module.__name__)
            current.setdefault(name, value)
    for path, entries in _OLD_NAMES.items():
        for entry in entries.split():
            old, _, new = entry.partition("=")
            vars(_old_module(f"nnops.{path}")).setdefault(old, current[new or old])
