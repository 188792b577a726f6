"""Attention beside PyTorch's fused kernels, on heads that are views of one projection, as in a network."""

import statistics

import numpy as np
import torch
import torch.nn.functional as F

import nnops as nn

from .method import REPLAYS, check, graphed, microseconds, race, table, wait

# The batch, the heads of q and of k, the queries, the keys, the depth, and whether it is causal.
CASES = {
    "MiniLM, 128 tokens": (1, 12, 12, 128, 128, 32, False),
    "ViT-B": (1, 12, 12, 197, 197, 64, False),
    "Swin's windows": (64, 3, 3, 49, 49, 32, False),
    "Whisper's encoder": (1, 6, 6, 1500, 1500, 64, False),
    "a causal prompt of 1024": (1, 16, 4, 1024, 1024, 128, True),
    "one token after 4096": (1, 16, 4, 1, 4096, 128, False),
}
GPU_BATCH = 16


def _times(case, device, dtype):
    batch, heads, shared, queries, keys, depth, causal = case
    rng, batch = np.random.default_rng(0), batch * (GPU_BATCH if device == "cl" else 1)
    arrays = [
        rng.standard_normal((batch, length, count, depth), np.float32).astype(dtype)
        for length, count in ((queries, heads), (keys, shared), (keys, shared))
    ]
    ours = [nn.asarray(x, device=device).transpose(0, 2, 1, 3) for x in arrays]
    theirs = [torch.from_numpy(x).to("cuda" if device == "cl" else "cpu").transpose(1, 2) for x in arrays]

    def peer(tensors=theirs):
        return F.scaled_dot_product_attention(*tensors, is_causal=causal, enable_gqa=heads != shared)

    expected = peer([x[:1].double() for x in theirs]).cpu().numpy()
    check("attention", nn.attention(*ours, causal=causal)[:1], expected)
    contenders = {"nnops": lambda: nn.attention(*ours, causal=causal), "PyTorch": peer}
    if device == "cpu":
        return race(contenders, rounds=5).values()
    times = race(contenders | {"PyTorch": graphed(peer)}, wait, rounds=3, seconds=0.005, pause=False)
    return times["nnops"], times["PyTorch"] / REPLAYS


def report(device):
    for dtype in ["float32", "float16"][: 1 + (device == "cl")]:
        times = {name: _times(case, device, dtype) for name, case in CASES.items()}
        ratios = [theirs / ours for ours, theirs in times.values()]
        rows = [
            [name, *map(microseconds, pair), f"{ratio:.2f}"]
            for (name, pair), ratio in zip(times.items(), ratios, strict=True)
        ]
        mean = ["**geometric mean**", "", "", f"**{statistics.geometric_mean(ratios):.2f}**"]
        yield table([f"attention in {dtype}, µs", "nnops", "PyTorch", "ratio"], [*rows, mean])
