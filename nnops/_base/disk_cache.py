"""Files in the cache folder. A missing or damaged one reads as None, so the caller just computes it again."""

import contextlib
import hashlib
import os
import re
import threading
from pathlib import Path

from nnops._base.settings import cache_dir

_DIGEST_BYTES = 32
_MAX_ENTRIES = 4096  # in a folder, by default
_OURS = re.compile(r"\w+-[0-9a-f]{40}\.(bin|\d+-\d+\.tmp)")


def _last_use(path: Path) -> float:
    try:
        status = path.stat()
    except OSError:  # another process is trimming too
        return 0
    return max(status.st_atime, status.st_mtime)


def _trim(folder: Path, most: int) -> None:
    names = list(filter(_OURS.fullmatch, os.listdir(folder)))
    if len(names) > most:
        for path in sorted((folder / name for name in names), key=_last_use)[: -most * 3 // 4]:
            with contextlib.suppress(OSError):
                path.unlink()


def is_in_use(folder: str) -> bool:
    """Whether the folder exists. If not, a caller can skip making a key."""
    return os.access(f"{cache_dir()}/{folder}", os.F_OK)


class Entry:
    """One cached file. `key` must cover all that its content depends on. The folder keeps `most` files."""

    def __init__(self, folder: str, label: str, key: bytes, most: int | None = None) -> None:
        self._most = most or _MAX_ENTRIES
        self._path = cache_dir() / folder / f"{label}-{hashlib.sha256(key).hexdigest()[:40]}.bin"

    def _checksum(self, content: bytes) -> bytes:
        return hashlib.sha256(self._path.name.encode() + content).digest()

    def read(self) -> bytes | None:
        try:
            stored = self._path.read_bytes()
        except OSError:
            return None
        content = stored[_DIGEST_BYTES:]
        return content if stored[:_DIGEST_BYTES] == self._checksum(content) else None

    def write(self, content: bytes) -> None:
        """Write atomically: other processes see all of the new content or none of it."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        draft = self._path.with_suffix(f".{os.getpid()}-{threading.get_ident()}.tmp")
        try:
            draft.write_bytes(self._checksum(content) + content)
            draft.replace(self._path)
        finally:
            draft.unlink(missing_ok=True)
        _trim(self._path.parent, self._most)

    def offer(self, content: bytes) -> None:
        """Write, but ignore a failure such as a read-only or full disk."""
        with contextlib.suppress(OSError):
            self.write(content)
