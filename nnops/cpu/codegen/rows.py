"""Loading and storing the vectors of a row, whose elements may be adjacent, all the same one, or any distance apart."""

from nnops.cpu.codegen.lanes import Mask
from nnops.cpu.codegen.vectors import Pointer, Value, from_lanes, when
from nnops.cpu.map.rows import Access
from nnops.cpu.runtime.memory import CACHE_LINE

_AHEAD = 2048  # bytes


class Elements:
    """A row that starts at `start`. A repeated element is loaded here, so make it outside the loop along the row."""

    def __init__(self, start: Pointer, step: Value, access: Access) -> None:
        self._start, self._step, self._access = start, step, access
        self._repeated = start.load() if access is Access.REPEATED else None

    def load(self, index: Value, lanes: int, mask: Mask = None) -> Value:
        """The first lane is never masked off."""
        if self._repeated is not None:
            return self._repeated.broadcast(lanes)
        if self._access is Access.DENSE:
            return (self._start + index).load(lanes, mask)
        first, *others = self._places(index, lanes)
        if mask is not None:
            others = [first.unless(mask.lane(lane), place) for lane, place in enumerate(others, 1)]
        return from_lanes([place.load() for place in (first, *others)])

    def store(self, index: Value, vector: Value, mask: Mask = None) -> None:
        if self._access is Access.DENSE:
            (self._start + index).store(vector, mask)
            return
        for lane, place in enumerate(self._places(index, vector.lanes)):
            if mask is None:
                place.store(vector.lane(lane))
                continue
            with when(mask.lane(lane)):
                place.store(vector.lane(lane))

    def prefetch(self, index: Value, lanes: int) -> None:
        """What a loop at `index` will come to soon. The hardware's own prefetching stops at the end of each page."""
        if self._access is Access.DENSE:
            itemsize = self._start.dtype.itemsize
            for distance in range(_AHEAD, _AHEAD + lanes * itemsize, CACHE_LINE):
                (self._start + index + distance // itemsize).prefetch()

    def _places(self, index: Value, lanes: int) -> list[Pointer]:
        places = [self._start + index * self._step]
        while len(places) < lanes:
            places.append(places[-1] + self._step)
        return places
