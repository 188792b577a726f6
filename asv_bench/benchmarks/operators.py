"""The warm time and the peak memory of operators."""

import numpy as np

import nnops as nn

from .layers import BY_NAME, REARRANGEMENTS, available

DEVICES = ("cpu", "cl")


class Convolution:
    params = (list(BY_NAME), DEVICES)
    param_names = ("layer", "device")

    def setup(self, name, device):
        layer = BY_NAME[name]
        self.x, w, bias = (nn.asarray(a, device=available(device)) for a in layer.data(batch=1))
        self.layer = nn.Conv2d(w, bias, activation="relu", **layer.options)
        self.time_layer(name, device)

    def time_layer(self, name, device):
        self.layer(self.x)
        nn.synchronize(device)

    def peakmem_layer(self, name, device):
        self.time_layer(name, device)


class SpaceToBatch:
    params = (list(REARRANGEMENTS), ("NHWC", "NCHW"), DEVICES)
    param_names = ("problem", "layout", "device")

    def setup(self, name, layout, device):
        side, channels, block, margins = REARRANGEMENTS[name]
        shape = (1, side, side, channels) if layout == "NHWC" else (1, channels, side, side)
        self.arguments = (block, block), margins
        self.space = nn.asarray(np.random.default_rng(0).random(shape, np.float32), device=available(device))
        self.batch = nn.space_to_batch_nd(self.space, *self.arguments, layout=layout)
        self.time_there_and_back(name, layout, device)

    def time_there_and_back(self, name, layout, device):
        nn.space_to_batch_nd(self.space, *self.arguments, layout=layout, out=self.batch)
        nn.batch_to_space_nd(self.batch, *self.arguments, layout=layout, out=self.space)
        nn.synchronize(device)
