"""A small language for writing LLVM vector code as Python expressions.

A function marked `@emitted` runs once, at compile time. Its Python loops unroll, its `Value` arithmetic emits
instructions, and Numba code calls it like any function.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from nnops._base.dtypes import DType, bool_, float16, int32, int64, uint8
from nnops.cpu.codegen.frontend import Primitive, Sizes, lowered
from nnops.cpu.runtime.compiler import STOP
from nnops.cpu.runtime.target import Target, described

Number: TypeAlias = "Value | int | float"

_I32, _I64, _POINTER = ir.IntType(32), ir.IntType(64), ir.IntType(8).as_pointer()
_target: ContextVar[Target] = ContextVar("target")
_stoppable: ContextVar[bool] = ContextVar("stoppable")
_builder: ContextVar[Any] = ContextVar("builder")
target, builder = _target.get, _builder.get


@contextlib.contextmanager
def _setting(variable: ContextVar[Any], value: Any) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


@contextlib.contextmanager
def compiling_for(machine: Target, stoppable: bool) -> Iterator[None]:
    with _setting(_target, machine), _setting(_stoppable, stoppable):
        yield


def _return_if_stopped(b: Any) -> None:
    """A status that is not zero makes each of Numba's functions return in turn."""
    if _stoppable.get():
        word = b.module.globals.get(STOP) or ir.GlobalVariable(b.module, _I64, STOP)
        with b.if_then(b.icmp_signed("!=", b.load_atomic(word, "monotonic", 8), _I64(0)), likely=False):
            b.ret(_I32(1))


@functools.cache
def llvm_type(dtype: DType, lanes: int = 0) -> Any:
    """Zero lanes is a scalar. float16 is held as its bits, and a boolean as one bit."""
    element = {"f": ir.FloatType(), "d": ir.DoubleType(), "?": ir.IntType(1)}.get(dtype.char)
    element = element or ir.IntType(8 * dtype.itemsize)
    return ir.VectorType(element, lanes) if lanes else element


def call_llvm(name: str, result: Any, *args: Any, overloads: Sequence[Any] = ()) -> Any:
    """Call an LLVM intrinsic, whose full name ends in the types that it is overloaded on."""
    for kind in overloads:
        is_vector = isinstance(kind, ir.VectorType)
        name += f".v{kind.count}{kind.element.intrinsic_name}" if is_vector else f".{kind.intrinsic_name}"
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder().call(cgutils.get_or_insert_function(builder().module, signature, f"llvm.{name}"), args)


class Value:
    """A scalar or a vector. Python numbers beside it take its type, and scalars are broadcast."""

    def __init__(self, raw: Any, dtype: DType) -> None:
        self.raw, self.dtype = raw, dtype
        self.lanes: int = raw.type.count if isinstance(raw.type, ir.VectorType) else 0

    def like(self, other: Number) -> "Value":
        if not isinstance(other, Value):
            return constant(other, self.dtype, self.lanes)
        return other if other.lanes else other.broadcast(self.lanes)

    def broadcast(self, lanes: int) -> "Value":
        if not lanes:
            return self
        single = builder().insert_element(llvm_type(self.dtype, 1)(ir.Undefined), self.raw, _I32(0))
        return Value(single, self.dtype).shuffle([0] * lanes)

    def shuffle(self, picks: Sequence[int], other: "Value | None" = None) -> "Value":
        """Choose lanes from this vector followed by `other`."""
        mask = ir.VectorType(_I32, len(picks))(list(picks))
        return Value(builder().shuffle_vector(self.raw, (other or self).raw, mask), self.dtype)

    def view(self, dtype: DType) -> "Value":
        return Value(builder().bitcast(self.raw, llvm_type(dtype, self.lanes)), dtype)

    def regrouped(self, dtype: DType) -> "Value":
        """The same bits as more or fewer lanes. `view` keeps their number."""
        lanes = self.lanes * self.dtype.itemsize // dtype.itemsize
        return Value(builder().bitcast(self.raw, llvm_type(dtype, lanes)), dtype)

    def call(self, name: str, *others: Number) -> "Value":
        args = [self.raw, *(self.like(other).raw for other in others)]
        return Value(call_llvm(name, self.raw.type, *args, overloads=[self.raw.type]), self.dtype)

    def _binary(self, other: Number, on_floats: str, on_signed: str, on_unsigned: str = "") -> "Value":
        name = {"f": on_floats, "i": on_signed}.get(self.dtype.kind, on_unsigned or on_signed)
        return Value(getattr(builder(), name)(self.raw, self.like(other).raw), self.dtype)

    def compare(self, op: str, other: Number) -> "Value":
        on_floats = "fcmp_unordered" if op == "!=" else "fcmp_ordered"
        name = {"f": on_floats, "i": "icmp_signed"}.get(self.dtype.kind, "icmp_unsigned")
        return Value(getattr(builder(), name)(op, self.raw, self.like(other).raw), bool_)

    def __add__(self, other: Number) -> "Value":
        return self._binary(other, "fadd", "add")

    def __sub__(self, other: Number) -> "Value":
        return self._binary(other, "fsub", "sub")

    def __mul__(self, other: Number) -> "Value":
        return self._binary(other, "fmul", "mul")

    def __truediv__(self, other: Number) -> "Value":
        return self._binary(other, "fdiv", "")

    def __floordiv__(self, other: Number) -> "Value":
        """Rounds towards zero, as C does."""
        return self._binary(other, "", "sdiv", "udiv")

    def __mod__(self, other: Number) -> "Value":
        return self._binary(other, "", "srem", "urem")

    def __and__(self, other: Number) -> "Value":
        return self._binary(other, "", "and_")

    def __or__(self, other: Number) -> "Value":
        return self._binary(other, "", "or_")

    def __xor__(self, other: Number) -> "Value":
        return self._binary(other, "", "xor")

    def __invert__(self) -> "Value":
        return Value(builder().not_(self.raw), self.dtype)

    def __lshift__(self, other: Number) -> "Value":
        return self._binary(other, "", "shl")

    def __rshift__(self, other: Number) -> "Value":
        return self._binary(other, "", "ashr", "lshr")

    def __neg__(self) -> "Value":
        return Value(builder().fneg(self.raw), self.dtype) if self.dtype.kind == "f" else self * -1

    def __lt__(self, other: Number) -> "Value":
        return self.compare("<", other)

    def __le__(self, other: Number) -> "Value":
        return self.compare("<=", other)

    def __gt__(self, other: Number) -> "Value":
        return self.compare(">", other)

    def __ge__(self, other: Number) -> "Value":
        return self.compare(">=", other)

    def equals(self, other: Number) -> "Value":
        return self.compare("==", other)

    def below(self, limit: "Value") -> "Value":
        """``0 <= self < limit``, in one comparison."""
        return Value(builder().icmp_unsigned("<", self.raw, limit.raw), bool_)

    def any(self) -> "Value":
        return Value(
            call_llvm("vector.reduce.or", llvm_type(bool_), self.raw, overloads=[self.raw.type]), bool_
        )

    def lane(self, index: int) -> "Value":
        return Value(builder().extract_element(self.raw, _I32(index)), self.dtype)

    def settled(self) -> "Value":
        """The same vector, computed by now. LLVM would put off each sum until it is stored, and spill its terms."""
        host, kind = target(), self.raw.type
        register_bytes = described(host.triple, host.cpu, host.features).vector_bytes
        if not (host.is_x86 or host.is_arm) or self.lanes * self.dtype.itemsize != register_bytes:
            return self
        register = "=w,0" if host.is_arm else "=v,0" if register_bytes == 64 else "=x,0"
        return Value(builder().asm(ir.FunctionType(kind, [kind]), "", register, [self.raw], True), self.dtype)

    def times_plus(self, factor: Number, addend: Number) -> "Value":
        return self.call("fmuladd", factor, addend) if self.dtype.kind == "f" else self * factor + addend


def constant(number: Any, dtype: DType = int64, lanes: int = 0) -> Value:
    if dtype == float16:
        number = np.float16(number).view(np.int16)
    number = float(number) if dtype.char in "fd" else int(number)
    return Value(llvm_type(dtype, lanes)([number] * lanes if lanes else number), dtype)


def lane_numbers(lanes: int) -> Value:
    return Value(llvm_type(int32, lanes)(list(range(lanes))), int32)


def select(condition: Value, if_true: Number, if_false: Number) -> Value:
    model = next((value for value in (if_true, if_false) if isinstance(value, Value)), constant(0))
    return Value(
        builder().select(condition.raw, model.like(if_true).raw, model.like(if_false).raw), model.dtype
    )


def from_lanes(scalars: Sequence[Value]) -> Value:
    raw = llvm_type(scalars[0].dtype, len(scalars))(ir.Undefined)
    for lane, scalar in enumerate(scalars):
        raw = builder().insert_element(raw, scalar.raw, _I32(lane))
    return Value(raw, scalars[0].dtype)


class Pointer:
    """An address, and the dtype of what lies there. It needs no alignment."""

    def __init__(self, address: Value, dtype: DType) -> None:
        self.dtype = dtype
        self._stored = uint8 if dtype == bool_ else dtype
        self._raw = address.raw
        if self._raw.type is not _POINTER:
            cast = builder().bitcast if isinstance(self._raw.type, ir.PointerType) else builder().inttoptr
            self._raw = cast(self._raw, _POINTER)

    def __add__(self, elements: "Value | int") -> "Pointer":
        if isinstance(elements, int) and not elements:
            return self
        index = _I64(elements) if isinstance(elements, int) else elements.raw
        moved = builder().gep(self._raw, [index], source_etype=llvm_type(self._stored))
        return type(self)(Value(moved, int64), self.dtype)

    def __getitem__(self, index: "Value | int") -> Value:
        return (self + index).load()

    @property
    def address(self) -> Value:
        return Value(builder().ptrtoint(self._raw, llvm_type(int64)), int64)

    def view(self, dtype: DType) -> "Pointer":
        return Pointer(Value(self._raw, int64), dtype)

    def unless(self, condition: Value, other: "Pointer") -> "Pointer":
        return Pointer(Value(builder().select(condition.raw, other._raw, self._raw), int64), self.dtype)

    def pinned(self) -> "Pointer":
        """The same address in a register of its own. LLVM would derive it from another in each iteration."""
        raw = builder().asm(ir.FunctionType(_POINTER, [_POINTER]), "", "=r,0", [self._raw], side_effect=False)
        raw.attributes.add("readnone")
        return Pointer(Value(raw, int64), self.dtype)

    def load(self, lanes: int = 0, mask: Value | None = None) -> Value:
        """With a mask, the lanes that are off read as zero and touch no memory."""
        kind, pointer = llvm_type(self._stored, lanes), self._raw
        if mask is None:
            raw = builder().load(pointer, align=1, typ=kind)
        else:
            name = f"masked.load.v{lanes}{kind.element.intrinsic_name}.p0"
            raw = call_llvm(name, kind, pointer, _I32(1), mask.raw, kind(None))
        value = Value(raw, self._stored)
        return value.compare("!=", 0) if self.dtype == bool_ else value

    def store(self, value: Value, mask: Value | None = None) -> None:
        raw = builder().zext(value.raw, llvm_type(uint8, value.lanes)) if self.dtype == bool_ else value.raw
        pointer = builder().bitcast(self._raw, raw.type.as_pointer())
        if mask is None:
            builder().store(raw, pointer, align=1)
        else:
            name = f"masked.store.v{value.lanes}{raw.type.element.intrinsic_name}.p0"
            call_llvm(name, ir.VoidType(), raw, pointer, _I32(1), mask.raw)

    def prefetch(self, level: int = 1) -> None:
        """Into the cache of that level."""
        call_llvm("prefetch.p0", ir.VoidType(), self._raw, _I32(0), _I32(4 - level), _I32(1))

    def prefetch_for_writing(self) -> None:
        """Stores take their lines back from other cores' caches one after another. Prefetches do so side by side."""
        call_llvm("prefetch.p0", ir.VoidType(), self._raw, _I32(1), _I32(3), _I32(1))


def keep_order() -> None:
    """No load or store moves across this. LLVM likes to gather neighbouring loads, and then runs out of registers."""
    builder().asm(ir.FunctionType(ir.VoidType(), []), "", "~{memory}", [], side_effect=True)


def pointers(buffers: Pointer, *dtypes: DType) -> list[Pointer]:
    """A kernel's buffers, each with its dtype."""
    return [Pointer(buffers[index], dtype) for index, dtype in enumerate(dtypes)]


def stack(dtype: DType, size: int) -> Pointer:
    """Uninitialised. As an array type it would be zeroed, which takes LLVM seconds if it is large."""
    slot = cgutils.alloca_once(builder(), llvm_type(uint8), size * dtype.itemsize)
    slot.align = 64
    return Pointer(Value(slot, int64), dtype)


class Variable:
    """A value that changes as a loop runs. It lives in a register."""

    def __init__(self, initial: Value) -> None:
        self._slot, self._dtype = cgutils.alloca_once_value(builder(), initial.raw), initial.dtype

    @property
    def value(self) -> Value:
        return Value(builder().load(self._slot), self._dtype)

    @value.setter
    def value(self, new: Value) -> None:
        builder().store(new.raw, self._slot)


@contextlib.contextmanager
def _guarded_loop(enters: Value, repeats: Callable[[], Value], unroll: int) -> Iterator[None]:
    """A loop that tests at its end. LLVM is told to leave it alone: it is already as wide as it should be."""
    b = builder()
    body, done = b.append_basic_block("body"), b.append_basic_block("done")
    b.cbranch(enters.raw, body, done)
    b.position_at_end(body)
    _return_if_stopped(b)
    yield
    node = ir.MDValue(b.module, (), name=str(len(b.module.metadata)))
    node.operands = node, b.module.add_metadata(["llvm.loop.unroll.count", _I32(unroll)])
    b.cbranch(repeats().raw, body, done).set_metadata("llvm.loop", node)
    b.position_at_end(done)


def loop_while(condition: Callable[[], Value], unroll: int = 1) -> contextlib.AbstractContextManager[None]:
    """A run-time loop."""
    return _guarded_loop(condition(), condition, unroll)


@contextlib.contextmanager
def loop(
    start: "Value | int", stop: "Value | int", step: "Value | int" = 1, unroll: int = 1
) -> Iterator[Value]:
    """A run-time loop over ``range(start, stop, step)``."""
    index = Variable(first := constant(0).like(start))
    # With "!=", LLVM can count down to zero, which frees a register.
    with _guarded_loop(first < stop, lambda: index.value.compare("!=" if step == 1 else "<", stop), unroll):
        current = index.value
        yield current
        index.value = Value(builder().add(current.raw, first.like(step).raw, flags=["nsw"]), int64)


def when(condition: Value) -> Any:
    return builder().if_then(condition.raw)


def either(condition: Value) -> Any:
    """``with either(condition) as (then, otherwise)``, each of which is a ``with`` block in turn."""
    return builder().if_else(condition.raw)


class _Sizes:
    def __init__(self, words: Pointer, names: Sequence[str]) -> None:
        self._words, self._names = words, list(names)

    def __getattr__(self, name: str) -> Value:
        return self._words[self._names.index(name)]


def _wrap(raw: Any, kind: Any) -> Any:
    if isinstance(kind, types.Integer):
        return Value(raw, int64)
    words = Pointer(Value(raw, int64), int64)
    return _Sizes(words, kind.names) if isinstance(kind, Sizes) else words


def _widened(kinds: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(types.int64 if isinstance(kind, types.Integer) else kind for kind in kinds)


def emitted(function: Callable[..., Value | None]) -> Callable[..., Any]:
    """Make a vector function callable from Numba. It takes integers, sizes and pointers to int64."""
    result = types.void if inspect.signature(function).return_annotation is None else types.int64

    def generate(context: Any, ir_builder: Any, signature: Any, args: Sequence[Any]) -> Any:
        with _setting(_builder, ir_builder):
            value = function(*map(_wrap, args, signature.args))
        return context.get_dummy_value() if value is None else value.raw

    return Primitive(lambda *kinds: result(*_widened(kinds)), generate)


def emitted_kernel(function: Callable[[Value, Value, Any, Pointer], None]) -> Callable[..., None]:
    """A kernel whose outer loops are emitted too. It reads its sizes once, as any store might have changed them."""

    @emitted
    def body(task: Value, worker: Value, p: Any, buffers: Pointer) -> None:
        function(task, worker, SimpleNamespace(**{name: getattr(p, name) for name in p._names}), buffers)

    return lambda task, worker, p, buffers: body(task, worker, p, buffers)


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make a Python function part of a kernel. It can neither raise nor allocate."""
    lower = functools.cache(lambda kinds, *_: lowered(function, kinds))

    def callee(kinds: Sequence[Any]) -> Any:
        return lower(_widened(kinds), target(), _stoppable.get())

    def generate(context: Any, ir_builder: Any, signature: Any, args: Sequence[Any]) -> Any:
        _return_if_stopped(ir_builder)
        called = callee(signature.args)
        context.add_linking_libs([called.library])
        return context.call_internal(ir_builder, called.fndesc, signature, args)

    return Primitive(lambda *kinds: callee(kinds).signature, generate)


# For a kernel's Python: ``as_pointer(address, np.int32)``, and ``stack_words(count)`` with a constant count.
as_pointer: Callable[[int, type], Any] = Primitive(
    lambda address, kind: types.CPointer(kind.dtype)(types.int64, kind),
    lambda context, b, signature, args: b.inttoptr(args[0], context.get_value_type(signature.return_type)),
)
stack_words: Callable[[int], Any] = Primitive(
    lambda count: types.CPointer(types.int64)(count),
    lambda context, b, signature, args: cgutils.alloca_once(b, _I64, signature.args[0].literal_value),
)
