"""Says how each operator is split over the chunks of a Dask array. One that isn't listed gets a single chunk."""

import contextlib
import inspect
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any

from nnops._api.operands import device_of
from nnops._base import arguments
from nnops._base.dtypes import int64
from nnops._base.errors import UnsupportedError
from nnops._core.channels import channel_axis
from nnops._core.map.activations import TABLE
from nnops._dask import adaptive_pooling, windows
from nnops._dask.filters import lazily_filtered
from nnops._dask.graph import LazyCall
from nnops._dask.pieces import shape_of
from nnops._dask.signal import lazy_signal
from nnops._ops.layers import Linear, _ConvLayer
from nnops._ops.padding import margins
from nnops._ops.spec import ArraySpec

_POOLING = re.compile(r"(?P<sizing>adaptive_|global_)?(?P<kind>max|avg|l2)_pool(?:(?P<rank>\d)d)?")
_CONVOLUTION = re.compile(r"(?P<depthwise>depthwise_)?conv(?P<transposed>_transpose)?(?P<rank>\d)d")


def _last(count: int, x: Any) -> range:
    return range(x.ndim)[-count:]


def _channels(x: Any, given: Mapping[str, Any]) -> Collection[int]:
    return [channel_axis(x.shape, given["layout"])]


def _named_axes(x: Any, given: Mapping[str, Any]) -> Collection[int]:
    return arguments.axis_indices(given["axis"], x.ndim)


def _prelu_axes(x: Any, given: Mapping[str, Any]) -> Collection[int]:
    shape = shape_of(given["alpha"])
    if len(shape) == 1 and shape != (1,):
        return _channels(x, given)
    return [axis for axis, n in enumerate(shape, x.ndim - len(shape)) if n != 1]


def _resized_axes(x: Any, given: Mapping[str, Any]) -> Collection[int]:
    sizes = given["scale"] if given["size"] is None else given["size"]
    rank = len(sizes) if arguments.is_sequence(sizes) else 2
    return _last(rank + arguments.is_channels_last(given["layout"]), x)


def _attention_axes(x: Any, given: Mapping[str, Any]) -> Collection[int]:
    """Every task gets the keys, the values and the mask whole, so q may be cut only where they don't vary."""
    shapes = [(*shape_of(given[name])[:-2], 1, 1) for name in "kv"]
    shapes += [] if given["mask"] is None else [shape_of(given["mask"])]
    if max(map(len, shapes)) > x.ndim:
        return range(x.ndim)
    varying = {axis for shape in shapes for axis, n in enumerate(shape, x.ndim - len(shape)) if n != 1}
    return {*varying, *_last(2 if given["causal"] else 1, x)}


# For each operator, the axes that must be in one chunk.
_WHOLE: dict[str, Callable[[Any, Mapping[str, Any]], Collection[int]]] = {
    **dict.fromkeys(TABLE, lambda x, given: ()),
    **dict.fromkeys(
        ("erf", "erfc", "erfinv", "expit", "gammaln", "i0", "j0", "j1", "logit"), lambda x, given: ()
    ),
    **dict.fromkeys(("batch_norm", "channel_shuffle", "local_response_norm"), _channels),
    **dict.fromkeys(
        ("l2_normalize", "layer_norm", "log_softmax", "rms_norm", "softmax", "top_k"), _named_axes
    ),
    **dict.fromkeys(("group_norm", "instance_norm"), lambda x, given: range(1, x.ndim)),
    **dict.fromkeys(("depth_to_space", "space_to_depth"), lambda x, given: _last(3, x)),
    "attention": _attention_axes,
    "linear": lambda x, given: _last(1, x),
    "pad": lambda x, given: [a for a, sides in enumerate(margins(given["pad_width"], x.ndim)) if any(sides)],
    "prelu": _prelu_axes,
    "resize_image": _resized_axes,
}


def _blockwise(call: LazyCall, whole: Collection[int]) -> Any:
    """Merge the chunks along the axes `whole`, and run the operator on each remaining block."""
    return call.joining(whole).build(whole)


def _convolution(call: LazyCall, kind: str, rank: int) -> Any:
    if kind == "transposed":
        return _blockwise(call, _last(rank + 1, call.x))
    return windows.convolution(call, kind, rank)


def _suppression(call: LazyCall) -> Any:
    """The number of boxes that stay is unknown until they are computed."""
    with contextlib.suppress(UnsupportedError):  # the data-dependent shape, raised after every other check
        call.check()
    axes = [[call.chunks(axis).stretch(0, size, None)] for axis, size in enumerate(call.x.shape)]
    return call.graph(
        axes,
        ArraySpec(
            (None,), int64, device_of([call.x._meta, *(getattr(x, "_meta", x) for x in call.operands)])
        ),
    )


def _call_of(x: Any, function: Callable[..., Any], args: Any, kwargs: Any) -> LazyCall:
    """Bind an operator's arguments by name, defaults included, so that later steps can read and replace them."""
    if function.__name__ != "__call__":
        bound = inspect.signature(function).bind(*args, **kwargs)
        bound.apply_defaults()
        args, kwargs = (), bound.arguments
    return LazyCall.of(x, function, args, kwargs)


def lazily(x: Any, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """``function(*args, **kwargs)``, whose first array `x` is a Dask array."""
    call, name = _call_of(x, function, args, kwargs), function.__name__
    if name == "non_max_suppression":
        return _suppression(call)
    if function.__module__ == "nnops.ndimage":
        return lazily_filtered(call)
    call.check()
    if function.__module__ == "nnops.signal":
        return lazy_signal(call)
    if name == "__call__" and isinstance(args[0], _ConvLayer):
        return _convolution(call, args[0]._kind, args[0]._axes)
    if name == "__call__" and isinstance(args[0], Linear):
        name = "linear"
    if name == "__call__":  # a compiled function or a model
        call = replace(call, job=replace(call.job, may_write=True))
    if found := _CONVOLUTION.fullmatch(name):
        kind = "depthwise" if found["depthwise"] else "transposed" if found["transposed"] else "dense"
        return _convolution(call, kind, int(found["rank"]))
    if found := _POOLING.fullmatch(name):
        rank = int(found["rank"] or 0)
        if found["sizing"]:
            return adaptive_pooling.pooling(call, found["kind"].replace("avg", "mean"), rank or None)
        return windows.pooling(call, rank)
    given = call.given()
    return _blockwise(call, _WHOLE[name](call.x, given) if name in _WHOLE else range(call.x.ndim))
