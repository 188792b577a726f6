"""Finding the CPU's instruction set, and capping it with NNOPS_CPU_ISA. `.ci/check-arm` tests detection on Arm."""

import ctypes
import platform
import re
import sys
from types import SimpleNamespace

import pytest
from helpers import run_python
from test_cross_compiling import ARM, X86, recipe_for

import nnops as nn
from nnops.cpu.codegen.build import llvm_module
from nnops.cpu.runtime import arm_features, target
from nnops.cpu.runtime.compiler import target_machine

AVX2 = "+sse4.1,+sse4.2,+avx,+avx2,+fma,+f16c"
AVX512 = AVX2 + ",+avx512f,+avx512bw,+avx512cd,+avx512dq,+avx512vl"
CPUS = {
    cpu: target.described(triple, cpu, features)
    for triple, cpu, features in [
        (X86, "haswell", AVX2),
        (X86, "alderlake", AVX2 + ",+avxvnni"),
        (X86, "skylake-avx512", AVX512),
        (X86, "sapphirerapids", AVX512 + ",+avx512vnni,+avxvnni"),
        (ARM, "neoverse-n1", "+neon,+dotprod,-i8mm"),
        (ARM, "neoverse-v1", "+neon,+dotprod,+i8mm,+sve"),
    ]
}


@pytest.mark.parametrize(
    ("cpu", "cap", "level", "bits"),
    [
        ("sapphirerapids", "avx512", "avx512", 512),
        ("sapphirerapids", "avxvnni", "avxvnni", 256),
        ("sapphirerapids", "avx2", "avx2", 256),
        ("skylake-avx512", "avxvnni", "avx2", 256),
        ("alderlake", "avx2", "avx2", 256),
        ("haswell", "avx", "avx", 256),
        ("haswell", "sse2", "sse2", 128),
        ("neoverse-v1", "dotprod", "dotprod", 128),
        ("neoverse-n1", "neon", "neon", 128),
    ],
)
def test_a_cap_gives_the_best_set_below_it(cpu, cap, level, bits):
    capped = target.capped(CPUS[cpu], cap)
    assert (capped.instruction_set, 8 * capped.vector_bytes) == (level, bits)


@pytest.mark.parametrize(
    ("cpu", "cap"),
    [("haswell", "avx2"), ("haswell", "avx512vnni"), ("alderlake", "avx512"), ("neoverse-n1", "i8mm")],
)
def test_a_cap_at_or_above_the_cpu_changes_nothing(cpu, cap):
    assert target.capped(CPUS[cpu], cap) == CPUS[cpu]


@pytest.mark.parametrize(
    ("cpu", "cap", "above"),
    [
        ("sapphirerapids", "avx2", r"zmm|vpdpbusd|%k\d|mm(1[6-9]|[23]\d)"),
        ("haswell", "sse4", r"ymm|\tv[a-z]+"),
        ("neoverse-v1", "neon", r"mmla|sdot|\bz\d+\."),
    ],
)
def test_capped_code_has_no_higher_instruction(cpu, cap, above, monkeypatch):
    def assembly(machine):
        recipe = recipe_for(machine, "indirect", monkeypatch, nn.Quantization(0.5))
        return target_machine(machine).emit_assembly(llvm_module(recipe, machine))

    assert re.search(above, assembly(CPUS[cpu]))
    assert not re.search(above, assembly(target.capped(CPUS[cpu], cap)))


CAPPED = """
    import sys
    sys.path.append("tests/support")
    import numpy as np, nnops as nn, reference
    from helpers import assert_close, normal
    from nnops._runtime.choice import _winner
    from nnops.cpu.runtime import compiler

    x, w = normal((1, 5, 7, 20)), normal((24, 1, 1, 20))
    assert_close(nn.conv2d(x, w), reference.conv2d(x, w), np.float32)
    print(nn.Device("cpu").description)
    print(*{target.instruction_set for _, target in compiler._loaded})
    print(_winner(nn.Device("cpu"), None)._path.name)
"""


def test_the_setting_caps_the_kernels_and_keeps_tuning_apart():
    lowest = next(iter(target.native().instruction_sets))
    if target.native().instruction_set == lowest:
        pytest.skip("this CPU has nothing to cap")
    description, compiled_for, winner = run_python(CAPPED, NNOPS_CPU_ISA=f" {lowest.upper()}").splitlines()
    assert description == f"{target.native().cpu}, {lowest}, 128-bit vectors"
    assert compiled_for == lowest
    _, compiled_for, other_winner = run_python(CAPPED, NNOPS_CPU_ISA="").splitlines()
    assert compiled_for == target.native().instruction_set
    assert other_winner != winner


@pytest.mark.parametrize("cap", ["avx3", "neon" if platform.machine() == "x86_64" else "avx2"])
def test_a_bad_setting_lists_the_choices(cap):
    source = """
        import numpy as np, nnops as nn
        try:
            nn.conv2d(np.ones((3, 3)), np.ones((2, 2)))
        except ValueError as error:
            print(error)
    """
    choices = ", ".join(target.native().instruction_sets)
    message = f"NNOPS_CPU_ISA must be one of {choices} on this kind of CPU, got {cap!r}"
    assert message in run_python(source, NNOPS_CPU_ISA=cap)


def test_macos_is_asked_by_sysctl(monkeypatch):
    """As on an M1 whose system is too old to know of i8mm."""
    parameters = (
        ctypes.c_char_p,
        ctypes.POINTER(ctypes.c_int),
        ctypes.c_void_p,
        ctypes.c_void_p,
        ctypes.c_size_t,
    )

    @ctypes.CFUNCTYPE(ctypes.c_int, *parameters)
    def sysctlbyname(name, value, size, new, new_size):
        if name != b"hw.optional.arm.FEAT_DotProd":
            return -1
        value[0] = 1
        return 0

    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        patch.setattr(ctypes, "CDLL", lambda name: SimpleNamespace(sysctlbyname=sysctlbyname))
        features = arm_features.arm_features()
    assert features == dict(neon=True, dotprod=True, i8mm=False)
