"""A graph made ready to run: a plan for each node, and its weights packed."""

import hashlib
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from nnops._core.backend import WeightedPlan
from nnops._core.convolution import Convolution
from nnops._core.dtypes import widened
from nnops._core.operand import Operand
from nnops._core.separable import Separable, SeparablePlan
from nnops._core.tensor import Strided, Tensor, is_placeholder, operand_of, placed, spanned
from nnops._graph.graph import Node, is_whole, values_of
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


def _scaled_weights(node: Node, problem: Convolution) -> Tensor:
    """Laid out as the weights were."""
    w, (memory, offset) = problem.w, spanned(node.inputs[1])
    assert node.gain is not None
    leading = 1 if type(problem) is Convolution else 2  # the axes that count the filters
    gain = node.gain.reshape(w.shape[:leading] + (1,) * (w.ndim - leading)).astype(widened(w.dtype))
    scaled, view = np.zeros(memory.size, w.dtype), Strided(None, w, offset)
    np.multiply(placed(view, np.ascontiguousarray(values_of(memory))), gain, out=placed(view, scaled))
    return placed(Strided(None, operand_of(node.inputs[1]), offset), transfer(scaled, CPU, node.device))


def _packed(node: Node, problem: Convolution, plan: WeightedPlan) -> _Packed:
    weights, digest = problem.sorted_inputs(node.inputs)[1], hashlib.sha256()
    layouts: list[Operand] = list(map(operand_of, weights))
    for values in (
        *(values_of(spanned(part)[0]) for part in weights),
        *[node.gain] * (node.gain is not None),
    ):
        digest.update(np.ascontiguousarray(values).data)
    key = node.device, type(plan), plan.packing, problem.w, problem.quants, *layouts, digest.digest()
    packed = _packings.get(key)
    if packed is None:
        w, *bias = map(_real, weights)
        packed = _packings[key] = _Packed(
            plan.pack(w if node.gain is None else _scaled_weights(node, problem), *bias)
        )
    return packed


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
