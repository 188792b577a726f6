"""Transposed convolution, as functions."""

from __future__ import annotations

from nnops._base.arguments import Ints
from nnops._base.array_like import ArrayLike
from nnops._base.options import ActivationName, AlgorithmName, Layout, PaddingMode, Precision
from nnops._core.convolution.rules import ConvOptions
from nnops._core.map.activations import Activation
from nnops._core.quantization import Quantization
from nnops._core.window import Padding
from nnops._interop.call import SameKind
from nnops._interop.signatures import weighted_operator
from nnops._ops.convolution import convolve


@weighted_operator
def conv_transpose2d(
    x: ArrayLike,
    w: ArrayLike,
    bias: ArrayLike | None = None,
    *,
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
    out: ArrayLike | None = None,
) -> SameKind:
    """Upsample by transposed convolution: each input pixel adds the kernel times its value, `stride` pixels apart.

    On each axis, ``out = (in - 1) * stride + dilation * (k - 1) + 1 + output_padding - before - after``.

    Parameters
    ----------
    w : array_like
        ``(O, kh, kw, C / groups)`` with NHWC, as in TFLite, and PyTorch's ``(C, O / groups, kh, kw)`` with NCHW.
    padding : int, (int, int), ((top, bottom), (left, right)) or str
        What is cut from the result. ``"same"`` leaves ``in * stride`` outputs; if the cut is odd, the end loses one
        more, or with ``"same_lower"`` the start. ``"causal"`` cuts only the end.
    output_padding : int or (int, int)
        More outputs at the end of each axis. It must be below the stride or the dilation.
    weight_layout : str, optional
        Any order of the letters ``OHWI``. Whichever of ``O`` and ``I`` comes first holds all the groups.
    padding_mode : {"zeros"}
        Only ``"zeros"`` is supported.

    The other parameters are those of `conv2d`.

    Examples
    --------
    >>> nn.conv_transpose2d(np.array([[1.0, 2.0]]), np.ones((2, 2)), stride=2)
    array([[1., 1., 2., 2.],
           [1., 1., 2., 2.]])
    """
    options = ConvOptions(
        "transposed", 2, stride, padding, dilation, groups, layout, weight_layout, padding_mode, activation, algorithm,
        precision, output_padding,
    )  # fmt: skip
    return convolve(x, w, bias, options, out_quant, out)


@weighted_operator
def conv_transpose1d(
    x: ArrayLike,
    w: ArrayLike,
    bias: ArrayLike | None = None,
    *,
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
    out: ArrayLike | None = None,
) -> SameKind:
    """`conv_transpose2d` along one axis.

    Parameters
    ----------
    w : array_like
        ``(O, k, C / groups)`` or, with channels first, ``(C, O / groups, k)``.

    The other parameters are those of `conv_transpose2d`.

    Examples
    --------
    >>> nn.conv_transpose1d(np.array([1.0, 10.0]), np.array([1.0, 2.0, 3.0]), stride=2)
    array([ 1.,  2., 13., 20., 30.])
    """
    options = ConvOptions(
        "transposed", 1, stride, padding, dilation, groups, layout, weight_layout, padding_mode, activation, algorithm,
        precision, output_padding,
    )  # fmt: skip
    return convolve(x, w, bias, options, out_quant, out)


@weighted_operator
def conv_transpose3d(
    x: ArrayLike,
    w: ArrayLike,
    bias: ArrayLike | None = None,
    *,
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
    out: ArrayLike | None = None,
) -> SameKind:
    """`conv_transpose2d` along three axes, of which depth comes first.

    Parameters
    ----------
    w : array_like
        ``(O, kd, kh, kw, C / groups)`` or, with channels first, ``(C, O / groups, kd, kh, kw)``.

    The other parameters are those of `conv_transpose2d`.

    Examples
    --------
    >>> nn.conv_transpose3d(np.ones((2, 3, 4, 8)), np.ones((5, 3, 3, 3, 8)), stride=2, padding="same").shape
    (4, 6, 8, 5)
    """
    options = ConvOptions(
        "transposed", 3, stride, padding, dilation, groups, layout, weight_layout, padding_mode, activation, algorithm,
        precision, output_padding,
    )  # fmt: skip
    return convolve(x, w, bias, options, out_quant, out)
