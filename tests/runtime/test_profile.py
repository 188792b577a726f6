"""nn.profile."""

import json
import threading

import numpy as np
import pytest
import reference
from helpers import assert_close, normal, put

import nnops as nn

X, W = normal((2, 12, 12, 8)), normal((8, 3, 3, 8))


def test_it_sees_each_call_in_order_and_changes_no_result(device, tmp_path):
    x, w = put(device, X, W)
    layer = nn.Conv2d(w)
    layer(x), nn.conv2d(x, w)
    with nn.profile() as p:
        y = nn.relu(layer(x) + nn.conv2d(x, w))
    nn.relu(y)
    assert_close(y, np.maximum(2 * reference.conv2d(X, W), 0))
    assert list(dict.fromkeys(event.operator for event in p.events)) == ["Conv2d", "conv2d", "Array", "relu"]
    assert {event.device for event in p.events} == {nn.Device(device).name}
    assert all(event.start >= 0 and event.seconds > 0 for event in p.events)
    assert p.seconds == pytest.approx(sum(event.seconds for event in p.events))
    assert all(event.operator in str(p) and event.kernel in str(p) for event in p.events)

    p.save_trace(tmp_path / "trace é.json")
    spans = [e for e in json.loads((tmp_path / "trace é.json").read_text())["traceEvents"] if e["ph"] == "X"]
    assert [span["dur"] for span in spans] == pytest.approx([event.seconds * 1e6 for event in p.events])


def test_opencl_reports_each_kernel_and_transfer(cl):
    layer = nn.Conv2d(normal((16, 3, 3, 16)), device=cl, algorithm="winograd")
    with nn.profile() as p:
        np.asarray(layer(nn.asarray(normal((8, 8, 16)), device=cl)))
    kernels = [event.kernel for event in p.events]
    assert (kernels[0], kernels[-1]) == ("upload", "download")
    assert [k for k in kernels if "winograd" in k] == [
        "winograd_weights",
        "winograd_input",
        "winograd_output",
    ]


def test_profiles_nest_and_see_neither_other_threads_nor_questions(device):
    (x,) = put(device, X)
    with nn.profile() as outer:
        nn.relu(x)
        with nn.profile() as inner:
            nn.sigmoid(x)
            nn.explain(nn.softmax, x)
            thread = threading.Thread(target=nn.gelu, args=(x,))
            thread.start()
            thread.join()
    assert [event.operator for event in inner.events] == ["sigmoid"]
    assert [event.operator for event in outer.events] == ["relu", "sigmoid"]


def test_an_error_ends_it_and_an_empty_one_prints(device):
    x, w = put(device, X, W)
    with pytest.raises(nn.ShapeError), nn.profile() as p:
        nn.conv2d(x[..., :3], w)
    nn.relu(x)
    assert (p.events, p.seconds) == ((), 0)
    assert "kernel" in str(p)
