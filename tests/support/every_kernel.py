"""Small calls that between them run every OpenCL kernel. `test_oclgrind.py` runs each group in a process of its own."""

import functools
import sys

import numpy as np
import pytest
from helpers import any_values, normal, put, small_integers
from internals import tensor_cores, with_each_config

import nnops as nn
from nnops.cl.driver import launch
from nnops.cl.driver.context import Context


def convolve(only, x_shape, w_shape, dtype=np.float32, poisoned=False, **options):
    x, w, bias = (small_integers(shape, dtype) for shape in (x_shape, w_shape, w_shape[:1]))
    if poisoned:
        x[0, 0, 0, 0] = np.nan
    assert dict(with_each_config(nn.conv2d, "cl", x, w, bias, padding=1, only=only, **options))


def gemm():
    convolve("128x64x16|128x8x8|split-K 4", (1, 2, 3, 4), (12, 2, 3, 4))
    convolve("32x32x16, 4x4 an item$|split-K 20", (1, 2, 3, 6), (10, 2, 3, 3), np.float16, groups=2)
    assert dict(with_each_config(nn.linear, "cl", normal((3, 8)), normal((6, 8)), only="dot products"))


def windows():
    convolve("indirect", (1, 3, 4, 3), (5, 2, 3, 3))
    convolve("^direct", (1, 3, 5, 3), (5, 3, 3, 3), stride=2)
    convolve("^direct", (1, 3, 5, 8), (8, 2, 2, 4), np.float16, groups=2)
    convolve("^direct", (1, 5, 5, 4), (4, 3, 3, 1), groups=4, dilation=2)
    convolve("strips", (1, 3, 4, 3), (4, 3, 3, 3), stride=2)
    convolve("strips", (1, 5, 6, 2), (2, 5, 5, 1), np.float16, groups=2, stride=2)
    convolve("^direct", (1, 3, 5, 3), (6, 2, 2, 1), groups=3)
    convolve("winograd", (1, 5, 3, 5), (3, 3, 3, 5), algorithm="winograd", poisoned=True)
    convolve("winograd 2", (1, 3, 5, 4), (4, 3, 3, 4), np.float16, algorithm="winograd")


def ranks_and_integers():
    x, w = put("cl", small_integers((1, 2, 2, 3, 2)), small_integers((3, 2, 2, 2, 2)))
    nn.conv3d(x, w, padding=1), nn.conv_transpose2d(x[0], w[:, 0], stride=2, algorithm="indirect")
    quant = nn.Quantization(0.5, 3)
    qx, qw = nn.quantize(x[0], quant), nn.quantize(w[:, 0], quant)
    nn.conv2d(qx, qw, padding=1, out_quant=quant), nn.depthwise_conv2d(qx, qw[:1], padding=1)


def tensors():
    with tensor_cores("cl"):
        # With eight filters, the store of eight halves crashes Oclgrind itself.
        convolve("64x64 by mma", (1, 1, 2, 3), (4, 2, 3, 3), np.float16)
        convolve("64x64 by mma", (1, 1, 4, 3), (4, 2, 3, 3), np.float16, poisoned=True, stride=2)
        nn.attention(*put("cl", *[normal((3, 8), np.float16)] * 3), causal=True)
        nn.attention(*put("cl", *[normal((3, 8))] * 3), mask=put("cl", normal((3, 3)))[0])
        (matrix,) = put("cl", normal((16, 24), np.float16))
        matrix.T @ matrix
        convolve("64x64 by wgmma", (1, 1, 2, 16), (5, 3, 3, 16), poisoned=True)


def arrays():
    x, indices = put("cl", normal((9, 35)), np.array([3, 0, 3]))
    for y in (
        x.T.copy() + x.T,
        x[:, ::2] * 2,
        x.sum(),
        x.max(axis=0),
        nn.argmax(x, axis=1),
        nn.cumulative_sum(x, axis=1),
    ):
        np.asarray(y)
    nn.searchsorted(nn.sort(x[:2].reshape(-1)), x[2]), nn.arange(5, device="cl"), nn.take(x, indices, axis=1)
    x[indices] = 1
    image = x.reshape(1, 9, 5, 7)
    for layout, margins in ("NHWC", ((1, 0), (0, 1))), ("NCHW", ((1, 0), (1, 0))):
        batch = nn.space_to_batch_nd(image, (2, 2), margins, layout=layout)
        np.asarray(nn.batch_to_space_nd(batch, (2, 2), margins, layout=layout))
    np.asarray(nn.max_pool2d(image, 3, padding=1))


def fused():
    x, y = put("cl", normal((3, 250)), normal((5, 250)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("nnops.cl.map.plan._LARGE", 0)
        np.asarray(nn.compile(lambda x: nn.roll(x, 1, axis=1) + nn.pad(x[1:], ((0, 1), (0, 0))))(x))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("nnops.cl.map.wide._WORTH_A_KERNEL", 0)
        rows, shifts = put("cl", normal((3, 32)), normal((3, 1), np.float16))
        np.asarray(rows[:, 8:] + shifts)  # eight halves at a time would crash Oclgrind itself
    np.asarray(nn.compile(lambda x, y: ((x[:, None, :19] - y[:, :19]) ** 2).sum(-1))(x, y))
    np.asarray(nn.global_avg_pool(y.reshape(1, 25, 50)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("nnops.cl.reduce.dense._WORTH_A_KERNEL", 0)
        (dense,) = put("cl", normal((3, 21, 12)))
        np.asarray(dense.sum(1)), np.asarray(dense.max(2))


def sorts_and_scans():
    long, rows, places = put("cl", normal((4400,)), normal((70, 3)), np.arange(40, dtype=np.int32) % 7)
    nn.sort(long.astype(nn.int8)), nn.argsort(rows.astype(nn.int8)), nn.cumulative_sum(long)
    nn.cumulative_sum(rows, axis=0), nn.bincount(places, long[:40])


def transforms():
    x, matrices = put("cl", normal((3, 44)), normal((3, 5, 5)))
    nn.fft.irfftn(nn.fft.rfftn(x)), nn.fft.rfft(x[0], 67), nn.fft.irfft(x[0], 15)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("nnops.cl.fourier.steps._WORTH_A_KERNEL", 0)
        nn.fft.irfft(nn.fft.rfft(x, 1024)), nn.fft.fft(x, 32, axis=0)
    nn.linalg.solve(matrices, x.T[:5]), nn.linalg.inv(matrices), nn.linalg.slogdet(matrices)
    nn.linalg.cholesky(matrices + 9 * nn.eye(5, dtype=nn.float32, device="cl"))


def operators():
    image, rows, indices = put("cl", normal((1, 4, 5, 6)), normal((2, 70)), np.array([[1], [0], [1]]))
    nn.layer_norm(rows), nn.softmax(image), nn.group_norm(image, 2), nn.group_norm(image, 2, layout="NCHW")
    nn.resize_image(image, (5, 3)), nn.resize_image(image, (3, 7), method="bicubic", layout="NCHW")
    (
        nn.adaptive_avg_pool2d(image, (3, 2)),
        nn.pad(image, 1, "reflect"),
        nn.resize_image(image, (3, 7), method="nearest"),
    )
    nn.grid_sample(image, image[..., :2])
    nn.max_pool2d(image[..., :4], 3, stride=2, padding=1), nn.avg_pool2d(image, (1, 5))
    nn.layer_norm(*put("cl", normal((1, 4100)))), nn.layer_norm(*put("cl", normal((3, 20)), *normal((2, 20))))
    nn.top_k(rows, 5), nn.scatter_nd(rows, indices, nn.gather_nd(rows, indices), reduction="add")
    nn.non_max_suppression(abs(image).reshape(-1, 4), rows[0, :30], 0.3)
    nn.compile(lambda x, i: nn.layer_norm(x[i] * 2 + x[0]))(*put("cl", normal((3, 20)), np.array([2, -3])))
    nn.lstm(image[0], *put("cl", normal((12, 6)), normal((12, 3))))


def products():
    q, k, mask, long = put("cl", normal((2, 5, 3)), normal((1, 7, 3)), normal((5, 7)), normal((70, 3)))
    nn.attention(q, k, k, mask=mask, causal=True), q @ q.mT
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("nnops.cl.attention.plan.MAX_SPAN", 64)
        nn.attention(q[0, :1], long, long)


def blocks():
    quant = nn.Quantization(np.ones((5, 2)), np.eye(5, 2, dtype=int), axis=1, block=16, bits=4)
    layer = nn.Linear(nn.quantize(normal((5, 32)), quant), device="cl")
    layer(normal((3, 32))), layer(normal((65, 32)))


def epilogues():
    x, residual, slopes = put("cl", normal((1, 3, 3, 4)), normal((1, 3, 3, 6)), normal((6,)))
    for algorithm in ("gemm", "winograd"):
        layer = nn.Conv2d(normal((6, 3, 3, 4)), padding=1, algorithm=algorithm, device="cl")
        nn.compile(lambda x, residual, layer=layer: nn.prelu(layer(x) + residual, slopes))(x, residual)


def excitation():
    first, second = (nn.Linear(normal(shape), device="cl") for shape in [(3, 12), (12, 3)])
    nn.compile(lambda x: x * second(first(x.mean(1, keepdims=True))))(*put("cl", normal((2, 5, 12))))
    nn.compile(lambda x: first(nn.roll(nn.roll(x, 1, axis=0), 2, axis=1)))(*put("cl", normal((2, 5, 12))))


def draws():
    rng = nn.random.Generator(nn.random.Philox(0), device="cl")
    rng.random(7, np.float32), rng.poisson([3.0, 30.0, 11.0])


def signals():
    (x,), sos = put("cl", normal((300,))), np.float32([[1, 2, 1, 1, -0.5, 0.25]])
    nn.signal.sosfilt(sos, x), nn.signal.upfirdn(sos[0], x[:20], 3, 2)
    nn.signal.convolve2d(x[:40].reshape(2, 20), sos.reshape(2, 3))
    nn.signal.lfilter(sos[0, :2], np.complex64([1, 0.5j]), x[:40], zi=x[:1])


def images():
    (x,) = put("cl", any_values((9, 35), np.uint8))
    nd = nn.ndimage
    (
        nd.gaussian_filter(x, 1, mode="constant"),
        nd.maximum_filter(x, (17, 3)),
        nd.median_filter(x[:3, :4], (3, 10)),
    )
    labels, count = nd.label(x > 128, np.ones((3, 3)))
    nd.center_of_mass(x, labels, range(count)), nd.find_objects(labels), nd.binary_fill_holes(x > 99)
    nd.distance_transform_edt(x > 9, return_distances=False, return_indices=True), nd.median_filter(x, 3)


def few():
    convolve("32x32x16, 4x4 an item$|1x4, 4 filters", (1, 2, 2, 2), (4, 3, 3, 2))
    nn.space_to_batch_nd(*put("cl", normal((1, 3, 2))), (2,), ((0, 1),))


GROUPS = {
    group.__name__: group
    for group in (
        *(gemm, windows, ranks_and_integers, tensors, arrays, fused, sorts_and_scans, transforms),
        *(operators, products, blocks, epilogues, excitation, signals, draws, images, few),
    )
}


def run_watched(group, fault=("", "")):
    """Print the kernels that ran. The pool is off: it would hide overruns, and hand out memory that was written."""
    kept = []  # Oclgrind mistakes a new buffer for a freed one that had its address

    def allocate(context, layout):
        kept.append(context._outside_the_pool(layout))
        return kept[-1]

    Context.allocator = lambda context, layout: functools.partial(allocate, context, layout)
    read, compile, names = launch._read, launch.Kernel.compile, set()
    launch._read = lambda name: read(name).replace(*fault)
    launch.Kernel.compile = lambda kernel: (names.add(kernel._name), compile(kernel))[1]
    GROUPS[group]()
    nn.synchronize()
    print(nn.Device("cl").description, *sorted(names), sep="\n")


if __name__ == "__main__":
    run_watched(sys.argv[1], *[sys.argv[2:]] * (len(sys.argv) > 2))
