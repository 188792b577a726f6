"""`frozen` behaves as a frozen dataclass does."""

import dataclasses
import pickle

import pytest

from nnops._base.frozen import frozen


@frozen
class Point:
    x: int
    y: int = 2


@frozen
class Tagged(Point):
    tag: str = dataclasses.field(default="", repr=False)


def test_values_compare_by_their_class_and_fields():
    assert Point(1) == Point(y=2, x=1) == pickle.loads(pickle.dumps(Point(1)))
    assert len({Point(1), Point(1, 2), Point(1, 3), Tagged(1), Tagged(1, tag="a")}) == 4
    assert dataclasses.replace(Tagged(1, 5, "a"), x=0) == Tagged(0, 5, "a")
    assert repr(Tagged(1, tag="a")) == "Tagged(x=1, y=2)"


@pytest.mark.parametrize(
    ("args", "keywords"), [((), {}), ((1, 2, 3), {}), ((1,), {"z": 0}), ((1, 2), {"x": 1})]
)
def test_other_fields_are_refused(args, keywords):
    with pytest.raises(TypeError, match="fields of Point"):
        Point(*args, **keywords)


def test_nothing_can_change():
    with pytest.raises(dataclasses.FrozenInstanceError):
        Point(1).x = 2
    with pytest.raises(dataclasses.FrozenInstanceError):
        del Point(1).y
