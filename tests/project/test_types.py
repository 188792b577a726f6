"""What a user's type checker, and `help`, make of the annotations."""

import inspect
import pydoc
import subprocess
import sys
import typing
from pathlib import Path

import pytest
from helpers import DATA, heavy_peer, is_numpys_own

import nnops as nn
from nnops._base import options
from nnops._core.map.activations import TABLE
from nnops._core.resample.interpolation import ROUNDINGS

ROOT = Path(nn.__file__).parent.parent
FUNCTIONS = {
    name: value
    for name in nn.__all__
    if inspect.isfunction(value := getattr(nn, name)) and not is_numpys_own(name)
}


def every_operator():
    """A program that calls each operator whose result is in the kind of its first argument."""
    names = [name for name, f in FUNCTIONS.items() if f.__annotations__["return"] == "SameKind"]
    names = [name for name in names if not name.startswith("quantized_")]
    assert {"conv2d", "max_pool2d", "pad", "softmax"} < set(names)
    header = """
from typing import Any, assert_type
from numpy.typing import NDArray
import nnops as nn
host: NDArray[Any]
ours: nn.Array
other: Any
"""
    lines = [header]
    for name in names:
        required = [p for p in inspect.signature(FUNCTIONS[name]).parameters.values() if p.default is p.empty]
        others = ", other" * (len(required) - 1)
        lines.append(f"assert_type(nn.{name}(host{others}), NDArray[Any])")
        lines.append(f"assert_type(nn.{name}(ours{others}), nn.Array)")
    return "\n".join(lines)


def test_mypy_knows_results_and_rejects_mistakes(tmp_path):
    heavy_peer("mypy")
    (generated := tmp_path / "every_operator.py").write_text(every_operator())
    # Like a user, it has none of our settings, and hears of no errors inside the library.
    flags = ["--config-file=", "--strict", "--follow-imports=silent", "--cache-dir=.cache/mypy"]
    command = [sys.executable, "-m", "mypy", *flags, DATA / "typed_program.py", generated]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize(
    ("literal", "table"),
    [(options.ActivationName, TABLE), (options.Rounding, ROUNDINGS)],
)
def test_option_types_list_the_keys_of_their_tables(literal, table):
    assert set(typing.get_args(literal)) == set(table)


def test_help_shows_aliases_by_name():
    text = pydoc.render_doc(nn.max_pool2d, renderer=pydoc.plaintext)
    assert "window: 'Ints'" in text
    for name, function in FUNCTIONS.items():
        assert not any(word in str(inspect.signature(function)) for word in ("Supports", "Literal")), name


def test_annotations_can_be_evaluated():
    """Libraries that check arguments at run time do this."""
    for function in (*FUNCTIONS.values(), nn.Conv2d.__init__, nn.Conv2d.__call__, nn.Array.sum, nn.fft.fft):
        assert "return" in typing.get_type_hints(function)
