"""Array code on a GPU, beside CuPy and JAX. nnops and JAX compile the programs, and CuPy runs them call by call."""

import os
import statistics
from functools import partial
from types import SimpleNamespace

import numpy as np

import nnops as nn

from .method import check, microseconds, race, table
from .programs import PROGRAMS, inputs_of

SIDE = 4096
# Of square matrices x and y; and of stacks, with as many elements, of positive-definite matrices a and of vectors b.
CALLS = [
    "xp.sort(x.reshape(-1))",
    "xp.sort(x, axis=1)",
    "xp.argsort(x.reshape(-1))",
    "xp.cumsum(x.reshape(-1))",
    "xp.cumsum(x, axis=0)",
    "xp.cumsum(x, axis=1)",
    "x @ y",
    "xp.fft.rfft(x)",
    "xp.fft.rfftn(x)",
    "xp.fft.fftn(z)",
    "xp.fft.fft(z.reshape(-1))",
    "xp.fft.rfftn(x[:3000, :4001])",
    "xp.linalg.solve(a8, b8)",
    "xp.linalg.solve(a32, b32)",
    "xp.linalg.inv(a8)",
    "xp.linalg.det(a8)",
    "xp.linalg.cholesky(a32)",
]


def operand(name):
    rng = np.random.default_rng(ord(name[0]))
    if name in "xyz":
        real = partial(rng.standard_normal, (SIDE, SIDE), np.float32)
        return real() + 1j * real() if name == "z" else real()
    order = int(name[1:])
    values = rng.random((SIDE**2 // order**2, order, order if name[0] == "a" else 1), np.float32)
    return (values + values.mT) / order + 2 * np.eye(order, dtype=np.float32) if name[0] == "a" else values


def cases():
    """Each one's name, function, inputs, and whether it is a program to compile."""
    for program in PROGRAMS:
        yield program.__name__.replace("_", " "), program, inputs_of(program, SIDE, np.float32), True
    operands = {name: operand(name) for name in ("x", "y", "z", "a8", "b8", "a32", "b32")}
    for call in CALLS:
        names = [name for name in compile(call, "", "eval").co_names if name in operands]
        yield f"`{call}`", eval(f"lambda xp, {', '.join(names)}: {call}"), map(operands.get, names), False


def contest(name, function, arrays, is_program):
    """The seconds of nnops, CuPy and JAX. Ours is checked against CuPy's result."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import cupy
    import jax

    jax.config.update("jax_default_matmul_precision", "highest")  # as the others: its default is TF32
    standard_cupy = SimpleNamespace(**{"astype": cupy.ndarray.astype, "asin": cupy.arcsin, **vars(cupy)})
    arrays, ours, last = list(arrays), lambda *inputs: function(nn, *inputs), {}
    calls = {
        "nnops": partial(
            nn.compile(ours) if is_program else ours, *(nn.asarray(a, device="cl") for a in arrays)
        ),
        "CuPy": partial(function, standard_cupy, *map(cupy.asarray, arrays)),
        "JAX": partial(jax.jit(partial(function, jax.numpy)), *map(jax.device_put, arrays)),
    }
    results, expected = (y if isinstance(y, tuple) else [y] for y in (calls["nnops"](), calls["CuPy"]()))
    for result, exact in zip(results, expected, strict=True):
        check(name, np.asarray(result) + 0.0, exact.get() + 0.0, 1e-4)

    def wait():
        nn.synchronize(), cupy.cuda.runtime.deviceSynchronize(), jax.block_until_ready(last)

    contenders = {**calls, "JAX": lambda: last.update(result=calls["JAX"]())}
    return list(race(contenders, wait, rounds=3, seconds=0.01, pause=False).values())


def report():
    times = {case[0]: contest(*case) for case in cases()}
    ratios = {name: min(peers) / ours for name, (ours, *peers) in times.items()}
    rows = [[name, *map(microseconds, times[name]), f"{ratios[name]:.2f}"] for name in times]
    rows.append(["**geometric mean**", "", "", "", f"**{statistics.geometric_mean(ratios.values()):.2f}**"])
    yield table([f"float32, {SIDE}x{SIDE}", "nnops, µs", "CuPy", "JAX", "the faster's time over ours"], rows)
