"""Absurd sizes, arrays past 2**31 elements, running out of memory, and running for a long time."""

import gc
import inspect
import sys

import numpy as np
import pytest
from every_operator import CALLS, each_operator
from helpers import assert_close, normal, put, run_python, traced_memory

import nnops as nn
from nnops.cl.driver.launch import Kernel

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc, RLIMIT_AS and sparse files")

SIZES = "block c0 dilation groups k output_padding pad_width padding size stride window".split()  # noqa: SIM905
PAIRED = {
    "block_shape": lambda n: (n, n),
    "paddings": lambda n: ((n, n),) * 2,
    "crops": lambda n: ((n, n),) * 2,
}


@pytest.fixture
def little_memory():
    with traced_memory() as used:
        yield
        assert used()[1] < 2**23


@pytest.mark.parametrize("name", [name for name in CALLS if name.islower()])
def test_an_absurd_option_is_refused_or_harmless(device, name, request):
    """A stride that is never taken, say, is harmless: the result stays small."""
    call, keywords = CALLS[name], inspect.signature(getattr(nn, name)).parameters
    operands = put(device, *call.arrays)
    request.getfixturevalue("little_memory")
    for keyword in set(list(keywords)[len(operands) :]) & {*SIZES, *PAIRED}:
        for size in (10**9, 2**40, 2**70):
            options = call.options | {keyword: PAIRED.get(keyword, int)(size)}
            if status := nn.validate(call.function, *operands, **options):
                assert nn.infer(call.function, *operands, **options).size <= operands[0].size
            else:
                assert "limit of 2**31 - 1" in status.reason or str(size) in status.reason
                with pytest.raises(ValueError, match=name):
                    call.function(*operands, **options)


@pytest.mark.usefixtures("little_memory")
@pytest.mark.parametrize(
    "call",
    [
        lambda x: nn.repeat(x, 2**62),
        lambda x: nn.repeat(x, [2**62] * 12),
        lambda x: nn.tile(x, (2**62,)),
        lambda x: nn.tile(x, (2**70, 1)),
        lambda x: nn.fft.fft(x, n=2**62),
        lambda x: nn.resize_image(x, scale=2**40),
    ],
)
def test_sizes_that_wrap_round_are_refused_with_the_limit(device, call):
    with pytest.raises(nn.ShapeError, match=r"2\*\*(31|63) - 1"):
        call(nn.asarray(np.ones((3, 4), np.float32), device=device))


@each_operator
def test_an_operand_past_2_to_the_31_elements_is_refused(call, request):
    x, *others = call.arrays
    huge = np.broadcast_to(x[:1], (2**31, *x.shape[1:]))
    others = [huge if other.shape == x.shape else other for other in others]
    request.getfixturevalue("little_memory")
    with pytest.raises(nn.ShapeError, match=r"2\*\*31|2147483648"):
        call(huge, *others)


@on_linux
@each_operator
def test_a_view_whose_elements_are_past_2_to_the_31_apart(call, tmp_path):
    x, *others = call.arrays
    step = 2**31 // (len(x) - 1) + 1
    file = np.memmap(tmp_path / "sparse", x.dtype, "w+", shape=step * (len(x) - 1) + x[0].size)
    (tmp_path / "sparse").unlink()
    view = np.ndarray(x.shape, x.dtype, file, strides=(step * x.itemsize, *x.strides[1:]))
    view[...] = x
    for result, expected in zip(call(view, *others), call(x, *others), strict=True):
        assert_close(result, expected)


def test_the_standard_is_right_past_2_to_the_31_elements_on_the_cpu():
    x = nn.zeros(2**31 + 9, dtype=nn.uint8)  # its pages are never written, and take no memory
    x[-2] = 7
    assert int(nn.argmax(x)) == 2**31 + 7
    assert nn.take(x, nn.asarray([2**31 + 7, 0])).tolist() == [7, 0]


PRELUDE = """
        import gc, mmap, sys
        import numpy as np, nnops as nn

        def megabytes(column):
            return int(open("/proc/self/statm").read().split()[column]) * mmap.PAGESIZE >> 20

        def ones(*shape):
            return nn.asarray(np.ones(shape, "f4"), device=sys.argv[1])
"""
# So that freed memory goes back to the system, and no thread has a reserve of its own.
PLAIN_MALLOC = dict(MALLOC_MMAP_THRESHOLD_="131072", MALLOC_ARENA_MAX="1")


@on_linux
def test_out_of_memory_raises_and_the_next_call_works(device):
    if device == "cl" and not nn.Device(device)._backend.context.is_cpu:
        pytest.skip("only the host's memory can be rationed")
    source = """
        import resource, pytest
        w = ones(16, 3, 3, 16)
        layer = nn.Conv2d(w, padding=1, algorithm="indirect")
        calls = [
            layer,
            lambda x: nn.conv2d(x, w, padding=1, algorithm="indirect"),
            nn.compile(lambda x: nn.relu(layer(x) + x)),
            lambda x: nn.max_pool2d(x, 3, stride=1, padding=1),
            lambda x: x + x,
            lambda x: x.to_device("cpu").copy().to_device(x.device),
        ]
        small, large = ones(1, 20, 20, 16), ones(1, 768, 768, 16)
        for call in calls:
            expected, limits = np.asarray(call(small)), resource.getrlimit(resource.RLIMIT_AS)
            resource.setrlimit(resource.RLIMIT_AS, (megabytes(0) + 24 << 20, limits[1]))
            with pytest.raises(MemoryError):
                call(large)
            assert np.array_equal(np.asarray(call(small)), expected)
            resource.setrlimit(resource.RLIMIT_AS, limits)
        print(float(calls[2](large)[0, 5, 5, 0]), float(layer(large)[0, 5, 5, 0]))
    """
    assert run_python(PRELUDE + source, device, **PLAIN_MALLOC).split() == ["145.0", "144.0"]


@pytest.mark.parametrize("algorithm", ["indirect", "winograd", "gemm"])
def test_a_dropped_compiled_function_frees_its_buffers_at_once(cl, algorithm):
    """The collector counts objects, not a device's bytes, so it may come far too late."""
    x, w = put(cl, normal((1, 12, 12, 16)), normal((16, 3, 3, 16)))
    device = nn.Device(cl)
    device._plans.clear()
    gc.collect()
    gc.disable()
    try:
        before = device._backend.context.pool.active_blocks
        block = nn.compile(lambda x: nn.conv2d(nn.conv2d(x, w, algorithm=algorithm), w, algorithm=algorithm))
        block(x), block(x)
        assert device._backend.context.pool.active_blocks > before
        del block
        device._plans.clear()
        assert device._backend.context.pool.active_blocks == before
    finally:
        gc.enable()


def test_a_dropped_plan_frees_its_kernels_at_once(cl):
    def kernels():
        nn.Device(cl)._plans.clear()
        return sum(type(thing) is Kernel for thing in gc.get_objects())

    (x,) = put(cl, normal((1, 12, 12, 16)))
    gc.disable()
    try:
        before = kernels()
        nn.max_pool2d(x, 2)
        assert kernels() == before
    finally:
        gc.enable()


@on_linux
def test_memory_stays_flat_over_100_000_calls(device):
    """No shape ever comes back. The caches are made small, so that they are full by the first measurement."""
    source = """
        from nnops._runtime import plan_cache
        plan_cache._MAX_STEPS = 64
        w, pixels = ones(16, 3, 3, 16), ones(2**23)  # as large as the ring that uploads pass through
        layer = nn.Conv2d(w, padding=1, algorithm="indirect")
        block = nn.compile(lambda x: nn.relu(layer(x) + x), max_traces=4)
        cheap = [nn.relu, nn.softmax, lambda x: nn.max_pool2d(x, 2), lambda x: x + x]
        dear = [layer, block, lambda x: nn.conv2d(x, w, algorithm="indirect"), lambda x: ones(*x.shape)]
        shapes = [(1, rows, columns, 16) for rows in range(3, 16) for columns in range(3, 28)]
        pool = sys.argv[1] == "cl" and nn.Device("cl")._backend.context.pool
        for i, place in enumerate(np.random.default_rng(0).permutation(len(shapes))):
            x = pixels[: np.prod(shapes[place])].reshape(shapes[place])
            for call in dear * 10 + cheap * 90:
                y = call(x)
            assert float(y[0, 0, 0, 0]) == 2
            if i in (124, 324):  # Intel's runtime takes some 50,000 calls to settle
                gc.collect()
                print(megabytes(1), *((pool.active_blocks, pool.managed_bytes >> 20) if pool else (0, 0)))
    """
    early, late = np.loadtxt(run_python(PRELUDE + source, device).splitlines())
    host, buffers, pooled = late - early
    assert host - pooled <= 4
    assert buffers <= 25
    assert pooled <= 4  # the pool is still meeting new sizes
