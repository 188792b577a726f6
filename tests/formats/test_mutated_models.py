"""A damaged model file is refused at load with one of two errors, in little memory and time, or else it works."""

import json
import os
import sys

import pytest
from helpers import run_python


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory needs Linux")
@pytest.mark.parametrize("kind", ["onnx", "tflite"])
def test_mutants(kind):
    source = f"import mutations; mutations.main({kind!r}, 0, 1000)"
    *faults, summary = run_python(source, PYTHONPATH=os.pathsep.join(sys.path)).splitlines()
    assert not faults
    counts = json.loads(summary)
    assert min(counts["invalid"], counts["unsupported"], counts["runs"]) > 60
