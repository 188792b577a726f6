"""The array functions on a GPU, beside the bandwidth of a plain copy."""

import numpy as np

import nnops as nn

from .method import check, microseconds, race, table

# Each with the times that it must move an array of the size of x.
STREAMING = {
    "x + y": 3,
    "x * 2": 2,
    "x + y[0]": 2,
    "xp.exp(x)": 2,
    "x.astype(xp.float16)": 1.5,
    "x.T.copy()": 2,
    "x + y.T": 3,
    "xp.permute_dims(x.reshape(-1, 64, 64, 64), (0, 3, 1, 2)).copy()": 2,
    "xp.sum(x)": 1,
    "xp.sum(x, axis=0)": 1,
    "xp.mean(x, axis=1)": 1,
    "xp.max(x.reshape(-1, 64), axis=1)": 1,
    "xp.argmax(x)": 1,
}


def compiled(expression, xp, x, y):
    return eval(f"lambda: {expression}", dict(xp=xp, x=x, y=y))


def operands(side):
    return [np.random.default_rng(seed).standard_normal((side, side), np.float32) + 0.5 for seed in (0, 1)]


def checked(expression, arrays, device):
    ours = compiled(expression, nn, *(nn.asarray(a, device=device) for a in arrays))
    check(
        expression,
        ours(),
        compiled(expression, np, *(a.astype(np.float64) for a in arrays))().astype(np.float64),
        2e-3 if "16" in expression else 1e-5,
    )
    return ours


def on_gpu():
    import pyopencl

    arrays = operands(16384)
    x, y = (nn.to_pyopencl(nn.asarray(a, device="cl")) for a in arrays)
    calls = {"copy": lambda: pyopencl.enqueue_copy(x.queue, y.base_data, x.base_data, byte_count=x.nbytes)}
    for expression in STREAMING:
        checked(expression, operands(2048), "cl")
        calls[expression] = compiled(expression, nn, nn.asarray(x), nn.asarray(y))
    times = race(calls, nn.synchronize, rounds=5, seconds=0.02, pause=False)
    ceiling = 2 * x.nbytes / times.pop("copy")
    rows = [
        [f"`{e}`", microseconds(t), f"{STREAMING[e] * x.nbytes / t / ceiling:.0%}"] for e, t in times.items()
    ]
    return table(["float32, 16384x16384", "µs", f"of a copy's {ceiling / 1e12:.2f} TB/s"], rows)
