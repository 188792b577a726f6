"""Quantize ResNet-18 to int8, and classify two photos with it on every device.

    python examples/quantize.py

The weights are those of classify.py. Each activation's range is measured by running the float model on other photos.
"""

import hashlib

import numpy as np
import skimage.data
from classify import download, folded, prepared
from PIL import Image

import nnops as nn

CALIBRATION, PHOTOS = ["astronaut", "rocket", "camera", "immunohistochemistry"], ["chelsea", "coffee"]


class Float:
    """The float model's operators. They note the range of each result."""

    def __init__(self):
        self.ranges = {}

    def _seen(self, name, y):
        low, high = self.ranges.get(name, (0.0, 0.0))
        self.ranges[name] = min(low, float(y.min())), max(high, float(y.max()))
        return y

    def input(self, x):
        return self._seen("input", x)

    def conv(self, name, x, w, bias, **options):
        return self._seen(name, nn.conv2d(x, w, bias, **options))

    def add_relu(self, name, a, b):
        return self._seen(name, nn.relu(a + b))

    def linear(self, x, w, bias):
        return nn.linear(x, w, bias)


class Int8:
    """The same operators on int8, each layer made once. They note a digest of every result's bits."""

    def __init__(self, ranges, device):
        self.device, self.layers, self.digest = device, {}, hashlib.sha256()
        self.quants = {
            name: nn.Quantization((high - low) / 255, round(-128 - 255 * low / (high - low)))
            for name, (low, high) in ranges.items()
        }

    def _seen(self, y):
        self.digest.update(np.asarray(y.values).tobytes())
        return y

    def _layer(self, kind, name, w, bias, **options):
        if name not in self.layers:
            scales = np.maximum(abs(w).reshape(len(w), -1).max(1), 1e-12) / 127
            weights = nn.quantize(w, nn.Quantization(scales, axis=0))
            self.layers[name] = kind(
                weights, bias, device=self.device, out_quant=self.quants.get(name), **options
            )
        return self.layers[name]

    def input(self, x):
        return self._seen(nn.quantize(x.to_device(self.device), self.quants["input"]))

    def conv(self, name, x, w, bias, **options):
        return self._seen(self._layer(nn.Conv2d, name, w, bias, **options)(x))

    def add_relu(self, name, a, b):
        """The range starts at zero, so saturating is the ReLU."""
        return self._seen(nn.quantized_add(a, b, out_quant=self.quants[name]))

    def linear(self, x, w, bias):
        return self._layer(nn.Linear, "fc", w, bias)(self._seen(x))


def resnet18(ops, weights, image):
    """The class probabilities."""

    def conv_bn(x, conv, bn, stride=1, activation=None):
        w, bias = folded(weights, conv, bn)
        options = dict(stride=stride, padding=w.shape[-1] // 2, activation=activation, weight_layout="OIHW")
        return ops.conv(conv, x, w, bias, **options)

    x = nn.max_pool2d(conv_bn(ops.input(image), "conv1", "bn1", 2, "relu"), 3, stride=2, padding=1)
    for stage, index in np.ndindex(4, 2):
        name, stride = f"layer{stage + 1}.{index}", 2 if stage and not index else 1
        y = conv_bn(
            conv_bn(x, f"{name}.conv1", f"{name}.bn1", stride, "relu"), f"{name}.conv2", f"{name}.bn2"
        )
        if stride > 1:
            x = conv_bn(x, f"{name}.downsample.0", f"{name}.downsample.1", stride)
        x = ops.add_relu(name, x, y)
    features = nn.avg_pool2d(x, 7).reshape(-1)
    return np.asarray(nn.softmax(ops.linear(features, weights["fc.weight"], weights["fc.bias"])))


def photo(name):
    return nn.asarray(prepared(Image.fromarray(getattr(skimage.data, name)())))


def main():
    try:
        weights, labels = download()
    except Exception as error:  # the hub's client has many kinds of network error
        raise SystemExit(
            f"Could not download the weights ({type(error).__name__}). Is the network down?"
        ) from None

    def show(title, probabilities, note=""):
        best = probabilities.argmax()
        print(f"  {title:12} {probabilities[best]:6.1%}  {best:3}  {labels[str(best)]}{note}")

    observer = Float()
    for name in CALIBRATION:
        resnet18(observer, weights, photo(name))
    models = [Int8(observer.ranges, device) for device in nn.devices()]
    for name in PHOTOS:
        print(name)
        show("float32", resnet18(Float(), weights, photo(name)))
        for model in models:
            probabilities = resnet18(model, weights, photo(name))
            show(f"int8 on {model.device}", probabilities, f"  (bits {model.digest.hexdigest()[:12]})")


if __name__ == "__main__":
    main()
