"""Convolution and `linear`, as functions."""

from __future__ import annotations

from collections.abc import Sequence

from nnops._api.array import wrap
from nnops._base import arguments
from nnops._base.arguments import Ints
from nnops._base.array_like import ArrayLike
from nnops._base.options import ActivationName, AlgorithmName, Layout, PaddingMode, Precision
from nnops._base.tensor import View
from nnops._core.convolution.problem import Convolution
from nnops._core.convolution.requantization import rule_for
from nnops._core.convolution.rules import ConvOptions, convolution
from nnops._core.convolution.rules import linear as linear_rule
from nnops._core.convolution.transposed import transposed
from nnops._core.map.activations import Activation
from nnops._core.quantization import Quantization
from nnops._core.window import Padding
from nnops._interop.call import Call, SameKind
from nnops._interop.quantized import QuantizedCall, quant_of, values_of, with_quant
from nnops._interop.signatures import weighted_operator
from nnops._ops.blocks import BlockLayer, is_blocked, require_plain_input
from nnops._ops.constant_layers import run_layer
from nnops._ops.padding import extended
from nnops._runtime.dispatch import Rule, find_step
from nnops._runtime.precision import in_force
from nnops._runtime.recording import is_compiling


def pads_with_zeros(options: ConvOptions) -> bool:
    return isinstance(options.padding_mode, str) and options.padding_mode.lower() == "zeros"


def rule_of(options: ConvOptions) -> Rule:
    return transposed if options.kind == "transposed" else convolution


def padded_input(call: Call, rule: Rule, weights: Sequence[View], options: ConvOptions) -> View:
    """Validate a call whose padding isn't zeros, and return a padded copy of its input."""
    x = call.tensors[0]
    problem = find_step(call.device, rule, (options,), (x, *weights), call.out).problem
    assert isinstance(problem, Convolution)
    margins = tuple((axis.before, axis.after) for axis in problem.user_axes)
    if x.ndim > options.axes and arguments.is_channels_last(options.layout):
        margins += ((0, 0),)
    padding = ((0, 0),) * (x.ndim - len(margins)) + margins
    return extended(wrap(call.device, x), padding, options.padding_mode.lower())._tensor


def _call(
    rule: Rule,
    x: ArrayLike,
    w: ArrayLike,
    bias: ArrayLike | None,
    out_quant: Quantization | None,
    out: ArrayLike | None,
) -> tuple[Call, Rule]:
    x_quant, w_quant = quant_of(x), quant_of(w)
    if x_quant is w_quant is out_quant is None:
        return Call((x, w), bias, out=out), rule
    call = QuantizedCall((x, w), bias, out=out, out_quant=out_quant)
    return call, rule_for(rule, x_quant, w_quant, out_quant)


def convolve(
    x: ArrayLike,
    w: ArrayLike,
    bias: ArrayLike | None,
    options: ConvOptions,
    out_quant: Quantization | None,
    out: ArrayLike | None,
) -> SameKind:
    call, rule = _call(rule_of(options), x, w, bias, out_quant, out)
    if (precision := in_force(options.precision)) is not options.precision:
        options = options._replace(precision=precision)
    if pads_with_zeros(options):
        return call.answer(run_layer(call.device, rule, (options,), call.tensors, call.out))
    weights = call.tensors[1:]
    padded = padded_input(call, rule, weights, options)
    return call.finish(rule, (options._replace(padding=0),), (padded, *weights))


@weighted_operator
def conv2d(
    x: ArrayLike,
    w: ArrayLike,
    bias: ArrayLike | None = None,
    *,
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
    out: ArrayLike | None = None,
) -> SameKind:
    """Cross-correlate images with filters, add a bias and apply an activation, in one kernel.

    Each call packs the weights anew. To use them many times, make a `Conv2d`.

    Parameters
    ----------
    x : array_like
        ``(..., H, W, C)`` or ``(..., C, H, W)``, with any number of batch axes; or a 2-D image.
    w : array_like
        ``(O, kh, kw, C / groups)`` with NHWC, and ``(O, C / groups, kh, kw)`` with NCHW; or a 2-D kernel.
        For PyTorch's weights, pass ``weight_layout="OIHW"``. Without it, ``(O, 3, 3, 3)`` weights are taken for
        OHWI, which gives a wrong result and no error.
    bias : array_like, optional
        Of shape ``(O,)``. It is cast to the result's dtype.
    stride, dilation : int or (int, int)
        Height first.
    padding : int, (int, int), ((top, bottom), (left, right)) or str
        ``"valid"`` is no padding. ``"same"`` gives ``ceil(size / stride)`` outputs; if the padding is odd, its extra
        pixel goes at the end, or with ``"same_lower"`` at the start. ``"causal"`` pads only the start.
    groups : int
        Splits the channels and the filters into this many independent groups.
    layout : {"NHWC", "NCHW"}
        The order of the axes of `x` and of the result.
    weight_layout : str, optional
        Any order of the letters ``OHWI``.
    padding_mode : {"zeros", "reflect", "symmetric", "edge", "wrap"}
        As in `numpy.pad`.
    activation : str or Activation, optional
        Applied after the bias.
    algorithm : {"auto", "indirect", "gemm", "direct", "winograd"}
        One that doesn't apply raises `UnsupportedError`. ``"indirect"`` always applies.
    precision : {"default", "strict", "fast"}
        How much accuracy an algorithm may trade for speed. ``"strict"`` allows only ordinary dot products.
    out_quant : Quantization, optional
        The result's quantization, for quantized `x` and `w`. Without it their result is float32. An integer bias
        has the scale of `x` times that of `w`. A float bias and the activation's bounds are in real units, and with
        `out_quant` the activation must be a clamp: relu, relu6 or clip.
    out : array, optional
        Receives the result, whose shape and dtype it must have. It may overlap an input.

    Returns
    -------
    array
        Of the same kind as `x`. Floats promote as in NumPy. Two 8-bit or boolean operands give int32, and other
        integers int64, exactly.

    Examples
    --------
    >>> image = np.arange(1.0, 10.0).reshape(3, 3)
    >>> nn.conv2d(image, np.ones((2, 2)))
    array([[12., 16.],
           [24., 28.]])
    """
    options = ConvOptions(
        "dense", 2, stride, padding, dilation, groups, layout, weight_layout, padding_mode, activation, algorithm,
        precision,
    )  # fmt: skip
    return convolve(x, w, bias, options, out_quant, out)


@weighted_operator
def conv1d(
    x: ArrayLike,
    w: ArrayLike,
    bias: ArrayLike | None = None,
    *,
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
    out: ArrayLike | None = None,
) -> SameKind:
    """Cross-correlate sequences with filters: `conv2d` along one axis.

    Parameters
    ----------
    x : array_like
        ``(..., W, C)`` or, with channels first, ``(..., C, W)``; or a 1-D signal.
    w : array_like
        ``(O, k, C / groups)`` or, with channels first, ``(O, C / groups, k)``; or a 1-D kernel.
    padding : int, (before, after) or str
        The names are those of `conv2d`. With ``"causal"``, no output depends on a later input.
    weight_layout : str, optional
        Any order of the letters ``OWI``.

    The other parameters are those of `conv2d`.

    Examples
    --------
    >>> nn.conv1d(np.array([1.0, 2.0, 3.0]), np.array([10.0, 1.0]), padding="causal")
    array([ 1., 12., 23.])
    """
    options = ConvOptions(
        "dense", 1, stride, padding, dilation, groups, layout, weight_layout, padding_mode, activation, algorithm,
        precision,
    )  # fmt: skip
    return convolve(x, w, bias, options, out_quant, out)


@weighted_operator
def conv3d(
    x: ArrayLike,
    w: ArrayLike,
    bias: ArrayLike | None = None,
    *,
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
    out: ArrayLike | None = None,
) -> SameKind:
    """Cross-correlate volumes with filters: `conv2d` along three axes, of which depth comes first.

    Parameters
    ----------
    x : array_like
        ``(..., D, H, W, C)`` or, with channels first, ``(..., C, D, H, W)``; or a 3-D volume.
    w : array_like
        ``(O, kd, kh, kw, C / groups)`` or, with channels first, ``(O, C / groups, kd, kh, kw)``; or a 3-D kernel.
    weight_layout : str, optional
        Any order of the letters ``ODHWI``.

    The other parameters are those of `conv2d`.

    Examples
    --------
    >>> nn.conv3d(np.ones((4, 8, 8, 3)), np.ones((16, 3, 3, 3, 3)), stride=(1, 2, 2), padding="same").shape
    (4, 4, 4, 16)
    """
    options = ConvOptions(
        "dense", 3, stride, padding, dilation, groups, layout, weight_layout, padding_mode, activation, algorithm,
        precision,
    )  # fmt: skip
    return convolve(x, w, bias, options, out_quant, out)


@weighted_operator
def depthwise_conv2d(
    x: ArrayLike,
    w: ArrayLike,
    bias: ArrayLike | None = None,
    *,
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
    out: ArrayLike | None = None,
) -> SameKind:
    """Cross-correlate each channel with its own M filters. Output channel ``o`` reads input channel ``o // M``.

    Parameters
    ----------
    w : array_like
        ``(1, kh, kw, C * M)`` or ``(kh, kw, C * M)``, in both layouts. For PyTorch's ``(C * M, 1, kh, kw)``,
        pass ``weight_layout="OIHW"``.

    The other parameters are those of `conv2d`.

    Examples
    --------
    >>> nn.depthwise_conv2d(np.ones((8, 8, 3)), np.ones((3, 3, 6)), padding="same").shape
    (8, 8, 6)
    """
    options = ConvOptions(
        "depthwise", 2, stride, padding, dilation, 1, layout, weight_layout, padding_mode, activation, algorithm,
        precision,
    )  # fmt: skip
    return convolve(x, w, bias, options, out_quant, out)


@weighted_operator
def linear(
    x: ArrayLike,
    w: ArrayLike,
    bias: ArrayLike | None = None,
    *,
    activation: ActivationName | Activation | None = None,
    precision: Precision = "default",
    out_quant: Quantization | None = None,
    out: ArrayLike | None = None,
) -> SameKind:
    """Return ``activation(x @ w.T + bias)``, for `x` of shape ``(..., in)`` and `w` of shape ``(out, in)``.

    Dtypes follow `conv2d`.

    Parameters
    ----------
    x : array_like
        The input.
    w : array_like
        The weights. If they are quantized in blocks, `x` is plain, and the result has its float dtype.
    bias : array_like, optional
        Of shape ``(out,)``.
    activation : str or Activation, optional
        Applied after the bias.
    precision : {"default", "strict", "fast"}
        As for `conv2d`.
    out_quant : Quantization, optional
        As for `conv2d`.
    out : array, optional
        Receives the result.

    Examples
    --------
    >>> nn.linear(np.array([1.0, 2.0]), np.array([[3.0, 4.0], [1.0, -1.0]]), activation="relu")
    array([11.,  0.])
    """
    if is_blocked(quant := quant_of(w)):
        require_plain_input(quant_of(x), out_quant)
        call = Call((x, values_of(w)), bias, out=out)
        weights, terms = with_quant(wrap(call.device, call.tensors[1]), quant), call.tensors[2:]
        layer = BlockLayer(weights, terms, activation, in_force(precision), packs=is_compiling())
        return call.answer(layer(call.tensors[0], call.out))
    call, rule = _call(linear_rule, x, w, bias, out_quant, out)
    options = activation, in_force(precision)
    return call.answer(run_layer(call.device, rule, options, call.tensors, call.out))
