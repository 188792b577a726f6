"""Random numbers from kernels: Philox's published vectors, the distributions, and draws in compiled functions."""

import pickle
import warnings

import numpy as np
import pytest
from helpers import ROOT, assert_equal, dtype_on, has_float64
from scipy import stats

import nnops as nn
from nnops._core.random import distributions
from nnops._core.random.problem import draw
from nnops._runtime.dispatch import run

COUNT = 200_003
UNLIKELY = 1e-4  # a p-value


def generator(device, seed=0):
    return nn.random.Generator(nn.random.Philox(seed), device=device)


def words(text):
    return np.array([int(word, 16) for word in text.split()], np.uint32)


def blocks(device, state, count):
    state = nn.asarray(state, device=device)
    tensor = run(state.device, draw, (distributions.bits, (count, 4), nn.uint32), [state._tensor])
    return state.device._backend.download(tensor)


@pytest.mark.parametrize(
    ("counter_and_key", "block"),
    [
        ("0 0 0 0 0 0", "6627e8d5 e169c58d bc57ac4c 9b00dbd8"),
        ("ffffffff " * 6, "408f276d 41c83b0e a20bc7c6 6d5451fd"),
        ("243f6a88 85a308d3 13198a2e 03707344 a4093822 299f31d0", "d16cfe09 94fdcceb 5001e420 24126ea1"),
    ],
)
def test_the_known_answers_of_random123(device, counter_and_key, block):
    state = words(counter_and_key)
    assert_equal(blocks(device, state, 1)[0], words(block))
    state[:1] -= 5000
    assert_equal(blocks(device, state, 5001)[-1], words(block))


def samples(device):
    rng = generator(device, 7)
    return [
        rng.random(50_001, np.float32),
        rng.random(9, np.float16),
        rng.uniform(-0.3, 7.1, (3, 1001), dtype=np.float32),
        rng.integers(-5, 1000, 50_001),
        rng.integers(2**63 + 12345, size=99, dtype=np.uint64),
        *([rng.random(1001), rng.uniform(-0.3, 7.1, 1001)] if has_float64("cl") else []),
    ]


def test_devices_and_thread_counts_agree(cl):
    threads, expected = nn.get_num_threads(), samples("cpu")
    try:
        nn.set_num_threads(3)
        others = samples("cpu")
    finally:
        nn.set_num_threads(threads)
    for one, other, on_opencl in zip(expected, others, samples(cl), strict=True):
        assert_equal(other, one)
        assert_equal(on_opencl, one)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_floats_follow_their_distributions(device, dtype):
    rng = generator(device)
    for x, law in [
        (rng.random(COUNT, dtype), stats.uniform()),
        (rng.normal(3, 0.5, COUNT, dtype=dtype), stats.norm(3, 0.5)),
        (rng.exponential(4, COUNT, dtype=dtype), stats.expon(0, 4)),
    ]:
        assert (x.dtype, x.device) == (dtype, nn.Device(device))
        evened = law.cdf(np.asarray(x, float))
        assert stats.kstest(evened, "uniform").pvalue > UNLIKELY
        for lag in range(1, 5):  # neighbours share a block
            pairs = np.histogram2d(evened[lag::5], evened[:-lag:5], 8, [(0, 1)] * 2)[0]
            assert stats.chisquare(pairs.ravel()).pvalue > UNLIKELY


def test_poisson_counts_follow_their_distributions(device):
    means = np.array([0.02, 3, 9.99, 10, 47.5, 1e5])
    counts = np.asarray(generator(device).poisson(means, (COUNT, len(means))))
    assert counts.dtype == np.int64
    for mean, column in zip(means, counts.T, strict=True):
        edges = np.unique([-1, *stats.poisson(mean).ppf([1e-4, *np.arange(0.02, 1, 0.04), 1 - 1e-4]), np.inf])
        expected = COUNT * np.diff(stats.poisson(mean).cdf(edges))
        assert stats.chisquare(np.histogram(column, edges + 0.5)[0], expected).pvalue > UNLIKELY
    assert generator(device).poisson(0, 5).tolist() == [0] * 5
    assert abs(float(generator(device).poisson(20, COUNT).mean()) - 20) < 0.05


def test_integers_are_even_over_any_range(device):
    rng = generator(device)
    small = np.asarray(rng.integers(-3, 3, COUNT, endpoint=True))
    assert stats.chisquare(np.bincount(small + 3, minlength=7)).pvalue > UNLIKELY
    assert small.max() == 3
    # From 64 bits alone, a third of these would come twice as often as the rest.
    wide = np.asarray(rng.integers(3 * 2**62, size=COUNT, dtype=np.uint64))
    for parts in wide % 3, wide >> 62, np.asarray(rng.integers(2**64, size=COUNT, dtype=np.uint64)) >> 61:
        assert stats.chisquare(np.bincount(parts.astype(int))).pvalue > UNLIKELY
    rows = np.asarray(
        rng.integers(np.array([[0], [250]]), nn.asarray([[2], [256]], device=device), (2, 999), np.uint8)
    )
    assert [sorted(set(row)) for row in rows.tolist()] == [[0, 1], [*range(250, 256)]]


def test_each_call_of_a_compiled_function_draws_what_a_plain_call_would(device):
    def step(x, rng):
        rng.random(2, np.float32)  # unused, but it moves the generator on
        return x + rng.random(x.shape, np.float32), rng.integers(100, size=4)

    x, given, closed_over, plain = nn.zeros(9, dtype=nn.float32, device=device), *map(generator, [device] * 3)
    taking, holding = nn.compile(step, max_traces=1), nn.compile(lambda x: step(x, closed_over))
    seen = set()
    with warnings.catch_warnings(action="error"):
        for _ in range(4):
            expected = [y.tolist() for y in step(x, plain)]
            assert [y.tolist() for y in taking(x, given)] == [y.tolist() for y in holding(x)] == expected
            seen.add(str(expected))
    assert len(seen) == 4


@pytest.mark.parametrize(("seed", "different"), [(5, 1), (None, 3)])
def test_a_generator_that_a_compiled_function_makes_for_itself(seed, different):
    noisy = nn.compile(lambda x: x + generator("cpu", seed).random(3, np.float32))
    assert len({str(noisy(nn.zeros(3, dtype=nn.float32)).tolist()) for _ in range(3)}) == different


def test_shapes_and_the_distributions_without_a_kernel(device):
    rng = generator(device)
    assert (rng.random().shape, rng.random((0, 3)).shape, rng.poisson([]).shape) == ((), (0, 3), (0,))
    assert rng.normal(np.zeros((2, 1)), [1, 2, 3]).shape == (2, 3)
    assert rng.standard_exponential(3).dtype == dtype_on(device, np.float64)
    assert sorted(rng.permutation(50).tolist()) == [*range(50)]
    assert rng.gamma(2, size=3).tolist() != rng.gamma(2, size=3).tolist()
    assert generator(device).choice(99, 5).tolist() == generator("cpu").choice(99, 5).tolist()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda rng: rng.normal(0, -1), ValueError, "scale must be between 0"),
        (lambda rng: rng.poisson(nn.asarray([1, np.nan])), ValueError, "lam must be between 0"),
        (lambda rng: rng.uniform(0, np.inf), ValueError, "high must be"),
        (lambda rng: rng.integers(5, 5), ValueError, "no integer"),
        (lambda rng: rng.integers([1, 9], 5), ValueError, "no integer"),
        (lambda rng: rng.integers(257, dtype=np.uint8), ValueError, "high must be between 1 and 256"),
        (lambda rng: rng.integers(3, dtype=np.float32), nn.DTypeError, "must be an integer"),
        (lambda rng: rng.normal([0, 1], size=3), nn.ShapeError, "broadcast"),
        (lambda rng: rng.normal([0, 1], size=()), nn.ShapeError, "don't fit"),
        (lambda rng: nn.compile(lambda: rng.gamma(2))(), nn.UnsupportedError, "repeat one draw"),
    ],
)
def test_bad_parameters(call, error, message):
    with pytest.raises(error, match=message):
        call(generator("cpu"))


def test_a_pickle_goes_on_where_the_generator_was():
    rng = generator("cpu", 3)
    rng.random(2)
    copies = pickle.loads(pickle.dumps(rng)), pickle.loads((ROOT / "tests/data/philox-1.pickle").read_bytes())
    expected = rng.integers(1000, size=3).tolist()
    assert [copy.integers(1000, size=3).tolist() for copy in copies] == [expected] * 2
    assert expected == [587, 969, 390]
