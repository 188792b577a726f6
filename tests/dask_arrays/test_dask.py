"""Operators on Dask arrays stay lazy, and give what they give in memory however the arrays are chunked."""

import itertools
import pickle
import textwrap
from functools import partial

import dask
import dask.array as da
import numpy as np
import pytest
import xarray
from helpers import assert_close, assert_equal, normal, positive, put, run_python, small_integers
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import SAMPLES
from strategies import batch_shapes, geometries, layouts, padding_modes

import nnops as nn
from nnops._base.nesting import map_leaves
from nnops._ops import activations


def refuse(*args, **kwargs):
    raise AssertionError("something was computed")


@pytest.fixture(autouse=True, scope="module")
def _nothing_computes_unasked():
    with dask.config.set(scheduler=refuse):
        yield


def computed(y):
    """Each chunk has the shape, dtype, kind and device that the array promises."""
    assert isinstance(y, da.Array)
    chunks = dask.get(dict(y.dask), list(dask.core.flatten(y.__dask_keys__())))
    assert [chunk.shape for chunk in chunks] == list(itertools.product(*y.chunks))
    assert {(type(c), c.dtype, c.device) for c in chunks} == {(type(y._meta), y.dtype, y._meta.device)}
    return y.compute(scheduler="threads")


def chunked(data, x):
    """Up to four uneven chunks along each axis, some of them empty, and a few dozen in all."""
    chunks, room = [None] * x.ndim, 36
    for axis in data.draw(st.permutations(range(x.ndim))):
        cuts = data.draw(st.lists(st.integers(0, x.shape[axis]), max_size=min(3, room - 1)))
        chunks[axis], room = (
            tuple(np.diff([0, *sorted(cuts), x.shape[axis]]).tolist()),
            room // (len(cuts) + 1),
        )
    return da.from_array(x, tuple(chunks))


def images(batch, size, channels, layout):
    return small_integers((*batch, *size, channels) if layout == "NHWC" else (*batch, channels, *size))


def on_device(x, device):
    return x.map_blocks(nn.asarray, device=device)


@settings(max_examples=60)
@given(geometries(), batch_shapes, layouts, padding_modes, st.sampled_from([1, 2, None]), st.data())
def test_convolution(geometry, batch, layout, mode, groups, data):
    x, w = images(batch, geometry.size, 4, layout), small_integers((4, *geometry.kernel, 4 // (groups or 4)))
    options = dict(
        geometry.options, layout=layout, weight_layout="OHWI", padding_mode=mode, algorithm="indirect"
    )
    function, layer = nn.depthwise_conv2d, nn.DepthwiseConv2d
    if groups:
        function, layer, options["groups"] = nn.conv2d, nn.Conv2d, groups
    weights = w, small_integers((4,))
    exact, x = function(x, *weights, **options), chunked(data, x)
    if data.draw(st.booleans()):
        y = layer(*weights, **options)(x)
    else:
        y = function(x, *(chunked(data, a) if data.draw(st.booleans()) else a for a in weights), **options)
    assert_equal(computed(y), exact, np.float32)


@settings(max_examples=30)
@given(st.integers(1, 3), st.booleans(), layouts, padding_modes, st.data())
def test_convolution_of_any_rank(rank, is_plain, layout, mode, data):
    def per_axis(low, high):
        return data.draw(st.tuples(*[st.integers(low, high)] * rank))

    size, kernel = per_axis(5, 8), per_axis(1, 3)
    x, w = small_integers(size), small_integers(kernel)
    if not is_plain:
        x, w = images((2,), size, 4, layout), images((4,), kernel, 4, layout)
    padding = tuple(zip(per_axis(0, 9), per_axis(0, 9), strict=True))
    options = dict(stride=per_axis(1, 3), dilation=per_axis(1, 2), padding=padding, padding_mode=mode)
    convolve = partial(getattr(nn, f"conv{rank}d"), w=w, layout=layout, algorithm="indirect", **options)
    assert_equal(computed(convolve(chunked(data, x))), convolve(x), np.float32)


POOLS = [nn.max_pool2d, nn.avg_pool2d, partial(nn.avg_pool2d, count_include_pad=True), nn.l2_pool2d]


@settings(max_examples=80)
@given(geometries(overhang=0), batch_shapes, layouts, st.sampled_from(POOLS), st.booleans(), st.data())
def test_pooling(geometry, batch, layout, function, ceil_mode, data):
    x = images(batch, geometry.size, 4, layout)
    pool = partial(function, window=geometry.kernel, layout=layout, ceil_mode=ceil_mode, **geometry.options)
    status = nn.validate(pool, x)
    if status:
        assert_equal(computed(pool(chunked(data, x))), pool(x), np.float32)
        return
    with pytest.raises(nn.ShapeError) as caught:
        pool(chunked(data, x))
    assert str(caught.value) == status.reason


@settings(max_examples=50)
@given(st.integers(1, 3), layouts, st.sampled_from(["max", "avg", "l2"]), st.data())
def test_adaptive_and_global_pooling(rank, layout, kind, data):
    size, out = (data.draw(st.tuples(*[st.integers(1, 11)] * rank)) for _ in range(2))
    x, options = images((2,), size, 4, layout), dict(average=data.draw(st.booleans())) if kind == "l2" else {}
    for pool in (
        partial(getattr(nn, f"adaptive_{kind}_pool{rank}d"), size=out),
        partial(getattr(nn, f"global_{kind}_pool"), keepdims=data.draw(st.booleans())),
    ):
        y = pool(chunked(data, x), layout=layout, **options)
        assert_close(computed(y), pool(x, layout=layout, **options), np.float32)


IMAGES, INDICES = normal((4, 6, 8, 5)), np.array([[1], [3]])
CALLS = {name: (sample, sample.arrays) for name, sample in SAMPLES.items()} | {
    "conv_transpose2d": (partial(nn.conv_transpose2d, stride=2), (IMAGES, normal((5, 2, 2, 5)))),
    "ConvTranspose2d": (nn.ConvTranspose2d(normal((5, 2, 2, 5)), stride=2), (IMAGES,)),
    "Linear": (nn.Linear(normal((20, 20))), (normal((6, 20)),)),
    "max_pool1d": (partial(nn.max_pool1d, window=np.array([3]), stride=2, padding=(1, 2)), (IMAGES,)),
    "avg_pool3d": (partial(nn.avg_pool3d, window=3, stride=1), (IMAGES,)),
    "depth_to_space": (partial(nn.depth_to_space, block=(5, 1)), (IMAGES,)),
    "pad": (partial(nn.pad, pad_width={1: 2}, mode="wrap"), (IMAGES,)),
    "broadcast prelu": (nn.prelu, (IMAGES, normal((6, 1, 1)))),
    "compiled": (nn.compile(lambda x, alpha: (nn.prelu(x, alpha), x + 1)), (IMAGES, normal((5,)))),
    "top_k": (partial(nn.top_k, k=2, axis=2), (IMAGES,)),
    "gather_nd": (nn.gather_nd, (IMAGES, INDICES[0])),
    "scatter_nd": (nn.scatter_nd, (IMAGES, INDICES, IMAGES[::2])),
    "lstm": (nn.lstm, (normal((3, 2, 4)), normal((16, 4)), normal((16, 4), seed=1))),
    "relu of a scalar": (nn.relu, (np.array(2, np.float32),)),
    "relu of nothing": (nn.relu, (normal((0, 3)),)),
}
TAKEN_WHOLE = {
    "compiled",
    "space_to_batch_nd",
    "batch_to_space_nd",
    "reshape_depthwise_weights",
    "gather_nd",
    "scatter_nd",
    "lstm",
}


@pytest.mark.parametrize("name", CALLS)
def test_operator(name):
    function, arrays = CALLS[name]
    lazy, exact = [], []
    map_leaves(lazy.append, function(*(da.from_array(x, 3) for x in arrays)))
    map_leaves(exact.append, function(*arrays))
    for y, expected in zip(lazy, exact, strict=True):
        assert_close(computed(y), expected, expected.dtype)
        assert y.size <= 1 or (set(y.numblocks) == {1}) == (name in TAKEN_WHOLE)


def test_every_activation_keeps_the_chunks():
    x = da.from_array(IMAGES, 3)
    names = set(nn.__all__) & set(vars(activations))
    assert len(names) > 10
    for name in names - {"Activation", "prelu"}:
        assert getattr(nn, name)(x).chunks == x.chunks


def test_the_size_of_a_suppression_is_unknown():
    boxes = da.from_array(np.array([[0, 0, 10, 10], [1, 1, 11, 11], [20, 20, 30, 30]], np.float32), 2)
    kept = nn.non_max_suppression(boxes, np.array([0.8, 0.9, 0.1], np.float32))
    assert np.isnan(kept.size)
    assert_equal(kept.compute(scheduler="sync"), [1, 2])
    with pytest.raises(nn.ShapeError, match="3 boxes"):
        nn.non_max_suppression(boxes, [0.8])
    with pytest.raises(ValueError, match=r"relu: .*compute_chunk_sizes"):
        nn.relu(kept)


def test_chunks_stay_on_their_device(device):
    (w,), x = put(device, normal((5, 3, 3, 5))), on_device(da.from_array(IMAGES, (4, 4, 5, 3)), device)
    for function in (
        partial(nn.conv2d, w=w, padding=1, padding_mode="reflect"),
        nn.Conv2d(w, padding=1),
        partial(nn.max_pool2d, window=3, padding=1),
        nn.global_avg_pool,
    ):
        y = computed(function(x))
        assert (type(y), y.device) == (nn.Array, nn.Device(device))
        assert_close(y, np.asarray(function(*put(device, IMAGES))), np.float32)


def test_operands_on_two_devices_are_refused_at_once(cl):
    with pytest.raises(ValueError, match=r"conv2d: .*two devices"):
        nn.conv2d(on_device(da.from_array(IMAGES, 3), cl), nn.asarray(normal((5, 3, 3, 5))))


@pytest.mark.parametrize(
    "function",
    [
        partial(nn.conv2d, w=normal((2, 3, 3, 6))),
        partial(nn.conv2d, w=normal((2, 9, 3, 5))),
        partial(nn.conv2d, w=normal((2, 3, 3, 5)), stride=0),
        partial(nn.conv2d, w=nn.QuantizedArray([[1]], nn.Quantization(1))),
        nn.DepthwiseConv2d(normal((3, 3, 4))),
        partial(nn.max_pool2d, window=2, padding=2),
        partial(nn.adaptive_avg_pool2d, size=0),
        partial(nn.softmax, axis=4),
    ],
)
def test_errors_are_those_of_the_call_in_memory(function):
    errors = []
    for x in (IMAGES, da.from_array(IMAGES, 3)):
        with pytest.raises((ValueError, TypeError)) as caught:
            function(x)
        errors.append((caught.type, str(caught.value)))
    assert errors[0] == errors[1]


def test_only_a_block_has_to_fit_the_limit_on_sizes():
    image = da.ones((60_000, 60_000, 3), dtype=np.float32, chunks=(20_000, 20_000, 3))
    w = normal((1, 3, 3, 3))
    assert nn.conv2d(image, w, padding="same").chunks == (*image.chunks[:2], (1,))
    assert nn.global_max_pool(image[None]).shape == (1, 3)
    with pytest.raises(nn.ShapeError, match="3 channels"):
        nn.conv2d(image, w[..., :2])
    with pytest.raises(nn.ShapeError, match=r"2\*\*31"):
        nn.conv2d(image.rechunk(-1), w)

    signal = da.concatenate([da.zeros(2**32, dtype=np.float32, chunks=2**28), positive((8,))])
    y = nn.conv1d(signal, np.ones(2, np.float32), stride=2, padding=(2, 3), padding_mode="edge")
    assert y.shape == (2**31 + 6,)
    assert_equal(y.blocks[-1][-1].compute(scheduler="sync"), 2 * positive((8,))[-1])


def test_joining_channels_keeps_the_chunks_small():
    x = da.ones((64, 4096, 4096), dtype=np.float32, chunks=(1, 4096, 4096))
    y = nn.depthwise_conv2d(x, normal((3, 3, 64)), layout="NCHW", padding="same")
    assert y.blocks[0, 0, 0].nbytes <= 2**27


GRAPH = """
    import dask.array as da, numpy as np, nnops as nn
    x, w = da.ones((9, 9, 2), chunks=4), np.arange(36.0).reshape(2, 3, 3, 2)
    y = nn.global_avg_pool(nn.max_pool2d(nn.Conv2d(w, activation="relu")(nn.conv2d(x, nn.asarray(w))), 2)[None])
    print(sorted(map(str, y.dask)))
"""


def test_names_follow_from_the_call_alone(capsys):
    exec(textwrap.dedent(GRAPH), {})
    assert capsys.readouterr().out == run_python(GRAPH, PYTHONHASHSEED="1")
    x, w = da.from_array(IMAGES, 3), normal((5, 3, 3, 5))
    calls = [partial(nn.conv2d, w=w), partial(nn.conv2d, w=-w), partial(nn.conv2d, w=w, activation="relu")]
    calls += [nn.Conv2d(w), nn.Conv2d(-w), nn.Conv2d(w, activation="relu")]
    assert len({call(a).name for call in calls for a in (x, -x, x, x.rechunk(4))}) == 3 * len(calls)


def test_the_graph_holds_the_weights_once_and_as_they_were():
    x, w = da.ones((12, 12, 64), dtype=np.float32, chunks=(3, 3, 64)), np.ones((64, 3, 3, 64), np.float32)
    results = nn.conv2d(x, w, algorithm="indirect"), nn.Conv2d(w, algorithm="indirect")(x)
    w[...] = 0
    for y in results:
        assert y.npartitions == 16
        assert sum(len(pickle.dumps(task)) > w.nbytes for task in y.dask.values()) == 1
        assert_equal(computed(y), np.full((10, 10, 64), 576))


def test_a_compiled_function_that_updates_its_arguments_changes_no_chunk(device):
    @nn.compile
    def advance(x, step):
        step += 1
        x += step
        return x

    x = on_device(da.zeros(4, dtype=np.float32), device).persist(scheduler="sync")
    y = advance(x, *put(device, np.zeros(4, np.float32)))
    assert_equal([computed(y), computed(y), computed(x)], [[1] * 4, [1] * 4, [0] * 4])


def test_a_chunk_of_the_result_reads_only_its_neighbours():
    read = set()

    def source(block_id):
        read.add(block_id)
        return np.ones((4, 4), np.float32)

    x = da.map_blocks(source, chunks=((4,) * 5,) * 2, meta=np.empty((0, 0), np.float32))
    nn.conv2d(x, np.ones((3, 1), np.float32), padding="same", algorithm="indirect").blocks[2, 3].compute(
        scheduler="sync"
    )
    assert read == {(1, 3), (2, 3), (3, 3)}


def test_asking_and_xarray_compute_nothing():
    x = da.from_array(IMAGES, 3)
    assert nn.infer(nn.max_pool2d, x, 2) == nn.ArraySpec((4, 3, 4, 5))
    assert_equal(computed(nn.relu(xarray.DataArray(x))), nn.relu(IMAGES))
    with pytest.raises(nn.DTypeError, match="relu: out can't be a Dask array"):
        nn.relu(x, out=x)


def test_an_answer_that_is_not_a_dask_array_is_computed():
    x, out, quant = da.from_array(IMAGES, 3), np.empty_like(IMAGES), nn.Quantization(0.1)
    with dask.config.set(scheduler="sync"):
        assert_equal(nn.relu(x, out=out), nn.relu(IMAGES))
        assert_equal(nn.quantize(x, quant).values, nn.quantize(IMAGES, quant).values)
        assert type(nn.prelu(IMAGES, x[0, 0, 0])) is np.ndarray


PLANNED = """
    import sys
    sys.path[:0] = "tests/support", "tests/dask_arrays"
    import dask.array as da, nnops as nn, test_dask as tests

    assert hasattr(da.ones(4), "expr")
    assert (nn.relu(da.arange(-2, 2, chunks=3) * 2) + 1)[1:].sum().compute() == 5
    for name in tests.CALLS:
        tests.test_operator(name)
    tests.test_the_size_of_a_suppression_is_unknown()
    tests.test_chunks_stay_on_their_device("cpu")
    tests.test_an_answer_that_is_not_a_dask_array_is_computed()
"""


def test_operators_with_query_planning():
    """Dask reads the setting when it is imported, and then has another class of array."""
    run_python(PLANNED, DASK_ARRAY__QUERY_PLANNING="True")
