"""What docs/porting.md says. Its rows on SciPy and on convolutions are in test_scipy.py and test_torch.py."""

import re

import numpy as np
import pytest
from helpers import ROOT, assert_close, assert_equal, normal, put, run, seq

import nnops as nn

FIRST = {"layout": "NCHW"}
# Each is given torch.nn.functional or nnops, and a channels-first image.
PORTS = {
    "avg_pool3d": (
        lambda F, x: F.avg_pool3d(x[None], 3, 2, 1, ceil_mode=True)[0],
        lambda x: nn.avg_pool3d(x, 3, stride=2, padding=1, ceil_mode=True, count_include_pad=True, **FIRST),
    ),
    "lp_pool2d": (lambda F, x: F.lp_pool2d(x, 2, 3), lambda x: nn.l2_pool2d(x, 3, **FIRST)),
    "adaptive": (
        lambda F, x: F.adaptive_avg_pool2d(x, (4, 13)),
        lambda x: nn.adaptive_avg_pool2d(x, (4, 13), **FIRST),
    ),
    "layer_norm": (lambda F, x: F.layer_norm(x, (9, 10)), lambda x: nn.layer_norm(x, axis=(-2, -1))),
    "group_norm": (lambda F, x: F.group_norm(x, 3), lambda x: nn.group_norm(x, 3, **FIRST)),
    "normalize": (lambda F, x: F.normalize(x), lambda x: nn.l2_normalize(x, 1)),
    "lrn": (
        lambda F, x: F.local_response_norm(x * 50, 4),
        lambda x: nn.local_response_norm(x * 50, 4, **FIRST),
    ),
    "nearest": (
        lambda F, x: F.interpolate(x, (13, 7)),
        lambda x: nn.resize_image(x, (13, 7), method="nearest", coordinates="asymmetric", **FIRST),
    ),
    "nearest-exact": (
        lambda F, x: F.interpolate(x, (13, 7), mode="nearest-exact"),
        lambda x: nn.resize_image(x, (13, 7), method="nearest", **FIRST),
    ),
    "bilinear": (
        lambda F, x: F.interpolate(x, scale_factor=1.7, mode="bilinear"),
        lambda x: nn.resize_image(x, scale=1.7, **FIRST),
    ),
    "bicubic": (
        lambda F, x: F.interpolate(x, (13, 7), mode="bicubic", align_corners=True),
        lambda x: nn.resize_image(x, (13, 7), method="bicubic", coordinates="align_corners", **FIRST),
    ),
    "pad": (
        lambda F, x: F.pad(x, (1, 2, 3, 0), "circular"),
        lambda x: nn.pad(x, {3: (1, 2), 2: (3, 0)}, "wrap"),
    ),
    "pixel_shuffle": (
        lambda F, x: F.pixel_shuffle(x, 2),
        lambda x: nn.depth_to_space(x, 2, mode="CRD", **FIRST),
    ),
    "channel_shuffle": (lambda F, x: F.channel_shuffle(x, 3), lambda x: nn.channel_shuffle(x, 3, **FIRST)),
}


@pytest.mark.parametrize("name", PORTS)
def test_from_pytorch(device, name):
    torch, x, (theirs, ours) = pytest.importorskip("torch"), normal((3, 12, 9, 10)), PORTS[name]
    assert_close(ours(*put(device, x)), theirs(torch.nn.functional, torch.from_numpy(x).double()), np.float32)


def test_pytorchs_lstm(device):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    layer, x = torch.nn.LSTM(5, 6, bidirectional=True).requires_grad_(False), normal((7, 3, 5))
    w, r, *biases = map(np.stack, zip(*layer.all_weights, strict=True))
    y, state = nn.lstm(*put(device, x, w, r, sum(biases)), direction="bidirectional")
    exact, exact_state = layer.double()(torch.from_numpy(x).double())
    for found, expected in zip((y, *state), (exact, *exact_state), strict=True):
        assert_close(found, expected, np.float32)


def test_pytorchs_nearest_is_asymmetric(device):
    options = {"size": (3,), "method": "nearest"}
    assert_equal(run(nn.resize_image, device, seq(5), coordinates="asymmetric", **options), [1, 2, 4])
    assert_equal(run(nn.resize_image, device, seq(5), **options), [1, 3, 5])


def test_nearest_is_exact_at_a_boundary(device):
    assert (
        run(nn.resize_image, device, seq(14), size=(46,), method="nearest", coordinates="asymmetric")[23] == 8
    )


def test_every_name_of_ours_exists():
    page = (ROOT / "docs" / "porting.md").read_text()
    ours = [line.split("|")[-2] for line in page.splitlines() if line.startswith("| ")]
    names = {name for cell in ours for name in re.findall(r"`([a-z]\w+)[`(]", cell)}
    parameters = {"gamma", "beta", "eps", "alpha", "pad_width", "normalized_shape", "if"}
    parameters |= {"causal", "mask", "method", "mode"}
    assert len(names) > 80
    assert names - set(nn.__all__) == parameters
