"""What only a fresh process shows: start-up time, and peak memory."""

import compileall
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.overhead import FIRST_CONVOLUTION

import nnops as nn

from .method import table

IN_PYTORCH = """
import torch
torch.nn.functional.conv2d(torch.ones(1, 64, 56, 56), torch.ones(64, 64, 3, 3), padding=1)
"""
GROWTH = """
import statistics, timeit, tracemalloc, numpy as np, nnops as nn
rng = np.random.default_rng(0)
layer = nn.Conv2d(rng.random((64, 3, 3, 64), np.float32), padding=1)
layer(rng.random((8, 8, 64), np.float32))
images, peaks = [], []
for rows in (400, 4000):
    tracemalloc.start()
    images.append(rng.random((rows, 400, 64), np.float32))
    layer(images[-1])
    peaks.append(tracemalloc.get_traced_memory()[1])
    tracemalloc.stop()
rounds = [[timeit.timeit(lambda: layer(x), number=n) / n for x, n in zip(images, (10, 1))] for _ in range(11)]
for samples, peak in zip(zip(*rounds), peaks):
    print(statistics.median(samples), peak)
"""


def python(source, **environment):
    command = [sys.executable, "-c", source]
    return subprocess.run(
        command, env=os.environ | environment, check=True, capture_output=True, text=True
    ).stdout


def compile_to_bytecode():
    """As pip does, and has done for the peers."""
    compileall.compile_dir(Path(nn.__file__).parent, quiet=1)


def seconds(source, cold=False):
    with tempfile.TemporaryDirectory() as empty:
        start = time.perf_counter()
        python(source, **({"NNOPS_CACHE_DIR": empty} if cold else {}))
        return time.perf_counter() - start


def report():
    scripts = {
        "`import numpy`": ("import numpy", False),
        "`import nnops`": ("import nnops", False),
        "the first convolution in PyTorch": (IN_PYTORCH, False),
        "in nnops, with a warm disk cache": (FIRST_CONVOLUTION, False),
        "in nnops, with an empty one": (FIRST_CONVOLUTION, True),
    }
    compile_to_bytecode()
    python(FIRST_CONVOLUTION)
    rounds = [[seconds(*script) for script in scripts.values()] for _ in range(5)]
    medians = [f"{statistics.median(samples):.2f}" for samples in zip(*rounds, strict=True)]
    yield table(["from the start of a process", "seconds"], zip(scripts, medians, strict=True))
    small, large = ([float(word) for word in line.split()] for line in python(GROWTH).splitlines())
    yield (
        f"Ten times the pixels (400x400 to 4000x400, 64>64, 3x3) take {large[0] / small[0]:.1f} times the time and "
        f"{large[1] / small[1]:.1f} times the peak memory ({large[1] / 1e6:.0f} MB, of which the images are 819)."
    )
