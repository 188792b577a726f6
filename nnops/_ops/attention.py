"""Scaled dot-product attention."""

from __future__ import annotations

import numpy as np

from nnops._base.array_like import ArrayLike
from nnops._base.dtypes import floating, require_real
from nnops._base.options import Precision
from nnops._core.attention.problem import attention as rule
from nnops._interop.call import Call, SameKind
from nnops._interop.signatures import operator
from nnops._ops.staging import dense
from nnops._runtime.devices import default_dtype
from nnops._runtime.precision import in_force


@operator
def attention(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    *,
    mask: ArrayLike | None = None,
    causal: bool = False,
    scale: float | None = None,
    precision: Precision = "default",
    out: ArrayLike | None = None,
) -> SameKind:
    """Return ``softmax(q @ k.mT * scale + mask) @ v``, in memory that grows only linearly with the lengths.

    Parameters
    ----------
    q : array_like
        ``(..., heads, queries, depth)``. The leading axes of all the operands broadcast.
    k, v : array_like
        ``(..., heads, keys, depth)``, where `v` may have another depth. They may have fewer heads than `q`. Each
        then serves a run of neighbouring heads of `q`.
    mask : array_like, optional
        It broadcasts to ``(..., heads, queries, keys)``. A boolean one keeps the keys where it is true, and a float
        one is added to the scores. A query with no key left gives zeros.
    causal : bool
        Whether query ``i`` sees only the keys up to ``i``. A `mask` applies as well.
    scale : float, optional
        By default, ``1 / sqrt(depth)``.
    precision : {"default", "strict", "fast"}
        As for `conv2d`.

    Returns
    -------
    array
        ``(..., heads, queries, depth of v)``, in the promoted dtype of `q`, `k` and `v`. Its leading axes lie in
        memory in the order of those of `q`.

    Examples
    --------
    >>> q, v = np.zeros((2, 4)), np.array([[1.0], [3.0]])
    >>> nn.attention(q, q, v, causal=True)
    array([[1.],
           [2.]])
    """
    call = Call((q, k, v), mask, out=out)
    given = dict(zip("qkv", call.tensors, strict=False))
    require_real(**{name: x.dtype for name, x in given.items()})
    dtype = default_dtype(call.device, floating(np.result_type(*(x.dtype for x in given.values()))))
    tensors = [x if x.dtype == dtype else dense(call.device, x, dtype, name) for name, x in given.items()]
    return call.finish(rule, (causal, scale, in_force(precision)), (*tensors, *call.tensors[3:]))
