"""lstm."""

import numpy as np
import operator_reference as reference
import pytest
from helpers import assert_close, assert_equal, normal, put
from hypothesis import given, settings
from hypothesis import strategies as st

import nnops as nn

BACKWARDS = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


def check(
    device, steps, batch, hidden, direction, lengths=None, cell_clip=None, batch_first=False, dtype=np.float32
):
    directions, features = len(BACKWARDS[direction]), 7
    x, h, c = (
        normal(s, dtype, i)
        for i, s in enumerate([(steps, batch, features), *[(directions, batch, hidden)] * 2])
    )
    w, r = ((normal((directions, 4 * hidden, n)) / n**0.5).astype(dtype) for n in (features, hidden))
    bias = normal((directions, 4 * hidden), dtype)
    *operands, on_device = put(device, x.swapaxes(0, 1) if batch_first else x, w, r, bias, h, c, lengths)
    options = dict(lengths=on_device, direction=direction, cell_clip=cell_clip, batch_first=batch_first)
    y, state = nn.lstm(*operands[:4], state=operands[4:], **options)

    ends = [steps] * batch if lengths is None else lengths
    parts = zip(w, r, bias, h, c, BACKWARDS[direction], strict=True)
    ys, *states = zip(
        *(reference.lstm(x, *p[:5], ends, p[5], cell_clip or np.inf) for p in parts), strict=True
    )
    assert_close(np.asarray(y).swapaxes(0, 1) if batch_first else y, np.concatenate(ys, -1), dtype)
    for found, exact in zip(state, states, strict=True):
        assert_close(found, np.stack(exact), dtype)


@settings(max_examples=30)
@given(
    steps=st.integers(1, 6),
    batch=st.sampled_from([1, 2, 3, 7, 19]),
    hidden=st.sampled_from([3, 16, 37]),
    direction=st.sampled_from(list(BACKWARDS)),
    cell_clip=st.sampled_from([None, 0.5]),
    batch_first=st.booleans(),
    data=st.data(),
)
def test_any_small_layer(device, steps, batch, hidden, direction, cell_clip, batch_first, data):
    lengths = data.draw(st.none() | st.lists(st.integers(0, steps), min_size=batch, max_size=batch))
    check(device, steps, batch, hidden, direction, lengths, cell_clip, batch_first)


@pytest.mark.parametrize(("hidden", "lengths"), [(300, [3]), (330, [2]), (330, [3, 0, 1, 3, 2, 3, 3])])
def test_weights_that_are_shared_out(device, hidden, lengths):
    check(device, 3, len(lengths), hidden, "bidirectional", lengths)


@pytest.mark.parametrize(("batch", "hidden"), [(1, 100), (600, 70)])
def test_weights_that_one_work_group_reads_at_every_step(device, batch, hidden):
    check(device, 3, batch, hidden, "reverse")


def test_float16_is_computed_in_float32(device):
    check(device, 50, 3, 16, "forward", dtype=np.float16)


def test_plain_weights_no_state_and_nan_in_one_sequence(device):
    x, w, r = normal((4, 3, 5)), normal((24, 5)), normal((24, 6))
    x[2, 1, 0] = np.nan
    y, (h, c) = nn.lstm(*put(device, x, w, r))
    with np.errstate(invalid="ignore"):
        exact = reference.lstm(x, w, r, 0, np.zeros((3, 6)), np.zeros((3, 6)), [4] * 3, backwards=False)
    for found, expected in zip((y, h, c), exact, strict=True):
        assert_close(found, expected, np.float32)
    assert_equal(np.isnan(np.asarray(y)).sum(axis=(0, 2)), [0, 12, 0])


def test_asking_an_empty_batch_and_the_kind_of_the_answer(device):
    x, w, r, y, state = (
        nn.ArraySpec(s, device=device) for s in [(9, 2, 5), (24, 5), (24, 6), (9, 2, 6), (2, 6)]
    )
    assert nn.infer(nn.lstm, x, w, r, state=(state, state)) == (y, (state, state))
    assert nn.explain(nn.lstm, x, w, r).flops == 2 * 9 * 2 * 24 * (5 + 6)
    assert nn.lstm(*put(device, normal((9, 0, 5)), normal((24, 5)), normal((24, 6))))[0].shape == (9, 0, 6)
    y, (h, c) = nn.lstm(normal((9, 2, 5)), normal((24, 5)), normal((24, 6)))
    assert type(y) is type(h) is type(c) is np.ndarray


def test_an_infinite_weight_saturates_its_gate(device):
    x, w, r, h = normal((1, 2, 4)), normal((1, 28, 4)), normal((1, 28, 7)), normal((1, 2, 7))

    def outputs(weight):
        r[0, 3, -1] = weight
        return np.asarray(nn.lstm(*put(device, x, w, r), state=put(device, h, h))[0])

    assert_close(outputs(np.inf), outputs(1e30))
