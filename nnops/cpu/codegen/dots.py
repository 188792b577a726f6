"""Dot products within 32-bit lanes: one instruction where the target has it, and spelled out elsewhere."""

from nnops._base.dtypes import int32
from nnops.cpu.codegen.functions import convert
from nnops.cpu.codegen.vectors import Value, call_llvm, llvm_type, target
from nnops.cpu.convolution.dots import MIXED_BYTES, PAIRS, SIGNED_BYTES, Dot, has_vnni


def _instruction(name: str, lanes: int, *args: Value) -> Value:
    return Value(call_llvm(name, llvm_type(int32, lanes), *(arg.raw for arg in args)), int32)


def matrix_plus(dot: Dot, x: Value, w: Value, total: Value) -> Value:
    """`x` holds a word for each of two pixels, `w` for each of two filters, and `total` their 2x2 sums by rows."""
    name = "smmla" if dot.x.kind == "i" else "usmmla"
    return _instruction(f"aarch64.neon.{name}.v4i32.v16i8", 4, total, x.regrouped(dot.x), w.regrouped(dot.w))


def dot_plus(dot: Dot, x: Value, w: Value, total: Value) -> Value:
    """Each lane of `x` and of `w` holds `dot.terms` numbers."""
    machine, lanes, bits = target(), total.lanes, 32 * total.lanes
    xs, ws = x.regrouped(dot.x), w.regrouped(dot.w)
    if dot != SIGNED_BYTES and has_vnni(machine) and (bits < 512 or machine.has("avx512vnni")):
        # Older LLVMs take these operands as int32 words, and newer ones still accept that.
        name = "vpdpbusd" if dot == MIXED_BYTES else "vpdpwssd"
        return _instruction(f"x86.avx512.{name}.{bits}", lanes, total, x, w)
    if dot == SIGNED_BYTES and machine.has("dotprod") and bits == 128:
        return _instruction("aarch64.neon.sdot.v4i32.v16i8", lanes, total, ws, xs)
    if dot == MIXED_BYTES and machine.has("i8mm") and bits == 128:
        return _instruction("aarch64.neon.usdot.v4i32.v16i8", lanes, total, xs, ws)
    if (
        dot == PAIRS
        and machine.is_x86
        and (bits == 128 or machine.has("avx2" if bits == 256 else "avx512bw"))
    ):
        name = {128: "sse2.pmadd.wd", 256: "avx2.pmadd.wd", 512: "avx512.pmaddw.d.512"}[bits]
        return total + _instruction(f"x86.{name}", lanes, xs, ws)
    for term in range(dot.terms):
        picks = range(term, xs.lanes, dot.terms)
        total += convert(xs.shuffle(picks), int32) * convert(ws.shuffle(picks), int32)
    return total
