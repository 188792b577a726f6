"""Packs a graph's constant weights, once for each distinct content."""

import hashlib
from collections.abc import Hashable
from functools import partial

import numpy as np

from nnops._base.dtypes import widened
from nnops._base.tensor import HostArray, Strided, View, operand_of, rebased, spanned
from nnops._core.backend import Native, WeightedPlan
from nnops._core.convolution.problem import Convolution
from nnops._lowering.graph import Node, constant_values, real_if_known
from nnops._runtime.constants import Packed, address_of, packed_once, packing_key
from nnops._runtime.devices import CPU, Device
from nnops._runtime.host import transfer


class _Scaled:
    """A node's weights times its gain, laid out as the weights were. It is an array when NumPy asks for one."""

    def __init__(self, node: Node, problem: Convolution, gain: HostArray) -> None:
        self._weights, self._view = node.inputs[1], problem.w
        shape = problem.w.shape[: problem.filter_axes] + (1,) * (problem.w.ndim - problem.filter_axes)
        self._gain = gain.reshape(shape).astype(widened(problem.w.dtype))

    def on(self, device: Device) -> View:
        memory, offset = spanned(self._weights)
        scaled, view = np.zeros(memory.size, memory.dtype), Strided(None, self._view, offset)
        np.multiply(
            rebased(view, np.ascontiguousarray(constant_values(memory))),
            self._gain,
            out=rebased(view, scaled),
        )
        return rebased(Strided(None, operand_of(self._weights), offset), transfer(scaled, CPU, device))

    def __array__(self, dtype: None = None, copy: None = None) -> View:
        return self.on(CPU)


def _pack(node: Node, problem: Convolution, plan: WeightedPlan) -> tuple[Native, ...]:
    w, *bias = map(real_if_known, problem.sorted_inputs(node.inputs)[1])
    if node.gain is None:
        return plan.pack(w, *bias)
    recipe = _Scaled(node, problem, node.gain)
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
    contents += [] if node.gain is None else [node.gain.tobytes()]
    key = packing_key(node.device, problem, plan, contents)
    return packed_once(key, real_if_known(node.inputs[1]), partial(_pack, node, problem, plan))
