"""`nn.signal` beside SciPy and OpenCV on the CPU, and beside `cupyx.scipy.signal` on a GPU."""

import importlib.util
import statistics
from functools import partial

import numpy as np
import scipy.signal

import nnops as nn

from .method import check, race, table

# Each call, with `s` for the module. `x` is one long signal, `lines` has 64 channels, and `k(...)` is a kernel.
CALLS = [
    "s.convolve(x, k(31), 'same')",
    "s.convolve(x, k(1001))",
    "s.correlate(image, k(7, 7), 'same')",
    "s.convolve(image, k(63, 63), 'same')",
    "s.convolve(volume, k(5, 5, 5), 'same')",
    "s.convolve(bytes, k(5, 5), 'same')",
    "s.convolve2d(image, k(3, 3), 'same', 'symm')",
    "s.correlate2d(image, k(9, 9), 'same')",
    "s.fftconvolve(image, k(31, 31), 'same')",
    "s.fftconvolve(waves, k(255))",
    "s.oaconvolve(x, k(255))",
    "s.upfirdn(k(64), x, 3, 2)",
    "s.resample_poly(x, 160, 147)",
    "s.resample_poly(lines, 1, 4, axis=1)",
    "s.lfilter(k(33), one, lines)",
    "s.lfilter(b, a, x)",
    "s.sosfilt(sos, x)",
    "s.sosfilt(sos, lines)",
    "s.sosfilt(sos, image, axis=0)",
    "s.sosfiltfilt(sos, lines)",
    "s.stft(x, nperseg=1024)[2]",
    "s.istft(spectra)[1]",
]


def inputs(side):
    """float32 arrays of side**2 elements, and filters."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal(side * side, np.float32)
    b, a = np.float32(scipy.signal.butter(4, 0.3))
    return dict(
        x=x,
        lines=x.reshape(64, -1),
        image=x.reshape(side, side),
        volume=x.reshape(64, side // 8, side // 8),
        bytes=rng.integers(0, 256, (side, side), np.uint8),
        waves=x.view(np.complex64),
        spectra=scipy.signal.stft(x, nperseg=1024)[2],
        filters=dict(b=b, a=a, one=a[:1], sos=np.float32(scipy.signal.butter(8, 0.2, output="sos"))),
    )


def kernel(*shape):
    return np.random.default_rng(shape).random(shape, np.float32)


def namespace(module, arrays, place=np.asarray, place_filter=np.asarray):
    kernels = {}

    def k(*shape):
        return kernels[shape] if shape in kernels else kernels.setdefault(shape, place_filter(kernel(*shape)))

    signals = {name: place(value) for name, value in arrays.items() if name != "filters"}
    return dict(s=module, k=k, **signals, **{name: place_filter(v) for name, v in arrays["filters"].items()})


def with_each_method(call):
    """CuPy chooses a method only for vectors, so it gets the quicker of the two."""
    has_methods = call.startswith(("s.convolve(", "s.correlate("))
    return [f"{call[:-1]}, method={method!r})" for method in ("direct", "fft")] if has_methods else [call]


def compared(title, peer, ours, theirs, download=np.asarray, forms=lambda call: [call], **timing):
    rows, ratios = [], []
    for call in CALLS:
        own = eval(f"lambda: {call}", ours)
        contenders = {form: eval(f"lambda: {form}", theirs) for form in forms(call)}
        check(call, own(), download(contenders[forms(call)[-1]]()), 1e-4)
        times = race({"nnops": own, **contenders}, **timing)
        seconds = times.pop("nnops"), min(times.values())
        ratios.append(seconds[1] / seconds[0])
        rows.append([f"`{call[2:]}`", *(f"{t * 1e3:.3g}" for t in seconds), f"{ratios[-1]:.2f}"])
    rows.append(
        ["geometric mean (worst)", "", "", f"{statistics.geometric_mean(ratios):.2f} ({min(ratios):.2f})"]
    )
    return table([title, "nnops, ms", f"{peer}, ms", "ratio"], rows)


def against_opencv(image):
    import cv2

    cv2.setNumThreads(nn.get_num_threads())
    rows = []
    for side in (3, 7, 15, 63):
        w = kernel(side, side)
        contenders = {
            "nnops": partial(nn.signal.correlate, image, w, "same"),
            "OpenCV": partial(cv2.filter2D, image, -1, w, borderType=cv2.BORDER_CONSTANT),
        }
        check("correlate", contenders["nnops"](), contenders["OpenCV"]())
        times = race(contenders, rounds=3)
        ratio = times["OpenCV"] / times["nnops"]
        rows.append([f"{side}x{side}", *(f"{t * 1e3:.3g}" for t in times.values()), f"{ratio:.2f}"])
    return table(["`correlate` and `filter2D`", "nnops, ms", "OpenCV, ms", "ratio"], rows)


def on_cpu():
    arrays = inputs(1024)
    ours, theirs = (namespace(module, arrays) for module in (nn.signal, scipy.signal))
    yield compared("float32, 1M samples", "SciPy", ours, theirs, rounds=2, seconds=0.02, pause=False)
    if importlib.util.find_spec("cv2"):
        yield against_opencv(arrays["image"])


def on_gpu():
    """Each library gets its filters where it is quickest: ours on the host, as SciPy designs them."""
    import cupy
    import cupyx.scipy.signal

    def wait():
        cupy.cuda.runtime.deviceSynchronize()
        nn.synchronize()

    arrays = inputs(4096)
    ours = namespace(nn.signal, arrays, partial(nn.asarray, device="cl"))
    theirs = namespace(cupyx.scipy.signal, arrays, cupy.asarray, cupy.asarray)
    timing = dict(wait=wait, rounds=2, seconds=0.01, pause=False)
    yield compared("float32, 16M samples", "CuPy", ours, theirs, cupy.asnumpy, with_each_method, **timing)
