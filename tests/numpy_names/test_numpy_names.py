"""Each of NumPy's names gives what NumPy gives: its shape, dtype and values, or an error where NumPy has one."""

import os
import re
import sys

import helpers
import numpy as np
import pytest
from helpers import as_on, dtype_on, has_float64, is_numpys_own
from numpy_cases import DYNAMIC, STATIC, arrays, evaluate

import nnops as nn
from nnops._interop.numpy_protocols import counterparts

pytestmark = pytest.mark.filterwarnings("ignore")  # both libraries warn of empty slices and of NaN

STATIC_LINES, DYNAMIC_LINES = STATIC.strip().splitlines(), DYNAMIC.strip().splitlines()
LINES = STATIC_LINES + DYNAMIC_LINES
DATA = [
    *(("float64", form) for form in ("plain", "gaps", "empty")), ("float32", "gaps"), ("int64", "plain"),
    ("uint8", "plain"), ("bool", "plain"), ("float16", "plain"), ("complex128", "plain"),
]  # fmt: skip
# Where we differ from NumPy on purpose, by the dtype or the form of the data.
DIFFERENT = {
    "empty": r"nanquantile|interp",  # NumPy drops the axes of q, and only its newer versions take no points
    "uint8": r"unwrap",  # NumPy's steps wrap around
    "bool": r"round|gradient|quantile|percentile",  # NumPy can't subtract booleans, and rounds them to float16
    "float16": r"fft|polyfit",  # NumPy scales in half precision, and LAPACK has none
    "complex128": r"bincount|x\.std",  # NumPy refuses complex weights, and drops the imaginary part of the mean
}
# Where an older NumPy is no reference: it lacks the function, refuses an empty matrix, or gives NaN at zero.
OUTDATED = {"any": r"matvec|vecmat", "empty": r"linalg\.norm", "float16": r"sinc"}
REFUSALS = (ValueError, TypeError, IndexError, OverflowError, ZeroDivisionError)


def each(lines):
    return pytest.mark.parametrize("line", lines, ids=lambda line: line[:40])


def calls(line, *kinds):
    """Those in which NumPy is the reference, for data of these dtypes and forms."""
    tables = [DIFFERENT, OUTDATED] if np.lib.NumpyVersion(np.__version__) < "2.4.0" else [DIFFERENT]
    patterns = [table[kind] for table in tables for kind in ("any", *kinds) if kind in table]
    return [call for call in line.split("; ") if not any(re.search(pattern, call) for pattern in patterns)]


def assert_same(result, expected, device, bound):
    if isinstance(expected, tuple | list):
        for ours, theirs in zip(result, expected, strict=True):
            assert_same(ours, theirs, device, bound)
    elif isinstance(expected, np.ndarray) or isinstance(result, nn.Array):
        expected = as_on(device, np.asarray(expected))
        assert (type(result), result.shape, result.dtype, result.device) == (
            nn.Array,
            expected.shape,
            expected.dtype,
            device,
        )
        if expected.dtype.kind in "biu":
            np.testing.assert_array_equal(result, expected)
        else:
            bound = max(bound, 100 * np.finfo(expected.dtype).eps if expected.itemsize > 2 else 0.02)
            np.testing.assert_allclose(result, expected, rtol=bound, atol=bound)
    else:
        np.testing.assert_equal(result, expected)


def check(line, device, dtype, form, seed=0, wrap=lambda function: function):
    """Compare each call of a line with NumPy's. `wrap` may compile it."""
    values = {name: as_on(device, array) for name, array in arrays(dtype, seed, form).items()}
    bound = {"float16": 0.02, "float32": 1e-5}.get(dtype, 1e-10 if has_float64(device) else 1e-3)
    for call in calls(line, dtype, form):
        ours = {name: nn.array(array, device=device) for name, array in values.items()}
        function = wrap(lambda given, call=call: evaluate(call, nn, given))
        try:
            with nn.default_device(device):
                try:
                    expected = evaluate(call, np, values)
                except REFUSALS:
                    with pytest.raises(REFUSALS):
                        function(ours)
                    continue
                assert_same(function(ours), expected, device, bound)
        except nn.DTypeError as error:
            # Complex numbers have no order.
            if np.dtype(dtype).kind != "c" or "must be real" not in str(error):
                raise
        except BaseException as error:
            error.add_note(f"{call}, with {form} {dtype}")
            raise


@pytest.fixture
def never_by_numpy(monkeypatch):
    """Make the CPU run the compositions that OpenCL runs, which costs no compilation for each dtype."""
    nn.add.reduce([0])  # loads the last of the modules
    for name, module in list(sys.modules.items()):
        if name.startswith("nnops._numpy.") and hasattr(module, "is_on_host"):
            monkeypatch.setattr(module, "is_on_host", lambda *arrays: False)


@each(LINES)
def test_on_the_cpu(line):
    for seed, (dtype, form) in enumerate(DATA[:5]):
        check(line, "cpu", dtype, form, seed)


@each(LINES)
@pytest.mark.usefixtures("never_by_numpy")
def test_the_compositions(line):
    for seed, (dtype, form) in enumerate(DATA):
        check(line, "cpu", dtype, form, seed)


# PoCL compiles for about a second for each distinct kernel. So there, only the lines that need more than plain maps
# and reductions run, unless NNOPS_TEST_ALL_NAMES is set.
WITH_OWN_KERNELS = (
    r"cbrt|add\.at|maximum\.acc|window_view\(|bincount\(index, |x\.view|convolve\(long, w|lstsq"
)


def skip_unless_cheap(line, device):
    is_gpu = device != "cpu" and nn.Device(device).queue.device.type & 4
    if not (is_gpu or os.environ.get("NNOPS_TEST_ALL_NAMES") or re.search(WITH_OWN_KERNELS, line)):
        pytest.skip("set NNOPS_TEST_ALL_NAMES to compile this")


@each(LINES)
def test_on_opencl(cl, line):
    skip_unless_cheap(line, cl)
    check(line, cl, "float64", "gaps")
    if os.environ.get("NNOPS_TEST_ALL_NAMES"):
        for seed, (dtype, form) in enumerate(DATA[:5]):
            check(line, cl, dtype, form, seed)


@each(STATIC_LINES)
def test_compiled(device, line):
    skip_unless_cheap(line, device)
    check(line, device, "float64", "gaps", wrap=nn.compile)


THROUGH_THE_HOST = r"linalg\.(?!norm|multi_dot)|polyfit|square\.at|histogram"  # LAPACK, and the edges of bins


def specs(value):
    if isinstance(value, tuple | list):
        return [specs(item) for item in value]
    return (value.shape, value.dtype) if hasattr(value, "shape") else value


@each(STATIC_LINES)
def test_on_opencl_a_call_is_traced_and_stays_on_the_device(cl, line):
    """Also when it is NumPy's function that gets our arrays. Tracing plans the kernels, but compiles none."""
    values = arrays(dtype_on(cl, np.float64), 0)
    ours = {
        name: nn.ArraySpec(array.shape, dtype_on(cl, array.dtype), device=cl)
        for name, array in values.items()
    }
    for call in calls(line):
        try:
            evaluate(call, np, values)
        except REFUSALS:
            continue
        with nn.default_device(cl):
            steps = nn.explain(lambda given, call=call: evaluate(call, nn, given), ours).steps
            assert re.search(THROUGH_THE_HOST + "|fft", call) or all(
                step.algorithm != "host" for step in steps
            ), call
            if not re.search(
                r"np\.(as\w*|array|[rc]_|lib.\w+.as_strided|poly1d|linspace\(start|mean\(\[|size\(\[)", call
            ):
                by_numpy, by_us = (
                    nn.infer(lambda given, m=m, call=call: evaluate(call, m, given), ours) for m in (np, nn)
                )
                assert not has_float64(cl) or specs(by_numpy) == specs(by_us), call


def test_every_name_has_a_case():
    cases = STATIC + DYNAMIC
    old = {line.split()[0] for line in (helpers.DATA / "api-0.1.0.txt").read_text().splitlines()}
    elsewhere = {"fromfile", "load", "lib", "ndarray", "testing"}  # in test_numpy_habits.py
    for prefix, module in ("", nn), ("linalg.", nn.linalg), ("fft.", nn.fft):
        theirs = getattr(np, prefix[:-1]) if prefix else np
        for name in set(module.__all__) & set(theirs.__all__) - elsewhere:
            is_exempt = f"nnops.{prefix}{name}" in old or (not prefix and is_numpys_own(name))
            assert is_exempt or re.search(rf"np\.{prefix}{name}\b", cases), name


def test_every_function_that_numpy_lets_us_override_has_its_counterpart():
    table = counterparts()
    assert len(table) > 300
    assert table[np.median] is nn.median
    assert table[np.arctan2] is nn.atan2
    assert table[np.linalg.norm] is nn.linalg.norm
    assert table[np.lib.stride_tricks.sliding_window_view] is nn.lib.stride_tricks.sliding_window_view
    assert np.save not in table
