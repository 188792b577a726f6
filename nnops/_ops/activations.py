"""Activations, as functions. Each takes `out`, and keeps NaN. All but the clamps turn integers into floats."""

from nnops._api.array import ArrayLike
from nnops._base.dtypes import widened
from nnops._base.errors import named
from nnops._core.map.activations import Activation, activation_map, prelu_map
from nnops._interop.call import Call
from nnops._ops.staging import float_dtype


def _activate(name: str, x: ArrayLike, out: ArrayLike, **parameters: float) -> ArrayLike:
    call = Call((x,), out=out)
    if parameters:
        number = widened(float_dtype(call)).type
        call.tensors += map(number, Activation(name, **parameters).parameters.values())
    return call.finish(activation_map, (name,))


@named
def relu(x: ArrayLike, *, out: ArrayLike = None) -> ArrayLike:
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


@named
def relu6(x: ArrayLike, *, out: ArrayLike = None) -> ArrayLike:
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


@named
def leaky_relu(x: ArrayLike, alpha: float = 0.01, *, out: ArrayLike = None) -> ArrayLike:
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


@named
def prelu(x: ArrayLike, alpha: ArrayLike, *, layout: str = "NHWC", out: ArrayLike = None) -> ArrayLike:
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


@named
def elu(x: ArrayLike, alpha: float = 1.0, *, out: ArrayLike = None) -> ArrayLike:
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


@named
def gelu(x: ArrayLike, *, out: ArrayLike = None) -> ArrayLike:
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


@named
def silu(x: ArrayLike, *, out: ArrayLike = None) -> ArrayLike:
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


@named
def sigmoid(x: ArrayLike, *, out: ArrayLike = None) -> ArrayLike:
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


@named
def scaled_tanh(x: ArrayLike, a: float = 1.0, b: float = 1.0, *, out: ArrayLike = None) -> ArrayLike:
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


@named
def hard_swish(x: ArrayLike, *, out: ArrayLike = None) -> ArrayLike:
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


@named
def hard_sigmoid(x: ArrayLike, *, out: ArrayLike = None) -> ArrayLike:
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


@named
def softplus(x: ArrayLike, *, out: ArrayLike = None) -> ArrayLike:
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


@named
def affine(x: ArrayLike, a: float = 1.0, b: float = 0.0, *, out: ArrayLike = None) -> ArrayLike:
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
