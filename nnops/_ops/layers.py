"""Layer objects: an operator with its weights copied, checked and packed once."""

# mypy: disable-error-code=overload-overlap

from __future__ import annotations

import copy
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, Self, overload

import numpy as np

from nnops._api.array import Array, wrap
from nnops._api.creation import asarray
from nnops._api.operands import device_of
from nnops._base.arguments import Ints
from nnops._base.array_like import ArrayLike, PlainData
from nnops._base.errors import named, require_known_format
from nnops._base.operand import Operand
from nnops._base.options import ActivationName, AlgorithmName, Layout, PaddingMode, Precision
from nnops._base.tensor import HostArray, View, is_placeholder, operand_of
from nnops._core.convolution.requantization import require_fusable, rule_for
from nnops._core.convolution.rules import ConvOptions, Filters, filters, linear, linear_filters
from nnops._core.map.activations import Activation
from nnops._core.quantization import Quantization
from nnops._core.window import Padding
from nnops._interop.call import Call, SameKind
from nnops._interop.lazy import call_lazily, is_lazy
from nnops._interop.quantized import QuantizedArray, QuantizedCall, quant_of, values_of, with_quant
from nnops._interop.signatures import Foreign, Wrapper
from nnops._ops.blocks import BlockLayer, is_blocked, require_plain_input
from nnops._ops.convolution import padded_input, pads_with_zeros, rule_of
from nnops._runtime.devices import Device, DeviceLike
from nnops._runtime.dispatch import BoundWeights, Rule
from nnops._runtime.recording import recording, recording_to, resolved

PICKLE_FORMAT = 1
_MAX_BOUND = 4


class _Layer(ABC):
    _device: Device
    _weights: list[View]
    _quant: Quantization | None  # of the weights
    _keywords: dict[str, Any]
    _rule: Rule
    _options: tuple[Any, ...]
    # The packed weights for each quantization of the input, since the packing depends on it.
    _bound: dict[Quantization | None, BoundWeights | BlockLayer]
    # The fast path, for an input that needs no quantization or padding.
    _direct: BoundWeights | BlockLayer | None
    _padding_options: ConvOptions | None = None  # set if the input has to be padded beforehand

    def _create(
        self, w: ArrayLike, bias: ArrayLike | None, device: DeviceLike | None, **keywords: Any
    ) -> None:
        self._set_up((w, bias), device, keywords)

    def _set_up(self, weights: Sequence[Any], device: DeviceLike | None, keywords: dict[str, Any]) -> None:
        self._quant = quant_of(weights[0])
        weights = [values_of(weights[0]), *(part for part in weights[1:] if part is not None)]
        # A layer that is created during a trace must work after it too, so take real values, not placeholders.
        weights = [
            wrap(part._device, resolved(part._tensor)) if type(part) is Array else part for part in weights
        ]
        are_real = not any(type(part) is Array and is_placeholder(part._tensor) for part in weights)
        with recording_to(None if are_real else recording.get()):
            self._device = device_of(weights) if device is None else Device(device)
            self._weights = [asarray(part, device=self._device, copy=True)._tensor for part in weights]
        self._keywords, self._bound = copy.deepcopy(keywords), {}
        layer = self._check([operand_of(part) for part in self._weights])
        require_fusable(layer.activation, keywords.get("out_quant"))
        plain = self._bind(None) if self._quant is None or is_blocked(self._quant) else None
        self._direct = plain if self._padding_options is None else None

    @abstractmethod
    def _check(self, weights: Sequence[Operand]) -> Filters:
        """Check the weights and keywords, and set the rule and its options."""

    def _rule_for(self, x_quant: Quantization | None) -> Rule:
        return rule_for(self._rule, x_quant, self._quant, self._keywords.get("out_quant"))

    def _bind(self, x_quant: Quantization | None) -> BoundWeights | BlockLayer:
        bound = BoundWeights(self._device, self._rule_for(x_quant), self._options, self._weights)
        self._bound = dict([*self._bound.items(), (x_quant, bound)][-_MAX_BOUND:])
        return bound

    def _arrays(self) -> list[Array | QuantizedArray]:
        w, *bias = (wrap(self._device, part) for part in self._weights)
        return [w if self._quant is None else with_quant(w, self._quant), *bias]

    @property
    def device(self) -> Device:
        """Where the weights are, and where the layer runs."""
        return self._device

    def to_device(self, device: DeviceLike) -> Self:
        """Return the same layer on `device`. This one stays where it is."""
        return self if Device(device) is self._device else self._variant(device)

    def _variant(self, device: DeviceLike | None = None, **keywords: Any) -> Self:
        variant = object.__new__(type(self))
        vars(variant).update(vars(self), _padding_options=None)
        variant._set_up(self._arrays(), device, self._keywords | keywords)
        return variant

    # The overloads are those of `signatures.Operator`. A quantized result depends on the layer's `out_quant`.
    @overload
    def __call__(self, x: QuantizedArray, *, out: ArrayLike | None = None) -> Any: ...
    @overload
    def __call__(self, x: HostArray, *, out: ArrayLike | None = None) -> HostArray: ...
    @overload
    def __call__(self, x: Wrapper, *, out: ArrayLike | None = None) -> Any: ...
    @overload
    def __call__(self, x: Array | PlainData, *, out: ArrayLike | None = None) -> Array: ...
    @overload
    def __call__(self, x: Foreign, *, out: ArrayLike | None = None) -> Foreign: ...
    @overload
    def __call__(self, x: ArrayLike, *, out: ArrayLike | None = None) -> HostArray: ...
    @named
    def __call__(self, x: ArrayLike, *, out: ArrayLike | None = None) -> SameKind:
        """Apply the layer to `x`. An `Array` must be on the layer's device, and anything else is moved there."""
        device = self._device
        if type(x) is Array and x._device is device and out is None and self._direct is not None:
            return wrap(device, self._direct(x._tensor))
        if (
            type(x) is QuantizedArray
            and x._values._device is device
            and out is None
            and not self._padding_options
        ):
            out_quant = self._keywords.get("out_quant")
            if bound := self._bound.get(x._quant):  # an earlier call has checked this quantization
                y = wrap(device, bound(x._values._tensor))
                return y if out_quant is None else with_quant(y, out_quant)
        if type(x) is not np.ndarray and out is None and is_lazy(x):
            return call_lazily(x, _Layer.__call__, (self, x), {})
        quant, options = quant_of(x), self._padding_options
        bound = self._bound.get(quant) or self._bind(quant)
        if quant is None:
            call = Call((x,), out=out, device=device)
        else:
            call = QuantizedCall((x,), out=out, out_quant=self._keywords.get("out_quant"), device=device)
        tensor = call.tensors[0]
        if options is not None:
            tensor = padded_input(call, self._rule_for(quant), self._weights, options)
        return call.answer(bound(tensor, call.out))

    def __repr__(self) -> str:
        w = self._weights[0]
        keywords = "".join(f", {key}={value!r}" for key, value in self._keywords.items() if value is not None)
        return f"{type(self).__name__}(w={w.dtype}{list(w.shape)}, device='{self._device}'{keywords})"

    def __getstate__(self) -> dict[str, Any]:
        return {
            "format": PICKLE_FORMAT,
            "weights": [
                part.to_device("cpu") if quant_of(part) else np.asarray(part) for part in self._arrays()
            ],
            "device": self._device,
            "keywords": self._keywords,
            "attributes": {
                name: value for name, value in vars(self).items() if name not in _Layer.__annotations__
            },
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        require_known_format("layer", state, PICKLE_FORMAT)
        vars(self).update(state["attributes"])
        self._set_up(state["weights"], state["device"], state["keywords"])


class _ConvLayer(_Layer):
    _kind: ClassVar[str]
    _axes: ClassVar[int]

    def _check(self, weights: Sequence[Operand]) -> Filters:
        keywords = {key: value for key, value in self._keywords.items() if key != "out_quant"}
        options = ConvOptions(self._kind, self._axes, **{"groups": 1, **keywords})
        layer = filters(weights, options, self._quant)
        if not pads_with_zeros(options):
            self._padding_options, options = options, options._replace(padding=0)
        self._rule, self._options = rule_of(options), (options, True)
        return layer


class _DenseLayer(_ConvLayer):
    _kind = "dense"

    @named
    def __init__(
        self,
        w: ArrayLike,
        bias: ArrayLike | None = None,
        *,
        device: DeviceLike | None = None,
        stride: Ints = 1,
        padding: Padding = 0,
        dilation: Ints = 1,
        groups: int = 1,
        layout: Layout = "NHWC",
        weight_layout: str | None = None,
        padding_mode: PaddingMode = "zeros",
        activation: ActivationName | Activation | None = None,
        algorithm: AlgorithmName = "auto",
        precision: Precision = "default",
        out_quant: Quantization | None = None,
    ) -> None:
        _Layer._create(**locals())


class _TransposedLayer(_ConvLayer):
    _kind = "transposed"

    @named
    def __init__(
        self,
        w: ArrayLike,
        bias: ArrayLike | None = None,
        *,
        device: DeviceLike | None = None,
        stride: Ints = 1,
        padding: Padding = 0,
        output_padding: Ints = 0,
        dilation: Ints = 1,
        groups: int = 1,
        layout: Layout = "NHWC",
        weight_layout: str | None = None,
        padding_mode: PaddingMode = "zeros",
        activation: ActivationName | Activation | None = None,
        algorithm: AlgorithmName = "auto",
        precision: Precision = "default",
        out_quant: Quantization | None = None,
    ) -> None:
        _Layer._create(**locals())


class Conv2d(_DenseLayer):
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

    _axes = 2


class Conv1d(_DenseLayer):
    """`conv1d` with fixed weights. See `Conv2d`."""

    _axes = 1


class Conv3d(_DenseLayer):
    """`conv3d` with fixed weights. See `Conv2d`."""

    _axes = 3


class ConvTranspose1d(_TransposedLayer):
    """`conv_transpose1d` with fixed weights. See `Conv2d`."""

    _axes = 1


class ConvTranspose2d(_TransposedLayer):
    """`conv_transpose2d` with fixed weights. See `Conv2d`."""

    _axes = 2


class ConvTranspose3d(_TransposedLayer):
    """`conv_transpose3d` with fixed weights. See `Conv2d`."""

    _axes = 3


class DepthwiseConv2d(_ConvLayer):
    """`depthwise_conv2d` with fixed weights. See `Conv2d`."""

    _kind, _axes = "depthwise", 2

    @named
    def __init__(
        self,
        w: ArrayLike,
        bias: ArrayLike | None = None,
        *,
        device: DeviceLike | None = None,
        stride: Ints = 1,
        padding: Padding = 0,
        dilation: Ints = 1,
        layout: Layout = "NHWC",
        weight_layout: str | None = None,
        padding_mode: PaddingMode = "zeros",
        activation: ActivationName | Activation | None = None,
        algorithm: AlgorithmName = "auto",
        precision: Precision = "default",
        out_quant: Quantization | None = None,
    ) -> None:
        _Layer._create(**locals())


class Linear(_Layer):
    """`linear` with fixed weights. See `Conv2d`."""

    @named
    def __init__(
        self,
        w: ArrayLike,
        bias: ArrayLike | None = None,
        *,
        device: DeviceLike | None = None,
        activation: ActivationName | Activation | None = None,
        precision: Precision = "default",
        out_quant: Quantization | None = None,
    ) -> None:
        _Layer._create(**locals())

    def _check(self, weights: Sequence[Operand]) -> Filters:
        options = self._keywords["activation"], self._keywords.get("precision", "default")
        self._rule, self._options = linear, (*options, 1, True)
        return linear_filters(weights, *options, None if is_blocked(self._quant) else self._quant)

    def _bind(self, x_quant: Quantization | None) -> BoundWeights | BlockLayer:
        if not is_blocked(self._quant):
            return super()._bind(x_quant)
        require_plain_input(x_quant, self._keywords.get("out_quant"))
        w = with_quant(wrap(self._device, self._weights[0]), self._quant)
        activation, precision, *_ = self._options
        with recording_to(recording.get() if is_placeholder(self._weights[0]) else None):
            self._bound[None] = BlockLayer(w, self._weights[1:], activation, precision, packs=True)
        return self._bound[None]
