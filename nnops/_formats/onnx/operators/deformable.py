"""Deformable convolution: the input is sampled at each tap's shifted position, and a 1x1 layer sums the samples."""

import math
from typing import Any

import numpy as np

import nnops as nn
from nnops import Array
from nnops._api.operands import primitive
from nnops._base.errors import ShapeError
from nnops._core.interpolate.problem import Sampling, at_points
from nnops._formats.compositions import counting
from nnops._formats.dry_run import before_host_work
from nnops._formats.onnx.operators.convolution import Ints, margins_of, require_kernel
from nnops._formats.onnx.table import operator, widen


@operator("DeformConv")
def deform_conv(
    x: Array, w: Array, offsets: Array, bias: Array | None = None, mask: Array | None = None, *, dilations: Ints = None,
    group: int = 1, kernel_shape: Ints = None, offset_group: int = 1, pads: Ints = None, strides: Ints = None,
) -> Any:  # fmt: skip
    require_kernel(w, kernel_shape)
    (batch, channels, *sizes), kernel = x.shape, w.shape[2:]
    ones, taps = [1] * len(sizes), math.prod(kernel)
    axes = list(zip(kernel, strides or ones, dilations or ones, margins_of(pads, len(sizes)), strict=True))
    out = [
        (n + sum(ends) - (k - 1) * gap - 1) // step + 1
        for n, (k, step, gap, ends) in zip(sizes, axes, strict=True)
    ]
    if (
        offsets.shape != (wanted := (batch, offset_group * taps * len(sizes), *out))
        or channels != w.shape[1] * group
    ):
        raise ShapeError(f"x {x.shape} and w {w.shape} take offsets of shape {wanted}, got {offsets.shape}")
    before_host_work(taps)

    # Each group of offsets has its channels as an image of their own. A sample is (image, *out, tap, channel).
    images = batch * offset_group
    shifts = nn.moveaxis(widen(offsets).reshape(images, taps, len(sizes), *out), 1, -1)
    places = []
    for axis, (within, (_, step, gap, (before, _))) in enumerate(zip(np.indices(kernel), axes, strict=True)):
        plain = counting((*out, taps), axis) * step + nn.asarray(within.ravel() * gap - before)
        places.append(shifts[:, axis] + plain.astype(shifts.dtype))
    planes = nn.moveaxis(widen(x).reshape(images, channels // offset_group, *sizes), 1, -1).copy()
    grid = nn.stack(places).reshape(len(sizes), images, *out[:-1], out[-1] * taps, 1)
    linearly = Sampling(tuple(range(1, x.ndim - 1)), 1, "grid-constant", 0.0, 0, grid.dtype)
    sampled = (*grid.shape[1:-1], planes.shape[-1]), planes.dtype
    samples = primitive(at_points, (*sampled, *linearly), planes, grid).reshape(
        images, *out, taps, planes.shape[-1]
    )
    if mask is not None:
        samples = samples * nn.moveaxis(mask.reshape(images, taps, *out), 1, -1)[..., None]

    # As pixels whose channels are in the order of the weights': (channel, tap).
    by_group = samples.reshape(batch, offset_group, math.prod(out), taps, channels // offset_group)
    pixels = (
        by_group.transpose(0, 2, 1, 4, 3)
        .reshape(batch, math.prod(out), channels * taps)
        .astype(x.dtype, copy=False)
    )
    y = nn.conv1d(pixels, w.reshape(len(w), 1, w.shape[1] * taps), bias, groups=group)
    return nn.moveaxis(y, -1, 1).reshape(batch, len(w), *out)
