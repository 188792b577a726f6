"""Each TFLite operator, in a model of its own, against LiteRT."""

import os
import re

import numpy as np
import pytest
from helpers import ROOT, any_values, normal
from tflite_cases import CASES, X, weights
from tflite_writer import (
    Tensor,
    as_tensor,
    assert_matches,
    check,
    given,
    litert,
    one,
    options,
    result,
    stored,
)

import nnops as nn
from nnops._formats.tflite.control import CONTROL
from nnops._formats.tflite.evaluation import TRANSLATIONS
from nnops._formats.tflite.options import DETECTION

# LiteRT has no quantized kernel for these.
FLOAT_ONLY = {
    *(
        "ADD_N",
        "SVDF",
        "ATAN2",
        "BUCKETIZE",
        "CEIL",
        "CONV_3D",
        "CONV_3D_TRANSPOSE",
        "COS",
        "CUMSUM",
        "FAKE_QUANT",
        "FLOOR",
    ),
    *(
        "L2_POOL_2D",
        "LOCAL_RESPONSE_NORMALIZATION",
        "POW",
        "RANGE",
        "REVERSE_SEQUENCE",
        "RFFT2D",
        "ROUND",
        "SIGN",
    ),
    *("SIN", "SQUARE", "ZEROS_LIKE"),
}
FLOAT_ONLY_FAMILIES = ("BIDIRECTIONAL", "UNIDIRECTIONAL", "NON_MAX", "SEGMENT", "UNSORTED")
# The result has the input's parameters.
KEEPING = {
    *("AVERAGE_POOL_2D", "BATCH_TO_SPACE_ND", "BROADCAST_TO", "CONCATENATION", "DEPTH_TO_SPACE", "DILATE"),
    *("DYNAMIC_UPDATE_SLICE", "EXPAND_DIMS", "FILL", "GATHER", "GATHER_ND", "MATRIX_DIAG", "MATRIX_SET_DIAG"),
    *("MAXIMUM", "MAX_POOL_2D", "MINIMUM", "MIRROR_PAD", "PACK", "PAD", "PADV2", "REDUCE_MAX", "REDUCE_MIN"),
    *(
        "RESHAPE",
        "RESIZE_BILINEAR",
        "RESIZE_NEAREST_NEIGHBOR",
        "REVERSE_V2",
        "SCATTER_ND",
        "SELECT",
        "SELECT_V2",
    ),
    *("SLICE", "SPACE_TO_BATCH_ND", "SPACE_TO_DEPTH", "SPARSE_TO_DENSE", "SPLIT", "SPLIT_V", "SQUEEZE"),
    *("STRIDED_SLICE", "TILE", "TOPK_V2", "TRANSPOSE", "UNPACK", "EMBEDDING_LOOKUP", "UNIQUE"),
}
# The int8 parameters that LiteRT demands of a result.
FIXED = dict(
    SOFTMAX=(1 / 256, -128), LOGISTIC=(1 / 256, -128), TANH=(1 / 128, 0), L2_NORMALIZATION=(1 / 128, 0),
    LOG_SOFTMAX=(1 / 16, 127),
)  # fmt: skip
# The positions of the input, the weights and the bias, and the axis of the filters.
LAYERS = dict(
    CONV_2D=(0, 1, 2, 0),
    DEPTHWISE_CONV_2D=(0, 1, 2, 3),
    FULLY_CONNECTED=(0, 1, 2, 0),
    TRANSPOSE_CONV=(2, 1, 3, 0),
)


def is_float(tensor):
    return isinstance(tensor, Tensor) and tensor.values.dtype == np.float32


def parameters(arrays, dtype):
    """A scale and zero point that span the arrays. int16 is symmetric."""
    low, high = min(0, *map(np.min, arrays)), max(1e-3, *map(np.max, arrays))
    if dtype == np.int16:
        return max(-low, high) / 32767, 0
    scale = float(high - low) / 255
    return scale, round(-low / scale) + np.iinfo(dtype).min


def quantized(tensor, dtype, scale, zero_point, axis=0):
    steps = (
        np.round(tensor.values / np.reshape(scale, (-1,) + (1,) * (tensor.values.ndim - axis - 1)))
        + zero_point
    )
    values = (
        np.clip(steps, np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype).reshape(tensor.values.shape)
    )
    return Tensor(values, tensor.stored, scale, zero_point, axis)


def per_filter(w, axis):
    return quantized(
        w,
        np.int8,
        abs(np.moveaxis(w.values, axis, 0)).reshape(w.values.shape[axis], -1).max(1) / 127,
        0,
        axis,
    )


def quantized_model(case, dtype):
    """The case as a converter would quantize it."""
    inputs = [value if value is None else as_tensor(value) for value in case.inputs]
    model = one(case.operator, inputs, case.results(), case.options)
    exact = litert(bytes(model), model.inputs)
    shared = None
    if case.operator in KEEPING:
        shared = parameters([tensor.values for tensor in inputs if is_float(tensor)], dtype)
    operands = [
        quantized(tensor, dtype, *(shared or parameters([tensor.values], dtype)))
        if is_float(tensor)
        else tensor
        for tensor in inputs
    ]
    if case.operator in LAYERS:
        x, w, bias, axis = LAYERS[case.operator]
        if dtype != np.uint8:
            operands[w] = per_filter(inputs[w], axis)
        if inputs[bias] is not None:
            wide = np.int64 if dtype == np.int16 else np.int32
            operands[bias] = quantized(inputs[bias], wide, operands[x].scale * operands[w].scale, 0)
    if case.operator in FIXED:
        scale, zero_point = FIXED[case.operator]
        shared = {np.int8: (scale, zero_point), np.uint8: (scale, zero_point + 128), np.int16: (2**-15, 0)}[
            dtype
        ]
    outputs = [
        result(dtype, *(shared or parameters([y], dtype))) if y.dtype == np.float32 else result(y.dtype)
        for y in exact
    ]
    return one(case.operator, operands, outputs, case.options)


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.operator)


def first_of(*operators):
    return [next(case for case in CASES if case.operator == operator) for operator in operators]


def float_model(case):
    return one(case.operator, case.inputs, case.results(), case.options)


QUANTIZABLE = [
    case
    for case in CASES
    if case.operator not in FLOAT_ONLY and not case.operator.startswith(FLOAT_ONLY_FAMILIES)
    if any(is_float(as_tensor(value)) for value in case.inputs if value is not None)
]
# A translation is the same on every device, and each OpenCL program is slow to build. Set this to "cl" to try all.
DEVICE = os.environ.get("NNOPS_TEST_TFLITE_DEVICE", "cpu")


def test_every_translation_has_a_case():
    elsewhere = {"DENSIFY", "DEQUANTIZE", "QUANTIZE", "custom operator 'Convolution2DTransposeBias'"}
    assert {case.operator for case in CASES} == TRANSLATIONS.keys() - elsewhere - {DETECTION}


def test_the_manual_lists_every_operator():
    manual = (ROOT / "docs" / "models.md").read_text(encoding="utf-8")
    table = manual.split("## TFLite")[1].split("| family |")[1].split("\n\n")[0]
    assert set(re.findall(r"\b[A-Z][A-Z0-9_]+\b", table)) == set(
        filter(str.isupper, [*TRANSLATIONS, *CONTROL])
    )


@each(CASES)
def test_an_operator_matches_litert(case, tmp_path):
    check(float_model(case), tmp_path, DEVICE)


@each(QUANTIZABLE)
def test_an_int8_operator_is_within_a_step_of_litert(case, tmp_path):
    check(quantized_model(case, np.int8), tmp_path, DEVICE, steps=1)


@each(first_of("CONV_2D", "ADD", "AVERAGE_POOL_2D", "PAD", "SOFTMAX"))
@pytest.mark.parametrize("dtype", [np.uint8, np.int16])
def test_other_integers_are_within_a_step(case, dtype, tmp_path):
    steps = 2 if (case.operator, dtype) == ("SOFTMAX", np.int16) else 1  # LiteRT interpolates in a table
    check(quantized_model(case, dtype), tmp_path, DEVICE, steps=steps)


@each(first_of("CONV_2D", "DEPTHWISE_CONV_2D", "ADD", "LOGISTIC", "GATHER"))
def test_int8_on_opencl_is_within_a_step_of_xnnpack(case, cl, tmp_path):
    check(quantized_model(case, np.int8), tmp_path, cl, xnnpack=True, steps=1)


@each(first_of(*LAYERS))
def test_dynamic_range_weights_are_dequantized(case, tmp_path):
    _, position, _, axis = LAYERS[case.operator]
    w = per_filter(case.inputs[position], axis)
    real = stored(np.asarray(nn.dequantize(nn.QuantizedArray(w.values, nn.Quantization(w.scale, axis=axis)))))
    hybrid, exact = (
        float_model(case._replace(inputs=[*case.inputs[:position], kernel, *case.inputs[position + 1 :]]))
        for kernel in (w, real)
    )
    assert_matches(hybrid.load(tmp_path)(*hybrid.inputs), litert(bytes(exact), exact.inputs))
    check(hybrid, tmp_path, bound=0.03)  # LiteRT rounds the input to 8 bits too


@pytest.mark.parametrize(
    ("source", "target"),
    [
        (np.float32, np.int8),
        (np.int8, np.float32),
        (np.uint8, np.int8),
        (np.int8, np.int8),
        (np.int16, np.float32),
    ],
)
def test_quantize_and_dequantize(source, target, tmp_path):
    x, y = given(X), result()
    if source != np.float32:
        x = quantized(x, source, *parameters([X], source))
    if target != np.float32:
        y = result(target, 0.015, 7)
    check(one("DEQUANTIZE" if target == np.float32 else "QUANTIZE", [x], y), tmp_path, DEVICE, steps=1)


def test_a_large_int8_resize_is_within_a_step_of_xnnpack(tmp_path):
    """LiteRT's own kernel keeps positions in 10 bits, and drifts by several steps."""
    x = quantized(given(normal((1, 37, 29, 8))), np.int8, 0.02, 3)
    y = result(np.int8, 0.02, 3, shape=(1, 100, 83, 8))
    model = one("RESIZE_BILINEAR", [x, [100, 83]], y, options("ResizeBilinear", align_corners=True))
    check(model, tmp_path, DEVICE, xnnpack=True, steps=1)


def test_plain_pixels_are_resized(tmp_path):
    pixels = any_values((1, 7, 6, 8), np.uint8)
    check(
        one("RESIZE_BILINEAR", [pixels, [13, 4]], result(np.uint8), options("ResizeBilinear")),
        tmp_path,
        steps=1,
    )


def test_concatenation_rescales_its_inputs(tmp_path):
    parts = [quantized(given(X), np.uint8, scale, 100) for scale in (0.02, 0.03)]
    joined = one("CONCATENATION", parts, result(np.uint8, 0.025, 128), options("Concatenation", axis=3))
    check(joined, tmp_path, DEVICE, steps=1)


@pytest.mark.parametrize(("padding", "size"), [(1, (13, 12)), (2, (15, 13))])
def test_mediapipes_transposed_convolution(padding, size, tmp_path):
    raw = np.array([padding, 2, 2], "<i4").tobytes()
    model = one(
        "Convolution2DTransposeBias",
        [X, weights(16, 3, 3, 8), weights(16)],
        result(shape=(2, *size, 16)),
        raw,
    )
    check(model, tmp_path, DEVICE, xnnpack=True)
