"""The normalize primitive: find a centre and a total for each set of elements, and rescale the set by them."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from nnops._base import arguments
from nnops._base.dtypes import DType, float16, require_real, widened
from nnops._base.errors import ShapeError
from nnops._base.frozen import frozen
from nnops._base.operand import Operand, contiguous, require_indexable
from nnops._core.backend import Problem
from nnops._core.channels import channel_axis, channel_groups, require_per_channel
from nnops._core.expression import Expr, apply, placeholder


class Method(NamedTuple):
    """With ``d = x - centre``, the result is ``result(d, term(d), factor(sum(term(d)), count, eps))``.

    ``moved(total, count, distance)`` is what a total becomes about a centre that lies `distance` lower.
    """

    centre: str | None
    term: Callable[[Expr], Expr]
    moved: Callable[[Expr, Expr, Expr], Expr]
    factor: Callable[[Expr, Expr, Expr], Expr]
    result: Callable[[Expr, Expr, Expr], Expr]
    is_affine: bool = False  # whether a scale and a bias may follow


def _in_float16(x: Expr) -> Expr:
    return x.astype(float16).astype(x.dtype)


_STANDARD = Method(
    "mean",
    term=lambda d: d * d,
    moved=lambda total, count, distance: total + count * distance * distance,
    factor=lambda total, count, eps: 1 / apply("sqrt", total / count + eps),
    result=lambda d, term, factor: d * factor,
    is_affine=True,
)
_SOFTMAX = Method(
    "maximum",
    term=lambda d: apply("exp", d),
    moved=lambda total, count, distance: total * apply("exp", distance),
    factor=lambda total, count, eps: 1 / total,
    result=lambda d, term, factor: term * factor,
)
METHODS = {
    "standard": _STANDARD,
    "l2": _STANDARD._replace(
        centre=None,
        factor=lambda total, count, eps: 1 / apply("maximum", apply("sqrt", total), eps),
        is_affine=False,
    ),
    "rms": _STANDARD._replace(centre=None),
    "softmax": _SOFTMAX,
    "float16 softmax": _SOFTMAX._replace(
        term=lambda d: _in_float16(apply("exp", _in_float16(d))),
        factor=lambda total, count, eps: _in_float16(total),
        result=lambda d, term, factor: term / factor,
    ),
    "log_softmax": _SOFTMAX._replace(
        factor=lambda total, count, eps: apply("log", total), result=lambda d, term, factor: d - factor
    ),
}


class Sets(NamedTuple):
    """A contiguous array as (images, groups, rows, width), or if `interleaved` as (images, rows, groups, width).

    Each group of an image is one set to normalise. The steps are the strides of the scale and the bias along the
    groups, rows and columns.
    """

    images: int
    groups: int
    rows: int
    width: int
    interleaved: bool = False
    group_step: int = 0
    row_step: int = 0
    column_step: int = 0


@frozen
class Normalize(Problem):
    """The inputs are x, and then those of the scale and the bias that there are, in the `working` dtype."""

    method: str
    x_dtype: DType
    sets: Sets
    eps: float = 0
    has_scale: bool = False
    has_bias: bool = False

    @property
    def working(self) -> DType:
        return widened(self.result.dtype)

    @property
    def flops(self) -> int:
        return self.result.size * (5 + self.has_scale + self.has_bias)

    def parameters(self) -> dict[str, object]:
        return {"method": self.method, "over": self.sets.rows * self.sets.width, "eps": self.eps or None}

    def expression(self, part: str) -> Expr:
        """One of the method's formulas."""
        terms = (placeholder(i, self.working) for i in range(1 if part == "term" else 3))
        expression: Expr = getattr(METHODS[self.method], part)(*terms)
        return expression


def epsilon(eps: Any) -> float:
    if arguments.real("eps", eps) < 0:
        raise ValueError(f"eps must not be negative, got {eps}")
    return float(eps)


def _problem(x: Operand, method: str, dtype: DType, sets: Sets, eps: Any, names: Sequence[str]) -> Normalize:
    require_real(x=x.dtype)
    require_indexable(x=x.shape)
    result = contiguous(x.shape, dtype)
    return Normalize(result, method, x.dtype, sets, epsilon(eps), "scale" in names, "bias" in names)


def along_axes(
    operands: Sequence[Operand], dtype: DType, names: Sequence[str], method: str, axis: Any, eps: Any
) -> Normalize:
    """`names` are those of the operands after x."""
    x, *others = operands
    axes = sorted(arguments.axis_indices(arguments.integers("axis", axis), x.ndim))
    if not axes or axes[-1] - axes[0] >= len(axes):
        raise ValueError(f"axis must name one axis or several neighbouring ones, got {axis!r}")
    before, within, after = x.shape[: axes[0]], x.shape[axes[0] : axes[-1] + 1], x.shape[axes[-1] + 1 :]
    for name, operand in zip(names, others, strict=True):
        if operand.shape != within:
            raise ShapeError(f"x has shape {within} along axis {axis}, but {name} has shape {operand.shape}")
    images, length, groups = map(math.prod, (before, within, after))
    sets = Sets(images, 1, 1, length, column_step=1)
    if groups > 1:
        sets = Sets(images, groups, length, 1, interleaved=True, row_step=1)
    return _problem(x, method, dtype, sets, eps, names)


def in_groups(
    operands: Sequence[Operand], dtype: DType, names: Sequence[str], groups: Any, eps: Any, layout: Any
) -> Normalize:
    x, *others = operands
    if x.ndim < 2:
        raise ShapeError(f"x must have a batch axis and a channel axis, but has shape {x.shape}")
    if groups is None:  # one for each channel
        groups = max(x.shape[channel_axis(x.shape, layout)], 1)
    axis, groups, members = channel_groups(x.shape, groups, layout)
    for name, operand in zip(names, others, strict=True):
        require_per_channel(name, operand.shape, x.shape, layout)
    pixels = math.prod(x.shape[1:axis] + x.shape[axis + 1 :])
    sets = Sets(x.shape[0], groups, members, pixels, group_step=members, row_step=1)
    if axis == x.ndim - 1:
        sets = Sets(x.shape[0], groups, pixels, members, pixels > 1, group_step=members, column_step=1)
    return _problem(x, "standard", dtype, sets, eps, names)
