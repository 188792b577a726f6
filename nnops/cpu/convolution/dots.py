"""The dot-product instructions, which multiply a few narrow integers in each 32-bit lane and add them up."""

from typing import NamedTuple

from nnops._base.dtypes import DType, int8, int16, int32, int64, uint8
from nnops._core.convolution.problem import Convolution
from nnops.cpu.runtime import target
from nnops.cpu.runtime.target import Target


class Dot(NamedTuple):
    x: DType
    w: DType
    # Arm's i8mm: one instruction multiplies two pixels by two filters, with eight bytes of each.
    is_matrix: bool = False

    @property
    def word(self) -> DType:
        """What holds the numbers that one instruction takes from a pixel, or from a filter."""
        return int64 if self.is_matrix else int32

    @property
    def terms(self) -> int:
        """How many terms of a dot product one word holds."""
        return self.word.itemsize // self.x.itemsize


MIXED_BYTES = Dot(uint8, int8)
SIGNED_BYTES = Dot(int8, int8)
PAIRS = Dot(int16, int16)  # before VNNI, x86's product of bytes saturates, and only this one is exact


def has_vnni(host: Target) -> bool:
    return host.has("avx512vnni") or (host.has("avxvnni") and host.vector_bytes < 64)


def byte_dot(host: Target) -> Dot | None:
    return MIXED_BYTES if has_vnni(host) else SIGNED_BYTES if host.has("dotprod") else None


def dot_for(problem: Convolution) -> Dot | None:
    """The widest product that is exact for a problem, if it is quantized to bytes and its sums fit in a lane."""
    quants = problem.quants
    if quants is None or problem.sum_dtype() != int32 or int16 in (quants.x.dtype, quants.w.dtype):
        return None
    if not problem.has_byte_products:
        return PAIRS
    host = target.host()
    if host.has("i8mm") and host.vector_bytes == 16:  # it takes inputs of either sign as they are
        return Dot(quants.x.dtype, int8, is_matrix=problem.group_channels % 8 == 0)
    return byte_dot(host) or PAIRS
