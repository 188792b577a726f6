"""One good float32 call of each operator, for the tests of what all operators have in common."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import operator_reference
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
    exact = getattr(reference, name, None) or getattr(operator_reference, name)
    return Sample(getattr(nn, name), partial(exact, **options), arrays, options)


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
        _sample("l2_pool2d", _image, window=(3, 3), stride=(1, 1), padding=_padding),
        _sample("layer_norm", _image, normal((5,)), normal((5,), seed=1)),
        _sample("rms_norm", _image, normal((5,))),
        _sample("attention", _image, normal((4, 2, 7, 5)), normal((4, 2, 7, 5), seed=1)),
        _sample("group_norm", _image, groups=1),
        _sample("instance_norm", _image, normal((5,)), normal((5,), seed=1)),
        _sample("l2_normalize", _image),
        _sample("local_response_norm", _image, size=3, alpha=0.5),
        _sample("log_softmax", normal((6, 20))),
        _sample("prelu", _image, normal((5,))),
        _sample("resize_image", _image, size=(12, 4)),
        _sample("space_to_depth", _image, block=2),
        _sample("channel_shuffle", normal((6, 20)), groups=4),
        _sample("softmax", normal((6, 20))),
        Sample(nn.relu, partial(reference.activate, name="relu"), (_image,), {}),
    ]
}

each_sample = pytest.mark.parametrize("sample", SAMPLES.values(), ids=list(SAMPLES))
