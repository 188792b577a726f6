"""The random operators. Each call of a model draws anew, from the model's own generators."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import nnops as nn
from nnops import Array
from nnops._base.errors import ShapeError
from nnops._formats.draws import generator_for
from nnops._formats.onnx.checks import require_sane
from nnops._formats.onnx.table import AsItIs, DataType, operator, widen

random_operator = partial(operator, is_random=True)


@random_operator("RandomNormal")
def normal(
    *, shape: Sequence[int], dtype: DataType = nn.float32, mean: float = 0.0, scale: float = 1.0,
    seed: float | None = None,
) -> Array:  # fmt: skip
    require_sane("the result", shape)
    y = generator_for(seed).standard_normal(tuple(shape), dtype)
    return y if (mean, scale) == (0, 1) else y * scale + mean


@random_operator("RandomUniform")
def uniform(
    *, shape: Sequence[int], dtype: DataType = nn.float32, low: float = 0.0, high: float = 1.0,
    seed: float | None = None,
) -> Array:  # fmt: skip
    require_sane("the result", shape)
    return generator_for(seed).uniform(low, high, tuple(shape), dtype=dtype)


def _like(draw: Any, x: AsItIs, *, dtype: DataType = None, **parameters: Any) -> Any:
    return draw(**parameters | dict(shape=x.shape, dtype=x.dtype if dtype is None else dtype))


random_operator("RandomNormalLike", attributes_of=normal)(partial(_like, normal))
random_operator("RandomUniformLike", attributes_of=uniform)(partial(_like, uniform))


@random_operator("Bernoulli")
def bernoulli(chances: Array, *, dtype: DataType = None, seed: float | None = None) -> Array:
    drawn = generator_for(seed).random(chances.shape, widen(chances).dtype)
    return nn.less(drawn, chances).astype(chances.dtype if dtype is None else dtype)


@random_operator("Multinomial")
def multinomial(
    logits: Array, *, dtype: DataType = nn.int32, sample_size: int = 1, seed: float | None = None
) -> Array:
    """A sample's class is the number of cumulative probabilities that lie at or below a uniform draw."""
    if logits.ndim != 2 or not logits.shape[1]:
        raise ShapeError(f"the input must have shape (batch, classes), got {logits.shape}")
    require_sane("the result", (len(logits), sample_size))
    bounds = nn.cumulative_sum(nn.softmax(widen(logits)), axis=1)
    drawn = generator_for(seed).random((len(logits), sample_size, 1), bounds.dtype) * bounds[:, None, -1:]
    return (bounds[:, None, :-1] <= drawn).sum(2, dtype)
