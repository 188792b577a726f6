"""Layer objects: an operator with its weights copied, checked and packed once."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from nnops._api.array import Array, ArrayLike, wrap
from nnops._api.creation import asarray
from nnops._api.operands import gather, two_devices
from nnops._core.activations import Activation
from nnops._core.arguments import Ints
from nnops._core.convolution import ConvOptions, convolution, filters, linear, linear_filters
from nnops._core.errors import named
from nnops._core.tensor import Tensor, is_placeholder, operand_of
from nnops._core.window import Padding
from nnops._interop.call import Call
from nnops._ops.convolution import padded_input, pads_with_zeros
from nnops._runtime.devices import Device, DeviceLike
from nnops._runtime.dispatch import BoundWeights, recording, recording_to

PICKLE_FORMAT = 1


class _Layer(ABC):
    _device: Device
    _weights: list[Tensor]
    _keywords: dict[str, Any]
    _bound: BoundWeights
    _padding_options: ConvOptions | None = None  # set if the input has to be padded beforehand

    def _set_up(
        self, weights: Sequence[ArrayLike], device: DeviceLike | None, keywords: dict[str, Any]
    ) -> None:
        weights = [weights[0], *(part for part in weights[1:] if part is not None)]
        # A layer that is made lazily, during `infer`, has to work afterwards.
        are_real = not any(type(part) is Array and is_placeholder(part._tensor) for part in weights)
        with recording_to(None if are_real else recording.get()):
            self._device = gather(weights)[0] if device is None else Device(device)
            self._weights = [asarray(part, device=self._device, copy=True)._tensor for part in weights]
        self._keywords = copy.deepcopy(keywords)
        self._bound = self._bind()

    @abstractmethod
    def _bind(self) -> BoundWeights:
        """Check the weights and keywords."""

    @property
    def device(self) -> Device:
        """Where the weights are, and where the input must be."""
        return self._device

    def to_device(self, device: DeviceLike) -> Self:
        """Return the same layer on `device`. This one stays where it is."""
        if Device(device) is self._device:
            return self
        moved = object.__new__(type(self))
        vars(moved).update(vars(self))
        moved._set_up([wrap(self._device, part) for part in self._weights], device, self._keywords)
        return moved

    def _apply(self, x: ArrayLike, out: ArrayLike) -> ArrayLike:
        device = self._device
        if type(x) is Array and x._device is device and out is None and self._padding_options is None:
            return wrap(device, self._bound(x._tensor))
        call = Call((asarray(x, device=device) if isinstance(x, list | tuple) else x,), out=out)
        if call.device is not device:
            raise two_devices(call.device, device)
        options = self._padding_options
        tensor = call.tensors[0] if options is None else padded_input(call, self._weights, options)
        return call.answer(self._bound(tensor, call.out))

    def __repr__(self) -> str:
        w = self._weights[0]
        keywords = "".join(f", {key}={value!r}" for key, value in self._keywords.items() if value is not None)
        return f"{type(self).__name__}(w={w.dtype}{list(w.shape)}, device='{self._device}'{keywords})"

    def __getstate__(self) -> dict[str, Any]:
        return {
            "format": PICKLE_FORMAT,
            "weights": [np.asarray(wrap(self._device, part)) for part in self._weights],
            "device": self._device,
            "keywords": self._keywords,
            "attributes": {
                name: value for name, value in vars(self).items() if name not in _Layer.__annotations__
            },
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["format"] > PICKLE_FORMAT:
            raise ValueError(f"this layer was pickled in format {state['format']}, by a newer nnops")
        vars(self).update(state["attributes"])
        self._set_up(state["weights"], state["device"], state["keywords"])


class _ConvLayer(_Layer):
    def _bind(self) -> BoundWeights:
        options = ConvOptions(
            **{"depthwise": isinstance(self, DepthwiseConv2d), "groups": 1, **self._keywords}
        )
        filters([operand_of(part) for part in self._weights], options)
        if not pads_with_zeros(options):
            self._padding_options, options = options, options._replace(padding=0)
        return BoundWeights(self._device, convolution, (options, True), self._weights)


class Conv2d(_ConvLayer):
    """`conv2d` with fixed weights, which are copied now and packed once. It takes inputs of any size.

    Parameters
    ----------
    device : Device or str, optional
        By default, that of the weights.

    The other parameters are those of `conv2d`.

    Examples
    --------
    >>> layer = nn.Conv2d(np.ones((16, 3, 3, 3), np.float32), stride=2, padding="same", activation="relu")
    >>> layer(np.ones((32, 32, 3), np.float32)).shape
    (16, 16, 16)
    """

    @named
    def __init__(
        self,
        w: ArrayLike,
        bias: ArrayLike = None,
        *,
        device: DeviceLike | None = None,
        stride: Ints = 1,
        padding: Padding = 0,
        dilation: Ints = 1,
        groups: int = 1,
        layout: str = "NHWC",
        weight_layout: str | None = None,
        padding_mode: str = "zeros",
        activation: str | Activation | None = None,
        algorithm: str = "auto",
        precision: str = "default",
    ) -> None:
        options = (
            stride,
            padding,
            dilation,
            groups,
            layout,
            weight_layout,
            padding_mode,
            activation,
            algorithm,
            precision,
        )
        self._set_up((w, bias), device, dict(zip(ConvOptions._fields[1:], options, strict=True)))

    @named
    def __call__(self, x: ArrayLike, *, out: ArrayLike = None) -> ArrayLike:
        """Convolve `x`, which must be on the layer's device."""
        return self._apply(x, out)


class DepthwiseConv2d(_ConvLayer):
    """`depthwise_conv2d` with fixed weights. See `Conv2d`."""

    @named
    def __init__(
        self,
        w: ArrayLike,
        bias: ArrayLike = None,
        *,
        device: DeviceLike | None = None,
        stride: Ints = 1,
        padding: Padding = 0,
        dilation: Ints = 1,
        layout: str = "NHWC",
        weight_layout: str | None = None,
        padding_mode: str = "zeros",
        activation: str | Activation | None = None,
        algorithm: str = "auto",
        precision: str = "default",
    ) -> None:
        options = (
            stride,
            padding,
            dilation,
            layout,
            weight_layout,
            padding_mode,
            activation,
            algorithm,
            precision,
        )
        names = [name for name in ConvOptions._fields[1:] if name != "groups"]
        self._set_up((w, bias), device, dict(zip(names, options, strict=True)))

    @named
    def __call__(self, x: ArrayLike, *, out: ArrayLike = None) -> ArrayLike:
        """Convolve `x`, which must be on the layer's device."""
        return self._apply(x, out)


class Linear(_Layer):
    """`linear` with fixed weights. See `Conv2d`."""

    @named
    def __init__(
        self,
        w: ArrayLike,
        bias: ArrayLike = None,
        *,
        device: DeviceLike | None = None,
        activation: str | Activation | None = None,
    ) -> None:
        self._set_up((w, bias), device, {"activation": activation})

    def _bind(self) -> BoundWeights:
        activation = self._keywords["activation"]
        linear_filters([operand_of(part) for part in self._weights], activation)
        return BoundWeights(self._device, linear, (activation, 1, True), self._weights)

    @named
    def __call__(self, x: ArrayLike, *, out: ArrayLike = None) -> ArrayLike:
        """Multiply `x`, which must be on the layer's device."""
        return self._apply(x, out)
