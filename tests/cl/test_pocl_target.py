"""Which CPU the PoCL of PyOpenCL's wheel is told to compile for."""

import ctypes
from types import SimpleNamespace

import pytest

from nnops.cl.driver import pocl_target

WHEEL = pocl_target._BUILD


@pytest.mark.parametrize(
    ("build", "vendor", "floats", "reported", "recorded", "expected"),
    [
        (WHEEL, "AuthenticAMD", 8, "znver3", b"znver3", b"haswell"),
        (WHEEL, "AuthenticAMD", 16, "znver3", b"znver3", b"skylake-avx512"),
        (WHEEL, "AuthenticAMD", 16, "generic", b"generic", b"skylake-avx512"),
        (WHEEL, "AuthenticAMD", 4, "generic", b"generic", b"generic"),
        (WHEEL, "AuthenticAMD", 8, "bdver2", b"bdver2", b"bdver2"),
        (WHEEL, "AuthenticAMD", 8, "znver3", b"another field", b"another field"),
        (WHEEL, "GenuineIntel", 16, "icelake-server", b"icelake-server", b"icelake-server"),
        (WHEEL.replace("14.0.6", "15.0.6"), "AuthenticAMD", 8, "znver3", b"znver3", b"znver3"),
    ],
    ids=["Zen 3", "Zen 4", "Zen 5", "no AVX", "no AVX2", "another layout", "Intel", "another build"],
)
def test_only_the_wheel_on_zen_gets_another_cpu(build, vendor, floats, reported, recorded, expected):
    field = ctypes.c_char_p(recorded)
    device = SimpleNamespace(
        platform=SimpleNamespace(version=build),
        vendor=vendor,
        version=pocl_target._DEVICE + reported,
        native_vector_width_float=floats,
        int_ptr=ctypes.addressof(field) - pocl_target._NAME_OFFSET,
    )
    pocl_target.match_builtins(device)
    assert field.value == expected
