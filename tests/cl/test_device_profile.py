"""The device profile, and the choices that rest on it, for GPUs that are known only by their drivers' answers."""

import itertools

import numpy as np
import pytest
from fake_devices import AMD_CDNA, H200, INTEL_XE, RTX_4090, fake_device
from helpers import assert_close, normal, put
from internals import planning_as, without_plans

import nnops as nn
from nnops.cl.codegen.reduction_groups import capacity
from nnops.cl.convolution import calibration
from nnops.cl.driver.profile import DeviceProfile, Rates, Subgroups, store_rates


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NNOPS_CACHE_DIR", str(tmp_path))
    return tmp_path


def choice(cl, images, side, channels, filters, taps, dtype="float32", **options):
    shapes = (images, side, side, channels), (filters, taps, taps, channels)
    (step,) = nn.explain(nn.conv2d, *(nn.empty(s, dtype=dtype, device=cl) for s in shapes), **options).steps
    return f"{step.algorithm} {step.tile}"


def test_an_h200_keeps_the_figures_that_were_fitted_on_it(cache):
    store_rates(H200, Rates(1, 1, 1))
    profile = DeviceProfile(H200)
    assert profile.rates == Rates(128, 16, 12_000)
    assert (profile.simd_width, profile.group_size, profile.unit_registers) == (32, 256, 2**16)
    assert not profile.has_half
    assert capacity(profile) == 132 * 2048


@pytest.mark.parametrize(
    ("layer", "chosen"),
    [
        ((1, 224, 3, 32, 3), "direct 1x8, 4 filters"),
        ((1, 224, 3, 64, 7), "gemm 128x64x16, 8x8 an item"),
        ((1, 56, 64, 64, 3), "gemm 32x32x16, 4x4 an item, split-K 4"),
        ((1, 56, 64, 256, 1), "gemm 32x32x16, 4x4 an item"),
        ((1, 14, 256, 256, 3), "gemm 32x16x8, 4x4 an item, split-K 14"),
        ((1, 7, 2048, 512, 1), "gemm 16x16x8, 4x4 an item, split-K 20"),
        ((32, 28, 128, 128, 3), "gemm 128x64x16, 8x8 an item"),
        ((32, 14, 256, 256, 3), "gemm 64x64x16, 8x4 an item"),
        ((32, 112, 32, 16, 1), "gemm 128x16x16, 4x4 an item"),
    ],
)
def test_an_h200_gets_the_portable_kernels_that_were_timed_on_it(cl, layer, chosen):
    with planning_as(cl, DeviceProfile(H200)):
        assert choice(cl, *layer, precision="strict") == chosen


@pytest.mark.parametrize(
    ("device", "units", "simd_width", "rates"),
    [
        (AMD_CDNA, 104, 64, Rates(64, 4, 12_000, 2)),
        (fake_device(**vars(AMD_CDNA) | dict(wavefront_width_amd=0)), 104, 32, Rates(128, 8, 12_000, 2)),
        (INTEL_XE, 6, 32, Rates(128, 8, 12_000, 2)),
        (RTX_4090, 128, 32, Rates(128, 8, 12_000)),
        (fake_device("Unknown"), 8, 32, Rates(128, 8, 12_000)),
    ],
)
def test_each_vendors_answers_are_read_in_its_own_terms(device, units, simd_width, rates):
    profile = DeviceProfile(device)
    assert (profile.compute_units, profile.simd_width, profile.rates) == (units, simd_width, rates)


def test_wavefronts_of_64_get_the_right_sums(cl):
    with without_plans(cl) as context:
        context.simd_width = 64
        for shape in [(5, 3000), (3, 700, 3), (2, 40, 100)]:
            x = normal(shape)
            assert_close(put(cl, x)[0].sum(axis=1), x.sum(1, float))
            assert_close(nn.softmax(*put(cl, x), axis=1), np.exp(x) / np.exp(x).sum(1, float, keepdims=True))


def test_a_small_gpu_is_filled_without_splitting_its_sums(cl):
    with planning_as(cl, DeviceProfile(INTEL_XE)):
        assert "split-K" not in choice(cl, 1, 56, 64, 64, 3, precision="strict")


def test_stored_rates_decide_whether_winograd_pays(cl, cache):
    chosen = []
    for rates in (Rates(128, 16, 12_000), Rates(128, 0.25, 12_000), Rates(128, 16, 10**8)):
        store_rates(INTEL_XE, rates)
        with planning_as(cl, DeviceProfile(INTEL_XE)):
            chosen.append(choice(cl, 8, 28, 128, 128, 3).split()[0])
    assert chosen == ["winograd", "gemm", "gemm"]


def test_stored_rates_serve_one_device_and_driver_until_they_are_damaged(cache):
    estimated, measured = DeviceProfile(INTEL_XE).rates, Rates(64, 2, 2**16)
    store_rates(INTEL_XE, measured)
    assert DeviceProfile(INTEL_XE).rates == measured
    for other in (dict(name="Other"), dict(driver_version="2.0"), dict(max_compute_units=80)):
        assert DeviceProfile(fake_device(**vars(INTEL_XE) | other)).rates == estimated
    (stored,) = cache.glob("calibration/*")
    stored.write_bytes(stored.read_bytes()[:-1])
    assert DeviceProfile(INTEL_XE).rates == estimated
    store_rates(INTEL_XE, measured)
    assert DeviceProfile(INTEL_XE).rates == measured


@pytest.mark.parametrize(
    ("device", "subgroups"),
    [
        (H200, Subgroups("1.2", "warp_shuffle", True)),
        (AMD_CDNA, Subgroups("2.0", None, False)),
        (INTEL_XE, Subgroups("1.2", "intel_sub_group_shuffle", False)),
        (
            fake_device("Mesa", extensions="cl_khr_subgroup_shuffle"),
            Subgroups("3.0", "sub_group_shuffle", False),
        ),
        (fake_device("Plain"), None),
    ],
)
def test_subgroups_are_reached_as_the_driver_declares_them(device, subgroups):
    assert DeviceProfile(device).subgroups == subgroups


def test_half_arithmetic_needs_leave_and_must_be_faster(cl, cache):
    def is_in_halves(dtype, precision):
        with planning_as(cl, DeviceProfile(INTEL_XE)):
            return "in halves" in choice(cl, 8, 28, 256, 256, 1, dtype, precision=precision)

    assert is_in_halves("float16", "fast")
    assert not is_in_halves("float16", "default")
    assert not is_in_halves("float32", "fast")
    store_rates(INTEL_XE, Rates(128, 8, 12_000, half_speedup=1))
    assert not is_in_halves("float16", "fast")


def test_a_gpu_that_spills_gets_smaller_tiles(cl, cache):
    for slowdown, item in ((1, "8x8 an item"), (2, "8x4 an item")):
        store_rates(INTEL_XE, Rates(128, 8, 12_000, spill_slowdown=slowdown))
        with planning_as(cl, DeviceProfile(INTEL_XE)):
            assert item in choice(cl, 8, 28, 256, 256, 1)


def test_a_calibration_finds_the_rates_of_a_simulated_device(cl, monkeypatch):
    """It has 32 lanes at 1 GHz, twice as many for halves, and a quarter for the largest tiles. Nothing runs."""

    def product(context, tile, dtype, rows):
        return rows * 1e4 / (32 * (1 + tile.in_halves) / (4 if tile.may_spill else 1)), rows * 1e4

    noise = itertools.cycle([1.05, 0.95, 1])
    monkeypatch.setattr(calibration, "_product", product)
    monkeypatch.setattr(
        calibration, "_copies", lambda context, count, size: (count * (2**14 + size), 2 * size)
    )
    monkeypatch.setattr(calibration, "_seconds", lambda context, cycles: cycles * 1e-9 * next(noise))
    with planning_as(cl, DeviceProfile(INTEL_XE)) as context:
        context.device = INTEL_XE
        assert calibration.measure_rates(context) == Rates(32, 2, 2**14, half_speedup=2, spill_slowdown=4)
