"""What has to hold on every OpenCL driver. `.ci/check-drivers` runs this file on several."""

import contextlib
import functools
import inspect
import math
import os
import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyopencl
import pytest
import reference
from fake_devices import fake_device
from helpers import assert_close, assert_equal, normal, positive, put, small_integers
from internals import with_each_config, without_plans
from test_tflite_models import models, photo  # noqa: F401

import nnops as nn
from nnops._cli import self_test
from nnops.cl.convolution import calibration
from nnops.cl.driver import clock, launch, platforms, programs
from nnops.cl.driver.context import Context
from nnops.cl.driver.profile import Subgroups, offered_subgroups


def test_this_is_the_driver_that_was_asked_for(cl):
    device = nn.Device(cl).queue.device
    assert os.environ.get("NNOPS_CL_DEVICE", "").lower() in f"{device.platform.name} {device.name}".lower()
    assert device.max_work_group_size <= int(os.environ.get("POCL_MAX_WORK_GROUP_SIZE", 2**20))


@pytest.mark.parametrize("family", self_test.CHECKS)
def test_each_family_of_kernels(cl, family):
    assert self_test.error_of(self_test.CHECKS[family], nn.Device(cl)) <= self_test.BOUND


def test_the_self_test_leaves_out_no_portable_kernel(cl):
    with without_plans(cl) as context:
        ran, compiled = set(), context.compiled
        context.compiled = lambda name, source: (ran.add(name), compiled(name, source))[1]
        for check in self_test.CHECKS.values():
            self_test.error_of(check, nn.Device(cl))
    sources = "".join(path.read_text() for path in Path(launch.__file__).parents[1].rglob("*.cl"))
    on_tensor_cores = {path.stem for path in (Path(launch.__file__).parents[1] / "nvidia").glob("*.cl")}
    portable = set(re.findall(r"^KERNEL (\w+)\(", sources, re.MULTILINE)) - on_tensor_cores - {"strips"}
    assert portable <= ran


def test_a_fault_in_a_kernel_fails_the_self_test(cl, monkeypatch):
    read = launch._read
    monkeypatch.setattr(launch, "_read", lambda name: read(name).replace("chunk > 0", "chunk > 1"))
    with without_plans(cl):
        assert self_test.error_of(self_test.CHECKS["column scan"], nn.Device(cl)) > self_test.BOUND


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_gemm_tiles(cl, dtype):
    x, w = small_integers((1, 9, 9, 16), dtype), small_integers((16, 3, 3, 16), dtype)
    only = "gemm (32x32x16|128x8x8)" if dtype == "float32" else "gemm 128x8x8"
    results = dict(with_each_config(nn.conv2d, cl, x, w, only=only))
    assert results
    for y in results.values():
        assert_equal(y, reference.conv2d(x, w))


def test_every_half_is_loaded_exactly_and_stored_by_one_rounding(cl):
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    assert_equal(put(cl, halves)[0].astype(nn.float32), halves.astype(np.float32))
    finite = np.sort(halves[np.isfinite(halves)]).astype(float)
    ties = np.append((finite[1:] + finite[:-1]) / 2, [-65520, 65520])
    for dtype in [np.float32, np.float64][: 1 + nn.Device(cl)._backend.has_float64]:
        values = np.stack(
            [np.nextafter(ties.astype(dtype), dtype(to)) for to in (-np.inf, np.inf)] + [ties]
        ).astype(dtype)
        with np.errstate(over="ignore"):
            assert_equal(put(cl, values)[0].astype(nn.float16), values.astype(np.float16))


def test_gemm_in_half_arithmetic(cl):
    if not nn.Device(cl)._backend.context.has_half:
        pytest.skip("this driver has no cl_khr_fp16")
    for channels in (64, 3):  # loaded in quads, and one by one
        x, w = normal((1, 9, 9, channels), "float16"), normal((20, 5, 5, channels), "float16", seed=1)
        only = "gemm 32x32x16, 4x4 an item(, in halves)?$"
        (_, plain), (_, in_halves) = sorted(
            with_each_config(nn.conv2d, cl, x, w, only=only, precision="fast")
        )
        assert_close(in_halves, reference.conv2d(x, w), "float16")
        assert (in_halves != plain).any()


@contextlib.contextmanager
def compiling_with(cl, subgroups):
    """Yields the names of the kernels that the driver has built with subgroups."""
    built, build = [], programs.build

    def noted(context, device, name, source, keeps_binary, dialect):
        kernel = build(context, device, name, source, keeps_binary, dialect)
        built.extend([name] * ("HAS_SUBGROUPS" in dialect))
        return kernel

    with without_plans(cl) as context, pytest.MonkeyPatch.context() as patch:
        patch.setattr(programs, "build", noted)
        context.subgroups, context.compiled = subgroups, functools.cache(context._compile)
        yield built


@pytest.fixture
def subgroups(cl):
    """Also where they are too slow for the profile to use them."""
    return offered_subgroups(nn.Device(cl).queue.device) or pytest.skip("this driver has no subgroups")


@pytest.mark.parametrize(
    "changes", [{}, dict(shuffle=None, are_in_order=False)], ids=["as offered", "as on AMD"]
)
def test_softmax_and_norms_in_subgroups(cl, subgroups, changes):
    if changes and subgroups.shuffle == "warp_shuffle":
        pytest.skip("NVIDIA's warps have nothing but shuffles")
    with compiling_with(cl, subgroups._replace(**changes)) as built:
        for shape in [(70, 3), (33, 20), (9, 60), (5, 197), (3, 1000), (2, 500, 2), (2, 100, 5), (2, 9, 40)]:
            x = normal(shape)
            assert_close(nn.softmax(*put(cl, x), axis=1), np.exp(x) / np.exp(x).sum(1, float, keepdims=True))
        x = normal((5, 768)).astype(float)
        exact = (x - x.mean(1, keepdims=True)) / x.std(1, keepdims=True)
        assert_close(nn.layer_norm(*put(cl, x.astype(np.float32)), eps=0), exact)
    assert set(built) == {"normalize_held", "normalize_rows"}


def test_trees_have_the_same_bits_in_subgroups(cl, subgroups):
    def results():
        for shape in [(70, 40), (3, 9000), (1, 5000, 2), (2, 3000, 5)]:
            (x,) = put(cl, normal(shape))
            yield from (x.sum(axis=1), nn.argmax(x, axis=1), nn.any(x > 3, axis=1))
            if shape[1] >= 5000:
                yield nn.softmax(x, axis=1)
        yield nn.avg_pool2d(*put(cl, normal((1, 2, 600, 2))), (1, 300))

    with compiling_with(cl, None):
        plain = [np.asarray(y) for y in results()]
    with compiling_with(cl, subgroups) as built:
        for y, same in zip(results(), plain, strict=True):
            assert_equal(y, same)
    assert set(built) == {"reduce", "normalize_sets", "resample"}


def test_scans_in_subgroups(cl, subgroups):
    with compiling_with(cl, subgroups) as built:
        for shape in [
            (100, 5),
            (40, 100),
            (7, 333),
            (3, 1500),
            (2, 9000),
        ]:  # rows start anywhere in a subgroup
            x = small_integers(shape, "int64") << 30
            assert_equal(nn.cumulative_sum(*put(cl, x), axis=1), x.cumsum(axis=1))
    assert built


def test_a_kernel_that_does_not_build_with_subgroups_goes_without(cl):
    with compiling_with(cl, Subgroups("1.2", "no_such_shuffle", False)) as built:
        assert self_test.error_of(self_test.CHECKS["sum"], nn.Device(cl)) <= self_test.BOUND
    assert not built


def test_a_calibration_runs(cl, monkeypatch):
    monkeypatch.setattr(calibration, "_LONG_ENOUGH", 0)
    monkeypatch.setattr(calibration, "_RUNS", 1)
    with without_plans(cl) as context:
        context.max_group = min(context.max_group, 64)  # larger tiles take long to compile
        assert all(0 < rate < math.inf for rate in calibration.measure_rates(context))


def test_a_real_model_three_times(cl, models):  # noqa: F811
    ours, on_the_cpu = (nn.load_model(models["face_landmark"], device=device) for device in (cl, "cpu"))
    x = photo((1, 192, 192, 3))
    for image in (x, x[:, ::-1], x[:, :, ::-1]):
        for y, exact in zip(ours(image), on_the_cpu(image), strict=True):
            assert_close(y, exact, bound=1e-4)


@pytest.mark.parametrize("algorithm", ["indirect", "gemm"])
def test_a_long_dot_product_is_right_or_refused(cl, algorithm):
    (ones,) = put(cl, np.ones((1, 1, 1, 100_000), np.float32))
    for convolve in [nn.compile(lambda x: nn.conv2d(x * 1, x, algorithm=algorithm) * 1)] * 3:
        try:
            assert_equal(convolve(ones), [[[[100_000]]]])
        except nn.UnsupportedError as refusal:
            assert "llvmpipe" in str(refusal) and "rusticl" in str(refusal)  # noqa: PT017, PT018
    assert_equal(nn.conv2d(ones[..., :8], ones[..., :8], algorithm=algorithm), [[[[8]]]])


@pytest.mark.parametrize(
    ("only", "shape"),
    [
        ("gemm 32x32x16, 4x4 an item$", (1, 1, 1, 40_000)),
        ("indirect 4x4", (1, 1, 1, 40_000)),
        ("direct 1x4, 4 filters", (1, 100, 100, 4)),
        ("direct 1x4, 4 channels", (1, 200, 200, 1)),
    ],
)
def test_without_float64_a_long_dot_product_is_summed_in_blocks(cl, only, shape):
    """One running sum would stay at 2**24, to which float32 can't add 1. Only the first block is lost."""
    x, w = np.ones(shape, np.float32), np.ones(shape, np.float32)
    x.flat[0] = 2**24
    with without_plans(cl) as context:
        context.has_float64 = False
        ((_, y),) = with_each_config(nn.conv2d, cl, x, w, only=only)
    assert 0 <= 2**24 + 40_000 - y.item() <= 2**14


def test_extremes_of_signed_bytes(cl):
    values = np.int8([[-128, -7, -128], [127, 5, 127]])
    (x,) = put(cl, values)
    assert_equal(x.max(axis=1), [-7, 127], np.int8)
    assert_equal(x.min(axis=1), [-128, 5], np.int8)
    assert_equal(x ** x[1], values ** values[1], np.int8)


def test_zeros_keep_their_signs_and_nan_is_not_taken_for_zero(cl):
    zeros = np.float32([0.0, -0.0])
    assert_equal(np.signbit(np.asarray(nn.nextafter(*put(cl, zeros, -zeros)))), [True, False])
    roots = np.asarray(nn.sqrt(*put(cl, np.complex64([complex(np.inf, np.nan), complex(np.inf, -1)]))))
    assert_equal(roots.imag, [np.nan, 0])
    assert np.signbit(roots.imag[1])


def test_a_device_is_picked_by_its_whole_name_before_a_part_of_another(monkeypatch):
    monkeypatch.setattr(platforms, "all_devices", lambda: [fake_device("cpu-Xeon"), fake_device("Xeon")])
    assert [inspect.unwrap(platforms._find)(None, name) for name in ("XEON", "xeo")] == [1, 0]


@pytest.mark.parametrize("limit", [24, 1])
def test_a_driver_may_cap_a_kernels_work_group(cl, monkeypatch, limit):
    launched, start = set(), launch.Kernel._start_by_pyopencl
    # Tensor cores refuse a smaller group, which their own driver never asks for.
    monkeypatch.setattr("nnops.cl.nvidia.tensor_cores.splitting_pays", lambda capability: False)
    monkeypatch.setattr(Context, "group_limit", lambda context, built: limit)
    monkeypatch.setattr(launch, "_enqueue", None)
    monkeypatch.setattr(
        launch.Kernel,
        "_start_by_pyopencl",
        lambda kernel, ready, extras: (launched.add(ready.owner._group), start(kernel, ready, extras))[1],
    )
    cooperative = ["gemm convolution", "sum", "softmax", "pooling", "top-k", "suppression", "lstm", "replay"]
    cooperative += ["squeeze-and-excite"]
    long = positive((2, 40_000))
    with without_plans(cl):
        for family in cooperative if limit > 1 else cooperative[:3]:
            assert self_test.error_of(self_test.CHECKS[family], nn.Device(cl)) <= self_test.BOUND, family
        (x,) = put(cl, long)  # so long that work-groups share a row
        assert_close(x.sum(axis=1), long.sum(axis=1, dtype=float))
        assert_close(nn.softmax(x), np.exp(long) / np.exp(long).sum(1, float, keepdims=True))
    assert 0 < max(launched) <= limit


def test_arguments_stay_within_the_devices_limit(cl, monkeypatch):
    passed, set_arguments = [], launch._set_arguments

    def measured(ready, tensors, scalars):
        extras = set_arguments(ready, tensors, scalars)
        by_value = [*scalars, b"" if ready.owner._sizes_in_buffer else ready.owner._sizes]
        passed.append(8 * (len(tensors) + len(extras)) + sum(memoryview(value).nbytes for value in by_value))
        return extras

    monkeypatch.setattr(launch, "_set_arguments", measured)
    arrays, cube = [small_integers((5, 7), seed=seed) for seed in range(12)], small_integers((2,) * 20)
    with without_plans(cl) as context:
        context.max_argument_bytes = 1024
        total = nn.compile(lambda *terms: sum(terms[1:], terms[0]))
        assert len(nn.explain(total, *put(cl, *arrays)).steps) == 1
        for _ in range(3):
            assert_equal(total(*put(cl, *arrays)), sum(arrays))
        x, y = put(cl, cube, cube[::-1])
        assert_equal(
            nn.where(x > 0, nn.permute_dims(x, range(20)[::-1]), y), np.where(cube > 0, cube.T, cube[::-1])
        )
    assert max(passed) <= 1024


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        (dict(version="OpenCL 1.1 Mesa 22.3.6"), "OpenCL 1.1"),
        (dict(compiler_available=False), "no compiler"),
        (dict(profile="EMBEDDED_PROFILE"), "64-bit integers"),
    ],
)
def test_a_device_that_cannot_build_our_kernels_is_passed_over(monkeypatch, changes, reason):
    devices = [fake_device("Old", **changes), fake_device("Host", type=pyopencl.device_type.CPU)]
    monkeypatch.setattr(platforms, "all_devices", lambda: devices)
    assert inspect.unwrap(platforms._find)(None, "") == 1
    with pytest.raises(nn.DeviceError, match=rf"Old \(Vendor.*{reason}"):
        Context(devices[0])


@pytest.mark.parametrize("tick", [1, 125 / 3])
def test_event_times_are_read_in_the_drivers_own_unit(cl, monkeypatch, tick):
    readings = iter([(0, 0, 0), (0, 50_000 / tick, 90_000), (20_000_000, 20_040_000 / tick, 20_100_000)])
    monkeypatch.setattr(clock, "_both_clocks", lambda queue, buffer: next(readings))
    with without_plans(cl) as context:
        assert context._tick == (1 if tick == 1 else pytest.approx(tick, rel=0.01))
        times = SimpleNamespace(queued=0, start=0, end=3_000_000 / tick)
        with context.timing() as timings:
            context.note("kernel", SimpleNamespace(wait=lambda: None, profile=times))
        assert timings[0].interval()[1] == pytest.approx(3e6, rel=0.01)


def test_a_kernel_that_does_not_build_names_the_driver(cl):
    context = nn.Device(cl)._backend.context
    with pytest.raises(nn.DeviceError, match=rf"{re.escape(context.device.platform.name)}.*kernel k"):
        context.compiled("k", "kernel void k() { nonsense; }")


def test_a_large_window_is_pooled_an_axis_at_a_time(cl):
    x = normal((1, 80, 90, 1))
    with nn.Device(cl)._backend.context.timing() as launches:
        y = nn.max_pool2d(*put(cl, x), 31, stride=2, padding=9)
    assert_equal(y, nn.max_pool2d(x, 31, stride=2, padding=9))
    assert [launched.kernel for launched in launches].count("resample") == 2


def test_a_position_is_found_among_fused_terms(cl):
    a, b = small_integers((5, 1, 16)), small_integers((7, 16), seed=1)
    nearest = nn.compile(lambda a, b: nn.argmin((a - b) ** 2, axis=0))
    assert_equal(nearest(*put(cl, a, b)), ((a - b) ** 2).argmin(axis=0))
