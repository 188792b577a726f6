"""Plans list their kernels, which are compiled side by side, and a parameter's value is not compiled in."""

from functools import partial

import numpy as np
import pytest
import reference
from every_operator import CALLS, QUANT
from helpers import assert_close, normal, run_python

import nnops as nn
from nnops._core.convolution.epilogue import MAX_PARAMETERS
from nnops._ops.introspection import trace
from nnops.cl.driver import launch
from nnops.cpu.runtime import pool

X, W = normal((1, 7, 9, 18)), normal((19, 3, 3, 18))
LAYERS = {
    "winograd": (nn.conv2d, (X, W), dict(padding=1, algorithm="winograd")),
    "first layer": (nn.conv2d, (X[..., :3], W[..., :3]), dict(padding=1, algorithm="indirect")),
    "gemm": (nn.conv2d, (X, W[:, :1, :1]), {}),
    "planar": (nn.conv2d, (X[0, ..., 0], W[0, ..., 0]), {}),
    "depthwise": (nn.conv2d, (X, W[:18, ..., :1]), dict(groups=18)),
}


def kernels_run_by(call, monkeypatch):
    ran, run = set(), pool.Kernel.__call__
    with monkeypatch.context() as patch:
        patch.setattr(
            pool.Kernel, "__call__", lambda self, *buffers: (ran.add(self.recipe), run(self, *buffers))
        )
        call()
    return ran


def test_a_plan_lists_every_kernel_that_it_runs(monkeypatch):
    quantized = nn.conv2d, (nn.quantize(X, QUANT), nn.quantize(W, QUANT)), dict(padding=1, out_quant=QUANT)
    calls = [*LAYERS.values(), quantized, *((call, call.arrays, {}) for call in CALLS.values())]
    cache, plans, names = nn.Device("cpu")._plans, [], set()
    keep = cache.keep
    monkeypatch.setattr(
        type(cache), "keep", lambda _, key, step: (plans.append(step.plan), keep(key, step))[1]
    )
    for function, arrays, options in calls:
        cache.clear()
        plans.clear()
        ran = kernels_run_by(partial(function, *arrays, **options), monkeypatch)
        assert ran <= {kernel.recipe for plan in plans for kernel in plan.kernels()}, function
        names |= {recipe.function for recipe in ran}
    assert len(names) > 15


def test_a_compiled_function_has_all_its_kernels_built_at_once_on_several_threads(tmp_path):
    """In a script with no main guard, and with a cache that can't be written."""
    source = """
        import threading
        import numpy as np, nnops as nn
        from nnops.cpu.runtime import compiler

        batches, side_by_side, both, met = [], compiler._side_by_side, threading.Barrier(2), set()

        def watched(work, recipes):
            def once_both_are_here(recipe):
                if threading.get_ident() not in met:
                    met.add(threading.get_ident())
                    both.wait(100)
                work(recipe)

            batches.append(len(recipes))
            side_by_side(once_both_are_here, recipes)

        compiler._side_by_side = watched
        w = np.ones((16, 1, 1, 16), "f4")
        network = nn.compile(lambda x: nn.softmax(nn.max_pool2d(nn.conv2d(x, w), 2)))
        for _ in range(2):
            y = network(np.ones((1, 4, 4, 16), "f4"))
        print(len(batches), batches[0] > 5, len(met), *np.unique(y))
    """
    (tmp_path / "file").touch()
    output = run_python(source, NNOPS_CACHE_DIR=str(tmp_path / "file" / "cache"), NNOPS_NUM_THREADS="2")
    assert output.split() == ["1", "True", "2", "0.0625"]


@pytest.fixture
def sources_used_by(device, monkeypatch):
    def sources(call):
        found, compile = set(), launch.Kernel.compile
        nn.Device(device)._plans.clear()
        with monkeypatch.context() as patch:
            patch.setattr(launch.Kernel, "compile", lambda self: (found.add(self.source()), compile(self))[1])
            return kernels_run_by(call, monkeypatch) | found

    return sources


@pytest.mark.parametrize("name", LAYERS)
def test_a_new_parameter_compiles_nothing(name, device, sources_used_by):
    function, arrays, options = LAYERS[name]
    arrays = [nn.asarray(array, device=device) for array in arrays]
    plain = np.asarray(function(*arrays, **options))

    def clipped(low, high):
        y = function(*arrays, activation=nn.Activation("clip", min=low, max=high), **options)
        assert_close(y, np.clip(plain, low, high), np.float32)

    first = sources_used_by(lambda: clipped(-1, 2))
    assert first
    for bounds in ((0.5, 0.5), (-np.inf, 0)):
        assert sources_used_by(partial(clipped, *bounds)) == first


def test_a_new_number_in_a_fused_epilogue_compiles_nothing(device, sources_used_by):
    w, x = W[:18, :1, :1], nn.asarray(X, device=device)
    plain, weights = reference.conv2d(X, w), nn.asarray(w, device=device)

    def run(alpha, high):
        leaky = nn.Activation("leaky_relu", alpha=alpha)
        block = nn.compile(lambda x: nn.minimum(nn.conv2d(x, weights, activation=leaky) + x, high))
        assert len(trace(block, (x,), {})[1]) == 1
        expected = np.minimum(np.where(plain < 0, plain * alpha, plain) + X, high)
        np.testing.assert_allclose(np.asarray(block(x)), expected, atol=1e-5)

    first = sources_used_by(lambda: run(0.1, 2.0))
    assert first
    assert sources_used_by(lambda: run(0.3, 0.3)) == first
    run(0.1, np.nan)


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
def test_products_that_at_most_add_a_residual_and_clamp_share_a_kernel(layout, monkeypatch):
    x, w, bias = normal((1, 5, 7, 136)), normal((136, 1, 1, 136)), normal((136,))
    x[0, 2, 3, 4] = np.nan
    plain = reference.conv2d(x, w, bias)
    if layout == "NCHW":
        x, plain = x.transpose(0, 3, 1, 2).copy(), plain.transpose(0, 3, 1, 2)
    convolve = partial(nn.conv2d, w=w, bias=bias, layout=layout, weight_layout="OHWI")
    cases = [
        (convolve, plain),
        (partial(convolve, activation="relu"), np.maximum(plain, 0)),
        (partial(convolve, activation=nn.Activation("clip", max=0.5)), np.minimum(plain, 0.5)),
        (nn.compile(lambda x: x + convolve(x)), plain + x),
        (nn.compile(lambda x: nn.relu6(convolve(x) + x)), np.clip(plain + x, 0, 6)),
        (nn.compile(lambda x: nn.clip(convolve(x) + x, -1.0, 2.0)), np.clip(plain + x, -1, 2)),
    ]
    products = set()
    for function, expected in cases:
        products |= {r for r in kernels_run_by(partial(function, x), monkeypatch) if r.function == "gemm"}
        np.testing.assert_allclose(function(x), expected, atol=1e-5 * np.nanmax(abs(plain)))
    assert len(products) == 1


def test_an_epilogue_may_hold_more_numbers_than_it_has_parameters():
    w, shifts = W[:, :1, :1], [i / 8 for i in range(MAX_PARAMETERS + 4)]

    def chain(x, absolute):
        for shift in shifts:
            x = absolute(x - shift)
        return x

    y = nn.compile(lambda x: chain(nn.conv2d(x, w), nn.abs))(X)
    np.testing.assert_allclose(y, chain(reference.conv2d(X, w), np.abs), atol=2e-5)
