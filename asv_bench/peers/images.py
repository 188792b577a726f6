"""`nn.ndimage`, beside SciPy and OpenCV on the CPU, and beside CuPy on a GPU."""

import statistics
import time

import numpy as np
from scipy import ndimage

import nnops as nn

from .method import microseconds, race, table

# Each call, and the nearest that OpenCV has for an image. Calls on `x` are made in both dtypes.
FILTERS = {
    "gaussian_filter(x, 1)": "GaussianBlur(x, (9, 9), 1)",
    "gaussian_filter(x, 4)": "GaussianBlur(x, (33, 33), 4)",
    "uniform_filter(x, 5)": "blur(x, (5, 5))",
    "uniform_filter(x, 31)": "blur(x, (31, 31))",
    "correlate(x, weights)": "filter2D(x, -1, weights)",
    "sobel(x, output=signed)": "Sobel(x, depth, 1, 0)",
    "laplace(x, signed)": "Laplacian(x, depth)",
    "minimum_filter(x, 3)": "erode(x, np.ones((3, 3), 'u1'))",
    "maximum_filter(x, 31)": "dilate(x, np.ones((31, 31), 'u1'))",
    "white_tophat(x, footprint=ball)": "morphologyEx(x, cv2.MORPH_TOPHAT, ball.view('u1'))",
    "median_filter(x, 3)": "medianBlur(x, 3)",
    "median_filter(x, 5)": "medianBlur(x, 5)",
    "median_filter(x, wide)": "medianBlur(x, wide)",
    "zoom(x, 1.5, order=1)": "resize(x, None, fx=1.5, fy=1.5)",
    "rotate(x, 30, reshape=False, order=1)": "warpAffine(x, turn, x.shape)",
    "shift(x, 2.5)": None,
}
MASKS = {
    "binary_erosion(mask)": "erode(mask.view('u1'), cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3)))",
    "binary_opening(mask, ball)": "morphologyEx(mask.view('u1'), cv2.MORPH_OPEN, ball.view('u1'))",
    "binary_fill_holes(mask)": None,
    "label(mask)[0]": "connectedComponents(mask.view('u1'), connectivity=4)",
    "distance_transform_edt(mask)": "distanceTransform(mask.view('u1'), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)",
    "find_objects(labels)": None,
    "mean(float32, labels, index)": None,
    "center_of_mass(float32, labels, index)": None,
}
CASES = [(call, dtype) for call in FILTERS for dtype in ("uint8", "float32")] + [
    (call, "bool") for call in MASKS
]
# CuPy takes seconds to compile each kernel. So there the dtypes take turns, and the volume gets the time that is left.
GPU_CASES = [
    *((call, "bool") for call in MASKS),
    *((call, ("float32", "uint8")[number % 2]) for number, call in enumerate(FILTERS)),
]
GPU_SECONDS = 100
CPU_SHAPES, GPU_SHAPES = [(1000, 1000), (100, 100, 100)], [(1000, 1000), (4096, 4096), (200, 256, 256)]
LARGE = (3163, 3163)  # ten times the pixels of the first of those


def scene(shape):
    """Blobs that are some tens of elements across, with noise on them, and the other names that the calls use."""
    rng, ndim = np.random.default_rng(0), len(shape)
    field = nn.ndimage.gaussian_filter(rng.standard_normal(shape, np.float32), 12 / ndim)
    field /= field.std()
    image = (field * 30 + rng.standard_normal(shape, np.float32) * 8 + 128).clip(0, 255)
    labels, count = ndimage.label(mask := field > 0.8)
    radius, weights = (7, rng.random((5, 5))) if ndim == 2 else (2, rng.random((3, 3, 3)))
    ball = ((np.indices([2 * radius + 1] * ndim) - radius) ** 2).sum(0) <= radius**2
    arrays = dict(uint8=image.astype(np.uint8), float32=image, bool=mask, mask=mask, labels=labels)
    small = dict(index=np.arange(1, count + 1), weights=weights / weights.sum(), ball=ball)
    return arrays, small


def bound(call, module, dtype, arrays, small, **more):
    names = dict(arrays, **small, **more, x=arrays[dtype], module=module, np=np)
    names |= dict(
        signed=np.int16 if dtype == "uint8" else np.float32, wide=11 if names["x"].ndim == 2 else (1, 7, 7)
    )
    return eval(f"lambda: module.{call}", names)


def verify(call, result, expected):
    """Integers may differ by one where a peer rounds otherwise."""
    if call.startswith("find_objects"):
        is_right = result == expected
    else:
        result, expected = np.asarray(result), np.asarray(expected)
        is_right = np.allclose(
            result.astype(float),
            expected,
            1e-5,
            1e-3 if result.dtype.kind == "f" else call.startswith(("shift", "zoom", "rotate")),
        )
    if not is_right:
        raise SystemExit(f"{call} is wrong")


def in_opencv(call, dtype, arrays, small):
    import cv2

    theirs = (FILTERS | MASKS)[call]
    if theirs is None or arrays[dtype].ndim != 2 or ("wide" in call and dtype != "uint8"):
        return None
    cv2.setNumThreads(nn.get_num_threads())
    turn = cv2.getRotationMatrix2D(np.array(arrays[dtype].shape) / 2, 30, 1)
    depth = cv2.CV_16S if dtype == "uint8" else cv2.CV_32F
    return bound(theirs, cv2, dtype, arrays, small, cv2=cv2, turn=turn, depth=depth)


def summary(header, rows, columns):
    """`columns` has each row's (ratio, our time) or None, for each heading."""
    cells = [
        [f"{cell[0]:.2f} ({microseconds(cell[1])})" if cell else "" for cell in column]
        for column in columns.values()
    ]
    lines = [[f"`{call}`, {dtype}", *row] for (call, dtype), *row in zip(rows, *cells, strict=True)]
    for label, pick in (("**geometric mean**", statistics.geometric_mean), ("worst", min)):
        lines.append(
            [label, *(f"**{pick([cell[0] for cell in column if cell]):.2f}**" for column in columns.values())]
        )
    return table([header, *columns], lines)


def named(shape):
    return "x".join(map(str, shape))


def best_of(count, call):
    """Seconds for a single call, and its result."""
    times = []
    for _ in range(count):
        start, result = time.perf_counter(), call()
        times.append(time.perf_counter() - start)
    return min(times), result


def on_cpu():
    yield "Each cell has the peer's time over ours, and our time in µs. OpenCV rounds and pads in its own ways."
    columns = {}
    for shape in (*CPU_SHAPES, LARGE):
        data = scene(shape)
        for call, dtype in CASES:
            contenders = dict(
                nnops=bound(call, nn.ndimage, dtype, *data), OpenCV=in_opencv(call, dtype, *data)
            )
            contenders = {name: function for name, function in contenders.items() if function}
            if shape == LARGE:  # SciPy would take minutes
                times = {name: best_of(3, function)[0] for name, function in contenders.items()}
            else:
                times, theirs = race(contenders, rounds=3, seconds=0.01), bound(call, ndimage, dtype, *data)
                seconds, expected = best_of(1, theirs)
                times["SciPy"] = best_of(3, theirs)[0] if seconds < 0.1 else seconds
                verify(call, contenders["nnops"](), expected)
            for peer in ["SciPy"] * (shape != LARGE) + ["OpenCV"] * (len(shape) == 2):
                cell = (times[peer] / times["nnops"], times["nnops"]) if peer in times else None
                columns.setdefault(f"{peer}, {named(shape)}", []).append(cell)
    yield summary("`nn.ndimage`", CASES, columns)


def on_gpu():
    import cupy
    import cupyx.scipy.ndimage

    def wait():
        cupy.cuda.Device().synchronize()
        nn.synchronize()

    yield "Each cell has the time of `cupyx.scipy.ndimage` over ours, and our time in µs. Empty ones ran out of time."
    columns, deadline = {}, time.monotonic() + GPU_SECONDS
    for shape in GPU_SHAPES:
        arrays, small = data = scene(shape)
        on_cl = {name: nn.asarray(array, device="cl") for name, array in arrays.items()}, small
        on_cuda = [{name: cupy.asarray(array) for name, array in group.items()} for group in data]
        column = columns[named(shape)] = [None] * len(GPU_CASES)
        for row, (call, dtype) in enumerate(GPU_CASES):
            if row and len(shape) > 2 and time.monotonic() > deadline:
                break
            ours, theirs = (
                bound(call, nn.ndimage, dtype, *on_cl),
                bound(call, cupyx.scipy.ndimage, dtype, *on_cuda),
            )
            if shape == GPU_SHAPES[0]:
                verify(call, ours(), bound(call, ndimage, dtype, *data)())
            times = race(dict(nnops=ours, CuPy=theirs), wait, rounds=3, seconds=0.005, pause=False)
            column[row] = times["CuPy"] / times["nnops"], times["nnops"]
    yield summary("`nn.ndimage`", GPU_CASES, columns)
