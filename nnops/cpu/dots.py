"""The dot-product instructions, which multiply a few narrow integers in each 32-bit lane and add them up."""

from typing import NamedTuple

from nnops._core.convolution import Convolution
from nnops._core.dtypes import DType, int8, int16, int32, uint8
from nnops.cpu import target
from nnops.cpu.target import Target


class Dot(NamedTuple):
    x: DType
    w: DType

    @property
    def terms(self) -> int:
        """Of a dot product, in one lane."""
        return int32.itemsize // self.x.itemsize


MIXED_BYTES = Dot(uint8, int8)
SIGNED_BYTES = Dot(int8, int8)
PAIRS = Dot(int16, int16)  # before VNNI, x86's product of bytes saturates, and only this one is exact


def has_vnni(host: Target) -> bool:
    return host.has("avx512vnni") or (host.has("avxvnni") and host.vector_bytes < 64)


def byte_dot(host: Target) -> Dot | None:
    return MIXED_BYTES if has_vnni(host) else SIGNED_BYTES if host.has("dotprod") else None


def dot_for(problem: Convolution) -> Dot | None:
    """The widest product that is exact for a problem, if it is quantized to bytes and its sums fit in a lane."""
    if problem.quants is None or problem.sum_dtype() != int32 or int16 in (problem.x.dtype, problem.w.dtype):
        return None
    return (problem.has_byte_products and byte_dot(target.host())) or PAIRS
