"""The zoo on an NVIDIA GPU, beside PyTorch and `torch.compile`: python -m peers.gpu_zoo DTYPE BATCH [NAME ...].

Compiling takes minutes, so each model has a process of its own. They all get ready at once, and then each has the
machine to itself: for cuDNN's and Inductor's autotuning as well as for the timing.
"""

import copy
import functools
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

import nnops as nn

from . import zoo
from .method import attempt, graphed, race, relative_error, table, wait

NAMES = [
    "resnet50", "vit_base", "efficientnet_b0", "minilm", "convnext_tiny", "mobilenet_v3_large", "distilbert",
    "resnext50_32x4d", "regnet_y_800mf", "whisper_encoder", "swin_t", "densenet121",
]  # fmt: skip
OURS, EAGER, COMPILED = CONTENDERS = "nnops", "PyTorch", "`torch.compile`"
PEER_DEVICE = "cuda"
# Seeded networks differ a hundredfold in how they amplify rounding, so a few times PyTorch's own error is right too.
BOUNDS, TIMES_PYTORCH = {"float32": 2e-4, "float16": 1e-2}, 3
SECONDS_TO_GET_READY, SECONDS_ALONE, SECONDS_IN_ALL = 330, 90, 540


class Figures(NamedTuple):
    """By contender. One that failed or was wrong has no seconds."""

    seconds: dict
    errors: dict

    @property
    def ratio(self):
        peers = [self.seconds[peer] for peer in (EAGER, COMPILED) if peer in self.seconds]
        return min(peers) / self.seconds[OURS] if peers and OURS in self.seconds else None


def _batch_like(name, x, batch):
    shape = (batch, *x.shape[1:])
    if x.is_floating_point():
        return torch.randn(shape)
    return torch.randint(zoo.VOCABULARY, shape) if name == "input_ids" else x.expand(shape).clone()


def _on_device(module, inputs, dtype):
    """Copies in PyTorch's fastest layout."""

    def moved(x):
        x = x.to(PEER_DEVICE, dtype if x.is_floating_point() else x.dtype)
        return x.contiguous(memory_format=torch.channels_last) if x.ndim == 4 else x

    module = copy.deepcopy(module).to(PEER_DEVICE, dtype).to(memory_format=torch.channels_last)
    return module, [moved(x) for x in inputs]


def _ours(module, inputs, axes, dtype):
    """A call, and its result."""
    with tempfile.TemporaryDirectory() as folder:
        # The exporter runs the network, which for a large batch would take a CPU long.
        moved = {name: x.to(PEER_DEVICE) for name, x in inputs.items()}
        zoo.export(copy.deepcopy(module).to(PEER_DEVICE), moved, axes, file := Path(folder, "model.onnx"))
        torch.cuda.empty_cache()
        model = nn.load_model(file.read_bytes(), device="cl", dtype=dtype)
    call = functools.partial(model, *(nn.asarray(x.numpy(), device="cl") for x in inputs.values()))
    for _ in range(6):  # until it is lowered, and its launches are recorded
        result = call()
    return call, np.asarray(result)


def _captured(module, inputs):
    """The replay of a CUDA graph, and its result."""
    latest = {}
    module(*inputs)
    replay = graphed(lambda: latest.update(result=module(*inputs)), replays=1)
    replay()
    # A graph keeps neither the weights nor the inputs alive.
    return (lambda kept=(module, inputs, latest): replay()), latest["result"].float().cpu().numpy()


def _compiled(module, inputs, await_turn):
    def inductor(graph, examples):
        function = torch._dynamo.lookup_backend("inductor")(graph, examples)
        await_turn()  # its kernels are tuned as they first run
        return function

    return _captured(torch.compile(module, backend=inductor, dynamic=False), inputs)


@torch.no_grad()
def _measure(name, dtype, batch, await_turn):
    torch.set_num_threads(2)
    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    module, sample, axes = zoo.seeded(name)
    inputs = {key: _batch_like(key, x, batch) for key, x in sample.items()}
    checked = sorted({0, batch - 1})
    in_float64, operands = _on_device(module, [x[checked] for x in inputs.values()], torch.float64)
    expected = in_float64(*operands).cpu().numpy()
    del in_float64

    peer = functools.partial(_on_device, module, inputs.values(), getattr(torch, dtype))
    runs = {OURS: attempt(f"{OURS} on {name}", _ours, module, inputs, axes, dtype)}
    eager = peer()
    runs[COMPILED] = attempt(f"{COMPILED} on {name}", _compiled, *peer(), await_turn)
    await_turn()
    torch.backends.mha.set_fastpath_enabled(True)  # the zoo turns it off for exporting
    runs[EAGER] = attempt(f"{EAGER} on {name}", _captured, *eager)

    errors = {who: relative_error(run[1][checked], expected) for who, run in runs.items() if run}
    bound = max(BOUNDS[dtype], TIMES_PYTORCH * errors.get(EAGER, 0))
    calls = {who: runs[who][0] for who, error in errors.items() if error <= bound}
    return Figures(race(calls, wait, rounds=5, seconds=0.04, pause=False), errors)


def _work(pipe, *case):
    @functools.cache
    def await_turn():
        pipe.send("ready")
        pipe.recv()

    pipe.send(_measure(*case, await_turn))
    pipe.recv()  # it is killed at the end, as leaving the GPU would disturb the next model


def _receive(pipe, deadline):
    if not pipe.poll(max(deadline - time.monotonic(), 0)):
        raise TimeoutError("it ran out of time")
    return pipe.recv()


def _take_turn(pipe, deadline):
    pipe.send("go")
    return _receive(pipe, min(deadline, time.monotonic() + SECONDS_ALONE))


def _each_model(names, dtype, batch):
    """Yields each name with its figures."""
    os.environ.update(TORCHINDUCTOR_FREEZING="1", TORCHINDUCTOR_COMPILE_THREADS="4")
    spawning, start, workers = multiprocessing.get_context("spawn"), time.monotonic(), {}
    try:
        for name in names:
            pipe, other_end = spawning.Pipe()
            process = spawning.Process(target=_work, args=(other_end, name, dtype, batch))
            process.start()
            other_end.close()  # so that a crash ends the wait
            workers[name] = process, pipe
        for name, (process, pipe) in workers.items():
            if attempt(f"preparing {name}", _receive, pipe, start + SECONDS_TO_GET_READY):
                print(f"{name} was ready within {time.monotonic() - start:.0f} s", flush=True)
            else:
                process.kill()
                process.join()
        for name, (process, pipe) in workers.items():
            figures = process.is_alive() and attempt(name, _take_turn, pipe, start + SECONDS_IN_ALL)
            if not figures:  # it might still be using the GPU
                process.kill()
                process.join()
            yield name, figures or Figures({}, {})
    finally:
        for process, _ in workers.values():
            process.kill()


def _row(name, figures):
    def cell(who):
        if who in figures.seconds:
            return f"{figures.seconds[who] * 1e3:.3f}"
        return "wrong" if who in figures.errors else "failed"

    errors = (f"{figures.errors[who]:.0e}" if who in figures.errors else "" for who in (OURS, EAGER))
    ratio = f"{figures.ratio:.2f}" if figures.ratio else ""
    return [name + "†" * (name in zoo.HELD_OUT), *map(cell, CONTENDERS), ratio, *errors]


def report(dtype, batch, names=NAMES):
    rows, ratios = [], []
    for name, figures in _each_model(names, dtype, batch):
        rows.append(_row(name, figures))
        ratios += [figures.ratio] if figures.ratio else []
        print(*rows[-1], sep=" | ", flush=True)
    if ratios:
        mean = f"**{statistics.geometric_mean(ratios):.2f}** ({min(ratios):.2f})"
        rows.append([f"**geometric mean** (worst) of {len(ratios)}", "", "", "", mean, "", ""])
    yield table([f"{dtype}, batch {batch}, ms", *CONTENDERS, "ratio", "our error", "PyTorch's"], rows)


if __name__ == "__main__":
    print(*report(sys.argv[1], int(sys.argv[2]), sys.argv[3:] or NAMES))
