"""Activations, as functions. Each takes `out`, and keeps NaN. All but relu and relu6 turn integers into floats."""

from __future__ import annotations

from typing import cast

from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import widened
from nnops._base.options import ActivationName, Layout
from nnops._core.map.activations import Activation, activation_map, prelu_map
from nnops._interop.call import Call, SameKind
from nnops._interop.signatures import operator
from nnops._ops.staging import float_dtype


def _activate(name: ActivationName, x: ArrayLike, out: ArrayLike | None, **parameters: float) -> SameKind:
    call = Call((x,), out=out)
    if parameters:
        number = widened(float_dtype(call)).type
        call.tensors += map(number, Activation(name, **parameters).parameters.values())
    return call.finish(activation_map, (name,))


def activated(x: ArrayLike, activation: Activation) -> SameKind:
    return _activate(cast(ActivationName, activation.name), x, None, **activation.parameters)


@operator
def relu(x: ArrayLike, *, out: ArrayLike | None = None) -> SameKind:
    """Return ``max(x, 0)``.

    Parameters
    ----------
    x : array_like
        The input.
    out : array, optional
        Receives the result.

    Examples
    --------
    >>> nn.relu(np.array([-1.0, 2.0]))
    array([0., 2.])
    """
    return _activate("relu", x, out)


@operator
def relu6(x: ArrayLike, *, out: ArrayLike | None = None) -> SameKind:
    """Return ``min(max(x, 0), 6)``.

    Parameters
    ----------
    x : array_like
        The input.
    out : array, optional
        Receives the result.

    Examples
    --------
    >>> nn.relu6(np.array([-1.0, 2.0, 7.0]))
    array([0., 2., 6.])
    """
    return _activate("relu6", x, out)


@operator
def leaky_relu(x: ArrayLike, alpha: float = 0.01, *, out: ArrayLike | None = None) -> SameKind:
    """Return ``where(x < 0, alpha * x, x)``.

    Parameters
    ----------
    x : array_like
        The input.
    alpha : float
        The factor for negative inputs.
    out : array, optional
        Receives the result.

    Examples
    --------
    >>> nn.leaky_relu(np.array([-1.0, 2.0]), 0.25)
    array([-0.25,  2.  ])
    """
    return _activate("leaky_relu", x, out, alpha=alpha)


@operator
def prelu(
    x: ArrayLike, alpha: ArrayLike, *, layout: Layout = "NHWC", out: ArrayLike | None = None
) -> SameKind:
    """Return ``where(x < 0, alpha * x, x)``, for an array of factors.

    Parameters
    ----------
    x : array_like
        Its channels are the last axis (NHWC), or axis 1 (NCHW).
    alpha : array_like
        A vector holds one factor, or one per channel. Any other shape broadcasts to that of `x`.
    out : array, optional
        Receives the result.

    Examples
    --------
    >>> nn.prelu(np.array([[-4.0, -4.0], [1.0, 1.0]]), [0.5, 0.25])
    array([[-2., -1.],
           [ 1.,  1.]])
    """
    call = Call((x, alpha), out=out)
    return call.finish(prelu_map, (float_dtype(call), layout))


@operator
def elu(x: ArrayLike, alpha: float = 1.0, *, out: ArrayLike | None = None) -> SameKind:
    """Return ``where(x < 0, alpha * (exp(x) - 1), x)``.

    Parameters
    ----------
    x : array_like
        The input.
    alpha : float
        The factor for negative inputs.
    out : array, optional
        Receives the result.

    Examples
    --------
    >>> nn.elu(np.array([-np.inf, 2.0]))
    array([-1.,  2.])
    """
    return _activate("elu", x, out, alpha=alpha)


@operator
def gelu(x: ArrayLike, *, out: ArrayLike | None = None) -> SameKind:
    """Return ``x * (1 + erf(x / sqrt(2))) / 2``.

    Parameters
    ----------
    x : array_like
        The input.
    out : array, optional
        Receives the result.

    Examples
    --------
    >>> nn.gelu(np.array([0.0, 10.0]))
    array([ 0., 10.])
    """
    return _activate("gelu", x, out)


@operator
def silu(x: ArrayLike, *, out: ArrayLike | None = None) -> SameKind:
    """Return ``x * sigmoid(x)``.

    Parameters
    ----------
    x : array_like
        The input.
    out : array, optional
        Receives the result.

    Examples
    --------
    >>> nn.silu(np.array([0.0, 50.0]))
    array([ 0., 50.])
    """
    return _activate("silu", x, out)


@operator
def sigmoid(x: ArrayLike, *, out: ArrayLike | None = None) -> SameKind:
    """Return ``1 / (1 + exp(-x))``.

    Parameters
    ----------
    x : array_like
        The input.
    out : array, optional
        Receives the result.

    Examples
    --------
    >>> nn.sigmoid(np.array([0.0, 50.0]))
    array([0.5, 1. ])
    """
    return _activate("sigmoid", x, out)


@operator
def scaled_tanh(x: ArrayLike, a: float = 1.0, b: float = 1.0, *, out: ArrayLike | None = None) -> SameKind:
    """Return ``a * tanh(b * x)``.

    Parameters
    ----------
    x : array_like
        The input.
    a : float
        As in the formula.
    b : float
        As in the formula.
    out : array, optional
        Receives the result.

    Examples
    --------
    >>> nn.scaled_tanh(np.array([0.0, 50.0]), a=2.0)
    array([0., 2.])
    """
    return _activate("scaled_tanh", x, out, a=a, b=b)


@operator
def hard_swish(x: ArrayLike, *, out: ArrayLike | None = None) -> SameKind:
    """Return ``x * hard_sigmoid(x)``.

    Parameters
    ----------
    x : array_like
        The input.
    out : array, optional
        Receives the result.

    Examples
    --------
    >>> nn.hard_swish(np.array([1.5, 4.0]))
    array([1.125, 4.   ])
    """
    return _activate("hard_swish", x, out)


@operator
def hard_sigmoid(x: ArrayLike, *, out: ArrayLike | None = None) -> SameKind:
    """Return ``clip(x / 6 + 1 / 2, 0, 1)``.

    Parameters
    ----------
    x : array_like
        The input.
    out : array, optional
        Receives the result.

    Examples
    --------
    >>> nn.hard_sigmoid(np.array([-4.0, 1.5, 4.0]))
    array([0.  , 0.75, 1.  ])
    """
    return _activate("hard_sigmoid", x, out)


@operator
def softplus(x: ArrayLike, *, out: ArrayLike | None = None) -> SameKind:
    """Return ``log(1 + exp(x))``.

    Parameters
    ----------
    x : array_like
        The input.
    out : array, optional
        Receives the result.

    Examples
    --------
    >>> nn.softplus(np.array([-np.inf, 50.0]))
    array([ 0., 50.])
    """
    return _activate("softplus", x, out)


@operator
def affine(x: ArrayLike, a: float = 1.0, b: float = 0.0, *, out: ArrayLike | None = None) -> SameKind:
    """Return ``a * x + b``.

    Parameters
    ----------
    x : array_like
        The input.
    a : float
        As in the formula.
    b : float
        As in the formula.
    out : array, optional
        Receives the result.

    Examples
    --------
    >>> nn.affine(np.array([1.0, 2.0]), 3.0, 1.0)
    array([4., 7.])
    """
    return _activate("affine", x, out, a=a, b=b)
