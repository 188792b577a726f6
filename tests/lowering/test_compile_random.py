"""Compiled and eager results agree on seeded random graphs, with shared values, views and updates in place."""

import os

import numpy as np
import pytest
from helpers import put

import nnops as nn

SEEDS = range(*map(int, os.environ.get("NNOPS_TEST_SEEDS", "0 24").split()))


class Builder:
    """Makes the same choices each time that it runs with one seed. Its values are images, in one layout."""

    def __init__(self, seed, device, inputs):
        self.rng, self.device, self.values = np.random.default_rng(seed), device, list(inputs)
        self.layout = ("NHWC", "NCHW")[seed % 2]
        self.channel, self.row, self.column = (3, 1, 2) if self.layout == "NHWC" else (1, 2, 3)

    def choice(self, *options):
        return options[self.rng.integers(len(options))]

    def value(self):
        """Mostly the last, so that there are chains to fuse."""
        return self.values[-1] if self.rng.random() < 0.7 else self.choice(*self.values)

    def like(self, x):
        return self.choice(*(y for y in self.values if y.shape == x.shape))

    def constant(self, *shape, scale=1.0, low=-1.0):
        return nn.asarray(np.float32(self.rng.uniform(low, 1, shape) * scale), device=self.device)

    def per_channel(self, x):
        return self.constant(x.shape[self.channel], *[1] * (3 - self.channel))

    def along(self, axis, part):
        return (slice(None),) * axis + (part,)

    def conv(self, x, **options):
        channels, size = x.shape[self.channel], self.choice(1, 3)
        filters = self.choice(channels, channels, 16, 20)
        w = self.constant(filters, size, size, channels, scale=2 / size / channels**0.5)
        options = dict(padding="same", stride=self.choice(1, 1, 1, 2)) | options
        bias = self.choice(None, self.constant(filters))
        return nn.conv2d(x, w, bias, layout=self.layout, weight_layout="OHWI", **options)

    def depthwise(self, x):
        return nn.depthwise_conv2d(
            x, self.constant(3, 3, x.shape[self.channel], scale=0.5), padding=1, layout=self.layout
        )

    def residual(self, x):
        y = self.conv(x, stride=1)
        return y + self.like(y) if any(v.shape == y.shape for v in self.values) else y

    def padded_conv(self, x):
        margins = [(0, 0)] * 4
        for axis in (self.row, self.column, *self.choice((), (), (self.channel,))):
            margins[axis] = self.choice((0, 1), (1, 1), (2, 0))
        self.values.append(nn.pad(x, margins, constant_values=self.choice(0, 0, 0.5)))
        return self.conv(self.values[-1])

    def dilated(self, x):
        paddings = [(2, 2 + x.shape[axis] % 2) for axis in (self.row, self.column)]
        y = self.conv(
            nn.space_to_batch_nd(x, (2, 2), paddings, layout=self.layout), stride=1, padding=self.choice(0, 1)
        )
        crops = [(self.choice(0, 0, 1), x.shape[axis] % 2) for axis in (self.row, self.column)]
        return nn.batch_to_space_nd(y, (2, 2), crops if min(x.shape[1:]) > 2 else None, layout=self.layout)

    def batch_norm(self, x):
        n = x.shape[self.channel]
        return nn.batch_norm(
            x, self.constant(n), self.constant(n, low=0.5), self.constant(n), layout=self.layout
        )

    def activation(self, x):
        return (
            nn.relu(x)
            if self.rng.random() < 0.7
            else nn.prelu(x, self.constant(x.shape[self.channel]), layout=self.layout)
        )

    def arithmetic(self, x):
        return self.choice(lambda: x + self.like(x), lambda: x * self.per_channel(x), lambda: 0.5 - x)()

    def pool(self, x):
        return nn.max_pool2d(x, 3, stride=self.choice(1, 2), padding=1, layout=self.layout)

    def centre(self, x):
        return x - x.mean(axis=(self.row, self.column), keepdims=True)

    def concat(self, x):
        return nn.concat([x, self.like(x)], axis=self.choice(self.channel, self.row)) if x.size < 8000 else x

    def view(self, x):
        axis, order = self.choice(self.channel, self.row, self.column), [0, 1, 2, 3]
        order[self.row], order[self.column] = self.column, self.row
        return self.choice(
            lambda: x[self.along(axis, slice(None, None, -1))],
            lambda: x[self.along(axis, slice(x.shape[axis] // 2, None))],
            lambda: x.transpose(order),
            lambda: x.reshape(-1).reshape(x.transpose(order).shape, copy=True),
        )()

    def copy(self, x):
        return x.transpose(0, 3, 1, 2).copy().transpose(0, 2, 3, 1)

    def update(self, x):
        other, part = self.like(x), self.along(self.choice(self.row, self.channel), slice(None, None, 2))
        kind = self.rng.integers(4)
        if kind == 0:
            x += other
        elif kind == 1:
            x[part] = other[part]
        elif kind == 2:
            x[part] *= 0.5
        else:
            nn.relu(other, out=x)
        return x

    def fresh(self, x):
        y = nn.ones_like(x)
        y[self.along(self.row, 0)] = 2
        y[self.along(self.column, -1)] += x[self.along(self.column, 0)]
        return y

    def build(self):
        steps = [self.conv, self.residual, self.batch_norm, self.activation, self.arithmetic, self.view] * 2
        steps += [
            self.depthwise,
            self.padded_conv,
            self.dilated,
            self.pool,
            self.centre,
            self.concat,
            self.copy,
        ]
        steps += [self.update, self.update, self.fresh]
        for _ in range(self.rng.integers(4, 16)):
            self.values.append(self.choice(*steps)(self.value()))
        return self.conv(self.values[-1]), self.choice(*self.values)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_graph(device, seed):
    def function(*inputs):
        return Builder(seed, device, inputs).build()

    compiled, rng = nn.compile(function), np.random.default_rng(seed)
    shape = (1 + seed // 2 % 2, 9, 7, 16) if seed % 2 == 0 else (1 + seed // 2 % 2, 16, 9, 7)
    for _ in range(3):  # the first run is not recorded
        arrays = [rng.standard_normal(shape, np.float32) for _ in range(2)]
        ours, theirs = (put(device, *(array.copy() for array in arrays)) for _ in range(2))
        for found, wanted in zip((*compiled(*ours), *ours), (*function(*theirs), *theirs), strict=True):
            assert (found.shape, found.dtype, found.device) == (wanted.shape, wanted.dtype, wanted.device)
            error = np.linalg.norm(np.asarray(found) - np.asarray(wanted))
            assert error <= 2e-5 * max(np.linalg.norm(np.asarray(wanted)), 1)
