"""PyTorch tensors as operands, and code ported from PyTorch."""

import numpy as np
import pytest
from every_operator import each_operator
from helpers import any_values, assert_close, assert_equal, normal, poison, positive, put, run_python
from samples import SAMPLES, each_sample

import nnops as nn

torch = pytest.importorskip("torch")
F = torch.nn.functional

IMAGE = (2, 6, 11, 12)


def tensors(*arrays):
    return [torch.tensor(a) for a in arrays]


@each_sample
def test_tensors_in_tensor_out(sample):
    y = sample(*tensors(*sample.arrays))
    assert type(y) is torch.Tensor
    sample.check(y.numpy())


@pytest.mark.parametrize("name", ["median", "unique", "nanmax", "bincount", "argwhere", "hstack"])
def test_numpys_names_take_tensors(name):
    x = np.array([3, 0, 2, 3])
    assert_equal(getattr(nn, name)(torch.tensor(x)), getattr(np, name)(x))


def test_the_first_argument_decides_the_kind():
    sample = SAMPLES["conv2d"]
    x, w, bias = sample.arrays
    assert type(sample(torch.tensor(x), w, nn.asarray(bias))) is torch.Tensor
    assert type(sample(x, *tensors(w, bias))) is np.ndarray
    assert type(sample(nn.asarray(x), *tensors(w, bias))) is nn.Array


@each_sample
def test_out_is_a_tensor(sample):
    out = torch.tensor(poison(sample.exact.shape, np.float32))
    assert sample(*tensors(*sample.arrays), out=out) is out
    sample.check(out.numpy())


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "float64", "complex64"])
def test_asarray_of_a_strided_tensor(device, dtype):
    a = any_values((4, 6), dtype)
    assert_equal(nn.asarray(torch.tensor(a).T[1::2], device=device), a.T[1::2], dtype)


@each_operator
def test_a_tensor_that_needs_gradients_is_told_so(call):
    assert_equal(call(*tensors(*call.arrays))[0], call(*call.arrays)[0])
    for index, a in enumerate(call.arrays):
        if a.dtype.kind == "f":
            with pytest.raises(nn.DTypeError, match="grad"):
                call(*call.arrays[:index], torch.nn.Parameter(torch.tensor(a)), *call.arrays[index + 1 :])


@pytest.mark.parametrize("order", ["torch ours", "ours torch"])
def test_either_library_may_start_first(cl, order):
    source = """
        import sys
        import numpy as np

        def ours():
            import nnops as nn
            for device in ("cpu", "cl"):
                x, w = (nn.asarray(np.ones(s, "f4"), device=device) for s in ((1, 40, 40, 32), (32, 3, 3, 32)))
                print(*np.unique(np.asarray(nn.conv2d(x, w, precision="strict"))))

        def torch():
            import torch
            threads.add(torch.get_num_threads())
            print(*torch.conv2d(torch.ones(1, 32, 40, 40), torch.ones(32, 32, 3, 3)).round().unique().tolist())

        threads = set()
        for name in sys.argv[1:] * 2:
            globals()[name]()
        assert len(threads) == 1
    """
    assert run_python(source, *order.split()).split() == ["288.0"] * 6


def test_tensors_follow_an_array_on_a_device(cl):
    x, w, _ = SAMPLES["conv2d"].arrays
    y = nn.conv2d(*put(cl, x), torch.tensor(w))
    assert (type(y), y.device) == (nn.Array, nn.Device(cl))
    assert_equal(y, nn.conv2d(*put(cl, x, w)))


def test_a_layer_from_tensors(device):
    x, w, bias = tensors(normal(IMAGE), normal((8, 6, 3, 3)), normal((8,)))
    layer = nn.Conv2d(w, bias, padding=1, layout="NCHW", device=device)
    exact = F.conv2d(x.double(), w.double(), bias.double(), padding=1)
    assert_close(layer(nn.asarray(x, device=device)), exact.numpy(), np.float32)


def test_channels_last_memory_format():
    x, w = (t.to(memory_format=torch.channels_last) for t in tensors(normal(IMAGE), normal((8, 6, 3, 3))))
    assert_close(nn.conv2d(x, w, layout="NCHW").numpy(), F.conv2d(x.double(), w.double()).numpy(), np.float32)


CONVOLUTION = {"stride": (2, 1), "padding": (1, 2), "dilation": (1, 2), "groups": 2}
POOLING = {"stride": 2, "padding": 1, "ceil_mode": True}


@pytest.mark.parametrize(
    ("theirs", "ours", "arrays"),
    [
        pytest.param(
            lambda *a: F.conv2d(*a, **CONVOLUTION),
            lambda *a: nn.conv2d(*a, **CONVOLUTION, layout="NCHW"),
            [normal((8, 3, 3, 2)), normal((8,))],
            id="conv2d",
        ),
        pytest.param(
            lambda *a: F.conv2d(*a, groups=6),
            lambda *a: nn.depthwise_conv2d(*a, layout="NCHW", weight_layout="OIHW"),
            [normal((12, 1, 3, 3))],
            id="depthwise_conv2d",
        ),
        pytest.param(
            lambda x: F.max_pool2d(x, 3, **POOLING),
            lambda x: nn.max_pool2d(x, 3, **POOLING, layout="NCHW"),
            [],
            id="max_pool2d",
        ),
        pytest.param(
            lambda x: F.avg_pool2d(x, 3, **POOLING),
            lambda x: nn.avg_pool2d(x, 3, **POOLING, count_include_pad=True, layout="NCHW"),
            [],
            id="avg_pool2d-counts-padding",
        ),
        pytest.param(
            F.batch_norm,
            lambda *a: nn.batch_norm(*a, layout="NCHW"),
            [normal((6,)), positive((6,)), normal((6,), seed=1), normal((6,), seed=2)],
            id="batch_norm",
        ),
    ],
)
def test_ports(device, theirs, ours, arrays):
    arrays = [normal(IMAGE), *arrays]
    exact = theirs(*(t.double() for t in tensors(*arrays)))
    assert_close(ours(*put(device, *arrays)), exact.numpy(), np.float32)
