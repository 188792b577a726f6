"""nn.tune, and the winners that it keeps on disk."""

import numpy as np
import pytest
import reference
from helpers import assert_close, assert_untouched, normal, poisoned, put, run_python
from internals import checked_memory

import nnops as nn
from nnops._ops import tuning
from nnops._runtime.choice import candidates


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("NNOPS_CACHE_DIR", str(tmp_path))
    yield tmp_path
    for device in nn.devices():
        device._plans.clear()


def test_tuning_times_real_candidates_and_touches_no_argument(device, cache):
    x, w = normal((2, 12, 12, 16)), normal((16, 3, 3, 16))
    ours, weights = put(device, x, w)
    out = poisoned((2, 10, 10, 16), np.float32, device)
    report = nn.tune(lambda x, w: nn.relu(nn.conv2d(x[:, ::-1], w), out=out), ours, weights)
    assert_untouched(out)
    (winner,) = (cache / "tuning").iterdir()
    assert winner.read_bytes().endswith(f"{report.algorithm} {report.tile}".encode())
    assert_close(nn.conv2d(ours[:, ::-1], weights), reference.conv2d(x[:, ::-1], w))


def test_tuning_a_layer_that_writes_into_a_concatenation_stays_in_its_memory():
    w = normal((16, 1, 1, 16))
    joined = nn.compile(lambda x: nn.conv2d(nn.concat([nn.conv2d(x, w), x], axis=3), np.tile(w, 2)))
    records = tuning.trace(joined, [nn.ArraySpec((1, 12, 12, 16))], {})[1]
    (record,) = (r for r in records if r.step.problem.is_tunable and not r.step.problem.y.is_contiguous)
    with checked_memory():
        assert tuning._fastest(record) in candidates(record.device, record.step.problem)


def test_a_winner_beats_the_cost_model_until_it_is_damaged(cache, monkeypatch):
    monkeypatch.setattr(tuning, "_fastest", lambda record: candidates(record.device, record.step.problem)[-1])
    specs = nn.ArraySpec((20, 20, 64)), nn.ArraySpec((64, 3, 3, 64))
    source = """
        import nnops as nn
        print(nn.explain(nn.conv2d, nn.ArraySpec((20, 20, 64)), nn.ArraySpec((64, 3, 3, 64))).algorithm)
    """
    assert nn.explain(nn.conv2d, *specs).algorithm == "winograd"
    assert nn.tune(nn.conv2d, *specs).algorithm == "indirect"
    assert nn.explain(nn.conv2d, *specs, algorithm="winograd").algorithm == "winograd"
    assert run_python(source).strip() == "indirect"
    (winner,) = (cache / "tuning").iterdir()
    winner.write_bytes(b"\xff\x00 indirect")
    assert run_python(source).strip() == "winograd"


def test_a_winner_that_cannot_be_written_lasts_for_the_process(cache, monkeypatch):
    monkeypatch.setattr(tuning, "_fastest", lambda record: candidates(record.device, record.step.problem)[-1])
    monkeypatch.setattr("nnops._runtime.choice._unsaved", {})
    specs = nn.ArraySpec((20, 20, 64)), nn.ArraySpec((64, 3, 3, 64))
    (cache / "tuning").touch()
    assert nn.explain(nn.conv2d, *specs).algorithm == "winograd"
    with pytest.warns(RuntimeWarning, match="only for this process.*NNOPS_CACHE_DIR") as caught:
        assert nn.tune(nn.conv2d, *specs).algorithm == "indirect"
    assert caught[0].filename == __file__
    nn.Device("cpu")._plans.clear()
    assert nn.explain(nn.conv2d, *specs).algorithm == "indirect"


@pytest.mark.parametrize(("channels", "options"), [(15, {}), (64, dict(precision="strict"))])
def test_tuning_never_tries_winograd_where_auto_may_not(channels, options):
    specs = nn.ArraySpec((20, 20, channels)), nn.ArraySpec((64, 3, 3, channels))
    (record,) = tuning.trace(nn.conv2d, specs, options)[1]
    assert {choice.algorithm.name for choice in candidates(record.device, record.step.problem)} == {
        "indirect"
    }
