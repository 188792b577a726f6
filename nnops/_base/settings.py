"""Settings that come from the environment."""

import contextlib
import functools
import math
import os
import sys
from functools import cached_property
from pathlib import Path

MAX_THREADS = 256


def checked_threads(name: str, count: int) -> int:
    if not 1 <= count <= MAX_THREADS:
        raise ValueError(f"{name} must be from 1 to {MAX_THREADS} threads, got {count}")
    return count


def cpu_quota(root: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> float:
    """How many CPUs' worth of time a container allows: the tightest limit on the way up its cgroup tree."""
    folders = {root, root / "cpu"}
    with contextlib.suppress(OSError):
        for line in membership.read_text().splitlines():
            group = Path(line.split(":", 2)[-1].lstrip("/"))
            folders |= {base / part for base in (root, root / "cpu") for part in (group, *group.parents)}
    quotas = [math.inf]
    for folder in folders:
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # cgroup v2, v1
            with contextlib.suppress(OSError, ValueError, ZeroDivisionError):
                quota, period = " ".join((folder / name).read_text() for name in names).split()
                quotas.append(int(quota) / int(period))
    return min(quota for quota in quotas if quota > 0)


class _Threads:
    @cached_property
    def count(self) -> int:
        text = os.environ.get("NNOPS_NUM_THREADS", "").strip()
        if text and not text.isdecimal():
            raise ValueError(f"NNOPS_NUM_THREADS must be a positive integer, got {text!r}")
        if text:
            return checked_threads("NNOPS_NUM_THREADS", int(text))
        allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        return math.ceil(min(allowed, cpu_quota(), MAX_THREADS))


threads = _Threads()


def cpu_isa_cap() -> str | None:
    """The highest instruction set that CPU kernels may use. The CPU backend knows which names exist."""
    return os.environ.get("NNOPS_CPU_ISA", "").strip().lower() or None


@functools.lru_cache(maxsize=8)
def _folder(chosen: str | None, base: str | None, home: str | None) -> Path:
    """Planning a convolution asks for it, and paths are slow to make. `home` is what "~" depends on."""
    return (
        Path(os.path.expanduser(chosen)) if chosen else Path(base or os.path.expanduser("~/.cache"), "nnops")
    )


def cache_dir() -> Path:
    """Where compiled kernels are kept. Everything in it can be deleted."""
    base, home = ("LOCALAPPDATA", "USERPROFILE") if sys.platform == "win32" else ("XDG_CACHE_HOME", "HOME")
    return _folder(os.environ.get("NNOPS_CACHE_DIR"), os.environ.get(base), os.environ.get(home))
