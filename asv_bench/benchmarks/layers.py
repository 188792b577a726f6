"""The layers that are measured. Each has symmetric padding that keeps the size, a bias and a ReLU."""

from typing import NamedTuple

import numpy as np

import nnops as nn


class Layer(NamedTuple):
    side: int
    channels: int
    filters: int
    kernel: tuple
    stride: int = 1
    dilation: int = 1
    groups: int = 1

    def __str__(self):
        extras = [f"{key} {n}" for key, n in (("stride", self.stride), ("dilation", self.dilation)) if n > 1]
        if self.groups > 1:
            extras.append("depthwise" if self.groups == self.channels else f"{self.groups} groups")
        return ", ".join(
            [f"{self.side}, {self.channels}>{self.filters}", "{}x{}".format(*self.kernel), *extras]
        )

    @property
    def padding(self):
        return tuple(self.dilation * (k // 2) for k in self.kernel)

    @property
    def options(self):
        return dict(stride=self.stride, padding=self.padding, dilation=self.dilation, groups=self.groups)

    def flops(self, batch):
        outputs = batch * ((self.side - 1) // self.stride + 1) ** 2 * self.filters
        return 2 * outputs * self.kernel[0] * self.kernel[1] * self.channels // self.groups

    def data(self, batch, dtype=np.float32):
        """Random NHWC images, OHWI weights and a bias."""
        rng = np.random.default_rng(0)
        image = (batch, self.side, self.side, self.channels)
        shapes = image, (self.filters, *self.kernel, self.channels // self.groups), self.filters
        return [rng.standard_normal(shape, np.float32).astype(dtype) for shape in shapes]


def depthwise(side, channels, kernel, stride=1, dilation=1):
    return Layer(side, channels, channels, (kernel, kernel), stride, dilation, channels)


DENSE = [
    Layer(224, 3, 64, (7, 7), stride=2),
    Layer(56, 64, 64, (3, 3)),
    Layer(28, 128, 128, (3, 3)),
    Layer(14, 256, 256, (3, 3)),
    Layer(7, 512, 512, (3, 3)),
    Layer(56, 128, 128, (3, 3), stride=2),
    Layer(56, 64, 256, (1, 1)),
    Layer(14, 1024, 256, (1, 1)),
    Layer(112, 16, 96, (1, 1)),
    Layer(35, 48, 64, (5, 5)),
    Layer(17, 128, 128, (1, 7)),
    Layer(33, 256, 256, (3, 3), dilation=2),
    Layer(28, 256, 256, (3, 3), groups=32),
]
MORE_DENSE = [  # from ResNet-50, MobileNet and their kin
    Layer(224, 3, 32, (3, 3), stride=2),
    Layer(112, 32, 32, (3, 3)),
    Layer(40, 96, 160, (3, 3)),
    Layer(14, 512, 512, (3, 3), stride=2),
    Layer(56, 128, 128, (3, 3), groups=32),
    Layer(56, 256, 64, (1, 1)),
    Layer(56, 144, 24, (1, 1)),
    Layer(28, 128, 512, (1, 1)),
    Layer(7, 2048, 512, (1, 1)),
]
DEPTHWISE = [
    depthwise(112, 32, 3),
    depthwise(112, 96, 3, stride=2),
    depthwise(56, 144, 3),
    depthwise(14, 576, 3),
    depthwise(28, 240, 5),
    depthwise(56, 96, 7),
]
SMALL_DEPTHWISE = [depthwise(56, 144, 5, stride=2), depthwise(14, 672, 5), depthwise(14, 384, 7)]
DILATED_DEPTHWISE = [  # from DeepLab and its kin
    depthwise(65, 256, 3, dilation=2),
    depthwise(33, 728, 3, dilation=4),
    depthwise(33, 320, 3, dilation=12),
    depthwise(24, 960, 5, dilation=2),
]
FILTERS = [Layer(2048, 1, 1, (5, 5)), depthwise(1024, 3, 9), Layer(512, 1, 8, (3, 3))]
BY_NAME = {str(layer): layer for layer in DENSE + DEPTHWISE + FILTERS}

# side, channels, block, paddings
REARRANGEMENTS = {"128, 64, 2x2": (128, 64, 2, 0), "65, 256, 4x4, padded": (65, 256, 4, ((1, 2), (1, 2)))}


def available(device):
    """`device`, or the exception by which asv skips a benchmark."""
    try:
        return nn.Device(device)
    except nn.DeviceError as error:
        raise NotImplementedError(str(error)) from error
