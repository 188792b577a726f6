"""Batcher's odd-even merge, from which both backends build their sorting networks."""

from collections.abc import Callable
from typing import TypeVar

Wire = TypeVar("Wire")


def merged(a: list[Wire], b: list[Wire], compare: Callable[[Wire, Wire], tuple[Wire, Wire]]) -> list[Wire]:
    """Two sorted lists of any lengths as one. `compare` adds a comparator, and gives its lower and higher output."""
    if not a or not b:
        return a + b
    if len(a) == len(b) == 1:
        return list(compare(a[0], b[0]))
    lowest, *evens = merged(a[::2], b[::2], compare)
    odds = merged(a[1::2], b[1::2], compare)
    pairs = [wire for pair in zip(odds, evens, strict=False) for wire in compare(*pair)]
    return [lowest, *pairs, *odds[len(evens) :], *evens[len(odds) :]]
