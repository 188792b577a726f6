"""Typed scalar expressions. One expression serves a map, a fused epilogue and every backend.

An operation has the name and the type rule of a NumPy ufunc. Each backend says how it spells them.
"""

import functools
import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias, TypeVar

import numpy as np

from nnops._base.dtypes import SINGLE_PRECISION, DType, Scalar, bool_, require_real, with_scalar
from nnops._base.errors import DTypeError

T = TypeVar("T")
Term: TypeAlias = "Expr | Scalar"

_TYPED_LIKE = {"erf": "exp"}  # operations that NumPy lacks
_ORDERING = ("less", "less_equal", "greater", "greater_equal", "maximum", "minimum", "clip")
_MAX_TEXT = 2000  # characters; the arguments of a longer term are not printed


@dataclass(frozen=True, eq=False, repr=False)
class Expr:
    """A node of a graph. As a tree it may be exponentially larger, so nothing here walks it as one."""

    op: str
    dtype: DType
    args: tuple["Expr", ...] = ()
    # An input's position, or a constant's bytes: as bytes, NaN equals itself and -0.0 differs from 0.0.
    payload: int | bytes | None = None
    digest: bytes = field(init=False)  # of all the above, which stands for it in comparisons and cache keys

    def __post_init__(self) -> None:
        own = f"{self.op} {self.dtype.str} {self.payload!r} ".encode()
        whole = hashlib.blake2b(own + b"".join([arg.digest for arg in self.args]), digest_size=16)
        object.__setattr__(self, "digest", whole.digest())

    def __getstate__(self) -> dict[str, Any]:
        """The nodes below it go first, from the leaves up, so that `pickle` doesn't recurse down a long chain."""
        return {"below": [*self.nodes()][:-1], **vars(self)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """The pickled explanations of nnops 0.1.0 hold expressions that have no digest."""
        vars(self).update(state)
        vars(self).pop("below", None)
        self.__post_init__()

    def __eq__(self, other: object) -> bool:
        return type(other) is Expr and self.digest == other.digest

    def __hash__(self) -> int:
        return hash(self.digest)

    def __repr__(self) -> str:
        return f"<Expr {self.op} {self.digest.hex()}>"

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
        """Each distinct node once, after its arguments."""
        seen, path = {self.digest}, [(self, iter(self.args))]
        while path:
            for arg in path[-1][1]:
                if arg.digest not in seen:
                    seen.add(arg.digest)
                    path.append((arg, iter(arg.args)))
                    break
            else:
                yield path.pop()[0]

    def fold(self, visit: Callable[["Expr", Sequence[T]], T]) -> T:
        """Visit each distinct node once, after its arguments and with their results."""
        done: dict[bytes, T] = {}
        for node in self.nodes():
            done[node.digest] = visit(node, [done[arg.digest] for arg in node.args])
        return done[self.digest]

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
        def text(node: Expr, args: Sequence[str]) -> str:
            if not args:
                return f"x{node.position}" if node.op == "input" else str(node.value)
            inside = ", ".join(args) if sum(map(len, args)) <= _MAX_TEXT else "..."
            return f"{node.dtype if node.op == 'cast' else node.op}({inside})"

        return self.fold(text)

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

    def __rsub__(self, other: Term) -> "Expr":
        return apply("subtract", other, self)

    def __and__(self, other: Term) -> "Expr":
        return apply("bitwise_and", self, other)

    def __or__(self, other: Term) -> "Expr":
        return apply("bitwise_or", self, other)

    def __xor__(self, other: Term) -> "Expr":
        return apply("bitwise_xor", self, other)

    def __lshift__(self, other: Term) -> "Expr":
        return apply("left_shift", self, other)

    def __rshift__(self, other: Term) -> "Expr":
        return apply("right_shift", self, other)

    def __abs__(self) -> "Expr":
        return apply("absolute", self)

    def __lt__(self, other: Term) -> "Expr":
        return apply("less", self, other)

    def __gt__(self, other: Term) -> "Expr":
        return apply("greater", self, other)


@functools.lru_cache(maxsize=256)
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
