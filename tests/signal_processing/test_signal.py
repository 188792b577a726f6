"""`nn.signal` gives SciPy's shapes, dtypes and values, for seeded draws of sizes and options."""

import itertools
import pickle

import dask.array as da
import numpy as np
import pytest
import scipy.signal
from helpers import any_values, as_on, assert_equal, normal, put, run_python

import nnops as nn
from nnops import signal

MODES = ("full", "same", "valid")
EXTENSIONS = [
    "constant",
    "wrap",
    "edge",
    "smooth",
    "symmetric",
    "reflect",
    "antisymmetric",
    "antireflect",
    "line",
]
SOS = scipy.signal.butter(4, 0.2, output="sos")
B, A = scipy.signal.butter(3, 0.2)


def assert_agrees(result, expected, device, slack=1):
    """Floats are compared by the largest error, relative to the largest value."""
    if isinstance(expected, tuple):
        for ours, theirs in zip(result, expected, strict=True):
            assert_agrees(ours, theirs, device, slack)
        return
    expected = as_on(device, expected)
    assert (type(result), result.device) == (nn.Array, device)
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.kind in "biu":
        assert_equal(result, expected)
    else:
        scale = np.nan_to_num(abs(expected), posinf=0).max(initial=0)
        bound = 100 * slack * np.finfo(expected.dtype).eps * scale
        np.testing.assert_allclose(result, expected, rtol=0, atol=bound)


def check(device, name, *args, at=0, slack=1, wrap=lambda function: function, **options):
    """The argument at position `at` goes to the device. The others stay NumPy's."""
    expected = getattr(scipy.signal, name)(*args, **options)
    (x,) = put(device, args[at])
    result = wrap(lambda x: getattr(signal, name)(*args[:at], x, *args[at + 1 :], **options))(x)
    try:
        assert_agrees(result, expected, device, slack)
    except AssertionError as error:
        error.add_note(f"{name}{[getattr(a, 'shape', a) for a in args]}, {options}")
        raise
    assert_equal(x, as_on(device, args[at]))


def draws(device, count, seed=0):
    """OpenCL compiles for each new form of a call, so it gets fewer."""
    return [np.random.default_rng([seed, index]) for index in range(count if device == "cpu" else count // 8)]


def shape_of(rng, rank, most):
    return tuple(map(int, rng.integers(1, most + 1, rank)))


def pair_of(rng, rank, mode, dtypes):
    shapes = [shape_of(rng, rank, 40 // rank**2 + 2) for _ in range(2)]
    if mode == "valid":
        shapes = [tuple(map(pick, *shapes)) for pick in rng.permutation([min, max])]
    return [any_values(shape, str(rng.choice(dtypes)), seed) for seed, shape in enumerate(shapes)]


@pytest.mark.parametrize("name", ["convolve", "correlate"])
def test_convolutions_of_any_rank(device, name):
    for rng in draws(device, 48):
        mode = MODES[rng.integers(3)]
        x, w = pair_of(rng, int(rng.integers(1, 5)), mode, ["float64", "complex128"])
        for method in ("direct", "fft"):
            expected = getattr(scipy.signal, name)(x, w, mode, "fft")
            assert_agrees(getattr(signal, name)(*put(device, x, w), mode, method), expected, device)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "int32", "int64", "float32"])
def test_a_convolution_keeps_the_dtype_and_integers_wrap_around(device, dtype):
    x, w = any_values((9, 21), dtype), any_values((3, 4), dtype)
    full = sum(np.pad(x * w[i, j], ((i, 2 - i), (j, 3 - j))) for i, j in np.ndindex(w.shape)).astype(dtype)
    assert_agrees(signal.convolve(*put(device, x, w)), full, device)


def test_the_quicker_method_is_chosen_only_if_it_is_exact():
    x = any_values((20_000,), np.int16).astype(np.int64)
    assert signal.choose_conv_method(x, x[:5]) == "direct"
    assert signal.choose_conv_method(x, x[:9000]) == "fft"
    assert signal.choose_conv_method(x << 20, x[:9000]) == "direct"
    assert_equal(signal.convolve(x, x[:9000]), np.convolve(x, x[:9000]))
    method, seconds = signal.choose_conv_method(x / 2, x[:5] / 2, measure=True)
    assert seconds[method] == min(seconds["direct"], seconds["fft"])


@pytest.mark.parametrize(
    ("shape", "taps"),
    [((3000,), (700,)), ((4, 700), (2, 300)), ((300, 19), (290, 2)), ((40, 500, 3), (3, 4, 1))],
)
def test_long_filters_by_sums(device, shape, taps):
    x, w = normal(shape, np.float64), normal(taps, np.float64)
    for mode in MODES:
        assert_agrees(
            signal.convolve(*put(device, x, w), mode, "direct"), scipy.signal.fftconvolve(x, w, mode), device
        )


@pytest.mark.parametrize("name", ["convolve2d", "correlate2d"])
def test_boundaries_in_two_dimensions(device, name):
    for rng in draws(device, 48):
        mode, boundary = MODES[rng.integers(3)], str(rng.choice(["fill", "wrap", "symm"]))
        x, w = pair_of(rng, 2, mode, ["float64", "complex128", "int8"])
        check(device, name, x, w, mode, boundary, int(rng.integers(3)))


def test_fftconvolve_along_some_axes(device):
    for rng in draws(device, 48):
        axes, mode = [int(axis) for axis in rng.permutation(3)[: rng.integers(1, 4)]], MODES[rng.integers(3)]
        x, w = pair_of(rng, 3, mode, ["float32", "complex64", "float64"])
        x, w = x.astype(np.result_type(x, w.real)), w.astype(np.result_type(x.real, w))
        for axis in set(range(3)) - set(axes):
            common = min(x.shape[axis], w.shape[axis])
            x, w = (y.take(range(rng.choice([1, common])), axis) for y in (x, w))
        check(device, "fftconvolve", x, w, mode, axes)


@pytest.mark.parametrize("mode", MODES)
def test_a_long_axis_is_convolved_in_blocks(device, mode):
    check(device, "oaconvolve", normal((9001, 2)), normal((30, 1)), mode)


@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize(
    ("shape", "taps"),
    [
        ((40_001,), (2,)), ((33_000,), (9001,)), ((90, 401), (1, 500)), ((301, 150), (40, 7)),
        ((3, 20, 700), (1, 15, 9)), ((150, 130, 2), (4, 130, 1)),
    ],
)  # fmt: skip
def test_large_arrays_are_convolved_in_tiles(shape, taps, dtype):
    x, w = any_values(shape, dtype), any_values(taps, dtype)
    for mode in MODES[: 3 if all(map(int.__le__, taps, shape)) else 2]:
        check("cpu", "fftconvolve", x, w, mode)
    assert nn.explain(signal.fftconvolve, x, w, "same").steps[-1].algorithm == "overlap-save"


def test_a_nan_stays_in_its_own_line():
    x = normal((40, 1000))
    x[7, 5] = np.nan
    assert np.isnan(signal.fftconvolve(x, x[:1, :9], axes=1)).any(1).nonzero()[0].tolist() == [7]


@pytest.mark.parametrize("mode", EXTENSIONS)
def test_upfirdn(device, mode):
    for rng in draws(device, 16, EXTENSIONS.index(mode)):
        x = any_values((2, int(rng.integers(2, 150))), str(rng.choice(["float32", "float64", "complex128"])))
        h = any_values(shape_of(rng, 1, 90), str(rng.choice(["float32", "complex64"])))
        up, down = shape_of(rng, 2, 7)
        check(device, "upfirdn", h, x, up, down, mode=mode, cval=int(rng.integers(2)), at=1)
        check(device, "upfirdn", h[:5], x.T, up, down, 0, mode, at=1)


def test_upfirdn_spreads_nan_no_further_than_its_taps(device):
    x = normal((40_000,))
    x[[0, 5000, -1]] = np.nan
    check(device, "upfirdn", normal((21,)), x, 3, 2, at=1)


@pytest.mark.parametrize("padtype", ["constant", "line", "antireflect", "mean", "median"])
def test_resample_poly(device, padtype):
    for rng in draws(device, 16):
        x, (up, down) = normal((int(rng.integers(30, 400)), 2), np.float64), shape_of(rng, 2, 12)
        check(device, "resample_poly", x, up, down, padtype=padtype)
    check(device, "resample_poly", normal((2, 1000)), 160, 147, -1, padtype=padtype)
    check(
        device,
        "resample_poly",
        normal((100,)),
        2,
        3,
        window=normal((8,), np.float64),
        padtype=padtype,
        slack=1e9,
    )


def test_rates_whose_product_needs_64_bits(device):
    check(device, "upfirdn", normal((200_000,)), normal((70_000,)), 100_003, 99_991, at=1)


def test_lfilter(device):
    for rng in draws(device, 48):
        dtype = str(rng.choice(["float64", "complex128"]))
        b, x = any_values(shape_of(rng, 1, 5), dtype), normal((3, *shape_of(rng, 1, 700), 2), np.float64)
        a = 2 * np.poly(any_values((int(rng.integers(4)),), dtype).clip(-1, 1) / 4)
        zi = any_values((3, max(len(b), np.size(a)) - 1, 1), dtype)
        check(device, "lfilter", b, a, x, 1, at=2)
        check(device, "lfilter", b, a, x, 1, zi, at=2)


@pytest.mark.parametrize("shape", [(1,), (255,), (4097,), (70_001,), (3, 1000), (67, 131), (0, 5)])
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
def test_sosfilt(device, shape, dtype):
    x, sos = any_values(shape, dtype), SOS.astype(np.finfo(dtype).dtype)
    if not x.size:
        assert signal.sosfilt(sos, *put(device, x)).shape == shape
        return
    check(device, "sosfilt", sos, x, at=1)
    check(device, "sosfilt", sos, x, -1, any_values((2, *shape[:-1], 2), dtype), at=1)


def test_a_complex_cascade_on_a_long_line(device):
    turned = SOS * np.exp(0.3j * np.array([0, 1, 2, 0, 1, 2]))
    check(device, "sosfilt", turned, normal((20_000, 3), np.float64), 0, normal((2, 2, 3)), at=1)


def test_a_comb_filter_of_high_order(device):
    a, x = np.r_[1, np.zeros(98), -0.5], normal((2, 500), np.float64)
    check(device, "lfilter", [1], a, x, -1, normal((2, 99)), at=2)
    check(device, "filtfilt", [1], a, x, at=2)


def test_chunks_keep_what_never_decays(device):
    """An integrator's memory, a NaN, and the zeros before an unstable filter starts to grow."""
    ones = np.ones(50_000)
    assert_equal(signal.lfilter([1], [1, -1], *put(device, ones)), np.arange(1, 50_001))
    ones[30_000] = np.nan
    check(device, "lfilter", [1], [1, -0.5], ones, at=2)
    check(device, "lfilter", [1], [1, -2], np.r_[np.zeros(50_000), 1, 0, 0], at=2)


@pytest.mark.parametrize(
    ("form", "order", "cutoff"),
    [("ba", 3, 0.02), ("ba", 6, 0.2), ("sos", 4, 2e-3), ("sos", 8, 0.01), ("sos", 8, 0.3)],
)
def test_chunks_cost_a_narrow_filter_no_accuracy(form, order, cutoff):
    name = dict(ba="lfilter", sos="sosfilt")[form]
    design = np.float32(scipy.signal.butter(order, cutoff, output=form))
    arguments = *(design if form == "ba" else [design]), normal((100_000,))
    exact = getattr(scipy.signal, name)(*map(np.float64, arguments))
    ours, theirs = (abs(getattr(module, name)(*arguments) - exact).max() for module in (signal, scipy.signal))
    assert ours < 3 * theirs
    steps = nn.explain(lambda x: getattr(signal, name)(*arguments[:-1], x), arguments[-1]).steps
    assert steps[-1].parameters["chunks"] > 4


@pytest.mark.parametrize("padtype", ["odd", "even", "constant", None])
def test_forwards_and_backwards(device, padtype):
    for rng in draws(device, 16):
        x = normal((int(rng.integers(20, 3000)), 2), np.float64)
        check(device, "sosfiltfilt", SOS, x, 0, padtype, at=1)
        check(device, "filtfilt", B, A, x.T, -1, padtype, int(rng.integers(20)), at=2)


def test_steady_states():
    np.testing.assert_allclose(signal.sosfilt_zi(SOS), scipy.signal.sosfilt_zi(SOS), rtol=1e-13)
    np.testing.assert_allclose(
        signal.lfilter_zi(2 * B[:2], 2 * A), scipy.signal.lfilter_zi(B[:2], A), rtol=1e-13
    )


def test_stft_and_back(device):
    for rng in draws(device, 48):
        length, axis = int(rng.integers(4, 40)), int(rng.integers(-2, 2))
        x = any_values((60, 70), str(rng.choice(["float32", "float64", "complex128"])))
        shared = dict(fs=2.5, window=("tukey", 0.3), nperseg=length, noverlap=int(rng.integers(2, length)))
        shared |= dict(nfft=length + int(rng.integers(3)), scaling=str(rng.choice(["spectrum", "psd"])))
        boundary = [None, "zeros", "even", "odd", "constant"][rng.integers(5)]
        is_real, detrend = x.dtype.kind == "f", [False, "constant", "linear"][rng.integers(3)]
        options = dict(return_onesided=is_real, boundary=boundary, padded=rng.random() < 0.5, axis=axis)
        check(device, "stft", x, detrend=detrend, **shared, **options)
        spectra = scipy.signal.stft(x, **shared, **options | dict(boundary="zeros"))[2]
        check(device, "istft", spectra, input_onesided=is_real, freq_axis=axis % 2, slack=10, **shared)


def test_istft_warns_of_gaps_between_windows():
    assert (signal.check_NOLA("hann", 8, 0), signal.check_NOLA("hann", 8, 1)) == (False, True)
    assert (signal.check_COLA("hann", 8, 3), signal.check_COLA("hann", 8, 4)) == (False, True)
    with pytest.warns(UserWarning, match="NOLA"):
        signal.istft(np.ones((5, 9)), noverlap=0)


PARAMETERS = dict(
    chebwin=[60], exponential=[None, 3], gaussian=[2], general_cosine=[[0.5, 0.3, 0.2]], general_gaussian=[1.5, 3],
    general_hamming=[0.7], kaiser=[6], taylor=[5, 40], tukey=[0.3],
)  # fmt: skip


@pytest.mark.parametrize(
    "name", sorted(set(signal.windows.__all__) - {"get_window", "kaiser_bessel_derived"})
)
def test_windows(device, name):
    for size, is_periodic in itertools.product((1, 2, 3, 8, 51), (False, True)):
        arguments = (name, *PARAMETERS.get(name, ())), size, is_periodic
        expected = scipy.signal.get_window(*arguments)
        np.testing.assert_allclose(signal.get_window(*arguments, xp=np), expected, atol=1e-13)
    assert_agrees(signal.get_window(*arguments, device=device), expected, device, slack=10)


def test_the_derived_window_and_lags():
    ours, theirs = (module.windows.kaiser_bessel_derived(10, 4) for module in (signal, scipy.signal))
    assert_agrees(ours, theirs, "cpu")
    for arguments in itertools.product(range(1, 6), range(1, 6), MODES):
        assert_equal(signal.correlation_lags(*arguments), scipy.signal.correlation_lags(*arguments))


CALLS = {
    "convolve": lambda m, x: m.convolve(x, np.outer(B, A), "same"),
    "fftconvolve": lambda m, x: m.fftconvolve(x, B[None], axes=1),
    "resample_poly": lambda m, x: m.resample_poly(x, 3, 2, -1),
    "upfirdn": lambda m, x: m.upfirdn(B, x, 2, mode="edge"),
    "lfilter": lambda m, x: m.lfilter(B, 1, x),
    "sosfiltfilt": lambda m, x: m.sosfiltfilt(SOS, x),
    "stft": lambda m, x: m.istft(m.stft(x, nperseg=32)[2])[1],
}


@pytest.mark.parametrize("name", CALLS)
def test_inside_a_compiled_function(device, name):
    compiled = nn.compile(lambda x: CALLS[name](signal, x))
    for seed in range(3):  # the third call is a replay
        x = normal((4, 600), np.float64, seed)
        assert_agrees(compiled(*put(device, x)), CALLS[name](scipy.signal, x), device)
    assert all(step.algorithm != "host" for step in nn.explain(compiled, *put(device, x)).steps)


def test_coefficients_may_be_arguments_of_a_compiled_function(device):
    x, compiled = normal((500,), np.float64), nn.compile(signal.filtfilt)
    for b, a in (B, A), (A, 3 * A[::-1] + [4, 0, 0, 0]):
        assert_agrees(compiled(*put(device, b, a, x)), scipy.signal.filtfilt(b, a, x), device)


@pytest.mark.parametrize("name", CALLS)
def test_numpy_in_and_numpy_out_and_dask_stays_lazy(name):
    x = normal((4, 600), np.float64)
    result = CALLS[name](signal, x)
    assert type(result) is np.ndarray
    if name != "stft":
        lazy = CALLS[name](signal, da.from_array(x, (2, 250)))
        assert lazy.numblocks[0] == 2
        np.testing.assert_allclose(lazy.compute(), result, atol=1e-13)


@pytest.mark.parametrize("mode", MODES)
def test_dask_convolves_each_chunk_with_a_halo(mode):
    x, w = normal((20, 23), np.float64), normal((4, 7), np.float64)
    for boundary in ("fill", "symm", "wrap"):
        lazy = signal.correlate2d(da.from_array(x, (9, 4)), w, mode, boundary)
        assert (lazy.npartitions > 1) == (boundary != "wrap")
        np.testing.assert_allclose(lazy.compute(), scipy.signal.correlate2d(x, w, mode, boundary), atol=1e-13)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: signal.convolve(x, x[None]), nn.ShapeError, "convolve: in1 and in2 should have the same"),
        (lambda x: signal.convolve(x, x[:0]), nn.ShapeError, "must not be empty"),
        (lambda x: signal.correlate(x[None], x[:, None], "valid"), nn.ShapeError, "at least as large"),
        (lambda x: signal.convolve(x, x, method="best"), ValueError, "method must be one of"),
        (lambda x: signal.convolve2d(x[None], x[None], fillvalue=1j), ValueError, "fillvalue"),
        (lambda x: signal.upfirdn(B, x, 1.5), ValueError, "up must be an integer"),
        (lambda x: signal.upfirdn(B, x[:0], mode="wrap"), nn.ShapeError, "no samples"),
        (lambda x: signal.resample_poly(x, 2, 1, padtype="mean", cval=1), ValueError, "cval"),
        (lambda x: signal.lfilter(B, [0, 1], x), ValueError, r"a\[0\] must not be zero"),
        (lambda x: signal.lfilter(B, A, x, zi=[0]), nn.ShapeError, r"zi must have shape \(3,\)"),
        (lambda x: signal.sosfilt(2 * SOS, x), ValueError, "all ones"),
        (lambda x: signal.sosfiltfilt(SOS, x), nn.ShapeError, "longer than padlen"),
        (lambda x: signal.filtfilt(B, A, x, method="gust"), nn.UnsupportedError, "gust"),
        (lambda x: signal.stft(x, nperseg=4, noverlap=4), ValueError, "noverlap"),
        (lambda x: signal.get_window("kaiser", 4), ValueError, "beta"),
        (lambda x: signal.sosfilter, AttributeError, r"nearest is nnops\.signal\.sosfilt\b"),
    ],
)
def test_bad_input(device, call, error, message):
    with pytest.raises(error, match=message):
        call(*put(device, normal((9,))))


def test_it_is_loaded_on_first_use_and_pickles_by_its_public_name():
    run_python("import sys, nnops; assert 'nnops.signal' not in sys.modules; nnops.signal.stft")
    assert b"nnops.signal._" not in pickle.dumps([signal.lfilter, signal.windows.hann, signal.get_window])


@pytest.mark.parametrize("options", [{}, {"padtype": None}, {"padtype": "even", "padlen": 3}])
def test_filtfilt_without_feedback_keeps_a_nan_local(device, options):
    x, b = normal((300, 2)), normal((40,))
    x[150, 0] = np.nan
    expected = scipy.signal.filtfilt(b.astype(float), 2, x, axis=0, **options)
    result = signal.filtfilt(b, np.float32(2), *put(device, x), axis=0, **options)
    np.testing.assert_allclose(result, expected, atol=1e-3)
