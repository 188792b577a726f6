"""CPU kernels touch no byte outside their arrays. `with_each_config` puts the same guards around every tile."""

import inspect
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from amx_stand_in import amx_everywhere
from every_operator import CALLS, QUANT
from guard_pages import HAS_MPROTECT
from helpers import ROOT, any_values, assert_equal, normal
from internals import checked_memory, promoted

import nnops as nn
from nnops._core.convolution.problem import Convolution
from nnops._core.convolution.requantization import DYNAMIC
from nnops._interop.quantized import with_quant
from nnops._ops.integer_products import centered_matmul
from nnops.cpu.convolution import dots
from nnops.cpu.convolution.byte_depthwise import BYTE_DEPTHWISE
from nnops.cpu.runtime import compiler, pool

pytestmark = pytest.mark.skipif(not HAS_MPROTECT, reason="no mprotect on this system")


def by_dot_products(x, w):
    """A host that lacks the instruction spells it out."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(nn.Device("cpu")._backend.algorithms, Convolution, [BYTE_DEPTHWISE])
        patch.setattr(dots, "byte_dot", lambda host, own=dots.byte_dot: own(host) or dots.MIXED_BYTES)
        return nn.conv2d(x, w, padding=1, groups=w.shape[0], out_quant=QUANT).values


def on_amx(x, w):
    with amx_everywhere():
        return nn.conv2d(x, w, padding=1)


def image_results(x):
    nd, is_first = nn.ndimage, np.arange(x.ndim) < 2
    labels, count = nd.label(x > 0, np.ones([3] * x.ndim))
    return [
        *(
            nd.gaussian_filter(x, 2, mode="constant"),
            nd.uniform_filter(x, 37),
            nd.minimum_filter(x, footprint=x[:9, :20] > -2),
        ),
        *(nd.median_filter(x, np.where(is_first, side, 1)) for side in (5, 33)),
        *(labels, nd.center_of_mass(abs(x), labels, range(1, count + 1)), nd.binary_fill_holes(x > 0)),
        *nd.distance_transform_edt(x > -1, return_indices=True),
    ]


def calls():
    for name, call in CALLS.items():
        yield lambda call=call: call(*call.arrays)
        if ("pool" in name or "resize" in name) and "layout" in inspect.signature(call.function).parameters:
            yield lambda call=call: call(*call.arrays, layout="NCHW")
    x, w, photo = normal((1, 7, 9, 18)), normal((19, 3, 3, 18)), normal((1, 10, 22, 3))
    qx, qw = nn.quantize(x, QUANT), nn.quantize(w, nn.Quantization(0.05))
    yield lambda: [promoted(nn.cumsum, normal((515, 513)), axis) for axis in (0, 1)]
    yield lambda: [promoted(nn.fft.rfft2, normal((262, 150)))]
    yield lambda: [nn.conv2d(x, w, padding=1, algorithm="winograd")]
    yield lambda: [on_amx(x, w)]
    yield lambda: [nn.conv2d(photo, w[..., :3], padding=1, algorithm="indirect")]
    yield lambda: [nn.conv3d(photo, w[:, None, ..., :3].repeat(2, 1), padding=1)]
    yield lambda: [nn.conv2d(photo[0, ..., 0], w[0, ..., 0], padding=1)]
    yield lambda: [nn.conv2d(qx, qw, padding=1, out_quant=QUANT).values]
    yield lambda: [by_dot_products(qx[..., :12], qw[:12, ..., :1])]
    yield lambda: [nn.conv2d(with_quant(nn.asarray(x), DYNAMIC), qw, padding=1)]
    yield lambda: [nn.space_to_batch_nd(photo.transpose(0, 3, 1, 2).copy(), (2, 2), layout="NCHW")]
    taps, tall = normal((3, 3, 18)), normal((1, 8 * nn.get_num_threads() + 40, 61, 18))
    yield lambda: [
        nn.compile(lambda x: nn.conv2d(nn.depthwise_conv2d(x, taps, padding=1), w[:18, :1, :1]) + x)(tall)
    ]
    yield lambda: [nn.compile(lambda x: nn.conv2d(x * x[:, :1, :1], w[:, :1, :1]))(x)]
    for weights in w, w[:, :1, :1]:
        yield lambda weights=weights: [
            nn.compile(lambda x: nn.conv2d(nn.roll(nn.roll(x, 2, 1), 1, 3), weights))(x)
        ]
    blocks = nn.Quantization(np.ones((5, 3)), np.eye(5, 3, dtype=int), axis=1, block=16, bits=4)
    yield lambda: list(
        map(nn.Linear(nn.quantize(normal((5, 48)), blocks)), [normal((1, 48)), normal((13, 48))])
    )
    yield lambda: [nn.softmax(x, axis=1)]
    yield lambda: [nn.signal.fftconvolve(normal((181, 183)), w[0, 0])]
    line, sos = normal((3, 1003)), np.float32([[1, 2, 1, 1, -0.5, 0.25]])
    yield lambda: [nn.signal.sosfiltfilt(sos, line), nn.signal.upfirdn(line[0, :50], line, 3, 2)]
    yield lambda: [nn.signal.lfilter(sos[0], a, line) for a in (sos[0, 3:], np.float32([1, *[0.01] * 99]))]
    for image in (photo[0], normal((70, 131))):
        yield lambda image=image: image_results(image)
    for grid in (photo[..., :2], photo[..., :2].clip(0.2, 0.7)):  # over the edges, and up to the last pixel
        yield lambda grid=grid: [
            nn.grid_sample(x, grid, method="bicubic", layout=at) for at in ("NHWC", "NCHW")
        ]
    yield lambda: [nn.compile(lambda q: nn.quantize(nn.silu(nn.dequantize(q)), QUANT).values)(qx)]
    yield lambda: [nn.random.Generator(nn.random.Philox(0)).random(37, np.float32)]
    yield lambda: [nn.random.Generator(nn.random.Philox(0)).poisson(np.arange(37.0))]
    yield lambda: nn.compile(lambda x: (x.sum(axis=(0, 1, 2)), x.sum()))(x)
    yield lambda: [nn.compile(nn.matmul)(normal((2, 17, 5)), normal((2, 5, 19)))]
    a, b = (nn.asarray(any_values((2, 37, 37), dtype)) for dtype in ("int8", "uint8"))
    yield lambda: [centered_matmul(a, right, np.int8(3), np.uint8(9)) for right in (b, b.mT)]
    yield lambda: [nn.compile(nn.matmul)(a.astype(np.float16) / 99, b.astype(np.float16))]
    for weights, options in [
        (w[:18], dict(algorithm="indirect")),
        (w[:18], dict(algorithm="winograd")),
        (w[:18, :1, :1], {}),
        (w[:18, ..., :1], dict(groups=18)),
    ]:

        def block(x, residual, weights=weights, options=options):
            return nn.prelu(nn.conv2d(x, weights, padding="same", **options) + residual, w[0, 0, 0])

        yield lambda block=block: list(map(nn.compile(block), [x, x], [-x, x]))
    yield lambda: [nn.gather_nd(normal((5, 1001)), np.arange(200)[:, None] % 5)]
    yield lambda: [nn.compile(lambda i: nn.bincount(i, i, 5))(np.arange(301) % 5)]
    for shape in (5, 101), (505,):
        operands = normal(shape), np.array([[4], [-1], [0]]), normal((3, *shape[1:]))
        yield lambda operands=operands: [nn.compile(nn.scatter_nd)(*operands)]


def test_every_kernel_stays_inside_its_arrays(monkeypatch):
    ran, load = set(), pool.load
    monkeypatch.setattr(pool, "load", lambda recipe: (ran.add(".".join(recipe[:2])), load(recipe))[1])
    nn.Device("cpu")._plans.clear()
    for call in calls():
        with checked_memory():
            results = call()
        for guarded, plain in zip(results, call(), strict=True):
            assert_equal(guarded, plain)
    folder = Path(pool.__file__).parents[1]
    modules = "|".join(compiler.kernel_files())
    sources = "".join(path.read_text() for path in folder.rglob("*.py"))
    named = set(re.findall(rf'"((?:{modules})\.(?!py")\w+)"', sources))
    assert len(named) > 15
    assert named - ran == set()


PLANTED = """
import sys
import numpy as np, nnops as nn
from guard_pages import guarded
from nnops._base.operand import Operand
from nnops._core.indexing.problem import gather
from nnops.cpu.indexing.gathering import GatherPlan

step, index, width, room = map(int, sys.argv[1:])
take = GatherPlan(gather([Operand((9, width), nn.uint8, (step, 1)), Operand((1,), nn.int64, (1,))], 0), None).run
with guarded():
    take(np.zeros(room, "u1"), np.zeros(4, "u1"), np.array([index]))
"""


@pytest.mark.parametrize(
    ("sizes", "is_caught"),
    [((1, 3, 1, 1), False), ((1, 4, 1, 1), True), ((2, 0, 2, 1), True), ((-1, 4, 2, 2), True)],
    ids=["no fault", "a read past the end", "a write past the end", "a read before the start"],
)
def test_a_planted_fault_of_a_few_bytes_is_caught(sizes, is_caught):
    """The kernel is told wrong sizes for its four bytes of input."""
    command = [sys.executable, "-c", PLANTED, *map(str, sizes)]
    code = subprocess.run(command, cwd=ROOT / "tests" / "support", timeout=300).returncode
    assert code in ((-signal.SIGSEGV, -signal.SIGBUS) if is_caught else (0,))
