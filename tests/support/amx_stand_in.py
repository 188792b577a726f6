"""AMX's instructions in plain vector code, so that the rest of its kernels is tested on any CPU."""

import contextlib
import hashlib
from pathlib import Path

import numpy as np
import pytest

import nnops as nn
from nnops._base.dtypes import float32, int8, int32, uint8, uint32
from nnops.cpu.codegen.amx import TileRegisters
from nnops.cpu.codegen.functions import convert
from nnops.cpu.codegen.vectors import Variable, loop, select, stack
from nnops.cpu.convolution import amx
from nnops.cpu.runtime import compiler, compiler_processes, target


def flushed(x):
    return select(x.call("fabs") < float(np.finfo(np.float32).tiny), 0, x)


def numbers_in(words, dtype):
    """The two bfloat16 numbers or the four bytes of each word."""
    if dtype.kind == "f":
        return [flushed((words << 16).view(float32)), flushed((words & 0xFFFF0000).view(float32))]
    return [convert(convert(words >> shift, dtype), int32) for shift in (0, 8, 16, 24)]


class StandIn:
    def __init__(self):
        self._tiles = [stack(uint32, 256) for _ in range(8)]

    def release(self):
        pass

    def zero(self, tile):
        with loop(0, 256) as word:
            (self._tiles[tile] + word).store(convert(word, uint32).like(0))

    def load(self, tile, source, row_bytes):
        with loop(0, 16) as row:
            (self._tiles[tile] + row * 16).store((source.view(uint8) + row * row_bytes).view(uint32).load(16))

    def store(self, tile, to, row_bytes):
        with loop(0, 16) as row:
            (to.view(uint8) + row * row_bytes).store((self._tiles[tile] + row * 16).load(16))

    def add_product(self, sums, x, w, x_dtype):
        is_float = x_dtype.kind == "f"
        with loop(0, 16) as row:
            place = (self._tiles[sums] + row * 16).view(float32 if is_float else int32)
            before = place.load(16)
            total = Variable(before.like(0))
            with loop(0, 16) as k:
                inputs = numbers_in(self._tiles[x][row * 16 + k], x_dtype)
                weights = numbers_in((self._tiles[w] + k * 16).load(16), x_dtype if is_float else int8)
                for a, b in zip(inputs, weights, strict=True):
                    added = b.times_plus(a, total.value)
                    total.value = flushed(added) if is_float else added
            place.store(flushed(before + total.value) if is_float else before + total.value)


@contextlib.contextmanager
def amx_everywhere():
    """Layers of any size take AMX if they may. On a CPU that lacks it, the class above stands in."""
    cpu = nn.Device("cpu")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cpu, "_plans", type(cpu._plans)())
        patch.setattr(amx, "_MIN_OPERATIONS", 0)
        patch.setattr(amx, "_MAX_WIDENING", np.inf)
        patch.setattr(amx, "_MIN_BYTE_DEPTH", 0)
        algorithms = {
            kind: [type(a)(**vars(a) | dict(cost=lambda *_: -1)) if a.name == "amx" else a for a in listed]
            for kind, listed in cpu._backend.algorithms.items()
        }
        patch.setattr(cpu._backend, "algorithms", algorithms)
        if not target.host().has_amx:
            entry, source = compiler._entry, hashlib.sha256(Path(__file__).read_bytes()).hexdigest()

            def apart(recipe, machine):
                """The cache must not take the stand-in for the real kernel."""
                uses_amx = recipe.module == "amx" or dict(recipe.constants).get("amx_parts")
                return entry(recipe._replace(module=source) if uses_amx else recipe, machine)

            patch.setattr(target.Target, "has_amx", True)
            for method in ("__init__", "release", "zero", "load", "store", "add_product"):
                patch.setattr(TileRegisters, method, getattr(StandIn, method))
            patch.setattr(compiler, "_entry", apart)
            patch.setattr(compiler_processes, "object_code", lambda request: None)
        yield
