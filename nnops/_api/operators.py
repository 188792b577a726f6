"""Python's binary operators on arrays."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from nnops import _api
from nnops._api.host import is_foreign_array
from nnops._base.errors import BAD_PROBLEM, blame

if TYPE_CHECKING:
    from nnops._api.array import Array

Binary: TypeAlias = Callable[[Any, Any], "Array"]

_OPERANDS = (bool, int, float, complex, np.ndarray, np.generic, list, tuple)


def is_operand(value: object) -> bool:
    """Whether our operators handle `value`. If not, as for xarray's and Dask's arrays, Python tries its methods."""
    return isinstance(value, _OPERANDS) or (is_foreign_array(value) and not hasattr(value, "__array_ufunc__"))


def _method(name: str, compute: Binary) -> Binary:
    def method(self: Any, other: Any, /) -> Any:
        if type(other) is not type(self) and not is_operand(other):
            return NotImplemented
        try:
            return compute(self, other)
        except BAD_PROBLEM as error:
            blame(error, name)
            raise

    return method


def _binary(op: str) -> tuple[Binary, Binary, Binary]:
    """The operator, its reflection and its in-place form."""
    return (
        _method(op, lambda x, other: _api.operands.binary(op, x, other)),
        _method(op, lambda x, other: _api.operands.binary(op, other, x)),
        _method(op, lambda x, other: _api.operands.update(op, x, other)),
    )


class Operators:
    __slots__ = ()
    __hash__ = None  # type: ignore[assignment]

    __add__, __radd__, __iadd__ = _binary("add")
    __sub__, __rsub__, __isub__ = _binary("subtract")
    __mul__, __rmul__, __imul__ = _binary("multiply")
    __truediv__, __rtruediv__, __itruediv__ = _binary("divide")
    __floordiv__, __rfloordiv__, __ifloordiv__ = _binary("floor_divide")
    __mod__, __rmod__, __imod__ = _binary("remainder")
    __pow__, __rpow__, __ipow__ = _binary("power")
    __and__, __rand__, __iand__ = _binary("bitwise_and")
    __or__, __ror__, __ior__ = _binary("bitwise_or")
    __xor__, __rxor__, __ixor__ = _binary("bitwise_xor")
    __lshift__, __rlshift__, __ilshift__ = _binary("left_shift")
    __rshift__, __rrshift__, __irshift__ = _binary("right_shift")

    __eq__: Binary = _binary("equal")[0]  # type: ignore[assignment]
    __ne__: Binary = _binary("not_equal")[0]  # type: ignore[assignment]
    __lt__, __le__ = _binary("less")[0], _binary("less_equal")[0]
    __gt__, __ge__ = _binary("greater")[0], _binary("greater_equal")[0]

    __matmul__ = _method("matmul", lambda x, other: _api.linear_algebra.matmul(x, other))
    __rmatmul__ = _method("matmul", lambda x, other: _api.linear_algebra.matmul(other, x))
    __imatmul__ = _method("matmul", lambda x, other: _api.linear_algebra.matmul_in_place(x, other))
