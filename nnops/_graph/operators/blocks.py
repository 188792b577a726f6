"""Products whose weights are dequantized in blocks just before, and so can stay packed."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from nnops._api.array import Array
from nnops._base.dtypes import float32
from nnops._base.errors import ShapeError
from nnops._base.operand import ceil_div
from nnops._core.matmul.blocks import MIN_BLOCK
from nnops._graph.operators.graph import Graph, Node, Passing, Value
from nnops._graph.operators.matching import in_place_of, rewritten
from nnops._ops.blocks import BlockWeights, packed_rows, times_blocks


def block_linear(
    x: Array, w: Array, scales: Array, zero_points: Array | None = None, *, depth: int, bits: int, block: int,
    zero_point: int = 0,
) -> Array:  # fmt: skip
    """``x @ w.T``, for the parts of `BlockWeights`. Without `zero_points`, every block has `zero_point`."""
    if x.shape[-1:] != (depth,) or x.dtype.kind != "f":
        raise ShapeError(f"x must be floats of shape (..., {depth}), but is {x.dtype} of shape {x.shape}")
    weights = BlockWeights(w, scales, zero_point if zero_points is None else zero_points, bits, block)
    return times_blocks(x, weights).astype(x.dtype, copy=False)


def _packed(x: Array, *, is_flipped: bool, bits: int, block: int) -> Array:
    return packed_rows(x.T if is_flipped else x, bits, block)


def _by_rows(x: Array, *, is_flipped: bool) -> Array:
    return (x.T if is_flipped else x).astype(float32 if x.dtype.kind == "f" else x.dtype).copy()


def _with_bias(x: Array, bias: Array, *weights: Array, **options: Any) -> Array:
    return block_linear(x, *weights, **options) + bias


def _block_layer(node: Node, x: Value, blocks: Node) -> list[Node] | None:
    values, *parameters = blocks.reads()
    block, axis, w = blocks.attributes["block"], blocks.attributes["axis"], values.data
    if w is None or w.ndim != 2 or w.itemsize != 1 or not w.size or not blocks.is_constant:
        return None
    shape = tuple(ceil_div(n, block) if a == axis % 2 else n for a, n in enumerate(w.shape))
    if (
        block % MIN_BLOCK
        or axis % 2 == node.attributes["filter_axis"]
        or any(p.shape != shape for p in parameters)
    ):
        return None
    lowest = -8 if w.dtype == np.int8 else 0
    bits, is_flipped = 4 if lowest <= w.min() <= w.max() <= lowest + 15 else 8, axis % 2 == 0
    functions: Sequence[Callable[..., Array]] = partial(_packed, bits=bits, block=block), _by_rows, _by_rows
    constants = [
        Node(
            blocks.name, blocks.label, blocks.operator, partial(function, is_flipped=is_flipped), [source],
            [Passing.ARRAY], [Value(is_constant=True)], is_constant=True,
        )
        for function, source in zip(functions, blocks.reads(), strict=False)
    ]  # fmt: skip
    bias = node.reads()[2:]
    function = partial(_with_bias if bias else block_linear, depth=w.shape[axis], bits=bits, block=block)
    return [
        *constants,
        in_place_of(node, "block_linear", function, [x, *bias, *(c.outputs[0] for c in constants)]),
    ]


def join_blocks(graph: Graph) -> Graph:
    if not any(node.kind == "dequantize_blocks" or node.graphs for node in graph.nodes):
        return graph
    return rewritten(graph, [(("linear", "x", ("dequantize_blocks:blocks",)), _block_layer)])
