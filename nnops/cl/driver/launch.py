"""`Kernel`: a kernel's source, sizes and grid, ready to be launched on any buffers."""

import contextlib
import copy
import ctypes
import functools
import itertools
import struct
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import pyopencl as cl

from nnops._base.errors import UnsupportedError
from nnops._base.operand import Operand, round_up
from nnops._base.tensor import Strided, operand_of
from nnops._core.command_buffer import Action, LateBuffer, command_buffer, commands_of
from nnops.cl.driver.context import Context
from nnops.cl.driver.launch_loop import native_loop
from nnops.cl.driver.platforms import driver_name, process, refuse_after_fork
from nnops.cl.driver.programs import Built

_POINTER_BYTES, _SCALAR_BYTES = 8, 16  # at most
_LOOP_FLAG_BYTES = 8
_WORTH_A_LOOP = 16  # launches. The first native loop has to load LLVM.
_MAX_IN_A_LOOP = 256  # Ctrl-C waits for it, and it waits for the device once the driver's queue is full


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


def real(value: float) -> Field:
    return Field("float", struct.unpack("I", struct.pack("f", value)))


@functools.cache
def _read(name: str) -> str:
    (path,) = Path(__file__).parents[1].glob(f"*/{name}.cl")
    return path.read_text(encoding="utf-8")


def _libraries(code: str) -> Iterator[str]:
    """The scalar functions of each real type that the code calls any of."""
    if "quick_" in code:
        yield _read("shortcuts")
    for real in ("float", "double"):
        if f"{real}_" in code:
            yield from (
                f"#define real {real}",
                _read("real"),
                _read("complex") if f"{real}2" in code else "",
                "#undef real",
            )


class _Ready(NamedTuple):
    """A compiled kernel object, the `Kernel` that it was made from, and the arguments of `_enqueue`."""

    built: Built
    owner: "Kernel"
    launch: tuple[Any, ...]


class Launch(NamedTuple):
    """A kernel in a command buffer. `start` gives an error code, or nothing."""

    ready: _Ready
    start: Callable[[], int | None]
    is_bare: bool  # whether starting it is no more than the driver's call
    late: Sequence[tuple[int, LateBuffer]]  # the arguments that each replay sets anew
    keeps_alive: object


def _starter(context: Context, launches: Sequence[Launch]) -> Action:
    late = [(each.ready.built.kernel.set_arg, *argument) for each in launches for argument in each.late]
    loop = None
    if len(launches) >= _WORTH_A_LOOP and not context.is_cpu and all(each.is_bare for each in launches):
        rows = [(built.kernel.int_ptr, owner._grid[0][0], owner._group) for (built, owner, _), *_ in launches]
        loop = native_loop(_enqueue, context.queue.int_ptr, rows)

    def start_each() -> None:
        if process.is_forked:
            refuse_after_fork()
        try:
            with context.lock:
                for set_argument, index, stand_in in late:
                    set_argument(index, stand_in.buffer)
                # A kernel at which the native loop has stopped is tried again, for its error.
                for ready, start, _, _, _ in launches[loop() :] if loop else launches:
                    if code := start():
                        raise ready.owner._failure(code)
        except cl.Error as error:
            raise context.failure(error.code, error) from error

    return start_each


def recorded(context: Context, work: Callable[[], None]) -> list[Action]:
    """Neighbouring kernels become one action, which is little more than the driver's calls."""
    entries = commands_of(functools.partial(context.in_private_pool, work))
    actions: list[Action] = []
    for are_kernels, run in itertools.groupby(entries, lambda entry: type(entry) is Launch):
        while members := list(itertools.islice(run, _MAX_IN_A_LOOP)):
            actions += [_starter(context, members)] if are_kernels else members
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
    scalars
        At most so many parameters after them are passed by value.
    items, group
        The work-items that are needed, and how many make up a work-group.
    regrouped
        A driver may find that the compiled kernel needs a smaller work-group. This gives the kernel that does the
        same work in groups of at most that many. Work-items that don't cooperate need none.
    """

    def __init__(
        self,
        context: Context,
        name: str,
        *,
        headers: tuple[Sequence[str], Sequence[str]] = ((), ()),
        macros: Mapping[str, object],
        buffers: Sequence[str],
        scalars: int = 2,
        sizes: Sizes,
        items: int,
        group: int = 0,
        regrouped: "Callable[[int], Kernel] | None" = None,
    ) -> None:
        self._context, self._name, self._headers, self._regrouped = context, name, headers, regrouped
        self._items, self._group = items, group or context.group_size
        self._macros = {"HAS_SM80": context.has_sm80, **macros}
        self._buffers, self._fields = tuple(buffers), dict(sizes)
        words = [0] * len(buffers)
        for size in sizes.values():
            words += size.words if isinstance(size, Field) else (size,)
        self._sizes = struct.pack(f"{len(words)}I", *[word % 2**32 for word in words])
        nbytes = (
            _POINTER_BYTES * (len(buffers) + context.cuts_loops) + _SCALAR_BYTES * scalars + len(self._sizes)
        )
        self._sizes_in_buffer = nbytes > context.max_argument_bytes
        self._ready: _Ready | None = None

    def source(self) -> str:
        macros = [
            f"#define {key} {int(v) if isinstance(v, bool) else v}"
            for key, v in {"GROUP": self._group, **self._macros}.items()
        ]
        types, functions = ([_read(header) for header in group] for group in self._headers)
        members = [f"int {buffer}_offset;" for buffer in self._buffers]
        members += [
            f"{v.c_type if isinstance(v, Field) else 'int'} {key};" for key, v in self._fields.items()
        ]
        sizes = f"typedef struct {{ {' '.join(members)} }} Sizes;"
        code = "\n".join([*types, sizes, *functions, self._entry_point()])
        subgroups = _read("subgroups") if "SUBGROUP" in code else ""
        return "\n".join([*macros, _read("common"), subgroups, *_libraries("".join(macros)), code])

    def _entry_point(self) -> str:
        """The kernel's own file, with the last parameters that this device needs."""
        head, _, body = _read(self._name).rpartition("const Sizes p) {")
        parameters = "const Sizes p"
        if self._sizes_in_buffer:
            parameters, body = "__constant Sizes *sizes", f"\n#define p (*sizes)\n{body}"
        if self._context.cuts_loops:
            head, parameters = _read("loop_check") + head, f"{parameters}, __global int *loop_flag"
            body = f"{body.rstrip().removesuffix('}')}return; }}".replace(
                "return;", "return check_loops(loop_flag);"
            )
        return f"{head}{parameters}) {{{body}"

    def compile(self) -> _Ready:
        context = self._context
        built = context.compiled(self._name, self.source())
        limit = context.group_limit(built)
        if limit >= self._group:
            ready = self._launchable(built)
            owner: Any = weakref.proxy(self)  # a cycle would wait for the collector
            self._ready = ready._replace(owner=owner)
            return ready
        group = 1 << limit.bit_length() - 1
        if self._regrouped is None:
            smaller = copy.copy(self)
            smaller._group = group
        else:
            smaller = self._regrouped(group)
        self._ready = smaller.compile()
        return self._ready

    def allowed_group(self) -> int:
        """The size of work-group that it will run in, for a plan whose other launches depend on that. It compiles."""
        return (self._ready or self.compile()).owner._group

    def __call__(self, *tensors: Strided, scalars: Sequence[Any] = ()) -> None:
        if process.is_forked:
            refuse_after_fork()
        if not self._items:
            return
        if (actions := command_buffer.get()) is not None:
            actions.append(self._recorded(tensors, scalars))
            return
        context, ready = self._context, self._ready or self.compile()
        try:
            with context.lock:
                extras = _set_arguments(ready, tensors, scalars)
                if _enqueue is None or context.timings is not None or extras:
                    self._start_by_pyopencl(ready, extras)
                elif code := _enqueue(*ready.launch):
                    raise self._failure(code)
        except cl.Error as error:
            raise context.failure(error.code, error) from error

    def repeat(self, *tensors: Strided, scalars: Sequence[Any], varying: Sequence[bytes]) -> None:
        """A launch for each value of one more scalar, in a fraction of the host's time for as many calls."""
        context = self._context
        is_plain = not (self._sizes_in_buffer or context.cuts_loops or _enqueue is None)
        with context.driver():
            is_direct = is_plain and self._items and command_buffer.get() is None and context.timings is None
            for number, value in enumerate(varying):
                if not (number and is_direct and self._ready):
                    self(*tensors, scalars=(*scalars, value))
                    continue
                self._ready.built.kernel._set_arg_buf(len(tensors) + len(scalars), value)
                if code := _enqueue(*self._ready.launch):
                    raise self._failure(code)

    def _with_arguments(self, tensors: Sequence[Strided], scalars: Sequence[Any]) -> tuple[_Ready, list[Any]]:
        """A kernel object of the caller's own, which keeps these arguments, and its extra buffers."""
        with self._context.driver():
            built, owner, _ = self._ready or self.compile()
            ready = owner._launchable(built.another())
            return ready, _set_arguments(ready, tensors, scalars)

    def _recorded(self, tensors: Sequence[Strided], scalars: Sequence[Any]) -> Launch:
        late = [(i, x.buffer) for i, x in enumerate(tensors) if type(x.buffer) is LateBuffer]
        present = list(tensors)
        for index, stand_in in late:
            present[index] = Strided(stand_in.buffer, operand_of(tensors[index]), tensors[index].offset)
        ready, extras = self._with_arguments(present, scalars)
        is_bare = _enqueue is not None and not extras
        start = (
            functools.partial(_enqueue, *ready.launch)
            if is_bare
            else functools.partial(self._start_by_pyopencl, ready, extras)
        )
        late = [argument for argument in late if argument[0] not in ready.built.ignored]
        kept = [self._context.retained(x.buffer) for x in tensors if type(x.buffer) is not LateBuffer]
        return Launch(ready, start, is_bare, late, kept)

    def _start_by_pyopencl(self, ready: _Ready, extras: Sequence[Any]) -> None:
        context = self._context
        context.note(
            self._name, cl.enqueue_nd_range_kernel(context.queue, ready.built.kernel, *ready.owner._grid)
        )
        if context.cuts_loops:
            cl.enqueue_copy(context.queue, flag := bytearray(4), extras[-1])
            if any(flag):
                cl.enqueue_copy(context.queue, extras[-1], bytes(4))  # a replay uses the same buffer
                raise UnsupportedError(
                    f"{driver_name(context.device)} ends a work-item's loops after 65,535 turns, and the kernel "
                    f"{self._name} needs more for arrays of this size. Use another device."
                )

    def bound(
        self, result: Operand, fixed: Sequence[Strided | Operand], otherwise: Callable[[Strided], Strided]
    ) -> Callable[[Strided], Strided]:
        """``self(empty(result), x, *fixed)`` in half the host's time: its own kernel object keeps what is fixed.

        An `Operand` among those is scratch memory, which each call borrows.
        """
        context, enqueue, unset = self._context, _enqueue, Strided(None, result)
        if enqueue is None or not context.is_pooled(result):
            return otherwise
        scratch = [(index, x.nbytes) for index, x in enumerate(fixed, 2) if isinstance(x, Operand)]
        tensors = [unset if isinstance(x, Operand) else x for x in fixed]
        ready, extras = self._with_arguments((unset, unset, *tensors), ())
        if extras:
            return otherwise
        lock, nbytes = context.lock, result.nbytes
        set_buffers, on = ready.built.kernel._set_arg_multi, unset.on

        # The kernel object keeps no buffer alive, and a plan may have replaced one that two threads made at once.
        def call(x: Strided, keeps_alive: object = tensors) -> Strided:
            if x.offset or context.timings is not None or process.is_forked:
                return otherwise(x)
            try:
                with lock:
                    buffer = context.pool.allocate(nbytes)
                    arguments: tuple[Any, ...] = 0, buffer, 1, x.buffer
                    for index, size in scratch:
                        arguments += index, context.pool.allocate(size)
                    set_buffers(arguments)
                    if code := enqueue(*ready.launch):
                        raise self._failure(code)
            except cl.Error as error:
                raise context.failure(error.code, error) from error
            return on(buffer)

        return call

    @property
    def _grid(self) -> tuple[tuple[int], tuple[int]]:
        return (round_up(self._items, self._group),), (self._group,)

    def _launchable(self, built: Built) -> _Ready:
        handles = (ctypes.c_void_p(owner.int_ptr) for owner in (self._context.queue, built.kernel))
        grid = (ctypes.byref(ctypes.c_size_t(*size)) for size in self._grid)
        return _Ready(built, self, (*handles, 1, None, *grid, 0, None, None))

    def _failure(self, code: int) -> Exception:
        return self._context.failure(code, f"{self._name} gave {cl.status_code.to_string(code, '%d')}")


def _set_arguments(ready: _Ready, tensors: Sequence[Strided], scalars: Sequence[Any]) -> list[Any]:
    """Returns the extra buffers that `Kernel._entry_point` asks for, which must live until the launch."""
    (_, kernel, ignored), owner, _ = ready
    index, sizes = 0, owner._sizes
    for tensor in tensors:
        kernel.set_arg(index, None if index in ignored else tensor.buffer)
        if tensor.offset:
            sizes = sizes[: 4 * index] + struct.pack("i", tensor.offset) + sizes[4 * index + 4 :]
        index += 1
    for value in scalars if owner._sizes_in_buffer else (*scalars, sizes):
        kernel._set_arg_buf(index, value)  # set_arg gets here by way of two C++ exceptions
        index += 1
    extras = [owner._context.buffer_of(sizes)] if owner._sizes_in_buffer else []
    if owner._context.cuts_loops:
        extras.append(owner._context.buffer_of(bytes(_LOOP_FLAG_BYTES)))
    for buffer in extras:
        kernel.set_arg(index, buffer)
        index += 1
    return extras
