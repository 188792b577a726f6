"""The devices that tests run on, and settings for the whole suite."""

import os
import re
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

os.environ.setdefault("NNOPS_CACHE_DIR", str(Path(__file__).resolve().parents[1] / ".cache" / "nnops"))

os.environ["SCIPY_ARRAY_API"] = "1"  # read when SciPy is imported

pytest.register_assert_rewrite("helpers")

settings.register_profile(
    "nnops", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("nnops")


def require(device):
    """Return `device` if it works. A missing one skips the test, except under CI, where it fails it."""
    import nnops as nn  # Not at the top: NNOPS_CACHE_DIR has to be set first.

    try:
        nn.zeros((1,), dtype=nn.float32, device=device)
    except nn.DeviceError as error:
        if os.environ.get("CI"):
            pytest.fail(f"CI needs the {device!r} device: {error}", pytrace=False)
        pytest.skip(f"no {device!r} device: {error}")
    return device


@pytest.fixture(scope="session")
def cl():
    return require("cl")


@pytest.fixture(scope="session", params=["cpu", "cl"])
def device(request):
    return require(request.param)


@pytest.fixture(scope="session", params=["cpu-indirect", "cl-indirect", "cl-gemm"])
def engine(request):
    """Each (device, algorithm) pair that runs every convolution."""
    device, algorithm = request.param.split("-")
    return require(device), algorithm


def parameters_of(item):
    return item.callspec.params if hasattr(item, "callspec") else {}


def runs_on_opencl(item):
    return "cl" in item.fixturenames or any(
        str(parameters_of(item).get(name)).startswith("cl") for name in ("device", "engine")
    )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """A case that asks for float64 or complex128, in a parameter or in a call, skips on a device without them.

    A parameter named `result` asks for nothing. Its test, like any whose data is float64 only by chance, runs
    everywhere with `helpers.dtype_on` or `as_on`.
    """
    from helpers import has_float64

    import nnops as nn

    if not runs_on_opencl(item) or has_float64("cl"):
        return (yield)
    asked = {str(value) for name, value in parameters_of(item).items() if name != "result"}
    if asked & {"float64", "complex128"}:
        pytest.skip("the device has no float64")
    try:
        return (yield)
    except nn.UnsupportedError as error:
        if re.search(r"has no (float64|complex128)|float64, which this device lacks", str(error)):
            pytest.skip("the device has no float64")
        raise


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """`-m opencl` selects the tests that run on "cl"."""
    for item in items:
        if runs_on_opencl(item):
            item.add_marker("opencl")
