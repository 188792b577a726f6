"""Sorting. NaN counts as the largest value, and complex numbers go by their real part first."""

from __future__ import annotations

from typing import get_args

from nnops._api.array import Array
from nnops._api.manipulation import moveaxis
from nnops._api.operands import as_array, primitive
from nnops._base import arguments
from nnops._base.array_like import ArrayLike
from nnops._base.errors import named
from nnops._base.options import SortKind
from nnops._core.indexing import problem as routines


def _ordered(
    x: Array, axis: int | None, kind: SortKind | None, descending: bool, stable: bool, gives_indices: bool
) -> Array:
    if axis is None:
        x, axis = x.ravel(), 0
    if kind is not None:
        stable = arguments.choice("kind", kind, get_args(SortKind)) in ("stable", "mergesort")
    axis, options = arguments.axis_index(axis, x.ndim), (gives_indices, arguments.flag("stable", stable))
    rows = moveaxis(x, axis, -1)
    if not arguments.flag("descending", descending):
        return moveaxis(primitive(routines.sort, options, rows), -1, axis)
    # To descend, reverse both the input and the result, which keeps equal elements in their order.
    result = primitive(routines.sort, options, rows[..., ::-1])[..., ::-1]
    return moveaxis(x.shape[axis] - 1 - result if gives_indices else result, -1, axis)


@named
def sort(
    x: ArrayLike,
    /,
    axis: int | None = -1,
    kind: SortKind | None = None,
    *,
    descending: bool = False,
    stable: bool = True,
) -> Array:
    """Return a copy that is sorted along an axis.

    Parameters
    ----------
    x : array_like
        The input.
    axis : int
        The axis to work along. With None, the array is flattened first.
    descending : bool
        Whether the largest comes first.
    stable : bool
        Whether equal elements keep their order.
    kind : str, optional
        NumPy's way to set `stable`: "stable" and "mergesort" are, and "quicksort" and "heapsort" need not be.

    Examples
    --------
    >>> nn.sort(nn.asarray([2, 3, 1]), descending=True)
    Array([3, 2, 1], dtype=int64, device='cpu')
    """
    return _ordered(as_array(x), axis, kind, descending, stable, gives_indices=False)


@named
def argsort(
    x: ArrayLike,
    /,
    axis: int | None = -1,
    kind: SortKind | None = None,
    *,
    descending: bool = False,
    stable: bool = True,
) -> Array:
    """Return the indices that would sort the array along an axis.

    Parameters
    ----------
    x : array_like
        The input.
    axis : int
        The axis to work along. With None, the array is flattened first.
    descending : bool
        Whether the largest comes first.
    stable : bool
        Whether equal elements keep their order.
    kind : str, optional
        NumPy's way to set `stable`: "stable" and "mergesort" are, and "quicksort" and "heapsort" need not be.
    """
    x = as_array(x)
    return _ordered(x if x.ndim else x[None], axis, kind, descending, stable, gives_indices=True)
