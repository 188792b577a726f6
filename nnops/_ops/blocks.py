"""`linear` with block-quantized weights."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeGuard

from nnops._api.array import Array, wrap
from nnops._api.operands import mapped
from nnops._base.dtypes import float32, uint8
from nnops._base.errors import DTypeError
from nnops._base.operand import round_up
from nnops._base.tensor import Strided, View, operand_of
from nnops._core.convolution.problem import Convolution
from nnops._core.convolution.rules import linear as linear_rule
from nnops._core.expression import Expr, apply
from nnops._core.map.activations import Activation
from nnops._core.matmul.blocks import MIN_BLOCK, block_product
from nnops._core.quantization import Quantization
from nnops._interop.quantized import QuantizedArray, block_parameters
from nnops._ops.activations import activated
from nnops._ops.padding import pad
from nnops._ops.quantization import dequantize
from nnops._ops.staging import dense
from nnops._runtime.devices import Device
from nnops._runtime.dispatch import assign, check_out, run

_ALIGNMENT = 4  # elements: OpenCL kernels read weights as words, and x as vectors


class BlockWeights(NamedTuple):
    """The operands of a `BlockProduct` but for x, with rows of whole blocks."""

    stored: Array
    scales: Array
    zero_points: Array | int
    bits: int
    block: int


def _aligned(x: Array) -> View:
    tensor = dense(x._device, x._tensor)
    return x.copy()._tensor if type(tensor) is Strided and tensor.offset % _ALIGNMENT else tensor


def _zero_padded(x: Array, depth: int) -> Any:
    """With zeros after each row, up to `depth`."""
    return x if x.shape[-1] == depth else pad(x, [(0, 0)] * (x.ndim - 1) + [(0, depth - x.shape[-1])])


def times_blocks(x: Array, w: BlockWeights) -> Array:
    """``x @ w.T`` in float32. The last block of `w` may overhang `x`."""
    device, x = x._device, _zero_padded(x.astype(float32, copy=False), round_up(x.shape[-1], w.block))
    inputs = [_aligned(x), _aligned(w.stored), dense(device, w.scales._tensor, float32)]
    if isinstance(w.zero_points, int):
        return wrap(device, run(device, block_product, (w.bits, w.block, w.zero_points), inputs))
    inputs.append(dense(device, w.zero_points._tensor))
    return wrap(device, run(device, block_product, (w.bits, w.block, 0), inputs))


def _two_in_a_byte(low: Expr, high: Expr) -> Expr:
    lower = apply("bitwise_and", low.astype(uint8), 15)
    return apply("bitwise_or", lower, apply("left_shift", high.astype(uint8), 4)).astype(low.dtype)


def packed_rows(values: Array, bits: int, block: int) -> Array:
    """A matrix with a byte for each weight, as `BlockWeights` stores it."""
    values = _zero_padded(values, round_up(values.shape[1], block))
    stored = mapped(_two_in_a_byte, values[:, ::2], values[:, 1::2]) if bits == 4 else values
    return wrap(stored._device, _aligned(stored))


def is_blocked(quant: Quantization | None) -> TypeGuard[Quantization]:
    return quant is not None and quant.block is not None


def require_plain_input(x_quant: Quantization | None, out_quant: Quantization | None) -> None:
    if x_quant is not None or out_quant is not None:
        raise DTypeError("block-quantized weights take a float x, and give floats")


class BlockLayer:
    """`linear` with its weights bound. If it `packs`, 4-bit weights are copied two to a byte; else read in place."""

    def __init__(
        self, w: QuantizedArray, bias: Sequence[View], activation: Any, precision: Any, packs: bool
    ) -> None:
        self._w, self._bias, self._options = w, bias, (activation, precision)
        self._device: Device = w.device
        self._latest: tuple[object, Any] = None, None
        self._blocks: BlockWeights | None = None
        quant, block = w.quant, w.quant.block or 1
        if w.ndim == 2 and w.size and quant.axis in (1, -1) and block % MIN_BLOCK == 0:
            bits = 4 if packs and quant.bits == 4 else 8
            self._blocks = BlockWeights(
                packed_rows(w.values, bits, block), *block_parameters(w.device, quant), bits, block
            )

    def __call__(self, x: View, out: View | None = None) -> View:
        device, bias = self._device, self._bias
        dtype = x.dtype if x.dtype.kind == "f" else float32
        if (latest := self._latest)[0] != (key := (x.shape, x.dtype)):
            # The layer on real weights does the checking, and says what the result is.
            real = operand_of(self._w.values._tensor)._replace(dtype=dtype)
            latest = self._latest = (
                key,
                linear_rule([operand_of(x), real, *map(operand_of, bias)], *self._options),
            )
        layer: Convolution = latest[1]
        if out is not None:
            check_out(out, layer.result.shape, layer.result.dtype)
        if self._blocks is None or layer.result.dtype.itemsize > 4:
            weights = dequantize(self._w).astype(dtype, copy=False)._tensor
            return run(device, linear_rule, self._options, [x, weights, *bias], out)
        y = times_blocks(wrap(device, x), self._blocks)
        for terms in bias:
            y = y + wrap(device, terms)
        if isinstance(layer.epilogue.activation, Activation):
            y = activated(y, layer.epilogue.activation)
        result = y.astype(layer.result.dtype, copy=False)._tensor
        return result if out is None else assign(device, out, result)
