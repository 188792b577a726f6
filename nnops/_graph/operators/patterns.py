"""Runs of nodes that stand for one operator, which exporters spell out. One table serves every format."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from nnops._api.array import Array
from nnops._base.arguments import axis_indices
from nnops._base.dtypes import float32, float64, widened
from nnops._core.map.activations import Activation
from nnops._graph.operators.attention import join_attention
from nnops._graph.operators.compositions import angle, log_sum_exp, tanh_gelu
from nnops._graph.operators.graph import Graph, Node, Value
from nnops._graph.operators.matching import Pattern, Rewrite, in_place_of, rank, rewritten, scalar
from nnops._graph.operators.repeats import without_repeats
from nnops._ops.activations import gelu, hard_swish, silu
from nnops._ops.normalization import layer_norm, rms_norm


def _product(a: Pattern, b: Pattern, c: Pattern) -> list[Pattern]:
    """Of three factors, grouped in any way."""
    return [("multiply", ("multiply", p, q), r) for p, q, r in ((a, b, c), (a, c, b), (b, c, a))]


def _over(x: Pattern, divisor: float) -> list[Pattern]:
    return [("divide", x, divisor), ("multiply", x, 1 / divisor)]


def _over_root(x: Pattern, of: Pattern) -> list[Pattern]:
    root = "sqrt", of
    inverses = [("rsqrt", of), ("reciprocal", root), ("divide", 1, root), ("power", of, -0.5)]
    return [("divide", x, root), ("multiply", x, inverses)]


def _activation(
    name: Any, function: Callable[..., Any], node: Node, x: Value, **others: Any
) -> list[Node] | None:
    if x.dtype not in (float32, float64):
        return None
    return [in_place_of(node, name, function, [x], activation=Activation(name))]


def _tanh_gelu(node: Node, x: Value) -> list[Node] | None:
    return [in_place_of(node, "tanh_gelu", tanh_gelu, [x])] if x.dtype in (float32, float64) else None


def _reduced_log_sum_exp(x: Array, axes: Sequence[int] | None, keepdims: bool) -> Array:
    chosen = tuple(range(x.ndim)) if axes is None else axis_indices(axes, x.ndim)
    y = log_sum_exp(x.astype(widened(x.dtype), copy=False), chosen).astype(x.dtype, copy=False)
    return y if keepdims else y.squeeze(chosen)


def _log_sum_exp(node: Node, x: Value, total: Node) -> list[Node]:
    """Step by step, small terms are lost and large ones overflow. ONNX spells LogSoftmax out like this."""
    return [in_place_of(node, "log_sum_exp", partial(_reduced_log_sum_exp, **total.attributes), [x])]


def _angle(node: Node, y: Value, x: Value, is_above: Value) -> list[Node]:
    """PyTorch exports atan2 so that the origin gives 0 / 0. The spectrum of a silent frame is there."""
    return [in_place_of(node, "atan2", angle, [y, x, is_above])]


def _normalized(norm: Callable[..., Any], x: Array, *terms: Array, eps: float) -> Any:
    """`terms` are a scale and a bias, as far as there are any."""
    if all(row.shape == x.shape[-1:] for row in terms):
        return norm(x, *terms, eps=eps)
    return sum(terms[1:], norm(x, eps=eps) * terms[0])


def _as_norm(kind: str, node: Node, inputs: Sequence[Value | None], eps: float) -> list[Node]:
    function = partial(_normalized, layer_norm if kind == "layer_norm" else rms_norm, eps=eps)
    return [in_place_of(node, kind, function, inputs, eps=eps)]


def _norm(kind: str, node: Node, x: Value, eps: Value, **means: Node) -> list[Node] | None:
    is_of_last_axis = all(
        step.attributes["keepdims"] and step.attributes["axes"] in ((-1,), (rank(x) - 1,))
        for step in means.values()
    )
    if is_of_last_axis and 0 <= scalar(eps) < math.inf and rank(eps) <= max(rank(x), 1):
        return _as_norm(kind, node, [x], scalar(eps))
    return None


def _affine_norm(node: Node, norm: Node, terms: Value) -> list[Node] | None:
    """A norm that has its input alone takes a scale, and then a bias."""
    if len(norm.inputs) == 1 + (node.kind == "add") and terms.is_constant and rank(terms) == 1:
        return _as_norm(norm.kind, node, [*norm.inputs, terms], norm.attributes["eps"])
    return None


def _hard_swish(node: Node, x: Value, gate: Node) -> list[Node] | None:
    is_relu6 = gate.attributes["activation"] in (Activation("relu6"), Activation("clip", min=0, max=6))
    return _activation("hard_swish", hard_swish, node, x) if is_relu6 else None


_CUBE = [("power", "x", 3), ("multiply", "x", [("multiply", "x", "x"), ("square", "x")])]
_TANH_ARGUMENT = "multiply", ("add", "x", ("multiply", _CUBE, 0.044715)), math.sqrt(2 / math.pi)
_GATE = [(f"{kind}:gate", ("add", "x", 3)) for kind in ("clip", "relu6")]
_CENTERED, _CENTERED_AGAIN = (("subtract", "x", (f"mean:{name}", "x")) for name in ("mean", "mean_again"))
_SQUARES = [
    ("power", _CENTERED_AGAIN, 2),
    ("square", _CENTERED_AGAIN),
    ("multiply", _CENTERED_AGAIN, _CENTERED),
    ("squared_difference", "x", ("mean:mean_again", "x")),
]
_VARIANCE = "add", ("mean:variance", _SQUARES), "eps"
_MEAN_SQUARE = "add", ("mean:mean", [("power", "x", 2), ("square", "x"), ("multiply", "x", "x")]), "eps"
_TURN = "atan", ("divide", "y", "x")
_OPPOSITE_TURN = "where", "is_above", ("add", _TURN, math.pi), ("subtract", _TURN, math.pi)

IDIOMS: list[tuple[Pattern, Rewrite]] = [
    (_product("x", ("add", ("erf", _over("x", math.sqrt(2))), 1), 0.5), partial(_activation, "gelu", gelu)),
    (_product("x", ("add", ("tanh", _TANH_ARGUMENT), 1), 0.5), _tanh_gelu),
    (("multiply", "x", ("sigmoid", "x")), partial(_activation, "silu", silu)),
    (("multiply", "x", ("hard_sigmoid", "x")), partial(_activation, "hard_swish", hard_swish)),
    ([*_over(("multiply", "x", _GATE), 6), ("multiply", "x", _over(_GATE, 6))], _hard_swish),
    (("log", ("sum:total", ("exp", "x"))), _log_sum_exp),
    (("where", ("less", "x", 0), _OPPOSITE_TURN, _TURN), _angle),
    (_over_root(_CENTERED, _VARIANCE), partial(_norm, "layer_norm")),
    (_over_root("x", _MEAN_SQUARE), partial(_norm, "rms_norm")),
    (("multiply", ("rms_norm:norm",), "terms"), _affine_norm),
    ([(kind, ("layer_norm:norm",), "terms") for kind in ("multiply", "add")], _affine_norm),
]


def join_idioms(graph: Graph) -> Graph:
    return without_repeats(join_attention(rewritten(graph, IDIOMS)))
