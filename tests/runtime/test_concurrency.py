"""Calls from several threads at once, and from forked and spawned processes."""

import gc
import itertools
import multiprocessing
import operator
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import reference
from every_operator import CALLS
from helpers import assert_equal, put, run_python, small_integers
from onnx import helper
from onnx_models import load, model_of

import nnops as nn
from nnops.cl.convolution.indirect import IndirectPlan

THREADS, ROUNDS = 8, 12
needs_fork = pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork here")


def at_once(work):
    """Run `work(0)`, `work(1)`, ... on threads that start together, and return their results."""
    barrier = threading.Barrier(THREADS)

    def start(index):
        barrier.wait(timeout=60)
        return work(index)

    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(start, range(THREADS)))


@pytest.mark.parametrize("spread", [0, 1], ids=["same-shape", "own-shape"])
def test_threads_each_get_their_own_result(device, spread):
    images = [small_integers((1, 20 + spread * i, 23, 12), seed=i) for i in range(THREADS)]
    weights = [small_integers((24, 3, 3, 12), seed=i) for i in range(THREADS)]

    def work(i):
        x, w = put(device, images[i], weights[i])
        return [nn.conv2d(x, w) for _ in range(ROUNDS)]

    for x, w, results in zip(images, weights, at_once(work), strict=True):
        exact = reference.conv2d(x, w)
        for y in results:
            assert_equal(y, exact)


def test_threads_share_a_layer(device):
    images = [small_integers((1, 21, 22, 12), seed=i) for i in range(THREADS)]
    w = small_integers((24, 3, 3, 12))
    layer = nn.Conv2d(w, device=device)

    def work(i):
        (x,) = put(device, images[i])
        return [np.asarray(nn.max_pool2d(layer(x) + i, 2)) for _ in range(ROUNDS)]

    for i, results in enumerate(at_once(work)):
        exact = reference.max_pool2d(reference.conv2d(images[i], w) + i, (2, 2))
        for y in results:
            assert_equal(y, exact)


@pytest.mark.parametrize("spread", [0, 11], ids=["same-operator", "own-operator"])
def test_threads_run_every_operator_on_both_devices(cl, spread):
    """With no plans at the start, so that the threads also plan at once."""
    calls, devices = list(CALLS.items()), ("cpu", cl)
    for device in devices:
        nn.Device(device)._plans.clear()

    def work(i):
        mine = calls[i * spread :] + calls[: i * spread]
        return {name: call(*put(devices[i % 2], *call.arrays)) for name, call in mine}

    results, alone = at_once(work), [work(0), work(1)]
    for i, result in enumerate(results):
        np.testing.assert_equal(result, alone[i % 2])


@pytest.fixture
def networks(device, tmp_path):
    return networks_on(device, tmp_path)


def networks_on(device, tmp_path):
    """A compiled function and a model of one residual block, and its reference. All take channels first."""
    w = small_integers((12, 12, 3, 3))
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["c"], pads=[1] * 4),
        helper.make_node("Add", ["c", "x"], ["y"]),
    ]
    model = load(model_of(nodes, {"x": [1, 12, "rows", 9]}, constants={"w": w}), tmp_path, device)
    compiled = nn.compile(partial(residual, w=nn.asarray(w, device=device)))
    return compiled, model, partial(residual, w=w)


def residual(x, w):
    return nn.conv2d(x, w, padding=1, layout="NCHW") + x


def test_threads_share_a_compiled_function_and_a_model(device, networks):
    *shared, eager = networks
    images = [small_integers((1, 12, 20 + i % 2, 9), seed=i) for i in range(THREADS)]

    def work(i):
        return [np.asarray(network(*put(device, images[i]))) for network in shared * ROUNDS]

    for image, results in zip(images, at_once(work), strict=True):
        assert_equal(results, [eager(image)] * len(results))


def test_a_command_buffer_keeps_a_table_that_a_slower_thread_replaces(cl):
    x, w = small_integers((1, 9, 9, 4)), small_integers((4, 3, 3, 4))
    (ours,), layer = put(cl, x), nn.Conv2d(w, algorithm="indirect", device=cl)
    compiled, pool = nn.compile(lambda x: layer(x)), nn.Device(cl)._backend.context.pool
    nn.Device(cl)._plans.clear()
    older = [thing for thing in gc.get_objects() if type(thing) is IndirectPlan]
    compiled(ours), compiled(ours)
    plans = [thing for thing in gc.get_objects() if type(thing) is IndirectPlan and thing not in older]
    (plan,) = [plan for plan in plans if plan._ready]
    gc.collect()
    in_use, plan._ready = pool.active_blocks, None
    assert pool.active_blocks == in_use
    assert_equal(compiled(ours), reference.conv2d(x, w))


@pytest.mark.parametrize("device", ["cpu"])
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@needs_fork
def test_a_compiled_function_and_a_model_work_in_a_forked_child(networks):
    *warm, eager = networks
    x = small_integers((1, 12, 400, 9))

    def check():
        assert_equal([network(x) for network in warm], [eager(x)] * 2)

    check()
    (child := multiprocessing.get_context("fork").Process(target=check, daemon=True)).start()
    child.join(120)
    assert child.exitcode == 0


def test_threads_transfer_at_once(cl):
    """On NVIDIA, transfers that overlap have crashed the process."""

    def work(i):
        return [nn.asarray(np.full(100 + n, i), device=cl).tolist()[-1] for n in range(250)]

    assert at_once(work) == [[i] * 250 for i in range(THREADS)]


FORK = """
    import multiprocessing
    import sys

    import numpy as np
    import nnops as nn

    def convolve(device):
        try:
            x = nn.asarray(np.ones((1, 40, 40, 32), np.float32), device=device)
            w = nn.asarray(np.ones((32, 3, 3, 32), np.float32), device=device)
            return np.unique(np.asarray(nn.conv2d(x, w, precision="strict"))).tolist()
        except nn.DeviceError as error:
            return f"DeviceError: {error!r}"

    parent, child = sys.argv[1:]
    print(convolve(parent))
    with multiprocessing.get_context("fork").Pool(2) as pool:
        for result in pool.map_async(convolve, [child, child]).get(timeout=120):
            print(result)
    print(convolve(parent))
"""
RIGHT = "[288.0]"


@needs_fork
def test_the_cpu_works_in_a_forked_pool(device):
    assert run_python(FORK, device, "cpu").splitlines() == [RIGHT] * 4


@needs_fork
def test_opencl_in_a_forked_pool_says_to_spawn(cl):
    before, first, second, after = run_python(FORK, cl, cl).splitlines()
    assert before == after == RIGHT
    for line in (first, second):
        assert line.startswith("DeviceError")
        assert "spawn" in line


@needs_fork
def test_forking_while_other_threads_compute(cl):
    source = """
        import multiprocessing, threading
        import numpy as np, nnops as nn

        def convolve(side, device="cpu"):
            x, w = (nn.asarray(np.ones(s, "f4"), device=device) for s in ((1, side, 40, 32), (32, 3, 3, 32)))
            return np.asarray(nn.conv2d(x, w, precision="strict")).min()

        def keep_busy(device):
            while not done.is_set():
                convolve(40, device)

        done = threading.Event()
        threads = [threading.Thread(target=keep_busy, args=[d], daemon=True) for d in ("cpu", "cpu", "cl")]
        convolve(40), convolve(40, "cl")
        for thread in threads:
            thread.start()
        with multiprocessing.get_context("fork").Pool(2, maxtasksperchild=1) as pool:
            print(*set(pool.map_async(convolve, range(30, 42), 1).get(timeout=120)))
        done.set()
        for thread in threads:
            thread.join()
    """
    assert run_python(source).strip() == "288.0"


FORK_AT_IMPORTS = """
    import faulthandler, os, queue, signal, sys, threading, time
    import numpy as np, nnops as nn

    faulthandler.dump_traceback_later(120, exit=True)
    call, *pauses = sys.argv[1:]
    paused, parent, (go, finished) = queue.SimpleQueue(), os.getpid(), os.pipe()

    def pause(event, details):
        if event == "import" and details[0] in pauses and os.getpid() == parent:
            pauses.remove(details[0])
            paused.put(True)
            time.sleep(0.3)

    def first_call():
        try:
            print(eval(call), flush=True)
        finally:
            paused.put(False)

    sys.addaudithook(pause)
    sys.unraisablehook = lambda error: print(error.exc_value, flush=True)  # as from a fork handler
    threading.Thread(target=first_call).start()
    children = []
    while paused.get():
        children.append(os.fork())
        if not children[-1]:
            signal.alarm(100)
            os.read(go, 1)  # by then the parent has filled the cache
            print(eval(call), flush=True)
            os._exit(0)
    for _ in children:
        os.write(finished, b".")
        assert os.wait()[1] == 0, "a child hung"
"""


@needs_fork
def test_forking_at_each_stage_of_a_first_compilation(tmp_path):
    """Another thread is importing the backend, then LLVM, then Numba."""
    pauses = "nnops.cpu.runtime.pool", "llvmlite.binding.ffi", "numba.core.typing"
    printed = run_python(
        FORK_AT_IMPORTS, "nn.relu6(np.arange(9.0)).max()", *pauses, NNOPS_CACHE_DIR=str(tmp_path)
    )
    assert printed.splitlines() == ["6.0"] * 4


@needs_fork
def test_forking_while_another_thread_imports_a_lazy_module():
    assert run_python(FORK_AT_IMPORTS, "nn.devices()[0]", "pyopencl.version").splitlines() == ["cpu"] * 2


@needs_fork
def test_forking_while_another_thread_loads_a_stored_graph(tmp_path):
    """Its pickle imports the modules of its nodes."""
    onnx, models = pytest.importorskip("onnx"), pytest.importorskip("onnx_models")
    proto = models.model_of([models.node("Softmax", ["x"], ["y"])], {"x": [2, 3]})
    onnx.save(proto, path := tmp_path / "model.onnx")
    call = f"list(nn.load_model({str(path)!r}).outputs)"
    run_python(f"import nnops as nn; {call}")
    assert run_python(FORK_AT_IMPORTS, call, "nnops._formats.onnx.table").splitlines() == ["['y']"] * 2


def test_two_threads_may_import_the_onnx_backend_in_either_way():
    source = """
        import faulthandler, sys, threading, time
        import nnops as nn

        def pause(event, details):
            if event == "exec" and details[0].co_filename.endswith("onnx.py") and not other.ident:
                other.start()
                time.sleep(0.3)

        faulthandler.dump_traceback_later(60, exit=True)
        other = threading.Thread(target=lambda: print(nn.onnx.__name__))
        sys.addaudithook(pause)
        import nnops.onnx
        other.join()
    """
    assert run_python(source).strip() == "nnops.onnx"


def test_no_module_takes_the_fork_lock_while_it_loads():
    """It would deadlock with a thread that holds the lock and waits for that module."""
    source = """
        import faulthandler, sys, threading
        from nnops._base.forking import no_fork

        def hold():
            with no_fork:
                held.set()
                threading.Event().wait()

        held = threading.Event()
        threading.Thread(target=hold, daemon=True).start()
        held.wait()
        faulthandler.dump_traceback_later(120, exit=True)
        sys.path.append("tests/support")
        from helpers import import_every_module
        print(*(module.__name__ for module in import_every_module()))
    """
    assert {"nnops.onnx", "nnops.ndimage", "nnops.cl"} < set(run_python(source).split())


def test_planning_a_convolution_imports_only_under_the_fork_lock():
    """NumPy loads some of its own modules on first use too."""
    source = """
        import sys
        import nnops as nn
        from nnops._base.forking import no_fork

        sys.addaudithook(lambda event, about: event == "import" and not no_fork._is_owned() and print(about[0]))
        print(nn.explain(nn.conv2d, nn.ArraySpec((20, 20, 64)), nn.ArraySpec((64, 3, 3, 64))).algorithm)
    """
    assert run_python(source).split() in (["winograd"], ["amx"])


@needs_fork
def test_lazy_imports_register_no_handler_that_runs_before_a_fork():
    """It would run ahead of ours, and might hold a lock that the import or compilation which ours awaits needs."""
    source = """
        import os, sys, nnops
        os.register_at_fork = lambda before=None, **after: before and print(before)
        import nnops.cpu.codegen.build, nnops.cl, array_api_compat
        import nnops._formats.onnx.reading, nnops._formats.tflite.reading
    """
    assert run_python(source) == ""


@needs_fork
def test_forking_while_another_thread_computes_a_cached_property():
    source = """
        import os, signal, threading
        import numpy as np, nnops as nn
        from nnops.cpu.runtime import pool

        load, inside, forked = pool.load, threading.Event(), threading.Event()
        pool.load = lambda recipe: (inside.set(), forked.wait(), load(recipe))[2]
        threading.Thread(target=nn.relu6, args=[np.arange(9.0)]).start()
        assert inside.wait(60)
        if not os.fork():
            signal.alarm(60)
            pool.load = load
            os._exit(int(nn.relu6(np.arange(9.0)).max()))
        forked.set()
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert run_python(source).strip() == "6"


@nn.compile
def doubled(x):
    return x + x


def test_both_devices_work_in_a_spawned_pool(cl, tmp_path):
    """Each kind of callable travels by pickle, after it has been used here."""
    x, calls = small_integers((1, 12, 20, 9)), []
    for device in ("cpu", cl):
        compiled, model, eager = networks_on(device, tmp_path)
        ours, w = put(device, x, eager.keywords["w"])
        functions = partial(nn.conv2d, w=w, padding=1, layout="NCHW"), nn.Conv2d(w, padding=1, layout="NCHW")
        calls += [(function, ours) for function in (*functions, compiled, model, doubled)]
    here = list(itertools.starmap(operator.call, calls))
    with multiprocessing.get_context("spawn").Pool(2) as pool:
        there = pool.starmap_async(operator.call, calls, 1).get(timeout=120)
    image, filters = (np.moveaxis(a, 1, -1) for a in (x, eager.keywords["w"]))
    exact = np.moveaxis(reference.conv2d(image, filters, padding=((1, 1), (1, 1))), -1, 1)
    for y, before, expected in zip(there, here, [exact, exact, exact + x, exact + x, x + x] * 2, strict=True):
        assert y.device == before.device
        assert_equal(y, expected)
