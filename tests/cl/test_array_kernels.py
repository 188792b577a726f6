"""Sorts, scans, histograms and fused kernels on OpenCL, at sizes on both sides of each tile's edge."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import any_values, assert_close, assert_equal, normal, positive, put, small_integers

import nnops as nn
from nnops._api.operands import primitive
from nnops._base.operand import contiguous
from nnops._core.expression import constant, placeholder
from nnops._core.indexing import problem as routines
from nnops._core.map.stencil import Seam, Stencil, Tap
from nnops._core.reduce.problem import reduction
from nnops._core.walk import Guard, Stream
from nnops.cl.driver import launch

ROWS = [(1, 1), (700, 1), (3000, 3), (40, 300), (3, 4352), (2, 4353), (1, 30_000)]


def awkward(shape, dtype):
    """With many ties, and for floats both zeros, both infinities and NaN of both signs."""
    values, rng = any_values(shape, dtype), np.random.default_rng(0)
    parts = values.view(values.real.dtype).reshape(-1)
    ties = [0.0, -0.0, np.inf, -np.inf, np.nan, -np.nan, 1] if parts.dtype.kind == "f" else parts[:5].copy()
    chosen = rng.random(parts.size) < 0.4
    parts[chosen] = rng.choice(np.array(ties, parts.dtype), chosen.sum())
    return values


@pytest.mark.parametrize(
    "dtype", ["float32", "int32", "uint32", "float64", "int64", "float16", "int8", "bool", "complex64"]
)
def test_sorting_is_stable_and_keeps_every_bit(cl, dtype):
    for shape in ROWS if dtype in ("float32", "int32", "uint32") else [(40, 300), (2, 5000)]:
        values = awkward(shape, dtype)
        (x,), order = put(cl, values), np.argsort(values, kind="stable")
        assert_equal(nn.argsort(x), order, np.int64)
        assert np.asarray(nn.sort(x)).tobytes() == np.take_along_axis(values, order, -1).tobytes()


def test_sorting_views_downwards_and_in_a_replay(cl):
    values = small_integers((5000, 3))
    (x,) = put(cl, values)
    assert_equal(nn.argsort(x, axis=0, descending=True), np.argsort(-values, 0, kind="stable"))
    assert_equal(nn.sort(x.reshape(-1)[7:]), np.sort(values.ravel()[7:]))
    compiled = nn.compile(lambda x: nn.argsort(x.reshape(-1) * 2) * 2)
    for factor in (1, -1, 2):
        assert_equal(compiled(x * factor), 2 * np.argsort(values.ravel() * factor, kind="stable"))


@pytest.mark.parametrize(
    "shape",
    [(1,), (4096,), (4097,), (70_000,), (900, 7), (33, 100), (260, 4200), (3, 5000, 2), (2, 9, 40_000)],
)
def test_running_sums(cl, shape):
    values = small_integers(shape)
    (x,) = put(cl, values)
    for axis in range(len(shape)):
        assert_equal(nn.cumulative_sum(x, axis=axis), np.cumsum(values, axis), np.float32)
    assert_equal(nn.cumulative_sum(x[::-1], axis=-1), np.cumsum(values[::-1], -1))
    assert_equal(nn.cumulative_sum(x.reshape(-1)[1:] > 0), np.cumsum(values.ravel()[1:] > 0), np.int64)


def test_a_scan_has_no_starting_value_and_spreads_nan_forwards_only(cl):
    values = np.full(9000, -0.0, np.float32)
    values[5000] = np.nan
    totals = np.asarray(nn.cumulative_sum(*put(cl, values)))
    assert totals[:5000].tobytes() == values[:5000].tobytes()
    assert np.isnan(totals[5000:]).all()
    factors = np.where(normal((9000,)) > 0, np.float32(1), np.float32(-1))
    assert_equal(nn.cumulative_prod(*put(cl, factors)), np.cumprod(factors))


@pytest.mark.parametrize(
    ("size", "bins"), [(0, 3), (1, 1), (33, 5), (40_000, 2), (40_000, 300), (9000, 5000)]
)
def test_histograms_ignore_places_outside(device, size, bins):
    places, weights = np.random.default_rng(0).integers(-2, bins + 2, size, np.int32), positive((size,))
    inside = (places >= 0) & (places < bins)
    x, w = put(device, places, weights)
    assert_equal(primitive(routines.histogram, (bins,), x), np.bincount(places[inside], None, bins), np.int64)
    exact = np.bincount(places[inside], weights[inside], bins)
    assert_close(primitive(routines.histogram, (bins,), x[::-1], w[::-1]), exact, np.float32)


def squared_distances(operands, op, axis):
    a, b = operands
    gap = placeholder(0, a.dtype) - placeholder(1, b.dtype)
    plain = reduction([a], op, axis, False, np.dtype(np.int64) if op == "argmin" else a.dtype)
    return replace(plain, term=gap * gap, others=(b,))


@pytest.mark.parametrize("shape", [(5, 7, 16), (600, 500, 17), (3, 40, 40_000), (20, 30, 128)])
def test_a_reduction_computes_its_terms(cl, shape):
    a, b = (small_integers((shape[k], shape[2]), seed=k) for k in (0, 1))
    x, y = put(cl, a, b)
    operands, terms = nn.broadcast_arrays(x[:, None], y[::-1]), (a[:, None] - b[::-1]) ** 2
    for axis in range(3):
        assert_equal(primitive(squared_distances, ("add", axis), *operands), terms.sum(axis))
        assert_equal(primitive(squared_distances, ("argmin", axis), *operands), terms.argmin(axis))


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_dense_reductions_of_rows_and_columns(cl, dtype):
    values = small_integers((2**19 + 2**12 + 1,), dtype)
    (flat,) = put(cl, values)
    for start, shape, axis in [
        (0, (43, 3, 4096), 1),
        (0, (3, 44_032, 4), 1),  # in two passes
        (0, (22_016, 24), 1),
        (0, (129, 4096), None),
        (1, (129, 4096), 0),  # not aligned
    ]:
        a, x = (whole[start : start + 2**19 + 2**12].reshape(shape) for whole in (values, flat))
        assert_equal(x.sum(axis, dtype=nn.float32), a.sum(axis, dtype=float))
    a, x = values[:-1].reshape(43, 3, 4096), flat[:-1].reshape(43, 3, 4096)
    assert_close(nn.global_avg_pool(x), a.mean(1, dtype=float), dtype)
    a[7, 2, 5] = x[7, 2, 5] = np.nan
    for view in (lambda x: x, lambda x: x.transpose(2, 1, 0), lambda x: x[::-1]):
        assert_equal(view(x).max(1), view(a).max(1), dtype)


@pytest.mark.parametrize("shape", [(5, 3), (70, 1100), (2099, 2001)])
def test_a_stencil_wraps_and_fills_at_its_seams(cl, shape):
    def rolled_less_shifted(operands):
        ((x,), (rows, columns)) = operands, shape
        guards = Guard(Stream((1, 0)), 2), Guard(Stream((0, 1), 1 - columns), 1)
        rolled = Tap(0, Stream(x.strides, -2 * columns), (Seam(0, rows * columns),))
        shifted = Tap(0, Stream(x.strides, 1), (Seam(1, None),), constant(7, x.dtype))
        difference = placeholder(0, x.dtype) - placeholder(1, x.dtype)
        return Stencil(contiguous(shape, x.dtype), (x,), difference, (rolled, shifted), guards)

    x = small_integers(shape)
    exact = np.roll(x, 2, axis=0) - np.pad(x[:, 1:], ((0, 0), (0, 1)), constant_values=7)
    assert_equal(primitive(rolled_less_shifted, (), *put(cl, x)), exact)


def test_large_maps_have_their_steps_compiled_in(cl):
    values = small_integers((3, 700, 2010))
    (x,) = put(cl, values)
    assert_equal(x[::-1, 1:, 5:] - x[0, 1:, :1], values[::-1, 1:, 5:] - values[0, 1:, :1])
    assert_equal(-x, -values)
    assert_equal(nn.pad(x, ((0, 0), (1, 2), (3, 4))), np.pad(values, ((0, 0), (1, 2), (3, 4))))


def test_many_indices_are_checked_on_the_device(cl):
    x, places = *put(cl, normal((50,))), np.arange(20_000) % 100 - 50
    assert_equal(x[places], np.asarray(x)[places])
    for wrong in (50, -51, -(2**63)):
        places[12_345] = wrong
        with pytest.raises(IndexError, match=f"index {wrong} is out of range"):
            x[places]
    assert [step.algorithm for step in nn.explain(nn.take, x, *put(cl, places)).steps] == ["gather"]


@pytest.mark.parametrize(("dtype", "wrong"), [("int32", -51), ("uint8", 50)])
def test_a_replay_checks_many_indices_before_it_writes(cl, dtype, wrong):
    @nn.compile
    def clear(x, places):
        x[places - 1] = 0
        return x[places - 1]

    places = (np.arange(20_000) % 25 + 1).astype(dtype)
    for _ in range(3):
        (x,) = put(cl, np.ones(50, np.float32))
        assert_equal(clear(x, *put(cl, places)), np.zeros(20_000, np.float32))
        assert_equal(x, np.float32(np.arange(50) >= 25))
    (x,), places[12_345] = put(cl, np.ones(50, np.float32)), wrong + 1
    with pytest.raises(IndexError, match=f"index {wrong} is out of range"):
        clear(x, *put(cl, places))
    assert_equal(x, np.ones(50, np.float32))


def test_large_maps_of_halves_give_the_same_bits_as_small_ones(cl, monkeypatch):
    x, row, column = put(cl, normal((7, 5, 48), np.float16), normal((24,)), normal((7, 1, 1), np.float16))

    def results():
        nn.Device(cl)._plans.clear()
        target = x.copy()
        target[:, 1:4, 16:40] *= 3
        scale = nn.compile(lambda x: (x[:, ::-1, 8:32] * row + column).astype(nn.float16))
        return [np.asarray(y) for y in (target, scale(x), x[:, :, 3:27] * 3, x[:, :, :24] * 3)]

    wanted, compiled, compile = results(), [], launch.Kernel.compile
    monkeypatch.setattr("nnops.cl.map.wide._WORTH_A_KERNEL", 0)
    monkeypatch.setattr(launch.Kernel, "compile", lambda k: (compiled.append(k._name), compile(k))[1])
    for found, exact in zip(results(), wanted, strict=True):
        assert_equal(found, exact)
    assert compiled.count("wide_map") >= 3
    nn.Device(cl)._plans.clear()
