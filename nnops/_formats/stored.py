"""Keeps on disk what was worked out from a model file: its graph and, if its sizes are fixed, its executable.

A later process then needn't import a reader, parse the file, check it or trace it. An entry is a pickle, under a hash
of the file and of nnops itself. Large arrays that occur in the file, as weights do, are stored as their place there.
"""

import functools
import hashlib
import io
import os
import pickle
import sys
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np

from nnops._base.disk_cache import Entry
from nnops._base.forking import lazy_import
from nnops._base.paging import aligned_copies, page_out
from nnops._base.slices import for_each
from nnops._base.tensor import HostArray
from nnops._formats.network import Network
from nnops._graph.compiled import Executable
from nnops._runtime.devices import Device, portable_name

Place: TypeAlias = tuple[int, int]  # the start and the end of some bytes in the file

_MAX_ENTRIES, _MAX_ENTRY_BYTES = 256, 2**23
_SAMPLE_STEP, _WORD = 1024, 8  # bytes
_MAX_TRIES = 4
_HASHED_AT_ONCE = 2**22  # bytes. A thread may have to wait for the GIL after each part.


@functools.cache
def _code_digest() -> bytes:
    digest = hashlib.sha256(repr((sys.version, np.__version__)).encode())
    for folder, folders, names in os.walk(Path(__file__).parents[1]):  # pathlib takes several times as long
        folders[:] = sorted(set(folders) - {"__pycache__"})
        for name in sorted(name for name in names if name.endswith(".py")):
            with open(os.path.join(folder, name), "rb", buffering=0) as source:
                digest.update(source.read())
    return digest.digest()


def _file_digest(file: BinaryIO, size: int, meanwhile: Callable[[], object]) -> bytes:
    """The digests of its parts, which threads work out side by side."""
    starts, digests, reading = range(0, size, _HASHED_AT_ONCE), dict[int, bytes](), threading.Lock()
    spare: list[HostArray] = []  # fresh pages would take half as long as the hash

    def hash_part(start: int) -> None:
        with reading:
            part: Any = spare.pop() if spare else np.empty(min(size, _HASHED_AT_ONCE), np.uint8)
            file.seek(start)
            length = file.readinto(part)  # type: ignore[attr-defined]
        digests[start] = hashlib.sha256(part[:length]).digest()
        spare.append(part)

    for_each(hash_part, starts, meanwhile)
    return b"".join([digests[start] for start in starts])


class _Finder:
    """Finds long runs of bytes in a file without scanning it for each.

    It indexes one word from every `_SAMPLE_STEP` bytes of the file. A run that is in the file and is longer than that
    covers such a word, so looking up the run's own words gives the few places where it could start.
    """

    def __init__(self, data: bytes) -> None:
        self._data = data
        samples = np.frombuffer(data, np.uint64, len(data) // _WORD)[:: _SAMPLE_STEP // _WORD]
        self._order = np.argsort(samples)
        self._samples = samples[self._order]

    def find(self, run: memoryview) -> int | None:
        """A run may start with nothing but zeros, as an embedding does, so it is tried in several places."""
        room = len(run) - _SAMPLE_STEP - _WORD
        starts = (self._find_from(run, room * part // 4) for part in range(5) if room >= 0)
        return next((start for start in starts if start is not None), None)

    def _find_from(self, run: memoryview, offset: int) -> int | None:
        words = np.ndarray(_SAMPLE_STEP, np.uint64, run, offset, strides=(1,))
        first, end = np.searchsorted(self._samples, words), np.searchsorted(self._samples, words, "right")
        # The rarest words come first: one such as zero matches all over the file.
        for at in sorted(np.flatnonzero(end > first), key=lambda at: end[at] - first[at])[:_MAX_TRIES]:
            for sample in self._order[first[at] : end[at]][:_MAX_TRIES]:
                start = int(sample * _SAMPLE_STEP - offset - at)
                if start >= 0 and self._data.startswith(run, start):
                    return start
        return None


class _Bounded(io.BytesIO):
    def write(self, chunk: Any, /) -> int:
        if self.tell() + memoryview(chunk).nbytes > _MAX_ENTRY_BYTES:
            raise pickle.PicklingError("it is too large to keep")
        return super().write(chunk)


def _pickled(value: object, find: Callable[[memoryview], int | None]) -> bytes | None:
    """None if it holds more than plain data, or much that `find` doesn't find in the file."""
    places = list[Place]()

    def is_inline(buffer: pickle.PickleBuffer) -> bool:
        if (start := find(run := buffer.raw())) is not None:
            places.append((start, start + len(run)))
        return start is None

    try:
        pickle.dump(value, pickled := _Bounded(), protocol=5, buffer_callback=is_inline)
    except (pickle.PicklingError, AttributeError):  # the latter for a local function
        return None
    return pickle.dumps((places, pickled.getvalue()))


class _Unpickler(pickle.Unpickler):
    """It imports modules in the way that a fork waits for."""

    def find_class(self, module: str, name: str, /) -> Any:
        lazy_import(module)
        return super().find_class(module, name)


def _address(memory: bytes | memoryview) -> int:
    return np.frombuffer(memory, np.uint8).ctypes.data


class _Pieces:
    """A copy of a file, cut so that each of its large arrays is a piece of its own, and so is aligned."""

    def __init__(self, file: BinaryIO, size: int, arrays: Sequence[Place], key: bytes) -> None:
        places, reached = list[Place](), 0
        for start, end in sorted({*arrays, (size, size)}):
            places += [(reached, start)] * (reached < start) + [(start, end)]
            reached = max(reached, end)
        self._key, self._pieces = key, dict(zip(places, aligned_copies(file, places), strict=True))

    def joined(self) -> bytes:
        whole = bytearray(max(end for _, end in self._pieces))
        for (start, end), piece in self._pieces.items():
            whole[start:end] = piece
        page_out(piece)
        return bytes(whole)

    def unpickled(self, places: Sequence[Place], pickled: bytes) -> Any:
        return _Unpickler(io.BytesIO(pickled), buffers=map(self._bytes_at, places)).load()

    def _bytes_at(self, place: Place) -> memoryview:
        around = (other for other in self._pieces if other[0] <= place[0] and place[1] <= other[1])
        start, end = place if place in self._pieces else next(around)
        return memoryview(self._pieces[start, end])[place[0] - start : place[1] - start]

    def executable(self, key: object, make: Callable[[], Executable]) -> Executable:
        entry = Entry("models", "executable", self._key + repr(key).encode(), _MAX_ENTRIES)
        if content := entry.read():
            stored: Executable = self.unpickled(*pickle.loads(content))
            return stored
        addresses = {_address(piece): place for place, piece in self._pieces.items() if piece}

        def find(run: memoryview) -> int | None:
            here = _address(run)
            for address, (start, end) in addresses.items():
                if len(run) and address <= here <= address + end - start - len(run):
                    return start + here - address
            return None

        if content := _pickled(executable := make(), find):
            entry.offer(content)
        return executable


def _version(status: os.stat_result) -> tuple[int, ...]:
    return status.st_size, status.st_ino, status.st_mtime_ns


def stored_or_read(path: Path, device: Device, signature: str | None, read: Callable[[], Network]) -> Network:
    """`read` reads the file at `path`, for `device`. Its result is used as it is only if it can't be stored."""
    if not path.is_file():  # a pipe can be read only once
        return read()
    with path.open("rb") as file:
        version = _version(os.fstat(file.fileno()))
        digest = _file_digest(file, version[0], meanwhile=lambda: (device.description, _code_digest()))
        # A pickle calls the default OpenCL device "cl", whatever its number.
        target = path.suffix.lower(), signature, portable_name(device), device._backend.has_float64
        key = _code_digest() + digest + repr(target).encode()
        entry = Entry("models", "graph", key, _MAX_ENTRIES)
        if (content := entry.read()) is None:
            network = read()
            if network.has_other_files:
                return network
            file.seek(0)
            content = _pickled(
                (network.inputs, network.outputs, network.graph, network.aliases), _Finder(file.read()).find
            )
            if content is None or _version(path.stat()) != version:
                return network
            entry.offer(content)
            del network  # so that the weights are not held twice
        places, pickled = pickle.loads(content)
        pieces = _Pieces(file, version[0], places, key)
        if _version(os.fstat(file.fileno())) != version:
            return read()
    inputs, outputs, graph, aliases = pieces.unpickled(places, pickled)
    return Network(inputs, outputs, graph, pieces.joined, aliases=aliases, executable=pieces.executable)
