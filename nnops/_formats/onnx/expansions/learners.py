"""What skl2onnx puts around a neural network or a linear model, from ``ai.onnx.ml``. All of it gives float32."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
from onnx import TensorProto

from nnops._formats.onnx.expansions.body import Body, constant, expansion, number
from nnops._formats.onnx.messages import Slot

Floats: TypeAlias = Sequence[float]
Transform: TypeAlias = Literal["NONE", "SOFTMAX", "LOGISTIC"]


def _floats(body: Body, x: Slot) -> Any:
    return body.Cast(x, to=TensorProto.FLOAT)


@expansion("ai.onnx.ml.Scaler")
def scaler(body: Body, x: Slot, *, offset: Floats = (0,), scale: Floats = (1,)) -> Any:
    """float64 is rounded only at the end: its offset may be far larger than its spread, as a timestamp's is."""
    x = x if x.code == TensorProto.DOUBLE else _floats(body, x)
    return _floats(body, body.Mul(body.Sub(x, number(offset, x)), number(scale, x)))


@expansion("ai.onnx.ml.Normalizer")
def normalizer(body: Body, x: Slot, *, norm: Literal["MAX", "L1", "L2"] = "MAX") -> Any:
    reduction = dict(MAX=body.ReduceMax, L1=body.ReduceL1, L2=body.ReduceL2)[norm]
    size = reduction(x := _floats(body, x), constant([-1], np.int64))
    return body.Div(x, body.Where(body.Equal(size, number(0, x)), number(1, x), size))


@expansion("ai.onnx.ml.Binarizer")
def binarizer(body: Body, x: Slot, *, threshold: float = 0.0) -> Any:
    return body.CastLike(body.Greater(_floats(body, x), constant(threshold, np.float32)), x)


@expansion("ai.onnx.ml.Imputer")
def imputer(
    body: Body, x: Slot, *, imputed_value_floats: Floats = (), imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0, replaced_value_int64: int = 0,
) -> Any:  # fmt: skip
    missing = replaced_value_float if imputed_value_floats else replaced_value_int64
    is_missing = body.IsNaN(x) if np.isnan(missing) else body.Equal(x, number(missing, x))
    return body.Where(is_missing, constant(imputed_value_floats or imputed_value_int64s, x.dtype), x)


@expansion("ai.onnx.ml.ArrayFeatureExtractor")
def columns(body: Body, x: Slot, indices: Slot) -> Any:
    picked = body.Gather(x, body.reshaped(indices, -1), axis=-1)
    return body.reshaped(picked, 1, -1) if x.shape is not None and len(x.shape) == 1 else picked


@expansion("ai.onnx.ml.ZipMap")
def zip_map(body: Body, x: Slot, *, classlabels_int64s: Any = (), classlabels_strings: Any = ()) -> Any:
    """In place of a dictionary for each row, the result stays a matrix with a column for each class."""
    return body.Identity(x)


def _scores(body: Body, x: Slot, coefficients: Floats, intercepts: Floats, count: int) -> Any:
    w = np.array(coefficients, np.float32).reshape(count, -1)
    rows = (
        _floats(body, x) if x.shape and len(x.shape) == 2 else body.reshaped(_floats(body, x), -1, w.shape[1])
    )
    return body.Gemm(rows, constant(w), constant(intercepts, np.float32) if intercepts else None, transB=1)


def _transformed(body: Body, scores: Slot, transform: Transform) -> Any:
    return (
        scores if transform == "NONE" else (body.Softmax if transform == "SOFTMAX" else body.Sigmoid)(scores)
    )


@expansion("ai.onnx.ml.LinearRegressor")
def regressor(
    body: Body, x: Slot, *, coefficients: Floats, intercepts: Floats = (), targets: int = 1,
    post_transform: Literal["NONE"] = "NONE",
) -> Any:  # fmt: skip
    return _scores(body, x, coefficients, intercepts, targets)


@expansion("ai.onnx.ml.LinearClassifier")
def classifier(
    body: Body, x: Slot, *, coefficients: Floats, classlabels_ints: Sequence[int], intercepts: Floats = (),
    multi_class: int = 0, post_transform: Transform = "NONE",
) -> Any:  # fmt: skip
    """One row of coefficients scores the second of two classes."""
    scores = _scores(body, x, coefficients, intercepts, count := len(intercepts) or len(classlabels_ints))
    if count == 1 and len(classlabels_ints) == 2:
        scores = body.Concat(body.Neg(scores), scores, axis=1)
    labels = body.Gather(constant(classlabels_ints, np.int64), body.ArgMax(scores, axis=1, keepdims=0))
    return labels, _transformed(body, scores, post_transform)
