"""Test data, ways to call an operator, and comparisons."""

import contextlib
import functools
import importlib
import math
import os
import re
import subprocess
import sys
import textwrap
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import nnops as nn

ROOT = Path(__file__).resolve().parents[2]
DATA = ROOT / "tests" / "data"

# The documented bound on norm(result - exact) / norm(exact), by the result's dtype.
BOUNDS = {"float16": 2e-3, "float32": 1e-5, "float64": 1e-12}

FLOATS = list(BOUNDS)
INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"]
DTYPES = ["bool", *INTEGERS, *FLOATS, "complex64", "complex128"]


def is_numpys_own(name):
    """Whether a public name is NumPy's object itself, as `nn.errstate` is."""
    return name in vars(np) and getattr(nn, name) is vars(np)[name]


def heavy_peer(name):
    """A library that the `test` extra leaves out. Without it a test skips, except under CI, where it fails."""
    return (importlib.import_module if os.environ.get("CI") else pytest.importorskip)(name)


def _generator(shape, seed):
    return np.random.default_rng([seed, *shape])


def normal(shape, dtype=np.float32, seed=0):
    """Standard normal values. Like all the random data here, they depend on `shape` and `seed` alone."""
    return _generator(shape, seed).standard_normal(shape).astype(dtype)


def positive(shape, dtype=np.float32, seed=0):
    """Values between 0.5 and 2, whose sums cannot cancel."""
    return _generator(shape, seed).uniform(0.5, 2, shape).astype(dtype)


def small_integers(shape, dtype=np.float32, seed=0):
    """Whole numbers from -4 to 4, whose dot products are exact in float32 in any order."""
    return _generator(shape, seed).integers(-4, 5, shape).astype(dtype)


def any_values(shape, dtype, seed=0):
    """Values of any dtype: integers over their whole range, floats standard normal."""
    dtype, rng = np.dtype(dtype), _generator(shape, seed)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    if dtype.kind in "iu":
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)
    if dtype.kind == "c":
        return (rng.standard_normal(shape) + 1j * rng.standard_normal(shape)).astype(dtype)
    return normal(shape, dtype, seed)


def seq(*shape, dtype=np.float32):
    """1, 2, 3, ... in C order."""
    return np.arange(1, math.prod(shape) + 1).reshape(shape).astype(dtype)


def in_layout(image, layout, rank=2):
    """A channels-last image with `rank` spatial axes, stored in `layout`."""
    return image if layout == "NHWC" else np.moveaxis(image, -1, -1 - rank).copy()


def has_float64(device):
    return "float64" in nn.__array_namespace_info__().dtypes(device=device)


def dtype_on(device, dtype):
    """What stands for `dtype` there: on a device without float64, single precision stands for double."""
    narrower = {} if has_float64(device) else {"float64": "float32", "complex128": "complex64"}
    return np.dtype(narrower.get(np.dtype(dtype).name, dtype))


def as_on(device, array):
    """The values that `array` has once it is on `device`."""
    return array.astype(dtype_on(device, array.dtype))


def put(device, *arrays):
    """A list of copies of `arrays` on `device`. None stays None."""
    return [None if a is None else nn.asarray(np.array(a), device=device) for a in arrays]


def poison(shape, dtype):
    """NaN for floats, and for other dtypes a value that results seldom hold."""
    return np.full(shape, np.nan if np.dtype(dtype).kind in "fc" else 113, dtype)


def poisoned(shape, dtype, device):
    """An array to pass as `out=`, in which an element that was never written shows."""
    return nn.asarray(poison(shape, dtype), device=device)


def run(function, device, *arrays, **options):
    """Call `function` on copies of `arrays` on `device`, and return the result as a NumPy array.

    The call is made twice, the second time into a poisoned `out=`. Both must give the same values, and
    leave the operands as they were.
    """
    operands = put(device, *arrays)
    result = function(*operands, **options)
    assert isinstance(result, nn.Array)
    assert result.device == nn.Device(device)
    out = poisoned(result.shape, result.dtype, device)
    assert function(*operands, **options, out=out) is out
    assert_equal(out, result)
    for operand, original in zip(operands, arrays, strict=True):
        if operand is not None:
            assert_equal(operand, original)
    return np.asarray(result)


@functools.cache
def import_every_module():
    package = Path(nn.__file__).parent
    paths = [path.relative_to(package.parent).with_suffix("") for path in package.rglob("*.py")]
    names = [".".join(path.parts).removesuffix(".__init__") for path in paths if path.name != "__main__"]
    return [importlib.import_module(name) for name in names]


@contextlib.contextmanager
def traced_memory():
    """Gives `tracemalloc.get_traced_memory`. Modules that load on first use don't count, whichever test comes first."""
    import_every_module()
    tracemalloc.start()
    try:
        yield tracemalloc.get_traced_memory
    finally:
        tracemalloc.stop()


def run_python(source, *arguments, **environment):
    """Run `source` in a fresh interpreter, which must succeed, and return what it printed."""
    process = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(source), *arguments],
        cwd=ROOT,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


def numbers_in(message):
    """The whole numbers that stand alone in `message`: the 2 of "conv2d" is not one."""
    return {int(number) for number in re.findall(r"(?<![A-Za-z_\d])-?\d+", str(message))}


def assert_equal(actual, exact, dtype=None):
    """The same shape and values, NaN being equal to NaN. If `dtype` is given, `actual` has it."""
    actual, exact = np.asarray(actual), np.asarray(exact)
    assert actual.shape == exact.shape
    assert dtype is None or actual.dtype == dtype
    np.testing.assert_array_equal(actual, exact)


def assert_close(actual, exact, dtype=None, bound=None):
    """Within the bound for the dtype of `actual` (integers: equal), with NaN and infinity in the same places.

    The bound is on a norm, and a handful of sums can cancel and break it by chance. Give a small output
    `positive` data, or `small_integers` and `assert_equal`.
    """
    actual, exact = np.asarray(actual), np.asarray(exact)
    if actual.dtype.kind in "biu":
        assert_equal(actual, exact, dtype)
        return
    finite = np.isfinite(exact)
    assert actual.shape == exact.shape
    assert_equal(actual[~finite], exact[~finite], dtype)
    assert np.isfinite(actual[finite]).all(), "NaN or infinity where the exact result is finite"
    exact = exact[finite].astype(np.float64)
    error = np.linalg.norm(actual[finite] - exact)
    assert error <= (bound or BOUNDS[actual.dtype.name]) * np.linalg.norm(exact)


def assert_untouched(out):
    """`out` still holds nothing but poison."""
    assert_equal(out, poison(out.shape, out.dtype))
