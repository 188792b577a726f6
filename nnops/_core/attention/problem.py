"""``softmax(q @ k.mT * scale + mask) @ v``, on operands of any strides, without ever holding all the scores."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from nnops._base import arguments
from nnops._base.dtypes import DType, widened
from nnops._base.errors import DTypeError, ShapeError
from nnops._base.frozen import frozen
from nnops._base.operand import Operand, Shape, broadcast_shapes, contiguous, memory_order, require_indexable
from nnops._base.options import Precision
from nnops._base.tensor import HostArray
from nnops._core.backend import Problem
from nnops._core.matmul.problem import Stack, in_stack, stack_of, strides_of

# Which rows of the softmax are zeros instead of NaN: none, those with nothing kept, or also those with a NaN score.
Zeroed: TypeAlias = Literal["none", "empty", "nan"]


@frozen
class Attention(Problem):
    """The inputs are q, k, v and perhaps a mask. These and `y`, a view of the result, have the same leading axes.

    Heads that share their keys and values are an axis of their own, along which those are broadcast.
    """

    y: Operand
    q: Operand
    k: Operand
    v: Operand
    mask: Operand | None
    causal: bool
    scale: float
    precision: Precision
    fill: float  # the score where a boolean mask is false
    zeroed: Zeroed

    @property
    def working(self) -> DType:
        return widened(self.result.dtype)

    @property
    def queries(self) -> int:
        return self.q.shape[-2]

    @property
    def keys(self) -> int:
        """How many keys any query can see."""
        return min(self.k.shape[-2], self.queries) if self.causal else self.k.shape[-2]

    @property
    def flops(self) -> int:
        hidden = self.keys * (self.keys - 1) // 2 if self.causal else 0
        pairs = math.prod(self.y.shape[:-2]) * (self.queries * self.keys - hidden)
        return 2 * pairs * (self.q.shape[-1] + self.v.shape[-1])

    def parameters(self) -> dict[str, object]:
        return {"scale": self.scale, "causal": self.causal or None}

    def into(self, out: Operand) -> "Attention":
        return replace(self, result=out, y=out.split(*self.y.shape))

    def with_heads_as_queries(self) -> "Attention":
        """The same work. Heads of one query each that share their keys and values become one head's queries."""
        if self.queries != 1 or self.causal:
            return self
        axes = list(range(self.y.ndim))
        shared = [axis for axis in axes[:-2] if not self.k.strides[axis] and not self.v.strides[axis]]
        heads = max(shared, key=self.y.shape.__getitem__, default=None)
        if heads is None:
            return self
        axes[heads], axes[-2] = axes[-2], heads
        y, q, mask = self.y.permuted(axes), self.q.permuted(axes), self.mask and self.mask.permuted(axes)
        k, v = (Operand((*y.shape[:-2], *x.shape[-2:]), x.dtype, x.strides) for x in (self.k, self.v))
        return replace(self, y=y, q=q, k=k, v=v, mask=mask)

    def _operands(self) -> dict[str, Operand]:
        return dict(y=self.y, q=self.q, k=self.k, v=self.v, mask=self.mask or self.q)

    def stack(self) -> Stack:
        """Of y, q, k, v and the mask, for which q stands in if there is none."""
        return stack_of(*self._operands().values())

    def sizes(self) -> dict[str, int]:
        """The sizes and strides of one head, as kernels name them."""
        sizes = dict(queries=self.queries, keys=self.keys, depth=self.q.shape[-1], columns=self.v.shape[-1])
        return sizes | strides_of(**self._operands()) | dict(causal=self.causal)

    def numbers(self) -> HostArray:
        """The scale, the fill, and what stands for ``1 / total`` where a row's total is zero, and where it is NaN."""
        gains = {"none": (math.nan, math.nan), "empty": (0, math.nan), "nan": (0, 0)}[self.zeroed]
        with np.errstate(over="ignore"):
            return np.array([self.scale, self.fill, *gains], self.working)


def _heads(x: Operand) -> int:
    return x.shape[-3] if x.ndim > 2 else 1


def _shared_heads(q: Operand, k: Operand, v: Operand) -> int | None:
    """The heads of k and v, if each serves a group of q's, which broadcasting can't express."""
    fewer = {_heads(k), _heads(v)} - {1, _heads(q)}
    if not fewer or _heads(q) == 1:
        return None
    if len(fewer) > 1 or not min(fewer) or _heads(q) % min(fewer):
        raise ShapeError(
            f"q has {_heads(q)} heads, which can't be shared out among the {_heads(k)} of k and the {_heads(v)} of v"
        )
    return min(fewer)


def _in_groups(x: Operand, groups: int) -> Operand:
    """With its heads as two axes: the groups, and the members of each."""
    if x.ndim < 3:
        return x
    own = (1, 1) if _heads(x) == 1 else (groups, _heads(x) // groups)
    strides = (*x.strides[:-3], x.strides[-3] * own[1], *x.strides[-3:])
    return Operand((*x.shape[:-3], *own, *x.shape[-2:]), x.dtype, strides)


def _result_like(q: Operand, shape: Shape, joins_heads: bool) -> Operand:
    """Heads that were split from one array by a view are joined again by a view, if the result lies as q does."""
    order = list(range(q.ndim - 1))
    if q.shape[:-1] != shape[:-1] or any(
        n > 1 and not step for n, step in zip(q.shape, q.strides, strict=True)
    ):
        return contiguous(shape, q.dtype)
    if not q.is_contiguous:
        order = memory_order(q.strides[:-1])
    elif joins_heads and q.ndim == 4:
        order = [0, 2, 1]
    return contiguous(shape, q.dtype, [*order, q.ndim - 1])


def attention(
    operands: Sequence[Operand],
    causal: Any,
    scale: Any,
    precision: Any,
    fill: float = -math.inf,
    zeroed: Zeroed = "empty",
    joins_heads: bool = False,
) -> Attention:
    """q, k and v have one float dtype. With `joins_heads`, the result's heads will be put side by side."""
    q, k, v, *masks = operands
    shapes = f"q, k and v have shapes {q.shape}, {k.shape} and {v.shape}"
    if min(q.ndim, k.ndim, v.ndim) < 2:
        raise ShapeError(f"{shapes}, but each must be (..., length, depth)")
    if q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ShapeError(f"{shapes}, but q and k must have one depth, and k and v one length")
    if masks and masks[0].dtype.kind not in "bf":
        raise DTypeError(f"mask must be boolean or a float, but has dtype {masks[0].dtype}")
    scale = 1 / math.sqrt(q.shape[-1] or 1) if scale is None else float(arguments.real("scale", scale))
    options = (
        arguments.flag("causal", causal),
        scale,
        arguments.choice("precision", precision, get_args(Precision)),
    )

    require_indexable(q=q.shape, k=k.shape, v=v.shape)
    groups = _shared_heads(q, k, v)
    leading = [(*x.shape[:-3], 1) if groups else x.shape[:-2] for x in (k, v)]
    try:
        stack = broadcast_shapes(q.shape[:-2], *leading)
    except ShapeError:
        raise ShapeError(f"{shapes}, whose leading axes do not broadcast together") from None
    result = _result_like(q, (*stack, q.shape[-2], v.shape[-1]), joins_heads)
    require_indexable(result=result.shape)
    scores = (*stack, q.shape[-2], k.shape[-2])
    try:
        masks = [mask.broadcast(scores) for mask in masks]
    except ShapeError:
        raise ShapeError(
            f"mask has shape {masks[0].shape}, which doesn't broadcast to the scores' {scores}"
        ) from None
    views = [_in_groups(x, groups) if groups else x for x in (result, q, k, v, *masks)]
    y, q, k, v, *masks = (in_stack(x, views[0].shape[:-2]) for x in views)
    return Attention(result, y, q, k, v, masks[0] if masks else None, *options, fill, zeroed)
