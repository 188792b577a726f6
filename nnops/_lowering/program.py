"""A graph made ready to run: a plan and an instruction for each node."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from nnops._base.tensor import Strided, Tensor, operand_of
from nnops._core.backend import LayersPlan, WeightedPlan
from nnops._core.convolution.problem import Convolution
from nnops._core.convolution.prologue import AfterPrologue
from nnops._core.convolution.separable import Separable
from nnops._core.indexing.problem import CheckingPlan
from nnops._lowering.graph import Node, is_whole, real_if_known
from nnops._lowering.packing import shared_packing
from nnops._runtime.devices import Device
from nnops._runtime.dispatch import planned
from nnops._runtime.host import host_step
from nnops._runtime.plan_cache import Step
from nnops._runtime.recording import Record


class Instruction(NamedTuple):
    """``run(*operands)``, once the placeholders among them have been given memory."""

    operator: str
    algorithm: str
    device: Device
    run: Callable[..., None]
    operands: Sequence[Tensor]
    is_recordable: bool
    origins: Sequence[str]


def step_of(node: Node) -> Step:
    if node.plan is None:
        return planned(node.device, node.problem)
    return host_step(node.device, node.problem, node.plan)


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

    inputs, outs = (list(map(outline, tensors)) for tensors in (node.inputs, node.outs))
    return Record(node.operator, node.device, step, inputs, outs, origins=node.origins)


def instruction(node: Node, step: Step) -> Instruction:
    plan, problem, inputs, is_recordable = step.plan, node.problem, node.inputs, step.plan.is_recordable
    run: Callable[..., None] = plan.run
    if node.plan is not None:
        count = len(node.outs)
        run = lambda *tensors: plan.run(tensors[:count], *tensors[count:])  # noqa: E731
    elif isinstance(problem, Separable | AfterPrologue) and isinstance(plan, LayersPlan):
        packings = list(map(shared_packing, node.layers, problem.layers, plan.layers))
        run = lambda out, *tensors: plan.run(out, *[packed.tensors for packed in packings], *tensors)  # noqa: E731
    elif isinstance(plan, CheckingPlan) and (checks := node.checks):

        def run(out: Tensor, *tensors: Tensor) -> None:
            plan.run(out, *tensors, on_fault=lambda: [check.run([], tensors[i]) for i, check in checks])

    elif isinstance(problem, Convolution) and isinstance(plan, WeightedPlan):
        x, _, residual = problem.sorted_inputs(inputs)
        packed = shared_packing(node, problem, plan) if problem.keeps_weights else None
        inputs, is_recordable = inputs if packed is None else [x, *residual], packed is not None

        def run(out: Tensor, *tensors: Tensor) -> None:
            x, weights, residual = problem.sorted_inputs(tensors)
            plan.run_packed(out, x, (*(plan.pack(*weights) if packed is None else packed.tensors), *residual))

    operands = [*node.outs, *map(real_if_known, inputs)]
    return Instruction(node.operator, step.algorithm, node.device, run, operands, is_recordable, node.origins)


def overwritable(node: Node, step: Step) -> Strided | None:
    """An input whose memory the result may take over."""
    problem, plan = node.problem, step.plan
    if isinstance(problem, AfterPrologue) and isinstance(plan, LayersPlan):
        problem, plan = problem.layer, plan.layers[0]
    if isinstance(problem, Convolution) and isinstance(plan, WeightedPlan) and plan.may_overwrite_residual:
        for residual in problem.sorted_inputs(node.inputs)[2]:
            is_twin = is_whole(residual) and is_whole(node.out) and residual.size == node.out.size
            is_twin &= residual.dtype.itemsize == node.out.dtype.itemsize
            if is_twin and node.reads.count(residual.buffer) == 1:
                return residual
    return None
