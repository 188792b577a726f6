"""What `nnops info` runs in a process of its own, since a driver can crash or hang.

Each finding is printed as soon as it is known, so that those before a crash survive it.
"""

import json
import platform
from typing import TYPE_CHECKING, cast

import nnops as nn
from nnops._cli import self_test

if TYPE_CHECKING:
    from nnops.cl import OpenClBackend
    from nnops.cl.driver.context import Context

MARK = "nnops-finding "  # drivers print too


def _report(**findings: object) -> None:
    print(f"\n{MARK}{json.dumps(findings)}", flush=True)


def _list_opencl() -> None:
    nn.Device("cl:0")  # which says what to install if there is none
    _report(devices=[device.name for device in nn.devices()[1:]])
    _report(default=nn.Device("cl").name)


def _describe(device: nn.Device) -> None:
    _report(description=device.description)
    if device.queue is None:
        from nnops.cpu.runtime.target import host

        _report(details=f"instruction set: {platform.machine()} {host().instruction_set}")
    else:
        found = device.queue.device
        memory = f"{found.global_mem_size / 2**30:.1f} GiB"
        _report(details=f"{found.platform.name}, driver {found.driver_version}, {memory}")
        _report(profile=_context(device).summary())


def _context(device: nn.Device) -> "Context":
    return cast("OpenClBackend", device._backend).context


def _calibrate(device: nn.Device) -> None:
    from nnops.cl.convolution.calibration import measure_rates
    from nnops.cl.driver.profile import DeviceProfile, store_rates

    context = _context(device)
    if context.rates_origin != "fitted":
        _report(running="its rates")
        store_rates(context.device, measure_rates(context))
        _report(running=None, profile=DeviceProfile(context.device).summary())


def _test(device: nn.Device) -> None:
    errors = {}
    for name, check in self_test.CHECKS.items():
        _report(running=name)
        errors[name] = self_test.error_of(check, device)
    _report(running=None)
    wrong = [
        f"{name} (relative error {error:.2g})"
        for name, error in errors.items()
        if not error <= self_test.BOUND
    ]
    if wrong:
        raise ArithmeticError(f"it gave a wrong answer for {', '.join(wrong)}")
    _report(checks=len(errors), relative_error=max(errors.values()))


def probe(subject: str, calibrates: bool) -> None:
    try:
        if subject == "list":
            _list_opencl()
        else:
            _describe(nn.Device(subject))
            _test(nn.Device(subject))
            if calibrates:
                _calibrate(nn.Device(subject))
    except Exception as error:
        _report(error=str(error) or type(error).__name__, is_device_error=isinstance(error, nn.DeviceError))
    _report(is_finished=True)
