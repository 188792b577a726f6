"""Every CPU kernel on an Arm processor, against the references. `.ci/check-arm` runs this file, and sets:

EXPECTED_ISA
    The instruction set that nnops should find.
CROSS_COMPILER
    Under an emulator, the host's Python. It compiles the kernels, which would take a minute each here.

The tests run in order: the last two look at the code that the others loaded.
"""

import os
import pickle
import platform
import re
import subprocess
import threading
from functools import partial
from pathlib import Path

import numpy as np
import operator_reference
import pytest
import reference
from helpers import any_values, assert_close, assert_equal, in_layout, normal, positive, small_integers
from internals import checked_memory, promoted, with_each_config
from reference_convolutions import quantized
from samples import SAMPLES

import nnops as nn
from nnops._core.convolution.requantization import DYNAMIC
from nnops._interop.quantized import with_quant
from nnops._ops.integer_products import centered_matmul
from nnops.cpu.convolution import dots
from nnops.cpu.runtime import compiler

ISA = os.environ["EXPECTED_ISA"]
SAME = ((1, 1), (1, 1))
ONLY_FOR_AMX = "amx", "bfloat."
LOADED = {}  # each recipe's object file

# With i8mm the emulated processor also has SVE, which LLVM may use in any kernel.
any_kernel = pytest.mark.skipif(ISA == "dotprod", reason="dot products change only the quantized kernels")

SERVER = """
import pickle, pkgutil, sys
function = pkgutil.resolve_name(sys.argv[1])
while sys.stdin.buffer.peek():
    pickle.dump(function(*pickle.load(sys.stdin.buffer)), sys.stdout.buffer)
    sys.stdout.flush()
"""


def remotely(python, function):
    """`function`, called in another interpreter, which ends when this one does."""
    command = [python, "-c", SERVER, f"{function.__module__}:{function.__name__}"]
    server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    lock = threading.Lock()

    def call(*arguments):
        with lock:
            pickle.dump(arguments, server.stdin)
            server.stdin.flush()
            return pickle.load(server.stdout)

    return call


@pytest.fixture(scope="module", autouse=True)
def _watched_compiler():
    object_code = compiler._object_code
    if python := os.environ.get("CROSS_COMPILER"):
        object_code = remotely(python, object_code)
    compiler._object_code = lambda recipe, target: LOADED.setdefault(recipe, object_code(recipe, target))
    nn.set_num_threads(3)


def test_the_instruction_set_is_detected():
    assert platform.machine() == "aarch64"
    assert f", {ISA}, 128-bit" in nn.Device("cpu").description


def layer(channels, filters, side=3, size=(9, 11), groups=1, **options):
    """The shapes of a convolution's input and weights, and its options."""
    options |= dict(groups=groups, padding=((side // 2,) * 2,) * 2)
    return (1, *size, channels), (filters, side, side, channels // groups), options


def reference_for(options):
    return partial(reference.conv2d, **{name: options[name] for name in options.keys() - {"algorithm"}})


LAYERS = {
    "indirect": layer(24, 30, algorithm="indirect"),
    "first layer": layer(3, 30, stride=(2, 2), algorithm="indirect"),
    "gemm": layer(24, 30, side=1),
    "winograd": layer(18, 30, size=(13, 14), algorithm="winograd"),
    "depthwise": layer(18, 18, groups=18),
    "planar": layer(1, 1, side=5, size=(13, 37)),
}


@any_kernel
@pytest.mark.parametrize(
    ("name", "dtype"),
    [
        *((name, "float32") for name in LAYERS),
        *((name, "float16") for name in ("gemm", "depthwise")),
        ("indirect", "float64"),
    ],
)
def test_float_convolutions(name, dtype):
    x_shape, w_shape, options = LAYERS[name]
    x, w, bias = (normal(shape, dtype) for shape in (x_shape, w_shape, w_shape[:1]))
    exact = np.maximum(reference_for(options)(x, w, bias), 0)
    assert_close(nn.conv2d(x, w, bias, activation="relu", **options), exact, dtype)


@pytest.mark.skipif(ISA != "neon", reason="once is enough")
def test_every_register_tile():
    x, w, bias = normal((1, 3, 7, 24)), normal((30, 3, 3, 24)), normal((30,))
    options = dict(padding=SAME, activation="relu", algorithm="indirect")
    results = dict(with_each_config(nn.conv2d, "cpu", x, w, bias, **options))
    assert len(results) >= 3
    for y in results.values():
        assert_close(y, np.maximum(reference.conv2d(x, w, bias, padding=SAME), 0))


QUANTIZED = {
    "indirect": (LAYERS["indirect"], "int8", 0),
    "indirect, unsigned": (layer(32, 24, groups=2), "uint8", 128),
    "first layer": (LAYERS["first layer"], "int8", 0),
    "first layer, unsigned": (LAYERS["first layer"], "uint8", 128),
    "gemm": (LAYERS["gemm"], "int8", 0),
    "gemm, in slices of the depth": (layer(4200, 30, side=1, size=(3, 3)), "int8", 0),
    "winograd, weights with a zero point": (layer(16, 30, algorithm="winograd"), "int8", 7),
    "depthwise": (LAYERS["depthwise"], "int8", 0),
    "depthwise, by dot products": (layer(20, 20, groups=20), "int8", 0),
}


@pytest.mark.parametrize("name", QUANTIZED)
def test_quantized_convolutions_are_exact(name, monkeypatch):
    if "dot products" in name:  # a CPU that lacks the instruction spells it out
        monkeypatch.setattr(dots, "byte_dot", lambda host: dots.SIGNED_BYTES)
    (x_shape, w_shape, options), dtype, w_zero_point = QUANTIZED[name]
    x, w, bias = any_values(x_shape, dtype), any_values(w_shape, dtype), normal(w_shape[:1])
    x_quant = nn.Quantization(0.02, 37, dtype=dtype)
    w_quant = nn.Quantization(0.01, w_zero_point, dtype=dtype)
    exact = partial(quantized, reference_for(options), x, x_quant, w, w_quant, bias)
    out_quant = nn.Quantization(np.abs(exact()).max() / 127, 128 * (dtype == "uint8"), dtype=dtype)
    with checked_memory():
        operands = nn.QuantizedArray(x, x_quant), nn.QuantizedArray(w, w_quant), bias
        y = nn.conv2d(*operands, out_quant=out_quant, **options)
    assert_equal(y.values, exact(out_quant), dtype)


@any_kernel
@pytest.mark.parametrize(
    "name", ["max_pool2d", "avg_pool2d", "layer_norm", "instance_norm", "resize_image", "attention"]
)
def test_operators(name):
    SAMPLES[name].check(SAMPLES[name](*SAMPLES[name].arrays))


@any_kernel
def test_pooling_of_planes_and_of_bytes():
    x, steps = normal((2, 9, 21, 3)), any_values((1, 8, 8, 19), np.int8)
    y = nn.avg_pool2d(in_layout(x, "NCHW"), 3, stride=2, layout="NCHW")
    assert_close(y, in_layout(reference.avg_pool2d(x, (3, 3), stride=(2, 2)), "NCHW"))
    y = nn.max_pool2d(nn.QuantizedArray(steps, nn.Quantization(0.1)), 2)
    assert_equal(y.values, reference.max_pool2d(steps, (2, 2)))


@any_kernel
@pytest.mark.parametrize("axis", [0, 1])
def test_softmax(axis):
    x = normal((7, 37))
    assert_close(nn.softmax(x, axis=axis), reference.softmax(x, axis), np.float32)


@any_kernel
@pytest.mark.parametrize(
    ("name", "dtype"), [("gelu", "float32"), ("softplus", "float32"), ("silu", "float16")]
)
def test_maps(name, dtype):
    x = 3 * normal((1003,), dtype)
    assert_close(getattr(nn, name)(x), reference.activate(x, name), dtype)


@any_kernel
@pytest.mark.parametrize("axis", [0, 1])
def test_scans_and_fourier_transforms(axis):
    x = normal((514, 512))
    assert_close(promoted(nn.cumsum, x, axis), np.cumsum(x, axis), "f4")
    spectra = promoted(nn.fft.rfft, x[:512], None, axis)
    assert np.allclose(spectra, np.fft.rfft(x[:512], axis=axis), atol=1e-3)


@any_kernel
@pytest.mark.parametrize("axis", [0, 1])
def test_reductions_of_maps(axis):
    x = normal((37, 70))
    x[3, 5] = 1e20  # whose sine is left to the C library
    assert_close(
        nn.compile(lambda x: nn.sum(nn.sin(x), axis=axis))(x), np.sin(x.astype(float)).sum(axis), "f4"
    )


@any_kernel
def test_random_numbers():
    x = np.asarray(nn.random.Generator(nn.random.Philox(0)).standard_normal(10_001, np.float32))
    assert abs(x.mean()) < 0.04
    assert abs(x.std() - 1) < 0.03


@any_kernel
def test_a_table_of_bytes():
    def negated(values):
        quant = nn.Quantization(0.5)
        return nn.quantize(-nn.dequantize(nn.QuantizedArray(values, quant)), quant).values

    x = any_values((1100,), "int8")
    assert_equal(nn.compile(negated)(x), np.minimum(-x.astype(int), 127))


def test_stacked_products():
    a, b = normal((3, 17, 9)), normal((3, 21, 9))
    assert_close(nn.compile(nn.matmul)(a, b.mT), a.astype(np.float64) @ b.mT, np.float32)
    w = nn.quantize(normal((9, 64)), nn.Quantization(np.full((9, 2), 0.25), axis=1, block=32, bits=4))
    for x in normal((1, 64)), normal((20, 64)):
        assert_close(nn.Linear(w)(x), x.astype(np.float64) @ np.asarray(w.values).T / 4, np.float32)


@any_kernel
def test_stacked_products_of_narrow_operands():
    a, b = any_values((2, 7, 300), "int8"), any_values((2, 19, 300), "uint8").mT
    with checked_memory():
        sums = centered_matmul(nn.asarray(a), nn.asarray(b), np.int8(127), np.uint8(3))
    assert_equal(sums, (a - 127.0) @ (b - 3.0), np.int32)
    a, b = small_integers((2, 17, 9)), small_integers((2, 9, 21))
    assert_equal(nn.compile(nn.matmul)(np.float16(a), np.float16(b)), a @ b, np.float16)


@any_kernel
def test_copies():
    x = normal((1, 6, 10, 9))
    assert_equal(nn.space_to_batch_nd(x, (2, 2), SAME), reference.space_to_batch_nd(x, (2, 2), SAME))
    y = nn.space_to_batch_nd(in_layout(x, "NCHW"), (2, 2), layout="NCHW")
    assert_equal(y, in_layout(reference.space_to_batch_nd(x, (2, 2)), "NCHW"))
    y = nn.resize_image(x, (7, 23), method="nearest")
    assert_equal(y, operator_reference.resize_image(x, (7, 23), method="nearest"))


@any_kernel
def test_indexing_and_selection():
    x, indices, updates = normal((5, 1001)), np.arange(200)[:, None] % 5, normal((200, 1001))
    assert_equal(nn.gather_nd(x, indices), operator_reference.gather_nd(x, indices))
    y = nn.scatter_nd(x, indices, updates, reduction="add")
    assert_close(y, operator_reference.scatter_nd(x, indices, updates, "add"))
    assert_equal(nn.compile(nn.scatter_nd)(x, indices, updates), updates[-5:])
    places = np.arange(300) % 7
    assert_equal(nn.compile(lambda i: nn.bincount(i, minlength=7))(places), np.bincount(places))
    assert_equal(nn.top_k(x, 7)[1], operator_reference.top_k_indices(x, 7))
    boxes, scores = np.hstack([positive((30, 2)), positive((30, 2)) + 1]), normal((30,))
    kept = nn.non_max_suppression(boxes, scores, 0.4)
    assert_equal(kept, operator_reference.non_max_suppression(boxes, scores, 0.4))


@any_kernel
def test_lstm():
    x, w, r, bias = normal((4, 3, 7)), normal((76, 7)) / 3, normal((76, 19)) / 4, normal((76,))
    state = np.zeros((3, 19))
    exact = operator_reference.lstm(x, w, r, bias, state, state, [4] * 3, backwards=False)[0]
    assert_close(nn.lstm(x, w, r, bias)[0], exact, np.float32)


@any_kernel
def test_signals():
    x, h = normal((33_000,)), normal((41,))
    full = np.convolve(x.astype(float), h)
    assert_close(nn.signal.fftconvolve(x, h), full, np.float32)
    assert_close(nn.signal.upfirdn(h, x, 1, 3), full[::3], np.float32)
    # A finite filter undoes the feedback. The first is cut into chunks, and the second has a high order.
    for a in np.float32([1, -0.5, 0.25]), np.float32([1, *[0.005] * 99]):
        y = nn.signal.lfilter(a[:1], a, x[:999])
        assert_close(np.convolve(y, a)[:999], x[:999], np.float32)


@any_kernel
def test_image_filters():
    x = normal((21, 45))

    def windows(rows, columns):
        padded = np.pad(x, [(rows // 2,), (columns // 2,)], "symmetric")
        return np.lib.stride_tricks.sliding_window_view(padded, (rows, columns))

    assert_close(
        nn.ndimage.correlate(x, x[:3, :5]), np.einsum("yxij,ij->yx", windows(3, 5), x[:3, :5]), np.float32
    )
    assert_close(nn.ndimage.uniform_filter(x, 37), windows(37, 37).mean((2, 3), float), np.float32)
    assert_equal(nn.ndimage.minimum_filter(x, 37), windows(37, 37).min((2, 3)))
    for side in 3, 33:
        assert_equal(nn.ndimage.median_filter(x, side), np.median(windows(side, side), (2, 3)))
    assert_close(nn.ndimage.shift(x, -0.5, order=1)[:-1, :-1], windows(3, 3)[:-1, :-1, 1:, 1:].mean((2, 3)))


@any_kernel
def test_regions():
    rows, columns = np.indices((30, 50))
    is_in_box = (rows % 10 > 2) & (columns % 10 > 2)
    labels, count = nn.ndimage.label(is_in_box)
    assert_equal(labels, is_in_box * (1 + rows // 10 * 5 + columns // 10))
    assert_equal(nn.ndimage.sum_labels(is_in_box, labels, range(1, count + 1)), [49] * 15)
    distances = nn.ndimage.distance_transform_edt((rows != 4) | (columns != 7))
    assert_close(distances, np.hypot(rows - 4, columns - 7))


@any_kernel
def test_dynamic_quantizing():
    x, w = small_integers((3, 40)), small_integers((20, 40), np.int8)
    x[0, :2] = -128, 127  # so that a step is 1
    weights = nn.QuantizedArray(w, nn.Quantization(1.0))
    assert_equal(nn.linear(with_quant(nn.asarray(x), DYNAMIC), weights), x @ w.T)


@any_kernel
def test_a_compiled_separable_block_on_the_thread_pool():
    """The third call replays the kernels in one native call."""
    x, taps, w = normal((1, 64, 61, 18)), normal((1, 3, 3, 18)), normal((18, 1, 1, 18))
    exact = reference.conv2d(reference.depthwise_conv2d(np.maximum(x, 0), taps, padding=SAME), w)
    block = nn.compile(lambda x: nn.softmax(nn.conv2d(nn.depthwise_conv2d(nn.relu(x), taps, padding=1), w)))
    for _ in range(3):
        assert_close(block(x), reference.softmax(exact), np.float32)
    native_threads = len(os.listdir("/proc/self/task"))
    assert native_threads >= 3


@any_kernel
def test_a_layer_with_a_prologue():
    x, w = normal((2, 5, 7, 18)), normal((19, 1, 1, 18))
    block = nn.compile(lambda x: nn.conv2d(x * x[:, :1, :1], w))
    assert_close(block(x), reference.conv2d(x * x[:, :1, :1], w), np.float32)


@any_kernel
@pytest.mark.parametrize("side", [1, 3])
def test_a_layer_after_a_regrouping(side):
    x, w = normal((2, 5, 7, 18)), normal((19, side, side, 18))
    block = nn.compile(lambda x: nn.conv2d(nn.roll(nn.roll(x, 2, 1), 1, 3), w))
    assert_close(block(x), reference.conv2d(np.roll(x, (2, 1), (1, 3)), w), np.float32)


@any_kernel
def test_every_kernel_ran():
    sources = list(Path(compiler.__file__).parents[1].rglob("*.py"))
    modules = "|".join(compiler.kernel_files())
    named = set(re.findall(rf'"((?:{modules})\.(?!py")\w+)"', "".join(map(Path.read_text, sources))))
    assert len(named) > 15
    missing = (named | {"pool.serve", "pool.launch_each"}) - {".".join(recipe[:2]) for recipe in LOADED}
    assert not [name for name in missing if not name.startswith(ONLY_FOR_AMX)]


# Each instruction's encodings on 128-bit vectors, as (mask, bits): the plain one, and those that take one element.
ENCODINGS = {
    "fmla": [(0xFFE0FC00, 0x4E20CC00), (0xFFC0F400, 0x4F801000)],
    "sdot": [(0xFFE0FC00, 0x4E809400), (0xFFC0F400, 0x4F80E000)],
    "usdot": [(0xFFE0FC00, 0x4E809C00), (0xFF40F400, 0x4F00F000)],
    "smmla": [(0xFFE0FC00, 0x4E80A400)],
    "usmmla": [(0xFFE0FC00, 0x4E80AC00)],
}
EXPECTED = {"neon": {"fmla"}, "dotprod": {"fmla", "sdot"}, "i8mm": set(ENCODINGS)}


def test_the_expected_instructions_are_in_the_code():
    words = np.concatenate([np.frombuffer(code, "<u4", len(code) // 4) for code in LOADED.values()])
    counts = {name: sum(np.sum(words & mask == bits) for mask, bits in ENCODINGS[name]) for name in ENCODINGS}
    assert {name for name, count in counts.items() if count >= 8} == EXPECTED[ISA], counts
