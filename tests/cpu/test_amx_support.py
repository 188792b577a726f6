"""Finding AMX, choosing it, and compiling for it. None of this needs a CPU that has it."""

import re

import numpy as np
import pytest

import nnops as nn
from nnops._ops.introspection import trace
from nnops.cpu.codegen.build import llvm_module
from nnops.cpu.runtime import target
from nnops.cpu.runtime.compiler import target_machine

FEATURES = ",".join(f"+{name}" for name in target._X86_SETS["amx"])
XEON = target.described("x86_64-unknown-linux-gnu", "sapphirerapids", FEATURES)
BYTES = nn.Quantization(0.5)


@pytest.fixture
def step_of(monkeypatch):
    monkeypatch.setattr(target, "host", lambda: XEON)
    monkeypatch.setattr(nn.Device("cpu"), "_plans", type(nn.Device("cpu")._plans)())
    return lambda function, *specs, **options: trace(function, specs, options)[1][-1].step


@pytest.mark.parametrize(
    ("cap", "is_granted", "level"),
    [("", True, "amx"), ("", False, "avx512vnni"), ("avx512vnni", None, "avx512vnni")],
)
def test_the_system_and_the_user_can_refuse_it(cap, is_granted, level, monkeypatch):
    monkeypatch.setenv("NNOPS_CPU_ISA", cap)
    monkeypatch.setattr(target, "native", lambda: XEON)
    monkeypatch.setattr(target, "_is_amx_granted", None if is_granted is None else lambda: is_granted)
    host = target.host.__wrapped__()
    assert (host.instruction_set, host.cpu, host.has_amx) == (level, "sapphirerapids", level == "amx")


@pytest.mark.parametrize(
    ("x", "w", "options", "choice"),
    [
        ((14, 14, 1024), (256, 1, 1, 1024), {}, "amx bfloat16 x3"),
        ((28, 28, 512), (128, 1, 1, 512), {}, "amx bfloat16 x6"),
        ((14, 14, 256), (256, 3, 3, 256), dict(padding=1, precision="fast"), "amx bfloat16"),
        ((14, 14, 1024), (256, 1, 1, 1024), dict(precision="strict"), "gemm .*"),
        ((4, 4, 64), (64, 1, 1, 64), {}, "gemm .*"),
        ((24, 24, 960), (256, 3, 3, 960), dict(padding=12, dilation=12), "(?!amx).*"),
    ],
)
def test_the_choice(step_of, x, w, options, choice):
    step = step_of(nn.conv2d, nn.ArraySpec(x), nn.ArraySpec(w), **options)
    assert re.fullmatch(choice, f"{step.algorithm} {step.config}")


def test_any_number_of_rows_shares_one_packed_copy(step_of):
    layer = nn.Linear(nn.zeros((512, 256), dtype=nn.float32))
    steps = [step_of(layer, nn.ArraySpec((rows, 256))) for rows in (1, 7, 5000)]
    assert {(step.algorithm, step.plan.packing) for step in steps} == {("amx", steps[0].plan.packing)}


@pytest.mark.usefixtures("step_of")
@pytest.mark.parametrize(("channels", "algorithms"), [(16, ["bands"]), (192, ["amx", "direct", "amx"])])
def test_layers_that_gain_from_it_are_not_joined_into_bands(channels, algorithms):
    """Bands depend on the threads, and would round differently."""
    shapes = (256, 1, 1, channels), (256, 3, 3, 1), (channels, 1, 1, 256)
    expand, taps, project = (np.ones(shape, np.float32) for shape in shapes)
    block = nn.compile(lambda x: nn.conv2d(nn.conv2d(nn.conv2d(x, expand), taps, groups=256), project))
    assert [
        step.algorithm for step in nn.explain(block, nn.ArraySpec((1, 400, 32, channels))).steps
    ] == algorithms


@pytest.mark.parametrize(("quant", "instruction", "count"), [(None, "tdpbf16ps", 40), (BYTES, "tdpbssd", 4)])
def test_the_kernel_compiles_to_tile_instructions(step_of, quant, instruction, count):
    specs = (nn.ArraySpec((512, 512), quant=quant),) * 2
    recipe = step_of(nn.linear, *specs, out_quant=quant).plan.kernel.recipe
    assembly = target_machine(XEON).emit_assembly(llvm_module(recipe, XEON))
    assert assembly.count(instruction) >= count
    assert "ldtilecfg" in assembly
    assert "tilerelease" in assembly
