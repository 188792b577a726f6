"""scikit-learn's networks and linear models, as skl2onnx writes them."""

import warnings

import numpy as np
import pytest
from helpers import assert_close, assert_equal, heavy_peer, normal
from onnx.helper import make_node as node
from onnx_models import model_of
from sklearn import impute, linear_model, neural_network, preprocessing
from sklearn.pipeline import make_pipeline

import nnops as nn

X = normal((40, 5))
CLASSES = X[:, :3].argmax(1) * 10


def converted(estimator, x, y):
    with warnings.catch_warnings(action="ignore"):  # it needn't converge
        return nn.load_model(heavy_peer("skl2onnx").to_onnx(estimator.fit(x, y), x[:1]))


@pytest.mark.parametrize("labels", [CLASSES, CLASSES // 20], ids=["three classes", "two"])
@pytest.mark.parametrize(
    "last",
    [linear_model.LogisticRegression(), neural_network.MLPClassifier(8, max_iter=30, random_state=0)],
    ids=str,
)
def test_a_classifier(last, labels):
    x = np.where(X > 1.5, np.nan, X)
    pipeline = make_pipeline(
        impute.SimpleImputer(), preprocessing.StandardScaler(), preprocessing.Normalizer(), last
    )
    predicted, chances = converted(pipeline, x, labels)(x)
    assert_equal(predicted, pipeline.predict(x))
    assert_close(chances, pipeline.predict_proba(x))


def test_a_regressor(device):
    pipeline = make_pipeline(preprocessing.Binarizer(), linear_model.Ridge())
    assert_close(converted(pipeline, X, X[:, :2]).to_device(device)(X), pipeline.predict(X))


def test_a_scaler_keeps_the_digits_of_float64():
    x = 2.0**40 + X.astype(np.float64)
    scaler = node("Scaler", ["x"], ["y"], domain="ai.onnx.ml", offset=[2.0**40], scale=[2.0])
    assert_close(nn.load_model(model_of([scaler], {"x": x}))(x), (x - 2.0**40) * 2, np.float32)


def test_trees_and_names_of_classes_are_refused():
    nodes = [
        node(
            "LinearClassifier",
            ["x"],
            ["y", "z"],
            domain="ai.onnx.ml",
            coefficients=[1.0],
            classlabels_strings=["a"],
        ),
        node("TreeEnsembleRegressor", ["z"], ["w"], domain="ai.onnx.ml"),
    ]
    with pytest.raises(
        nn.UnsupportedError, match=r"classlabels_strings\), ai\.onnx\.ml\.TreeEnsembleRegressor"
    ):
        nn.load_model(model_of(nodes, {"x": X}))
