"""What all of `nn.ndimage` shares: outputs, errors, kinds of arrays, compiled functions and Dask."""

import doctest
import inspect
import pickle

import numpy as np
import pytest
from helpers import (
    any_values,
    assert_close,
    assert_equal,
    assert_untouched,
    normal,
    poisoned,
    put,
    run_python,
)
from scipy import ndimage

import nnops as nn
from nnops.cl.driver import programs
from nnops.cpu.runtime import compiler

nd = nn.ndimage
CROSS = ndimage.generate_binary_structure(2, 1)
LOCAL = {
    "gaussian": lambda nd, x, mode: nd.gaussian_filter(x, (1, 2), mode=mode),
    "magnitude": lambda nd, x, mode: nd.gaussian_gradient_magnitude(x, 1, mode=mode),
    "convolve": lambda nd, x, mode: nd.convolve(x, normal((4, 3)), mode=mode, cval=2, origin=(1, -1)),
    "median": lambda nd, x, mode: nd.median_filter(x, 4, mode=mode),
    "tophat": lambda nd, x, mode: nd.white_tophat(x, footprint=CROSS, mode=mode),
    "opening": lambda nd, x, mode: nd.binary_opening(x > -1, iterations=2),
}


@pytest.mark.parametrize("name", nd.__all__)
def test_a_function_has_scipys_keywords_and_true_examples(name):
    ours = getattr(nd, name)
    own, theirs = (
        [
            (p.name, p.kind, p.default)
            for p in inspect.signature(f).parameters.values()
            if p.kind != p.VAR_KEYWORD
        ]
        for f in (ours, getattr(ndimage, name))
    )
    assert own[: len(theirs)] == theirs
    assert pickle.loads(pickle.dumps(ours)) is ours
    examples = doctest.DocTestParser().get_doctest(ours.__doc__, {"nn": nn, "np": np}, name, None, None)
    assert doctest.DocTestRunner().run(examples).failed == 0


def test_it_is_imported_on_first_use():
    source = "import sys, nnops as nn; a = 'nnops.ndimage' in sys.modules; nn.ndimage; print(a, 'scipy' in sys.modules)"
    assert run_python(source).split() == ["False", "False"]


@pytest.mark.parametrize("name", ["gaussian_filter", "median_filter", "grey_opening", "white_tophat"])
def test_the_output_may_be_strided_or_the_input(device, name):
    x = normal((20, 31))
    exact = getattr(ndimage, name)(x, 3)
    (ours,) = put(device, x)
    out = poisoned((31, 20), np.float32, device).T
    assert getattr(nd, name)(ours, 3, output=out) is out
    assert_close(out, exact)
    assert_close(getattr(nd, name)(ours[::-1].T, 3), getattr(ndimage, name)(x[::-1].T, 3))
    assert getattr(nd, name)(ours, 3, output=ours) is ours
    assert_close(ours, exact)


def test_empty_arrays_and_scalars(device):
    for shape in [(0, 4), (3, 0), ()]:
        (x,) = put(device, np.ones(shape, np.float32))
        for result in (
            nd.gaussian_filter(x, 1),
            nd.median_filter(x, 3),
            nd.binary_fill_holes(x),
            nd.label(x)[0],
        ):
            assert_equal(result, np.ones(shape))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (
            lambda x, y: nd.gaussian_filter(x, 1, output=y, mode="edge"),
            ValueError,
            "gaussian_filter: boundary mode",
        ),
        (lambda x, y: nd.gaussian_filter(x, (1, 2, 3), output=y), RuntimeError, "but sigma is"),
        (lambda x, y: nd.gaussian_filter(x, np.inf, output=y), ValueError, "sigma must be finite"),
        (lambda x, y: nd.gaussian_laplace(x, 1, y, order=1), TypeError, "'order'"),
        (lambda x, y: nd.correlate(x, [1, 2], y), RuntimeError, r"weights.ndim \(1\)"),
        (lambda x, y: nd.correlate(x, [[1j]], y), RuntimeError, "output must have complex dtype"),
        (lambda x, y: nd.uniform_filter(x, 3, y, origin=2), ValueError, "invalid origin 2"),
        (lambda x, y: nd.uniform_filter(x.T, 3, y), RuntimeError, "output has shape"),
        (lambda x, y: nd.minimum_filter(x * 1j, 3, output=y), TypeError, "Complex type not supported"),
        (lambda x, y: nd.median_filter(x, 0, output=y), RuntimeError, "incorrect filter size"),
        (lambda x, y: nd.median_filter(x, 3, output=y, axes=(0, 0)), ValueError, "must be unique"),
        (lambda x, y: nd.rank_filter(x, 9, 3, output=y), RuntimeError, "rank not within"),
        (lambda x, y: nd.binary_erosion(x, mask=x.T, output=y), RuntimeError, "mask has shape"),
        (lambda x, y: nd.label(x, np.triu(np.ones((3, 3))), y), ValueError, "symmetric"),
        (lambda x, y: nd.label(np.arange(600) % 2, output=np.uint8), RuntimeError, "can't hold 300 labels"),
        (lambda x, y: nd.distance_transform_edt(x, distances=y), RuntimeError, "must be float64"),
        (lambda x, y: nd.minimum(x, x > 9, 1), ValueError, "minimum: "),
        (lambda x, y: nd.watershed_ift, AttributeError, "watershed_ift"),
    ],
)
def test_bad_calls_say_why_and_write_nothing(call, error, message):
    out = np.asarray(poisoned((4, 5), np.float32, "cpu"))
    with pytest.raises(error, match=message):
        call(normal((4, 5)), out)
    assert_untouched(out)


def test_a_new_sigma_size_or_shape_compiles_nothing(device, monkeypatch):
    def calls(shape, size):
        (x,) = put(device, any_values(shape, np.uint8))
        nd.gaussian_filter(x, size / 3), nd.uniform_filter(x, size), nd.maximum_filter(x, size)
        nd.median_filter(x, size), nd.correlate(x, normal((size, 2)))

    calls((8, 9), 3)
    loaded = len(compiler._loaded)
    monkeypatch.setattr(programs, "build", None)
    for size in (2, 5, 18, 40):
        calls((size + 3, 50), size)
    assert len(compiler._loaded) == loaded


def test_compiled(device):
    def pipeline(nd, x, weights):
        smooth = nd.convolve(nd.median_filter(x * 2, 3), weights)
        mask = nd.binary_fill_holes(nd.gaussian_filter(smooth, 1) > 0)
        return smooth, nd.label(mask)[0], nd.distance_transform_edt(mask)

    compiled = nn.compile(lambda x, weights: pipeline(nd, x, weights))
    for seed in range(4):
        arrays = normal((30, 70), seed=seed), normal((3, 4), seed=seed)
        for ours, exact in zip(compiled(*put(device, *arrays)), pipeline(ndimage, *arrays), strict=True):
            assert_close(ours, exact)


def test_explain():
    (step,) = nn.explain(nd.gaussian_filter, nn.ArraySpec((100, 200), nn.uint8), (1, 2)).steps
    assert (step.operator, step.parameters["windows"]) == ("gaussian_filter", ((9, 1), (1, 17)))


@pytest.mark.parametrize("name", LOCAL)
@pytest.mark.parametrize("mode", ["reflect", "mirror", "wrap", "constant"])
def test_local_filters_keep_the_chunks_of_a_dask_array(name, mode):
    da, x = pytest.importorskip("dask.array"), normal((23, 40))
    lazy = da.from_array(x, ((1, 12, 8, 2), (25, 15)))
    result = LOCAL[name](nd, lazy, mode)
    assert result.chunks == lazy.chunks
    assert_close(result.compute(scheduler="sync"), LOCAL[name](ndimage, x, mode))


def test_other_calls_on_a_dask_array_see_all_of_it():
    da, x = pytest.importorskip("dask.array"), normal((23, 40))
    lazy = da.from_array(x, 7)
    assert_equal(nd.binary_fill_holes(lazy > 0).compute(), ndimage.binary_fill_holes(x > 0))
    assert_equal(
        nd.binary_dilation(lazy > 1, mask=x > 0).compute(), ndimage.binary_dilation(x > 1, mask=x > 0)
    )
    assert_close(
        nd.gaussian_filter(lazy, 9, mode="wrap").compute(), ndimage.gaussian_filter(x, 9, mode="wrap")
    )
    assert_close(nd.zoom(lazy, 2, order=1).compute(), ndimage.zoom(x, 2, order=1))
    assert_equal(nd.label(lazy > 0)[0], ndimage.label(x > 0)[0])
    assert_equal(nd.median_filter(lazy, 3, output=np.empty_like(x)), ndimage.median_filter(x, 3))


@pytest.mark.parametrize("options", [dict(padding="same"), dict(stride=(2, 1), padding=((3, 7), (0, 1))), {}])
@pytest.mark.parametrize("kind", ["max", "avg"])
def test_pooling_with_a_long_window_runs_as_a_filter(device, kind, options):
    x, pool, options = normal((2, 40, 37, 3)), getattr(nn, f"{kind}_pool2d"), dict(stride=1) | options
    (ours,) = put(device, x)
    assert nn.explain(pool, ours, (12, 20), **options).steps[0].algorithm == "running"
    sides = (12, 20)
    margins = {"same": ((5, 6), (9, 10))}.get(padding := options.get("padding", ((0, 0),) * 2), padding)
    padded = np.pad(x, ((0, 0), *margins, (0, 0)), constant_values=np.nan)
    windows = np.lib.stride_tricks.sliding_window_view(padded, sides, (1, 2))[:, :: np.max(options["stride"])]
    exact = (np.nanmax if kind == "max" else np.nanmean)(windows.astype(float), (-2, -1))
    assert_close(pool(ours, sides, **options), exact)
    compiled = nn.compile(lambda x: pool(x + 1, sides, **options) - 1)
    for _ in range(3):
        assert_close(compiled(ours), exact)


def test_a_users_derivative_sees_the_whole_dask_array():
    def difference(x, axis, *options):
        return np.roll(x, 1, axis) - x

    da, x = pytest.importorskip("dask.array"), normal((8, 9))
    lazy = nd.generic_laplace(da.from_array(x, 4), difference)
    assert_equal(lazy.compute(), difference(x, 0) + difference(x, 1))
