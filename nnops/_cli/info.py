"""``nnops info``. This process never loads a driver."""

import contextlib
import json
import os
import platform
import shutil
import signal
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path
from typing import Any

import nnops as nn
from nnops._base.settings import cache_dir
from nnops._cli.probe import MARK
from nnops._cli.terminal import message_of, print_field

_PACKAGES = ("numpy", "numba", "llvmlite", "pyopencl")
_OPTIONAL_PACKAGES = ("onnx", "tflite", "dask")
_SETTINGS = ("NNOPS_", "OCL_ICD_", "POCL_")
_MEND_CPU = "Check the settings above, delete the cache, or run: pip install --force-reinstall numba llvmlite"
_MEND_DRIVER = (
    "Update or reinstall its driver. Until then, use cpu, or choose another device with NNOPS_CL_DEVICE."
)
_MEND_LISTING = (
    "Update or remove the OpenCL driver that is at fault. On Linux each has a file in /etc/OpenCL/vendors, and "
    "OCL_ICD_VENDORS can name a folder with only the good ones. The device cpu needs none."
)


def _versions(packages: tuple[str, ...]) -> str:
    def version(package: str) -> str:
        try:
            return metadata.version(package)
        except metadata.PackageNotFoundError:
            return "not installed"

    return ", ".join(f"{package} {version(package)}" for package in packages)


def cache_contents() -> str:
    folder, sizes = cache_dir(), []
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(OSError):  # another process may have replaced it
                sizes.append(Path(parent, name).stat().st_size)
    return f"{folder}: {len(sizes)} files, {sum(sizes) / 1e6:.1f} MB"


def is_cache_writable() -> bool:
    folder = cache_dir().absolute()
    try:
        tempfile.TemporaryFile(dir=next(path for path in (folder, *folder.parents) if path.exists())).close()
    except OSError:
        return False
    return True


def _wait_while_it_reports(child: subprocess.Popen[bytes], output: Path, timeout: float) -> int | None:
    """The exit status, or None once `timeout` seconds have passed without a new finding."""
    findings = 0
    while True:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return child.wait(timeout)
        before, findings = findings, output.read_bytes().count(MARK.encode())
        if findings == before:
            return None


def _probed(subject: str, timeout: float, calibrates: bool = False) -> dict[str, Any]:
    """The findings of `probe`, with an "error" if it didn't end well."""
    program = f"import sys, nnops._cli.probe as p; p.probe(sys.argv[1], {calibrates})"
    command = [sys.executable, "-P", "-c", program, subject]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        output = Path(folder, "output")  # a pipe would stay open in any process that the driver started
        with output.open("wb") as file:
            child = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, env=environment
            )
        try:
            status = _wait_while_it_reports(child, output, timeout)
        finally:
            child.kill()
            with contextlib.suppress(subprocess.TimeoutExpired):  # inside a driver, it may not even die
                child.wait(1)
        lines = [line for line in output.read_bytes().decode(errors="replace").splitlines() if line.strip()]
    findings: dict[str, Any] = {}
    for line in lines:
        with contextlib.suppress(ValueError):
            findings |= json.loads(line.removeprefix(MARK)) if line.startswith(MARK) else {}
    last_words = "".join([f": {line[:300]}" for line in lines if not line.startswith(MARK)][-1:])
    if status is None:
        findings.setdefault("error", f"no answer within {timeout:g} s (--timeout allows longer)")
    elif status or not findings.pop("is_finished", False):
        how = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        findings.setdefault("error", f"it crashed ({how}){last_words}")
    if "error" in findings and findings.get("running"):
        findings["error"] = f"in the test of {findings['running']}: {findings['error']}"
    return findings


def _report_failure(label: str, error: str, mend: str) -> None:
    print_field(label, f"FAILED: {' '.join(error.split())}")
    print_field("", f"To mend it: {mend}")


def _check_device(name: str, timeout: float, note: str = "", calibrates: bool = False) -> bool:
    findings = _probed(name, timeout, calibrates)
    print_field(name, f"{findings.get('description', 'unknown')}{note}")
    if "details" in findings:
        print_field("", findings["details"])
    for line in findings.get("profile", ()):
        print_field("", line)
    if "error" not in findings:
        checks, error = findings["checks"], findings["relative_error"]
        print_field("", f"self-test passed: {checks} kinds of kernel, all within {error:.0e} of NumPy")
        return True
    mend = _MEND_CPU if name == "cpu" else _MEND_DRIVER
    if "Portable Computing Language" in findings.get("details", "") and not shutil.which("ld"):
        mend = "PoCL needs a linker, and there is no ld on the PATH. Install binutils."
    _report_failure("", findings["error"], mend)
    return False


def _check_opencl(timeout: float, calibrates: bool) -> bool:
    """Having no OpenCL is no failure."""
    listing = _probed("list", timeout)
    names, error = listing.get("devices", []), listing.get("error")
    if error and listing.get("is_device_error") and not names:
        print_field("cl", f"not available: {error}")
        return True
    if error:
        is_setting = listing.get("is_device_error")
        _report_failure(
            "cl", f"listing devices: {error}", "Correct NNOPS_CL_DEVICE." if is_setting else _MEND_LISTING
        )
    notes = {listing.get("default"): ' (this is "cl")'}
    passed = [_check_device(name, timeout, notes.get(name, ""), calibrates) for name in names]
    return all(passed) and not error


def info(timeout: float, calibrate: bool) -> int:
    if calibrate and not is_cache_writable():
        raise PermissionError(
            f"can't keep a calibration in {cache_dir()}. Set NNOPS_CACHE_DIR to another folder."
        )
    print_field("nnops", f"{nn.__version__}, in {Path(nn.__file__).parent}")
    print_field("python", f"{platform.python_version()}, on {platform.platform()}")
    print_field("packages", _versions(_PACKAGES))
    print_field("optional", _versions(_OPTIONAL_PACKAGES))
    settings = [f"{name}={value}" for name, value in sorted(os.environ.items()) if name.startswith(_SETTINGS)]
    print_field("settings", " ".join(settings) or "none")
    try:
        print_field("threads", f"{nn.get_num_threads()}, on a machine with {os.cpu_count()} CPUs")
    except ValueError as error:  # the CPU's test then fails too
        print_field("threads", message_of(error))
    read_only = "NOT writable, so each process compiles anew. Set NNOPS_CACHE_DIR to another folder."
    print_field("cache", f"{cache_contents()}, {'writable' if is_cache_writable() else read_only}")
    print()
    passed = [_check_device("cpu", timeout), _check_opencl(timeout, calibrate)]
    return 0 if all(passed) else 1
