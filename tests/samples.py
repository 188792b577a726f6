"""One good float32 call of each operator, for the tests of what all operators have in common."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest
import reference
from helpers import assert_close, normal, positive

import nnops as nn


class Sample(NamedTuple):
    function: Callable
    reference: Callable
    arrays: tuple
    options: dict

    def __call__(self, *arrays, **options):
        return self.function(*arrays, **self.options | options)

    @property
    def name(self):
        return self.function.__name__

    @property
    def exact(self):
        return self.reference(*self.arrays)

    def check(self, result):
        assert_close(result, self.exact, np.float32)


def _sample(name, *arrays, **options):
    return Sample(getattr(nn, name), partial(getattr(reference, name), **options), arrays, options)


_image = normal((4, 6, 8, 5))
_padding = ((1, 1), (1, 1))

# Every result has as many elements as the first operand, so that `out=` can overlap it entirely.
SAMPLES = {
    sample.name: sample
    for sample in [
        _sample("conv2d", _image, normal((5, 3, 3, 5)), normal((5,)), padding=_padding),
        _sample("depthwise_conv2d", _image, normal((1, 3, 3, 5)), normal((5,)), padding=_padding),
        _sample("linear", normal((6, 20)), normal((20, 20)), normal((20,))),
        _sample("max_pool2d", _image, window=(3, 3), stride=(1, 1), padding=_padding),
        _sample("avg_pool2d", _image, window=(3, 3), stride=(1, 1), padding=_padding),
        _sample("space_to_batch_nd", _image, block_shape=(2, 2)),
        _sample("batch_to_space_nd", _image, block_shape=(2, 2)),
        _sample("reshape_depthwise_weights", normal((3, 3, 8)), c0=4),
        _sample(
            "batch_norm", _image, normal((5,)), positive((5,)), normal((5,), seed=1), normal((5,), seed=2)
        ),
        _sample("softmax", normal((6, 20))),
        Sample(nn.relu, partial(reference.activate, name="relu"), (_image,), {}),
    ]
}

each_sample = pytest.mark.parametrize("sample", SAMPLES.values(), ids=list(SAMPLES))
