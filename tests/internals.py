"""The few ways in which tests reach behind the public API: to force a tile, or another instruction set."""

import contextlib

import numpy as np
import pytest
from helpers import poisoned, put

import nnops as nn
from nnops._ops.asking import _trace
from nnops._runtime.dispatch import _choose
from nnops.cpu import target


def traced_problem(function, *operands, **options):
    (record,) = _trace(function, operands, options)[1]
    return record.step.problem, _choose(record.device, record.step.problem)


def with_each_config(function, device, *arrays, **options):
    """Yield (config, result) for each config of the chosen algorithm. Every result starts out poisoned."""
    operands = put(device, *arrays)
    problem, algorithm = traced_problem(function, *operands, **options)
    for config in algorithm.configs(problem):
        out = poisoned(problem.result.shape, problem.result.dtype, device)
        algorithm.plan(problem, config).run(out._tensor, *(operand._tensor for operand in operands))
        yield config, np.asarray(out)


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
