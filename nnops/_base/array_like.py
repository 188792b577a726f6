"""The types of what users may pass as an array. They are protocols, so that no other library has to be imported."""

from typing import Any, Protocol, TypeAlias

import numpy as np
import numpy.typing as npt

from nnops._base.dtypes import Scalar


class SupportsArray(Protocol):
    def __array__(self) -> Any: ...


class SupportsArrayInterface(Protocol):
    @property
    def __array_interface__(self) -> Any: ...


class SupportsDLPack(Protocol):
    def __dlpack__(self) -> Any: ...


class NestedSequence(Protocol):
    """A list, a tuple or a range. No array matches, because arrays have no `index`."""

    def __getitem__(self, index: int, /) -> Any: ...
    def index(self, value: Any, /) -> int: ...


# Data that belongs to no device, and to no array library.
PlainData: TypeAlias = NestedSequence | Scalar | np.generic
ArrayLike: TypeAlias = npt.ArrayLike | SupportsArray | SupportsArrayInterface | SupportsDLPack | PlainData
