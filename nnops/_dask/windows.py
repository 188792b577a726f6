"""Convolution and pooling, whose windows cross from one chunk into the next."""

import itertools
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from nnops._base import arguments
from nnops._base.dtypes import float32
from nnops._base.operand import MAX_ELEMENTS, Shape, ceil_div, contiguous
from nnops._core.convolution.rules import ConvOptions, filters
from nnops._core.resample.picking import Margins
from nnops._core.resample.pooling import pooled_axes
from nnops._core.window import Axis, Window, window
from nnops._dask.graph import LazyCall
from nnops._dask.pieces import Chunks, Piece, shape_of

_CONVOLUTION_KEYWORDS = ConvOptions._fields[2:-1]


def spatial_axes(call: LazyCall, rank: int | None, layout: Any) -> range:
    return pooled_axes(contiguous(call.x.shape, call.x.dtype), rank, layout)


def _slide(sliding: Window, sizes: Shape, ceil_mode: bool = False) -> list[Axis]:
    """The window's geometry on each axis, even for an axis over the kernels' size limit.

    It is worked out for an axis that is shorter by a multiple of the stride, which has the same padding.
    """
    steps = [
        max(size - MAX_ELEMENTS // 2, 0) // stride for size, stride in zip(sizes, sliding.stride, strict=True)
    ]
    shorter = tuple(size - n * stride for size, n, stride in zip(sizes, steps, sliding.stride, strict=True))
    axes = zip(sliding.slide(shorter, ceil_mode), sizes, steps, strict=True)
    return [axis._replace(size=size, out=axis.out + n) for axis, size, n in axes]


def _reaches(axis: Axis, chunks: Chunks) -> Iterator[tuple[int, int, int]]:
    """For each chunk of the result: the first input that it reads, the one past its last, and its size.

    Output ``i`` goes with the chunk of input ``i * stride``, so a filter that keeps the size keeps the chunks.
    """
    edges = {min(ceil_div(edge, axis.stride), axis.out) for edge in chunks.edges[:-1]} | {axis.out}
    for first, stop in itertools.pairwise(sorted(edges)):
        yield first * axis.stride - axis.before, axis.span(stop) - axis.before, stop - first


def _padded_pieces(axis: Axis, chunks: Chunks, mode: str) -> Iterator[Piece]:
    """Pieces that include the padding, so that each task's convolution adds none on this axis."""
    size, before = axis.size, axis.before
    sources = (
        []
        if mode == "zeros"
        else Margins(size, before + size + axis.after, before, size, mode).table().tolist()
    )
    for low, high, out in _reaches(axis, chunks):
        first, stop = (min(max(end, 0), size) for end in (low, high))
        parts = chunks.run(first, stop, min(max(first - low, 0), high - low))
        parts += chunks.scattered(sources[before + min(low, 0) : before + min(high, 0)], 0)
        after = sources[before + max(low - size, 0) : before + max(high - size, 0)]
        parts += chunks.scattered(after, high - low - len(after))
        yield Piece(tuple(parts), high - low, out)


def convolution(call: LazyCall, kind: str, rank: int) -> Any:
    """Split a convolution function or layer. On an axis that is in one chunk, the operator still does the padding."""
    job = call.job
    layer = None if "w" in job.keywords else job.args[0]
    keywords = {"groups": 1, **(call.given() if layer is None else layer._keywords)}
    w = keywords["w"] if layer is None else layer._weights[0]
    options = ConvOptions(kind, rank, **{key: keywords[key] for key in _CONVOLUTION_KEYWORDS})
    sliding = filters([contiguous(shape_of(w), float32)], options).window
    spatial = spatial_axes(call, rank, options.layout)
    channels = set(range(call.x.ndim)[-rank - 1 :]) - set(spatial)
    call = call.joining(channels)
    cuts, padding = {}, []
    for index, axis in zip(spatial, _slide(sliding, call.x.shape[spatial.start : spatial.stop]), strict=True):
        chunks = call.chunks(index)
        if len(chunks.sizes) > 1:
            cuts[index] = list(_padded_pieces(axis, chunks, options.padding_mode.lower()))
        padding.append((0, 0) if index in cuts else (axis.before, axis.after))
    if cuts and layer is None:
        job = job.with_keywords(padding=tuple(padding))
    elif cuts and layer is not None:
        job = replace(job, args=(layer._variant(padding=tuple(padding)), *job.args[1:]))
    return replace(call, job=job).build({*channels, *spatial}, cuts)


def pooling(call: LazyCall, rank: int) -> Any:
    """Split a pooling. Each block is given its own `padding` option.

    Zeros can't be added to the block instead, since a maximum ignores padding and an average usually does too.
    """
    given = call.given()
    kernel = arguments.per_axis("window", given["window"], rank)
    stride = kernel if given["stride"] is None else given["stride"]
    sliding = window(kernel, stride, given["dilation"], given.pop("padding"))
    spatial, cuts = spatial_axes(call, rank, given["layout"]), {}
    axes = _slide(sliding, call.x.shape[spatial.start : spatial.stop], given["ceil_mode"])
    for index, axis in zip(spatial, axes, strict=True):
        chunks, pieces = call.chunks(index), []
        for low, high, out in _reaches(axis, chunks):
            padding = max(-low, 0), min(max(high - axis.size, 0), axis.after)
            pieces.append(chunks.stretch(max(low, 0), min(high, axis.size), out, padding))
        cuts[index] = pieces
    return replace(call, job=replace(call.job, keywords=given, varying="padding")).build((), cuts)
