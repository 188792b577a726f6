"""Tries each step at load on stand-ins, which have shapes and dtypes but no values, and refuses one that can't run.

Small values that follow from constants and shapes alone are worked out, since later shapes depend on them. Where
a size is open, the stand-in has 1 instead, and a failure counts only if no other size could have avoided it. The
results of a step that can't be tried are as ONNX infers them.
"""

import contextlib
import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nnops._api.array import Array, wrap
from nnops._api.creation import asarray
from nnops._base.errors import UnsupportedError, ValuesNeededError
from nnops._base.operand import contiguous
from nnops._base.tensor import new_placeholder
from nnops._formats.dry_run import MISFITS, OTHER_NUMBER, DryRun, reason_for, try_made_up_values
from nnops._formats.onnx.messages import DTYPES, SMALL, require_sane, shape_of
from nnops._formats.onnx.running import Block, Graph, Slot, Step, results_of, several
from nnops._formats.onnx.table import OPERATORS, Passing
from nnops._runtime.devices import CPU, default_device
from nnops._runtime.recording import recording_to

_MAX_CALLS = 64  # of nnops, for one step: enough for the first turns of an unrolled recurrence
_MAX_REPEATS = 16  # further turns of loops, in the whole model
# These take a batch of one if they take any.
_BATCHWISE = {
    OPERATORS[name].function
    for name in (
        *(
            "Add",
            "AveragePool",
            "BatchNormalization",
            "Conv",
            "ConvInteger",
            "ConvTranspose",
            "DepthToSpace",
            "Div",
        ),
        *(
            "InstanceNormalization",
            "LpPool",
            "MatMul",
            "MaxPool",
            "Mul",
            "QLinearConv",
            "SpaceToDepth",
            "Sub",
        ),
    )
}


class _StandIn(NamedTuple):
    """A tensor whose values are not known."""

    shape: tuple[int | None, ...]
    dtype: Any

    @property
    def size(self) -> int:
        return math.prod(1 if n is None else n for n in self.shape)

    def array(self, open_size: int) -> Array:
        shape = tuple(open_size if n is None else n for n in self.shape)
        return wrap(CPU, new_placeholder(CPU, contiguous(shape, self.dtype)))


# What is known of a slot: a NumPy array, a `_StandIn`, a list of those for a sequence, or None.
Facts = dict[Slot, Any]


def _inferred(slot: Slot) -> _StandIn | None:
    shape, dtype = shape_of(slot.type), slot.type and DTYPES.get(slot.type.tensor_type.elem_type)
    return None if shape is None or dtype is None else _StandIn(shape, dtype)


def _is_open(fact: Any) -> bool:
    return type(fact) is _StandIn and None in fact.shape


def _is_small(fact: Any) -> bool:
    return isinstance(fact, np.ndarray) and fact.size <= SMALL


def _fact_of(value: Any) -> Any:
    if isinstance(value, list):
        return [_fact_of(item) for item in value]
    require_sane("its result", value.shape)
    return value if _is_small(value) else _StandIn(value.shape, value.dtype)


def _key(fact: Any, passing: Passing) -> Hashable:
    """All that a try depends on. The values of weights don't count, but those of indices do."""
    if not isinstance(fact, np.ndarray):
        return fact  # type: ignore[no-any-return]
    is_weight = passing is not Passing.KNOWN and fact.dtype.kind == "f"
    return fact.shape, fact.dtype, is_weight or (fact.tobytes() if _is_small(fact) else id(fact))


def _argument(fact: Any, passing: Passing, open_size: int = 1) -> Any:
    if isinstance(fact, list):
        if passing is not Passing.AS_IT_IS:
            raise TypeError("an input is a sequence, but must be a tensor")
        return [_argument(item, passing) for item in fact]
    if fact is None or (passing is Passing.KNOWN and type(fact) is _StandIn):
        raise ValuesNeededError
    if type(fact) is _StandIn:
        return fact.array(open_size)
    if passing is Passing.KNOWN:
        return fact
    return fact[()] if passing is Passing.TERM and not fact.ndim else asarray(fact)


class _Rehearsal:
    def __init__(self) -> None:
        self._repeats, self._tried = _MAX_REPEATS, set[Block]()
        self._known: dict[Hashable, Sequence[Any]] = {}  # a network repeats its layers

    def block(self, block: Block, outer: Facts, arguments: Sequence[Any]) -> list[Any]:
        self._repeats -= block in self._tried
        if block in self._tried and self._repeats < 0:
            raise ValuesNeededError
        self._tried.add(block)
        facts = {slot: outer.get(slot, slot.value) for slot in block.captured}
        facts.update(zip(block.parameters, arguments, strict=True))
        for step in block.steps:
            if step.is_constant and all(slot.value is not None for slot in step.outputs):
                facts.update((slot, slot.value) for slot in step.outputs)
                continue
            try:
                facts.update(zip(step.outputs, self._remembered(step, facts), strict=True))
            except UnsupportedError as error:
                raise UnsupportedError(f"{step.label}: {error}") from None
            except MISFITS as error:
                raise ValueError(f"{step.label}: {reason_for(error)}") from None
        return [facts[slot] for slot in block.results]

    def _remembered(self, step: Step, facts: Facts) -> Sequence[Any]:
        given = [facts[slot] if slot else () for slot in step.inputs]
        is_plain = all(isinstance(x, np.ndarray | _StandIn) or x == () for x in given)
        if step.blocks or step.is_constant or not is_plain or _StandIn not in map(type, given):
            return self._step(step, facts)
        types = [slot.type and slot.type.SerializeToString() for slot in step.outputs]
        key = step.function.func, repr(step.function.keywords), *types, *map(_key, given, step.passing)
        if key not in self._known:
            self._known[key] = self._step(step, facts)
        return self._known[key]

    def _step(self, step: Step, facts: Facts) -> Sequence[Any]:
        given = [facts[slot] for slot in step.inputs if slot]
        is_open = any(map(_is_open, given))
        try:
            if step.blocks and is_open:
                raise ValuesNeededError
            results = self._call(step, facts)
        except ValuesNeededError:
            if step.is_a("If") and not isinstance(given[0], np.ndarray):
                self._require_a_branch(step, facts)
            elif not step.blocks and not is_open:
                self._try_made_up_values(step, facts)
            return [_inferred(slot) for slot in step.outputs]
        except (UnsupportedError, *MISFITS) as error:
            if not is_open or self._fails_at_any_size(step, facts, error):
                raise
            return [_inferred(slot) for slot in step.outputs]
        if is_open:
            return list(map(_reopened, results, map(_inferred, step.outputs)))
        is_foldable = not step.blocks and all(map(_is_small, given))
        if is_foldable and all(type(y) is _StandIn and y.size <= SMALL for y in results):
            with recording_to(None):
                return [np.asarray(y) for y in results_of(step, facts)]
        return results

    def _call(self, step: Step, facts: Facts, open_size: int = 1) -> list[Any]:
        arguments = [
            slot and _argument(facts[slot], passing, open_size)
            for slot, passing in zip(step.inputs, step.passing, strict=True)
        ]
        graphs = {name: _Body(block, facts, self) for name, block in step.blocks.items()}
        with recording_to(DryRun(_MAX_CALLS)):
            return [_fact_of(y) for y in several(step, step.function(*arguments, **graphs))]

    def _fails_at_any_size(self, step: Step, facts: Facts, error: Exception) -> bool:
        """An error that has to do with a size names it, so one that stays word for word has not."""
        first, *others = (facts[slot] for slot in step.inputs if slot)
        is_batch = _is_open(first) and len(first.shape) > 1 and None not in first.shape[1:]
        if is_batch and step.function.func in _BATCHWISE and not any(map(_is_open, others)):
            return True
        try:
            self._call(step, facts, OTHER_NUMBER)
        except (UnsupportedError, *MISFITS) as other:
            return str(other) == str(error)
        return False

    def _try_made_up_values(self, step: Step, facts: Facts) -> None:
        inputs = {slot: facts[slot] for slot in step.inputs if slot}
        needed = [
            slot for slot, passing in zip(step.inputs, step.passing, strict=True) if passing is Passing.KNOWN
        ]
        if unknown := [slot for slot in needed if slot and type(inputs[slot]) is _StandIn]:
            try_made_up_values(
                lambda made_up: self._call(step, inputs | {s: made_up(inputs[s]) for s in unknown})
            )

    def _require_a_branch(self, step: Step, facts: Facts) -> None:
        """One may be there for other inputs than these, and never run."""
        first, second = step.blocks.values()
        with contextlib.suppress(ValuesNeededError):
            try:
                self.block(first, facts, ())
            except (ValueError, UnsupportedError):
                self.block(second, facts, ())


def _reopened(result: Any, inferred: _StandIn | None) -> _StandIn | None:
    """The result of a try with made-up sizes. ONNX tells which of its own sizes depend on them."""
    if inferred is None or isinstance(result, list) or len(result.shape) != len(inferred.shape):
        return None
    sizes = zip(result.shape, inferred.shape, strict=True)
    return _StandIn(tuple(ours if ours == theirs else None for ours, theirs in sizes), result.dtype)


class _Body:
    """Stands in for a `Graph`."""

    def __init__(self, block: Block, outer: Facts, rehearsal: _Rehearsal) -> None:
        self._block, self._outer, self._rehearsal = block, outer, rehearsal
        self.empty_stacks = Graph(block, {}).empty_stacks

    def __call__(self, *arguments: Any) -> list[Any]:
        results = self._rehearsal.block(self._block, self._outer, [_fact_of(x) for x in arguments])
        if any(map(_is_open, results)):
            raise ValuesNeededError
        return [y if _is_small(y) else _argument(y, Passing.AS_IT_IS) for y in results]


def rehearse(block: Block) -> None:
    with default_device(CPU), np.errstate(all="ignore"):
        results = _Rehearsal().block(block, {}, [_inferred(slot) for slot in block.parameters])
    if any(isinstance(result, list) for result in results):
        raise ValueError("an output is declared as a tensor, but is a sequence")
