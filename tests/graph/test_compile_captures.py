"""The plain values in a compiled function's arguments count, and what it takes from outside is fixed with a warning."""

import argparse
import collections
import functools
import logging
import operator
import random
import sys
import types
import warnings
from dataclasses import dataclass

import numpy as np
import pytest
from helpers import assert_equal, put

import nnops as nn

pytestmark = pytest.mark.filterwarnings("error")
X, GAIN, RNG = np.float32([0.6]), 2, np.random.default_rng(0)


class Plain:
    def __init__(self, threshold):
        self.threshold = threshold

    def __call__(self, x):
        return x > self.threshold

    @nn.compile
    def compiled(self, x):
        return x > self.threshold


class Slotted:
    __slots__ = ("threshold", "unset")
    __init__, __call__ = Plain.__init__, Plain.__call__


@dataclass
class Data:
    threshold: object


@dataclass(frozen=True)
class Frozen:
    threshold: object


def cyclic(threshold):
    holder = Plain(threshold)
    holder.others = [holder, {"again": holder}]
    holder.others.append(holder.others)
    return holder


def test_a_method_follows_its_attributes_and_is_traced_once_for_each_value(device):
    traces = []

    class Detector(Plain):
        @nn.compile
        def compiled(self, x):
            traces.append(self.threshold)
            return x > self.threshold

    detector, (x,) = Detector(0), put(device, X)
    for detector.threshold in (0.5, 0.5, 0.8, 0.5, 0.8):
        assert_equal(detector.compiled(x), [detector.threshold == 0.5])
    assert traces == [0.5, 0.8]


@pytest.mark.parametrize(
    "make",
    [
        *(Plain, Slotted, Data, cyclic),
        lambda threshold: types.SimpleNamespace(threshold=threshold),
        lambda threshold: argparse.Namespace(threshold=threshold),
        lambda threshold: type("Settings", (), {"threshold": threshold}),
    ],
)
@pytest.mark.parametrize(
    ("wrap", "unwrap"),
    [
        (lambda holder: holder, lambda holder: holder),
        (lambda holder: Plain({"a": [(holder,)]}), lambda outer: outer.threshold["a"][0][0]),
        (lambda holder: Frozen(collections.deque([holder])), lambda outer: outer.threshold[0]),
        (lambda holder: functools.partial(max, [], default=holder), lambda call: call()),
        (lambda holder: Plain(holder).__call__, lambda method: method.__self__.threshold),
        (lambda holder: nn.compile(Plain(holder)), lambda compiled: compiled.__wrapped__.threshold),
    ],
)
def test_a_value_counts_however_it_is_wrapped(make, wrap, unwrap):
    compiled, argument = nn.compile(lambda x, outer: x > unwrap(outer).threshold), wrap(holder := make(0.5))
    assert_equal(compiled(X, argument), [True])
    holder.threshold = 0.8
    assert_equal(compiled(X, argument), [False])


@pytest.mark.parametrize(
    "bind", [lambda holder: holder, lambda holder: holder.__call__, functools.partial, nn.compile]
)
def test_so_do_the_values_of_a_compiled_object_or_bound_method(bind):
    compiled = nn.compile(bind(holder := Plain(0.5)))
    assert_equal(compiled(X), [True])
    holder.threshold = 0.8
    assert_equal(compiled(X), [False])


def test_an_attribute_that_the_method_sets_counts_only_if_it_reads_it_too():
    class Counting:
        traces = step = 0

        @nn.compile
        def tallied(self, x):
            self.traces += 1
            self.last = x.shape
            return x + 1

        @nn.compile
        def stepped(self, x):
            self.step += 1
            return x * self.step

    counting = Counting()
    for size in (1, 1, 2, 1, 2):
        counting.tallied(np.ones(size, np.float32))
    assert counting.traces == 2
    assert_equal([counting.stepped(X) for _ in range(3)], [X, 2 * X, 3 * X])


def test_attributes_that_the_function_never_reads_cost_no_trace():
    traces = []

    class Detector(Plain):
        @nn.compile
        def compiled(self, x):
            traces.append(1)
            return x > self.threshold

        def step(self, x):
            self.frames += 1
            self.results.append(self.compiled(x))

    detector = Detector(0.5)
    detector.frames, detector.results = 0, []
    for detector.threshold in (0.5, 0.5, 0.8, 0.8, 0.5):
        detector.step(X)
    assert (len(traces), np.ravel(detector.results).tolist()) == (2, [True, True, False, False, True])


class Bare:
    name = "threshold"


class Comparing:
    def __lt__(self, x):
        return self.compared(x)

    def compared(self, x):
        return x > self.threshold


class Copying:
    def __init__(self, other):
        self.level = other.threshold


def by_matching(x, holder):
    match holder:
        case Bare(threshold=level):
            return x > level


def by_name(x, holder, reset=False):
    if reset:
        holder.threshold = 0.5
    return x > getattr(holder, holder.name)


def below(x, holder):
    return holder < x


GETTER = operator.attrgetter("threshold")


@pytest.mark.parametrize(
    "read",
    [
        by_matching,
        by_name,
        below,
        lambda x, holder: x > Copying(holder).level,
        lambda x, holder: x > GETTER(holder),
        lambda x, holder: x > min(vars(holder).values()),
        lambda x, holder: x > float("{0.threshold}".format(holder)),  # noqa: UP030, UP032
    ],
)
def test_an_attribute_counts_however_it_is_read(read):
    compiled, holder = nn.compile(read), Comparing() if read is below else Bare()
    holder.threshold = 0.5
    assert_equal(compiled(X, holder), [True])
    holder.threshold = 0.8
    assert_equal(compiled(X, holder), [False])


def test_an_attribute_of_the_class_counts():
    class Shared(Plain):
        threshold, __init__ = 0.5, object.__init__

    assert_equal((holder := Shared()).compiled(X), [True])
    Shared.threshold = 0.8
    assert_equal(holder.compiled(X), [False])


@pytest.mark.parametrize(
    "wrap", [Plain, Frozen, Data, lambda value: frozenset([value]), lambda value: {value: 0}]
)
def test_one_as_an_int_a_float_and_a_bool_differ(wrap):
    compiled = nn.compile(lambda x, held: x * (held.threshold if hasattr(held, "threshold") else min(held)))
    assert [compiled(np.array([True]), wrap(one)).dtype.kind for one in (1, 1.0, True)] == ["i", "f", "b"]


def test_a_chain_may_be_longer_than_the_stack():
    chain = last = Plain(0.5)
    for _ in range(2 * sys.getrecursionlimit()):
        chain = Plain(chain)
    compiled = nn.compile(lambda x, chain: x > last.threshold)
    assert_equal(compiled(X, chain), [True])


def test_an_objects_arrays_are_constants_until_they_are_replaced():
    holder = Plain(np.float32([0.5]))
    assert_equal(holder.compiled(X), [True])
    holder.threshold[...] = 0.8
    assert_equal(holder.compiled(X), [True])
    holder.threshold = np.float32([0.8])
    assert_equal(holder.compiled(X), [False])
    with pytest.raises(TypeError, match="a Data that holds an array"):
        nn.compile(lambda data: data.threshold + 1)(Data(X))


def test_the_inner_state_of_layers_and_loggers_causes_no_new_trace():
    traces = []

    class Scaled(nn.Linear):
        gain = 1

    class Network:
        def __init__(self):
            self.layers = [kind(np.float32([[2]])) for kind in (nn.Linear, Scaled)]
            self.log = logging.getLogger("a network")

        @nn.compile
        def __call__(self, x):
            traces.append(self.log.debug("traced"))
            return self.layers[1](self.layers[0](x)) * self.layers[1].gain

    network, x = Network(), np.float32([[1]])
    for _ in range(3):
        assert_equal(network(x), network.layers[0](network.layers[1](x)))
    assert len(traces) == 1
    network.layers[1].gain = 3
    assert_equal(network(x), [[12]])


def warned(function, *args):
    """The results of three calls, and their one warning, which points at the caller."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        results = [function(*args) for _ in range(3)]
    assert [(warning.category, warning.filename) for warning in caught] == [(UserWarning, __file__)]
    return results, str(caught[0].message)


def amplified(x):
    return x * GAIN


@pytest.mark.parametrize(
    "function", [amplified, lambda x: nn.compile(amplified)(x), lambda x: next(x * GAIN for _ in "a")]
)
def test_a_changed_global_keeps_its_traced_value_with_a_warning(function, monkeypatch):
    compiled = nn.compile(function)
    compiled(X)
    monkeypatch.setitem(globals(), "GAIN", 3)
    results, message = warned(compiled, X)
    assert_equal(results, [X * 2] * 3)
    assert "`GAIN` was 2" in message


def test_so_does_a_closed_over_number():
    gain, table, holder = 2.0, {"gain": 2, "other": 0}, Plain(0.5)
    functions = {
        "gain": lambda x: x * gain,
        "table['gain']": lambda x: x * table["gain"],
        "holder.threshold": lambda x: holder(x),
    }
    compiled = {name: nn.compile(function) for name, function in functions.items()}
    before = {name: function(X) for name, function in compiled.items()}
    gain, table["gain"], holder.threshold = 3.0, 3, 0.8
    for name, function in compiled.items():
        results, message = warned(function, X)
        assert_equal(results, [before[name]] * 3)
        assert f"`{name}`" in message


def importing(x):
    import random

    return x + random.random()


def draws():
    legacy, python, ours = np.random.RandomState(0), random.Random(0), nn.random.default_rng(0)
    holder, normal = Plain(np.random.default_rng(0)), np.random.normal

    def shuffling(x):
        ours.shuffle(order := list(range(100)))
        return x + order[0]

    return {
        "RNG": lambda x: x + RNG.normal(),
        "legacy": lambda x: x + legacy.rand(1),
        "python": lambda x: x + python.gauss(0, 1),
        "ours": shuffling,
        "holder.threshold": lambda x: x + holder.threshold.random(),
        "normal": lambda x: x + normal(),
        "np.random.rand": lambda x: x + np.random.rand(),
        "random.uniform": lambda x: x + random.uniform(0, 1),
        "random": importing,
        "default_rng()": lambda x: x + np.random.default_rng().random(),
    }


@pytest.mark.parametrize("name", draws())
def test_a_draw_is_repeated_with_a_warning(name):
    (first, *others), message = warned(nn.compile(draws()[name]), X)
    assert_equal(others, [first] * 2)
    assert f"`{name}` drew" in message


def test_a_generator_in_an_argument_is_named_too():
    assert "`rng`" in warned(nn.compile(lambda x, rng: x + rng.random()), X, RNG)[1]
    compiled = nn.compile(lambda x, holder: x + holder.threshold.random())
    assert "`holder.threshold`" in warned(compiled, X, Plain(RNG))[1]


def test_ordinary_functions_get_no_warning():
    calls, gain, missing, w, table = 0, 1000.0, float("nan"), np.float32([1]), {"gain": 1, "epoch": 0}

    @nn.compile
    def function(x, is_training=False):
        nonlocal calls
        calls += 1
        fixed = np.random.default_rng(0).integers(1)
        y = nn.where(x == missing, 0, x * gain * w * table["gain"] * np.pi) + fixed
        return y + RNG.random() if is_training else y

    for size in (1, 2, 1, 2):
        function(np.ones(size, np.float32))
        gain, missing, w = float("1000"), float("nan"), w + 1
        table["epoch"] += RNG.integers(1, 3).item()
    assert calls == 2
