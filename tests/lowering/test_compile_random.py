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

    def steps(self):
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
        return [*steps, self.update, self.update, self.fresh]

    def build(self):
        steps = self.steps()
        for _ in range(self.rng.integers(4, 16)):
            self.values.append(self.choice(*steps)(self.value()))
        return self.conv(self.values[-1]), self.choice(*self.values)


class NetworkBuilder(Builder):
    """The blocks of real networks. Their inner values are kept too, so that later steps read and overwrite them."""

    def kept(self, x):
        self.values.append(x)
        return x

    def layer(self, x, size=1, filters=None, activation="relu"):
        channels, filters = x.shape[self.channel], filters or self.choice(16, 32)
        w = self.constant(filters, size, size, channels, scale=2 / size / channels**0.5)
        options = dict(padding="same", layout=self.layout, weight_layout="OHWI", activation=activation)
        return self.kept(nn.conv2d(x, w, self.constant(filters), **options))

    def joined(self, parts):
        return self.kept(nn.concat(parts, axis=self.channel))

    def halves(self, x):
        middle = x.shape[self.channel] // 2
        return [x[self.along(self.channel, part)] for part in (slice(middle), slice(middle, None))]

    def dense_block(self, x):
        parts, is_nested = [self.layer(x)], self.choice(False, True)
        for _ in range(3):
            whole = self.joined(parts)
            new = self.layer(nn.relu(self.batch_norm(whole)), filters=16)
            parts = [whole, new] if is_nested else [*parts, new]
            if self.rng.random() < 0.15:
                self.update(self.choice(whole, *parts))
        return self.joined(parts)

    def branches(self, x):
        x = self.layer(x)
        pooled = self.kept(nn.max_pool2d(x, 3, stride=1, padding=1, layout=self.layout))
        parts = [x, pooled, self.layer(x, 3), self.layer(pooled), self.kept(x * 2), self.depthwise(x)]
        return self.joined([self.choice(*parts) for _ in range(3)])

    def split_residual(self, x):
        first, second = self.halves(self.layer(x, filters=32))
        third = self.kept(second + self.layer(self.layer(second), self.choice(1, 3), 16))
        return self.joined([first, second, third, third + self.layer(third, filters=16)])

    def shuffle_unit(self, x):
        kept, changed = self.halves(self.layer(x, filters=32))
        y = self.joined([kept, self.layer(self.depthwise(self.layer(changed)), filters=16)])
        return nn.channel_shuffle(y, 2, layout=self.layout)

    def excite(self, x):
        x = self.layer(x)
        summary = nn.global_avg_pool(x, keepdims=True, layout=self.layout)
        gate = self.choice(summary, summary, x[self.along(self.channel, slice(1))], self.like(x))
        y = self.layer(self.kept(x * gate), filters=x.shape[self.channel], activation=None)
        return self.choice(lambda: y, lambda: y + x, lambda: y + self.like(y))()

    def transition(self, x):
        y = self.layer(self.layer(x), activation=self.choice(None, None, "relu"))
        options = dict(stride=2, padding=1, count_include_pad=self.choice(False, False, True))
        return nn.avg_pool2d(y, 3, layout=self.layout, **options)

    def skip_connection(self, x):
        skip = self.choice(lambda: self.layer(x), lambda: self.halves(self.layer(x, filters=32))[1])()
        low = self.layer(nn.max_pool2d(skip, 3, stride=2, padding=1, layout=self.layout))
        size, method = (skip.shape[self.row], skip.shape[self.column]), self.choice("nearest", "bilinear")
        high = self.kept(nn.resize_image(low, size, method=method, layout=self.layout))
        if self.rng.random() < 0.5:
            high = self.layer(high, activation=self.choice(None, "relu"))
        return self.joined([skip, high])

    def normalized(self, x):
        y = self.layer(x, filters=32)
        return self.choice(
            lambda: nn.group_norm(
                y, self.choice(1, 4), self.constant(32), self.constant(32), layout=self.layout
            ),
            lambda: nn.softmax(y, self.channel),
            lambda: nn.depth_to_space(y, 2, layout=self.layout) if y.size < 8000 else y,
        )()

    def steps(self):
        blocks = [self.dense_block, self.branches, self.split_residual, self.shuffle_unit, self.excite]
        return [*blocks, self.transition, self.skip_connection, self.normalized, self.update, self.view]

    def build(self):
        steps = self.steps()
        for _ in range(self.rng.integers(2, 6)):
            self.values.append(self.choice(*steps)(self.value()))
        return self.layer(self.values[-1]), self.choice(*self.values)


class RearrangingBuilder(NetworkBuilder):
    """Chains of copies between layers."""

    def split(self, x, axis):
        cut = self.rng.integers(1, max(x.shape[axis], 2))
        return x[self.along(axis, slice(cut))], x[self.along(axis, slice(cut, None))]

    def shuffled(self, x):
        groups = self.choice(*(n for n in (1, 2, 3, 4, 8) if x.shape[self.channel] % n == 0))
        return nn.channel_shuffle(x, groups, layout=self.layout)

    def half_new(self, x):
        kept, changed = self.split(x, self.channel) if x.shape[self.channel] > 1 else (x, x)
        return self.shuffled(nn.concat([kept, self.layer(changed)][:: self.choice(1, -1)], axis=self.channel))

    def rolled(self, x):
        axes = self.choice((self.row,), (self.row, self.column), (self.channel,), (0, self.column))
        return nn.roll(x, [int(self.rng.integers(-3, 4)) for _ in axes], axes)

    def refolded(self, x):
        """The pixels in another order, as windows are."""
        y = nn.moveaxis(x, self.channel, 3)
        images, height, width, channels = y.shape
        y = y.reshape(images, width, height, channels).transpose(self.choice((0, 2, 1, 3), (2, 0, 1, 3)))
        return nn.moveaxis(y.reshape(images, height, width, channels, copy=True), 3, self.channel)

    def merged(self, x):
        """Neighbouring pixels side by side."""
        if (height := x.shape[self.row] // 2 * 2) < 4:
            return x
        return nn.concat([x[self.along(self.row, slice(i, height, 2))] for i in (0, 1)], axis=self.channel)

    def stacked(self, x):
        first, second = self.split(x, self.row)
        return nn.concat([second, self.choice(first, first, first * 2)], axis=self.row)

    def rearranged(self, x):
        moves = (
            self.shuffled,
            self.half_new,
            self.half_new,
            self.rolled,
            self.refolded,
            self.merged,
            self.stacked,
        )
        for _ in range(self.rng.integers(1, 5)):
            x = self.choice(*moves, self.view)(x)
            if self.rng.random() < 0.1:
                self.kept(x)
        return x

    def before_layers(self, x):
        x = self.rearranged(self.layer(x, filters=self.choice(16, 32, 48)))
        if self.rng.random() < 0.1:
            self.update(self.choice(*self.values))
        if self.rng.random() < 0.3:
            return self.layer(x, filters=16) + self.layer(self.batch_norm(self.depthwise(x)), filters=16)
        return self.batch_norm(self.layer(x, self.choice(1, 1, 3), activation=None))

    def after_a_layer(self, x):
        x = self.layer(x)
        y = self.layer(x, filters=x.shape[self.channel], activation=None)
        for _ in range(self.rng.integers(1, 4)):
            y = self.choice(self.rolled, self.refolded, self.stacked)(y)
        return x + y

    def steps(self):
        return [self.before_layers, self.before_layers, self.after_a_layer]


@pytest.mark.parametrize("seed", SEEDS)
def test_random_rearrangements(seed):
    check_against_eager(RearrangingBuilder, "cpu", seed)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_graph(device, seed):
    check_against_eager(Builder, device, seed)


@pytest.mark.parametrize("seed", range(3 * SEEDS.start, 3 * SEEDS.stop))
def test_random_network(seed):
    check_against_eager(NetworkBuilder, "cpu", seed)


@pytest.mark.parametrize("seed", SEEDS[1::5])  # each costs OpenCL new programs
def test_random_network_on_opencl(cl, seed):
    check_against_eager(NetworkBuilder, cl, seed)


def check_against_eager(builder, device, seed):
    def function(*inputs):
        return builder(seed, device, inputs).build()

    compiled, rng = nn.compile(function), np.random.default_rng(seed)
    shape = (1 + seed // 2 % 2, 9, 7, 16) if seed % 2 == 0 else (1 + seed // 2 % 2, 16, 9, 7)
    for _ in range(3):  # the first run is not recorded
        arrays = [rng.standard_normal(shape, np.float32) for _ in range(2)]
        ours, theirs = (put(device, *(array.copy() for array in arrays)) for _ in range(2))
        for found, wanted in zip((*compiled(*ours), *ours), (*function(*theirs), *theirs), strict=True):
            assert (found.shape, found.dtype, found.device) == (wanted.shape, wanted.dtype, wanted.device)
            error = np.linalg.norm(np.asarray(found) - np.asarray(wanted))
            assert error <= 2e-5 * max(np.linalg.norm(np.asarray(wanted)), 1)
