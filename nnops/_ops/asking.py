"""Asking about a call without running it. These follow the path of a real call, and stop before the kernels."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from nnops._api.array import Array, wrap
from nnops._api.host import host_view, is_foreign_array
from nnops._core.arguments import Ints, as_shape
from nnops._core.dtypes import DType, as_dtype, float32
from nnops._core.errors import BAD_PROBLEM, named
from nnops._core.nesting import map_leaves
from nnops._core.operand import Shape, contiguous
from nnops._core.quantization import Quantization, as_quantization, require_quantizes
from nnops._core.tensor import Strided
from nnops._interop.quantized import QuantizedArray, with_quant
from nnops._ops.explanation import Explanation, explanation
from nnops._runtime.devices import CPU, Device, DeviceLike, chosen_device, require_dtype
from nnops._runtime.dispatch import Record, recording_to


@dataclass(frozen=True, init=False, repr=False)
class ArraySpec:
    """A shape, a dtype and a device, which stand in for a contiguous array in `infer`, `validate` and `explain`.

    With `quant`, it stands in for a `QuantizedArray`. The dtype is by default that of `quant`, or else float32.

    Examples
    --------
    >>> nn.ArraySpec((1, 224, 224, 3), nn.float32)
    ArraySpec((1, 224, 224, 3), float32, device='cpu')
    """

    shape: Shape
    dtype: DType
    device: Device
    quant: Quantization | None

    @named
    def __init__(
        self,
        shape: Ints,
        dtype: Any = None,
        device: DeviceLike | None = None,
        *,
        quant: Quantization | None = None,
    ) -> None:
        if dtype is None:
            dtype = float32 if quant is None else as_quantization("quant", quant).dtype
        home = chosen_device(device)
        vars(self).update(
            shape=as_shape(shape), dtype=require_dtype(home, as_dtype(dtype)), device=home, quant=quant
        )
        if quant is not None:
            require_quantizes(quant, self.shape, self.dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        quant = "" if self.quant is None else f", quant={self.quant}"
        return f"ArraySpec({self.shape}, {self.dtype}, device='{self.device}'{quant})"


@dataclass(frozen=True)
class Status:
    """What `validate` found. It is true if the call is valid; if not, `reason` holds the error's message."""

    ok: bool
    reason: str = ""

    def __bool__(self) -> bool:
        return self.ok


def _stand_in(value: Any) -> Any:
    if not isinstance(value, ArraySpec):
        return value
    array = wrap(value.device, Strided(None, contiguous(value.shape, value.dtype)))
    return array if value.quant is None else with_quant(array, value.quant)


def _spec(value: Any) -> Any:
    if type(value) is Array:
        return ArraySpec(value.shape, value.dtype, value.device)
    if isinstance(value, QuantizedArray):
        return ArraySpec(value.shape, value.dtype, value.device, quant=value.quant)
    if is_foreign_array(value):
        view = host_view(value)
        return ArraySpec(view.shape, view.dtype, CPU)
    return value


def trace(function: Callable[..., Any], args: Any, kwargs: Any) -> tuple[Any, list[Record]]:
    records: list[Record] = []
    with recording_to(records):
        result = function(*map_leaves(_stand_in, args), **map_leaves(_stand_in, kwargs))
    return map_leaves(_spec, result), records


def infer(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Return the `ArraySpec` of ``function(*args, **kwargs)``, or raise what that call would raise.

    `function` is an operator, a layer, or any Python function made of nnops calls. Any array argument may be
    an `ArraySpec`. Nothing is compiled, run or written, so a shape that depends on values is refused.

    Examples
    --------
    >>> x, w = nn.ArraySpec((1, 224, 224, 3), nn.float32), nn.ArraySpec((64, 7, 7, 3), nn.float32)
    >>> nn.infer(nn.conv2d, x, w, stride=2, padding="same")
    ArraySpec((1, 112, 112, 64), float32, device='cpu')
    """
    return trace(function, args, kwargs)[0]


def validate(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Status:
    """Say whether a call is valid, instead of raising. It takes what `infer` takes.

    Examples
    --------
    >>> nn.validate(nn.softmax, nn.ArraySpec((4,), nn.float32), axis=1).reason
    'softmax: axis 1 is out of range for an array of 1 axes'
    """
    try:
        trace(function, args, kwargs)
    except BAD_PROBLEM as error:
        return Status(False, str(error))
    return Status(True)


def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """Say how a call would run: each step's parameters, algorithm, tile and costs. It takes what `infer` takes.

    Examples
    --------
    >>> report = nn.explain(nn.linear, nn.ArraySpec((8, 100), nn.float32), nn.ArraySpec((10, 100), nn.float32))
    >>> report.flops
    16000
    """
    return explanation(trace(function, args, kwargs)[1])
