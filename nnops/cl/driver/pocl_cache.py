"""PoCL's own cache of compiled kernels. It finds no device if it can't write there, and aborts at a truncated file."""

import contextlib
import functools
import os
import struct
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

_VARIABLE = "POCL_CACHE_DIR"
# The magic, and the offset, size and count of the sections' headers.
_ELF_HEADER = struct.Struct("<5s35xQ10xHH2x")
# LLVM bitcode is a magic and then blocks. Each starts with a word that has its kind, and its length in words.
_MAGIC_BYTES, _BLOCK_HEADER, _STRING_TABLE = 4, struct.Struct("<II"), 23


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


def _folders_in(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return [entry for entry in entries if entry.is_dir(follow_symlinks=False)]
    except OSError:
        return []


def _is_whole_library(file: int) -> bool:
    """The headers of its sections come last in a 64-bit ELF file."""
    header = os.pread(file, _ELF_HEADER.size, 0)
    if len(header) < _ELF_HEADER.size:
        return False
    magic, offset, size, count = _ELF_HEADER.unpack(header)
    return bool(magic == b"\x7fELF\x02" and offset + size * count <= os.lseek(file, 0, os.SEEK_END))


def _is_whole_bitcode(file: int) -> bool:
    """The string table is its last block."""
    position = _MAGIC_BYTES
    while len(header := os.pread(file, _BLOCK_HEADER.size, position)) == _BLOCK_HEADER.size:
        start, words = _BLOCK_HEADER.unpack(header)
        position += _BLOCK_HEADER.size + 4 * words
        if not words or start >> 2 & 0xFF == _STRING_TABLE:
            return bool(words and position <= os.lseek(file, 0, os.SEEK_END))
    return False


def _remove_unless(is_whole: Callable[[int], bool], path: str) -> None:
    try:
        file = os.open(path, os.O_RDONLY)
        try:
            if not is_whole(file):
                os.remove(path)
        finally:
            os.close(file)
    except OSError:  # it is not there yet, or not ours to remove
        pass


def remove_truncated() -> None:
    """PoCL makes them again. ``<hash>/<hash>`` holds ``program.bc`` and ``<kernel>/<work-group>/<kernel>.so``."""
    for prefix in _folders_in(_folder()):
        for program in _folders_in(prefix.path):
            _remove_unless(_is_whole_bitcode, f"{program.path}/program.bc")
            for kernel in _folders_in(program.path):
                for variant in _folders_in(kernel.path):
                    _remove_unless(_is_whole_library, f"{variant.path}/{kernel.name}.so")
