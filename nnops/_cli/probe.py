"""What `nnops info` runs in a process of its own, since a driver can crash or hang.

Each finding is printed as soon as it is known, so that those before a crash survive it.
"""

import json
import platform

import numpy as np

import nnops as nn

MARK = "nnops-finding "  # drivers print too
_FEATURES = (
    *("sse4.1", "avx", "avx2", "fma", "f16c", "avxvnni", "avx512f", "avx512bw", "avx512vnni"),
    *("neon", "dotprod"),
)


def _report(**findings: object) -> None:
    print(f"\n{MARK}{json.dumps(findings)}", flush=True)


def _list_opencl() -> None:
    nn.Device("cl:0")  # which says what to install if there is none
    _report(devices=[device.name for device in nn.devices()[1:]])
    _report(default=nn.Device("cl").name)


def _describe(device: nn.Device) -> None:
    _report(description=device.description)
    if device.queue is None:
        from nnops.cpu.target import host

        _report(details=" ".join(["instruction set:", platform.machine(), *filter(host().has, _FEATURES)]))
    else:
        found = device.queue.device
        memory = f"{found.max_compute_units} compute units, {found.global_mem_size / 2**30:.1f} GiB"
        _report(details=f"{found.platform.name}, driver {found.driver_version}, {memory}")


def _test(device: nn.Device) -> None:
    rng = np.random.default_rng(0)
    x, w = rng.standard_normal((2, 11, 9, 8), np.float32), rng.standard_normal((16, 3, 3, 8), np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(x.astype(np.float64), (3, 3), axis=(1, 2))
    exact = np.einsum("nyxcij,oijc->nyxo", windows, w)
    result = np.asarray(nn.conv2d(nn.asarray(x, device=device), nn.asarray(w, device=device)))
    error = np.linalg.norm(result - exact) / np.linalg.norm(exact)
    if not error <= 1e-5:
        raise ArithmeticError(f"a convolution gave a wrong answer, with a relative error of {error:.2g}")
    _report(relative_error=float(error))


def probe(subject: str) -> None:
    try:
        if subject == "list":
            _list_opencl()
        else:
            _describe(nn.Device(subject))
            _test(nn.Device(subject))
    except Exception as error:
        _report(error=str(error) or type(error).__name__, is_device_error=isinstance(error, nn.DeviceError))
    _report(is_finished=True)
