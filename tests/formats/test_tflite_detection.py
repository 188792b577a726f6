"""The post-processing of SSD detectors, against LiteRT."""

import numpy as np
import pytest
from flatbuffers import flexbuffers
from helpers import any_values, normal
from tflite_writer import assert_matches, given, litert, one, result, stored

OPTIONS = dict(
    num_classes=3, max_detections=10, max_classes_per_detection=1, nms_score_threshold=0.5, nms_iou_threshold=0.3,
    y_scale=10.0, x_scale=9.0, h_scale=5.0, w_scale=4.0,
)  # fmt: skip


def detector(is_quantized=False, raw=None, **changes):
    anchors = any_values((60, 4), np.uint8) | 1
    scores = np.random.default_rng(0).permutation(240).reshape(1, 60, 4)
    inputs = [normal((1, 60, 6)), np.float32(scores / 256), stored(np.float32(anchors / 256))]
    if is_quantized:  # with anchors whose scores tie, or equal the threshold
        offsets = given(any_values((1, 60, 4), np.uint8), 0.02, 128)
        inputs = [
            offsets,
            given(np.uint8(scores // 64 * 4 + np.argsort(scores)), 1 / 16),
            stored(anchors, 1 / 256),
        ]
    raw = bytes(flexbuffers.Dumps(OPTIONS | changes)) if raw is None else raw
    return one("TFLite_Detection_PostProcess", inputs, [result() for _ in range(4)], raw)


@pytest.mark.parametrize("is_quantized", [False, True])
@pytest.mark.parametrize(
    "changes",
    [
        {},
        dict(max_detections=50, num_classes=4),
        dict(max_classes_per_detection=2),
        dict(nms_score_threshold=2.0),
        dict(use_regular_nms=True),
        dict(use_regular_nms=True, detections_per_class=2),
        dict(use_regular_nms=True, nms_score_threshold=2.0),
    ],
    ids=str,
)
def test_detections_match_litert(is_quantized, changes, tmp_path):
    network = detector(is_quantized, **changes)
    model, theirs = network.load(tmp_path), litert(bytes(network), network.inputs)
    for table in theirs[:3]:  # LiteRT leaves the spare rows unwritten
        table[:, int(theirs[3][0]) * changes.get("max_classes_per_detection", 1) :] = 0
    assert_matches(model(*network.inputs), theirs)
    assert [spec.shape for spec in model.outputs.values()] == [y.shape for y in theirs]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (dict(raw=b"\x01\x02\x03"), "unreadable"),
        (dict(raw=bytes(flexbuffers.Dumps({}))), "not those of the schema"),
        (dict(num_classes=9), "9 classes"),
        (dict(max_detections=2**30), "limit"),
        (dict(h_scale=0.0), "scales"),
    ],
)
def test_bad_options_are_refused_at_load(changes, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        detector(**changes).load(tmp_path)
