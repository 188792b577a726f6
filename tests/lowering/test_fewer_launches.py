"""The rewrites that spare an OpenCL device launches."""

import numpy as np
import pytest
from fake_devices import H200
from helpers import assert_close, normal, put
from internals import planning_as, tensor_cores, without_plans

import nnops as nn
from nnops.cl.driver.profile import DeviceProfile


def checked_steps(function, cl, x, dtype=np.float32, **tolerance):
    """`function(x, place)` in float64 on the CPU is the reference. `place` moves and casts its constants."""
    exact = function(nn.asarray(x.astype(dtype).astype(float)), lambda w: w.astype(dtype).astype(float))
    compiled = nn.compile(lambda x: function(x, lambda w: put(cl, w.astype(dtype))[0]))
    (x,) = put(cl, x.astype(dtype))
    for _ in range(3):  # the last call is replayed
        assert_close(compiled(x), np.asarray(exact), dtype, **tolerance)
    return nn.explain(compiled, x).steps


def gates_of(means, place, hidden):
    channels = means.shape[-1]
    first, second = normal((hidden, channels)) / channels**0.5, normal((channels, hidden)) / hidden**0.5
    units = nn.silu(nn.linear(means, place(first), place(normal((hidden,)))))
    return nn.sigmoid(nn.linear(units, place(second)))


@pytest.mark.parametrize(
    ("shape", "hidden", "dtype"),
    [
        ((2, 9, 7, 24), 6, np.float32),
        ((1, 40, 33, 8), 1, np.float32),
        ((3, 2, 3, 260), 300, np.float32),
        ((2, 13, 11, 136), 20, np.float16),
        ((1, 5, 3, 131), 7, np.float16),
    ],
)
@pytest.mark.parametrize("pool", [nn.global_avg_pool, lambda x, keepdims: x.mean((1, 2), keepdims=True)])
def test_excitation_is_one_step(cl, shape, hidden, dtype, pool):
    def block(x, place):
        return x * gates_of(pool(x, keepdims=True), place, hidden)

    (step,) = checked_steps(block, cl, normal(shape) + normal((shape[0], 1, 1, shape[3])), dtype)
    assert step.algorithm == "squeeze and excite"


@pytest.mark.parametrize("units", [4, 100])
def test_excitation_in_one_launch_is_right_whether_or_not_its_groups_meet(cl, units):
    """A CPU runs only a few work-groups at a time, so most give up waiting for the others."""

    def block(x, place):
        return x * gates_of(x.mean((1, 2), keepdims=True), place, 70)

    with without_plans(cl) as context:
        context.has_device_fence |= context.is_cpu
        context.compute_units = units
        checked_steps(block, cl, normal((2, 25, 24, 136)) + normal((2, 1, 1, 136)), np.float16)


def test_excitation_has_the_same_bits_in_one_launch_as_in_two(cl):
    (x,) = put(cl, normal((2, 25, 24, 136), np.float16))

    def block(x):
        return x * gates_of(x.mean((1, 2), keepdims=True), lambda w: put(cl, w.astype(np.float16))[0], 70)

    def result(may_meet):
        with without_plans(cl) as context:
            context.has_device_fence = may_meet and (context.has_device_fence or context.is_cpu)
            context.compute_units = 100
            return np.asarray(nn.compile(block)(x))

    np.testing.assert_array_equal(result(True), result(False))


def test_excitation_takes_a_residual_and_a_start_that_is_not_aligned(cl):
    def block(flat, place):
        x, shortcut = flat[1:241].reshape(2, 10, 12), flat[250:490].reshape(2, 10, 12)
        return nn.relu(gates_of(x.mean(1), place, 5)[:, None] * x * 0.5 + shortcut)

    assert len(checked_steps(block, cl, normal((500,)))) == 1


@pytest.mark.parametrize(
    "block",
    [
        lambda x, place: x * gates_of(x.max(1), place, 5)[:, None],
        lambda x, place: x * gates_of(x.mean(1) + 1, place, 5)[:, None],
        lambda x, place: x * gates_of(x.mean(0), place, 5)[:, None],
        lambda x, place: x * gates_of(x.mean(2), place, 5)[:, None],
        lambda x, place: x * gates_of(x.mean(1), place, 5)[None],
        lambda x, place: x * gates_of(x.mean(1), place, 5)[::-1, None],
        lambda x, place: x * gates_of(x.mean(1).T, place, 5)[:, None],
        lambda x, place: x.mT * gates_of(x.mean(1), place, 5)[:, None],
    ],
)
def test_what_only_looks_like_excitation_keeps_its_meaning(cl, block):
    checked_steps(block, cl, normal((8, 8, 8)))


def test_the_projections_of_attention_are_one_layer(cl):
    def block(x, place):
        def heads(seed, has_bias=True, gain=1.0):
            bias = place(normal((16,), seed=seed)) if has_bias else None
            y = nn.linear(x, place(normal((16, 12), seed=seed) / 4), bias) * gain
            return y.reshape(2, 5, 2, 8).transpose(0, 2, 1, 3)

        return nn.attention(heads(1, gain=0.25), heads(2, has_bias=False), heads(3))

    steps = checked_steps(block, cl, normal((2, 5, 12)))
    assert [step.result for step in steps if "linear" in step.operator] == ["float32[10, 1, 1, 48]"]


def test_layers_stay_apart_if_their_input_changes_between_them(cl):
    def block(x, place):
        x = x * 2
        first = nn.linear(x, place(normal((8, 12))))
        x[0] += 1
        return first.sum(0) + nn.linear(x, place(normal((8, 12), seed=1))).sum(0)

    assert sum("linear" in step.operator for step in checked_steps(block, cl, normal((6, 12)))) == 2


def test_a_replay_follows_its_arguments_wherever_they_start(cl):
    function = nn.compile(lambda x, y: (nn.softmax(x + y), x.sum(0)))
    values = normal((4, 3, 8))
    (stack,) = put(cl, values)
    kept = []
    for first, second, is_view in [(0, 1, False), (1, 2, False), (3, 1, True), (2, 3, False), (0, 2, True)]:
        x, y = (stack[i] if is_view else stack[i].copy() for i in (first, second))
        kept.append((function(x, y), values[first], values[second]))
    for (shares, totals), x, y in kept:
        assert_close(shares, np.exp(x + y) / np.exp(x + y).sum(1, keepdims=True))
        assert_close(totals, x.sum(0))


@pytest.mark.parametrize("count", [5, 9000])
def test_a_bad_index_is_reported_though_later_steps_have_run(cl, count):
    def look_up(table, rows):
        picked = table[rows + 0]  # later steps use the buffer of these indices again
        return nn.scatter_nd(table, (rows * 0).cumsum()[:, None] + rows[:, None], picked, reduction="add")

    values, compiled = normal((4, 3)), nn.compile(look_up)
    good = np.arange(count) % 8 - 4
    for _ in range(3):
        counts = np.bincount(good % 4)[:, None]
        assert_close(compiled(*put(cl, values, good)), values * (1 + counts), bound=1e-4)
        for wrong in (4, -(2**40)):
            bad = np.where(np.arange(count) == 3, wrong, good)
            with pytest.raises(IndexError, match=f"index {wrong} is out of range for axis 0, of size 4"):
                compiled(*put(cl, values, bad))


def test_a_bad_index_leaves_an_argument_as_it_was(cl):
    def clear(table, rows):
        table[rows] = 0

    for function in clear, nn.compile(clear):
        for _ in range(3):
            table, rows = put(cl, np.ones(4, np.float32), np.array([1, 4]))
            with pytest.raises(IndexError, match="index 4"):
                function(table, rows)
            assert table.tolist() == [1] * 4
            function(table, rows - 1)
            assert table.tolist() == [0, 1, 1, 0]


def layer(x, place, filters, seed=0):
    return nn.linear(x, place(normal((filters, x.shape[-1]), seed=seed) / 4), place(normal((filters,))))


@pytest.mark.parametrize("filters", [16, 24])
def test_attention_with_the_sequence_first_needs_no_copies(cl, filters):
    def block(x, place):
        x = nn.layer_norm(x)
        parts = nn.split(layer(x.transpose(1, 0, 2), place, 48), 3, axis=-1)
        q, k, v = (part.reshape(5, 6, 8).transpose(1, 0, 2).reshape(3, 2, 5, 8) for part in parts)
        y = layer(nn.attention(q, k, v).transpose(2, 0, 1, 3).reshape(15, 16), place, filters, seed=1)
        return x + y.reshape(5, 3, filters).transpose(1, 0, 2)

    steps = checked_steps(block, cl, normal((3, 5, filters)))
    assert [step.operator for step in steps] == ["layer_norm", "linear", "attention", "linear+add"]
    assert steps[1].inputs[0] == f"float32[3, 5, 1, 1, {filters}]"


def test_a_layer_on_transposed_rows_keeps_them_apart(cl):
    def block(x, place):
        y = layer(x.transpose(2, 0, 1, 3), place, 8)
        return y[1:] * y.sum(0)

    checked_steps(block, cl, normal((2, 3, 4, 12)))


@pytest.mark.parametrize(("channels", "dtype"), [(8, np.float16), (10, np.float32)])
def test_shifted_windows_take_one_pass_each_way(cl, channels, dtype):
    def block(x, place):
        rolled = nn.roll(nn.roll(x, -1, axis=1), -1, axis=2)
        windows = rolled.reshape(2, 2, 3, 2, 3, channels).transpose(0, 1, 3, 2, 4, 5).reshape(8, 9, channels)
        y = layer(nn.softmax(layer(windows, place, channels), 1), place, channels, seed=1)
        image = y.reshape(2, 2, 2, 3, 3, channels).transpose(0, 1, 3, 2, 4, 5).reshape(x.shape)
        return x + nn.roll(nn.roll(image, 1, axis=1), 1, axis=2)

    steps = checked_steps(block, cl, normal((2, 6, 6, channels)), dtype)
    assert [step.algorithm == "regroup" for step in steps] == [True, False, False, True, False]


def test_shuffled_channels_are_gathered_once(cl):
    def block(x, place):
        halves = x[:, :, :, 1:9], nn.softmax(x[:, :, :, 12:])
        return layer(nn.channel_shuffle(nn.concat(halves, axis=-1), 2), place, 8)

    assert sum(step.algorithm == "regroup" for step in checked_steps(block, cl, normal((2, 3, 3, 20)))) == 1


def test_merging_patches_is_one_copy(cl):
    def block(x, place):
        return nn.concat([x[:, row::2, column::2] for column in (0, 1) for row in (0, 1)], axis=-1)

    assert len(checked_steps(block, cl, normal((2, 6, 4, 3)))) == 1


def test_a_transition_in_float16_pools_before_its_layer(cl):
    def block(x, place):
        return nn.avg_pool2d(nn.conv2d(nn.relu(x), place(normal((8, 1, 1, 16)))), 2)

    steps = checked_steps(block, cl, normal((2, 6, 4, 16)), np.float16)
    assert [step.operator for step in steps] == ["relu+avg_pool2d", "conv2d"]


@pytest.mark.parametrize(
    ("key", "is_view"),
    [
        ((np.arange(6).reshape(2, 3),), True),
        ((slice(None), np.array([[4, 2, 0], [4, 2, 0]]) - 5), True),
        ((np.array([[1], [5]]), np.array([0, 2, 4])), True),
        ((np.array([[0, 1, 2], [2, 3, 5]]),), False),
        ((np.array([-1, 0, 1]),), False),
    ],
)
def test_constant_indices_in_even_steps_are_a_view(cl, key, is_view):
    steps = checked_steps(lambda x, place: (x[::-1] + 1)[key] * 2, cl, normal((6, 5, 2)))
    assert any(step.algorithm == "gather" for step in steps) != is_view


@pytest.mark.parametrize(
    ("queries", "mask"), [([1, 1, 1, 1, 1], "[2, 1, 1, 5]"), ([1, 1, 1, 1, 2], "[2, 1, 5, 5]")]
)
def test_a_mask_that_repeats_for_each_query_is_stored_once(cl, queries, mask):
    def block(x, place):
        bias = place(np.array(queries, float))[:, None] * x[:, :1, None, :, 0]
        return nn.attention(x, x, x, mask=bias)

    steps = checked_steps(block, cl, normal((2, 3, 5, 8)))
    assert [step.result for step in steps[:-1]] == [f"float32{mask}"]


def test_zeros_of_both_signs_are_no_repetition(cl):
    def block(x):
        signs = nn.copysign(x, np.array([[0.0], [-0.0]], np.float32))
        return signs[:, None] + signs, signs * 2

    assert nn.compile(block)(*put(cl, np.ones(3, np.float32)))[1].tolist() == [[2] * 3, [-2] * 3]


def between_casts(x, place):
    dtype = np.float64 if x.dtype == np.float64 else np.float16  # the reference rounds nothing
    first, last, bias = (place(normal(shape) / 8).astype(dtype) for shape in [(64, 3, 7, 7), (10, 64), (10,)])
    y = nn.conv2d(x.astype(dtype), first, stride=2, layout="NCHW", activation="relu")
    return nn.linear(y.max((2, 3)), last, bias).astype(x.dtype)


def test_layers_in_float16_take_and_give_float32(cl):
    steps = checked_steps(between_casts, cl, normal((1, 3, 20, 20)), bound=2e-3)
    assert [step.operator for step in steps] == ["astype+conv2d", "max", "linear+astype"]


def test_a_first_layer_on_tensor_cores_takes_float32(cl):
    with without_plans(cl) as context:
        context.has_fast_local_memory, context.compute_units = True, 2  # so small a layer then fills them
        with tensor_cores(cl):
            first, *_ = checked_steps(between_casts, cl, normal((2, 3, 64, 64)), bound=2e-3)
    assert first.operator == "astype+conv2d"
    assert "mma" in first.tile


NORMS = {
    "sum": lambda x, place: nn.layer_norm(x * 3 + place(normal((5, 24))) + 100, *map(place, normal((2, 24)))),
    "unaligned": lambda x, place: nn.layer_norm(x[:, ::-1, 1:21] * x[:, :, :1]),
    "odd": lambda x, place: nn.layer_norm(x[:, :, :7] + x[0, 0, 7:14]),
    "mask": lambda x, place: nn.softmax(nn.where(np.arange(48).reshape(2, 1, 24) % 5 > 0, x / 4, -np.inf)),
    "windows": lambda x, place: nn.layer_norm(x).transpose(1, 0, 2).copy(),
    "look-up": lambda x, place: nn.layer_norm(
        x.reshape(10, 24)[np.array([[9, -2, 0], [3, 3, 1]])] + x[0, :3]
    ),
}


@pytest.mark.parametrize("name", NORMS)
def test_a_norm_of_rows_takes_over_its_neighbours(cl, name):
    steps = checked_steps(NORMS[name], cl, normal((2, 5, 24)), bound=2e-5)
    assert [step.algorithm for step in steps] == ["normalize"]


@pytest.mark.parametrize(
    "block",
    [
        lambda x, place: nn.layer_norm(x.transpose(0, 2, 1) * 2),
        lambda x, place: nn.layer_norm(x).transpose(0, 2, 1).copy(),
        lambda x, place: nn.layer_norm(x)[:, :, ::-1].copy(),
        lambda x, place: nn.layer_norm(x).reshape(20, 12)[1:-1].copy(),
        lambda x, place: nn.layer_norm(x.reshape(20, 12)[np.array([[0, 3], [7, 1]])].reshape(2, 24) * 2),
        lambda x, place: nn.layer_norm(y := x * 2) + y,
    ],
)
def test_a_norm_leaves_steps_that_break_its_rows_or_have_other_readers(cl, block):
    assert len(checked_steps(block, cl, normal((2, 5, 24)))) > 1


@pytest.mark.parametrize(("old", "new"), [(np.float32, np.float16), (np.float16, np.float32)])
def test_a_norm_casts_its_result(cl, old, new):
    x, compiled = normal((3, 24), old), nn.compile(lambda x: nn.rms_norm(x).astype(new))
    assert_close(compiled(*put(cl, x)), np.asarray(nn.rms_norm(x.astype(float))), new)
    assert [step.operator for step in nn.explain(compiled, *put(cl, x)).steps] == ["rms_norm+astype"]


def test_a_norm_that_looks_rows_up_reports_a_bad_index(cl):
    table, shift = normal((6, 8), np.float16), normal((8,))
    embed = nn.compile(lambda table, ids: nn.layer_norm(table[ids].astype(np.float32) + shift))
    for ids in np.array([[5, -6, 2], [0, -1, 1], [3, 3, 4]]):
        assert_close(embed(*put(cl, table, ids)), np.asarray(nn.layer_norm(table[ids].astype(float) + shift)))
        with pytest.raises(IndexError, match=f"index {2**40} is out of range"):
            embed(*put(cl, table, np.array([0, 2**40, 1])))
    assert [step.algorithm for step in nn.explain(embed, *put(cl, table, ids)).steps] == ["host", "normalize"]


@pytest.mark.parametrize("rows", [1, 15, 200])
def test_a_residual_fuses_though_it_tips_the_choice_between_two_kernels(cl, rows):
    x, w = put(cl, normal((rows, 16)), normal((16, 16)))
    profile = DeviceProfile(H200)
    profile.has_sm80 = False  # tracing copies the weights, by a kernel that this device has to build
    with planning_as(cl, profile):
        (step,) = nn.explain(nn.compile(lambda x: nn.linear(x, w) + x), x).steps
    assert step.operator == "linear+add"
