"""Keeps a model's graph on disk, so that the next process needn't import a reader, parse the file or check it.

An entry is a pickle, under a hash of the file and of nnops itself. Large arrays that occur in the file, as weights do,
are stored only as their place there.
"""

import contextlib
import functools
import hashlib
import io
import os
import pickle
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import numpy as np

from nnops._base.disk_cache import Entry
from nnops._formats.network import Network
from nnops._runtime.devices import Device, portable_name

Place: TypeAlias = tuple[int, int]  # the start and the end of some bytes in the file

_MAX_ENTRIES, _MAX_ENTRY_BYTES = 256, 2**22
_SAMPLE_STEP, _WORD = 1024, 8  # bytes
_MAX_TRIES = 4


@functools.cache
def _code_digest() -> bytes:
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    versions = repr((sys.version, np.__version__)).encode()
    return hashlib.sha256(versions + b"".join(map(Path.read_bytes, sources))).digest()


class _Finder:
    """Finds long runs of bytes in a file without scanning it for each.

    It keeps one word from every `_SAMPLE_STEP` bytes. Any so many bytes of a run in the file hold one of those.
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


def _pickled(network: Network, data: bytes) -> bytes:
    finder, places = _Finder(data), list[Place]()

    def is_inline(buffer: pickle.PickleBuffer) -> bool:
        if (start := finder.find(run := buffer.raw())) is not None:
            places.append((start, start + len(run)))
        return start is None

    parts = network.inputs, network.outputs, network.graph
    pickle.dump(parts, pickled := _Bounded(), protocol=5, buffer_callback=is_inline)
    return pickle.dumps((places, pickled.getvalue()))


def _joined(pieces: Mapping[Place, bytes]) -> bytes:
    whole = bytearray(max(end for _, end in pieces))
    for (start, end), piece in pieces.items():
        whole[start:end] = piece
    return bytes(whole)


def _unpickled(content: bytes, file: BinaryIO, size: int) -> Network:
    """Each array is read on its own, which aligns it. What lies between them is kept too, for copies of the model."""
    places, pickled = pickle.loads(content)
    pieces, reached = {}, 0
    for start, end in sorted({*places, (size, size)}):
        for place in [(reached, start)] * (reached < start) + [(start, end)]:
            file.seek(place[0])
            pieces[place] = file.read(place[1] - place[0])
        reached = max(reached, end)
    inputs, outputs, graph = pickle.loads(pickled, buffers=[pieces[place] for place in places])
    return Network(inputs, outputs, graph, functools.partial(_joined, pieces))


def _version(file: BinaryIO) -> tuple[int, int]:
    status = os.fstat(file.fileno())
    return status.st_size, status.st_mtime_ns


def stored_or_read(path: Path, device: Device, read: Callable[[], Network]) -> Network:
    """`read` reads the file at `path`, for `device`."""
    if not path.is_file():  # a pipe can be read only once
        return read()
    with path.open("rb") as file:
        before, digest = _version(file), hashlib.file_digest(file, "sha256").digest()
        # A pickle calls the default OpenCL device "cl", whatever its number.
        key = repr((path.suffix.lower(), portable_name(device), device._backend.has_float64))
        entry = Entry("models", "graph", _code_digest() + digest + key.encode(), _MAX_ENTRIES)
        if content := entry.read():
            network = _unpickled(content, file, before[0])
            if _version(file) == before:
                return network
        network = read()
        is_unchanged = os.path.samestat(os.fstat(file.fileno()), path.stat()) and _version(file) == before
        if is_unchanged and not network.has_other_files:
            file.seek(0)
            with contextlib.suppress(pickle.PicklingError, AttributeError):  # the latter for a local function
                entry.offer(_pickled(network, file.read()))
    return network
