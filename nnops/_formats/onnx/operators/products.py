"""Matrix products."""

import math
import re
from typing import Any

import nnops as nn
from nnops import Array
from nnops._base.errors import ShapeError
from nnops._formats.onnx.checks import quoted
from nnops._formats.onnx.table import operator, widen
from nnops._runtime.constants import memory_of
from nnops._runtime.host import prefers_numpy


@operator("MatMul")
def matmul(a: Array, b: Array) -> Any:
    # As a layer, a matrix of weights is packed once, and in a trace what follows it can be fused.
    gains = memory_of(b._tensor) is not None or not prefers_numpy(b._device)
    if gains and a.ndim and b.ndim == 2 and a.dtype.kind == "f":
        return nn.linear(a, b.T)
    return nn.matmul(a, b, precision="default")


@operator("Gemm", since=7)
def gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Any:
    if not a.ndim or b.ndim != 2:
        raise ShapeError(f"A must have axes and B be a matrix, but they have shapes {a.shape} and {b.shape}")
    a, b = a.mT if transA and a.ndim > 1 else a, b.T if transB else b
    if (
        c is not None
        and c.shape in (b.shape[1:], (1, b.shape[1]))
        and alpha == beta == 1
        and a.dtype.kind == "f"
    ):
        return nn.linear(a, b.T, c.reshape(-1))
    y = matmul(a, b) if alpha == 1 else matmul(widen(a), widen(b)) * alpha
    if c is not None and beta:
        y = y + nn.broadcast_to(c if beta == 1 else c * beta, y.shape)
    return y.astype(a.dtype, copy=False)


@operator("Det")
def determinant(x: Array) -> Array:
    return nn.linalg.det(widen(x)).astype(x.dtype, copy=False)


def _labels(term: str, spare: int) -> list[str]:
    """An ellipsis stands for `spare` axes. They are numbered from the last, as they broadcast."""
    before, dots, after = term.partition("...")
    return [*before, *(str(index) for index in range(spare if dots else 0, 0, -1)), *after]


def _arranged(x: Array, labels: list[str], kept: list[str]) -> Array:
    """With just the axes in `kept`, in that order: a repeated label is a diagonal, and the others are summed."""
    labels = list(labels)
    for label in dict.fromkeys(labels):
        while len(axes := [axis for axis, other in enumerate(labels) if other == label][:2]) == 2:
            x = nn.linalg.diagonal(nn.moveaxis(x, axes, (-2, -1)))
            labels = [*(other for axis, other in enumerate(labels) if axis not in axes), label]
    if summed := tuple(axis for axis, label in enumerate(labels) if label not in kept):
        x, labels = x.sum(summed, x.dtype), [label for label in labels if label in kept]
    return nn.permute_dims(x, [labels.index(label) for label in kept])


def _contracted(
    a: Array, left: list[str], b: Array, right: list[str], needed: set[str]
) -> tuple[Array, list[str]]:
    shared = [label for label in dict.fromkeys(left) if label in right]
    batch, inner = [s for s in shared if s in needed], [s for s in shared if s not in needed]
    rows, columns = (
        [s for s in dict.fromkeys(side) if s in needed and s not in shared] for side in (left, right)
    )
    a, b = _arranged(a, left, batch + rows + inner), _arranged(b, right, batch + columns + inner)
    depth = nn.broadcast_shapes(a.shape[a.ndim - len(inner) :], b.shape[b.ndim - len(inner) :])
    outer = [x.shape[len(batch) : x.ndim - len(inner)] for x in (a, b)]
    a, b = (
        nn.broadcast_to(x, (*x.shape[: len(batch)], *own, *depth)).reshape(
            *x.shape[: len(batch)], math.prod(own), math.prod(depth)
        )
        for x, own in zip((a, b), outer, strict=True)
    )
    y = nn.matmul(a, b.mT, precision="default")
    return y.reshape((*y.shape[:-2], *outer[0], *outer[1])), batch + rows + columns


@operator("Einsum")
def einsum(*arrays: Array, equation: str) -> Array:
    """Unlike `nn.einsum`, it contracts in the order of the equation, and multiplies at the model's precision."""
    given, arrow, result = equation.replace(" ", "").partition("->")
    terms = given.split(",")
    pairs = [(x, _labels(term, x.ndim - len(term) + 3)) for x, term in zip(arrays, terms, strict=False)]
    seen = [label for _, labels in pairs for label in labels]
    if not arrow:
        result = "..." + "".join(
            sorted(label for label in seen if label.isalpha() and seen.count(label) == 1)
        )
    wanted = _labels(result, len({label for label in seen if label.isdigit()}))
    if (
        len(terms) != len(arrays)
        or not all(re.fullmatch(r"[a-zA-Z]*(\.\.\.[a-zA-Z]*)?", term) for term in (*terms, result))
        or any(x.ndim != len(labels) for x, labels in pairs)
        or len(set(wanted) & set(seen)) != len(wanted)
    ):
        raise ShapeError(f"the equation {quoted(equation)} doesn't fit shapes {[x.shape for x in arrays]}")
    y, labels = pairs[0]
    for index, pair in enumerate(pairs[1:], 2):
        y, labels = _contracted(y, labels, *pair, set(wanted).union(*(later for _, later in pairs[index:])))
    return _arranged(y, labels, wanted)
