"""New pickles name nothing that may move, and old ones open wherever the code has moved."""

import pickle
import pickletools
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pickle_samples
import pytest
from helpers import DATA, ROOT

import nnops as nn

DATA = DATA
RELEASES = sorted(DATA.glob("samples-*.pickle"))
STABLE = {"nnops", "nnops.linalg", "nnops.fft", "nnops.random", "nnops.onnx", "nnops._pickles"}


@pytest.fixture(scope="module")
def samples(cl):
    return pickle_samples.samples()


def modules_in(data):
    texts = {text for _, text, _ in pickletools.genops(data) if isinstance(text, str)}
    return {text for text in texts if re.fullmatch(r"nnops(\.\w+)*", text)}


def assert_faithful(pickles, samples):
    for name, data in pickles.items():
        thing, observe = samples[name]
        assert observe(pickle.loads(data)) == observe(thing), name


def test_new_pickles_name_only_stable_modules(samples):
    pickles = {name: pickle.dumps(thing) for name, (thing, _) in samples.items()}
    assert_faithful(pickles, samples)
    for path in DATA.glob("*-[0-9].pickle"):  # models and quantized layers among them
        pickles[path.name] = pickle.dumps(pickle.loads(path.read_bytes()))
    modules = {name: modules_in(data) for name, data in pickles.items()}
    assert {name: found - STABLE for name, found in modules.items() if found - STABLE} == {}
    assert modules["compiled function"] == {"nnops._pickles", "nnops.linalg"}


def test_a_profile_pickles_with_its_events(device):
    with nn.profile() as profile:
        nn.ones(3, device=device) + 1
    data = pickle.dumps(profile)
    assert pickle.loads(data).events == profile.events != ()
    assert modules_in(data) == {"nnops"}


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.stem)
def test_released_pickles_open(release, samples):
    assert_faithful(pickle.loads(release.read_bytes()), samples)


def move_private_packages(package):
    """Rename each private package in a copy of nnops, and every mention of it but those in the table of old names."""
    names = [path.parent.name for path in package.glob("_*/__init__.py")]
    for path in package.rglob("*.py"):
        before = r"(?<=from nnops\.)" if path.name == "_pickles.py" else r"\b"
        path.write_text(
            re.sub(rf"{before}({'|'.join(names)})\b", r"\1_moved", path.read_text("utf-8")), "utf-8"
        )
    for name in names:
        (package / name).rename(package / f"{name}_moved")


REWRITE = """
import pickle, sys
from pathlib import Path

file = Path("pickles")
pickles = pickle.loads(file.read_bytes())
pickle.loads(pickles["svd"])  # names a private module, before anything has imported nnops
assert "nnops._api_moved" in sys.modules
file.write_bytes(pickle.dumps({name: pickle.dumps(pickle.loads(data)) for name, data in pickles.items()}))
"""


def test_released_pickles_open_after_the_private_modules_have_moved(samples, tmp_path):
    package = tmp_path / "nnops"
    shutil.copytree(Path(nn.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    move_private_packages(package)
    # One old module is still there, but no longer has its class.
    (package / "_graph").mkdir()
    (package / "_graph" / "__init__.py").touch()
    (package / "_graph" / "compiled.py").touch()
    shutil.copy(DATA / "samples-0.1.0.pickle", tmp_path / "pickles")
    script = f"import sys; sys.path[:0] = {[str(tmp_path), str(ROOT / 'tests' / 'support')]}\n{REWRITE}"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, timeout=300)
    assert_faithful(pickle.loads((tmp_path / "pickles").read_bytes()), samples)
