"""Resizing. `resize_image` serves the common modes, and tables of taps, one axis at a time, serve the rest."""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np

import nnops as nn
from nnops import Array
from nnops._api.manipulation import along
from nnops._base.arguments import axis_indices
from nnops._base.errors import ShapeError
from nnops._base.tensor import HostArray
from nnops._core.resample.interpolation import ROUNDINGS, keys_cubic
from nnops._formats.dry_run import before_host_work
from nnops._formats.onnx.checks import require_sane
from nnops._formats.onnx.operators.convolution import as_stored
from nnops._formats.onnx.table import Known, ints, operator, widen

_METHODS = {"nearest": "nearest", "linear": "bilinear", "cubic": "bicubic"}
_NEAREST = {
    "round_prefer_floor": "half_down",
    "round_prefer_ceil": "half_up",
    "floor": "floor",
    "ceil": "ceil",
}


class _Axis(NamedTuple):
    size: int
    out: int
    scale: Fraction = Fraction(1)
    region: tuple[float, float] = (0, 1)

    def positions(self, coordinates: str) -> HostArray:
        """Dividing once, at the end, keeps whole and half positions exact."""
        before_host_work(self.out)
        index, last = np.arange(self.out, dtype=np.float64), self.size - 1
        if coordinates == "tf_crop_and_resize":
            start, end = self.region
            steps = index if self.out > 1 else index + 0.5
            return start * last + (end - start) * last * steps / max(self.out - 1, 1)
        if coordinates == "align_corners" or (coordinates == "pytorch_half_pixel" and self.out == 1):
            return index * last / max(self.out - 1, 1)
        outputs, inputs = map(float, self.scale.as_integer_ratio())
        shift = {"asymmetric": 0, "tf_half_pixel_for_nn": inputs}.get(coordinates, inputs - outputs)
        if coordinates == "half_pixel_symmetric":
            shift += self.size * outputs - self.out * inputs
        return (index * inputs + shift / 2) / outputs


def _scaled(size: int, scale: np.float32, extent: float) -> _Axis:
    """A float32 scale stands for the simple fraction that rounds to it, such as a third."""
    if not 0 < scale < math.inf:
        raise ValueError(f"scales must be positive, got {scale}")
    out, exact = math.floor(np.float32(size * extent) * scale), Fraction(float(scale))
    candidates = Fraction(out, size or 1), exact.limit_denominator(1000), exact
    return _Axis(size, out, next(ratio for ratio in candidates if np.float32(float(ratio)) == scale))


def _axes(x: Array, chosen: Sequence[int], roi: Any, scales: Any, sizes: Any, policy: str) -> list[_Axis]:
    given = ints(sizes) or tuple(np.ravel([] if scales is None else scales))
    if len(given) != len(chosen):
        raise ShapeError(f"{len(chosen)} axes take as many sizes or scales, got {len(given)}")
    regions = [(0, 1)] * len(chosen) if roi is None else np.reshape(roi, (2, len(chosen))).T.tolist()
    axes = [_Axis(n, n) for n in x.shape]
    for axis, value, (start, end) in zip(chosen, given, regions, strict=True):
        n = x.shape[axis]
        if not ints(sizes):
            result = _scaled(n, np.float32(value), end - start)
        elif policy == "stretch":
            result = _Axis(n, value, Fraction(value, n or 1))
        else:
            ratios = [Fraction(out, x.shape[a]) for a, out in zip(chosen, given, strict=True)]
            scale = min(ratios) if policy == "not_larger" else max(ratios)
            result = _Axis(n, math.floor(n * scale + Fraction(1, 2)), scale)
        axes[axis] = result._replace(region=(start, end))
    require_sane("the result", [axis.out for axis in axes])
    return axes


def _by_kernel(
    x: Array, axes: Sequence[_Axis], changed: Sequence[int], coordinates: str, **options: Any
) -> Any:
    """The result by `resize_image`, or None if that can't give it."""
    is_channels_first = changed[0] >= 2
    spatial = axes[max(2, x.ndim - 3) :] if is_channels_first else axes[1:-1]
    first = x.ndim - len(spatial) - (not is_channels_first)
    if len(spatial) > 3 or not first <= changed[0] <= changed[-1] < first + len(spatial):
        return None
    if coordinates == "pytorch_half_pixel" and all(axes[axis].out > 1 for axis in changed):
        coordinates = "half_pixel"
    if coordinates not in ("half_pixel", "asymmetric", "align_corners"):
        return None
    options |= dict(coordinates=coordinates, layout="NCHW" if is_channels_first else "NHWC")
    # With more than three axes after the channels, the first of those is the kernel's axis of channels.
    resize = partial(as_stored, nn.resize_image, x) if first == 2 else partial(nn.resize_image, x)
    if all(axis.size * axis.scale == axis.out for axis in spatial):
        return resize([axis.out for axis in spatial], **options)
    scales = [float(axis.scale) for axis in spatial]
    if all(
        s == axis.scale and math.floor(axis.size * s) == axis.out
        for axis, s in zip(spatial, scales, strict=True)
    ):
        return resize(scale=scales, **options)
    return None


def _interpolated(
    x: Array, axis: int, at: HostArray, cubic_a: float | None, squeeze: float, exclude_outside: int
) -> Any:
    """To antialias, distances shrink by `squeeze`."""
    size, reach = x.shape[axis], math.ceil((1 if cubic_a is None else 2) / squeeze)
    before_host_work(2 * reach, len(at))
    sources = np.floor(at) + np.arange(1 - reach, 1 + reach)[:, None]
    distance = abs(sources - at) * squeeze
    weights = (
        np.maximum(1 - distance, 0) if cubic_a is None else keys_cubic(distance, cubic_a) * (distance < 2)
    )
    if exclude_outside:
        weights = weights * ((sources >= 0) & (sources < size))
    weights = (weights / weights.sum(axis=0)).reshape(*weights.shape, *[1] * (x.ndim - 1 - axis))
    # A tap of no weight reads the nearest input, so that an infinity further off can't make the output NaN.
    sources = np.where(weights.reshape(sources.shape) == 0, np.rint(at), sources).clip(0, size - 1)
    taps = x[along(axis, nn.asarray(sources.astype(np.int64)))]
    return (taps * nn.asarray(weights, dtype=x.dtype)).sum(axis)


def _nearest(x: Array, axis: int, at: HostArray, rounding: str) -> Array:
    places = ROUNDINGS[rounding](at).clip(0, x.shape[axis] - 1)
    return x[along(axis, nn.asarray(places.astype(np.int64)))]


def _filled_outside(y: Array, axes: Sequence[_Axis], changed: Sequence[int], fill: float) -> Array:
    """A cropping region may reach beyond the input. The outputs that lie there get `fill`."""
    is_outside = np.zeros((), bool)
    for index in changed:
        at = axes[index].positions("tf_crop_and_resize").reshape(-1, *[1] * (y.ndim - 1 - index))
        before_host_work(is_outside.size, len(at))
        is_outside = is_outside | (at < 0) | (at > axes[index].size - 1)
    return nn.where(nn.asarray(is_outside), y.dtype.type(fill), y) if is_outside.any() else y


def _resized(
    x: Array,
    axes: Sequence[_Axis],
    mode: str,
    coordinates: str,
    rounding: str | None,
    cubic_a: float = -0.75,
    antialias: int = 0,
    exclude_outside: int = 0,
    outside: float = 0.0,
) -> Any:
    """With no `rounding`, the nearest is below when growing and above when shrinking."""
    changed = [index for index, axis in enumerate(axes) if axis != _Axis(axis.size, axis.size)]
    if not changed:
        return x
    if not all(axis.out for axis in axes):
        return nn.zeros([axis.out for axis in axes], dtype=x.dtype)
    shrinks, y = any(axes[index].scale < 1 for index in changed), None
    if mode == "nearest":
        is_plain = rounding is not None or not shrinks
    else:
        is_plain = not (antialias and shrinks) and (
            mode == "linear" or (not exclude_outside and -1 <= cubic_a <= 0)
        )
    source = x if mode == "nearest" or x.dtype.kind == "f" else x.astype(nn.asarray(0.0).dtype)
    if is_plain:
        options = dict(cubic_a=cubic_a) if mode == "cubic" else dict(rounding=rounding or "floor")
        y = _by_kernel(source, axes, changed, coordinates, method=_METHODS[mode], **options)
    if y is None:
        y = source
        for index in changed:
            at, scale = axes[index].positions(coordinates), axes[index].scale
            if mode == "nearest":
                y = _nearest(y, index, at, rounding or ("ceil" if scale < 1 else "floor"))
            else:
                squeeze = min(float(scale), 1) if antialias else 1
                y = _interpolated(
                    widen(y), index, at, cubic_a if mode == "cubic" else None, squeeze, exclude_outside
                )
        if coordinates == "tf_crop_and_resize":
            y = _filled_outside(y, axes, changed, outside)
    if x.dtype.kind in "iu" and y.dtype.kind == "f":
        y = nn.clip(nn.round(y), np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    return y.astype(x.dtype, copy=False)


@operator("Upsample", since=7)
def upsample(x: Array, scales: Known, *, mode: Literal["nearest", "linear"] = "nearest") -> Any:
    return _resized(x, _axes(x, range(x.ndim), None, scales, None, "stretch"), mode, "asymmetric", None)


@operator("Resize")
def resize(
    x: Array,
    roi: Known = None,
    scales: Known = None,
    sizes: Known = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: Literal[
        "half_pixel",
        "half_pixel_symmetric",
        "pytorch_half_pixel",
        "align_corners",
        "asymmetric",
        "tf_half_pixel_for_nn",
        "tf_crop_and_resize",
    ] = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    nearest_mode: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"] = "round_prefer_floor",
    opset: int,
) -> Any:
    if opset == 10:  # its second input is the scales
        return _resized(x, _axes(x, range(x.ndim), None, roi, None, "stretch"), mode, "asymmetric", None)
    if axes == [] and not any(given is not None and given.size for given in (scales, sizes)):
        return x
    coordinates = coordinate_transformation_mode
    axis_indices(axes or (), x.ndim)
    roi = roi if coordinates == "tf_crop_and_resize" else None
    spans = _axes(x, axes or range(x.ndim), roi, scales, sizes, keep_aspect_ratio_policy)
    options = cubic_coeff_a, antialias, exclude_outside, extrapolation_value
    return _resized(x, spans, mode, coordinates, _NEAREST[nearest_mode], *options)
