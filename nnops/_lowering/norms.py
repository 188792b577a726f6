"""On a device, a norm of rows takes over a map and a look-up before it, and a cast or a reordering after it."""

from dataclasses import replace

import numpy as np

from nnops._base.dtypes import float16, float32, int64
from nnops._base.operand import Operand, coalesce, contiguous, memory_order
from nnops._base.tensor import HostArray, Strided, operand_of
from nnops._core.convolution.regrouping import Regrouping
from nnops._core.indexing.problem import Gather
from nnops._core.map.problem import Map
from nnops._core.normalize.mapped import MappedNormalize, unmapped
from nnops._core.normalize.problem import Normalize
from nnops._lowering.casts import is_cast
from nnops._lowering.graph import Editor, Node, constant_values, is_copy, is_whole, joined_names, new_constant
from nnops._lowering.maps import is_small
from nnops._lowering.provenance import provenance_of
from nnops._lowering.views import steps
from nnops._runtime.choice import can_solve
from nnops._runtime.devices import CPU


def _norm_of_rows(node: Node | None) -> Normalize | None:
    if node is None or node.device is CPU or type(norm := node.problem) is not Normalize:
        return None
    x, is_plain = node.inputs[0], norm.sets.groups == norm.sets.rows == 1 and norm.result.size
    return norm if is_plain and is_whole(x) and node.reads.count(x.buffer) == 1 else None


def _join(editor: Editor, first: Node, second: Node, joined: Node) -> None:
    if can_solve(joined.device, joined.problem):
        editor.become(second, replace(joined, operator=joined_names(first, second)), first)


def cast_after_norm(editor: Editor, node: Node) -> bool:
    """A norm works in float32, whichever of the two it writes."""
    if is_cast(node, float32, float16) or is_cast(node, float16, float32):
        source = editor.private_source(node.inputs[0])
        if source and (norm := _norm_of_rows(source)):
            result = norm.result._replace(dtype=node.out.dtype)
            out = node.out.viewed(result, source.out.offset)
            _join(editor, source, node, replace(source, problem=replace(norm, result=result), outs=[out]))
    return False


def _rows_taken(node: Node, width: int) -> HostArray | None:
    """For each row of its result, the one of its input's symbol, if it moves only whole rows of that width."""
    symbol, rows = node.out.buffer, None
    if not is_whole(node.out) or symbol.layout.size % width:
        return None
    if type(node.problem) is Regrouping:
        runs = node.inputs[: len(node.problem.runs)]
        rows = constant_values(node.inputs[-1]) if node.problem.picks_rows else None
    else:
        matrix = contiguous((symbol.layout.size // width, width), symbol.layout.dtype)
        found = provenance_of(Strided(symbol, matrix), {symbol: [node]})
        if found is None or (np.diff(found.order) < 0).any():
            return None
        runs, rows = found.runs, found.rows
    if rows is None or [run.shape[1] for run in runs] != [width]:
        return None
    taken, columns = np.divmod(runs[0].offset + rows.astype(int64) * steps(runs[0])[0], width)
    return None if columns.any() else taken


def reorder_in_norm(editor: Editor, node: Node) -> bool:
    """If a norm's rows are only reordered, as into Swin's windows, it reads them in that order."""
    if not (is_copy(node) or type(node.problem) is Regrouping) or node.out.buffer in node.reads:
        return False
    source = editor.private_source(node.inputs[0])
    if not source or not (norm := _norm_of_rows(source)) or node.out.dtype != norm.result.dtype:
        return False
    if (rows := _rows_taken(node, width := norm.sets.width)) is None or len(rows) > norm.sets.images:
        return False
    (x, *affine), result = source.inputs, contiguous((len(rows), width), node.out.dtype)
    matrix = x.viewed(contiguous((norm.sets.images, width), x.dtype), x.offset)
    fewer = replace(norm, result=result, sets=norm.sets._replace(images=len(rows)))
    problem = replace(unmapped(fewer), operands=(operand_of(matrix),), picked=0)
    inputs, out = [matrix, new_constant(node.device, rows), *affine], node.out.viewed(result, 0)
    _join(editor, source, node, replace(source, problem=problem, inputs=inputs, outs=[out]))
    return False


def _as_rows(problem: Map, width: int) -> list[Operand] | None:
    """A map's operands, with the axes that `MappedNormalize` wants, in the order in which its result lies."""
    layouts, order = [problem.result, *problem.inputs], memory_order(problem.result.strides)
    shape, strides = coalesce(layouts[0].permuted(order).shape, [x.permuted(order).strides for x in layouts])
    if not shape or shape[-1] % width or min(strides[0]) < 0:
        return None
    rows = (*shape[:-1], shape[-1] // width, width)
    return [
        x._replace(shape=rows, strides=(*own[:-1], own[-1] * width, own[-1]))
        for x, own in zip(layouts[1:], strides[1:], strict=True)
    ]


def map_in_norm(editor: Editor, node: Node) -> bool:
    source = editor.private_source(node.inputs[0]) if (norm := _norm_of_rows(node)) else None
    if not norm or not source or type(source.problem) is not Map or not is_small(source.problem.expression):
        return False
    if source.reads and (operands := _as_rows(source.problem, norm.sets.width)):
        problem = MappedNormalize(
            norm.result, norm, source.problem.expression, tuple(operands), operands[0].shape[:-1]
        )
        views = [
            x.viewed(layout, x.offset) if type(x) is Strided else x
            for x, layout in zip(source.inputs, operands, strict=True)
        ]
        _join(editor, source, node, replace(node, problem=problem, inputs=[*views, *node.inputs[1:]]))
    return False


def look_up_in_norm(editor: Editor, node: Node) -> bool:
    """An operand of its map that is a gather of rows, as a text's embeddings are."""
    if type(problem := node.problem) is not MappedNormalize or problem.picked is not None:
        return False
    count = len(problem.operands)
    for position, x in enumerate(node.inputs[:count]):
        source = editor.private_source(x)
        if not source or type(gather := source.problem) is not Gather or node.reads.count(x.buffer) > 1:
            continue
        is_of_rows = (gather.axis, len(gather.indices), gather.x.shape[1:]) == (0, 1, x.shape[-1:])
        is_in_order = is_whole(x) and operand_of(x).is_contiguous and gather.result.is_contiguous
        if is_of_rows and is_in_order and gather.indices[0].is_contiguous and gather.x.size:
            (table, indices), inputs = source.inputs, list(node.inputs)
            inputs[position], operands = table, list(problem.operands)
            operands[position] = gather.x
            inputs.insert(count, indices)
            picking = replace(problem, operands=tuple(operands), picked=position)
            _join(editor, source, node, replace(node, problem=picking, inputs=inputs))
            break
    return False
