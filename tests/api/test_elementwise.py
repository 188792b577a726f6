"""Each elementwise function against array_api_strict, on seeded values and on every pair of special ones."""

import inspect
import itertools
import operator

import array_api_strict as strict
import numpy as np
import pytest
from helpers import DTYPES, any_values, as_on, assert_equal, put

import nnops as nn

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

# Each new pair of function and dtype is a kernel to compile, so most get one dtype of each kind.
REAL, COMPLEX, INTEGER = ["float32"], ["complex64"], ["int8", "uint64"]
DOMAINS = {
    "sqrt exp expm1 log log1p log2 log10 sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh "
    "reciprocal divide": [*REAL, *COMPLEX, "complex128"],
    "signbit copysign nextafter atan2 hypot logaddexp": REAL,
    "abs negative positive square sign round conj real isnan isinf isfinite add subtract multiply equal "
    "not_equal": ["int8", *REAL, *COMPLEX],
    "ceil floor trunc maximum minimum less less_equal greater greater_equal": ["int8", *REAL],
    "floor_divide remainder": [*INTEGER, "int32", "int64", *REAL, "float64"],
    "pow": [*INTEGER, *REAL, *COMPLEX],
    "imag": COMPLEX,
    "bitwise_and bitwise_or bitwise_xor bitwise_invert": ["bool", "int8"],
    "bitwise_left_shift bitwise_right_shift": [*INTEGER, "int32"],
    "logical_and logical_or logical_xor logical_not": ["bool"],
}
CASES = [(name, dtype) for names, dtypes in DOMAINS.items() for name in names.split() for dtype in dtypes]
SPECIAL = [0.0, -0.0, 1.0, -1.0, 0.5, -2.0, 3.0, 1e-20, 1e20, 80.0, np.inf, -np.inf, np.nan]


def values(dtype, seed, special):
    dtype, drawn = np.dtype(dtype), any_values((200,), dtype, seed)
    if not special or dtype.kind == "b":
        return drawn
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        return np.array(
            [v for v in (0, 1, 2, 7, 8, 31, 32, 64, -1, -7, info.min, info.max) if v >= info.min], dtype
        )
    if dtype.kind == "c":
        return np.array([complex(*parts) for parts in itertools.product(SPECIAL, SPECIAL)], dtype)
    return np.array(SPECIAL).astype(dtype)


def assert_same(actual, expected):
    """Equal, or for floats within a few roundings of the value's size; zeros of real results keep their sign."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    if expected.dtype.kind in "biu":
        assert_equal(actual, expected, expected.dtype)
        return
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    info, finite = np.finfo(expected.dtype), np.isfinite(expected)
    np.testing.assert_allclose(
        actual[finite], expected[finite], rtol=16 * info.eps, atol=info.smallest_normal
    )
    assert not np.isfinite(actual[~finite]).any()
    if expected.dtype.kind == "f":
        assert_equal(actual[~finite], expected[~finite])
        assert_equal(np.signbit(actual[expected == 0]), np.signbit(expected[expected == 0]))


@pytest.mark.parametrize(("name", "dtype"), CASES)
def test_against_the_strict_library(device, name, dtype):
    function, is_complex = getattr(strict, name), "complex" in dtype
    arity = len(inspect.signature(function).parameters)
    # NumPy has no care for the special values, or the values near zero, of these.
    only_ordinary = is_complex and name in (
        "expm1",
        "log1p",
        "pow",
        "multiply",
        "square",
        "divide",
        "reciprocal",
        "sign",
    )
    for special in (False,) if only_ordinary else (False, True):
        operands = [values(dtype, seed, special) for seed in range(arity)]
        if special and arity == 2:
            operands[0] = operands[0][:, None]
        if name.endswith(("pow", "shift")) and "int" in dtype:
            operands[1] = operands[1] % 70
        if name in ("maximum", "minimum"):  # which of two zeros is returned is left open
            operands = [a + a.dtype.type(0) for a in operands]
        wide = [a.astype(np.complex128) if only_ordinary else a for a in operands]
        expected = np.from_dlpack(function(*map(strict.asarray, wide)))
        result = getattr(nn, name)(*put(device, *operands))
        assert result.device == device
        assert_same(result, expected.astype(dtype) if only_ordinary else expected)


@pytest.mark.parametrize(
    "name", ["add", "divide", "exp", "floor_divide", "nextafter", "maximum", "less", "sign"]
)
def test_float16_follows_numpy(device, name):
    function = getattr(np, name)
    column = np.concatenate(
        [values("float16", 0, False), values("float16", 0, True), np.float16([6e-8, 65504])]
    )
    operands = [column[:, None], column[column != 0]][: function.nin]
    result, expected = np.asarray(getattr(nn, name)(*put(device, *operands))), function(*operands)
    assert_same(result, expected)
    if name != "exp":
        assert_equal(result, expected)


def test_every_pair_of_dtypes_promotes_as_in_numpy(device):
    for a, b in itertools.product(DTYPES, DTYPES):
        specs = (nn.ArraySpec((2,), dtype, device) for dtype in (a, b))
        assert nn.infer(nn.multiply, *specs).dtype == np.result_type(a, b) == nn.result_type(a, b)


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
@pytest.mark.parametrize("dtype", DTYPES)
def test_casts_to_and_from_each_dtype(device, dtype):
    source = as_on(device, np.array([0, 1, 2.5, 100.75, 1 + 2**-11 + 2**-30]))
    (x,) = put(device, source)
    assert_equal(x.astype(dtype), source.astype(dtype), dtype)
    assert_equal(x.astype(dtype).astype(x.dtype), source.astype(dtype).astype(source.dtype), source.dtype)


@pytest.mark.parametrize(
    "name", ["add", "sub", "mul", "floordiv", "mod", "pow", "and", "or", "xor", "lshift", "rshift"]
)
def test_operators_reflected_and_in_place(device, name):
    plain, in_place = getattr(operator, f"__{name}__"), getattr(operator, f"__i{name}__")
    a, b = np.int32([[7, 1, 5], [2, 3, 4]]), np.int32([1, 2, 3])
    x, y = put(device, a, b)
    assert_equal(plain(x, y), plain(a, b), np.int32)
    assert_equal(plain(9, x), plain(9, a), np.int32)
    assert in_place(x, y) is x
    assert_equal(x, plain(a, b), np.int32)


def test_comparison_and_unary_operators(device):
    a, b = np.int8([-1, 0, 1]), np.int8([0, 0, 0])
    x, y = put(device, a, b)
    for compare in (operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge):
        assert_equal(compare(x, y), compare(a, b), bool)
    for unary in (operator.neg, operator.pos, operator.abs, operator.invert):
        assert_equal(unary(x), unary(a), np.int8)
    assert (x == "text") is False


def test_a_python_integer_need_not_fit_where_the_result_is_no_integer(device):
    a = np.uint8([1, 200])
    (x,) = put(device, a)
    for function in (
        lambda v: v / 256,
        lambda v: 1000 / v,
        lambda v: v < 300,
        lambda v: v == -1,
        lambda v: v < 2**70,
    ):
        expected = as_on(device, function(a))
        assert_equal(function(x), expected, expected.dtype)
    with pytest.raises(OverflowError, match="256"):
        x + 256


def test_int64_and_uint64_compare_exactly(device):
    a, b = np.int64([[-1], [2**63 - 1]]), np.uint64([2**63 - 1, 2**63, 2**64 - 1])
    x, y = put(device, a, b)
    assert_equal(x < y, [[True, True, True], [False, True, True]])
    assert_equal(y == x, [[False, False, False], [True, False, False]])


def test_integers_take_no_negative_powers(device):
    x, exponents = put(device, np.int32([2, 3]), np.int32([1, -1]))
    for exponent in (-1, exponents):
        with pytest.raises(ValueError, match="negative power"):
            x**exponent


def test_complex_division_does_not_overflow_on_the_way(device):
    (x,) = put(device, np.complex64([1e20 + 1e20j, 1e-25j]))
    assert_same(x / x, np.complex64([1, 1]))


def test_an_update_whose_operands_overlap_gives_numpys_result(device):
    def update(x):
        x[1:] += x[:-1]
        x *= x[::-1]
        x -= x.T
        x[:, 1:] = x[:, :-1]
        x += x[0]
        x @= x
        return x

    a = np.arange(40 * 40, dtype=np.int64).reshape(40, 40) % 7
    assert_equal(update(*put(device, a)), update(a.copy()))


def test_no_kernel_is_rebuilt_for_a_new_shape_or_scalar(cl):
    programs = nn.Device(cl)._backend.context.compiled
    x = nn.ones((3, 4), dtype=nn.float32, device=cl)
    np.asarray((x * 2.0 + x).T)
    before = programs.cache_info().misses
    for scalar, shape in enumerate([(), (1,), (100_000,), (40, 50), (2, 3, 4, 5, 6)]):
        x = nn.ones(shape, dtype=nn.float32, device=cl)
        assert_equal(x.T * scalar + nn.flip(x).T, np.full(shape[::-1], scalar + 1))
    assert programs.cache_info().misses == before
