"""`Array.flat`."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from nnops import _api
from nnops._base.array_like import ArrayLike
from nnops._base.operand import ceil_div

if TYPE_CHECKING:
    from nnops._api.array import Array


class Flat:
    """An array's elements in C order. Unlike `ravel`, it writes through to the array whatever its strides."""

    def __init__(self, x: Array) -> None:
        self._x = x

    def __len__(self) -> int:
        return self._x.size

    def __iter__(self) -> Iterator[Array]:
        return iter(self._x.ravel())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return self._x.ravel().__array__(dtype, copy)

    def __getitem__(self, key: Any) -> Array:
        return self._x.ravel()[key].copy()

    def __setitem__(self, key: Any, value: ArrayLike) -> None:
        """Too few values are repeated, and too many are cut."""
        elements = self._x.ravel()
        values = _api.creation.asarray(value, elements.dtype, device=elements.device).ravel()
        if values.size > 1:
            chosen = elements[key]
            repeated = _api.joining.tile(values, ceil_div(chosen.size, values.size))
            values = repeated[: chosen.size].reshape(chosen.shape)
        if values.size:
            elements[key] = values
            self._x[...] = elements.reshape(self._x.shape)  # it does nothing if `elements` is a view
