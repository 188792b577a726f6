"""Attention beside PyTorch's fused kernels, on heads that are views of one projection, as in a network."""

import contextlib
import statistics
import warnings
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

import nnops as nn

from .method import check, graphed, microseconds, race, table, wait


class Case(NamedTuple):
    batch: int
    heads: int
    shared: int  # the heads of k and v
    queries: int
    keys: int
    depth: int
    causal: bool = False
    is_padded: bool = False  # then a mask hides the last keys


CASES = {
    "MiniLM, 128 tokens": Case(1, 12, 12, 128, 128, 32),
    "ViT-B": Case(1, 12, 12, 197, 197, 64),
    "Swin's windows": Case(64, 3, 3, 49, 49, 32),
    "Whisper's encoder": Case(1, 6, 6, 1500, 1500, 64),
    "a causal prompt of 1024": Case(1, 16, 4, 1024, 1024, 128, causal=True),
    "one token after 4096": Case(1, 16, 4, 1, 4096, 128),
}
GPU_BATCH = 16
HALF_CASES = {
    "ViT-H, 257 tokens of depth 80": Case(16, 16, 16, 257, 257, 80),
    "BERT, 512 tokens with padding": Case(16, 12, 12, 512, 512, 64, is_padded=True),
    "4096 tokens of depth 64": Case(2, 10, 10, 4096, 4096, 64),
    "4096 tokens of depth 128": Case(1, 16, 16, 4096, 4096, 128),
}
BACKENDS = {
    "flash": SDPBackend.FLASH_ATTENTION,
    "cuDNN": SDPBackend.CUDNN_ATTENTION,
    "efficient": SDPBackend.EFFICIENT_ATTENTION,
}
REPLAYS = 10


def _cases(device, dtype):
    if device == "cpu":
        return CASES
    batched = {name: case._replace(batch=GPU_BATCH * case.batch) for name, case in CASES.items()}
    return batched | (HALF_CASES if dtype == "float16" else {})


def _random(shape, dtype):
    """Drawing every number would take longer than the race."""
    return np.resize(np.random.default_rng(shape).standard_normal(2**18 + 3).astype(dtype), shape)


def _graphs(peer, tensors):
    """One for each backend that takes the case. A backend that can't share heads is given copies of them."""
    q, *shared = tensors
    repeated = [q, *(x.repeat_interleave(q.shape[1] // x.shape[1], 1) for x in shared)]
    graphs = {}
    for name, backend in BACKENDS.items():
        for call in partial(peer, *tensors), partial(peer, *repeated):
            with (
                contextlib.suppress(RuntimeError),
                warnings.catch_warnings(action="ignore"),
                sdpa_kernel(backend),
            ):
                graphs[name] = partial(graphed(call, REPLAYS))
                graphs[name].operands = call  # a graph doesn't keep what it reads
                break
    return graphs


def contenders(case, device, dtype):
    """Ours, which has been checked, and PyTorch's."""
    lengths = (case.queries, case.heads), (case.keys, case.shared), (case.keys, case.shared)
    k, v = _random((2, case.batch, *lengths[1], case.depth), dtype)
    arrays, place = (
        [_random((case.batch, *lengths[0], case.depth), dtype), k, v],
        "cuda" if device == "cl" else "cpu",
    )
    ours = [nn.asarray(x, device=device) for x in arrays]
    theirs = [torch.from_numpy(x).to(place).transpose(1, 2) for x in arrays]
    our_mask = their_mask = None
    if case.is_padded:
        mask = np.where(
            np.arange(case.keys) < case.keys - np.arange(case.batch).reshape(-1, 1, 1, 1), 0, -np.inf
        )
        our_mask, their_mask = (
            nn.asarray(mask.astype(dtype), device=device),
            torch.from_numpy(mask.astype(dtype)).to(place),
        )

    def own(*operands):  # a compiled function would copy arguments that came transposed
        return nn.attention(*(x.transpose(0, 2, 1, 3) for x in operands), mask=our_mask, causal=case.causal)

    def peer(q, k, v, mask=their_mask):
        return F.scaled_dot_product_attention(
            q, k, v, mask, is_causal=case.causal, enable_gqa=q.shape[1] != k.shape[1]
        )

    last = [x if x is None else x[-1:].double() for x in (*theirs, their_mask)]
    check("attention", own(*ours)[-1:], peer(*last).cpu().numpy())
    if device == "cpu":
        views = [x.transpose(0, 2, 1, 3) for x in ours]
        return {
            "nnops": partial(nn.attention, *views, mask=our_mask, causal=case.causal),
            "": partial(peer, *theirs),
        }
    # So many calls in one function, as in a graph. Each has parameters of its own, so that none merge.
    compiled = nn.compile(lambda *given: [own(*given[i : i + 3]) for i in range(0, len(given), 3)])
    for _ in range(5):
        compiled(*ours * REPLAYS)
    return {"nnops": partial(compiled, *ours * REPLAYS), **_graphs(peer, theirs)}


def times(calls, device):
    """Ours, PyTorch's best, and the backend that has it."""
    on_gpu = dict(wait=wait, rounds=3, seconds=0.01, pause=False)
    seconds = race(calls, **on_gpu) if device == "cl" else race(calls, rounds=5)
    ours, best = seconds.pop("nnops"), min(seconds, key=seconds.get)
    calls_each = REPLAYS if device == "cl" else 1
    return ours / calls_each, seconds[best] / calls_each, best


def report(device):
    for dtype in ["float32", "float16"][: 1 + (device == "cl")]:
        rows, ratios = [], []
        for name, case in _cases(device, dtype).items():
            ours, theirs, backend = times(contenders(case, device, dtype), device)
            ratios.append(theirs / ours)
            rows.append(
                [name, microseconds(ours), f"{microseconds(theirs)} {backend}".strip(), f"{ratios[-1]:.2f}"]
            )
        mean = ["**geometric mean**", "", "", f"**{statistics.geometric_mean(ratios):.2f}**"]
        yield table([f"attention in {dtype}, µs", "nnops", "PyTorch", "ratio"], [*rows, mean])
