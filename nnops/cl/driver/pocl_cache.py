"""PoCL's own cache of compiled kernels. It finds no device if it can't write there, and aborts at a truncated file."""

import contextlib
import functools
import os
import struct
import tempfile
from collections.abc import Iterator
from pathlib import Path

_VARIABLE = "POCL_CACHE_DIR"
# The magic, and the offset, size and count of the sections' headers.
_ELF_HEADER = struct.Struct("<5s35xQ10xHH2x")


def _folder() -> str:
    base = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.environ.get(_VARIABLE) or os.path.join(base, "pocl", "kcache")


def _is_writable(folder: Path) -> bool:
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    return nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)


@functools.cache
def _stand_in() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="nnops-pocl-", ignore_cleanup_errors=True)


@contextlib.contextmanager
def writable() -> Iterator[None]:
    """If PoCL starts inside this block, it has a folder to write to."""
    before = os.environ.get(_VARIABLE)
    if not _is_writable(Path(_folder()).absolute()):
        with contextlib.suppress(OSError):
            os.environ[_VARIABLE] = _stand_in().name
    try:
        yield
    finally:  # other processes should not inherit a folder that goes with this one
        if before is None:
            os.environ.pop(_VARIABLE, None)
        else:
            os.environ[_VARIABLE] = before


def _folders_in(folder: str, depth: int) -> Iterator[str]:
    if not depth:
        yield folder
        return
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                yield from _folders_in(entry.path, depth - 1)


def _is_whole(library: str) -> bool:
    """The headers of its sections come last in a 64-bit ELF file."""
    with open(library, "rb", buffering=0) as file:
        header, length = file.read(_ELF_HEADER.size), os.fstat(file.fileno()).st_size
    if len(header) < _ELF_HEADER.size:
        return False
    magic, offset, size, count = _ELF_HEADER.unpack(header)
    return bool(magic == b"\x7fELF\x02" and offset + size * count <= length)


def remove_truncated() -> None:
    """PoCL makes them again. A library is at ``<hash>/<hash>/<kernel>/<work-group>/<kernel>.so``."""
    for variant in _folders_in(_folder(), 4):
        library = f"{variant}/{os.path.basename(os.path.dirname(variant))}.so"
        with contextlib.suppress(OSError):
            if not _is_whole(library):
                os.remove(library)
