"""MediaPipe's face, hand, pose, iris and segmentation models, against LiteRT."""

import os
import runpy

import numpy as np
import pytest
from helpers import ROOT
from tflite_writer import assert_matches, litert

import nnops as nn

FETCHING = runpy.run_path(str(ROOT / "asv_bench" / "peers" / "mediapipe_models.py"))
RUNNABLE = [
    *(
        "face_detection_full_range_sparse",
        "face_detection_short_range",
        "face_landmark",
        "hand_landmark_full",
    ),
    *("hand_landmark_lite", "hand_recrop", "iris_landmark", "palm_detection_full", "palm_detection_lite"),
    *("pose_detection", "pose_landmark_full", "selfie_segmentation", "selfie_segmentation_landscape"),
]


@pytest.fixture(scope="session")
def models():
    try:
        return FETCHING["mediapipe_models"]()
    except OSError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))


def photo(shape):
    from skimage import data, transform

    return transform.resize(data.astronaut(), shape[1:3]).astype(np.float32)[None]


@pytest.mark.parametrize("name", RUNNABLE)
def test_a_model_matches_litert(name, device, models):
    model = nn.load_model(models[name], device=device)
    (spec,) = model.inputs.values()
    noise = np.random.default_rng(0).random(spec.shape, np.float32)
    # On noise, one of the pose's outputs is a tiny sigmoid, in which XNNPACK is itself 1e-4 from a float64 run.
    # LiteRT's own kernels are 4e-6 from it.
    for x, xnnpack in [(noise, name != "pose_landmark_full"), (photo(spec.shape), True)]:
        theirs = litert(models[name].read_bytes(), [x], xnnpack)
        assert [y.shape for y in theirs] == [spec.shape for spec in model.outputs.values()]
        assert_matches(model(x), theirs, bound=1e-4)


def test_the_other_model_is_refused_with_all_its_custom_operators(models):
    (name,) = models.keys() - RUNNABLE
    assert name == FETCHING["NEEDS_CUSTOM_OPERATORS"]
    with pytest.raises(
        nn.UnsupportedError, match=r"Landmarks2TransformMatrix.*TransformLandmarks.*TransformTensorBilinear"
    ):
        nn.load_model(models[name])
