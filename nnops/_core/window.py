"""The geometry of a sliding window, shared by convolution and pooling."""

from collections.abc import Sequence
from typing import Any, NamedTuple, SupportsIndex, TypeAlias, get_args

from nnops._base import arguments
from nnops._base.arguments import Ints, Pairs
from nnops._base.errors import LimitError, ShapeError
from nnops._base.operand import MAX_ELEMENTS, Operand, Shape, ceil_div, contiguous
from nnops._base.options import NamedPadding

Padding: TypeAlias = NamedPadding | Ints | Sequence[Sequence[SupportsIndex]]

_NAMED_PADDINGS = get_args(NamedPadding)


class Axis(NamedTuple):
    """How a window slides along one axis of the input."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    out: int

    def span(self, outputs: int) -> int:
        """How many inputs, padding included, so many neighbouring outputs read across."""
        return (outputs - 1) * self.stride + (self.kernel - 1) * self.dilation + 1

    def tile_count(self, outputs: int) -> int:
        """How many tiles cover the axis. A tile's outputs are a dilation apart, so that they share their inputs."""
        blocks, rest = divmod(self.out, outputs * self.dilation)
        return blocks * self.dilation + min(rest, self.dilation)

    @property
    def share_inside(self) -> float:
        """About what share of all the windows' taps fall on the input rather than on padding."""

        def outside(padding: int) -> float:
            """How many taps of all the windows fall on one side's padding: `taps` do in some, and `whole` in all."""
            taps = min(self.kernel, ceil_div(padding, self.dilation))
            whole = min(max((padding - self.out * self.stride) // self.dilation + 1, 0), taps)
            mean = padding - (whole + taps - 1) * self.dilation / 2
            return whole * self.out + (taps - whole) * mean / self.stride

        after = max(self.span(self.out) - self.before - self.size, 0)
        if self.before == after == 0:
            return 1
        return max(1 - (outside(self.before) + outside(after)) / (self.out * self.kernel), 0)


UNIT = Axis(1, 1, 1, 1, 0, 0, 1)  # stands in for an axis that a problem lacks


class Window(NamedTuple):
    """A window's options, checked but not yet applied to an input's size."""

    kernel: Shape
    stride: Shape
    dilation: Shape
    padding: str | Pairs

    def slide(self, sizes: Shape, ceil_mode: bool = False) -> tuple[Axis, ...]:
        return tuple(self._slide_axis(axis, size, ceil_mode) for axis, size in enumerate(sizes))

    def _slide_axis(self, axis: int, size: int, ceil_mode: bool) -> Axis:
        kernel, stride, dilation = self.kernel[axis], self.stride[axis], self.dilation[axis]
        reach = dilation * (kernel - 1) + 1
        before, after = self._sides(axis, size, reach)
        total = before + size + after
        out = 1 + (total - reach) // stride
        if ceil_mode:  # a last window may overhang, if it starts inside the input
            out = 1 + ceil_div(total - reach, stride)
            out -= (out - 1) * stride >= before + size
        if out < 1:
            raise ShapeError(
                f"the window spans {reach} (size {kernel}, dilation {dilation}) on spatial axis {axis}, "
                f"more than the padded input's {total} (size {size}, padding {(before, after)})"
            )
        extent = max(total, (out - 1) * stride + reach)
        if extent > MAX_ELEMENTS:
            raise LimitError(f"spatial axis {axis} is padded to {extent}, over the limit of 2**31 - 1")
        # With one output the stride is unused, as is the dilation with one tap. A huge one would overflow a kernel.
        return Axis(size, kernel, min(stride, extent), min(dilation, extent), before, after, out)

    def _sides(self, axis: int, size: int, reach: int) -> tuple[int, int]:
        if not isinstance(self.padding, str):
            return self.padding[axis]
        stride = self.stride[axis]
        total = max(0, (ceil_div(size, stride) - 1) * stride + reach - size)
        less, more = total // 2, total - total // 2
        sides = {"valid": (0, 0), "same": (less, more), "same_lower": (more, less), "causal": (reach - 1, 0)}
        return sides[self.padding]

    def spread(self, sizes: Shape, output_padding: Shape) -> tuple[Axis, ...]:
        """For a transposed convolution, whose windows lie on its result, and whose padding is cut from that."""
        return tuple(map(self._spread_axis, range(len(sizes)), sizes, output_padding))

    def _spread_axis(self, axis: int, size: int, extra: int) -> Axis:
        kernel, stride, dilation = self.kernel[axis], self.stride[axis], self.dilation[axis]
        extent = (size - 1) * stride + dilation * (kernel - 1) + 1 + extra
        if isinstance(self.padding, str):
            total = 0 if self.padding == "valid" else extent - size * stride
            before = max(0, {"same": total // 2, "same_lower": total - total // 2}.get(self.padding, 0))
            after = total - before
        else:
            before, after = self.padding[axis]
        out = extent - before - after
        if out < 1:
            raise ShapeError(
                f"padding {(before, after)} leaves nothing of the {extent} outputs of spatial axis {axis} "
                f"(size {size}, kernel {kernel}, stride {stride}, dilation {dilation})"
            )
        longest = max(extent, out)
        if longest > MAX_ELEMENTS:
            raise ShapeError(f"spatial axis {axis} is spread to {longest}, over the limit of 2**31 - 1")
        return Axis(size, kernel, min(stride, longest), min(dilation, longest), before, after, out)


def window(kernel: Shape, stride: Any, dilation: Any, padding: Any) -> Window:
    axes = len(kernel)
    return Window(
        kernel,
        arguments.per_axis("stride", stride, axes),
        arguments.per_axis("dilation", dilation, axes),
        arguments.choice("padding", padding, _NAMED_PADDINGS)
        if isinstance(padding, str)
        else arguments.pairs("padding", padding, axes),
    )


def require_spatial_axes(x: Operand, axes: int, channels_last: bool) -> None:
    if x.ndim < axes:
        spatial = ", ".join("DHW"[-axes:])
        wanted = f"(..., {spatial}, C)" if channels_last else f"(..., C, {spatial})"
        raise ShapeError(f"x must have shape {wanted}, got {x.shape}")


def as_images(x: Operand, axes: int, channels_last: bool) -> Operand:
    """`x` as (*batch, *spatial, channels). With spatial axes alone, it is one image of one channel."""
    require_spatial_axes(x, axes, channels_last)
    if x.ndim == axes:
        return x.split(*x.shape, 1)
    return x if channels_last else x.moved(-axes - 1, -1)


def result_images(x: Operand, axes: Sequence[Axis], channels: int, channels_last: bool) -> Operand:
    """A contiguous result in the layout of `x`, with the given channels and the windows' positions."""
    spatial = tuple(axis.out for axis in axes)
    if x.ndim == len(axes):
        return contiguous(spatial, x.dtype)
    image = (*spatial, channels) if channels_last else (channels, *spatial)
    return contiguous(x.shape[: -len(image)] + image, x.dtype)


def describe(axes: Sequence[Axis]) -> dict[str, object]:
    return {
        "window": tuple(axis.kernel for axis in axes),
        "stride": tuple(axis.stride for axis in axes),
        "dilation": tuple(axis.dilation for axis in axes),
        "padding": tuple((axis.before, axis.after) for axis in axes),
    }
