"""`Kernel`: a kernel's source, sizes and grid, ready to be launched on any buffers."""

import functools
import struct
from collections.abc import Iterator, Mapping, Sequence
from importlib import resources
from typing import Any, NamedTuple

import pyopencl as cl

from nnops._core.operand import ceil_div
from nnops._core.tensor import Strided
from nnops.cl.context import Context
from nnops.cl.platforms import refuse_after_fork


class Field(NamedTuple):
    """A member of the `Sizes` struct that is not a plain int."""

    c_type: str
    words: Sequence[int]


def divisor(value: int) -> Field:
    """A number to divide by with one multiplication and a shift. The dividend must be below 2**31."""
    value = max(value, 1)
    shift = (value - 1).bit_length()
    return Field("Divisor", (value, 2**32 * (2**shift - value) // value + 1, shift))


@functools.cache
def _read(name: str) -> str:
    return (resources.files("nnops.cl") / "kernels" / f"{name}.cl").read_text(encoding="utf-8")


def _libraries(code: str) -> Iterator[str]:
    """The scalar functions of each real type that the code calls any of."""
    for real in ("float", "double"):
        if f"{real}_" in code:
            yield from (
                f"#define real {real}",
                _read("real"),
                _read("complex") if f"{real}2" in code else "",
                "#undef real",
            )


class Kernel:
    """A kernel that is compiled when it first runs. Its last parameter is ``const Sizes p``.

    Parameters
    ----------
    name
        The kernel's name and that of its file.
    headers
        Files that declare types for `Sizes`, and files that use `Sizes`.
    macros
        What is compiled in. Nothing here depends on a shape.
    buffers
        Names for the leading parameters. ``p.<name>_offset`` is where each one's tensor starts.
    items, group
        The work-items that are needed, and how many make up a work-group.
    """

    def __init__(
        self,
        context: Context,
        name: str,
        *,
        headers: tuple[Sequence[str], Sequence[str]] = ((), ()),
        macros: Mapping[str, object],
        buffers: Sequence[str],
        sizes: Mapping[str, int | Field],
        items: int,
        group: int = 0,
    ) -> None:
        self._context, self._name, self._headers = context, name, headers
        group = group or context.group_size
        self._macros = {"GROUP": group, **macros}
        self._global, self._local = (ceil_div(items, group) * group,), (group,)
        fields = {key: v if isinstance(v, Field) else Field("int", [v]) for key, v in sizes.items()}
        self._members = [f"int {buffer}_offset;" for buffer in buffers]
        self._members += [f"{field.c_type} {key};" for key, field in fields.items()]
        words = [word % 2**32 for field in fields.values() for word in field.words]
        self._sizes = struct.pack(f"{len(words)}I", *words)
        self._pack_offsets = struct.Struct(f"{len(buffers)}i").pack
        self._compiled: Any = None

    def source(self) -> str:
        macros = [f"#define {key} {int(v) if isinstance(v, bool) else v}" for key, v in self._macros.items()]
        types, functions = ([_read(header) for header in group] for group in self._headers)
        sizes = f"typedef struct {{ {' '.join(self._members)} }} Sizes;"
        parts = [*macros, _read("common"), *_libraries("".join(macros)), *types, sizes, *functions]
        return "\n".join([*parts, _read(self._name)])

    def __call__(self, *tensors: Strided, scalars: Sequence[Any] = ()) -> None:
        refuse_after_fork()
        if not self._global[0]:
            return
        context = self._context
        sizes = self._pack_offsets(*[tensor.offset for tensor in tensors]) + self._sizes
        try:
            kernel = self._compiled = self._compiled or context.compiled(self._name, self.source())
            with context.lock:
                for index, tensor in enumerate(tensors):
                    kernel.set_arg(index, tensor.buffer)
                for index, value in enumerate((*scalars, sizes), len(tensors)):
                    kernel._set_arg_buf(index, value)  # set_arg gets here by way of two C++ exceptions
                cl.enqueue_nd_range_kernel(context.queue, kernel, self._global, self._local)
        except cl.Error as error:
            raise context.failure(error) from error
