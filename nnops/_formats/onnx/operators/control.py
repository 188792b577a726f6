"""Branches, loops and sequences, which run in Python. A sequence is a list."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

import nnops as nn
from nnops._api.manipulation import along
from nnops._base.arguments import axis_index
from nnops._base.errors import ShapeError
from nnops._base.operand import ceil_div
from nnops._formats.compositions import pieces
from nnops._formats.dry_run import before_host_work
from nnops._formats.onnx.operators.shapes import chunks
from nnops._formats.onnx.table import AsItIs, DataType, Known, ints, number, operator
from nnops._graph.operators.interpreter import Closure, placed


def _joined(items: Sequence[Any], axis: int, new_axis: bool = True) -> Any:
    if nn.Array not in map(type, items):
        return (np.stack if new_axis else np.concatenate)(items, axis=axis)
    return (nn.stack if new_axis else nn.concat)([placed(item) for item in items], axis=axis)


@operator("If")
def branch(condition: Known, *, then_branch: Closure, else_branch: Closure) -> Any:
    return tuple(then_branch() if number(condition) else else_branch())


@operator("Loop")
def loop(most: Known = None, condition: Known = None, *state: AsItIs, body: Closure) -> Any:
    goes_on, rows = np.array(True) if condition is None else condition, []
    for index in itertools.count() if most is None else range(number(most)):
        if condition is not None and not number(np.asarray(goes_on)):
            break
        goes_on, *results = body(np.array(index, np.int64), goes_on, *state)
        state = tuple(results[: len(state)])
        rows.append(results[len(state) :])
    if not rows:
        return *state, *body.empty_stacks(1 + len(state))
    return *state, *(_joined(column, 0) for column in zip(*rows, strict=True))


@operator("Scan", since=9)
def scan(
    *inputs: AsItIs,
    body: Closure,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> Any:
    state, rows, slices = list(inputs[:-num_scan_inputs]), [], []
    for x, axis, is_reversed in itertools.zip_longest(
        inputs[-num_scan_inputs:], scan_input_axes, scan_input_directions, fillvalue=0
    ):
        slices.append(_unstacked(x, axis)[:: -1 if is_reversed else 1])
    for items in zip(*slices, strict=True):
        results = body(*state, *items)
        state = results[: len(state)]
        rows.append(results[len(state) :])
    if not rows:
        stacks = zip(
            body.empty_stacks(len(state)),
            itertools.chain(scan_output_axes, itertools.repeat(0)),
            strict=False,
        )
        return *state, *(np.moveaxis(stack, 0, axis) for stack, axis in stacks)
    columns: Any = itertools.zip_longest(
        zip(*rows, strict=True), scan_output_axes, scan_output_directions, fillvalue=0
    )
    return *state, *(
        _joined(column[:: -1 if is_reversed else 1], axis) for column, axis, is_reversed in columns
    )


def _unstacked(x: Any, axis: int) -> list[Any]:
    axis = axis_index(axis, x.ndim)
    before_host_work(x.shape[axis])
    return [x[(*along(axis, index), ...)] for index in range(x.shape[axis])]


@operator("SequenceEmpty")
def empty_sequence(*, dtype: DataType = None) -> list[Any]:
    return []


@operator("SequenceConstruct")
def sequence(*items: AsItIs) -> list[Any]:
    return list(items)


@operator("SequenceLength")
def sequence_length(items: AsItIs) -> Any:
    return np.array(len(items), np.int64)


def _place(position: Any, size: int, spare: int = 0) -> int:
    if not -size <= (index := int(number(position))) < size + spare:
        raise IndexError(f"position {index} is out of range for a sequence of {size}")
    return index + size if index < 0 else index


@operator("SequenceAt")
def sequence_at(items: AsItIs, position: Known) -> Any:
    return items[_place(position, len(items))]


@operator("SequenceInsert")
def sequence_insert(items: AsItIs, item: AsItIs, position: Known = None) -> list[Any]:
    index = len(items) if position is None else _place(position, len(items), spare=1)
    return [*items[:index], item, *items[index:]]


@operator("SequenceErase")
def sequence_erase(items: AsItIs, position: Known = -1) -> list[Any]:
    index = _place(position, len(items))
    return [*items[:index], *items[index + 1 :]]


@operator("SplitToSequence")
def split_to_sequence(x: AsItIs, split: Known = None, *, axis: int = 0, keepdims: int = 1) -> list[Any]:
    if split is None and not keepdims:
        return _unstacked(x, axis)
    total = x.shape[axis := axis_index(axis, x.ndim)]
    if split is not None and split.ndim:
        return pieces(x, axis, ints(split))
    if (size := 1 if split is None else number(split)) < 1:
        raise ShapeError(f"split must be positive, got {size}")
    return pieces(x, axis, chunks(total, size, ceil_div(total, size)))


@operator("ConcatFromSequence")
def concat_from_sequence(items: AsItIs, *, axis: int, new_axis: int = 0) -> Any:
    return _joined(items, axis, bool(new_axis))
