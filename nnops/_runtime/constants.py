"""Memory that nothing will write again, as a model's weights are, and the packed copies that are made of it.

Any view of such memory is known by its address. So it needs no copy in a trace and no hash, and a layer that is
called on it packs it once, for every size of input.
"""

import itertools
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import numpy as np

from nnops._base.paging import page_out
from nnops._base.tensor import Strided, Tensor, View, operand_of
from nnops._core.backend import Native, WeightedPlan
from nnops._core.convolution.problem import Convolution
from nnops._runtime.devices import Device

T = TypeVar("T")
_MAX_COPIES = 16  # a layer has fewer packings than this


class Packed:
    """A layer's packed weights, in a class because a tuple can't be referred to weakly."""

    def __init__(self, tensors: tuple[Native, ...]) -> None:
        self.tensors = tensors


class _Copies(dict[Hashable, T]):
    """What has been made from views of one memory. It starts afresh once they add up to several times that memory.

    A model may slice its weights by the input's size, and so show a new view in every call.
    """

    def __init__(self, memory_bytes: int) -> None:
        self._room = self._budget = _MAX_COPIES * memory_bytes

    def kept(self, key: Hashable, view: Tensor, make: Callable[[], T]) -> T:
        if (copy := self.get(key)) is None:
            if (cost := operand_of(view).nbytes) > self._room:
                self.clear()
                self._room = self._budget
            self._room -= cost
            copy = self[key] = make()
        return copy


class _Memory:
    """One constant allocation. It keeps its owner alive, so the owner's id, which is its key, is not reused."""

    def __init__(self, owner: object, size: int) -> None:
        self.owner, self.number = owner, next(_numbers)
        self.packings = _Copies[Packed](size)  # of the layers that were called on it outside a trace
        self.derived: _Copies[Constant] = _Copies(size)  # what has been computed from it


_numbers = itertools.count()
_memories: weakref.WeakValueDictionary[int, _Memory] = weakref.WeakValueDictionary()
# So that a function that runs at several shapes holds its weights once.
_packings: weakref.WeakValueDictionary[Hashable, Packed] = weakref.WeakValueDictionary()


def owner_of(tensor: Tensor) -> object:
    if type(tensor) is Strided:
        return tensor.buffer
    owner: Any = tensor
    base: Any = tensor
    while (base := getattr(base, "base", None)) is not None:
        owner = base if isinstance(base, np.ndarray) else owner
    return owner


class Constant:
    """A promise that a tensor's memory never changes, which lasts as long as this object."""

    def __init__(self, device: Device, tensor: View) -> None:
        owner = owner_of(tensor)
        size = owner.nbytes if isinstance(owner, np.ndarray) else operand_of(tensor).nbytes
        self.device, self.tensor = device, tensor
        self._memory = _memories.setdefault(id(owner), _Memory(owner, size))


def memory_of(tensor: Tensor) -> _Memory | None:
    """None unless the tensor is a view of a `Constant`."""
    return _memories.get(id(owner_of(tensor)))


def address_of(tensor: Tensor) -> Hashable:
    """Stands for the content of a view of a `Constant`. None for any other tensor."""
    if (memory := memory_of(tensor)) is None:
        return None
    start = tensor.offset if type(tensor) is Strided else tensor.__array_interface__["data"][0]
    return memory.number, start, tensor.shape, tensor.strides, tensor.dtype


def packing_key(
    device: Device, problem: Convolution, plan: WeightedPlan, contents: Sequence[Hashable]
) -> Hashable:
    """`contents` stand for the weights and the bias."""
    return device, type(plan), plan.packing, problem.w, problem.groups, problem.quants, *contents


def packed_once(key: Hashable, weights: Tensor, pack: Callable[[], tuple[Native, ...]]) -> Packed:
    if (packed := _packings.get(key)) is None:
        packed = _packings.setdefault(key, Packed(pack()))
        page_out(weights)
    return packed
