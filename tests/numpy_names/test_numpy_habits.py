"""Whole NumPy scripts, random numbers, files and missing names."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from helpers import as_on, assert_close, assert_equal, has_float64, normal, put, run_python, seq

import nnops as nn

SCRIPTS = sorted((Path(__file__).parent / "scripts").glob("*.py"))


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.stem)
def test_a_script_runs_with_only_its_import_changed(device, script):
    source, theirs, ours = script.read_text(), {}, {}
    exec(source, theirs)
    with nn.default_device(device):
        exec(source.replace("import numpy as np", "import nnops as np"), ours)
    bound = 1e-8 if has_float64(device) else 1e-2
    for result, expected in zip(ours["results"], theirs["results"], strict=True):
        assert (type(result), result.device) == (nn.Array, device)
        assert result.dtype == as_on(device, np.asarray(expected)).dtype
        np.testing.assert_allclose(result, expected, rtol=bound, atol=bound)


DISTRIBUTIONS = dict(
    beta=(2, 3), binomial=(9, [0.2, 0.7]), chisquare=(3,), dirichlet=([1, 2, 3],), gamma=(2, 0.5), geometric=(0.3,),
    gumbel=(), laplace=(1, 2), logistic=(), lognormal=(), multinomial=(9, [0.5, 0.5]), negative_binomial=(3, 0.5),
    multivariate_normal=([0, 1], [[2, 1], [1, 2]]), pareto=(3,), rayleigh=(), standard_cauchy=(), standard_t=(4,),
    triangular=(0, 1, 3), vonmises=(0, 1), weibull=(2,),
)  # fmt: skip
LEGACY = dict(
    random=(), random_sample=(), standard_normal=(), normal=(1, 2), uniform=(1, 2), exponential=(2,), poisson=(3,),
    randint=(2, 9), choice=([3, 5, 7],),
)  # fmt: skip


def test_a_seed_gives_numpys_draws(device):
    pairs = [
        (nn.random.default_rng(1, device=device), np.random.default_rng(1), DISTRIBUTIONS),
        (nn.random.RandomState(1, device=device), np.random.RandomState(1), DISTRIBUTIONS | LEGACY),
    ]
    for ours, theirs, calls in pairs:
        for name, parameters in calls.items():
            result = getattr(ours, name)(*parameters, size=(3, 2))
            expected = as_on(device, getattr(theirs, name)(*parameters, size=(3, 2)))
            assert result.device == device
            assert_equal(result, expected, expected.dtype)


def test_a_count_to_draw_from_may_be_an_array_with_no_axes():
    ours, theirs, count = nn.random.default_rng(1), np.random.default_rng(1), nn.sum(nn.arange(4))
    assert_equal(ours.choice(count, 3), theirs.choice(6, 3))
    assert_equal(ours.permutation(count), theirs.permutation(6))


def test_the_modules_functions_share_a_state_that_is_not_numpys(device):
    theirs, before = np.random.RandomState(5), np.random.get_state()[1].copy()
    nn.random.seed(5)
    assert (nn.random.rand(), nn.random.randint(9)) == (theirs.rand(), theirs.randint(9))
    state = nn.random.get_state()
    assert_equal(nn.random.randn(2, 3, device=device), as_on(device, theirs.randn(2, 3)))
    x, a = *put(device, seq(6, 2)), seq(6, 2)
    nn.random.shuffle(x), theirs.shuffle(a)
    assert_equal(x, a)
    assert_equal(nn.random.permutation(x), theirs.permutation(a))
    assert_equal(nn.random.choice(x[:, 0], 4, False), theirs.choice(a[:, 0], 4, False))
    nn.random.set_state(state), theirs.set_state(state)
    assert nn.random.normal() == theirs.normal()
    assert_equal(np.random.get_state()[1], before)
    with pytest.raises(nn.UnsupportedError, match="repeat one draw"):
        nn.compile(lambda x: x + nn.random.rand())(x)


def test_files(device, tmp_path):
    (x,) = put(device, seq(2, 3))
    nn.save(tmp_path / "x.npy", x), nn.savez(tmp_path / "x.npz", x=x), nn.savetxt(tmp_path / "x.txt", x)
    (tmp_path / "x.bin").write_bytes(x.tobytes())
    with nn.default_device(device):
        loaded = [
            nn.load(tmp_path / "x.npy"),
            nn.load(tmp_path / "x.npz")["x"],
            nn.loadtxt(tmp_path / "x.txt", dtype=nn.float32),
            nn.fromfile(tmp_path / "x.bin", nn.float32).reshape(2, 3),
        ]
    for y in loaded:
        assert isinstance(y, nn.ndarray)
        assert (y.device, y.dtype) == (device, nn.single)
        nn.testing.assert_array_equal(y, x)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: nn.unique(x, sorted=False),
        lambda x: nn.quantile(x, 0.5, weights=x, method="inverted_cdf"),
        lambda x: nn.hstack([x, x], casting="no"),
        lambda x: nn.exp(x, order="F"),
        lambda x: nn.einsum("i", x, order="F"),
        lambda x: x.sum(subok=True),
    ],
)
def test_a_keyword_that_we_lack_is_refused(device, call):
    with pytest.raises(TypeError, match="unexpected keyword"):
        call(*put(device, seq(3)))


def test_out_is_checked_before_it_is_written(device):
    x, out = put(device, seq(2, 3), np.zeros(3, np.int32))
    for call, error in [
        (lambda: nn.add(x[0], 1, out=out), nn.DTypeError),
        (lambda: nn.add(x, 1, out=out, casting="unsafe"), nn.ShapeError),
        (lambda: nn.sum(x, 1, out=out), nn.ShapeError),
        (lambda: nn.sqrt(x, out=[0]), nn.DTypeError),
        (lambda: nn.add.at(out, [0, 3], 1), IndexError),
        (lambda: nn.lib.stride_tricks.as_strided(x, (7,), (4,)), nn.ShapeError),
        (lambda: nn.lib.stride_tricks.sliding_window_view(out, 2).fill(1), ValueError),
    ]:
        with pytest.raises(error):
            call()
    assert out.tolist() == [0, 0, 0]


def test_a_compiled_bincount_refuses_a_value_beyond_its_length():
    count = nn.compile(lambda x: nn.bincount(x, minlength=3))
    assert count(nn.asarray([2, 0, 2])).tolist() == [1, 0, 2]
    with pytest.raises(ValueError, match="below minlength"):
        count(nn.asarray([3, 0, 2]))


@pytest.mark.parametrize("subscripts", ["bij,bjk->bik", "bij,bij->b", "bij,bkj,bkl->li", "bii,bjk->kjb"])
def test_einsum_of_sizes_that_are_worth_a_matrix_product(subscripts):
    operands = [normal((30, 30, 30), np.float64, seed) for seed in range(subscripts.count(",") + 1)]
    assert_close(nn.einsum(subscripts, *operands), np.einsum(subscripts, *operands, optimize=True))


@pytest.mark.parametrize(
    ("module", "name", "message"),
    [
        (nn, "trapz", r"nearest is nnops\.trapezoid"),
        (nn, "histogramm", r"nearest is nnops\.histogram\.$"),
        (nn, "sort_complex", r"nnops\.sort, or import NumPy for numpy\.sort_complex"),
        (nn.linalg, "tensorsolve", r"nnops\.linalg\.solve"),
        (nn.fft, "fft3", r"nnops\.fft\.fft"),
        (nn.random, "randit", r"nnops\.random\.randint"),
    ],
)
def test_a_missing_name_points_to_the_nearest(module, name, message):
    with pytest.raises(AttributeError, match=message):
        getattr(module, name)


def test_the_names_are_listed_before_they_are_loaded():
    source = """
        import sys, nnops as nn
        assert {"median", "mgrid", "lib"} <= set(dir(nn))
        assert not {"nnops._numpy", "numpy.random", "numpy.testing"} & set(sys.modules)
        nn.median
        topics = [m for name, m in sys.modules.items() if name.startswith("nnops._numpy.")]
        assert {name for m in topics for name in getattr(m, "__all__", ())} <= set(nn.__all__)
    """
    run_python(source)
    for function in (nn.median, nn.fmax, nn.add, nn.poly1d):
        assert pickle.loads(pickle.dumps(function)) is function
        assert function.__module__ == "nnops"
