"""A rule's options, as the key of a cache."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from nnops._base.dtypes import SUPPORTED
from nnops._core.convolution.requantization import QuantizedRule
from nnops._core.map.activations import Activation


def fingerprint(options: Sequence[Any]) -> Hashable:
    """A key that tells apart what a rule tells apart, though Python hashes 1, 1.0 and True alike, and 0.0 and -0.0."""
    return tuple(
        [
            value
            if (kind := type(value)) in _SELF_DESCRIBING
            else (kind, value or repr(value))
            if kind in _COMMON
            else _typed(value)
            for value in options
        ]
    )


def _typed(value: Any) -> object:
    if isinstance(value, _SEQUENCES):
        return fingerprint(value)
    if isinstance(value, np.ndarray):
        return np.ndarray, value.dtype, _typed(value.tolist())
    if isinstance(value, _IMMUTABLE):
        return type(value), value or repr(value)
    return object()  # it could change behind the cache's back, so it never matches


_SELF_DESCRIBING = frozenset({int, str, bytes, type(None), type(_typed), Activation, QuantizedRule})
_COMMON = frozenset({bool, float, *map(type, SUPPORTED)})  # immutable, and worth a short cut
_SEQUENCES = (tuple, list)
_IMMUTABLE = (int, float, str, np.generic, np.dtype, range)
