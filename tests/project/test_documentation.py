"""The examples in docstrings, in the manual and in examples/ run, and give what they say."""

import doctest
import importlib.util
import os
import re
import runpy
import subprocess
import sys

import numpy as np
import pytest
from helpers import ROOT, is_numpys_own

import nnops as nn

DOCUMENTED = {
    name: getattr(nn, name) for name in nn.__all__ if callable(getattr(nn, name)) and not is_numpys_own(name)
}
PAGES = [
    page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if "```python" in page.read_text()
]


@pytest.mark.parametrize("name", DOCUMENTED)
def test_docstring(name):
    text = DOCUMENTED[name].__doc__
    assert text
    examples = doctest.DocTestParser().get_doctest(text, {"nn": nn, "np": np}, name, None, None)
    assert doctest.DocTestRunner().run(examples).failed == 0


@pytest.mark.usefixtures("cl")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_manual_page(page):
    """A page's blocks run as one script. Their own assertions, and any error, fail the test."""
    exec("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)), {})


def test_the_table_of_numpys_names_is_up_to_date():
    """If not, run docs/numpy_names.py."""
    script = runpy.run_path(ROOT / "docs" / "numpy_names.py")
    assert script["table"]() in script["PAGE"].read_text(encoding="utf-8")


def classify(*arguments, script="classify.py", **environment):
    if not all(map(importlib.util.find_spec, ["huggingface_hub", "safetensors", "skimage"])):
        pytest.skip("needs the demo extra")
    command = [sys.executable, ROOT / "examples" / script, *arguments]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=900)


@pytest.mark.usefixtures("cl")
def test_resnet18_finds_the_cat_on_every_device():
    process = classify()
    assert process.returncode == 0, process.stderr
    if "Could not download" in process.stdout and not os.environ.get("CI"):
        pytest.skip("the weights could not be downloaded")
    winners = re.findall(r" s\)\n +([\d.]+)% +(\d+) +(.*)", process.stdout)
    assert [winner[1:] for winner in winners] == [("285", "Egyptian cat")] * len(nn.devices())
    assert np.ptp([float(winner[0]) for winner in winners]) <= 0.11


@pytest.mark.usefixtures("cl")
def test_with_no_network_the_demo_still_convolves_any_photo(tmp_path):
    pillow = pytest.importorskip("PIL.Image")
    photo = tmp_path / "a grey photo.PNG"
    pillow.fromarray(np.random.default_rng(0).integers(0, 2**16, (50, 700), np.uint16)).save(photo)
    process = classify(photo, HF_HOME=str(tmp_path), HF_HUB_CACHE=str(tmp_path), HF_HUB_OFFLINE="1")
    assert "Could not download" in process.stdout, process.stderr
    strengths = [float(value) for value in re.findall(r"edge strength (\S+)", process.stdout)]
    assert len(strengths) == len(nn.devices())
    assert min(strengths) > 0.1
    assert np.ptp(strengths) < 2e-4


def test_the_demo_refuses_a_file_that_is_no_photo():
    process = classify(__file__)
    assert process.returncode == 2
    assert "can't read the photo" in process.stderr


@pytest.mark.usefixtures("cl")
def test_resnet18_in_int8_keeps_its_classes_and_has_the_same_bits_on_every_device():
    process = classify(script="quantize.py")
    if "Could not download" in process.stderr and not os.environ.get("CI"):
        pytest.skip("the weights could not be downloaded")
    assert process.returncode == 0, process.stderr
    for report, name in zip(process.stdout.split("coffee\n", 1), ("Egyptian cat", "espresso"), strict=True):
        assert re.findall(r"% +\d+ +(\w[\w ]*\w)(?=  |\n)", report) == [name] * (1 + len(nn.devices()))
        digests = re.findall(r"bits (\w+)", report)
        assert digests == digests[:1] * len(nn.devices())


def example(script, *arguments):
    if not importlib.util.find_spec("tokenizers"):
        pytest.skip("needs the demo extra")
    process = classify(*arguments, script=script)
    if "huggingface_hub.errors" in process.stderr and not os.environ.get("CI"):
        pytest.skip("the model could not be downloaded")
    assert process.returncode == 0, process.stderr
    return process.stdout


def test_the_search_finds_a_line_by_its_meaning():
    assert "Jupiter" in example("search.py", "Which planet has many satellites?").splitlines()[0]


def test_whisper_understands_piper(tmp_path):
    example("speak.py", "--out", tmp_path / "speech.wav")
    assert "rainbow has seven" in example("transcribe.py", tmp_path / "speech.wav").lower()
