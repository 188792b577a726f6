"""The inner loops, compiled for other CPUs, keep their tiles in registers."""

import re

import pytest

import nnops as nn
from nnops._ops.introspection import trace
from nnops._runtime.choice import candidates
from nnops.cpu.codegen.build import llvm_module
from nnops.cpu.runtime import target
from nnops.cpu.runtime.compiler import Recipe, target_machine

X86, ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
TARGETS = {
    "avx2": target.described(X86, "haswell", "+avx,+avx2,+fma,+f16c"),
    "avx512": target.described(X86, "skylake-avx512", "+avx,+avx2,+avx512f,+fma,+f16c"),
    "neon": target.described(ARM, "neoverse-n1", "+neon"),
    "sse2": target.described(X86, "x86-64", ""),
}
LAYERS = {
    "indirect": (64, (64, 3, 3, 64), dict(algorithm="indirect")),
    "first layer": (3, (64, 3, 3, 3), dict(algorithm="indirect")),
    "gemm": (64, (64, 1, 1, 64), {}),
    "three vectors": (64, (3, 1, 1, 64), dict(algorithm="gemm")),
    "five vectors": (64, (5, 1, 1, 64), dict(algorithm="gemm")),
    "winograd": (64, (64, 3, 3, 64), {}),
    "depthwise": (64, (64, 5, 3, 1), dict(groups=64)),
    "planar": (1, (1, 5, 5, 1), {}),
}
PRODUCT = re.compile(r"\b(vfmadd\w+ps|mulps|fmla)\b")
VECTOR_ON_STACK = re.compile(
    r"(\(%r[sb]p\).*%[xyz]mm|%[xyz]mm.*\(%r[sb]p\)|\b(ld|st)u?[rp]\s+q\d+.*\[(sp|x29))"
)


def tightest_loops(recipe, machine, product=PRODUCT):
    """Each loop of one block that multiplies and broadcasts or loads, as its lines of assembly."""
    assembly = target_machine(machine).emit_assembly(llvm_module(recipe, machine))
    for label, block in re.findall(r"^(\.LBB\w+):\n(.*?)(?=^\.LBB)", assembly, re.DOTALL | re.MULTILINE):
        body, jump, _ = block.partition(f"{label}\n")
        if jump and product.search(body):
            yield body.splitlines()


def spills(loop):
    return [line for line in loop if VECTOR_ON_STACK.search(line)]


def recipe_for(machine, name, monkeypatch, w_quant=None):
    channels, weights, options = LAYERS[name]
    if name.endswith("vectors"):
        weights = (weights[0] * machine.vector_bytes // 4, *weights[1:])
    quant = w_quant and nn.Quantization(0.5, 3)
    specs = nn.ArraySpec((64, 64, channels), quant=quant), nn.ArraySpec(weights, quant=w_quant)
    with monkeypatch.context() as patch:
        patch.setattr(target, "host", lambda: machine)
        patch.setattr(nn.Device("cpu"), "_plans", type(nn.Device("cpu")._plans)())
        (record,) = trace(nn.conv2d, specs, dict(options, out_quant=quant))[1]
        algorithm, config = candidates(record.device, record.step.problem)[0]
        plan = algorithm.plan(record.step.problem, config)
        return plan.kernels()[0].recipe


@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("machine", TARGETS)
def test_the_product_does_not_spill(machine, name, monkeypatch):
    loops = list(tightest_loops(recipe_for(TARGETS[machine], name, monkeypatch), TARGETS[machine]))
    if name == "winograd":  # its transforms hold 36 vectors at once, and only they subtract
        loops = [
            loop
            for loop in loops
            if not any("sub" in line and re.search(r"mm\d|\.4s", line) for line in loop)
        ]
    assert max(len(PRODUCT.findall("\n".join(loop))) for loop in loops) >= 7
    assert [line for loop in loops for line in spills(loop)] == []


@pytest.mark.parametrize("machine", TARGETS)
def test_a_tile_that_is_too_large_is_caught(machine, monkeypatch):
    recipe = recipe_for(TARGETS[machine], "indirect", monkeypatch)
    oversized = Recipe(*recipe[:2], tuple((dict(recipe.constants) | {"vectors": 8}).items()), recipe.sizes)
    assert any(map(spills, tightest_loops(oversized, TARGETS[machine])))


@pytest.mark.parametrize(
    ("machine", "features", "name", "zero_point", "instruction"),
    [
        ("avx2", "", "indirect", 0, "vpmaddwd"),
        ("avx2", ",+avxvnni", "indirect", 0, "vpdpbusd"),
        ("avx512", ",+avx512bw", "gemm", 0, "vpmaddwd"),
        ("avx512", ",+avx512bw,+avx512vnni", "gemm", 0, "vpdpbusd"),
        ("avx512", ",+avx512bw,+avx512vnni", "indirect", 7, "vpdpwssd"),
        ("neon", ",+dotprod", "indirect", 0, "sdot"),
        ("neon", ",+dotprod,+i8mm", "first layer", 0, "sdot"),
        ("neon", ",+dotprod,+i8mm", "indirect", 0, "smmla"),
        ("neon", ",+dotprod,+i8mm", "gemm", 0, "smmla"),
        ("sse2", "", "indirect", 0, "pmaddwd"),
    ],
)
def test_int8_layers_use_the_dot_product(machine, features, name, zero_point, instruction, monkeypatch):
    machine = TARGETS[machine]._replace(features=(TARGETS[machine].features + features))
    recipe = recipe_for(machine, name, monkeypatch, nn.Quantization(0.5, zero_point))
    loops = list(tightest_loops(recipe, machine, re.compile(instruction)))
    assert max("\n".join(loop).count(instruction) for loop in loops) >= 8
    assert [line for loop in loops for line in spills(loop)] == []
