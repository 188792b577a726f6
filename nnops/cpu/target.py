"""The instruction set that kernels are compiled for."""

import functools
from typing import NamedTuple

from nnops._core.dtypes import DType
from nnops._core.forking import no_fork


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str
    vector_bytes: int = 16
    vector_registers: int = 16

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def has_fused_multiply_add(self) -> bool:
        return self.has("fma") or self.is_arm

    @property
    def converts_float16(self) -> bool:
        return self.has("f16c") or self.is_arm

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // dtype.itemsize


def described(triple: str, cpu: str, features: str) -> Target:
    """A target with its vector registers filled in. Sixteen of 16 bytes is the portable fallback."""
    target = Target(triple, cpu, features)
    size = 64 if target.has("avx512f") else 32 if target.has("avx") else 16
    return target._replace(vector_bytes=size, vector_registers=32 if size == 64 or target.is_arm else 16)


@functools.cache
def host() -> Target:
    with no_fork:
        from llvmlite import binding  # slow to import, and plain array arithmetic never needs it

        try:
            features = binding.get_host_cpu_features().flatten()
        except RuntimeError:  # LLVM can't read them on every system
            features = ""
        return described(binding.get_process_triple(), binding.get_host_cpu_name(), features)
