"""The instruction set that kernels are compiled for."""

import ctypes
import functools
import sys
from typing import NamedTuple

from nnops._base.dtypes import DType
from nnops._base.forking import no_fork
from nnops._base.settings import cpu_isa_cap
from nnops.cpu.runtime.arm_features import arm_features

# The values of NNOPS_CPU_ISA, lowest first, each with its features in LLVM's names. The first needs none.
_AVX2 = ("sse4.1", "sse4.2", "avx", "avx2", "fma", "f16c")
_AVX512 = (*_AVX2, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")
_AMX = ("amx-tile", "amx-int8", "amx-bf16")
_X86_SETS: dict[str, tuple[str, ...]] = {
    "sse2": (),
    "sse4": ("sse4.1", "sse4.2"),
    "avx": ("sse4.1", "sse4.2", "avx"),
    "avx2": _AVX2,
    "avxvnni": (*_AVX2, "avxvnni"),
    "avx512": _AVX512,
    "avx512vnni": (*_AVX512, "avx512vnni"),
    "amx": (*_AVX512, "avx512vnni", *_AMX),
}
_ARM_SETS: dict[str, tuple[str, ...]] = {"neon": (), "dotprod": ("dotprod",), "i8mm": ("dotprod", "i8mm")}
_ARCH_PRCTL, _ARCH_REQ_XCOMP_PERM, _XFEATURE_XTILEDATA = 158, 0x1023, 18  # of Linux on x86-64


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str
    vector_bytes: int = 16
    vector_registers: int = 16

    def has(self, feature: str) -> bool:
        return f"+{feature}," in f"{self.features},"

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def instruction_sets(self) -> dict[str, tuple[str, ...]]:
        """Those of its architecture."""
        return _X86_SETS if self.is_x86 else _ARM_SETS if self.is_arm else {}

    @property
    def instruction_set(self) -> str:
        """The highest one that it has in full."""
        present = [name for name, features in self.instruction_sets.items() if all(map(self.has, features))]
        return present[-1] if present else "portable"

    @property
    def has_fused_multiply_add(self) -> bool:
        return self.has("fma") or self.is_arm

    @property
    def converts_float16(self) -> bool:
        return self.has("f16c") or self.is_arm

    @property
    def has_amx(self) -> bool:
        return all(map(self.has, _AMX))

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // dtype.itemsize


def described(triple: str, cpu: str, features: str) -> Target:
    """A target with its vector registers filled in. Sixteen of 16 bytes is the portable fallback."""
    target = Target(triple, cpu, features)
    size = 64 if target.has("avx512f") else 32 if target.has("avx") else 16
    return target._replace(vector_bytes=size, vector_registers=32 if size == 64 or target.is_arm else 16)


def _without_amx(target: Target) -> Target:
    return target._replace(features=target.features.replace("+amx-", "-amx-"))


def _is_amx_granted() -> bool:
    """Linux lets a process use the tile registers only once it has asked. All its threads and forks then may."""
    if sys.platform != "linux":
        return False
    arguments = map(ctypes.c_long, (_ARCH_PRCTL, _ARCH_REQ_XCOMP_PERM, _XFEATURE_XTILEDATA))
    return bool(ctypes.CDLL(None).syscall(*arguments) == 0)


def capped(target: Target, cap: str | None) -> Target:
    """`target` without the instruction sets above `cap`."""
    if cap is None:
        return target
    names = list(target.instruction_sets)
    if cap not in names:
        choices = f"one of {', '.join(names)}" if names else "unset"
        raise ValueError(f"NNOPS_CPU_ISA must be {choices} on this kind of CPU, got {cap!r}")
    allowed = {name: target.instruction_sets[name] for name in names[: names.index(cap) + 1]}
    forbidden = set().union(*target.instruction_sets.values()).difference(*allowed.values())
    if not any(map(target.has, forbidden.difference(_AMX))):
        return _without_amx(target) if forbidden else target
    best = [features for features in allowed.values() if all(map(target.has, features))][-1]
    # The CPU's name would bring its features back.
    return described(target.triple, "generic", ",".join(f"+{feature}" for feature in best))


@functools.cache
def native() -> Target:
    """All that this machine can do."""
    with no_fork:
        from llvmlite import binding  # slow to import, and plain array arithmetic never needs it

        target = Target(binding.get_process_triple(), binding.get_host_cpu_name(), "")
        try:
            features = dict(binding.get_host_cpu_features())
        except RuntimeError:  # LLVM can't read them on every system
            features = {}
    if target.is_arm:
        features |= arm_features()
    flags = (("+" if is_present else "-") + name for name, is_present in sorted(features.items()))
    return described(target.triple, target.cpu, ",".join(flags))


@functools.cache
def host() -> Target:
    """What kernels are planned and compiled for."""
    target = capped(native(), cpu_isa_cap())
    return _without_amx(target) if target.has_amx and not _is_amx_granted() else target
