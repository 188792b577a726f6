"""Classify a photo with ResNet-18, on every device.

    python examples/classify.py [PHOTO]

The weights (47 MB) come from Hugging Face on the first run. The default photo is scikit-image's cat.
"""

import argparse
import json
import statistics
import time
from pathlib import Path

import numpy as np
import skimage.data
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from safetensors.numpy import load_file

import nnops as nn

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def folded(weights, conv, bn):
    """The weights and bias of a convolution, with the batch norm after it folded in."""
    gain = weights[f"{bn}.weight"] / np.sqrt(weights[f"{bn}.running_var"] + 1e-5)
    bias = weights[f"{bn}.bias"] - weights[f"{bn}.running_mean"] * gain
    return weights[f"{conv}.weight"] * gain[:, None, None, None], bias


def resnet18(weights, device):
    """Return a function from NHWC images to class probabilities."""

    def conv_bn(conv, bn, stride=1, activation=None):
        w, bias = folded(weights, conv, bn)
        options = dict(stride=stride, padding=w.shape[-1] // 2, activation=activation, weight_layout="OIHW")
        return nn.Conv2d(w, bias, device=device, **options)

    def block(name, stride):
        first = conv_bn(f"{name}.conv1", f"{name}.bn1", stride, "relu")
        second = conv_bn(f"{name}.conv2", f"{name}.bn2")
        shortcut = conv_bn(f"{name}.downsample.0", f"{name}.downsample.1", stride) if stride > 1 else None
        return lambda x: nn.relu(second(first(x)) + (shortcut(x) if shortcut else x))

    stem = conv_bn("conv1", "bn1", stride=2, activation="relu")
    blocks = [
        block(f"layer{stage}.{i}", 2 if stage > 1 and i == 0 else 1) for stage in (1, 2, 3, 4) for i in (0, 1)
    ]
    head = nn.Linear(weights["fc.weight"], weights["fc.bias"], device=device)

    def forward(x):
        x = nn.max_pool2d(stem(x), 3, stride=2, padding=1)
        for residual in blocks:
            x = residual(x)
        return nn.softmax(head(x.mean(axis=(1, 2))))

    return forward


def load_photo(path):
    return prepared(
        ImageOps.exif_transpose(Image.open(path)) if path else Image.fromarray(skimage.data.chelsea())
    )


def prepared(photo):
    """The middle of the photo as a normalised batch of one 224x224 image, as the weights were trained."""
    if photo.mode.startswith("I"):  # 16-bit grey, which converting would clip
        photo = Image.fromarray((np.asarray(photo) >> 8).astype(np.uint8))
    square = ImageOps.fit(photo.convert("RGB"), (236, 236), Image.Resampling.BICUBIC).crop((6, 6, 230, 230))
    return ((np.asarray(square, np.float32) / 255 - MEAN) / STD)[None]


def download():
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    config = json.loads(
        Path(hf_hub_download("microsoft/resnet-50", "config.json")).read_text(encoding="utf-8")
    )
    return weights, config["id2label"]


def timed(function, x):
    """The result, and a line on how long it took."""
    seconds = []
    for _ in range(6):
        start = time.perf_counter()
        result = np.asarray(function(x))
        seconds.append(time.perf_counter() - start)
    took = f"{statistics.median(seconds[1:]) * 1e3:.1f} ms (first call, with set-up: {seconds[0]:.1f} s)"
    return result, f"{x.device} ({x.device.description}): {took}"


def main():
    parser = argparse.ArgumentParser(description="Classify a photo with ResNet-18, on every device.")
    parser.add_argument("photo", nargs="?", help="an image file; by default, a cat")
    try:
        image = load_photo(parser.parse_args().photo)
    except OSError as error:
        parser.error(f"can't read the photo: {error}")
    try:
        nn.Device("cl")
    except nn.DeviceError as error:
        print(f"Running on the CPU only: {error}")

    try:
        weights, labels = download()
    except Exception as error:  # the hub's client has many kinds of network error
        print(f"Could not download the weights ({type(error).__name__}). Is the network down?")
        print("Finding the photo's edges instead.")
        sobel = np.dstack([np.float32([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]])] * 3)
        for device in nn.devices():
            layer = nn.DepthwiseConv2d(sobel, padding="same", activation="abs", device=device)
            edges, summary = timed(layer, nn.asarray(image, device=device))
            print(f"{summary}\n  mean edge strength {edges.mean():.4f}")
        return

    for device in nn.devices():
        (probabilities,), summary = timed(resnet18(weights, device), nn.asarray(image, device=device))
        print(summary)
        for index in np.argsort(-probabilities)[:5]:
            print(f"  {probabilities[index]:6.1%}  {index:3}  {labels[str(index)]}")


if __name__ == "__main__":
    main()
