"""Frozen dataclasses that are quick to define and to make.

`dataclass(frozen=True)` compiles six methods for each class, which would be a third of the time of ``import nnops``.
"""

from dataclasses import MISSING, FrozenInstanceError, dataclass, field, fields
from operator import attrgetter
from typing import Any, TypeVar, dataclass_transform

T = TypeVar("T")


def _refuse_change(self: object, name: str, value: object = None) -> None:
    raise FrozenInstanceError(f"cannot change field {name!r}")


def _repr(self: Any) -> str:
    shown = (f"{each.name}={getattr(self, each.name)!r}" for each in fields(self) if each.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
def frozen(cls: type[T]) -> type[T]:
    """As ``dataclass(frozen=True)``, with no factories and no ``__post_init__``. Subclasses need it too."""
    cls.__doc__ = cls.__doc__ or cls.__name__  # or `dataclass` would work out a signature for it
    decorated: Any = dataclass(init=False, repr=False, eq=False)(cls)
    declared = fields(decorated)
    names = [each.name for each in declared]
    defaults = {each.name: each.default for each in declared if each.default is not MISSING}
    values, count = attrgetter(*names) if names else type, len(names)

    def __init__(self: object, *by_position: object, **by_name: object) -> None:
        vars(self).update(defaults)
        (own := vars(self)).update(zip(names, by_position, strict=False), **by_name)
        if len(own) != count or len(by_position) + len(by_name) > count:
            raise TypeError(f"the fields of {cls.__name__} are {names}")

    def __eq__(self: object, other: object) -> Any:
        return values(self) == values(other) if type(other) is type(self) else NotImplemented

    def __hash__(self: object) -> int:
        return hash(values(self))

    methods = dict(__init__=__init__, __eq__=__eq__, __hash__=__hash__, __repr__=_repr)
    for name, method in dict(methods, __setattr__=_refuse_change, __delattr__=_refuse_change).items():
        if name not in vars(cls):
            setattr(cls, name, method)
    return cls
