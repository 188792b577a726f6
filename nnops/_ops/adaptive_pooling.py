"""Pooling whose windows follow from the size of the input."""

from __future__ import annotations

from nnops._base.arguments import Ints
from nnops._base.array_like import ArrayLike
from nnops._base.options import Layout
from nnops._core.quantization import Quantization
from nnops._core.resample.pooling import adaptive_pooling, global_pooling
from nnops._interop.call import SameKind
from nnops._interop.signatures import operator
from nnops._ops.pooling import l2_kind, pool


@operator
def global_avg_pool(
    x: ArrayLike,
    *,
    keepdims: bool = False,
    layout: Layout = "NHWC",
    out_quant: Quantization | None = None,
    out: ArrayLike | None = None,
) -> SameKind:
    """Average each channel of each image, giving ``(N, C)``.

    Parameters
    ----------
    x : array_like or QuantizedArray
        ``(N, ..., C)`` or ``(N, C, ...)``, with one to three spatial axes.
    keepdims : bool
        Whether the spatial axes stay, with size 1.

    The other parameters are those of `avg_pool2d`.

    Examples
    --------
    >>> nn.global_avg_pool(np.array([[[3.0], [4.0]]]))
    array([[3.5]])
    """
    return pool(x, global_pooling, "mean", (keepdims, layout), out_quant, out)


@operator
def global_max_pool(
    x: ArrayLike,
    *,
    keepdims: bool = False,
    layout: Layout = "NHWC",
    out_quant: Quantization | None = None,
    out: ArrayLike | None = None,
) -> SameKind:
    """`max_pool2d` over each whole image. The parameters are those of `global_avg_pool`.

    Examples
    --------
    >>> nn.global_max_pool(np.array([[[3.0], [4.0]]]))
    array([[4.]])
    """
    return pool(x, global_pooling, "max", (keepdims, layout), out_quant, out)


@operator
def global_l2_pool(
    x: ArrayLike,
    *,
    average: bool = False,
    keepdims: bool = False,
    layout: Layout = "NHWC",
    out_quant: Quantization | None = None,
    out: ArrayLike | None = None,
) -> SameKind:
    """`l2_pool2d` over each whole image. The parameters are those of `global_avg_pool`.

    Examples
    --------
    >>> nn.global_l2_pool(np.array([[[3.0], [4.0]]]))
    array([[5.]])
    """
    return pool(x, global_pooling, l2_kind(average), (keepdims, layout), out_quant, out)


@operator
def adaptive_avg_pool2d(
    x: ArrayLike,
    size: Ints,
    *,
    layout: Layout = "NHWC",
    out_quant: Quantization | None = None,
    out: ArrayLike | None = None,
) -> SameKind:
    """Average over windows that are chosen to give a result of the given size.

    Along an axis of ``n`` inputs, output ``i`` covers ``floor(i * n / size)`` up to ``ceil((i + 1) * n / size)``.

    Parameters
    ----------
    size : int or (int, int)
        The result's spatial size, height first.

    The other parameters are those of `avg_pool2d`.

    Examples
    --------
    >>> nn.adaptive_avg_pool2d(np.array([[0.0, 3.0, 4.0]]), (1, 2))
    array([[1.5, 3.5]])
    """
    return pool(x, adaptive_pooling, "mean", (2, size, layout), out_quant, out)


@operator
def adaptive_avg_pool1d(
    x: ArrayLike,
    size: Ints,
    *,
    layout: Layout = "NHWC",
    out_quant: Quantization | None = None,
    out: ArrayLike | None = None,
) -> SameKind:
    """`avg_pool1d` over the windows of `adaptive_avg_pool2d`.

    Examples
    --------
    >>> nn.adaptive_avg_pool1d(np.array([0.0, 3.0, 4.0]), 2)
    array([1.5, 3.5])
    """
    return pool(x, adaptive_pooling, "mean", (1, size, layout), out_quant, out)


@operator
def adaptive_avg_pool3d(
    x: ArrayLike,
    size: Ints,
    *,
    layout: Layout = "NHWC",
    out_quant: Quantization | None = None,
    out: ArrayLike | None = None,
) -> SameKind:
    """`avg_pool3d` over the windows of `adaptive_avg_pool2d`.

    Examples
    --------
    >>> nn.adaptive_avg_pool3d(np.array([[[0.0, 3.0, 4.0]]]), (1, 1, 2))
    array([[[1.5, 3.5]]])
    """
    return pool(x, adaptive_pooling, "mean", (3, size, layout), out_quant, out)


@operator
def adaptive_max_pool2d(
    x: ArrayLike,
    size: Ints,
    *,
    layout: Layout = "NHWC",
    out_quant: Quantization | None = None,
    out: ArrayLike | None = None,
) -> SameKind:
    """`max_pool2d` over the windows of `adaptive_avg_pool2d`.

    Examples
    --------
    >>> nn.adaptive_max_pool2d(np.array([[0.0, 3.0, 4.0]]), (1, 2))
    array([[3., 4.]])
    """
    return pool(x, adaptive_pooling, "max", (2, size, layout), out_quant, out)


@operator
def adaptive_max_pool1d(
    x: ArrayLike,
    size: Ints,
    *,
    layout: Layout = "NHWC",
    out_quant: Quantization | None = None,
    out: ArrayLike | None = None,
) -> SameKind:
    """`max_pool1d` over the windows of `adaptive_avg_pool2d`.

    Examples
    --------
    >>> nn.adaptive_max_pool1d(np.array([0.0, 3.0, 4.0]), 2)
    array([3., 4.])
    """
    return pool(x, adaptive_pooling, "max", (1, size, layout), out_quant, out)


@operator
def adaptive_max_pool3d(
    x: ArrayLike,
    size: Ints,
    *,
    layout: Layout = "NHWC",
    out_quant: Quantization | None = None,
    out: ArrayLike | None = None,
) -> SameKind:
    """`max_pool3d` over the windows of `adaptive_avg_pool2d`.

    Examples
    --------
    >>> nn.adaptive_max_pool3d(np.array([[[0.0, 3.0, 4.0]]]), (1, 1, 2))
    array([[[3., 4.]]])
    """
    return pool(x, adaptive_pooling, "max", (3, size, layout), out_quant, out)


@operator
def adaptive_l2_pool2d(
    x: ArrayLike,
    size: Ints,
    *,
    average: bool = False,
    layout: Layout = "NHWC",
    out_quant: Quantization | None = None,
    out: ArrayLike | None = None,
) -> SameKind:
    """`l2_pool2d` over the windows of `adaptive_avg_pool2d`.

    Examples
    --------
    >>> nn.adaptive_l2_pool2d(np.array([[0.0, 3.0, 4.0]]), (1, 2))
    array([[3., 5.]])
    """
    return pool(x, adaptive_pooling, l2_kind(average), (2, size, layout), out_quant, out)


@operator
def adaptive_l2_pool1d(
    x: ArrayLike,
    size: Ints,
    *,
    average: bool = False,
    layout: Layout = "NHWC",
    out_quant: Quantization | None = None,
    out: ArrayLike | None = None,
) -> SameKind:
    """`l2_pool1d` over the windows of `adaptive_avg_pool2d`.

    Examples
    --------
    >>> nn.adaptive_l2_pool1d(np.array([0.0, 3.0, 4.0]), 2)
    array([3., 5.])
    """
    return pool(x, adaptive_pooling, l2_kind(average), (1, size, layout), out_quant, out)


@operator
def adaptive_l2_pool3d(
    x: ArrayLike,
    size: Ints,
    *,
    average: bool = False,
    layout: Layout = "NHWC",
    out_quant: Quantization | None = None,
    out: ArrayLike | None = None,
) -> SameKind:
    """`l2_pool3d` over the windows of `adaptive_avg_pool2d`.

    Examples
    --------
    >>> nn.adaptive_l2_pool3d(np.array([[[0.0, 3.0, 4.0]]]), (1, 1, 2))
    array([[[3., 5.]]])
    """
    return pool(x, adaptive_pooling, l2_kind(average), (3, size, layout), out_quant, out)
