"""Reading an image at positions that are data."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

import nnops as nn
from nnops import Array
from nnops._base.errors import ShapeError
from nnops._formats.onnx.checks import require_sane
from nnops._formats.onnx.table import Known, operator, widen

Taps = list[tuple[Array, Any]]  # on one axis: positions, and their weights


def _linear_taps(at: Array) -> Taps:
    below = nn.floor(at)
    return [(below, 1 - (at - below)), (below + 1, at - below)]


def _sampled(x: Array, images: Array, axes: Sequence[Taps], combine: Any) -> Array:
    """Each tap of `x[images]`, weighted and combined, with the channels last. Outside the image is zero."""
    pixels, total = nn.moveaxis(x, 1, -1), None
    for corner in itertools.product(*axes):
        inside, places = nn.asarray(True), []
        for (at, _), size in zip(corner, x.shape[2:], strict=True):
            inside = inside & (at >= 0) & (at <= size - 1)
            places.append(nn.clip(at.astype(nn.int64), 0, size - 1))
        weight = nn.asarray(math.prod(weight for _, weight in corner), dtype=x.dtype)
        term = nn.where(inside[..., None], pixels[(images, *places)] * weight[..., None], 0)
        total = term if total is None else combine(total, term)
    assert total is not None
    return total


@operator("GridSample")
def grid_sample(
    x: Array,
    grid: Array,
    *,
    align_corners: int = 0,
    mode: Literal["linear", "bilinear", "nearest", "cubic", "bicubic"] = "linear",
    padding_mode: Literal["zeros", "border", "reflection"] = "zeros",
) -> Array:
    method: Any = {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode)
    options: Any = dict(padding_mode=padding_mode, align_corners=bool(align_corners), layout="NCHW")
    source = x if x.dtype.kind == "f" or mode == "nearest" else x.astype(nn.float32)
    y: Array = nn.grid_sample(source, grid, method=method, **options)
    return y.astype(x.dtype, copy=False)


@operator("RoiAlign")
def roi_align(
    x: Array,
    regions: Known,
    images: Known,
    *,
    coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = "half_pixel",
    mode: Literal["avg", "max"] = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    opset: int,
) -> Array:
    if x.ndim != 4 or 0 in x.shape[2:] or images.ndim != 1 or regions.shape != (images.size, 4):
        raise ShapeError(
            f"regions {regions.shape} and their images {images.shape} don't fit x of shape {x.shape}"
        )
    if (outside := images[(images < -len(x)) | (images >= len(x))]).size:
        raise IndexError(f"image {outside[0]} is out of range for a batch of {len(x)}")
    if not np.isfinite(regions).all():
        raise ValueError("the regions' corners must be finite")
    is_centered = opset >= 16 and coordinate_transformation_mode == "half_pixel"
    results = [nn.zeros((0, x.shape[1], output_height, output_width), dtype=x.dtype)]
    for image, region in zip(
        images.tolist(), widen(regions) * spatial_scale - 0.5 * is_centered, strict=True
    ):
        axes: list[Taps] = []
        shape: list[int] = []
        for size, bins, (start, end), trailing in (
            (x.shape[2], output_height, region[1::2], (1,)),
            (x.shape[3], output_width, region[::2], ()),
        ):
            side = (end - start if is_centered else max(end - start, 1)) / bins
            samples = sampling_ratio or max(math.ceil(side), 1)
            require_sane("a region's samples", shape := [*shape, bins, samples])
            at = nn.arange(bins * samples, dtype=region.dtype).reshape(-1, *trailing)
            at = (at + 0.5) * float(side / samples) + float(start)
            is_near = (at >= -1) & (at <= size) & bool(sampling_ratio or side > 0)
            axes.append([(tap, weight * is_near) for tap, weight in _linear_taps(nn.clip(at, 0, size - 1))])
        y = _sampled(widen(x), nn.asarray(image), axes, nn.add if mode == "avg" else nn.maximum).reshape(
            *shape, -1
        )
        y = y.mean((1, 3)) if mode == "avg" else y.max((1, 3))
        results.append(nn.moveaxis(y, -1, 0)[None].astype(x.dtype, copy=False))
    return nn.concat(results)
