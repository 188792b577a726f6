"""Fourier transforms against NumPy's in float64. The lengths reach every radix and every way to split a transform."""

import numpy as np
import pytest
from helpers import any_values, assert_close, assert_equal, normal, put
from internals import without_plans

import nnops as nn

NAMES = ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]
BOUNDS = {"float32": 1e-6, "float64": 2e-15}
SHORT = [*range(1, 19), 30, 49, 64, 77, 122, 127, 134, 256, 360, 768, 1000, 2816, 4096]
LONG = [4099, 8192, 8198, 10_000, 19_683, 61 * 61 * 4, 2**19 + 2**18]


def signal(name, shape, dtype):
    return any_values(shape, dtype if name in ("rfft", "ihfft") else np.result_type(dtype, 1j))


def parts(z):
    return np.stack([np.asarray(z).real, np.asarray(z).imag])


def check(name, x, dtype="float32", **options):
    values = np.asarray(x)
    exact = getattr(np.fft, name)(values.astype(np.result_type(values, np.float64)), **options)
    result = np.asarray(getattr(nn.fft, name)(x, **options))
    assert result.dtype.kind == exact.dtype.kind
    assert_close(parts(result), parts(exact), dtype, BOUNDS[dtype])


@pytest.mark.parametrize("dtype", BOUNDS)
@pytest.mark.parametrize("name", NAMES)
def test_every_kind_of_length(cl, name, dtype):
    for length in SHORT + LONG[: None if name == "fft" else -1]:
        check(name, *put(cl, signal(name, (3 if length > 99 else 300, length), dtype)), dtype, n=length)


@pytest.mark.parametrize("name", NAMES)
def test_views_cuts_and_padding_along_each_axis(device, name):
    (x,) = put(device, signal(name, (21, 20, 35), "float32"))
    for view in x, x[1:, ::-1, ::2], x.mT, x.reshape(-1)[1:801].reshape(4, 10, 20):
        for axis in range(3):
            for n, norm in (None, "backward"), (6, "ortho"), (67, "forward"), (44, "backward"):
                check(name, view, n=n, axis=axis, norm=norm)
    check(name, x[0, :3], n=9000)
    check(name, nn.broadcast_to(x[0, :, :1], (20, 8)))


@pytest.mark.parametrize("length", [32, 256, 1024])
def test_the_kernels_for_powers_of_two(cl, monkeypatch, length):
    monkeypatch.setattr("nnops.cl.fourier.steps._WORTH_A_KERNEL", 0)
    with without_plans(cl):
        z, x = put(cl, signal("fft", (length + 3, 37), "float32"), normal((21, 2 * length)))
        for view in z, z[::-1][5:], z.T.copy().T:
            check("ifft", view, n=length, axis=0), check("irfft", view.T, n=2 * length)
        check("rfft", x), check("ihfft", x[:, 6:], n=2 * length), check("hfft", z.T.copy(), n=2 * length)
        if length == 256:
            check("fft", z.reshape(-1), n=length**2), check("fft", z[:, :9], n=length**2, axis=0)


def test_long_columns_and_several_axes(device):
    (x,) = put(device, normal((1080, 500)))
    check("fftn", x), check("rfftn", x), check("ifftn", x[:40].reshape(10, 50, 40), s=(7, 64), axes=(2, 0))
    check("irfftn", nn.fft.rfftn(x), s=(1080, 501), axes=(0, 1))


def test_other_dtypes_and_empty_arrays(device):
    values = np.arange(-6, 6).reshape(2, 6)
    (x,) = put(device, values)
    assert_close(parts(nn.fft.rfft(x)), parts(np.fft.rfft(values)))
    assert_close(nn.fft.irfft(x.astype(nn.float16)), np.fft.irfft(values), np.float32)
    assert nn.fft.fft(x[:0]).shape == (0, 6)
    assert_equal(nn.fft.fft(x[:, :0], n=4), np.zeros((2, 4)))
    assert_equal(nn.fft.rfft(x[:, :0], n=4), np.zeros((2, 3)))


@pytest.mark.parametrize("length", [8, 9, 10_000])
def test_nan_stays_in_its_row_and_ignored_parts_are_ignored(cl, length):
    values = normal((3, length))
    values[1, 2] = np.nan
    spectra = np.asarray(nn.fft.rfft(*put(cl, values))).copy()
    assert_equal(np.isnan(spectra), np.broadcast_to([[False], [True], [False]], spectra.shape))
    spectra.imag[:, [0, -1] if length % 2 == 0 else 0] = np.nan
    assert_close(nn.fft.irfft(*put(cl, spectra[::2]), n=length), values[::2])


def test_inside_a_compiled_function(device):
    blur = nn.compile(lambda x, gain: nn.fft.irfftn(nn.fft.rfftn(x * 2) * gain) + 1)
    gain = normal((67, 11))
    for seed in range(3):
        x = normal((67, 20), seed=seed)
        assert_close(blur(*put(device, x, gain)), np.fft.irfftn(np.fft.rfftn(x * 2.0) * gain) + 1)
    assert "host" not in {step.algorithm for step in nn.explain(blur, *put(device, x, gain)).steps}
