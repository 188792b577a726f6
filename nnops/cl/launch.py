"""`Kernel`: a kernel's source, sizes and grid, ready to be launched on any buffers."""

import contextlib
import ctypes
import functools
import itertools
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib import resources
from typing import Any, NamedTuple, TypeAlias

import pyopencl as cl

from nnops._core.operand import Operand, ceil_div
from nnops._core.taping import Action, tape, taping
from nnops._core.tensor import Strided
from nnops.cl.context import Context
from nnops.cl.platforms import process, refuse_after_fork


def _find_enqueue() -> Any:
    """The driver's own launch. PyOpenCL's always asks for an event, which costs a GPU 2 us a kernel."""
    for library in (None, cl._cl.__file__):  # in the order in which PyOpenCL's own symbols were found
        with contextlib.suppress(OSError, AttributeError, TypeError):
            return ctypes.CDLL(library).clEnqueueNDRangeKernel
    return None


_enqueue = _find_enqueue()


class Field(NamedTuple):
    """A member of the `Sizes` struct that is not a plain int."""

    c_type: str
    words: Sequence[int]


Sizes: TypeAlias = Mapping[str, int | Field]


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


class Launch(NamedTuple):
    """A kernel on a tape. `start` gives an error code, or nothing."""

    start: Callable[[], int | None]
    failure: Callable[[int], Exception]
    keeps_alive: object


def taped(context: Context, work: Callable[[], None]) -> list[Action]:
    """Neighbouring kernels become one action, which is little more than the driver's calls."""

    def start_each(launches: Sequence[Launch]) -> None:
        with context.driver():
            for start, failure, _ in launches:
                if code := start():
                    raise failure(code)

    with context.private_pool(), taping() as entries:
        work()
    actions: list[Action] = []
    for are_kernels, run in itertools.groupby(entries, lambda entry: type(entry) is Launch):
        members = list(run)
        actions += [functools.partial(start_each, members)] if are_kernels else members
    return actions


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
        sizes: Sizes,
        items: int,
        group: int = 0,
    ) -> None:
        self._context, self._name, self._headers = context, name, headers
        group = group or context.group_size
        self._macros = {"GROUP": group, "HAS_NAN_MAX": context.has_nan_max, **macros}
        self._global, self._local = (ceil_div(items, group) * group,), (group,)
        fields = {key: v if isinstance(v, Field) else Field("int", [v]) for key, v in sizes.items()}
        self._members = [f"int {buffer}_offset;" for buffer in buffers]
        self._members += [f"{field.c_type} {key};" for key, field in fields.items()]
        words = [0] * len(buffers) + [word % 2**32 for field in fields.values() for word in field.words]
        self._sizes = struct.pack(f"{len(words)}I", *words)
        self._ready: tuple[Any, tuple[Any, ...]] | None = None

    def source(self) -> str:
        macros = [f"#define {key} {int(v) if isinstance(v, bool) else v}" for key, v in self._macros.items()]
        types, functions = ([_read(header) for header in group] for group in self._headers)
        sizes = f"typedef struct {{ {' '.join(self._members)} }} Sizes;"
        parts = [*macros, _read("common"), *_libraries("".join(macros)), *types, sizes, *functions]
        return "\n".join([*parts, _read(self._name)])

    def __call__(self, *tensors: Strided, scalars: Sequence[Any] = ()) -> None:
        if process.is_forked:
            refuse_after_fork()
        if not self._global[0]:
            return
        if (actions := tape.get()) is not None:
            actions.append(self._taped(tensors, scalars))
            return
        context, (kernel, launch) = self._context, self._ready or self.compile()
        try:
            with context.lock:
                self._set_arguments(kernel, tensors, scalars)
                if _enqueue is None or context.timings is not None:
                    self._start_by_pyopencl(kernel)
                elif code := _enqueue(*launch):
                    raise self._failure(code)
        except cl.Error as error:
            raise context.failure(error.code, error) from error

    def _with_arguments(
        self, tensors: Sequence[Strided], scalars: Sequence[Any]
    ) -> tuple[Any, tuple[Any, ...]]:
        """Like `compile`, but a kernel object of the caller's own, which keeps these arguments."""
        with self._context.driver():
            kernel, launch = self._launchable(
                cl.Kernel((self._ready or self.compile())[0].program, self._name)
            )
            self._set_arguments(kernel, tensors, scalars)
        return kernel, launch

    def _taped(self, tensors: Sequence[Strided], scalars: Sequence[Any]) -> "Launch":
        kernel, arguments = self._with_arguments(tensors, scalars)
        start = (
            functools.partial(self._start_by_pyopencl, kernel)
            if _enqueue is None
            else functools.partial(_enqueue, *arguments)
        )
        buffers = [cl.Buffer.from_int_ptr(tensor.buffer.int_ptr, retain=True) for tensor in tensors]
        return Launch(start, self._failure, (kernel, buffers))

    def _start_by_pyopencl(self, kernel: Any) -> None:
        self._context.note(
            self._name, cl.enqueue_nd_range_kernel(self._context.queue, kernel, self._global, self._local)
        )

    def bound(
        self, result: Operand, fixed: Sequence[Strided], otherwise: Callable[[Strided], Strided]
    ) -> Callable[[Strided], Strided]:
        """``self(empty(result), x, *fixed)`` in half the host's time: its own kernel object keeps what is fixed."""
        context, enqueue, stand_in = self._context, _enqueue, fixed[0].on(fixed[0].buffer)
        if enqueue is None or not context.is_pooled(result):
            return otherwise
        kernel, launch = self._with_arguments((stand_in, stand_in, *fixed), ())
        lock, nbytes = context.lock, result.nbytes
        set_buffers, on = kernel._set_arg_multi, Strided(None, result).on

        def call(x: Strided) -> Strided:
            if x.offset or context.timings is not None or process.is_forked:
                return otherwise(x)
            try:
                with lock:
                    buffer = context.pool.allocate(nbytes)
                    set_buffers((0, buffer, 1, x.buffer))
                    if code := enqueue(*launch):
                        raise self._failure(code)
            except cl.Error as error:
                raise context.failure(error.code, error) from error
            return on(buffer)

        return call

    def compile(self) -> tuple[Any, tuple[Any, ...]]:
        self._ready = self._launchable(self._context.compiled(self._name, self.source()))
        return self._ready

    def _launchable(self, kernel: Any) -> tuple[Any, tuple[Any, ...]]:
        """The kernel, and the arguments of `_enqueue`."""
        handles = (ctypes.c_void_p(owner.int_ptr) for owner in (self._context.queue, kernel))
        grid = (ctypes.byref(ctypes.c_size_t(*size)) for size in (self._global, self._local))
        return kernel, (*handles, 1, None, *grid, 0, None, None)

    def _set_arguments(self, kernel: Any, tensors: Sequence[Strided], scalars: Sequence[Any]) -> None:
        index, sizes = 0, self._sizes
        for tensor in tensors:
            kernel.set_arg(index, tensor.buffer)
            if tensor.offset:
                sizes = sizes[: 4 * index] + struct.pack("i", tensor.offset) + sizes[4 * index + 4 :]
            index += 1
        for value in (*scalars, sizes):
            kernel._set_arg_buf(index, value)  # set_arg gets here by way of two C++ exceptions
            index += 1

    def _failure(self, code: int) -> Exception:
        return self._context.failure(code, f"{self._name} gave {cl.status_code.to_string(code, '%d')}")
