"""Typed scalar expressions. One expression serves a map, a fused epilogue and every backend.

An operation has the name and the type rule of a NumPy ufunc. Each backend says how it spells them.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypeVar

import numpy as np

from nnops._base.dtypes import SINGLE_PRECISION, DType, Scalar, bool_, require_real, with_scalar
from nnops._base.errors import DTypeError

T = TypeVar("T")
Term: TypeAlias = "Expr | Scalar"

_TYPED_LIKE = {"erf": "exp"}  # operations that NumPy lacks
_ORDERING = ("less", "less_equal", "greater", "greater_equal", "maximum", "minimum", "clip")


@dataclass(frozen=True)
class Expr:
    op: str
    dtype: DType
    args: tuple["Expr", ...] = ()
    # An input's position, or a constant's bytes: as bytes, NaN equals itself and -0.0 differs from 0.0.
    payload: int | bytes | None = None

    @property
    def position(self) -> int:
        assert isinstance(self.payload, int)
        return self.payload

    @property
    def value(self) -> Any:
        assert isinstance(self.payload, bytes)
        return np.frombuffer(self.payload, self.dtype)[0]

    def astype(self, dtype: DType) -> "Expr":
        return self if dtype == self.dtype else Expr("cast", dtype, (self,))

    def nodes(self) -> Iterator["Expr"]:
        yield self
        for arg in self.args:
            yield from arg.nodes()

    def fold(self, visit: Callable[["Expr", Sequence[T]], T]) -> T:
        """Visit each distinct node once, after its arguments and with their results."""
        done: dict[Expr, T] = {}

        def result(node: Expr) -> T:
            if node not in done:
                done[node] = visit(node, [result(arg) for arg in node.args])
            return done[node]

        return result(self)

    def of(self, *inputs: "Expr") -> "Expr":
        """The expression with these in place of its inputs."""
        return self.fold(
            lambda node, args: (
                inputs[node.position] if node.op == "input" else replace(node, args=tuple(args))
            )
        )

    def in_single_precision(self) -> "Expr":
        return self.retyped(SINGLE_PRECISION)

    def retyped(self, dtypes: Mapping[DType, DType]) -> "Expr":
        def visit(node: Expr, args: Sequence[Expr]) -> Expr:
            dtype = dtypes.get(node.dtype, node.dtype)
            if node.op == "constant":
                return constant(node.value, dtype)
            if node.op == "cast":
                return args[0].astype(dtype)
            return replace(node, dtype=dtype, args=tuple(args))

        return self.fold(visit)

    def __str__(self) -> str:
        if self.op == "input":
            return f"x{self.position}"
        if self.op == "constant":
            return str(self.value)
        return f"{self.dtype if self.op == 'cast' else self.op}({', '.join(map(str, self.args))})"

    def __add__(self, other: Term) -> "Expr":
        return apply("add", self, other)

    def __sub__(self, other: Term) -> "Expr":
        return apply("subtract", self, other)

    def __mul__(self, other: Term) -> "Expr":
        return apply("multiply", self, other)

    def __truediv__(self, other: Term) -> "Expr":
        return apply("divide", self, other)

    def __rtruediv__(self, other: Term) -> "Expr":
        return apply("divide", other, self)

    def __neg__(self) -> "Expr":
        return apply("negative", self)

    def __lt__(self, other: Term) -> "Expr":
        return apply("less", self, other)

    def __gt__(self, other: Term) -> "Expr":
        return apply("greater", self, other)


def placeholder(position: int, dtype: DType) -> Expr:
    return Expr("input", dtype, payload=position)


def constant(value: Scalar, dtype: DType) -> Expr:
    with np.errstate(over="ignore"):
        return Expr("constant", dtype, payload=np.asarray(value, dtype).tobytes())


def _typed(terms: Sequence[Term]) -> list[Expr]:
    dtype = next(term.dtype for term in terms if isinstance(term, Expr))
    return [t if isinstance(t, Expr) else constant(t, with_scalar(dtype, type(t))) for t in terms]


def apply(op: str, *terms: Term) -> Expr:
    """An operation, with NumPy's promotion made explicit as casts."""
    args = _typed(terms)
    if op.startswith("logical_"):
        args = [arg.astype(bool_) for arg in args]
    if op in _ORDERING:
        require_real(**{f"x{i}": arg.dtype for i, arg in enumerate(args, 1)})
    if op == "clip":
        dtype = np.result_type(*(arg.dtype for arg in args))
        return Expr(op, dtype, tuple(arg.astype(dtype) for arg in args))
    try:
        *wanted, dtype = getattr(np, _TYPED_LIKE.get(op, op)).resolve_dtypes((*(a.dtype for a in args), None))
    except TypeError:
        raise DTypeError(f"{op} is not defined for {' and '.join(str(a.dtype) for a in args)}") from None
    return Expr(op, dtype, tuple(arg.astype(want) for arg, want in zip(args, wanted, strict=True)))


def where(condition: Expr, if_true: Term, if_false: Term) -> Expr:
    a, b = _typed((if_true, if_false))
    dtype = np.result_type(a.dtype, b.dtype)
    return Expr("where", dtype, (condition.astype(bool_), a.astype(dtype), b.astype(dtype)))
