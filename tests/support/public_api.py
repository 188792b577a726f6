"""Lists the public API as text, one fact to a line, and finds what a later listing breaks.

To record a release: python tests/support/public_api.py > tests/data/api-VERSION.txt
"""

import abc
import argparse
import ast
import dataclasses
import inspect
import itertools

import numpy as np

import nnops as nn
import nnops.onnx
from nnops._cli import _parser

MODULES = (
    nn,
    nn.linalg,
    nn.fft,
    nn.random,
    nn.ndimage,
    nn.signal,
    nn.signal.windows,
    nn.special,
    nn.lib.stride_tricks,
    nn.testing,
    nnops.onnx,
)
# Python calls these for pickles, constructors and frozen dataclasses, which are checked in other ways.
PLUMBING = {
    "__getstate__", "__setstate__", "__reduce__", "__getnewargs__", "__init__", "__new__", "__setattr__",
    "__delattr__", "__replace__", "__annotate_func__",
}  # fmt: skip


def results():
    """An instance of each class that has no public name, by the call that returns it."""
    matrix = nn.eye(2)
    with nn.profile() as profile:
        nn.add(matrix, matrix)
    found = {
        "nnops.compile()": nn.compile(abs),
        "nnops.finfo()": nn.finfo(nn.float32),
        "nnops.iinfo()": nn.iinfo(nn.int8),
        "nnops.__array_namespace_info__()": nn.__array_namespace_info__(),
        "nnops.top_k()": nn.infer(nn.top_k, matrix, 1),
        "nnops.Explanation.steps[0]": nn.explain(nn.add, matrix, matrix).steps[0],
        "nnops.Profile.events[0]": profile.events[0],
    }
    for name in ("unique_all", "unique_counts", "unique_inverse"):
        found[f"nnops.{name}()"] = getattr(nn, name)(matrix)
    for name in ("eig", "eigh", "qr", "slogdet", "svd"):
        found[f"nnops.linalg.{name}()"] = getattr(nn.linalg, name)(matrix)
    return found


def _signature(function, skip=0):
    parameters = list(inspect.signature(function).parameters.values())[skip:]
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))


def _is_ours(cls):
    return cls.__module__.partition(".")[0] == "nnops"


def _members(path, cls):
    fields = getattr(cls, "_fields", ())
    if fields:
        yield f"{path} unpacks to {', '.join(fields)}"
    names = {name for base in cls.__mro__ if _is_ours(base) for name in vars(base)}
    names |= {field.name for field in dataclasses.fields(cls)} if dataclasses.is_dataclass(cls) else set()
    for name in sorted(names - PLUMBING):
        member = inspect.getattr_static(cls, name, None)
        if name.startswith("_") and not name.endswith("_"):
            continue
        if isinstance(member, classmethod | staticmethod):
            yield f"{path}.{name} {_signature(getattr(cls, name))}"
            yield f"{path}.{name} needs no instance"
        elif inspect.isfunction(member):
            yield f"{path}.{name} {_signature(member, skip=1)}"
        elif not name.startswith("_"):
            yield f"{path}.{name} can be read"
            if getattr(member, "fset", None):
                yield f"{path}.{name} can be set"


def _facts(path, value):
    if callable(value) and value is vars(np).get(path.removeprefix("nnops.")):
        yield f"{path} is NumPy's own"
    elif inspect.isclass(value):
        for base in value.__mro__[1:]:
            if base not in (object, abc.ABC) and (not _is_ours(base) or base.__name__ in nn.__all__):
                yield f"{path} is a {base.__name__}"
        if not issubclass(value, BaseException):
            yield f"{path} {_signature(value)}"
            yield from _members(path, value)
    elif callable(value):
        yield f"{path} {_signature(value)}"
    elif isinstance(value, float | np.dtype | None):
        yield f"{path} = {value!r}"
    else:
        yield f"{path} is a {type(value).__name__}"


def _flags(path, parser):
    positions = itertools.count()
    required = [a.option_strings[-1] if a.option_strings else a.dest for a in parser._actions if a.required]
    yield f"{path} requires [{', '.join(required)}]"
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for name, command in action.choices.items():
                yield from _flags(f"{path}/{name}", command)
            continue
        for flag in action.option_strings or [f"argument {next(positions)}"]:
            form = "is a switch" if action.nargs == 0 else f"has the default {action.default!r}"
            yield f"{path} {flag} {form}"


def listing():
    """Each line is a path, a space, and either a signature or another fact."""
    lines = list(_facts("nnops.__version__", nn.__version__))
    for module in MODULES:
        for name in module.__all__:
            lines += _facts(f"{module.__name__}.{name}", getattr(module, name))
    for path, result in results().items():
        lines += _members(path, type(result))
    return [*lines, *_flags("command", _parser())]


def _parameters(signature):
    """The names by position (None where there is none), each parameter's default, and the two stars."""
    args = ast.parse(f"def f{signature}: pass").body[0].args
    positional = [None] * len(args.posonlyargs) + [a.arg for a in args.args]
    defaults = [None] * (len(positional) - len(args.defaults)) + [ast.unparse(d) for d in args.defaults]
    keywords = {a.arg: d and ast.unparse(d) for a, d in zip(args.kwonlyargs, args.kw_defaults, strict=True)}
    return list(zip(positional, defaults, strict=True)), keywords, bool(args.vararg), bool(args.kwarg)


def accepts_every_call(old, new):
    """Whether each call that fits the signature `old` fits `new`, with the same meaning."""
    old_positional, old_keywords, old_star, old_stars = _parameters(old)
    positional, keywords, star, stars = _parameters(new)
    kept, added = positional[: len(old_positional)], positional[len(old_positional) :]
    # A keyword-only parameter may gain a position, after the old ones.
    by_name = {name or index: default for index, (name, default) in enumerate(added)} | keywords
    return (
        len(kept) == len(old_positional)
        and all(
            old_name in (None, name) and old_default in (None, default)
            for (old_name, old_default), (name, default) in zip(old_positional, kept, strict=True)
        )
        and all(
            name in by_name and default in (None, by_name[name]) for name, default in old_keywords.items()
        )
        and all(default is not None for name, default in by_name.items() if name not in old_keywords)
        and (not old_star or (star and not added))
        and (not old_stars or stars)
    )


def broken(released, current):
    """The lines of the listing `released` that the listing `current` does not honour."""
    signatures = {path: fact for path, fact in (line.split(" ", 1) for line in current) if fact[0] == "("}

    def holds(line):
        path, fact = line.split(" ", 1)
        if fact[0] == "(":
            return path in signatures and accepts_every_call(fact, signatures[path])
        return line in current

    return [line for line in released if not holds(line)]


if __name__ == "__main__":
    print(*listing(), sep="\n")
