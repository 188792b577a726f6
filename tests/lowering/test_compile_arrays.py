"""Array code in compiled functions: maps in reductions, rolls and pads in stencils, and known powers."""

import random

import numpy as np
import pytest
from helpers import put

import nnops as nn
from nnops._core.backend import Algorithm, Plan
from nnops._core.map.problem import Map
from nnops._core.map.stencil import Stencil
from nnops._core.reduce.problem import Reduce
from nnops._runtime.devices import CPU
from nnops.cpu.map import plan as maps
from nnops.cpu.map.ufuncs import Evaluator
from nnops.cpu.reduce import plan as reductions


def distances(xp, x):
    return xp.sum((x[:, None, :] - x[None, :, :]) ** 2, axis=-1)


def nearest(xp, x):
    return xp.argmin(abs(x[:, None, :] - x[::2, :] - 0.5), axis=1)


def n_body(xp, x):
    offsets = x[None, :, :3] - x[:, None, :3]
    return xp.sum(offsets * ((xp.sum(offsets**2, axis=-1) + 1) ** -1.5)[:, :, None], axis=1)


def life(xp, cells):
    around = sum(xp.roll(xp.roll(cells, i, 0), j, 1) for i in (-1, 0, 1) for j in (-1, 0, 1))
    return (around % 3 == 0) | (cells > 4) & (around >> 1 != 7)


def padded_laplacian(xp, x, **mode):
    p = xp.pad(x, 1, **mode)
    return p[:-2, 1:-1] + p[2:, 1:-1] + p[1:-1, :-2] + p[1:-1, 2:] - 4 * x


def filled(xp, x):
    return padded_laplacian(xp, x, constant_values=7)


def reflected(xp, x):
    return padded_laplacian(xp, x, mode="reflect")


def jacobi_in_place(xp, x):
    x[1:-1, 1:-1] += (x[:-2, 1:-1] + x[2:, 1:-1] + x[1:-1, :-2] + x[1:-1, 2:]) / 4
    return x.max()


def colours(xp, x):
    pixels = x.reshape(37, 35, 2)
    return xp.roll(pixels, 2, 1) - xp.pad(pixels, ((1, 0), (1, 0), (0, 0)))[:-1, :-1]


def escapes(xp, c):
    c = z = c * (0.05 + 0.1j)
    for _ in range(3):
        z = xp.where(abs(z) < 1.99, z**2 + c, z)
    return xp.exp(-z.conj()) / (c[0] - 0.21) + (z == c)


def variance(xp, x):
    return xp.mean((x - xp.mean(x, axis=0)) ** 2, axis=0)


@pytest.mark.parametrize(
    ("program", "dtype", "most_steps"),
    [
        (distances, "f4", 1),
        (nearest, "f4", 1),
        (n_body, "f4", 2),
        (life, "u1", 1),
        (filled, "f4", 1),
        (reflected, "i4", 1),
        (jacobi_in_place, "f4", 3),
        (colours, "f4", 1),
        (escapes, "f4", 2),
        (escapes, "c16", 2),
        (variance, "f4", 4),
    ],
)
def test_programs_fuse(device, program, dtype, most_steps):
    x = np.random.default_rng(0).integers(0, 9, (37, 70)).astype(dtype)
    compiled = nn.compile(lambda x: program(nn, x))
    assert len(nn.explain(compiled, *put(device, x)).steps) <= most_steps
    for _ in range(3):  # the later calls replay
        result = compiled(nn.asarray(x, device=device, copy=True))
        np.testing.assert_allclose(np.asarray(result), program(np, x.copy()), 1e-5, 1e-5)


def test_a_dear_value_is_not_computed_again():
    def program(x):
        return nn.sum(nn.sin(x)[:, None] * x, axis=1)

    steps = nn.explain(nn.compile(program), np.ones(500)).steps
    assert [step.operator for step in steps] == ["sin", "multiply+sum"]


class _StencilByDefinition(Plan):
    def __init__(self, problem, config):
        self.problem = problem

    def run(self, out, *inputs):
        problem, index = self.problem, np.indices(self.problem.result.shape)

        def along(stream):
            return stream.start + np.tensordot(stream.steps, index, 1)

        holds = [(along(where) >= 0) & (along(where) < limit) for where, limit in problem.guards]
        values = []
        for tap in problem.taps:
            x = inputs[tap.source]
            places = along(tap.stream) + sum(holds[guard] * (jump or 0) for guard, jump in tap.seams)
            is_blank = sum((holds[guard] for guard, jump in tap.seams if jump is None), 0 * places) > 0
            places[is_blank] = 0
            x = np.atleast_1d(x)[(slice(1),) * max(x.ndim, 1)].reshape(1)
            ahead, behind = (
                np.lib.stride_tricks.as_strided(x, (max((sign * places).max(), 0) + 1,), (sign * x.itemsize,))
                for sign in (1, -1)
            )
            read = np.where(places < 0, behind[np.maximum(-places, 0)], ahead[np.maximum(places, 0)])
            values.append(read if tap.fill is None else np.where(is_blank, tap.fill.value, read))
        Evaluator(problem.expression, len(values)).fill(out, *values)


@pytest.fixture
def without_kernels(monkeypatch):
    """So that many programs can be lowered and run, and none compiled."""
    for kind, plan in {
        Map: maps.NumpyPlan,
        Reduce: reductions.NumpyPlan,
        Stencil: _StencilByDefinition,
    }.items():
        monkeypatch.setitem(CPU._backend.algorithms, kind, [Algorithm("numpy", plan)])
    CPU._plans.clear()
    yield
    CPU._plans.clear()


def _random_step(xp, pick, a, b):
    """A new array of the same shape. It may change `a`."""
    axis, shift, width = pick.randrange(a.ndim), pick.randint(-3, 3), pick.randint(1, 2)

    def part(x, start, stop=None, step=None):
        return x[(slice(None),) * axis + (slice(start, stop, step),)]

    match pick.randrange(12):
        case 0 | 1:
            return xp.roll(a, shift, axis)
        case 2:
            return (
                xp.roll(a, (shift, 1), (0, -1))
                if width == 1
                else xp.roll(a, shift * pick.choice([1, a.shape[-1]]))
            )
        case 3 | 4:
            mode = pick.choice(
                [{}, {"constant_values": 3}, {"mode": "edge"}, {"mode": "wrap"}, {"mode": "reflect"}]
            )
            widths = [(width, 1) if pick.random() < 0.7 else (0, 0) for _ in a.shape]
            starts = [pick.randint(0, sum(sides)) for sides in widths]
            return xp.pad(a, widths, **mode)[
                tuple(slice(i, i + n) for i, n in zip(starts, a.shape, strict=True))
            ]
        case 5:
            return xp.concatenate([part(a, 0, 1), part(pick.choice([a, b]), 0, -1)], axis)
        case 6:
            return part(a, None, None, -1) if width == 1 else a.T.reshape(a.shape)
        case 7:
            return b - pick.choice([xp.sum, xp.max])(part(a, None, None, width), axis=axis, keepdims=True)
        case 8:
            part(a, 1)[...] = part(b, 0, -1) + part(a, 0, -1)
            return a
    return pick.choice([a + b, a * 3 - b, a ^ 5, xp.where(a > b, a, 2), a**2 % 7])


def _random_program(xp, seed, x, y):
    pick, values = random.Random(seed), [x, y]
    for _ in range(pick.randint(2, 8)):
        values.append(_random_step(xp, pick, pick.choice(values[-2:]), pick.choice(values)))
    return values[-1] + values[-2], pick.choice(values).sum(axis=0)


def test_random_programs(without_kernels):
    stencils = 0
    for seed in range(200):
        rng = np.random.default_rng(seed)
        x, y = rng.integers(-9, 9, (2, *rng.integers(2, 7, rng.integers(1, 4))))
        compiled = nn.compile(lambda x, y, seed=seed: _random_program(nn, seed, x, y))
        ours, theirs = [x.copy(), y.copy()], [x.copy(), y.copy()]
        stencils += "taps" in str(nn.explain(compiled, *ours))
        np.testing.assert_equal(
            (compiled(*ours), ours), (_random_program(np, seed, *theirs), theirs), str(seed)
        )
    assert stencils > 50


@pytest.mark.parametrize("exponent", [2, 3, 12, -1, -2, 0.5, -0.5, 1.5, -1.5, 1, 0, 2.25])
def test_known_powers_keep_their_special_cases(without_kernels, exponent):
    x = np.array([0.0, -0.0, 1, -1, 0.3, -2.5, 77, 1e-200, 1e200, np.inf, -np.inf, np.nan])
    with np.errstate(all="ignore"):
        result, expected = nn.compile(lambda x: x**exponent)(x), x**exponent
    np.testing.assert_allclose(result, expected, 2e-15)
    assert (np.signbit(result) == np.signbit(expected))[~np.isnan(expected)].all()
