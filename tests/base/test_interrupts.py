"""Ctrl-C stops a long job on the CPU, and the library still works. Each job here would take many seconds."""

import contextvars
import itertools
import signal
import sys
import threading
import time
from unittest.mock import Mock

import numpy as np
import pytest
from every_operator import CALLS, QUANT
from helpers import assert_equal, normal, positive, put, run_python

import nnops as nn
from nnops._base import interrupts
from nnops._base.collector import collector_paused
from nnops.cpu.indexing import routines
from nnops.cpu.map import plan as elementwise
from nnops.cpu.runtime import compiler, pool

needs_timer = pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="no interval timer on this system")


def zeros(*shape):
    """They take no memory until they are written."""
    return np.zeros(shape, np.float32)


def apart(count):
    corners = np.arange(count, dtype=np.float32)[:, None] * 2
    return np.hstack([corners, corners, corners + 1, corners + 1])


def quantized(*shape):
    return nn.QuantizedArray(np.zeros(shape, np.int8), QUANT)


def is_compiling():
    if compiler.no_fork.acquire(blocking=False):
        compiler.no_fork.release()
        return False
    return True


JOBS = {
    "indirect": lambda: nn.conv2d(zeros(1, 2000, 2000, 32), zeros(16, 63, 63, 32)),
    "gemm": lambda: nn.linear(zeros(2**15, 2**13), zeros(2048, 2**13)),
    "winograd": lambda: nn.conv2d(zeros(12, 224, 224, 512), zeros(512, 3, 3, 512)),
    "depthwise": lambda: nn.depthwise_conv2d(zeros(1, 2000, 2000, 16), zeros(1, 301, 301, 16)),
    "planar": lambda: nn.conv2d(zeros(16000, 16000), zeros(51, 51)),
    "quantized": lambda: nn.conv2d(quantized(1, 2000, 2000, 32), quantized(16, 63, 63, 32)),
    "one long row": lambda: nn.l2_pool1d(zeros(10**7), 10**6, stride=1),
    "suppression": lambda: nn.non_max_suppression(apart(10**6), zeros(10**6)),
    "lstm": lambda: nn.lstm(zeros(50000, 1, 1), zeros(4096, 1), zeros(4096, 1024)),
    "map": lambda: nn.atan2(positive((2**14, 1), "f8"), positive((2**14,), "f8")),
    "compiled": lambda: nn.compile(lambda x: nn.relu(nn.l2_pool1d(x, 10**6, stride=1)))(zeros(10**7)),
}


@needs_timer
@pytest.mark.parametrize("name", JOBS)
def test_ctrl_c_stops_a_job(name, monkeypatch):
    """Time is the CPU time of this process, of which other processes can't take any. Compiling doesn't count."""
    monkeypatch.setattr(pool.threads, "count", 2)
    turns = [time.process_time()]

    def on_alarm(*_):
        turns.append(time.process_time())
        if is_compiling():
            del turns[:-1]
        elif turns[-1] - turns[0] > 0.4:
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise KeyboardInterrupt

    call, threads = CALLS["conv2d"], threading.active_count()
    before, handler = call(*call.arrays), signal.signal(signal.SIGALRM, on_alarm)
    try:
        turns[0] = time.process_time()
        signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
        # Python drops an exception that is raised while the collector is running a callback.
        with collector_paused(), pytest.raises(KeyboardInterrupt):
            JOBS[name]()
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, handler)
    assert np.diff([*turns, time.process_time()]).max() < 2  # a second on each thread
    assert_equal(call(*call.arrays), before)
    for thread in threading.enumerate():
        if thread.name == "nnops":
            thread.join(10)
    assert threading.active_count() <= threads


@needs_timer
def test_ctrl_c_leaves_a_long_numpy_call_behind_and_the_process_can_still_exit():
    source = """
        import signal, threading
        import numpy as np, nnops as nn

        def on_alarm(*_):
            if threading.active_count() > 1:
                signal.setitimer(signal.ITIMER_REAL, 0)
                raise KeyboardInterrupt

        x = nn.asarray(np.random.default_rng(0).random(2**22))
        signal.signal(signal.SIGALRM, on_alarm)
        signal.setitimer(signal.ITIMER_REAL, 0.02, 0.02)
        try:
            nn.argsort(x)
        except KeyboardInterrupt:
            print(threading.active_count(), nn.argsort(nn.asarray([3, 1, 2])).tolist())
    """
    assert run_python(source).strip() == "2 [1, 2, 0]"


@needs_timer
def test_ctrl_c_during_the_first_compilation_does_no_harm(tmp_path):
    source = """
        import signal
        import numpy as np, nnops as nn

        def on_alarm(_, frame):
            if frame.f_globals is not globals():
                raise KeyboardInterrupt

        nn.Device("cpu").description
        signal.signal(signal.SIGALRM, on_alarm)
        x, y, interrupts = np.arange(9.0), None, 0
        while y is None:
            signal.setitimer(signal.ITIMER_REAL, 0.05)
            try:
                y = nn.max_pool1d(x, 3)
            except KeyboardInterrupt:
                interrupts += 1
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(interrupts > 0, *y)
    """
    assert run_python(source, NNOPS_CACHE_DIR=str(tmp_path)).strip() == "True 2.0 5.0 8.0"


@pytest.fixture
def everything_is_long(monkeypatch):
    monkeypatch.setattr(pool, "_LONG_TASK", -1)
    monkeypatch.setattr(elementwise, "_MIN_SLICE", 7)
    for module, name in (elementwise, "LARGE_CALL"), (routines, "SHORT_MAP"), (routines, "SHORT_SORT"):
        monkeypatch.setattr(module, name, 7)
    monkeypatch.setattr(nn.Device("cpu"), "_plans", type(nn.Device("cpu")._plans)())


@pytest.mark.parametrize("name", ["max_pool1d", "non_max_suppression", "top_k", "relu", "scatter_nd"])
def test_a_job_that_can_be_stopped_gives_the_same_result(name, request):
    call = CALLS[name]
    expected = call(*call.arrays)
    request.getfixturevalue("everything_is_long")
    np.testing.assert_equal(call(*call.arrays), expected)


@pytest.mark.usefixtures("everything_is_long")
def test_numpy_in_pieces_or_on_another_thread_gives_the_same_result():
    a, b, rows = normal((3, 1, 9)), normal((9, 5)).T, np.array([4, 0, 4, 2, 0])
    assert_equal(nn.where(nn.asarray(a) > b, a, 2), np.where(a > b, a, 2))
    assert_equal(nn.full((5, 7), 3), np.full((5, 7), 3))
    assert_equal(nn.sort(b), np.sort(b))
    ours, theirs = nn.zeros((3, 5, 9)), np.zeros((3, 5, 9))
    ours[:, rows], theirs[:, rows] = b, b
    assert_equal(ours, theirs)


def test_a_long_mask_leaves_python_its_turn(monkeypatch):
    """Reading goes to the other thread, and writing is done in pieces."""
    monkeypatch.setattr("nnops._api.masks.SHORT_PASS", 7)
    monkeypatch.setattr("nnops._api.indexing.LARGE_CALL", 7)
    monkeypatch.setattr(interrupts, "interruptibly", spy := Mock(wraps=interrupts.interruptibly))
    a = normal((5, 9))
    x = nn.asarray(a, copy=True)
    assert_equal(x[a > 0], a[a > 0])
    assert spy.call_count == 1
    with nn.profile() as profile:
        x[a > 0] = 2
    assert len(profile.events) == 1
    assert_equal(x, np.where(a > 0, 2, a))


def test_work_never_begins_after_a_ctrl_c_that_came_while_its_thread_was_starting(monkeypatch):
    """It would run on with nobody to stop it, and write to arrays that the caller has got back."""
    start, ran = Mock(side_effect=KeyboardInterrupt), []
    monkeypatch.setattr(interrupts, "_thread", Mock(start_new_thread=start))
    with pytest.raises(KeyboardInterrupt):
        interrupts.interruptibly(lambda: ran.append(True), stop=lambda: None)
    _, (attempt,) = start.call_args.args
    attempt()
    assert not ran


@needs_timer
def test_ctrl_c_at_any_moment_leaves_no_work_or_thread_behind():
    source = """
        import random, signal, threading, time
        from nnops._base.interrupts import interruptibly

        def on_alarm(_, frame):
            if frame.f_globals is not globals():
                raise KeyboardInterrupt

        signal.signal(signal.SIGALRM, on_alarm)
        late, caught = [], 0
        for turn, delay in enumerate([random.uniform(1e-6, 2e-4) for _ in range(1000)]):
            signal.setitimer(signal.ITIMER_REAL, delay)
            try:
                interruptibly(lambda mine=turn: (time.sleep(1e-4), late.append(mine != turn)), lambda: None)
            except KeyboardInterrupt:
                caught += 1
        signal.setitimer(signal.ITIMER_REAL, 0)
        deadline = time.monotonic() + 20
        while threading.active_count() > 1 and time.monotonic() < deadline:
            time.sleep(0.01)
        print(caught > 0, any(late), threading.active_count())
    """
    assert run_python(source).split() == ["True", "False", "1"]


def test_a_long_call_works_while_python_shuts_down():
    """No thread can start by then, and Python 3.11 would wait for one for ever."""
    source = """
        import nnops._base.interrupts, sys

        class Late:
            def __del__(self, call=nnops._base.interrupts.interruptibly, write=sys.stdout.write):
                write(call(lambda: "done"))

        late = Late()
    """
    assert run_python(source) == "done"


def test_an_error_on_the_other_thread_reaches_the_caller():
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        interrupts.interruptibly(lambda: np.ones(1) / 0)


def test_an_interrupt_as_a_model_starts_leaves_no_later_call_its_precision():
    pytest.importorskip("onnx")
    from onnx_models import model_of, node

    from nnops._runtime.precision import model_precision

    x = normal((3,))
    model = nn.load_model(model_of([node("Relu", ["x"], ["y"])], {"x": x}), precision="fast")

    def interrupt(frame, event, callee):
        if event == "c_return" and model_precision.get() == "fast":
            raise KeyboardInterrupt

    sys.setprofile(interrupt)
    with pytest.raises(KeyboardInterrupt):
        model(x)
    assert model_precision.get() == "default"


def test_an_interrupt_as_a_call_is_traced_or_recorded_loses_no_later_work_or_error(device):
    """Python raises KeyboardInterrupt as a call returns. Here, each change of a context variable in turn."""
    table, rows, bad = put(device, np.arange(800, dtype=np.float32).reshape(100, 8), np.arange(50), [100])

    def doubled(table, rows):
        return table[rows] * 2

    nn.compile(doubled)(table, rows)  # so that no kernel is left to compile

    def survives(place):
        changes, function = itertools.count(), nn.compile(doubled)

        def interrupt(frame, event, callee):
            is_change = event == "c_return" and isinstance(callee.__self__, contextvars.ContextVar)
            if is_change and callee.__name__ != "get" and next(changes) == place:
                raise KeyboardInterrupt

        try:
            sys.setprofile(interrupt)
            for _ in range(3):
                function(table, rows)
        except KeyboardInterrupt:
            assert_equal(function(table + place, rows), (np.asarray(table)[:50] + place) * 2)
            with pytest.raises(IndexError):
                table[bad]
            return True
        finally:
            sys.setprofile(None)
        return False

    places = itertools.takewhile(
        lambda place: contextvars.copy_context().run(survives, place), itertools.count()
    )
    assert len(list(places)) >= 4
