"""Winograd's minimal filtering: its matrices, its error, and the layers that it suits.

Along one axis, m outputs of a k-tap filter take m + k - 1 products: ``output @ ((weights @ w) * (input @ x))``.
"""

import functools
import math
from typing import NamedTuple, TypeAlias

import numpy as np

from nnops._core.convolution.problem import Convolution

Matrix: TypeAlias = tuple[tuple[float, ...], ...]

MIN_CHANNELS = 16  # below this, "auto" keeps to plain dot products, and so image filters stay exact
OUTLIER = 1e19  # an input this large, such as a "no data" value, is treated as infinity is

# Interpolation points, each with its negative, beside zero and infinity. Points near 1 and near each other's
# reciprocals have less than half the rounding error of the textbook's 1 and 2.
_POINTS = {4: (1.0,), 6: (0.625, 1.5), 8: (0.5, 1.0, 2.0)}
_OUTPUTS = {1: (1,), 3: (4, 2), 5: (2,), 7: (2,)}  # by the kernel's size
_ERROR_LIMIT = 8e-6  # leaves room under the documented 1e-5


class Transform(NamedTuple):
    input: Matrix
    weights: Matrix
    output: Matrix


@functools.cache
def transform(outputs: int, taps: int) -> Transform:
    """The Toom-Cook construction."""
    if taps == 1:
        return Transform(((1.0,),), ((1.0,),), ((1.0,),))
    size = outputs + taps - 1
    points = [0.0, *(sign * point for point in _POINTS[size] for sign in (1, -1))]
    others = [[q for q in points if q != p] for p in points]
    rows = [[*np.poly(roots)[::-1], 0.0][:size] for roots in (*others, points)]
    weights = [
        [p**k / math.prod(p - q for q in rest) for k in range(taps)]
        for p, rest in zip(points, others, strict=True)
    ]
    weights.append([0.0] * (taps - 1) + [1.0])
    output = [[*(p**i for p in points), float(i == outputs - 1)] for i in range(outputs)]
    return Transform(*(tuple(tuple(map(float, row)) for row in matrix) for matrix in (rows, weights, output)))


@functools.cache
def _amplification(outputs: int, taps: int) -> float:
    """How much larger the products can be than the outputs, on random data. Rounding errors grow by as much.

    The worst case is one input surrounded by padding: its products with all taps but one have to cancel out.
    """
    inputs, weights, output = (np.square(matrix) for matrix in transform(outputs, taps))
    by_output_and_input = output @ (inputs * weights.sum(1, keepdims=True))
    return math.sqrt((by_output_and_input.sum(0) / np.convolve(np.ones(outputs), np.ones(taps))).max())


def terms(problem: Convolution) -> int:
    """The length of each transformed point's sum. The slices of a 3-D window are not transformed, so they count."""
    return problem.slices.kernel * problem.group_channels


def output_tiles(problem: Convolution) -> list[tuple[int, int]]:
    """The (rows, columns) of outputs per tile that keep float32 within the error bound."""
    kernel = problem.rows.kernel, problem.columns.kernel
    down, across = (_OUTPUTS.get(size, ()) for size in kernel)
    shapes = [(a, b) for a in down for b in across if a == b or kernel[0] != kernel[1]]
    rounding = 2**-24 * math.sqrt(4 + terms(problem) / 10)  # of the transforms, and of one long sum
    return [s for s in shapes if rounding * math.prod(map(_amplification, s, kernel)) <= _ERROR_LIMIT]


def refusal(problem: Convolution) -> str | None:
    kernel = (problem.rows.kernel, problem.columns.kernel)
    stride = (problem.rows.stride, problem.columns.stride)
    if problem.quants is not None:
        return "it takes no quantized operands"
    if stride != (1, 1):
        return f"it needs stride 1, and this layer has {stride}"
    if problem.groups != 1:
        return f"it needs one group, and this layer has {problem.groups}"
    if problem.result.dtype.kind != "f" or problem.precision == "strict":
        return 'its products are not exact, as integers and precision="strict" need'
    if kernel == (1, 1) or not problem.group_channels or not output_tiles(problem):
        return f"it has no accurate tile for a {kernel} kernel over {problem.group_channels} channels"
    if problem.algorithm == "auto" and problem.group_channels < MIN_CHANNELS:
        return f"auto needs {MIN_CHANNELS} input channels for it"
    return None
