"""Operators and pickled callables on a real cluster of two worker processes, on this machine."""

import os

import dask
import dask.array as da
import distributed
import numpy as np
import pytest
import reference
from helpers import assert_close, normal
from onnx import TensorProto, helper, numpy_helper

import nnops as nn

IMAGES, W, BIAS = normal((4, 26, 28, 5)), normal((5, 3, 3, 5)), normal((5,))
PADDING = ((1, 1), (1, 1))
EXACT = reference.conv2d(IMAGES, W, BIAS, padding=PADDING)


@pytest.fixture(scope="module")
def client():
    options = dict(host="127.0.0.1", dashboard_address=None, scheduler_kwargs=dict(dashboard=False))
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=2, memory_limit=0, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        assert len({os.getpid(), *client.run(os.getpid).values()}) == 3
        yield client


def dealt_out(client, x, device=None):
    """`x` in three strips that alternate between the workers, so that every halo has to travel."""
    workers, strips = list(client.nthreads()), []
    for index, rows in enumerate(np.split(x, [9, 10], axis=1)):
        strip = da.from_array(rows, (3, -1, 15, -1))
        strip = strip if device is None else strip.map_blocks(nn.asarray, device=device)
        strips.append(client.persist(strip, workers=[workers[index % 2]]))
    distributed.wait(strips)
    assert all(client.has_what().values())
    return da.concatenate(strips, axis=1)


def test_halos_cross_between_workers(client):
    y = nn.conv2d(dealt_out(client, IMAGES), da.from_array(W, 2), BIAS, padding=1)
    pooled = nn.max_pool2d(y, 3, stride=2, padding=1)
    y, pooled, means = da.compute(y, pooled, nn.global_avg_pool(y))
    assert_close(y, EXACT, np.float32)
    assert_close(pooled, reference.max_pool2d(EXACT, (3, 3), stride=(2, 2), padding=PADDING), np.float32)
    assert_close(means, EXACT.mean((1, 2)), np.float32)


def test_chunks_on_the_workers_own_devices(client, device):
    y = nn.Conv2d(W, BIAS, padding=1, device=device)(dealt_out(client, IMAGES, device))
    chunks = distributed.futures_of(client.persist(y))
    places = client.gather(client.map(lambda chunk: (type(chunk), str(chunk.device)), chunks))
    assert set(places) == {(nn.Array, str(nn.Device(device)))}
    assert sum(client.nbytes([chunk.key for chunk in chunks], summary=False).values()) >= y.nbytes
    assert_close(y.compute(), EXACT, np.float32)


def test_from_zarr_to_zarr(client, tmp_path):
    source, target = tmp_path / "x.zarr", tmp_path / "y.zarr"
    da.from_array(IMAGES, (4, 10, 10, 5)).to_zarr(source)
    nn.conv2d(da.from_zarr(source), W, BIAS, padding="same").to_zarr(target)
    assert da.from_zarr(target).chunks == da.from_zarr(source).chunks
    assert_close(da.from_zarr(target).compute(), EXACT, np.float32)


def test_a_layer_in_map_blocks_and_in_tasks(client):
    layer = nn.Conv2d(W, BIAS, padding=1)
    assert_close(
        da.from_array(IMAGES, (1, -1, -1, -1)).map_blocks(layer, dtype=np.float32).compute(),
        EXACT,
        np.float32,
    )
    assert_close(np.stack(client.gather(client.map(layer, list(IMAGES)))), EXACT, np.float32)


def save_model(path):
    """The same convolution, with channels first."""
    weights = [numpy_helper.from_array(W.transpose(0, 3, 1, 2), "w"), numpy_helper.from_array(BIAS, "b")]
    x, y = ([helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n", 5, 26, 28])] for name in "xy")
    node = helper.make_node("Conv", ["x", "w", "b"], ["y"], pads=[1] * 4)
    path.write_bytes(helper.make_model(helper.make_graph([node], "one", x, y, weights)).SerializeToString())
    return path


def test_a_compiled_function_in_map_blocks_and_in_tasks(client):
    function = nn.compile(lambda x: nn.conv2d(x, W, BIAS, padding=1))
    y = da.from_array(IMAGES, (1, -1, -1, -1)).map_blocks(function, dtype=np.float32)
    assert_close(y.compute(), EXACT, np.float32)
    assert_close(client.submit(function, IMAGES).result(), EXACT, np.float32)


def test_a_model_in_map_blocks_and_on_a_whole_dask_array(client, tmp_path):
    model = nn.load_model(save_model(tmp_path / "one.onnx"))
    x = da.from_array(IMAGES.transpose(0, 3, 1, 2), (2, -1, -1, -1))
    with dask.config.set(scheduler=lambda *args, **kwargs: pytest.fail("something was computed")):
        results = x.map_blocks(model, dtype=np.float32), model(x)
    for y in da.compute(*results):
        assert_close(y, EXACT.transpose(0, 3, 1, 2), np.float32)
