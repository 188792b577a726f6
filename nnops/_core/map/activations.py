"""Activations. Each is one formula, which serves its function and every fused epilogue."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from nnops._base import arguments
from nnops._base.dtypes import DType, extremes, floating, require_real, widened
from nnops._base.errors import DTypeError
from nnops._base.operand import Operand, require_indexable
from nnops._base.options import ActivationName
from nnops._core.channels import channel_axis, require_per_channel
from nnops._core.expression import Expr, Term, apply, constant, where
from nnops._core.map.problem import Map, elementwise


def _clip(x: Expr, low: Term, high: Term) -> Expr:
    return apply("minimum", apply("maximum", x, low), high)


def _hard_sigmoid(x: Expr) -> Expr:
    return _clip(x + 3, 0, 6) * (1 / 6)  # which is still exactly 1 at the top


def _softplus(x: Expr) -> Expr:
    return apply("maximum", x, 0) + apply("log1p", apply("exp", -apply("absolute", x)))


class Row(NamedTuple):
    formula: Callable[..., Expr]  # takes x, and then the parameters in the order of `defaults`
    defaults: Mapping[str, float] = {}
    is_clamp: bool = False  # clamps are exact on integers


TABLE = {
    "relu": Row(lambda x: apply("maximum", x, constant(0, x.dtype)), is_clamp=True),
    "relu6": Row(lambda x: _clip(x, constant(0, x.dtype), constant(6, x.dtype)), is_clamp=True),
    "clip": Row(_clip, {"min": -math.inf, "max": math.inf}, is_clamp=True),
    "leaky_relu": Row(lambda x, alpha: where(x < 0, x * alpha, x), {"alpha": 0.01}),
    "elu": Row(lambda x, alpha: where(x < 0, apply("expm1", x) * alpha, x), {"alpha": 1.0}),
    "gelu": Row(lambda x: x * 0.5 * (apply("erf", x * math.sqrt(0.5)) + 1)),
    "silu": Row(lambda x: x / (apply("exp", -x) + 1)),
    "sigmoid": Row(lambda x: 1 / (apply("exp", -x) + 1)),
    "tanh": Row(lambda x: apply("tanh", x)),
    "scaled_tanh": Row(lambda x, a, b: a * apply("tanh", b * x), {"a": 1.0, "b": 1.0}),
    "hard_swish": Row(lambda x: x * _hard_sigmoid(x)),
    "hard_sigmoid": Row(_hard_sigmoid),
    "softplus": Row(_softplus),
    "affine": Row(lambda x, a, b: a * x + b, {"a": 1.0, "b": 0.0}),
    "abs": Row(lambda x: apply("absolute", x)),
    "sqrt": Row(lambda x: apply("sqrt", x)),
    "square": Row(lambda x: x * x),
}


class Activation:
    """An activation with its parameters, to be fused into a convolution or `linear`.

    Parameters
    ----------
    name : str
        ``relu``, ``relu6``, ``clip(min, max)``, ``leaky_relu(alpha)``, ``elu(alpha)``, ``gelu``, ``silu``,
        ``sigmoid``, ``tanh``, ``scaled_tanh(a, b)``, ``hard_swish``, ``hard_sigmoid``, ``softplus``,
        ``affine(a, b)``, ``abs``, ``sqrt`` or ``square``.
    **parameters : float
        Those in brackets above. Any that is left out takes its default.

    Examples
    --------
    >>> nn.Activation("leaky_relu", alpha=0.1)
    Activation('leaky_relu', alpha=0.1)
    """

    __slots__ = ("_key", "_name", "_values")

    def __init__(self, name: ActivationName, **parameters: float | None) -> None:
        self._name = arguments.choice("activation", name, TABLE)
        defaults = TABLE[self._name].defaults
        for key in parameters.keys() - defaults.keys():
            takes = ", ".join(defaults) or "none"
            raise ValueError(f"activation {self._name} has no parameter {key!r}; it takes {takes}")
        given = {**defaults, **{key: value for key, value in parameters.items() if value is not None}}
        self._values = tuple(arguments.real(key, value) for key, value in given.items())
        self._key = self._name, *(v or repr(float(v)) for v in self._values)  # 0.0 would equal -0.0
        if self._name == "clip" and self._values[0] > self._values[1]:
            raise ValueError(f"clip's min {self._values[0]} is above its max {self._values[1]}")

    @property
    def name(self) -> str:
        return self._name

    @property
    def parameters(self) -> dict[str, float]:
        return dict(zip(TABLE[self._name].defaults, self._values, strict=True))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Activation) and self._key == other._key

    def __hash__(self) -> int:
        return hash(self._key)

    def __repr__(self) -> str:
        return f"Activation({self._name!r}{''.join(f', {k}={v}' for k, v in self.parameters.items())})"

    def __getstate__(self) -> tuple[str, dict[str, float]]:
        return self._name, self.parameters

    def __setstate__(self, state: tuple[ActivationName, dict[str, float]]) -> None:
        Activation.__init__(self, state[0], **state[1])


def as_activation(value: Any) -> Activation | None:
    return value if value is None or isinstance(value, Activation) else Activation(value)


def parameter_values(activation: Activation, dtype: DType) -> tuple[Expr, ...]:
    """As constants of this dtype. It raises if the activation makes no sense for it."""
    row = TABLE[activation.name]
    values: list[Any] = list(activation.parameters.values())
    if dtype.kind != "f":
        if not row.is_clamp or any(math.isfinite(value) and value % 1 for value in values):
            raise DTypeError(
                f"integer operands give {dtype}, which takes only a clamp to whole numbers, not {activation}. "
                "Make x or w a float."
            )
        lowest, highest = extremes(dtype)
        values = [int(min(max(value, lowest), highest)) for value in values]
    return tuple(constant(value, dtype) for value in values)


def activation_map(operands: Sequence[Operand], name: str) -> Map:
    """The rule of an activation as a function. Its parameters follow `x`, as immediates."""
    x, row = operands[0], TABLE[name]
    require_real(x=x.dtype)
    require_indexable(x=x.shape)
    dtype = x.dtype if row.is_clamp else floating(x.dtype)
    working = dtype if row.is_clamp else widened(dtype)
    return elementwise(operands, lambda *terms: row.formula(*(term.astype(working) for term in terms)), dtype)


def prelu_map(operands: Sequence[Operand], dtype: DType, layout: Any) -> Map:
    x, alpha = operands
    require_real(x=x.dtype, alpha=alpha.dtype)
    require_indexable(x=x.shape)
    arguments.is_channels_last(layout)
    if alpha.shape == (1,):
        alpha = alpha.split()
    elif alpha.ndim == 1:
        require_per_channel("alpha", alpha.shape, x.shape, layout)
        alpha = alpha.split(alpha.size, *[1] * (x.ndim - 1 - channel_axis(x.shape, layout)))
    formula, working = TABLE["leaky_relu"].formula, widened(dtype)
    return elementwise(
        (x, alpha), lambda *terms: formula(*(t.astype(working) for t in terms)), dtype, x.shape
    )
