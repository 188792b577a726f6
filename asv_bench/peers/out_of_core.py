"""Filter an image from Zarr to Zarr, on workers that could each hold a tenth of it.

python -m peers.out_of_core [--memory MB] [--folder DIR]. It reads peak memory from /proc, so it needs Linux.
"""

import argparse
import math
import os
import re
import tempfile
import time
from pathlib import Path

import dask.array as da
import distributed
import numpy as np
import scipy.ndimage
import zarr

import nnops as nn

CHUNK, KERNEL, PATCH, WORKERS, BOUND = 1024, 7, 16, 2, 1e-5


def write_noise(path, side):
    """Uncompressed, so that every byte has to be read."""
    image = zarr.create_array(
        path, shape=(side, side), chunks=(CHUNK, CHUNK), dtype="float32", compressors=None
    )
    da.random.default_rng(0).random(image.shape, np.float32, chunks=CHUNK).store(image, lock=False)
    return image


def peak_memory():
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def spilled(dask_worker):
    return int(dask_worker.data.cumulative_metrics["disk-write", "bytes"])


def filtered(x, kernel):
    return nn.conv2d(x, kernel, padding="same", padding_mode="symmetric")


def time_on_cluster(source, target, kernel, memory, folder):
    """The seconds taken, and each worker's peak memory and the bytes that it spilled to disk."""
    options = dict(
        host="127.0.0.1", dashboard_address=None, local_directory=folder, env={"NNOPS_NUM_THREADS": "1"}
    )
    with (
        distributed.LocalCluster(
            n_workers=WORKERS, threads_per_worker=1, memory_limit=memory, **options
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        processes, start = client.run(os.getpid), time.perf_counter()
        filtered(da.from_zarr(source), kernel).store(target, lock=False)
        seconds = time.perf_counter() - start
        if client.run(os.getpid) != processes:
            raise SystemExit("a worker ran out of memory, and was restarted")
        return seconds, list(client.run(peak_memory).values()), sum(client.run(spilled).values())


def worst_error(source, target, kernel):
    """Against SciPy in float64: at the image's corners, where four chunks meet, and at random places."""
    side, rng, errors = source.shape[0], np.random.default_rng(1), []
    corners = [(row, column) for row in (0, side) for column in (0, side)]
    seams, anywhere = CHUNK * rng.integers(0, side // CHUNK, (60, 2)), rng.integers(0, side, (36, 2))
    for centre in (*corners, *seams, *anywhere):
        patch, around = (
            tuple(slice(max(c - n, 0), min(c + n, side)) for c in centre) for n in (PATCH, 2 * PATCH)
        )
        exact = scipy.ndimage.correlate(source[around].astype(np.float64), kernel, mode="reflect")
        exact = exact[
            tuple(slice(p.start - a.start, p.stop - a.start) for p, a in zip(patch, around, strict=True))
        ]
        errors.append(np.linalg.norm(target[patch] - exact) / np.linalg.norm(exact))
    return np.max(errors)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--memory", type=int, default=400, help="a worker's limit, in MB")
    parser.add_argument("--folder", help="with room for twenty times that. By default, the temporary one")
    options = parser.parse_args()
    memory = options.memory * 10**6
    side = CHUNK * math.ceil(math.sqrt(10 * memory / 4) / CHUNK)
    kernel = np.random.default_rng(2).random((KERNEL, KERNEL), np.float32)
    for size in (CHUNK, CHUNK + KERNEL - 1):  # compile now, so that the workers find the kernel in the cache
        filtered(np.zeros((size, size), np.float32), kernel)
    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        source = write_noise(f"{folder}/source.zarr", side)
        layout = dict(shape=source.shape, chunks=source.chunks, dtype=source.dtype, compressors=None)
        target = zarr.create_array(f"{folder}/target.zarr", **layout)
        seconds, peaks, spill = time_on_cluster(source, target, kernel, memory, folder)
        error, nbytes = worst_error(source, target, kernel), source.nbytes
    if not error <= BOUND:
        raise SystemExit(f"the result is wrong: its relative error is {error:.2g}")
    print(
        f"image        {side} x {side} float32, {nbytes / 1e9:.2f} GB, {nbytes / memory:.1f} times the limit"
    )
    print(f"time         {seconds:.1f} s, {nbytes / seconds / 1e6:.0f} MB/s of input")
    print(f"peak memory  {', '.join(f'{peak / 1e6:.0f}' for peak in peaks)} MB, of {options.memory} MB each")
    print(f"spilled      {spill / 1e6:.0f} MB")
    print(f"worst error  {error:.1e}")


if __name__ == "__main__":
    main()
