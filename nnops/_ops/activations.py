"""Activations, as functions. Each takes `out`, and keeps NaN. All but the clamps turn integers into floats."""

from nnops._api.array import ArrayLike
from nnops._core.activations import Activation, activation_map
from nnops._core.dtypes import floating, widened
from nnops._core.errors import named
from nnops._interop.call import Call
from nnops._runtime.devices import default_dtype


def _activate(name: str, x: ArrayLike, out: ArrayLike, **parameters: float) -> ArrayLike:
    call = Call((x,), out=out)
    (tensor,) = call.tensors
    if parameters:
        number = widened(default_dtype(call.device, floating(tensor.dtype))).type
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
    """
    return _activate("leaky_relu", x, out, alpha=alpha)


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
    """
    return _activate("affine", x, out, a=a, b=b)
