"""Binary morphology. An erosion is a minimum filter on booleans, and a propagation finds connected components."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from operator import index
from typing import Any

import numpy as np

from nnops._api.array import Array, wrap
from nnops._api.creation import full, zeros
from nnops._api.operands import mapped, primitive
from nnops._base.arguments import Ints
from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import bool_
from nnops._base.errors import DTypeError, named
from nnops._base.tensor import HostArray
from nnops._core.expression import Expr
from nnops._core.regions.problem import components
from nnops._interop.call import SameKind
from nnops._interop.signatures import operator
from nnops.ndimage._arguments import ArgumentError, chosen_axes, host_values, per_axis, require_real
from nnops.ndimage._call import Output, is_array
from nnops.ndimage._labelling import as_mask, usual_structure
from nnops.ndimage._order import Neighbourhood
from nnops.ndimage._windows import filter_call, filtered


def _step(around: Neighbourhood, ndim: int, dilates: bool) -> Callable[[Array], Array]:
    """One erosion or dilation."""
    if not np.asarray(around.footprint).any():
        return lambda x: full(x.shape, not dilates, device=x.device)
    windows = around.windows(ndim, mirrored=dilates)
    return lambda x: filtered(x, "maximum" if dilates else "minimum", windows, bool_, around.cval)


class _Binary:
    """One call. As in SciPy, the result is boolean unless `output` is an array."""

    def __init__(self, input: ArrayLike, mask: ArrayLike | None, output: Any, axes: Any) -> None:
        call = filter_call(input, mask, output=output if is_array(output) else None)
        require_real(output=call.result_dtype(bool_))
        self.x, self.deliver = as_mask(call.image), call.deliver
        self.axes = chosen_axes(axes, self.x.ndim)
        self.mask = None if mask is None else as_mask(wrap(call.device, call.tensors[1]))
        if self.mask is not None and self.mask.shape != self.x.shape:
            raise ArgumentError(f"mask has shape {self.mask.shape}, but the input has shape {self.x.shape}")

    def around(self, structure: Any, origin: Any, border_value: Any = 0) -> Neighbourhood:
        footprint = usual_structure(len(self.axes)) if structure is None else host_values(structure, bool)
        around = Neighbourhood(
            None, footprint, None, self.axes, origin, "constant", float(bool(border_value))
        )
        if structure is not None:
            around.window(self.x.ndim)  # which checks the structure and the origin
        return around.placed_as_footprint(self.x.ndim)

    def repeated(self, x: Array, around: Neighbourhood, iterations: Any, dilates: bool) -> Array:
        """With fewer `iterations` than one, until nothing changes."""
        try:
            count = index(iterations)
        except TypeError:
            raise DTypeError(f"iterations must be an integer, got {iterations!r}") from None
        step = _step(around, x.ndim, dilates)
        if count < 1 and x.size and (links := _links(around, x.ndim)) is not None:
            # A change spreads through a whole connected component of the elements that may change. So label those,
            # and flip each component that one step touches.
            free, seeds = (~x, step(x)) if dilates else (x, ~step(x))
            free = free if self.mask is None else free & self.mask
            return x ^ primitive(components, (links,), as_mask(free), seeds)
        for _ in range(count) if count > 0 else itertools.count():
            earlier, x = x, step(x) if self.mask is None else mapped(_where, self.mask, step(x), x)
            if count < 1 and (x == earlier).all():
                break
        return x


def _where(mask: Expr, new: Expr, old: Expr) -> Expr:
    """On booleans, NumPy does this many times faster than `where`."""
    return old ^ (mask & (new ^ old))


def _links(around: Neighbourhood, ndim: int) -> bytes | None:
    """The structure as `label` would take it, if it could, and if it holds its own centre."""
    window = around.window(ndim)
    if not ndim or any(
        pair not in ((1, 0), (3, 1)) for pair in zip(window.shape, window.before, strict=True)
    ):
        return None
    assert around.footprint is not None
    links = np.pad(around.footprint.reshape(window.shape), [(1 - before,) for before in window.before])
    return links.tobytes() if links[(1,) * ndim] and (links == np.flip(links)).all() else None


@named
def iterate_structure(structure: ArrayLike, iterations: int, origin: Ints | None = None) -> Any:
    """The structure that does in one step what this one does in `iterations`, and its `origin` if one is given."""
    given = host_values(structure)
    if iterations < 2:
        return given.copy()
    margins = [((iterations - 1) * (n // 2), (iterations - 1) * ((n - 1) // 2)) for n in given.shape]
    grown: HostArray = binary_dilation(np.pad(given != 0, margins), given, iterations - 1)
    return (
        grown if origin is None else (grown, [iterations * n for n in per_axis("origin", origin, given.ndim)])
    )


@operator
def binary_erosion(
    input: ArrayLike,
    structure: ArrayLike | None = None,
    iterations: int = 1,
    mask: ArrayLike | None = None,
    output: Output = None,
    border_value: int = 0,
    origin: Ints = 0,
    brute_force: bool = False,
    *,
    axes: Ints | None = None,
) -> SameKind:
    """Keep the elements around which all of `structure` lies on elements that aren't zero.

    It is repeated `iterations` times or, if that is below 1, until nothing changes. Only the elements in `mask` may
    change. `brute_force` chooses between two of SciPy's methods, whose results are the same.

    Examples
    --------
    >>> nn.ndimage.binary_erosion(np.array([0, 1, 1, 1, 0]))
    array([False, False,  True, False, False])
    """
    call = _Binary(input, mask, output, axes)
    around = call.around(structure, origin, border_value)
    return call.deliver(call.repeated(call.x, around, iterations, dilates=False))


@operator
def binary_dilation(
    input: ArrayLike,
    structure: ArrayLike | None = None,
    iterations: int = 1,
    mask: ArrayLike | None = None,
    output: Output = None,
    border_value: int = 0,
    origin: Ints = 0,
    brute_force: bool = False,
    *,
    axes: Ints | None = None,
) -> SameKind:
    """Put `structure` on each element that isn't zero. The options are those of `binary_erosion`."""
    call = _Binary(input, mask, output, axes)
    around = call.around(structure, origin, border_value)
    return call.deliver(call.repeated(call.x, around, iterations, dilates=True))


@operator
def binary_opening(
    input: ArrayLike,
    structure: ArrayLike | None = None,
    iterations: int = 1,
    output: Output = None,
    origin: Ints = 0,
    mask: ArrayLike | None = None,
    border_value: int = 0,
    brute_force: bool = False,
    *,
    axes: Ints | None = None,
) -> SameKind:
    """An erosion and then a dilation, which removes the objects that `structure` doesn't fit in."""
    call = _Binary(input, mask, output, axes)
    around = call.around(structure, origin, border_value)
    eroded = call.repeated(call.x, around, iterations, dilates=False)
    return call.deliver(call.repeated(eroded, around, iterations, dilates=True))


@operator
def binary_closing(
    input: ArrayLike,
    structure: ArrayLike | None = None,
    iterations: int = 1,
    output: Output = None,
    origin: Ints = 0,
    mask: ArrayLike | None = None,
    border_value: int = 0,
    brute_force: bool = False,
    *,
    axes: Ints | None = None,
) -> SameKind:
    """A dilation and then an erosion, which fills the gaps that `structure` doesn't fit in."""
    call = _Binary(input, mask, output, axes)
    around = call.around(structure, origin, border_value)
    dilated = call.repeated(call.x, around, iterations, dilates=True)
    return call.deliver(call.repeated(dilated, around, iterations, dilates=False))


@operator
def binary_hit_or_miss(
    input: ArrayLike,
    structure1: ArrayLike | None = None,
    structure2: ArrayLike | None = None,
    output: Output = None,
    origin1: Ints = 0,
    origin2: Ints | None = None,
    *,
    axes: Ints | None = None,
) -> SameKind:
    """Where all of `structure1` lies on the objects, and none of `structure2` (by default, the rest of its box)."""
    call = _Binary(input, None, output, axes)
    hits = call.around(structure1, origin1)
    others = np.logical_not(np.asarray(hits.footprint)) if structure2 is None else structure2
    misses = call.around(others, origin1 if origin2 is None else origin2, border_value=1)
    ndim = call.x.ndim
    return call.deliver(
        _step(hits, ndim, dilates=False)(call.x) & _step(misses, ndim, dilates=False)(~call.x)
    )


@operator
def binary_propagation(
    input: ArrayLike,
    structure: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    output: Output = None,
    border_value: int = 0,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
) -> SameKind:
    """Dilate within `mask` until nothing changes."""
    call = _Binary(input, mask, output, axes)
    around = call.around(structure, origin, border_value)
    return call.deliver(call.repeated(call.x, around, 0, dilates=True))


@operator
def binary_fill_holes(
    input: ArrayLike,
    structure: ArrayLike | None = None,
    output: Output = None,
    origin: Ints = 0,
    *,
    axes: Ints | None = None,
) -> SameKind:
    """Fill the background that can't be reached from outside the array, in steps of `structure`.

    Examples
    --------
    >>> nn.ndimage.binary_fill_holes(np.array([0, 1, 0, 0, 1, 0]))
    array([False,  True,  True,  True,  True, False])
    """
    call = _Binary(input, None, output, axes)
    call.mask, nothing = ~call.x, zeros(call.x.shape, dtype=bool_, device=call.x.device)
    return call.deliver(~call.repeated(nothing, call.around(structure, origin, 1), 0, dilates=True))
