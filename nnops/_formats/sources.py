"""What `load_model` is given, as the bytes of a model and its format."""

import io
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Protocol, TypeAlias

from nnops._base.forking import lazy_import

# Each is a file's extension, a reader in this package, the package that it needs, and the extra that has it.
_KINDS = ("onnx", "tflite")
_PYTORCH_SUFFIXES = (".pt", ".pth", ".pt2", ".ckpt", ".safetensors")
_HEAD = 8  # bytes: enough for TFLite's identifier, and for a ZIP's signature after MediaPipe's padding


class Message(Protocol):
    """An ``onnx.ModelProto``."""

    def SerializeToString(self) -> bytes: ...


ModelSource: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | BinaryIO | Message


class Source(NamedTuple):
    kind: str
    data: Callable[[], bytes]
    file: Path | None = None  # external data lies beside it, so a model with no file can have none


def _refuse_archive(file: Path | BinaryIO) -> None:
    zipfile = lazy_import("zipfile")
    try:
        with zipfile.ZipFile(file) as archive:
            names = archive.namelist()
    except (zipfile.BadZipFile, NotImplementedError):
        return
    if models := [name for name in names if name.endswith((".tflite", ".onnx", ".task"))]:
        raise ValueError(
            f"the file is a bundle of models, such as a MediaPipe task. It holds {', '.join(map(repr, models))}. "
            f"Load one of them: nn.load_model(zipfile.ZipFile(path).read({models[0]!r}))"
        )
    raise ValueError(
        "the file is a ZIP archive with no model inside. For a PyTorch module, use nn.from_torch."
    )


def _kind_by_content(head: bytes, whole: Path | BinaryIO) -> str:
    """ONNX has no identifier."""
    if head[4:8] == b"TFL3":
        return "tflite"
    if b"PK\3\4" in head:
        _refuse_archive(whole)
    return "onnx"


def _in_memory(data: bytes) -> Source:
    return Source(_kind_by_content(data[:_HEAD], io.BytesIO(data)), lambda: data)


def _on_disk(file: Path) -> Source:
    if (suffix := file.suffix.lower()) in _PYTORCH_SUFFIXES:
        raise ValueError(
            f"a model's name must end in .onnx or .tflite, got {file.name!r}. Put such weights into their PyTorch "
            "module, and pass that to nn.from_torch."
        )
    if (kind := suffix[1:]) not in _KINDS:
        with file.open("rb") as opened:
            if not file.is_file():  # a pipe can be read only once
                return _in_memory(opened.read())
            kind = _kind_by_content(opened.read(_HEAD), file)
    if kind == "onnx" and (size := file.stat().st_size) >= 2**31:
        raise ValueError(
            f"the file has {size} bytes, and an ONNX model, without external data, is below 2 GiB"
        )
    return Source(kind, file.read_bytes, file)


def _serialized(model: Any) -> bytes:
    try:
        return bytes(model.SerializeToString())
    except (ValueError, lazy_import("google.protobuf.message").EncodeError) as error:
        raise ValueError(
            "a ModelProto must be below 2 GiB. Save it with external data, and load that."
        ) from error


def source_of(given: Any) -> Source:
    if isinstance(given, str | os.PathLike):
        return _on_disk(Path(given))
    if isinstance(given, bytes | bytearray | memoryview):
        return _in_memory(bytes(given))
    if isinstance(given, getattr(sys.modules.get("onnx"), "ModelProto", ())):
        return Source("onnx", lambda: _serialized(given))
    if isinstance(given, io.TextIOBase):
        raise TypeError("the file is open as text. Open it with mode 'rb'.")
    if hasattr(given, "read") and isinstance(data := given.read(), bytes):
        return _in_memory(data)
    hint = ". For a PyTorch module, use nn.from_torch." if hasattr(given, "state_dict") else ""
    raise TypeError(
        f"path must be a path, bytes, a binary file or an onnx.ModelProto, got {type(given).__name__}{hint}"
    )
