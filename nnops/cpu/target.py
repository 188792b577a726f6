"""The instruction set that kernels are compiled for."""

import functools
from typing import NamedTuple

from nnops._core.dtypes import DType


class Target(NamedTuple):
    triple: str
    cpu: str
    features: str

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @property
    def is_arm(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512f") else 32 if self.has("avx") else 16

    @property
    def vector_registers(self) -> int:
        return 32 if self.has("avx512f") or self.is_arm else 16

    @property
    def converts_float16(self) -> bool:
        return self.has("f16c") or self.is_arm

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // dtype.itemsize


@functools.cache
def host() -> Target:
    from llvmlite import binding  # slow to import, and plain array arithmetic never needs it

    try:
        features = binding.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM can't read them on every system
        features = ""
    return Target(binding.get_process_triple(), binding.get_host_cpu_name(), features)
