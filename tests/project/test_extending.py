"""The worked example in docs/extending.md works on a copy of the package."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import ROOT


def patch(path, hunks):
    """Each hunk has one line of context."""
    text = path.read_text()
    for hunk in hunks.split("@@\n"):
        (context,) = re.findall(r"^ (.*\n)", hunk, re.MULTILINE)
        assert text.count(context) == 1
        text = text.replace(context, re.sub(r"^.", "", hunk, flags=re.MULTILINE))
    path.write_text(text)


@pytest.mark.usefixtures("cl")
def test_the_new_operators_pass_their_tests(tmp_path):
    shutil.copytree(ROOT / "nnops", tmp_path / "nnops")
    (tmp_path / "tests").mkdir()
    for name in ("conftest.py", "support/helpers.py", "support/tflite_writer.py"):
        shutil.copy(ROOT / "tests" / name, tmp_path / "tests")
    page = (ROOT / "docs" / "extending.md").read_text()
    for kind, name, body in re.findall(r"```(\w+)\n\S+ (\S+)\n(.*?)```", page, re.DOTALL):
        (patch if kind == "diff" else Path.write_text)(tmp_path / name, body)
    command = [sys.executable, "-m", "pytest", "-q", "tests"]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])
    }
    process = subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300
    )
    assert process.returncode == 0, process.stdout + process.stderr
    assert "7 passed" in process.stdout
