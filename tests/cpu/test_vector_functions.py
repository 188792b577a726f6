"""The functions that CPU kernels compute on vectors: their accuracy in ulps, and NumPy's special cases."""

import itertools

import numpy as np
import pytest
from helpers import any_values, assert_equal
from internals import pretending

from nnops._base.tensor import operand_of
from nnops._core.expression import apply, where
from nnops._core.map.problem import elementwise
from nnops.cpu.map.fused import FusedPlan

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

# As docs/numerics.md states them.
ULPS = {
    **dict.fromkeys(["power", "log10", "cbrt"], 1),
    **dict.fromkeys(["exp", "exp2", "log", "log2", "log1p", "sin", "cos", "hypot"], 2),
    **dict.fromkeys(
        ["expm1", "sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh", "arctan", "arctan2"], 3
    ),
    **dict.fromkeys(["tan", "arcsin", "arccos"], 4),
}
COUNT = 20_000


def by_kernel(formula, *arrays):
    problem = elementwise(list(map(operand_of, arrays)), formula)
    FusedPlan(problem).run(out := np.empty(problem.result.shape, problem.result.dtype), *arrays)
    return out


def special_values(dtype):
    if np.dtype(dtype).kind != "f":
        low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return np.array(
            [n for n in (low, low + 1, -7, -1, 0, 1, 2, 7, 8, 31, 63, 64, high) if low <= n <= high], dtype
        )
    limits = np.finfo(dtype)
    sizes = [
        0,
        limits.smallest_subnormal,
        limits.tiny,
        0.5,
        1,
        1.5,
        2,
        3,
        10,
        2 / limits.eps,
        limits.max,
        np.inf,
    ]
    return np.array([*sizes, *(-np.array(sizes, dtype)), np.nan], dtype)


def arguments(dtype, seed):
    """Every exponent, the usual range, the neighbours of 1 and of the multiples of pi / 2, and the edge of overflow."""
    rng, limits = np.random.default_rng(seed), np.finfo(dtype)
    sizes = [
        2 ** rng.uniform(limits.minexp - limits.nmant, limits.maxexp, COUNT),
        2 ** rng.uniform(-10, 45, COUNT),
        rng.uniform(0, 1, COUNT),
        rng.uniform(0, 8, COUNT),
        1 + rng.standard_normal(COUNT) * 2 ** rng.uniform(-limits.nmant, 0, COUNT),
        np.rint(2 ** rng.uniform(0, 30, COUNT)) * np.pi / 2,
        rng.uniform(0, 1.1 * np.log(limits.max), COUNT),
    ]
    return (rng.permutation(np.concatenate(sizes)) * rng.choice([-1, 1], len(sizes) * COUNT)).astype(dtype)


def operands(name, dtype):
    count = getattr(np, name).nin
    specials = np.array(list(itertools.product(special_values(dtype), repeat=count))).T
    return [np.concatenate([row, arguments(dtype, seed)]) for seed, row in enumerate(specials)]


def worst_ulps(name, dtype):
    arrays = operands(name, dtype)
    found, exact = by_kernel(name, *arrays), getattr(np, name)(*(x.astype(np.longdouble) for x in arrays))
    rounded = exact.astype(dtype)
    is_ordinary = np.isfinite(rounded) & (exact != 0)
    assert_equal(found[~is_ordinary], rounded[~is_ordinary])
    assert_equal(np.signbit(found[~np.isnan(exact)]), np.signbit(exact[~np.isnan(exact)]))
    spacing = np.spacing(np.minimum(abs(rounded), np.finfo(dtype).max * 0.75))
    return float((abs(found - exact) / spacing)[is_ordinary].max())


def allowed(name, dtype):
    return ULPS[name] + (np.finfo(np.longdouble).eps == np.finfo(dtype).eps)  # then the reference errs too


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ULPS)
def test_accuracy(name, dtype):
    assert worst_ulps(name, dtype) <= allowed(name, dtype)


@pytest.mark.parametrize(("name", "dtype"), [("sin", "float32"), ("cos", "float64"), ("power", "float32")])
def test_accuracy_without_fused_multiply_add(name, dtype):
    with pretending("portable"):
        assert worst_ulps(name, dtype) <= allowed(name, dtype) + 1


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_whole_powers_and_logarithms_are_exact(dtype):
    limit = 2 ** (np.finfo(dtype).nmant + 1)
    cases = [
        (x, n, x**n)
        for x in range(-3000, 3000)
        for n in range(54)
        if abs(x) < 4 or n < 27
        if abs(x**n) <= limit
    ]
    x, n, power = np.array(cases, dtype).T.copy()
    assert_equal(by_kernel("power", x, n), power)
    n = np.arange(11, dtype=dtype)
    for name, values in [
        ("log10", 10 ** np.arange(11)),
        ("log2", 2 ** np.arange(11)),
        ("cbrt", np.arange(11) ** 3),
    ]:
        assert_equal(by_kernel(name, values.astype(dtype)), n)


EXACT = [
    "add", "subtract", "multiply", "divide", "negative", "square", "absolute", "sign", "maximum", "minimum", "less",
    "greater_equal", "equal", "not_equal", "isnan", "isinf", "isfinite", "floor", "ceil", "trunc", "rint", "fmod",
    "remainder", "floor_divide", "sqrt", "copysign", "signbit", "bitwise_and", "bitwise_or", "bitwise_xor", "invert",
    "left_shift", "right_shift", "logical_and", "logical_xor", "logical_not",
]  # fmt: skip


def check_each(cases, a, b):
    """One kernel has every case, and a third input chooses among them. A case is a formula and its NumPy values."""

    def chosen(number, x, y):
        total = cases[0][0](x, y)
        for index, (formula, _) in enumerate(cases[1:], 1):
            total = where(apply("equal", number, index), formula(x, y), total)
        return total

    for index, (_, wanted) in enumerate(cases):
        yield by_kernel(chosen, np.int8(index), a, b), wanted


def pairs(dtype):
    specials = np.array(list(itertools.product(special_values(dtype), repeat=2))).T
    return [np.concatenate([row, any_values((999,), dtype, seed)]) for seed, row in enumerate(specials)]


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint32", "int64", "float16", "float32", "float64"])
def test_exact_operations_are_numpys(dtype):
    (a, b), cases, names = pairs(dtype), [], []
    for name in EXACT:
        function = getattr(np, name)
        if any(types.split("->")[0] == a.dtype.char * function.nin for types in function.types):
            formula = lambda x, y, f=function: apply(f.__name__, *(x, y)[: f.nin]).astype(a.dtype)  # noqa: E731
            cases.append((formula, function(*(a, b)[: function.nin]).astype(dtype)))
            names.append(name)
    for name, (found, wanted) in zip(names, check_each(cases, a, b), strict=True):
        np.testing.assert_array_equal(found, wanted, name)
        if a.dtype.kind == "f" and name not in ("maximum", "minimum"):  # of two zeros, NumPy gives either
            np.testing.assert_array_equal(
                np.signbit(found[wanted == 0]), np.signbit(wanted[wanted == 0]), name
            )


def test_casts_are_numpys():
    # By way of float32, they would all round alike.
    ties = np.float64(1 + 2.0**-11) + np.array([-1e-12, 0, 1e-12])
    a = np.concatenate(
        [ties, [0, 0.9, 255, 65519.99999, 3e9, 2.0**63, 1.8e19], abs(any_values((99,), "f8")) * 99]
    )
    dtypes = list(
        map(np.dtype, ["bool", "uint8", "int16", "uint32", "int64", "uint64", "float16", "float32"])
    )
    cases = [(lambda x, y, dtype=dtype: x.astype(dtype).astype(a.dtype), dtype) for dtype in dtypes]
    for found, dtype in check_each(cases, a, a):
        fits = a < (np.iinfo(dtype).max + 1.0 if dtype.kind in "iu" else np.inf)
        assert_equal(found[fits], a.astype(dtype).astype(a.dtype)[fits])
