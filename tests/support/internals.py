"""The few ways in which tests reach behind the public API: to force a tile, or another instruction set."""

import contextlib
import re

import numpy as np
import pytest
from guard_pages import guarded
from helpers import DATA, poisoned, put

import nnops as nn
from nnops._ops.introspection import trace
from nnops._runtime.choice import candidates
from nnops.cpu.runtime import pool, target
from nnops.cpu.runtime.promotion import Promotion


@contextlib.contextmanager
def checked_memory():
    """Run on one thread, with guard pages around each buffer and scratch memory that starts out as NaN."""
    with pytest.MonkeyPatch.context() as patch, guarded():
        patch.setattr(pool, "borrow", lambda nbytes: np.full(nbytes, 0xFF, np.uint8))
        patch.setattr(pool, "give_back", lambda scratch: None)
        patch.setattr(pool.threads, "count", 1)
        yield


def promoted(function, *args):
    """A large plain call, by the kernel that it would have earned in time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Promotion, "plan", lambda self: self._plan)
        return function(*args)


def with_each_config(function, device, *arrays, only="", **options):
    """Yield (choice, result) for each choice that the call allows and `only` matches. Results start out poisoned."""
    operands = put(device, *arrays)
    (record,) = trace(function, operands, options)[1]
    problem = record.step.problem
    for choice in candidates(record.device, problem):
        if not re.search(only, str(choice)):
            continue
        out = poisoned(problem.result.shape, problem.result.dtype, device)
        with checked_memory() if device == "cpu" else contextlib.nullcontext():
            choice.algorithm.plan(problem, choice.config).run(
                out._tensor, *(operand._tensor for operand in operands)
            )
        yield str(choice), np.asarray(out)


# Vectors of any width run on any host, as LLVM splits the ones that are too wide.
VECTOR_SHAPES = {
    "avx512": dict(vector_bytes=64, vector_registers=32),
    "avx2": dict(vector_bytes=32, vector_registers=16),
    "neon": dict(vector_bytes=16, vector_registers=32),
    "portable": dict(vector_bytes=16, vector_registers=16, cpu="generic", features=""),
}


@contextlib.contextmanager
def pretending(name):
    """Plan and compile as on another CPU."""
    pretended, plans = target.host()._replace(**VECTOR_SHAPES[name]), nn.Device("cpu")._plans
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(target, "host", lambda: pretended)
        plans.clear()
        try:
            yield
        finally:
            plans.clear()


_PANEL_FILES = "pieces", "tensor_product", "warp_softmax", "half_stream", "float_stream", "tensor_attention"


def has_tensor_cores(device):
    return nn.Device(device)._backend.context.capability >= (8, 0)


def _with_exchange(sources):
    """The files of a kernel that declares `exchange`, and passes it to each function that they define."""
    names = "|".join(re.findall(r"^INLINE [^(]*?(\w+)\(", "\n".join(sources.values()), re.MULTILINE))

    def rewritten(source):
        source = re.sub(rf"\b({names})\(", r"\1(exchange, ", source)
        source = re.sub(r"INLINE [^(]*\(", r"\g<0>__local uint *", source)
        return re.sub("__local uint4 memory", r"__local uint exchange[EXCHANGE_WORDS]; \g<0>", source)

    return {name: rewritten(source) for name, source in sources.items()}


@contextlib.contextmanager
def tensor_cores(device, stand_in=True, compute_units=None):
    """Plan as on an H100. Unless the device is one, `data/tensor_cores.cl` stands in for its instructions."""
    from nnops.cl.driver import launch
    from nnops.cl.nvidia import tensor_cores as module

    backend, read = nn.Device(device)._backend, launch._read
    if has_tensor_cores(device):
        yield
        return
    files = dict.fromkeys(("fragments", "mma", "wgmma"), "") | {
        "ptx": (DATA / "tensor_cores.cl").read_text(),
        "warp_products": (DATA / "warp_products.cl").read_text(),
        **_with_exchange({name: read(name) for name in _PANEL_FILES}),
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(backend.context, "capability", (9, 0))
        patch.setattr(backend.context, "compute_units", compute_units or backend.context.compute_units)
        if stand_in:
            patch.setattr(launch, "_read", lambda name: files[name] if name in files else read(name))
            patch.setattr("nnops.cl.nvidia.instructions.HOPPER_ONLY", "")
            # The smallest persistent tiles pass through the other kernel, for what is theirs in its parts.
            small = [
                t._replace(teams=0, stages=4) for t in module.TILES if t.teams and t.pixels == t.filters == 64
            ]
            patch.setattr(module, "TILES", [*(t for t in module.TILES if not t.teams), *small])
            patch.setattr(module.TensorCores, "works", lambda cores, tile: True)
            patch.setattr("nnops.cl.convolution.quantized.has_dp4a", lambda context: False)
        patch.setattr(backend, "algorithms", type(backend)(backend.context).algorithms)
        patch.setattr(nn.Device(device), "_plans", type(nn.Device(device)._plans)())
        yield


@contextlib.contextmanager
def without_plans(device):
    """Run on the device with no plans, and yield its context, whose attributes are restored afterwards."""
    device = nn.Device(device)
    context, before = device._backend.context, vars(device._backend.context).copy()
    vars(context).pop("_tick", None)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(device, "_plans", type(device._plans)())
        try:
            yield context
        finally:
            vars(context).pop("_tick", None)
            vars(context).update(before)


@contextlib.contextmanager
def planning_as(device, profile):
    """Choose as on the device that has this profile."""
    backend = nn.Device(device)._backend
    with without_plans(device) as context, pytest.MonkeyPatch.context() as patch:
        vars(context).update(vars(profile), subgroups=context.subgroups)  # its own driver still compiles
        patch.setattr(backend, "algorithms", type(backend)(context).algorithms)
        yield context
