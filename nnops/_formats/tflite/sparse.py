"""Expands sparse weights."""

import math
from typing import Any

import numpy as np
import tflite

from nnops._base.operand import Shape
from nnops._base.tensor import HostArray
from nnops._formats.tflite.tables import union, vector


def _indices(dimension: Any, field: str) -> HostArray:
    table = union(dimension, field, tflite.SparseIndexVector)
    return vector(table, "Values").astype(np.int64) if table else np.zeros(0, np.int64)


def _children(parents: HostArray, dimension: Any, size: int) -> Any:
    """The flat positions that are stored once one more axis is walked."""
    if dimension.Format() == tflite.DimensionType.DENSE:
        return np.add.outer(parents * size, np.arange(size)).ravel()
    segments, indices = _indices(dimension, "ArraySegments"), _indices(dimension, "ArrayIndices")
    counts = np.diff(segments)
    if len(segments) != len(parents) + 1 or segments[0] or segments[-1] != len(indices) or (counts < 0).any():
        raise ValueError(f"its sparse segments don't divide {len(indices)} indices among {len(parents)} rows")
    if ((indices < 0) | (indices >= size)).any():
        raise ValueError(f"a sparse index lies outside an axis of {size}")
    return np.repeat(parents * size, counts) + indices


def densified(stored: HostArray, shape: Shape, sparsity: Any) -> HostArray:
    """Some axes are split into blocks, all are reordered, and then each is dense or a list of indices per row."""
    rank, levels = len(shape), sparsity.DimMetadataLength()
    order, blocked = vector(sparsity, "TraversalOrder"), vector(sparsity, "BlockMap")
    if (
        not len(order) == levels == rank + len(blocked) <= 2 * rank
        or sorted(order) != list(range(levels))
        or len(set(blocked) & set(range(rank))) != len(blocked)
    ):
        raise ValueError(f"its sparse layout doesn't describe {rank} axes")
    dimensions = {int(axis): sparsity.DimMetadata(level) for level, axis in enumerate(order)}
    sizes, parts = list(shape), [[axis] for axis in range(rank)]
    for inner, axis in enumerate(blocked, rank):
        block = dimensions[inner].DenseSize()
        if block < 1 or shape[axis] % block:
            raise ValueError(f"sparse blocks of {block} don't divide an axis of {shape[axis]}")
        sizes[axis] //= block
        sizes.append(block)
        parts[axis].append(inner)

    positions = np.zeros(1, np.int64)
    for axis, dimension in dimensions.items():
        is_dense = dimension.Format() == tflite.DimensionType.DENSE
        if is_dense and dimension.DenseSize() != sizes[axis]:
            raise ValueError(f"its sparse layout gives {dimension.DenseSize()} for an axis of {sizes[axis]}")
        # Each position needs a value or a segment in the file, so its size bounds their number.
        if is_dense and len(positions) * sizes[axis] > len(sparsity._tab.Bytes):
            raise ValueError("its sparse layout has more rows than the file has bytes")
        positions = _children(positions, dimension, sizes[axis])
    if len(positions) != len(stored):
        raise ValueError(f"its sparse layout has {len(positions)} positions for {len(stored)} values")

    dense = np.zeros(math.prod(shape), stored.dtype)
    dense[positions] = stored
    walked = list(dimensions)
    axes = [walked.index(axis) for part in parts for axis in part]
    return dense.reshape([sizes[axis] for axis in walked]).transpose(axes).reshape(shape).copy()
