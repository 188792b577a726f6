"""The primitives that look at whole regions of an array. All their inputs are contiguous."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal, TypeAlias

import numpy as np

from nnops._base.dtypes import DType, bool_, float32, float64, int32
from nnops._base.frozen import frozen
from nnops._base.operand import Operand, Shape, contiguous, require_indexable
from nnops._base.tensor import HostArray
from nnops._core.backend import Problem
from nnops._core.expression import Expr, placeholder

TallyOp: TypeAlias = Literal["add", "minimum", "maximum"]
LEFT, ABOVE, RIGHT = 1, 2, 4  # which of three elements in another row are neighbours


@frozen
class Components(Problem):
    """The connected components of a boolean array. Its rows are its last axis.

    The result is flat: each element's label, in the order of the components' first elements, and then their count.
    With seeds as a second input, it says instead whether each element's component has a seed.
    """

    shape: Shape
    structure: bytes  # booleans, three along each axis, symmetric about their centre

    @property
    def has_seeds(self) -> bool:
        return self.result.dtype == bool_

    @property
    def rows(self) -> int:
        return math.prod(self.shape[:-1])

    @property
    def joins_columns(self) -> bool:
        return bool(self.structure[len(self.structure) // 2 - 1])

    def links(self) -> HostArray:
        """For each earlier row with neighbours: which, how many rows back it is, and its step on each axis."""
        outer = self.shape[:-1]
        neighbours = np.frombuffer(self.structure, bool).reshape(-1, 3) @ [LEFT, ABOVE, RIGHT]
        linked = np.flatnonzero(neighbours[: len(neighbours) // 2])
        steps = np.stack(np.unravel_index(linked, (1, *[3] * len(outer))), 1)[:, 1:] - 1
        back = -steps @ np.array(contiguous(outer, bool_).strides, int)
        return np.column_stack([neighbours[linked], back, steps])

    def parameters(self) -> dict[str, object]:
        return {"neighbours": sum(self.structure) - self.structure[len(self.structure) // 2]}


def components(operands: Sequence[Operand], structure: bytes) -> Components:
    x, *seeds = operands
    require_indexable(x=x.shape, labels=(x.size + 2,))
    return Components(
        contiguous(x.shape, bool_) if seeds else contiguous((x.size + 1,), int32), x.shape, structure
    )


@frozen
class Tally(Problem):
    """For each label from `first` on, a row that combines each of the `terms` over the elements that have the label.

    The inputs are the labels, values of the same shape, and a vector with an entry for each row of the result. A term
    is a function of the value, that entry, the element's flat index and its coordinates. NaN is the greatest value.
    """

    shape: Shape
    dtypes: tuple[DType, ...]  # of the inputs
    first: int
    op: TallyOp
    terms: tuple[Expr, ...]

    @property
    def needs_coordinates(self) -> bool:
        return any(node.op == "input" and node.position > 2 for term in self.terms for node in term.nodes())

    @property
    def needs_only_ends(self) -> bool:
        """Whether it takes extremes of the coordinates, to which the inside of a run of one label adds nothing."""
        nodes = [node for term in self.terms for node in term.nodes()]
        return self.op != "add" and all(
            n.op == "negative" or (n.op == "input" and n.position > 2) for n in nodes
        )

    @property
    def axes(self) -> Shape:
        """The shape to walk: flat, unless the terms need coordinates."""
        return self.shape if self.needs_coordinates else (math.prod(self.shape),)

    def parameters(self) -> dict[str, object]:
        return {"op": self.op, "terms": tuple(map(str, self.terms))}

    def without_float64(self) -> "Tally":
        terms = tuple(term.in_single_precision() for term in self.terms)
        return replace(self, result=self.result._replace(dtype=terms[0].dtype), terms=terms)


def tally(
    operands: Sequence[Operand], op: TallyOp, formula: Callable[..., Sequence[Expr]], first: int, rows: int
) -> Tally:
    labels, values, entries = operands
    dtypes = values.dtype, entries.dtype, *[int32] * (1 + labels.ndim)
    terms = tuple(formula(*map(placeholder, range(len(dtypes)), dtypes)))
    require_indexable(labels=labels.shape, result=(rows, len(terms)))
    result = contiguous((rows, len(terms)), terms[0].dtype)
    return Tally(result, labels.shape, (labels.dtype, *dtypes[:2]), first, op, terms)


@frozen
class NearestZero(Problem):
    """For each element of a boolean array: the distance to the nearest false one or, as int32, its flat index.

    It goes along one axis after another. Of two that are equally near it takes the earlier on each, as SciPy does.
    """

    spacing: tuple[float, ...]
    dtype: DType = float64  # of the squared distances

    @property
    def gives_indices(self) -> bool:
        return self.result.dtype == int32

    def parameters(self) -> dict[str, object]:
        return {"spacing": self.spacing}

    def without_float64(self) -> "NearestZero":
        result = self.result if self.gives_indices else self.result._replace(dtype=float32)
        return replace(self, result=result, dtype=float32)

    def lines(self, axis: int) -> tuple[int, int, int]:
        """The elements before an axis, along it and after it."""
        shape = self.result.shape
        return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def nearest_zero(operands: Sequence[Operand], spacing: Sequence[float], gives_indices: bool) -> NearestZero:
    (x,) = operands
    require_indexable(x=x.shape)
    return NearestZero(contiguous(x.shape, int32 if gives_indices else float64), tuple(spacing))
