"""Array code on the CPU: single calls beside NumPy and PyTorch, and compiled programs beside those and `jax.jit`."""

import statistics
import time
from functools import partial
from importlib.util import find_spec
from types import SimpleNamespace

import numpy as np
import torch

import nnops as nn

from .method import check, microseconds, race, table
from .programs import PROGRAMS, inputs_of

SIDE = 2000
DTYPES = ("float32", "float64")
# As NumPy and nnops spell each call, and as PyTorch does if that differs. x and y are normal, and u is uniform.
CALLS = {
    "x + y": None,
    "x * 2": None,
    "x - y[0]": None,
    "x / y": None,
    "x > y": None,
    "x ** 2": None,
    "u ** 1.7": None,
    "xp.sqrt(u)": None,
    "xp.exp(x)": None,
    "xp.log(u)": None,
    "xp.sin(x)": None,
    "xp.tanh(x)": None,
    "xp.where(mask, x, y)": None,
    "xp.clip(x, -1, 1)": None,
    "x.astype(xp.int32)": "x.to(xp.int32)",
    "xp.sum(x)": None,
    "xp.sum(x, axis=0)": None,
    "xp.mean(x, axis=1)": None,
    "xp.max(x, axis=1)": "xp.amax(x, axis=1)",
    "xp.argmax(x, axis=0)": None,
    "xp.std(x, axis=1, correction=0)": None,
    "xp.cumsum(x, axis=0)": None,
    "xp.cumsum(x, axis=1)": None,
    "xp.cumsum(x.reshape(-1), axis=0)": None,
    "x.T.copy()": "x.T.contiguous()",
    "x + y.T": None,
    "xp.concatenate([x, y], axis=1)": None,
    "x[mask]": None,
    "xp.nonzero(mask)[1]": "xp.nonzero(mask)[:, 1]",
    "xp.sort(x)": "xp.sort(x).values",
    "xp.sort(x.reshape(-1))": "xp.sort(x.reshape(-1)).values",
    "xp.argsort(x)": None,
    "xp.fft.rfft(x)": None,
    "xp.fft.rfft2(x)": None,
    "xp.fft.fft(z, axis=0)": "xp.fft.fft(z, dim=0)",
    "xp.fft.fft(z.reshape(-1))": None,
}
TORCH = SimpleNamespace(
    **{**vars(torch), "astype": torch.Tensor.to, "roll": lambda x, shift, axis: torch.roll(x, shift, axis)}
)


def raced(contenders):
    """Those that their second call shows to be over three times slower than another peer keep that call's time."""
    times = {}
    for name, call in contenders.items():
        call()  # which may compile
        start = time.perf_counter()
        call()
        times[name] = time.perf_counter() - start
    best = min(seconds for name, seconds in times.items() if name != "nnops")
    close = {name: call for name, call in contenders.items() if name == "nnops" or times[name] < 3 * best}
    return times | race(close, rounds=3, seconds=0.02)


def warmed(call, seconds=0.15):
    """A plain call starts out in NumPy's loops, and gets a kernel once such calls have taken as long as compiling."""
    start, calls = time.perf_counter(), 0
    while calls < 8 or time.perf_counter() - start < seconds:
        call()
        calls += 1
    return call


def summarised(title, results):
    """`results` has each contender's time, by the name of the work and its dtype."""
    ratios = {
        key: min(t for name, t in times.items() if name != "nnops") / times["nnops"]
        for key, times in results.items()
    }
    rows = [
        [*key, *map(microseconds, times.values()), f"{ratios[key]:.2f}"] for key, times in results.items()
    ]
    names = [f"{name}, µs" for name in next(iter(results.values()))]
    over_numpy = statistics.geometric_mean(times["NumPy"] / times["nnops"] for times in results.values())
    yield table([f"{title}, {SIDE}x{SIDE}", "dtype", *names, "speed over the fastest peer"], rows)
    yield (
        f"Against the fastest peer, the geometric mean is {statistics.geometric_mean(ratios.values()):.2f} and the "
        f"worst {min(ratios.values()):.2f}. Against NumPy, the mean is {over_numpy:.1f}."
    )


def in_double_precision(x):
    return x if x.dtype == bool else x.astype(np.result_type(x, float))


def single_calls(calls=CALLS, dtypes=DTYPES):
    rng, results = np.random.default_rng(0), {}
    for dtype in dtypes:
        x, y = rng.standard_normal((2, SIDE, SIDE), dtype) + 0.5
        arrays = dict(x=x, y=y, u=rng.random(x.shape, dtype) + 0.01, mask=x > y, z=x + 1j * y)

        def bound(text, xp, convert, arrays=arrays):
            return eval(f"lambda: {text}", {"xp": xp, **{name: convert(a) for name, a in arrays.items()}})

        for text in calls:
            ours, numpy = bound(text, nn, nn.asarray), bound(text, np, np.asarray)
            warmed(ours, 1.5 if "fft" in text or not results else 0.15)
            exact = bound(text.replace("argsort(x", "argsort(x, stable=True"), np, in_double_precision)
            check(text, ours(), exact() + 0.0, 1e-5)
            contenders = {
                "nnops": ours,
                "NumPy": numpy,
                "PyTorch": bound(CALLS[text] or text, torch, torch.from_numpy),
            }
            results[f"`{text}`", dtype] = raced(contenders)
    yield from summarised("single calls", results)
    ours, theirs = nn.ones((2, 2)), np.ones((2, 2))
    times = race({"nnops": lambda: ours + ours, "NumPy": lambda: theirs + theirs}, pause=False)
    yield "`x + y` on 2x2 takes {} µs, and {} in NumPy.".format(*map(microseconds, times.values()))


def jitted(program, arrays):
    import jax

    jax.config.update("jax_enable_x64", True)
    function, placed = jax.jit(partial(program, jax.numpy)), jax.device_put(arrays, jax.devices("cpu")[0])
    return lambda: jax.block_until_ready(function(*placed))


def compiled_programs(programs=PROGRAMS, dtypes=DTYPES):
    results = {}
    for dtype in dtypes:
        for program in programs:
            arrays = inputs_of(program, SIDE, dtype)
            contenders = {
                "nnops": partial(nn.compile(partial(program, nn)), *map(nn.asarray, arrays)),
                "NumPy": partial(program, np, *arrays),
                "PyTorch": partial(program, TORCH, *map(torch.from_numpy, arrays)),
            }
            if find_spec("jax"):
                contenders["JAX"] = jitted(program, arrays)
            check(program.__name__, contenders["nnops"](), np.asarray(contenders["NumPy"]()) + 0.0, 1e-4)
            results[program.__name__, dtype] = raced(contenders)
    yield from summarised("compiled programs", results)
