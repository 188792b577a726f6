"""Every public name and signature of every release is still there."""

import argparse

import public_api
import pytest
from helpers import DATA

import nnops as nn

RELEASES = sorted(DATA.glob("api-*.txt"))


def lost(release=RELEASES[0]):
    return public_api.broken(release.read_text().splitlines(), public_api.listing())


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_nothing_released_is_lost(release):
    assert lost(release) == []


@pytest.mark.parametrize(
    ("old", "new", "is_compatible"),
    [
        ("(x, w)", "(x, w, bias=None, *, out=None, **more)", True),
        ("(x, /)", "(array)", True),
        ("(x, w)", "(x, w=None)", True),
        ("(x, *, axis=0, keepdims=False)", "(x, axis=0, out=None, keepdims=False)", True),
        ("(x, w)", "(x)", False),
        ("(x, w)", "(x, weights)", False),
        ("(x, w)", "(w, x)", False),
        ("(x, w)", "(x, w, bias)", False),
        ("(x, w)", "(x, w, *, bias)", False),
        ("(x, w)", "(x, w, /)", False),
        ("(x, w)", "(x, *, w)", False),
        ("(x, w=1)", "(x, w)", False),
        ("(x, w=1)", "(x, w=1.0)", False),
        ("(x, w=None)", "(x, w)", False),
        ("(x, w=1)", "(x, bias=None, w=1)", False),
        ("(x, *, axis=0)", "(x)", False),
        ("(x, *, axis=0)", "(x, *, axis)", False),
        ("(x, *, axis=0)", "(x, *, axis=-1)", False),
        ("(x, *, axis=0)", "(x, axis=0, /)", False),
        ("(*arrays)", "(first=None, *arrays)", False),
        ("(*arrays)", "()", False),
        ("(**options)", "()", False),
    ],
)
def test_which_changes_of_a_signature_break_it(old, new, is_compatible):
    assert public_api.accepts_every_call(old, new) == is_compatible


def test_planted_breaks_are_found(monkeypatch):
    parser = public_api._parser()
    (commands,) = (a for a in parser._actions if isinstance(a, argparse._SubParsersAction))
    commands.choices["bench"].set_defaults(device="cl")
    monkeypatch.setattr(public_api, "_parser", lambda: parser)
    monkeypatch.setattr(nn.fft, "__all__", [name for name in nn.fft.__all__ if name != "hfft"])
    monkeypatch.setattr(nn, "tril", lambda x, /, *, k=1: x)
    monkeypatch.setattr(nn, "DeviceError", type("DeviceError", (Exception,), {}))
    monkeypatch.setattr(nn.Array, "real", property(nn.real))
    monkeypatch.delattr(nn.Array, "__len__")
    monkeypatch.delattr(nn.Model, "inputs")
    assert sorted(line.split(" (")[0] for line in lost()) == [
        "command/bench --device has the default 'cpu'",
        "nnops.Array.__len__",
        "nnops.Array.real can be set",
        "nnops.DeviceError is a RuntimeError",
        "nnops.Model.inputs can be read",
        "nnops.fft.hfft",
        "nnops.tril",
    ]
