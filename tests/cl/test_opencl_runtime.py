"""OpenCL's transfers and memory pool."""

import contextlib
import ctypes
import gc
import threading

import numpy as np
import pyopencl
import pyopencl.array
import pytest
from helpers import any_values, assert_equal, normal, put, run_python

import nnops as nn
from nnops._base.operand import contiguous
from nnops._core.expression import placeholder
from nnops._core.map.problem import Map
from nnops.cl.driver import launch, programs, transfers
from nnops.cl.map.plan import MapPlan


@pytest.mark.parametrize("nbytes", [0, 1, 2**21 - 1, 2**21 + 1, 2**24 + 2**21, 5 * 2**23 + 7])
def test_transfers_of_any_size(cl, nbytes):
    values = any_values((nbytes,), "uint8")
    there = nn.asarray(values, device=cl)
    assert_equal(there, values)
    assert_equal(there[3:], values[3:])


def test_many_small_uploads_go_round_the_ring(cl):
    count = 2 * transfers._MAX_PENDING + 9
    arrays = [nn.asarray(np.full(3, i), device=cl) for i in range(count)]
    assert [int(array[2]) for array in arrays] == list(range(count))


def test_a_download_that_is_collected_late_has_the_values_of_its_start(cl):
    x = nn.arange(5, device=cl)
    values = nn.Device(cl)._backend.start_download(x._tensor)
    x += 1
    nn.asarray(np.zeros(5 * transfers._HALF // 2, np.uint8), device=cl)  # right round the ring
    assert values().tolist() == [0, 1, 2, 3, 4]


@contextlib.contextmanager
def stalled(device):
    """Nothing in the queue can run. If something waits for it, a timer lets it go, and that is a failure."""
    queue = nn.Device(device).queue
    gate, waited = pyopencl.UserEvent(queue.context), threading.Event()
    pyopencl.enqueue_barrier(queue, wait_for=[gate])
    timer = threading.Timer(30, lambda: (waited.set(), gate.set_status(0)))
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
        if not waited.is_set():
            gate.set_status(0)
    assert not waited.is_set()


def test_nothing_waits_for_the_device_until_a_value_is_read(cl):
    if nn.Device(cl)._backend.context.cuts_loops:
        pytest.skip("on this driver each kernel is awaited, to see that its loops ran to their end")

    def network(x):
        image, w = nn.asarray(x, device=cl), nn.asarray(normal((16, 3, 3, 16)), device=cl)
        y = nn.Conv2d(w, activation="relu")(nn.conv2d(image, w, algorithm="winograd"))
        return nn.softmax(nn.space_to_batch_nd(y, (2, 2)).mean(axis=(1, 2)) * 2 + 1)

    x = normal((1, 12, 12, 16))
    expected = np.asarray(network(x))
    with stalled(cl), nn.profile():
        y = network(x)
        x[...] = 0  # the upload has not run yet, and must not see this
    assert_equal(y, expected)


def test_freed_memory_is_used_again_and_idle_memory_is_bounded(cl, monkeypatch):
    context, (x,) = nn.Device(cl)._backend.context, put(cl, normal((2**16,)))
    x + x
    gc.collect()
    before = context.pool.managed_bytes
    for _ in range(20):
        x + x
    assert context.pool.managed_bytes <= before
    monkeypatch.setattr(context, "_max_idle_bytes", 2**20)
    for size in range(1, 40):
        nn.empty(size * 2**14, dtype=nn.float32, device=cl)
    assert context.pool.managed_bytes - context.pool.active_bytes < 2**22


def test_a_full_device_frees_its_pool_and_tries_again(cl):
    device = nn.Device(cl).queue.device
    if not device.type & pyopencl.device_type.GPU or device.host_unified_memory:
        pytest.skip("it would fill the host's memory")
    source = """
        import pytest, nnops as nn
        context, held = nn.Device("cl")._backend.context, []
        context._max_idle_bytes = 2**60
        with pytest.raises(MemoryError):
            while True:
                held.append(nn.empty(2**30, dtype=nn.uint8, device="cl"))
        count = len(held)
        held.clear()
        held = [nn.empty(2**29, dtype=nn.uint8, device="cl") for _ in range(count)]
        print(int(nn.ones(5, device="cl").sum()))
    """
    assert run_python(source).strip() == "5"


def test_a_buffer_on_the_users_own_memory_is_copied(cl):
    queue, values = nn.Device(cl).queue, np.arange(65, dtype=np.float32)[1:]
    flags = pyopencl.mem_flags.READ_WRITE | pyopencl.mem_flags.USE_HOST_PTR
    theirs = pyopencl.array.Array(
        queue, (64,), np.float32, data=pyopencl.Buffer(queue.context, flags, hostbuf=values)
    )
    ours = nn.asarray(theirs)
    assert nn.to_pyopencl(ours).base_data.int_ptr != theirs.base_data.int_ptr
    assert_equal(ours, values)


def test_hopper_code_is_refused_unless_the_binary_shows_it(cl):
    context = nn.Device(cl)._backend.context
    source, dialect = "kernel void k() {} //sm_90a lost", context.dialect(None)
    with pytest.raises(nn.DeviceError, match="PTX"):
        programs.build(context.queue.context, context.device, "k", source, keeps_binary=True, dialect=dialect)


def test_a_layer_serves_more_shapes_than_it_keeps_ready(cl):
    layer = nn.Conv2d(np.ones((4, 1, 1, 4), np.float32), device=cl, algorithm="gemm")
    for width in [*range(1, 14)] * 2:
        x = normal((1, 2, width, 4)).round()
        assert_equal(layer(nn.asarray(x, device=cl)), x.sum(-1, keepdims=True).repeat(4, -1))


def test_a_long_replay_starts_its_kernels_from_the_native_loop(cl, monkeypatch):
    def totals(x):
        for _ in range(42):
            x = x.cumsum()
        return x

    counts, native_loop = [], launch.native_loop

    def counted(*arguments):
        loop = native_loop(*arguments)
        return lambda: (counts.append(loop()), counts[-1])[1]

    compiled, context = nn.compile(totals), nn.Device(cl)._backend.context
    if context.cuts_loops:
        pytest.skip("on this driver each kernel is awaited")
    compiled(*put(cl, np.arange(8)))
    monkeypatch.setattr(context, "is_cpu", False)
    monkeypatch.setattr(launch, "_MAX_IN_A_LOOP", 20)
    monkeypatch.setattr(launch, "native_loop", counted)
    for values in (np.arange(8), np.arange(8) % 3):
        assert_equal(compiled(*put(cl, values)), totals(values))
    assert counts == [20] * 4  # the last two of each call's launches are too few for a loop


def test_the_native_loop_stops_at_a_kernel_that_the_driver_refuses():
    seen = []

    @ctypes.CFUNCTYPE(
        ctypes.c_int, *[ctypes.c_size_t] * 2, ctypes.c_int, *[ctypes.POINTER(ctypes.c_size_t)] * 3
    )
    def enqueue(queue, kernel, rank, offset, items, group):
        seen.append((queue, kernel, rank, bool(offset), items[0], group[0]))
        return -5 * (kernel == 12)

    assert launch.native_loop(enqueue, 7, [(11, 2**33, 64), (12, 8, 4), (13, 1, 1)])() == 1
    assert seen == [(7, 11, 1, False, 2**33, 64), (7, 12, 1, False, 8, 4)]


def test_only_parameters_that_ptx_never_mentions_are_left_null():
    declared = b"".join(b".param .u64 k_param_%d,\n" % index for index in range(12))
    read = b"".join(b"ld.param.u64 %%rd1, [k_param_%d];\n" % index for index in (0, *range(2, 11)))
    assert programs._ignored("k", b".entry k(" + declared + read) == {1, 11}
    assert programs._ignored("k", b"\x7fELF" + declared) == set()


def test_a_bound_kernel_keeps_its_fixed_buffers_out_of_the_pool(cl):
    context, layout = nn.Device(cl)._backend.context, contiguous((4,), np.dtype(np.float32))
    add = Map(layout, (layout, layout), placeholder(0, layout.dtype) + placeholder(1, layout.dtype))
    plan, x = MapPlan(context, add), nn.ones(4, dtype=nn.float32, device=cl)
    call = plan._kernel.bound(layout, [context.upload(np.arange(4, dtype=np.float32))], otherwise=None)
    if call is None:
        pytest.skip("this driver's launches take extra buffers")
    others = [context.upload(np.full(4, 9, np.float32)) for _ in range(3)]
    assert context.download(call(x._tensor)).tolist() == [1, 2, 3, 4]
    assert context.download(call(others[0])).tolist() == [9, 10, 11, 12]
