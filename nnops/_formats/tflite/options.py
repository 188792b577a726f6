"""An operator's options, by the names that its translation takes."""

import contextlib
import struct
from typing import Any

import tflite
from flatbuffers import flexbuffers

from nnops._formats.tflite.tables import fields, has_newer_fields, name_of, union, vector

TRANSPOSED_BIAS = "custom operator 'Convolution2DTransposeBias'"
DETECTION = "custom operator 'TFLite_Detection_PostProcess'"
_LONGEST_CUSTOM = 4096  # bytes
_DETECTION_OPTIONS = dict(
    num_classes="AsInt", max_detections="AsInt", max_classes_per_detection="AsInt", detections_per_class="AsInt",
    use_regular_nms="AsBool", nms_score_threshold="AsFloat", nms_iou_threshold="AsFloat",
    y_scale="AsFloat", x_scale="AsFloat", h_scale="AsFloat", w_scale="AsFloat",
)  # fmt: skip
_SHORT_NAMES = {"fused_activation_function": "activation"} | {
    f"dilation_{axis}_factor": f"dilation_{axis}" for axis in "dhw"
}
_ENUMERATED_OPTIONS = {
    "padding": tflite.Padding,
    "activation": tflite.ActivationFunctionType,
    "weights_format": tflite.FullyConnectedOptionsWeightsFormat,
    "mode": tflite.MirrorPadMode,
}


def _transposed_bias_options(raw: bytes) -> dict[str, Any]:
    """MediaPipe stores a C struct, whose paddings count from 1."""
    padding, stride_w, stride_h = struct.unpack_from("<3i", raw)
    padding_name = name_of(tflite.Padding, padding - 1)
    return dict(padding=padding_name, stride_w=stride_w, stride_h=stride_h, more_options=any(raw[12:]))


def _detection_options(raw: bytes) -> dict[str, Any]:
    options = {}
    try:
        entries = flexbuffers.GetRoot(raw).AsMap
        for name, getter in _DETECTION_OPTIONS.items():
            with contextlib.suppress(KeyError):
                options[name] = getattr(entries[name], getter)
    except (ArithmeticError, AssertionError, LookupError, TypeError, ValueError, struct.error):
        raise ValueError(f"the options of {DETECTION} are unreadable") from None
    return options


CUSTOM = {TRANSPOSED_BIAS: _transposed_bias_options, DETECTION: _detection_options}


def options_of(operator: str, table: Any) -> dict[str, Any]:
    if operator in CUSTOM:
        return CUSTOM[operator](vector(table, "CustomOptions")[:_LONGEST_CUSTOM].tobytes())
    given = union(table, "BuiltinOptions", tflite.BuiltinOptions) or union(
        table, "BuiltinOptions2", tflite.BuiltinOptions2
    )
    options = fields(given) if given else {}
    options = {_SHORT_NAMES.get(name, name): value for name, value in options.items()}
    for name in options.keys() & _ENUMERATED_OPTIONS.keys():
        options[name] = name_of(_ENUMERATED_OPTIONS[name], options[name])
    if given and has_newer_fields(given):
        options["options that the `tflite` package doesn't know"] = True
    return options
