"""How OpenCL C spells dtypes and scalar expressions."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnops._base.dtypes import DType, complex128, float16, float32
from nnops._base.errors import UnsupportedError
from nnops._core.expression import Expr
from nnops.cl.codegen.shortcuts import with_shortcuts

_STORED = {
    "bool": "uchar", "int8": "char", "int16": "short", "int32": "int", "int64": "long",
    "uint8": "uchar", "uint16": "ushort", "uint32": "uint", "uint64": "ulong",
    "float16": "half", "float32": "float", "float64": "double", "complex64": "float2", "complex128": "double2",
}  # fmt: skip

_COMPARISONS = {"less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="}
_BUILT_IN = {
    **{name: name for name in ("sqrt", "exp", "expm1", "log", "log1p", "log2", "log10")},
    **{name + suffix: name + suffix for name in ("sin", "cos", "tan") for suffix in ("", "h")},
    **{f"arc{name}{suffix}": f"a{name}{suffix}" for name in ("sin", "cos", "tan") for suffix in ("", "h")},
}

# Per operation, a template for each group of dtype kinds. {U} is the unsigned type that integers wrap around in,
# {B} the dtype's bits, and {R} the real type, which prefixes the functions of `real.cl` and `complex.cl`.
_OPERATIONS = {
    "add": {"b": "{0} | {1}", "iu": "({U}){0} + ({U}){1}", "fc": "{0} + {1}"},
    "subtract": {"iu": "({U}){0} - ({U}){1}", "fc": "{0} - {1}"},
    "multiply": {"b": "{0} & {1}", "iu": "({U}){0} * ({U}){1}", "f": "{0} * {1}", "c": "{R}_cmul({0}, {1})"},
    "divide": {"f": "{0} / {1}", "c": "{R}_cdiv({0}, {1})"},
    "floor_divide": {
        "i": "{1} == 0 ? 0 : {1} == -1 ? -({U}){0} : {0} / {1} - ({0} % {1} != 0 && ({0} < 0) != ({1} < 0))",
        "u": "{1} ? {0} / {1} : 0",
        "f": "{R}_floor_divide({0}, {1})",
    },
    "remainder": {
        "i": "{1} == 0 || {1} == -1 ? 0 : {0} % {1} + ({0} % {1} != 0 && ({0} < 0) != ({1} < 0) ? {1} : 0)",
        "u": "{1} ? {0} % {1} : 0",
        "f": "{R}_remainder({0}, {1})",
    },
    "power": {
        "iu": "integer_power({0}, {1})",
        "f": "{1} == 2 ? {0} * {0} : pow({0}, {1})",
        "c": "{R}_cpow({0}, {1})",
    },
    "square": {"iu": "({U}){0} * ({U}){0}", "f": "{0} * {0}", "c": "{R}_cmul({0}, {0})"},
    "reciprocal": {"iu": "{0} ? 1 / {0} : 0", "f": "1 / {0}", "c": "{R}_cdiv(({R}2)(1, 0), {0})"},
    "positive": {"iufc": "{0}"},
    "negative": {"iu": "-({U}){0}", "fc": "-{0}"},
    "absolute": {"bu": "{0}", "i": "abs({0})", "f": "fabs({0})", "c": "hypot({0}.x, {0}.y)"},
    "sign": {
        "iu": "({0} > 0) - ({0} < 0)",
        "f": "isnan({0}) ? {0} : ({0} > 0) - ({0} < 0)",
        "c": "{R}_csign({0})",
    },
    "conjugate": {"iuf": "{0}", "c": "({R}2)({0}.x, -{0}.y)"},
    "maximum": {"biu": "max({0}, {1})", "f": "larger_{R}({0}, {1})"},
    "minimum": {"biu": "min({0}, {1})", "f": "{0} > {1} || isnan({1}) ? {1} : {0}"},
    "clip": {"biu": "min(max({0}, {1}), {2})", "f": "{R}_clip({0}, {1}, {2})"},
    "where": {"biufc": "{0} ? {1} : {2}"},
    "equal": {"biuf": "{0} == {1}", "c": "{0}.x == {1}.x && {0}.y == {1}.y"},
    "not_equal": {"biuf": "{0} != {1}", "c": "{0}.x != {1}.x || {0}.y != {1}.y"},
    **{name: {"biuf": f"{{0}} {symbol} {{1}}"} for name, symbol in _COMPARISONS.items()},
    "logical_and": {"b": "{0} & {1}"},
    "logical_or": {"b": "{0} | {1}"},
    "logical_xor": {"b": "{0} ^ {1}"},
    "logical_not": {"b": "!{0}"},
    "bitwise_and": {"biu": "{0} & {1}"},
    "bitwise_or": {"biu": "{0} | {1}"},
    "bitwise_xor": {"biu": "{0} ^ {1}"},
    "invert": {"b": "!{0}", "iu": "~{0}"},
    "left_shift": {"iu": "({U}){1} < {B} ? ({U}){0} << {1} : 0"},
    "right_shift": {"iu": "({U}){1} < {B} ? {0} >> {1} : -({0} < 0)"},
    "isnan": {"biu": "0", "f": "isnan({0}) != 0", "c": "isnan({0}.x) || isnan({0}.y)"},
    "isinf": {"biu": "0", "f": "isinf({0}) != 0", "c": "isinf({0}.x) || isinf({0}.y)"},
    "isfinite": {"biu": "1", "f": "isfinite({0}) != 0", "c": "isfinite({0}.x) && isfinite({0}.y)"},
    "signbit": {"f": "signbit({0}) != 0"},
    **{name: {"biu": "{0}", "fc": name + "({0})"} for name in ("ceil", "floor", "trunc", "rint")},
    **{name: {"f": name + "({0}, {1})"} for name in ("copysign", "hypot")},
    **{name: {"f": name + "({0})"} for name in ("cbrt", "exp2")},
    "fmod": {"i": "{1} == 0 || {1} == -1 ? 0 : {0} % {1}", "u": "{1} ? {0} % {1} : 0", "f": "fmod({0}, {1})"},
    "nextafter": {"f": "{0} == {1} ? {1} : nextafter({0}, {1})"},  # of two zeros, rusticl gives the first
    "arctan2": {"f": "atan2({0}, {1})"},
    "logaddexp": {"f": "{R}_logaddexp({0}, {1})"},
    "erf": {"f": "erf({0})"},
    **{op: {"f": name + "({0})", "c": f"{{R}}_c{name}({{0}})"} for op, name in _BUILT_IN.items()},
}


@functools.cache  # a dtype is slow to give its name
def stored_type(dtype: DType) -> str:
    return _STORED[dtype.name]


def value_type(dtype: DType) -> str:
    """The type to compute in. Few devices have half arithmetic, but all can load and store it."""
    return "float" if dtype == float16 else stored_type(dtype)


def bits_dtype(dtype: DType) -> DType:
    """What to move a dtype as, so that dtypes of one size share a program."""
    return dtype if dtype == complex128 else np.dtype(f"u{dtype.itemsize}")


def load(dtype: DType, pointer: str, index: str) -> str:
    if dtype == float16:
        return f"vload_half(0, {pointer} + ({index}))"
    return f"({pointer}[{index}] != 0)" if dtype.kind == "b" else f"{pointer}[{index}]"


def store(dtype: DType, pointer: str, index: str, value: str) -> str:
    if dtype == float16:
        return f"vstore_half({value}, 0, {pointer} + ({index}))"
    return f"{pointer}[{index}] = {value}"


def cast(value: str, source: DType, dtype: DType) -> str:
    name = value_type(dtype)
    if source == dtype:
        return value
    if dtype.kind == "b":
        return (
            f"(uchar)({value}.x != 0 || {value}.y != 0)" if source.kind == "c" else f"(uchar)({value} != 0)"
        )
    if dtype.kind == "c":
        return f"convert_{name}({value})" if source.kind == "c" else f"({name})({value}, 0)"
    real = f"{value}.x" if source.kind == "c" else value
    if dtype == float16:
        return f"{'double' if value_type(source).startswith('double') else 'float'}_rounded_to_half({real})"
    if source.kind in "fc" and dtype.kind in "iu" and dtype.itemsize < 8:
        real = f"(long){real}"  # so that a value out of range wraps, as it does on the host
    return f"({name}){real}"


def literal(value: Any, dtype: DType) -> str:
    name = value_type(dtype)
    if dtype.kind == "c":
        part = np.finfo(dtype).dtype
        return f"({name})({literal(value.real, part)}, {literal(value.imag, part)})"
    if dtype.kind != "f":
        return f"({name}){int(value) % 2**64}ul"
    if math.isfinite(value):
        return float(value).hex() + ("" if name == "double" else "f")
    return f"({name})({'NAN' if math.isnan(value) else 'INFINITY' if value > 0 else '-INFINITY'})"


def _spell(node: Expr, args: Sequence[str]) -> str:
    if node.op == "input":
        return f"x{node.position}"
    if node.op == "constant":
        return literal(node.value, node.dtype)
    if node.op.startswith("quick_"):
        return f"{node.op}({args[0]})"
    dtype = node.args[-1].dtype
    if node.op == "cast":
        return cast(args[0], dtype, node.dtype)
    if node.op == "nextafter" and dtype == float16:
        return f"half_after({args[0]}, {args[1]})"
    if len(args) == 2 and node.args[0].dtype != dtype:  # int64 against uint64, which no type holds both of
        order = (
            f"mixed_order({args[0]}, {args[1]})"
            if dtype.kind == "u"
            else f"-mixed_order({args[1]}, {args[0]})"
        )
        args = [order, "0"]
    for kinds, template in _OPERATIONS.get(node.op, {}).items():
        if dtype.kind in kinds:
            unsigned = "ulong" if dtype.itemsize == 8 else "uint"
            return template.format(*args, U=unsigned, B=8 * dtype.itemsize, R=value_type(dtype).rstrip("2"))
    raise UnsupportedError(f"OpenCL has no {node.op} for {dtype}")


def function(name: str, expression: Expr, inputs: Sequence[DType], stored: DType | None = None) -> str:
    """A C function, on one line, that computes the expression from its inputs.

    `stored` is the dtype that the kernel then rounds the value to. The last step of a float16 expression is
    left for the kernel to round in any case.
    """
    return _function(name, expression, tuple(inputs), stored == float16)


def _only_clamped(expression: Expr) -> set[Expr]:
    """What only a last clamp reads. Rounding keeps order, so the store's rounding does for theirs."""
    if expression.op not in ("maximum", "minimum", "clip"):
        return set()
    others = {arg for node in expression.nodes() if node is not expression for arg in node.args}
    return {arg for arg in expression.args if arg.dtype == float16} - others


@functools.lru_cache(maxsize=512)  # the plan of each new shape asks again
def _function(name: str, expression: Expr, inputs: tuple[DType, ...], is_stored_as_half: bool) -> str:
    if is_stored_as_half or expression.dtype == float16:
        expression = with_shortcuts(expression, is_stored_as_half)
    statements: list[str] = []

    unrounded = _only_clamped(expression) if is_stored_as_half else set()

    def assign(node: Expr, args: Sequence[str]) -> str:
        variable, value = f"v{len(statements)}", _spell(node, args)
        if node.op == "cast" and node in unrounded and node.args[0].dtype == float32:
            value = args[0]
        elif (
            node.dtype == float16 and node.args and node.op != "cast" and node not in (expression, *unrounded)
        ):
            value = f"float_rounded_to_half({value})"
        statements.append(f"const {value_type(node.dtype)} {variable} = {value};")
        return variable

    result = expression.fold(assign)
    parameters = ", ".join(f"{value_type(dtype)} x{i}" for i, dtype in enumerate(inputs))
    return f"INLINE {value_type(expression.dtype)} {name}({parameters}) {{ {' '.join(statements)} return {result}; }}"
