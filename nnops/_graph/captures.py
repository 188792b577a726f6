"""Finds the numbers and the random generators that a function takes from outside, which a trace then fixes.

The search reads bytecode, and runs none of the user's code. From the function and its arguments it follows the
global and closed-over variables that each function loads, and those attributes and keys of an object that any of
these functions names. It stays out of libraries.
"""

import collections
import dis
import functools
import inspect
import numbers
import operator
import random
import sys
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from nnops._base.nesting import map_leaves
from nnops._graph.contents import attributes, is_library, package_of, wrapped
from nnops._graph.value_keys import EXACT, value_key
from nnops.random import Generator

# Of a list, or of a dictionary whose keys the code doesn't name. A longer one is taken for data.
_MAX_ITEMS = 64
# With no seed, each call of one of these makes a new stream.
_MAKERS = ("default_rng", "RandomState", "Random", "SystemRandom")
# Ways to read an attribute without naming it in the code.
_REFLECTION = {"getattr", "hasattr", "vars", "dir", "eval", "exec", "format", "__dict__", "__getattribute__"}
_REFLECTION |= {"type", "__class__"}  # these lead to a constructor
_CONSTRUCTORS = ("__new__", "__init__", "__post_init__")
# Libraries that read no attributes from the objects that they are given, or keep in them.
_INCURIOUS = {
    "nnops", "numpy", "builtins", "abc", "argparse", "functools", "logging", "math", "time", "types", "typing",
}  # fmt: skip
_CALL_SETUP = ("PRECALL", "PUSH_NULL")


class Variable(NamedTuple):
    name: str  # as the source would spell it
    value: Any
    read: Callable[[], Any] | None  # gets its present value; None within an argument, which needs no watching

    def has_changed(self) -> bool:
        try:
            now = self.read() if self.read else self.value
        except (AttributeError, LookupError, TypeError, ValueError):
            return False  # it was deleted, so there is no newer value
        return now is not self.value and value_key(now) != value_key(self.value)

    def part(self, suffix: str, value: Any, get: Callable[[Any], Any]) -> "Variable":
        read = self.read
        return Variable(self.name + suffix, value, read and (lambda: get(read())))


class _Code(NamedTuple):
    """What a function's bytecode mentions, with that of the functions and comprehensions inside it."""

    global_names: list[str]
    attribute_names: set[object]  # and constants, which may be keys
    imports: set[str]  # packages
    unseeded: list[str]  # the makers of generators that it calls with no arguments


def _scanned(code: types.CodeType) -> _Code:
    found, previous_kind, previous = _Code([], set(), set(), []), "", None
    for instruction in dis.get_instructions(code):
        kind, argument = instruction.opname, instruction.argval
        if isinstance(argument, types.CodeType):
            inner = _scanned(argument)
            found.global_names.extend(inner.global_names)
            found.attribute_names.update(inner.attribute_names)
            found.imports.update(inner.imports)
            found.unseeded.extend(inner.unseeded)
        elif kind == "LOAD_GLOBAL":
            found.global_names.append(argument)
        elif kind == "STORE_ATTR" or (kind, previous_kind) == ("LOAD_ATTR", "COPY"):
            pass  # setting an attribute, as in `self.calls += 1`, doesn't make its value matter
        elif kind.startswith(("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER", "LOAD_CONST", "IMPORT_")):
            names = argument if isinstance(argument, tuple) else [argument]  # a `match` names them in a tuple
            found.attribute_names.update(name for name in names if isinstance(name, str))
            found.imports.update([argument.partition(".")[0]] if kind == "IMPORT_NAME" else [])
        elif kind == "CALL" and not argument and previous in _MAKERS:
            found.unseeded.append(f"{previous}()")
        if kind not in _CALL_SETUP:
            previous_kind, previous = kind, argument
    return found


def _modules_of(value: Any) -> list[str]:
    """Those whose code a use of the value may run."""
    if isinstance(value, types.ModuleType):
        return [value.__name__]
    if isinstance(value, types.FunctionType | types.BuiltinFunctionType):
        return [value.__module__ or "builtins"]
    return [base.__module__ for base in (value if isinstance(value, type) else type(value)).__mro__]


def _generator_of(value: Any) -> Any:
    """The generator that a value is, or that it is a method of, as `np.random.normal` is. Otherwise None."""
    if isinstance(value, types.MethodType | types.BuiltinMethodType):
        value = value.__self__
    if isinstance(value, Generator):
        value = value._source  # which counts only if it is NumPy's: Philox draws anew in each call
    kinds: tuple[type, ...] = (random.Random,)
    if "numpy.random" in sys.modules:  # it is slow to import, and until then there are none of its generators
        kinds += (np.random.Generator, np.random.RandomState, np.random.BitGenerator)
    return value if isinstance(value, kinds) else None


def _state(generator: Any) -> object:
    if isinstance(generator, random.SystemRandom):
        return object()  # it has none, and never repeats itself
    if isinstance(generator, random.Random):
        return generator.getstate()
    if isinstance(generator, np.random.RandomState):
        state = generator.get_state(legacy=False)
    else:
        state = getattr(generator, "bit_generator", generator).state
    return map_leaves(lambda leaf: np.asarray(leaf).tolist(), state)


class Captures:
    """Make one just before the trace."""

    def __init__(
        self,
        function: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        special_methods: bool = False,
    ) -> None:
        """With `special_methods`, it also follows all those of each class, as operators and constructors call them."""
        self._special_methods = special_methods
        self.numbers: list[Variable] = []
        self._generators: dict[Any, tuple[str, object]] = {}  # each one's name and state
        self.may_read_any = False  # whether code that can't be followed may read attributes beyond `names`
        self._unseeded: list[str] = []
        self.names: set[object] = {"__call__", "func", "args", "keywords"}
        # Attributes that no code has named yet.
        self._unnamed: dict[object, list[Variable]] = collections.defaultdict(list)
        self._package = package_of(function if hasattr(function, "__module__") else type(function))
        code = getattr(inspect.unwrap(function), "__code__", None)
        names = code.co_varnames[inspect.ismethod(function) : code.co_argcount] if code else ()
        given = {names[i] if i < len(names) else f"args[{i}]": x for i, x in enumerate(args)} | dict(kwargs)
        self._queue = [Variable(name, x, None) for name, x in (("self", function), *given.items())]
        seen = set()
        for variable in self._queue:
            if isinstance(variable.value, numbers.Number | np.bool):
                self.numbers += [variable] if variable.read else []
            elif (generator := _generator_of(variable.value)) is not None:
                self._generators.setdefault(generator, (variable.name, _state(generator)))
            elif id(variable.value) not in seen:
                seen.add(id(variable.value))
                self._queue.extend(self._parts(variable))
        if "random" in self.names:  # the function may import it for itself
            for name, method in (("random", random.random), ("numpy.random", np.random.random)):
                generator = _generator_of(method)
                self._generators.setdefault(generator, (name, _state(generator)))

    def drawn_from(self) -> list[str]:
        """The names of the generators that have been used since."""
        used = [name for generator, (name, state) in self._generators.items() if _state(generator) != state]
        return used + self._unseeded

    def _is_followed(self, module: str) -> bool:
        return not is_library(module) or module.partition(".")[0] == self._package != "nnops"

    def _is_unseen(self, module: str) -> bool:
        return not self._is_followed(module) and module.partition(".")[0] not in _INCURIOUS

    def _parts(self, variable: Variable) -> Iterator[Variable]:
        value = variable.value
        self.may_read_any |= any(map(self._is_unseen, _modules_of(value)))
        if isinstance(value, types.FunctionType) and self._is_followed(value.__globals__.get("__name__", "")):
            yield from self._variables_of(value)
        if isinstance(value, types.MethodType):
            yield variable.part("", value.__func__, operator.attrgetter("__func__"))
            yield variable.part("", value.__self__, operator.attrgetter("__self__"))
        elif isinstance(value, property):
            yield Variable(variable.name, value.fget, None)
        elif isinstance(value, staticmethod | classmethod):
            yield Variable(variable.name, value.__func__, None)
        elif (inner := wrapped(value)) is not None:
            yield variable.part("", inner, wrapped)
        elif isinstance(value, types.ModuleType) and not self._is_followed(value.__name__):
            if value in (np, np.random, random):
                members = {"random": np.random} if value is np else vars(value)
                drawing = {name: x for name, x in members.items() if x is np.random or _generator_of(x)}
                yield from self._if_named(variable._replace(read=None), drawing)
        else:
            kind = value if isinstance(value, type) else type(value)
            is_followed = self._is_followed(kind.__module__)
            if is_followed or kind is not value:
                members = (attributes(kind) if is_followed else {}) | attributes(value)
                # An object that exists is not made again.
                if kind is not value and "__init__" not in self.names:
                    members = {name: member for name, member in members.items() if name not in _CONSTRUCTORS}
                yield from self._if_named(variable, members)
        if isinstance(value, set | frozenset):
            yield from (Variable(variable.name, item, None) for item in value)
        if isinstance(value, dict | list | tuple):
            is_short = len(value) <= _MAX_ITEMS
            if not is_short:  # its items are not followed, and might have code of their own
                items = value.values() if isinstance(value, dict) else value
                self.may_read_any |= not EXACT.union([float]).issuperset(map(type, items))
            entries = value.items() if isinstance(value, dict) else enumerate(value if is_short else ())
            for key, item in entries:
                is_setting = isinstance(key, str) and isinstance(item, numbers.Number)
                if key in self.names or is_short:
                    part = variable.part(f"[{key!r}]", item, operator.itemgetter(key))
                    yield from self._when_named(key, part) if is_setting else [part]

    def _if_named(self, owner: Variable, members: Mapping[str, Any]) -> Iterator[Variable]:
        for name, value in members.items():
            yield from self._when_named(name, owner.part(f".{name}", value, operator.attrgetter(name)))

    def _when_named(self, name: object, variable: Variable) -> list[Variable]:
        if name in self.names or (
            self._special_methods and str(name).startswith("__") and callable(variable.value)
        ):
            return [variable]
        self._unnamed[name].append(variable)
        return []

    def _variables_of(self, function: types.FunctionType) -> Iterator[Variable]:
        code, scope = _scanned(function.__code__), function.__globals__
        reflects = _REFLECTION.intersection([*code.global_names, *code.attribute_names])
        self.may_read_any |= bool(reflects or code.imports - _INCURIOUS)
        self._unseeded += code.unseeded
        self.names |= code.attribute_names
        for name in [name for name in self._unnamed if name in code.attribute_names]:
            yield from self._unnamed.pop(name)
        for name in dict.fromkeys(code.global_names):
            if name in scope:
                yield Variable(name, scope[name], functools.partial(scope.__getitem__, name))
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            if cell != types.CellType():  # it is not empty
                yield Variable(name, cell.cell_contents, functools.partial(getattr, cell, "cell_contents"))
        for name, parameter in inspect.signature(function, follow_wrapped=False).parameters.items():
            if parameter.default is not parameter.empty:
                yield Variable(name, parameter.default, None)


class UnreadAttributes:
    """The names of the attributes that a function can't read, as far as its traces so far show."""

    def __init__(self) -> None:
        self._named: set[object] = set()
        self._may_read_any = False

    def __contains__(self, name: object) -> bool:
        return not self._may_read_any and name not in self._named

    def learn(self, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        reach = Captures(function, args, kwargs, special_methods=True)
        self._named |= reach.names
        self._may_read_any |= reach.may_read_any
