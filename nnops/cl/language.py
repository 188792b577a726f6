"""How OpenCL C spells dtypes and scalar expressions."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nnops._core.dtypes import DType, float16
from nnops._core.errors import UnsupportedError
from nnops._core.expression import Expr

_STORED = {
    "bool": "uchar", "int8": "char", "int16": "short", "int32": "int", "int64": "long",
    "uint8": "uchar", "uint16": "ushort", "uint32": "uint", "uint64": "ulong",
    "float16": "half", "float32": "float", "float64": "double", "complex64": "float2", "complex128": "double2",
}  # fmt: skip

# Per operation, a template for each group of dtype kinds. {U} is the unsigned type to wrap around in.
_OPERATIONS = {
    "add": {"b": "{0} | {1}", "iu": "({U}){0} + ({U}){1}", "fc": "{0} + {1}"},
    "subtract": {"iu": "({U}){0} - ({U}){1}", "fc": "{0} - {1}"},
    "multiply": {
        "b": "{0} & {1}",
        "iu": "({U}){0} * ({U}){1}",
        "f": "{0} * {1}",
        "c": "COMPLEX_PRODUCT({T}, {0}, {1})",
    },
    "divide": {"f": "{0} / {1}", "c": "COMPLEX_QUOTIENT({T}, {0}, {1})"},
    "negative": {"iu": "-({U}){0}", "fc": "-{0}"},
    "absolute": {"bu": "{0}", "i": "abs({0})", "f": "fabs({0})", "c": "hypot({0}.x, {0}.y)"},
    "maximum": {"biu": "max({0}, {1})", "f": "{0} < {1} || isnan({1}) ? {1} : {0}"},
    "minimum": {"biu": "min({0}, {1})", "f": "{0} > {1} || isnan({1}) ? {1} : {0}"},
    "less": {"biuf": "{0} < {1}"},
    "greater": {"biuf": "{0} > {1}"},
    "where": {"biufc": "{0} ? {1} : {2}"},
    **{name: {"f": name + "({0})"} for name in ("sqrt", "exp", "expm1", "log1p", "tanh", "erf")},
}


def stored_type(dtype: DType) -> str:
    return _STORED[dtype.name]


def value_type(dtype: DType) -> str:
    """The type to compute in. Few devices have half arithmetic, but all can load and store it."""
    return "float" if dtype == float16 else _STORED[dtype.name]


def load(dtype: DType, pointer: str, index: str) -> str:
    if dtype == float16:
        return f"vload_half(0, {pointer} + ({index}))"
    return f"({pointer}[{index}] != 0)" if dtype.kind == "b" else f"{pointer}[{index}]"


def store(dtype: DType, pointer: str, index: str, value: str) -> str:
    return (
        f"vstore_half({value}, 0, {pointer} + ({index}))"
        if dtype == float16
        else f"{pointer}[{index}] = {value}"
    )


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
    return f"rounded_to_half({real})" if dtype == float16 else f"({name}){real}"


def literal(value: Any, dtype: DType) -> str:
    name = value_type(dtype)
    if dtype.kind == "c":
        part = np.zeros((), dtype).real.dtype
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
    dtype = node.args[-1].dtype
    if node.op == "cast":
        return cast(args[0], dtype, node.dtype)
    for kinds, template in _OPERATIONS.get(node.op, {}).items():
        if dtype.kind in kinds:
            return template.format(*args, T=value_type(dtype), U="ulong" if dtype.itemsize == 8 else "uint")
    raise UnsupportedError(f"OpenCL has no {node.op} for {dtype}")


def function(name: str, expression: Expr, inputs: Sequence[DType]) -> str:
    """A C function, on one line, that computes the expression from its inputs."""
    statements: list[str] = []

    def assign(node: Expr, args: Sequence[str]) -> str:
        variable = f"v{len(statements)}"
        statements.append(f"const {value_type(node.dtype)} {variable} = {_spell(node, args)};")
        return variable

    result = expression.fold(assign)
    parameters = ", ".join(f"{value_type(dtype)} x{i}" for i, dtype in enumerate(inputs))
    return f"INLINE {value_type(expression.dtype)} {name}({parameters}) {{ {' '.join(statements)} return {result}; }}"
