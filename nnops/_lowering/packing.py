"""Packs a graph's constant weights, once for each distinct content."""

import hashlib
from collections.abc import Hashable
from functools import partial

import numpy as np

from nnops._base.dtypes import widened
from nnops._base.tensor import Strided, View, operand_of, rebased, spanned
from nnops._core.backend import Native, WeightedPlan
from nnops._core.convolution.problem import Convolution
from nnops._lowering.graph import Node, constant_values, real_if_known
from nnops._runtime.constants import Packed, address_of, packed_once, packing_key
from nnops._runtime.devices import CPU, Device
from nnops._runtime.host import transfer


class _Adjusted:
    """A node's weights with its gain and its order of channels, laid out as they were. NumPy can ask for the array."""

    def __init__(self, node: Node, problem: Convolution) -> None:
        self._weights, self._problem = node.inputs[1], problem
        self._gain, self._order = node.gain, node.channel_order

    def on(self, device: Device) -> View:
        (memory, offset), w, filter_axes = spanned(self._weights), self._problem.w, self._problem.filter_axes
        adjusted, view = np.zeros(memory.size, memory.dtype), Strided(None, w, offset)
        given, new = rebased(view, np.ascontiguousarray(constant_values(memory))), rebased(view, adjusted)
        if self._gain is not None:
            gain = self._gain.reshape(w.shape[:filter_axes] + (1,) * (w.ndim - filter_axes))
            given = np.multiply(given, gain.astype(widened(w.dtype)), out=new)
        if self._order is not None:  # a depthwise layer has a filter for each channel
            new[...] = given[..., self._order] if self._problem.groups == 1 else given[self._order]
        return rebased(Strided(None, operand_of(self._weights), offset), transfer(adjusted, CPU, device))

    def __array__(self, dtype: None = None, copy: None = None) -> View:
        return self.on(CPU)


def _pack(node: Node, problem: Convolution, plan: WeightedPlan) -> tuple[Native, ...]:
    w, *bias = map(real_if_known, problem.sorted_inputs(node.inputs)[1])
    if node.gain is None and node.channel_order is None:
        return plan.pack(w, *bias)
    recipe = _Adjusted(node, problem)
    packed = plan.pack(w := recipe.on(node.device), *bias)
    # A CPU plan keeps its plain weights only for rare repairs, so it can make them again.
    return tuple(recipe if part is w and node.device is CPU else part for part in packed)


def _content(view: Native) -> Hashable:
    if (address := address_of(real_if_known(view))) is not None:
        return address
    memory = np.ascontiguousarray(constant_values(spanned(view)[0]))
    return operand_of(view), hashlib.sha256(memory.data).digest()


def shared_packing(node: Node, problem: Convolution, plan: WeightedPlan) -> Packed:
    contents = [*map(_content, problem.sorted_inputs(node.inputs)[1])]
    contents += [(i, x.tobytes()) for i, x in enumerate((node.gain, node.channel_order)) if x is not None]
    key = packing_key(node.device, problem, plan, contents)
    return packed_once(key, real_if_known(node.inputs[1]), partial(_pack, node, problem, plan))
