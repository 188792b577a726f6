"""A long wait for compilation shows a bar to whoever is watching, and leaves nothing behind."""

import io
import re
import sys
import threading

import pytest
from helpers import run_python

from nnops._base import progress


class Pipe(io.StringIO):
    def __init__(self):
        super().__init__()
        self.has_text = threading.Event()

    def flush(self):
        self.has_text.set()


class Terminal(Pipe):
    def isatty(self):
        return True


class Cell(Pipe):
    __module__ = "ipykernel.iostream"


@pytest.fixture(autouse=True)
def _fresh_and_impatient(monkeypatch):
    monkeypatch.delenv("NNOPS_PROGRESS", raising=False)
    monkeypatch.setattr(progress, "_PATIENCE_SECONDS", 0)
    monkeypatch.setattr(progress.Compilation, "_last", (0, -1e9, 0))


@pytest.mark.parametrize("kind", [Terminal, Cell])
def test_the_bar_is_shown_and_erased_even_after_ctrl_c(kind, monkeypatch):
    monkeypatch.setattr(sys, "stderr", screen := kind())

    def wait():
        with progress.compiling(3):
            assert screen.has_text.wait(60)
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        wait()
    _, *_, line, blank, end = screen.getvalue().split("\r")
    assert re.fullmatch(r"nnops: compiling kernels \[ +\] 0/3, \d+ s", line)
    assert (blank, end) == (" " * len(line), "")


@pytest.mark.parametrize("case", ["pipe", "hidden", "short", "nothing to compile"])
def test_silence(case, monkeypatch):
    monkeypatch.setattr(sys, "stderr", screen := Pipe() if case == "pipe" else Terminal())
    if case == "hidden":
        monkeypatch.setenv("NNOPS_PROGRESS", "0")
    if case == "short":
        monkeypatch.setattr(progress, "_PATIENCE_SECONDS", 1000)
    with progress.compiling(case != "nothing to compile"):
        screen.has_text.wait(0.3)
    assert screen.getvalue() == ""


@pytest.mark.parametrize(("pause", "count"), [(1000, "2/3"), (-1, "0/1")])
def test_compilations_in_a_row_are_one_wait(pause, count, monkeypatch):
    monkeypatch.setattr(progress, "_PAUSE_SECONDS", pause)
    for _ in range(3):
        with progress.compiling(1) as wait:
            shown = str(wait)
    assert shown.endswith(count)


def test_each_backend_reports_its_compilations(device, tmp_path):
    source = """
        import sys
        import nnops as nn
        from nnops._base.progress import Compilation

        nn.max_pool1d(nn.asarray([1.0, 2.0], dtype=nn.float32, device=sys.argv[1]), 2)
        print(Compilation._last[2])
    """
    assert int(run_python(source, str(device), NNOPS_CACHE_DIR=str(tmp_path))) > 0
