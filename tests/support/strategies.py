"""Hypothesis strategies for the geometry that convolution and pooling share."""

from typing import NamedTuple

import reference
from hypothesis import strategies as st

layouts = st.sampled_from(["NHWC", "NCHW"])
batch_shapes = st.lists(st.integers(1, 3), max_size=2).map(tuple)
padding_modes = st.sampled_from(["zeros", "reflect", "symmetric", "edge", "wrap"])


class Geometry(NamedTuple):
    size: tuple  # of the image, (H, W)
    kernel: tuple
    options: dict  # stride, padding and dilation, as a user may write them
    explicit: dict  # the same, spelled out for the references


@st.composite
def _per_axis(draw, largest):
    """An int or a pair, as written and as a pair."""
    values = st.integers(1, largest)
    written = draw(values | st.tuples(values, values))
    return written, written if isinstance(written, tuple) else (written, written)


@st.composite
def geometries(draw, *, max_dilation=3, overhang=2):
    """A window that fits its padded image. Padding may go `overhang` past the reach of a window."""
    kernel = draw(st.tuples(st.integers(1, 5), st.integers(1, 5)))
    written_stride, stride = draw(_per_axis(4))
    written_dilation, dilation = draw(_per_axis(max_dilation))
    spans = [reference.span(k, d) for k, d in zip(kernel, dilation, strict=True)]
    rows, columns = (st.integers(0, span - 1 + overhang) for span in spans)

    form = draw(st.sampled_from(["int", "axes", "sides", "valid", "same", "same_lower", "causal"]))
    if form == "int":
        written = draw(st.integers(0, min(spans) - 1 + overhang))
        padding = ((written, written),) * 2
    elif form == "axes":
        written = draw(st.tuples(rows, columns))
        padding = tuple((p, p) for p in written)
    elif form == "sides":
        written = padding = draw(st.tuples(st.tuples(rows, rows), st.tuples(columns, columns)))
    else:
        written, padding = form, reference.NO_PADDING

    if form in ("same", "same_lower", "causal"):
        size = draw(st.tuples(st.integers(1, 14), st.integers(1, 14)))
        axes = zip(size, kernel, stride, dilation, strict=True)
        padding = tuple(reference.named_padding(form, *axis) for axis in axes)
    else:
        least = [max(1, span - sum(pair)) for span, pair in zip(spans, padding, strict=True)]
        size = tuple(draw(st.integers(n, n + 11)) for n in least)

    options = {"stride": written_stride, "padding": written, "dilation": written_dilation}
    return Geometry(size, kernel, options, {"stride": stride, "padding": padding, "dilation": dilation})
