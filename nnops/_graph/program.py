"""A graph made ready to run: a plan for each node, and its weights packed."""

import hashlib
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from nnops._core.backend import WeightedPlan
from nnops._core.convolution import Convolution
from nnops._core.dtypes import widened
from nnops._core.separable import Separable, SeparablePlan
from nnops._core.tensor import HostArray, Strided, Tensor, is_placeholder, operand_of, placed, spanned
from nnops._graph.graph import Node, constant_values, is_whole
from nnops._runtime.devices import CPU, Device
from nnops._runtime.dispatch import planned
from nnops._runtime.host import transfer
from nnops._runtime.plan_cache import Step
from nnops._runtime.recording import Record


class Instruction(NamedTuple):
    """``run(*operands)``, once the placeholders among them have been given memory."""

    operator: str
    algorithm: str
    device: Device
    run: Callable[..., None]
    operands: Sequence[Tensor]
    is_tapeable: bool


class _Packed:
    def __init__(self, tensors: tuple[Tensor, ...]) -> None:
        self.tensors = tensors


# By content, so that a function that is compiled for several shapes holds its weights once.
_packings: weakref.WeakValueDictionary[Hashable, _Packed] = weakref.WeakValueDictionary()


def step_of(node: Node) -> Step:
    if node.plan is None:
        return planned(node.device, node.problem)
    return Step(node.problem, "numpy" if node.device is CPU else "host", None, node.plan, lambda: None)


def record_of(node: Node, step: Step) -> Record:
    """For `explain` and `tune`. It keeps no constant alive."""

    def outline(tensor: Tensor) -> Tensor:
        if type(tensor) is not Strided:
            return tensor
        layout = operand_of(tensor)
        shape = tuple(
            n if stride else min(n, 1) for n, stride in zip(layout.shape, layout.strides, strict=True)
        )
        return Strided(
            None, layout if isinstance(node.problem, Convolution) else layout._replace(shape=shape)
        )

    return Record(
        node.operator, node.device, step, list(map(outline, node.inputs)), list(map(outline, node.outs))
    )


def _real(tensor: Tensor) -> Tensor:
    return (
        placed(tensor, tensor.buffer.values)
        if is_placeholder(tensor) and tensor.buffer.values is not None
        else tensor
    )


class _Scaled:
    """A node's weights times its gain, laid out as the weights were. It is an array when NumPy asks for one."""

    def __init__(self, node: Node, problem: Convolution, gain: HostArray) -> None:
        self._weights, self._view = node.inputs[1], problem.w
        leading = 1 if type(problem) is Convolution else 2  # the axes that count the filters
        shape = problem.w.shape[:leading] + (1,) * (problem.w.ndim - leading)
        self._gain = gain.reshape(shape).astype(widened(problem.w.dtype))

    def on(self, device: Device) -> Tensor:
        memory, offset = spanned(self._weights)
        scaled, view = np.zeros(memory.size, memory.dtype), Strided(None, self._view, offset)
        np.multiply(
            placed(view, np.ascontiguousarray(constant_values(memory))), self._gain, out=placed(view, scaled)
        )
        return placed(Strided(None, operand_of(self._weights), offset), transfer(scaled, CPU, device))

    def __array__(self, dtype: None = None, copy: None = None) -> Tensor:
        return self.on(CPU)


def _pack(node: Node, problem: Convolution, plan: WeightedPlan) -> tuple[Tensor, ...]:
    w, *bias = map(_real, problem.sorted_inputs(node.inputs)[1])
    if node.gain is None:
        return plan.pack(w, *bias)
    recipe = _Scaled(node, problem, node.gain)
    packed = plan.pack(w := recipe.on(node.device), *bias)
    # A CPU plan keeps its plain weights only for rare repairs, so it can make them again.
    return tuple(recipe if part is w and node.device is CPU else part for part in packed)


def _packed(node: Node, problem: Convolution, plan: WeightedPlan) -> _Packed:
    weights, digest = problem.sorted_inputs(node.inputs)[1], hashlib.sha256()
    for part in weights:
        digest.update(np.ascontiguousarray(constant_values(spanned(part)[0])).data)
    digest.update(b"" if node.gain is None else node.gain.tobytes())
    layer = problem.w, problem.groups, problem.quants
    key = node.device, type(plan), plan.packing, layer, *map(operand_of, weights), digest.digest()
    return _packings.get(key) or _packings.setdefault(key, _Packed(_pack(node, problem, plan)))


def instruction(node: Node, step: Step) -> Instruction:
    plan, problem, inputs, is_tapeable = step.plan, node.problem, node.inputs, step.plan.is_tapeable
    run: Callable[..., None] = plan.run
    if node.plan is not None:
        count = len(node.outs)
        run = lambda *tensors: plan.run(tensors[:count], *tensors[count:])  # noqa: E731
    elif isinstance(problem, Separable) and isinstance(plan, SeparablePlan):
        packings = list(map(_packed, node.layers, problem.layers, plan.layers))
        run = lambda out, *tensors: plan.run(out, *[packed.tensors for packed in packings], *tensors)  # noqa: E731
    elif isinstance(problem, Convolution) and isinstance(plan, WeightedPlan):
        x, _, residual = problem.sorted_inputs(inputs)
        packed = _packed(node, problem, plan) if problem.keeps_weights else None
        inputs, is_tapeable = inputs if packed is None else [x, *residual], packed is not None

        def run(out: Tensor, *tensors: Tensor) -> None:
            x, weights, residual = problem.sorted_inputs(tensors)
            plan.run_packed(out, x, (*(plan.pack(*weights) if packed is None else packed.tensors), *residual))

    operands = [*node.outs, *map(_real, inputs)]
    return Instruction(node.operator, step.algorithm, node.device, run, operands, is_tapeable)


def overwritable(node: Node, step: Step) -> Strided | None:
    """An input whose memory the result may take over."""
    problem, plan = node.problem, step.plan
    if isinstance(problem, Convolution) and isinstance(plan, WeightedPlan) and plan.may_overwrite_residual:
        for residual in problem.sorted_inputs(node.inputs)[2]:
            is_twin = is_whole(residual) and is_whole(node.out) and residual.size == node.out.size
            if is_twin and node.reads.count(residual.buffer) == 1:
                return residual  # type: ignore[no-any-return]
    return None
