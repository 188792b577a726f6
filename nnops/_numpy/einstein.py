"""`einsum`. Its operands are contracted two at a time, the cheapest pair first, each pair as one matrix product."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from nnops._api.array import Array, wrap
from nnops._api.manipulation import moveaxis, permute_dims
from nnops._api.operands import as_arrays, is_on_host, require_castable, stored
from nnops._base.dtypes import as_dtype
from nnops._base.errors import ShapeError, named
from nnops._base.options import Casting
from nnops._base.tensor import diagonal_view
from nnops._numpy.common import cast_to
from nnops._runtime.devices import CPU
from nnops._runtime.recording import is_compiling

__all__ = ["einsum"]

_TERM = re.compile(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*")
_FEW_PRODUCTS = 2**14  # up to so many, NumPy's plain loops are done before a matrix product is set up

# Each is a letter's code, a number from a list or, for an axis of the ellipsis, its negative index.
Labels = tuple[int, ...]


class _Term(NamedTuple):
    x: Array
    labels: Labels

    def summed(self, kept: set[int]) -> _Term:
        """Without the axes whose labels are not needed any more."""
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        if not axes:
            return self
        return _Term(self.x.sum(axes, self.x.dtype), tuple(label for label in self.labels if label in kept))

    def grouped(self, *groups: Sequence[int]) -> Array:
        """With one axis for each group of labels."""
        sizes = dict(zip(self.labels, self.x.shape, strict=True))
        ordered = permute_dims(self.x, [self.labels.index(label) for group in groups for label in group])
        return ordered.reshape([math.prod(sizes[label] for label in group) for group in groups])


def _letters(text: str) -> list[Any]:
    if not _TERM.fullmatch(text):
        raise ValueError(f"the subscripts {text!r} must be letters, with at most one ellipsis")
    return [... if letter == "." else ord(letter) for letter in text.replace("...", ".")]


def _parsed(arguments: Sequence[Any]) -> tuple[Sequence[Any], list[Any], Any]:
    """The operands, the subscripts of each, and those of the result or None."""
    if not isinstance(arguments[0], str):  # operands alternate with lists of numbers
        return arguments[:-1:2], list(arguments[1::2]), arguments[-1] if len(arguments) % 2 else None
    inputs, arrow, output = arguments[0].replace(" ", "").partition("->")
    return arguments[1:], [_letters(text) for text in inputs.split(",")], _letters(output) if arrow else None


def _expanded(subscripts: Sequence[Any], hidden: int) -> Labels:
    return tuple(label for item in subscripts for label in (range(-hidden, 0) if item is ... else [item]))


def _term(x: Array, subscripts: Sequence[Any]) -> _Term:
    """An operand whose labels are distinct: a repeated one stands for a diagonal."""
    labels = list(_expanded(subscripts, x.ndim - len(subscripts) + 1))
    if len(labels) != x.ndim:
        raise ShapeError(f"{len(labels)} subscripts do not fit an operand of shape {x.shape}")
    for label in dict.fromkeys(labels):
        while labels.count(label) > 1:
            first, second = [axis for axis, other in enumerate(labels) if other == label][:2]
            if x.shape[first] != x.shape[second]:
                raise ShapeError(
                    f"a subscript is repeated on axes of sizes {x.shape[first]} and {x.shape[second]}"
                )
            x = wrap(x._device, diagonal_view(moveaxis(x, (first, second), (-2, -1))._tensor, may_write=True))
            labels = [other for axis, other in enumerate(labels) if axis not in (first, second)] + [label]
    return _Term(x, tuple(labels))


def _sizes(terms: Sequence[_Term]) -> dict[int, int]:
    sizes: dict[int, int] = {}
    for x, labels in terms:
        for label, size in zip(labels, x.shape, strict=True):
            if sizes.setdefault(label, size) == 1:
                sizes[label] = size
            elif size not in (1, sizes[label]):
                raise ShapeError(f"one subscript stands for axes of sizes {sizes[label]} and {size}")
    return sizes


def _output(
    subscripts: Sequence[Any] | None, given: Sequence[Sequence[Any]], sizes: dict[int, int]
) -> Labels:
    """By default, the axes of the ellipsis and then, in order, the labels that occur once."""
    hidden = -min([0, *sizes])
    if subscripts is None:
        used = [label for own in given for label in own]
        subscripts = [..., *sorted(label for label in sizes if used.count(label) == 1)]
    labels = _expanded(subscripts, hidden)
    if len(set(labels)) < len(labels) or not set(range(-hidden, 0)) <= set(labels) <= set(sizes):
        raise ValueError(
            "the result's subscripts must be distinct, occur in an operand, and keep any ellipsis"
        )
    return labels


def _contracted(a: _Term, b: _Term, kept: set[int], sizes: dict[int, int]) -> _Term:
    a, b = a.summed(kept | set(b.labels)), b.summed(kept | set(a.labels))
    batch = [label for label in a.labels if label in b.labels and label in kept]
    depth = [label for label in a.labels if label not in kept]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    left, right = a.grouped(batch, rows, depth), b.grouped(batch, depth, columns)
    has_vectors = len(left) > 1 and 1 in (left.shape[1], right.shape[2])
    if left.shape[2] == 1:
        product = left * right
    elif has_vectors and is_on_host(left, right):  # BLAS is slow to start
        product = wrap(CPU, np.einsum("bik,bkj->bij", np.asarray(left), np.asarray(right)))
    elif has_vectors and is_compiling() and left.dtype.char in "fd":  # which fuses with the steps before it
        product = (left[..., None] * right[:, None]).sum(2)
    else:
        product = left @ right
    labels = (*batch, *rows, *columns)
    return _Term(product.reshape([sizes[label] for label in labels]), labels)


def _all_contracted(terms: list[_Term], output: Labels, sizes: dict[int, int]) -> _Term:
    def others(pair: tuple[int, int]) -> list[_Term]:
        return [term for place, term in enumerate(terms) if place not in pair]

    def needed(pair: tuple[int, int]) -> set[int]:
        return set(output).union(*(term.labels for term in others(pair)))

    def cost(pair: tuple[int, int]) -> tuple[int, int]:
        """The size of the pair's result, and then the products that it takes."""
        labels = {label for place in pair for label in terms[place].labels}
        size = math.prod(sizes[label] for label in labels & needed(pair))
        return size, math.prod(sizes[label] for label in labels)

    while len(terms) > 1:
        pair = min(itertools.combinations(range(len(terms)), 2), key=cost)
        terms = [_contracted(terms[pair[0]], terms[pair[1]], needed(pair), sizes), *others(pair)]
    return terms[0].summed(set(output))


@named
def einsum(
    *operands: Any, out: Array | None = None, dtype: DTypeLike | None = None, casting: Casting = "safe",
    optimize: Any = False,
) -> Array:  # fmt: skip
    """Sum products of elements, as subscripts such as ``"bij,bjk->bik"`` describe.

    The order of the contractions is always optimised, so `optimize` changes nothing.

    Examples
    --------
    >>> nn.einsum("ij,j", nn.eye(2), [3.0, 4.0])
    Array([3., 4.], dtype=float64, device='cpu')
    """
    if len(operands) < 2:
        raise ValueError("it takes subscripts and at least one operand")
    values, given, wanted = _parsed(operands)
    arrays = as_arrays(*values)
    if len(arrays) != len(given):
        raise ValueError(f"the subscripts are for {len(given)} operands, but there are {len(arrays)}")
    common = np.result_type(*(x.dtype for x in arrays)) if dtype is None else as_dtype(dtype)
    for x in arrays if dtype is not None else ():
        require_castable(x.dtype, common, casting)
    terms = [_term(cast_to(x, common), subscripts) for x, subscripts in zip(arrays, given, strict=True)]
    sizes = _sizes(terms)
    output = _output(wanted, given, sizes)
    if len(terms) > 1 and math.prod(sizes.values()) <= _FEW_PRODUCTS and is_on_host(*arrays):
        numbers = {label: number for number, label in enumerate(sizes)}
        lists: list[Any] = [
            item for x, labels in terms for item in (x._tensor, [numbers[label] for label in labels])
        ]
        return stored(wrap(CPU, np.asarray(np.einsum(*lists, [numbers[label] for label in output]))), out)

    # An axis of size 1 that broadcasts against a longer one is simply dropped.
    terms = [
        _Term(
            x.squeeze([axis for axis, label in enumerate(labels) if x.shape[axis] != sizes[label]]),
            tuple(label for label, size in zip(labels, x.shape, strict=True) if size == sizes[label]),
        )
        for x, labels in terms
    ]
    x, labels = _all_contracted(terms, output, sizes)
    return stored(permute_dims(x, [labels.index(label) for label in output]), out)
