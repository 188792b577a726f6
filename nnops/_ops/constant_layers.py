"""A convolution or a `linear` that is called, outside `compile`, on a model's weights."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from nnops._base.operand import Operand, contiguous
from nnops._base.tensor import Tensor, View, operand_of
from nnops._core.backend import WeightedPlan
from nnops._core.convolution.problem import MIN_CHANNELS_LAST, Convolution
from nnops._core.convolution.requantization import QuantizedRule, without_scales
from nnops._core.convolution.rules import linear
from nnops._runtime.arena import WORTH_KEEPING, current_arena
from nnops._runtime.choice import candidates
from nnops._runtime.constants import Packed, address_of, memory_of, packed_once, packing_key
from nnops._runtime.devices import CPU, Device
from nnops._runtime.dispatch import Rule, find_step, require_data, run
from nnops._runtime.plan_cache import Step
from nnops._runtime.profiling import timed
from nnops._runtime.recording import is_compiling, recording


def _keeping_weights(operands: Sequence[Operand], rule: Rule, *options: Any) -> Convolution:
    """A channels-first result is stored with its channels last, where the next layer reads it fastest."""
    problem = rule(operands, *options)
    assert isinstance(problem, Convolution)
    if problem.filters < MIN_CHANNELS_LAST or problem.plane == 1:
        return replace(problem, keeps_weights=True)
    result, y = problem.result, problem.y
    channels = result.ndim - problem.spatial_axes - 1
    order = [*range(channels), *range(channels + 1, result.ndim), channels]
    result, y = contiguous(result.shape, result.dtype, order), contiguous(y.shape, y.dtype)
    return replace(problem, result=result, y=y, keeps_weights=True)


def _planned_like(device: Device, problem: Convolution, step: Step) -> WeightedPlan:
    choices = (x for x in candidates(device, problem) if x.algorithm.name == step.algorithm)
    plan = next(x.algorithm for x in choices if x.config == step.config).plan(problem, step.config)
    assert isinstance(plan, WeightedPlan)
    return plan


def _shared_rule(device: Device, rule: Rule, options: Sequence[Any]) -> Rule:
    """Layers that differ only in their scales share a plan, which a new size of input then makes once."""
    if type(rule) is not QuantizedRule or device is not CPU:
        return rule
    is_plain = rule.rule is linear and (rule.quants.out is None or options[0] is None)  # with no clamp
    return without_scales(rule) if is_plain or rule.quants.is_dynamic else rule


def run_layer(
    device: Device, rule: Rule, options: Sequence[Any], inputs: Sequence[Tensor], out: View | None = None
) -> View:
    """`run`, which packs weights that are views of a `Constant` only once."""
    x, *weights = inputs
    memory = memory_of(weights[0]) if out is None and not is_compiling() else None
    if memory is None or None in (addresses := list(map(address_of, weights))):
        return run(device, rule, options, inputs, out)
    general = _shared_rule(device, rule, options)
    if recording.get() is not None:
        return run(device, _keeping_weights, (general, *options), inputs)
    step = find_step(device, _keeping_weights, (general, *options), inputs)
    problem, plan, arena = step.problem, step.plan, current_arena.get()
    is_recycled = device is CPU and problem.result.nbytes >= WORTH_KEEPING
    out = arena.empty(problem.result) if arena and is_recycled else step.allocate()
    if isinstance(problem, Convolution) and isinstance(plan, WeightedPlan):  # or else the result is empty
        require_data(inputs)

        def own_plan() -> tuple[Convolution, WeightedPlan]:
            if general is rule:
                return problem, plan
            own = _keeping_weights([*map(operand_of, inputs)], rule, *options)
            return own, _planned_like(device, own, step)

        def pack() -> Packed:
            own, packer = own_plan()
            key = packing_key(device, own, packer, addresses)
            return packed_once(key, weights[0], partial(packer.pack, *weights))

        packed = memory.packings.kept((rule, packing_key(device, problem, plan, addresses)), weights[0], pack)
        runner = plan
        if general is not rule and type(rule) is QuantizedRule and rule.quants.out:
            runner = plan.with_zero_point(rule.quants.out.zero_point) or own_plan()[1]
        timed(device, step.algorithm, runner.run_packed, out, x, packed.tensors)
    return out
