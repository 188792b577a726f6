"""Seeded random convolutions of any rank, forward and transposed, as users write them and as references take them."""

from functools import partial
from typing import NamedTuple

import numpy as np
import reference
import reference_convolutions
from helpers import poisoned
from internals import checked_memory

import nnops as nn
from nnops._ops.introspection import trace
from nnops._runtime.choice import candidates

NAMES = ["conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"]


class Case(NamedTuple):
    name: str
    x_shape: tuple  # channels last
    w_shape: tuple  # outputs first, inputs last
    options: dict
    reference: partial

    @property
    def function(self):
        return getattr(nn, self.name)

    @property
    def layer(self):
        return getattr(nn, self.name.replace("_t", "T").replace("c", "C", 1))

    @property
    def w_axis(self):
        """Where `weights` puts the output channels."""
        return int(self.options["layout"] == "NCHW" and "transpose" in self.name)

    def images(self, x):
        return x if self.options["layout"] == "NHWC" else np.moveaxis(x, -1, 1 - len(self.w_shape)).copy()

    def weights(self, w):
        """In the default layout."""
        if self.options["layout"] == "NHWC":
            return w
        w, groups = np.moveaxis(w, -1, 1), self.options["groups"]
        if self.w_axis:
            w = w.reshape(groups, -1, *w.shape[1:]).swapaxes(1, 2).reshape(-1, len(w) // groups, *w.shape[2:])
        return w.copy()


def _cut(name, total):
    """The (before, after) of a transposed convolution's named padding."""
    before = {"same": total // 2, "same_lower": -(-total // 2), "causal": 0}[name] if total > 0 else 0
    return before, total - before


def random_case(name, seed):
    rng = np.random.default_rng([seed, NAMES.index(name)])
    axes = int(name[-2])
    is_transposed = "transpose" in name

    def draw(low, high):
        return tuple(int(rng.integers(low, top, endpoint=True)) for top in np.broadcast_to(high, axes))

    kernel, stride, dilation = draw(1, 7 - axes), draw(1, 5 - axes // 2), draw(1, rng.choice([1, 3]))
    spans = np.array([reference.span(k, d) for k, d in zip(kernel, dilation, strict=True)])
    sizes, extra = draw(1, (40, 12, 6)[axes - 1]), draw(0, np.maximum(stride, dilation) - 1)
    written = str(rng.choice(["same", "same_lower", "causal", "sides", "sides", "sides"]))
    if written != "sides" and is_transposed:
        padding = [_cut(written, int(total)) for total in spans + extra - stride]
    elif written != "sides":
        padding = [
            reference.named_padding(written, *axis)
            for axis in zip(sizes, kernel, stride, dilation, strict=True)
        ]
    else:
        written = padding = list(zip(draw(0, spans + 1), draw(0, spans + 1), strict=True))
        room = spans - np.sum(padding, 1)
        sizes = tuple(np.maximum(sizes, 2 - room // stride if is_transposed else room).tolist())

    widths = [(1, 1, 1), (1, 3, 20), (1, 18, 3), (2, 5, 9), (11, 1, 1), (3, 1, 2)]
    groups, channels, filters = widths[seed % len(widths)]
    shared = dict(stride=stride, dilation=dilation, groups=groups)
    if is_transposed:
        shared["output_padding"] = extra
    else:
        shared["padding_mode"] = str(rng.choice(["zeros"] * 6 + ["reflect", "symmetric", "edge", "wrap"]))
    exact = reference_convolutions.conv_transpose if is_transposed else reference_convolutions.conv
    return Case(
        name,
        (*[(), (1,), (2,), (2, 2)][rng.integers(4)], *sizes, groups * channels),
        (groups * filters, *kernel, channels),
        dict(shared, padding=written, layout=str(rng.choice(["NHWC", "NCHW"]))),
        partial(exact, padding=padding, **shared),
    )


def with_each_algorithm(function, *operands, **options):
    """Yield the values of the result by each algorithm. OpenCL's many tiles are slow to compile, so it takes one."""
    (record,) = trace(function, operands, options)[1]
    problem, choices = record.step.problem, candidates(record.device, record.step.problem)
    if record.device.name != "cpu":
        choices = dict(reversed(choices)).items()
    for algorithm, config in choices:
        out = poisoned(problem.result.shape, problem.result.dtype, record.device)
        with checked_memory():
            algorithm.plan(problem, config).run(out._tensor, *record.inputs)
        yield out
