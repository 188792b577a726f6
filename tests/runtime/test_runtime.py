"""Start-up, the thread pool and the choice of device."""

import math
import os
import sys

import numpy as np
import pytest
from helpers import assert_equal, normal, run_python

import nnops as nn
from nnops._base.settings import cpu_quota
from nnops._runtime import plan_cache


def test_importing_loads_no_backend():
    source = "import sys, nnops; print(sorted({'numba', 'llvmlite', 'pyopencl'} & set(sys.modules)))"
    assert run_python(source).strip() == "[]"


def test_a_call_imports_only_its_own_family_of_plans():
    source = """
        import sys, nnops as nn
        nn.explain(nn.softmax, nn.ArraySpec((4, 8)))
        print(*(f"nnops.cpu.{name}" in sys.modules for name in ("normalize.plan", "convolution", "fourier")))
    """
    assert run_python(source).split() == ["True", "False", "False"]


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize(
    ("channels", "filters", "side", "options"),
    [
        (24, 144, 1, {}),
        (96, 80, 1, dict(stride=2)),
        (32, 48, 3, dict(stride=2, padding=1)),
        (96, 96, 3, dict(groups=96, padding=1)),
        (96, 96, 7, dict(groups=96, padding=3)),
        (96, 96, 3, dict(groups=96, padding=4, dilation=4)),
        (128, 128, 3, dict(groups=32, padding=1)),
        (128, 128, 5, dict(groups=16, padding=2)),
    ],
)
def test_the_choice_for_a_size_never_depends_on_earlier_sizes(
    monkeypatch, layout, channels, filters, side, options
):
    w = nn.ArraySpec((filters, side, side, channels // options.get("groups", 1)))

    def chosen(height, width, plans):
        monkeypatch.setattr(nn.Device("cpu"), "_plans", plans)
        x = nn.ArraySpec((1, height, width, channels) if layout == "NHWC" else (1, channels, height, width))
        return nn.explain(nn.conv2d, x, w, layout=layout, weight_layout="OHWI", **options).steps

    sizes, kept = [(56, 56), (1, 1), (2, 300), (7, 7), (3, 2), (300, 1), (400, 500)], plan_cache.PlanCache()
    assert [chosen(*size, kept) for size in sizes] == [
        chosen(*size, plan_cache.PlanCache()) for size in sizes
    ]


@pytest.fixture
def restoring_threads():
    before = nn.get_num_threads()
    yield
    nn.set_num_threads(before)


@pytest.mark.usefixtures("restoring_threads")
@pytest.mark.parametrize(
    ("side", "channels", "filters", "size", "groups"),
    [
        (40, 48, 48, 3, 1),
        (40, 48, 48, 3, 2),
        (40, 48, 48, 3, 48),
        (6, 64, 104, 3, 1),
        (20, 2500, 48, 1, 1),
        (300, 3, 3, 5, 3),
    ],
)
def test_the_same_bits_at_any_thread_count(side, channels, filters, size, groups):
    x, w, results = normal((1, side, side, channels)), normal((filters, size, size, channels // groups)), []
    for count in (1, 2, 3, 7):
        nn.set_num_threads(count)
        assert nn.get_num_threads() == count
        results += [nn.conv2d(x, w, groups=groups, padding="same") for _ in range(20)]
    for result in results:
        assert_equal(result, results[0])


@pytest.mark.parametrize("count", [0, -1, 1.5, True, "2", 10**6])
def test_a_bad_thread_count_is_refused(count):
    with pytest.raises(ValueError, match="set_num_threads"):
        nn.set_num_threads(count)


def test_the_thread_count_comes_from_the_environment():
    assert run_python("import nnops; print(nnops.get_num_threads())", NNOPS_NUM_THREADS="5").strip() == "5"


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="no CPU affinity on this system")
def test_the_thread_count_respects_affinity():
    source = "import os, nnops; os.sched_setaffinity(0, {min(os.sched_getaffinity(0))}); print(nnops.get_num_threads())"
    assert run_python(source, NNOPS_NUM_THREADS="").strip() == "1"


@pytest.mark.parametrize(
    ("files", "quota"),
    [
        ({}, math.inf),
        ({"cpu.max": "max 100000"}, math.inf),
        ({"cpu.max": "150000 100000"}, 1.5),
        ({"pod/cpu.max": "200000 100000", "pod/job/cpu.max": "400000 100000"}, 2),
        ({"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, 3),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, math.inf),
    ],
)
def test_container_quotas(tmp_path, files, quota):
    for name, text in {**files, "membership": "0::/pod/job"}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert cpu_quota(tmp_path, tmp_path / "membership") == quota


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_idle_workers_go_to_sleep():
    source = """
        import os, time
        from pathlib import Path
        import numpy as np, nnops as nn

        x, w = np.ones((64, 64, 32), "f4"), np.ones((32, 3, 3, 32), "f4")
        nn.set_num_threads(1)
        nn.conv2d(x, w)
        before = set(os.listdir("/proc/self/task"))
        nn.set_num_threads(3)
        nn.conv2d(x, w)
        workers = set(os.listdir("/proc/self/task")) - before
        assert len(workers) == 2
        while any(Path(f"/proc/self/task/{w}/stat").read_text().split()[-50] != "S" for w in workers):
            time.sleep(0.01)
        print(nn.conv2d(x, w).round().min())
    """
    assert run_python(source).strip() == "288.0"


def test_the_plan_cache_is_bounded(monkeypatch):
    monkeypatch.setattr(plan_cache, "_MAX_STEPS", 40)
    monkeypatch.setattr(plan_cache, "_MAX_RESIDENT_BYTES", 2**20)
    plans, w = nn.Device("cpu")._plans, nn.ArraySpec((16, 3, 3, 16))
    for side in range(3, 100):
        nn.infer(nn.conv2d, nn.ArraySpec((side, side, 16)), w, algorithm="indirect")
        assert len(plans) <= 40
        assert sum(step.plan.resident for step in plans.values()) <= 2**20


def test_with_no_driver_the_cpu_works_and_opencl_says_what_to_install():
    source = """
        import pyopencl, pytest, nnops as nn

        def no_platforms():
            raise pyopencl.LogicError("PLATFORM_NOT_FOUND_KHR")

        pyopencl.get_platforms = no_platforms
        assert nn.devices() == ["cpu"] and float(nn.ones(3).sum()) == 3
        print(pytest.raises(nn.DeviceError, nn.ones, 3, device="cl").value)
    """
    assert 'pip install "pyopencl[pocl]"' in run_python(source)


def test_the_environment_picks_a_device_by_name(cl, monkeypatch):
    last = nn.devices()[-1]
    monkeypatch.setenv("NNOPS_CL_DEVICE", last.description.upper())
    assert nn.Device(cl).description == last.description
    monkeypatch.setenv("NNOPS_CL_DEVICE", "no such card")
    with pytest.raises(nn.DeviceError, match=r"no such card.*cl:0"):
        nn.Device(cl)


def test_a_device_without_float64(cl, monkeypatch):
    device = nn.Device(cl)
    monkeypatch.setattr(device._backend, "has_float64", False)
    monkeypatch.setattr(device, "_plans", plan_cache.PlanCache())
    counts = nn.asarray([[1, 2], [3, 4]], device=cl)
    floats = (
        nn.zeros(2, device=cl),
        nn.asarray(np.ones(2), device=cl),
        counts / 2,
        counts * 0.5,
        counts.mean(),
    )
    for x in (*floats, nn.softmax(counts), nn.avg_pool2d(counts, 2), nn.sigmoid(counts)):
        assert x.dtype == np.float32
    assert_equal(counts / 2, [[0.5, 1], [1.5, 2]])
    with pytest.raises(nn.UnsupportedError, match="float64"):
        nn.zeros(2, dtype=nn.float64, device=cl)
    with pytest.raises(nn.UnsupportedError, match="float64"):
        nn.conv2d(counts, nn.ones((1, 1), device=cl))
