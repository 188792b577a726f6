"""Each of OpenCL's convolution algorithms, with every tile forced in turn."""

import math

import numpy as np
import pytest
import reference
from helpers import assert_close, assert_equal, in_layout, normal, poison, put, run, small_integers
from internals import has_tensor_cores, tensor_cores, with_each_config, without_plans

import nnops as nn
from nnops.cl.convolution import gemm
from nnops.cl.driver import launch

UNEVEN = ((2, 1), (0, 3))


def each_result(cl, x, w, bias, only, layout="NHWC", precision="default", **geometry):
    """Yield (config, NHWC result, exact result)."""
    with np.errstate(invalid="ignore"):
        exact = reference.conv2d(x, w, bias, **geometry)
    options = dict(geometry, layout=layout, weight_layout="OHWI", precision=precision, only=only)
    results = dict(with_each_config(nn.conv2d, cl, in_layout(x, layout), w, bias, **options))
    assert results
    for config, y in results.items():
        yield config, y if layout == "NHWC" else np.moveaxis(y, -3, -1), exact


def check_exactly(cl, x_shape, w_shape, only, dtype=np.float32, **options):
    x, w, bias = (small_integers(shape, dtype) for shape in (x_shape, w_shape, w_shape[:1]))
    for config, y, exact in each_result(cl, x, w, bias, only, **options):
        np.testing.assert_array_equal(
            y.round() if "winograd" in config else y, exact.astype(dtype), err_msg=config
        )


def check_non_finite(cl, x_shape, w_shape, only, dtype=np.float32, **options):
    x, w, bias = (normal(shape, dtype) for shape in (x_shape, w_shape, w_shape[:1]))
    x[0, 0, 0, 0], x[0, 5, 6, 1], x[-1, -1, 3, -1] = np.inf, np.nan, -np.inf
    for _, y, exact in each_result(cl, x, w, bias, only, **options):
        assert 0 < np.isfinite(exact).mean() < 1
        assert_close(y, exact, dtype, bound=5e-3 if options.get("precision") == "fast" else None)


@pytest.mark.parametrize(("channels", "filters", "layout"), [(16, 8, "NHWC"), (19, 7, "NCHW")])
def test_winograd_with_every_remainder(cl, channels, filters, layout):
    for side in range(3, 12):
        for dilation in (1, 1), (2, 3):
            geometry = dict(padding=UNEVEN, dilation=dilation, layout=layout)
            check_exactly(
                cl, (2, side, 15 - side, channels), (filters, 3, 3, channels), "winograd", **geometry
            )


@pytest.mark.parametrize(
    ("kernel", "channels", "dtype"),
    [((3, 3), 512, "float32"), ((5, 5), 48, "float32"), ((1, 7), 128, "float16")],
)
def test_winograd_keeps_the_bound_and_the_nan_rule(cl, kernel, channels, dtype):
    check_non_finite(cl, (2, 14, 13, channels), (8, *kernel, channels), "winograd", dtype, padding=UNEVEN)


def test_winograd_takes_a_large_batch_in_bands(cl):
    x, w = put(cl, normal((1, 30, 30, 16)), normal((8, 3, 3, 16)))
    images = 100 if nn.Device(cl)._backend.context.is_cpu else 3000
    batch, options = nn.broadcast_to(x, (images, 30, 30, 16)), dict(algorithm="winograd")
    assert nn.explain(nn.conv2d, batch, w, **options).workspace < 2.25 * batch.size * 4
    y = nn.conv2d(batch, w, **options)
    assert_close(y[0], reference.conv2d(np.asarray(x)[0], np.asarray(w)))
    assert bool(nn.all(y == y[0]))


@pytest.mark.parametrize(("channels", "groups"), [(3, 1), (8, 2), (1, 8)])
@pytest.mark.parametrize(("size", "stride"), [(3, 1), (7, 2), (4, 3)])
def test_direct_kernels_with_every_remainder(cl, channels, groups, size, stride):
    filters = (12 if channels > 1 else 1) * groups
    for width in range(size + 2, size + 2 + 9 * stride):
        dilation = (1, 1) if stride > 1 else (1 + width % 3, 1 + width % 2)
        geometry = dict(stride=(stride, stride), dilation=dilation, padding=UNEVEN, groups=groups)
        shapes = (2, 6 + width % 4, width, channels * groups), (filters, size, size, channels)
        check_exactly(cl, *shapes, "^direct", **geometry)
    check_non_finite(cl, (2, 19, 18, channels * groups), shapes[1], "^direct", **geometry)


@pytest.mark.parametrize(
    ("size", "stride", "channels", "dtype"),
    [(3, 1, 36, "float16"), (3, 2, 6, "float16"), (5, 1, 34, "float16"), (5, 2, 4, "float32")],
)
def test_strips_with_every_remainder(cl, size, stride, channels, dtype):
    options = dict(
        only="strips", dtype=dtype, stride=(stride, stride), padding=((9, 1), (2, 7)), groups=channels
    )
    for side in range(1, 14):
        dilation = (1, 1) if stride > 1 else (1 + side % 2, 1 + side % 3 // 2)
        check_exactly(
            cl, (2, 3 * side, 14 - side, channels), (channels, size, size, 1), dilation=dilation, **options
        )
    check_non_finite(cl, (2, 19, 18, channels), (channels, size, size, 1), **options)


@pytest.mark.parametrize(("stride", "layout", "dtype"), [(2, "NCHW", "float32"), (1, "NHWC", "float16")])
def test_strips_of_a_first_layer(cl, stride, layout, dtype):
    options = dict(only="strips", dtype=dtype, stride=(stride, stride), padding=UNEVEN, layout=layout)
    for side in range(1, 7):
        check_exactly(cl, (2, 5 * side, 8 - side, 3), (36, 3, 3, 3), **options)
    check_non_finite(cl, (2, 19, 18, 3), (8, 3, 3, 3), **options)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_dot_products_with_every_remainder(cl, dtype):
    for pixels, channels, filters in [(1, 8, 1), (2, 1032, 7), (5, 520, 13), (7, 2056, 6)]:
        check_exactly(cl, (2, 1, pixels, channels), (filters, 1, 1, channels), "dot products", dtype)


def test_split_k_takes_any_depth_and_always_gives_the_same_bits(cl):
    context, split_tiles = nn.Device(cl)._backend.context, [tile for tile in gemm.TILES if tile.split_k > 1]
    if all(
        tile.local_bytes(4) > context.local_bytes or tile.items > context.max_group for tile in split_tiles
    ):
        pytest.skip("the device's work-groups are too small for split-K")
    for channels in (4, 60, 64, 68, 164, 1000):
        check_exactly(cl, (1, 3, 7, channels), (20, 2, 3, channels), "split-K", padding=UNEVEN)
    x, w = normal((1, 7, 7, 512)), normal((64, 3, 3, 512))
    first, second = (dict(with_each_config(nn.conv2d, cl, x, w, only="split-K")) for _ in range(2))
    for config, y in first.items():
        assert_equal(y, second[config])


@pytest.fixture(params=["by mma", "by wgmma"])
def some_tensor_tiles(cl, request):
    """All of a kind on a GPU that has them. The stand-in is slow to compile, and gets one tile for each mode."""
    is_real = has_tensor_cores(cl)
    if not is_real and request.param != "by mma":
        pytest.skip("the stand-in has had its tiles")
    with tensor_cores(cl):
        yield lambda pattern: request.param if is_real else pattern


MODES = [
    ("float16", "default", "64x64 by mma"),
    ("float32", "fast", "64x64 by wgmma"),
    ("float32", "default", "64x64 by wgmma in three"),
]


@pytest.mark.parametrize(("dtype", "precision", "tile"), MODES)
def test_tensor_cores_with_every_remainder(cl, some_tensor_tiles, dtype, precision, tile):
    options = dict(only=some_tensor_tiles(tile), dtype=dtype, precision=precision, padding=UNEVEN)
    for width, filters in [(1, 16), (15, 24), (16, 64), (17, 72), (33, 136), (65, 264)]:
        check_exactly(cl, (1, 2, width, 72), (filters, 2, 3, 72), **options)
    for channels in (59, 60, 80):
        check_exactly(
            cl,
            (2, 5, 9, 2 * channels),
            (48, 3, 2, channels),
            groups=2,
            stride=(2, 1),
            dilation=(1, 2),
            **options,
        )
    check_non_finite(cl, (2, 11, 13, 72), (40, 3, 3, 72), **options)


@pytest.mark.parametrize(("dtype", "precision", "tile"), MODES[:2])
@pytest.mark.parametrize("some_tensor_tiles", ["by mma"], indirect=True)
def test_tensor_cores_on_first_layers_and_shallow_ones(cl, some_tensor_tiles, dtype, precision, tile):
    options = dict(only=some_tensor_tiles(tile), dtype=dtype, precision=precision, padding=UNEVEN)
    check_exactly(cl, (2, 9, 20, 3), (21, 7, 7, 3), stride=(2, 2), layout="NCHW", **options)
    check_non_finite(cl, (2, 19, 20, 3), (21, 7, 7, 3), stride=(2, 2), **options)
    check_exactly(cl, (2, 9, 20, 16), (20, 1, 1, 16), **options)


def test_three_products_keep_the_bound_over_a_long_sum(cl, some_tensor_tiles):
    x, w = normal((1, 4, 4, 3200)), normal((16, 3, 3, 3200))
    for _, y, exact in each_result(cl, x, w, normal((16,)), some_tensor_tiles(MODES[-1][-1])):
        assert_close(y, exact, np.float32)


def test_what_may_use_tensor_cores(cl):
    def tile(function, dtype, x, w, **options):
        return nn.explain(
            function, *(nn.ArraySpec(shape, dtype, device=cl) for shape in (x, w)), **options
        ).tile

    layer, matrices = [(32, 28, 28, 128), (128, 3, 3, 128)], [(2048, 2048)] * 2
    with tensor_cores(cl):
        assert "mma," in tile(nn.conv2d, "float16", *layer, algorithm="gemm", precision="strict")
        assert "mma," in tile(nn.conv2d, "float32", *layer, algorithm="gemm", precision="fast")
        assert "mma" not in tile(nn.conv2d, "float32", *layer, algorithm="gemm", precision="strict")
        assert "three" in tile(nn.conv2d, "float32", *layer, algorithm="gemm")
        assert "mma" not in tile(nn.conv2d, "int8", *layer, algorithm="gemm")
        assert "mma" not in tile(nn.conv2d, "float32", (1, 512, 512, 15), (64, 5, 5, 15), algorithm="gemm")
        assert "mma" not in tile(nn.matmul, "float32", *matrices)
        if nn.Device(cl)._backend.context.has_fast_local_memory:
            assert "mma" in tile(nn.matmul, "float16", *matrices)
            assert "mma," in tile(nn.linear, "float32", *matrices, precision="fast")


@pytest.mark.parametrize(
    ("dtype", "precision", "bound"), [("float16", "default", None), ("float32", "fast", 5e-3)]
)
def test_linear_and_stacked_products(cl, dtype, precision, bound):
    a, b = normal((3, 200, 264), dtype), normal((3, 264, 136), dtype)
    exact = a.astype(np.float64) @ b
    assert_close(nn.matmul(*put(cl, a, b)), exact, dtype)
    assert_close(run(nn.linear, cl, a[0], b[0].T, precision=precision), exact[0], dtype, bound)
    assert_close(nn.Linear(b[1].T, device=cl, precision=precision)(*put(cl, a[1])), exact[1], dtype, bound)
    with pytest.raises(ValueError, match="precision"):
        nn.Linear(b[0], precision="exact")


def test_weights_that_would_pack_over_the_limit_take_another_kernel(cl):
    def spec(dtype, *shapes):
        return [nn.ArraySpec(shape, dtype, device=cl) for shape in shapes]

    with tensor_cores(cl):
        assert "mma" not in nn.explain(nn.linear, *spec("float16", (32, 3), (34_000_000, 3))).tile
        assert nn.validate(nn.conv2d, *spec("float32", (1, 3, 3, 256), (240_000, 3, 3, 256)))
        assert (
            "limit"
            in nn.validate(
                nn.conv2d, *spec("float32", (3, 3, 256), (600_000, 3, 3, 256)), algorithm="winograd"
            ).reason
        )


def test_an_empty_view_is_not_realigned(cl):
    x, w = (
        nn.empty((1, 1, 5, 8), dtype=nn.float32, device=cl)[:, :0, :3, 1:5],
        nn.ones((3, 3, 4), dtype=nn.float32, device=cl),
    )
    layer = nn.DepthwiseConv2d(w, padding=2)
    layer(x)
    with nn.profile() as p:
        assert_equal(layer(x), np.zeros((1, 2, 5, 4)))
    assert [event.kernel for event in p.events if event.kernel != "download"] == ["depthwise"]


def test_where_ptx_does_not_build_the_portable_kernels_serve(cl):
    if has_tensor_cores(cl):
        pytest.skip("it builds on this device")
    x, w = normal((32, 32, 64), np.float16), normal((64, 3, 3, 64), np.float16)
    with tensor_cores(cl, stand_in=False):
        layer, (image,) = nn.Conv2d(w, device=cl, algorithm="gemm"), put(cl, x)
        assert "wgmma" in nn.explain(layer, image).tile
        for rows in range(27, 32):  # each kind of tile is tried once
            assert_close(layer(image[:rows]), reference.conv2d(x[:rows], w), np.float16)
        assert "an item" in nn.explain(layer, image[:26]).tile


@pytest.mark.parametrize(
    ("dtype", "tile"), [("float16", "96x64 by mma"), ("float32", "64x32 by mma in three")]
)
def test_a_driver_that_keeps_to_48_kb_still_has_tensor_cores(cl, monkeypatch, dtype, tile):
    from nnops.cl.nvidia import tensor_cores as module

    x, w = normal((1, 64, 64, 64), dtype), normal((64, 3, 3, 64), dtype)
    works, compile = module.TensorCores.works, launch.Kernel.compile

    def within_48_kb(kernel):
        macros = kernel._macros
        if kernel._name in ("tensor", "persistent"):
            rows = macros["TILE_PIXELS"] + macros["TILE_FILTERS"] * (1 + macros["SPLITS"])
            if macros["STAGES_USED"] * rows * 128 > 48 * 1024:
                raise nn.DeviceError("too much local memory")
        return compile(kernel)

    monkeypatch.setattr(launch.Kernel, "compile", within_48_kb)
    monkeypatch.setattr(gemm, "_cost", lambda *_: math.inf)  # on a large GPU it would win so small a layer
    backend = nn.Device(cl)._backend
    with tensor_cores(cl), without_plans(cl), pytest.MonkeyPatch.context() as patch:
        patch.setattr(module.TensorCores, "works", works)
        patch.setattr(backend, "algorithms", type(backend)(backend.context).algorithms)
        layer, (image,) = nn.Conv2d(w, device=cl, algorithm="gemm"), put(cl, x)
        for rows in (64, 63, 62, 60):  # each kind of large tile is tried once
            with nn.profile() as p:
                assert_close(layer(image[:, :rows]), reference.conv2d(x[:, :rows], w), dtype)
            assert "gemm" not in [event.kernel for event in p.events]
        assert tile in nn.explain(layer, image[:, :61]).tile


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(("algorithm", "groups"), [("gemm", 1), ("direct", 16)])
def test_operands_may_start_anywhere_in_their_buffers(cl, algorithm, groups, dtype):
    def shifted(array, offset):
        memory = nn.asarray(poison(array.size + 16, dtype), device=cl)
        view = memory[offset : offset + array.size].reshape(array.shape)
        view[...] = nn.asarray(array, device=cl)
        return view, memory

    x, w, bias = (small_integers(shape, dtype) for shape in [(2, 6, 7, 16), (16, 3, 3, 16 // groups), (16,)])
    exact, options = (
        reference.conv2d(x[:, ::-1], w, bias, groups=groups),
        dict(algorithm=algorithm, groups=groups),
    )
    layer = nn.Conv2d(w, bias, device=cl, **options)
    for offset in (0, 1, 2, 4, 8):
        (image, weights, shift), (out, memory) = (
            (shifted(a, offset)[0] for a in (x, w, bias)),
            shifted(exact * 0, offset),
        )
        assert_equal(nn.conv2d(image[:, ::-1], weights, shift, out=out, **options), exact)
        assert int(nn.isnan(memory).sum()) == 16
        assert_equal(layer(image), reference.conv2d(x, w, bias, groups=groups))


@pytest.mark.parametrize(
    ("channels", "size", "stride", "padding"), [(3, 7, 2, 3), (4, 3, 2, 0), (2, 5, 4, 1)]
)
def test_a_strided_first_layer_in_halves_keeps_nan_to_its_windows(cl, channels, size, stride, padding):
    x, w = normal((2, 13, 20, channels), np.float16), normal((24, size, size, channels), np.float16)
    x[0, 5, 8, 0], x[1, 7, 3, 1], x[1, 2, 19, 0] = np.nan, np.inf, np.nan
    options = dict(stride=(stride, stride), padding=((padding, padding),) * 2)
    with tensor_cores(cl):
        ((_, result),) = with_each_config(nn.conv2d, cl, x, w, only="128x64 by mma", **options)
    assert_close(result, reference.conv2d(x, w, **options), np.float16)
