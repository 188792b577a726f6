"""Other libraries, given our arrays, compute what they compute from NumPy's."""

import dask.array
import einops.array_api
import matplotlib.figure
import numpy as np
import pytest
import scipy
import sklearn
import xarray
from helpers import BOUNDS, as_on, assert_equal, has_float64, normal, put
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

import nnops as nn

SAMPLES = normal((300, 6), np.float64)


def assert_matches(result, expected, device, on_host=False):
    assert (type(result), result.device) == (nn.Array, "cpu" if on_host else device)
    if has_float64(device):
        np.testing.assert_allclose(result, expected, rtol=1e-9, atol=1e-12)
    else:
        assert np.linalg.norm(np.asarray(result) - expected) <= BOUNDS["float32"] * np.linalg.norm(expected)


SCIPY = {
    "softmax": lambda x: scipy.special.softmax(x, axis=1),
    "logsumexp": lambda x: scipy.special.logsumexp(x, axis=0),
    "rfft": lambda x: scipy.fft.rfft(x, axis=0),
    "fftconvolve": lambda x: scipy.signal.fftconvolve(x, x[:5, :3], mode="same"),
    "welch": lambda x: scipy.signal.welch(x[:, 0], nperseg=64)[1],
    "zscore": lambda x: scipy.stats.zscore(x),
    "gaussian_filter": lambda x: scipy.ndimage.gaussian_filter(x, 1.5),
}


@pytest.mark.parametrize("name", SCIPY)
def test_scipy(device, name):
    result, expected = SCIPY[name](*put(device, SAMPLES)), SCIPY[name](SAMPLES)
    if name == "welch":  # SciPy computes this and the filter on the host, and returns this one as NumPy's
        result = nn.asarray(result)
    assert_matches(result, expected, device, on_host=name in ("welch", "gaussian_filter"))


SKLEARN = {
    "PCA": lambda x, y, labels: PCA(3, svd_solver="full").fit(x).transform(x),
    "Ridge": lambda x, y, labels: Ridge(solver="svd").fit(x, y).predict(x),
    "LinearDiscriminantAnalysis": lambda x, y, labels: (
        LinearDiscriminantAnalysis().fit(x, labels).predict_proba(x)
    ),
    "StandardScaler": lambda x, y, labels: StandardScaler().fit_transform(x),
}


# scikit-learn divides 0 by 0, and hides that for NumPy only.
@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("name", SKLEARN)
def test_scikit_learn(device, name):
    arrays = SAMPLES, SAMPLES @ np.arange(6.0), np.argmax(SAMPLES[:, :3], axis=1)
    with sklearn.config_context(array_api_dispatch=True):
        result = SKLEARN[name](*put(device, *arrays))
    assert_matches(result, SKLEARN[name](*arrays), device)


def test_einops(device):
    result = einops.array_api.rearrange(*put(device, SAMPLES), "(a b) c -> b (c a)", a=3)
    assert_matches(result, einops.rearrange(SAMPLES, "(a b) c -> b (c a)", a=3), device)


def test_xarray(device):
    (x,) = put(device, SAMPLES)
    labelled = xarray.DataArray(x, dims=("sample", "feature"))
    assert labelled.data is x
    assert_matches(labelled.mean().data, SAMPLES.mean(), device)
    assert_matches((x + labelled).mean("sample").data, 2 * SAMPLES.mean(0), device)


GAPS = np.where(SAMPLES[:12] > 1.5, np.nan, SAMPLES[:12])
XARRAY = {
    "rolling": lambda x: x.rolling(time=3, min_periods=2).mean(),
    "groupby": lambda x: x.groupby("season").mean(),
    "dot": lambda x: x.fillna(0).dot(x.fillna(1), dim="place"),
    "median": lambda x: x.median("time"),
}


@pytest.mark.parametrize("name", XARRAY)
def test_xarray_needs_no_default_device(device, name):
    result, expected = (
        XARRAY[name](xarray.DataArray(x, {"season": ("time", np.arange(12) % 3)}, ("time", "place"))).data
        for x in (*put(device, GAPS), GAPS)
    )
    assert_equal(nn.isnan(result), np.isnan(expected))
    assert_matches(nn.nan_to_num(result), np.nan_to_num(expected), device)


@pytest.mark.parametrize("name", ["nansum", "nanmean", "nanstd", "nanmax", "nanmedian"])
def test_dasks_reductions(device, name):
    dask.array.register_chunk_type(nn.Array)
    chunked = dask.array.from_array(*put(device, GAPS), chunks=6, asarray=False)
    assert_matches(getattr(dask.array, name)(chunked, 0).compute(), getattr(np, name)(GAPS, 0), device)


def test_matplotlib(device):
    def rendered(image):
        axes = matplotlib.figure.Figure().subplots()
        return axes.imshow(image).to_rgba(axes.images[0].get_array())

    assert_equal(rendered(*put(device, SAMPLES)), rendered(as_on(device, SAMPLES)))


def test_libraries_that_make_arrays_of_their_own_need_the_default_device(device):
    (x,) = put(device, SAMPLES)
    with nn.default_device(device):
        assert_matches(
            scipy.stats.ttest_1samp(x, 0).statistic, scipy.stats.ttest_1samp(SAMPLES, 0).statistic, device
        )
