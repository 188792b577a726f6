"""What a compiled function promises its caller."""

import inspect
import pickle
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pytest
from every_operator import QUANT, each_operator
from helpers import DATA, any_values, assert_close, assert_equal, dtype_on, normal, put
from test_standard import DATA_DEPENDENT, PROGRAMS, Data

import nnops as nn

IMAGE, W = normal((2, 9, 7, 16)), normal((16, 3, 3, 16))


@nn.compile
def decorated(x, scale=2):
    """Its docstring."""
    return x * scale


def block_on(device):
    (w,) = put(device, W)
    return lambda x: nn.conv2d(nn.relu(nn.conv2d(x, w, padding=1) + x), w, padding=1)


@each_operator
def test_every_operator_replays(device, call):
    """Its operands and results are the function's own, so that it goes into a command buffer."""

    def function(*arrays):
        result = call.function(*(nn.where(True, x, x) for x in arrays), **call.options)
        return [nn.where(True, y, y) for y in map(nn.asarray, leaves(result))]

    def leaves(result):
        parts = [leaf for part in result for leaf in leaves(part)] if isinstance(result, tuple) else [result]
        return [getattr(part, "values", part) for part in parts]

    compiled = nn.compile(function)
    if call.function is nn.non_max_suppression:
        with pytest.raises(nn.UnsupportedError, match="needs the values"):
            compiled(*put(device, *call.arrays))
        return
    for turn in range(3):
        arrays = put(device, np.roll(call.arrays[0], turn), *call.arrays[1:])
        for found, wanted in zip(compiled(*arrays), function(*arrays), strict=True):
            assert_close(found, wanted, wanted.dtype)


@pytest.mark.parametrize("program", PROGRAMS, ids=lambda program: program[:40])
def test_the_standards_functions_as_constants_and_as_steps(program):
    def function(arrays):
        data = object.__new__(Data)
        vars(data).update(arrays)
        return eval(f"[{program}]", {"xp": nn, "d": data})

    arrays = vars(Data(nn, 0))
    results = [nn.compile(lambda: function(arrays))()]
    if not any(word in program for word in DATA_DEPENDENT):
        compiled = nn.compile(function)
        compiled(vars(Data(nn, 0)))
        results.append(compiled(arrays))
    for found in results:
        for y, wanted in zip(found, function(arrays), strict=True):
            np.testing.assert_allclose(y, wanted, rtol=1e-10, atol=1e-10, strict=True)


def test_it_is_traced_once_for_each_spec(device):
    seen = []
    compiled = nn.compile(lambda x, power=1: (seen.append(x.shape), x * power)[1])
    x, y = put(device, normal((4, 3)), normal((3, 4)))
    for array in (x, x + 1, y.T, y, x, x.astype(nn.int32)):
        assert_equal(compiled(array), array)
    assert seen == [(4, 3), (3, 4), (4, 3)]
    powers = [
        compiled(x.astype(nn.int32), power=value) for value in (1, 1.0, 0.0, -0.0, np.nan, float("nan"))
    ]
    assert len(seen) == 3 + 5
    assert [power.dtype.kind for power in powers[:2]] == ["i", "f"]
    assert (np.signbit(powers[2]) != np.signbit(powers[3])).all()


def test_results_never_alias(device):
    (constant,) = put(device, normal((3,)))
    compiled = nn.compile(lambda x: (x + 1, x, x[::-1], constant, nn.ones(3, device=device)))
    (x,) = put(device, normal((3,), seed=1))
    wanted = [np.array(y) for y in compiled(x)]
    for _ in range(3):
        for y, values in zip(compiled(x), wanted, strict=True):
            assert_equal(y, values)
            y[...] = 0


def test_arrays_that_it_closes_over_keep_the_values_they_had_when_traced(device):
    w, shift = put(device, W.copy(), normal((16,)))
    compiled = nn.compile(lambda x: nn.conv2d(x, w) * shift[0] + nn.tanh(x[:, 2:, 2:] + shift))
    (x,) = put(device, IMAGE)
    nn.explain(compiled, x)
    wanted = np.array(compiled.__wrapped__(x))
    w[...], shift[...] = 0, 0
    assert_close(compiled(x), wanted)


def test_a_numpy_array_that_changes_during_the_trace():
    def function(x):
        scratch = np.zeros(3, np.float32)
        for value in (1, 10):
            scratch[:] = value
            x = x + scratch
        return x

    assert_equal(nn.compile(function)(np.zeros(3, np.float32)), [11] * 3)


def test_writing_to_a_constant_is_refused(device):
    (state,) = put(device, np.zeros(3))
    with pytest.raises(ValueError, match="a constant of the compiled function"):
        nn.compile(lambda x: state.__iadd__(x))(state.copy() + 1)
    assert_equal(state, [0, 0, 0])


def test_its_own_arrays_start_afresh_on_each_call(device):
    def function(x):
        total = nn.asarray([1.0, 2.0], device=device)
        total[0] += x[0]
        return total

    compiled, (x,) = nn.compile(function), put(device, np.array([5.0]))
    assert [compiled(x).tolist() for _ in range(3)] == [[6, 2]] * 3


@pytest.mark.parametrize(
    "pick", [lambda a: (a[:4], a[4:]), lambda a: (a[:4], a[2:6]), lambda a: (a[::2], a[:4])]
)
def test_arguments_are_updated_in_place_even_if_they_overlap(device, pick):
    def function(x, y):
        x += y
        x[0] = 7
        return x * y

    compiled = nn.compile(function)
    for _ in range(2):
        ours, theirs = put(device, np.arange(8.0), np.arange(8.0))
        assert_equal(compiled(*pick(ours)), function(*pick(theirs)))
        assert_equal(ours, theirs)


def test_a_read_only_argument_is_not_written():
    x = np.zeros(3)
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        nn.compile(lambda x: x.__iadd__(1))(x)


@pytest.mark.parametrize(
    "ask", ["bool(y > 0)", "float(y)", "np.asarray(y)", "x[x > 0]", "x.tolist()", "np.sort_complex(x)"]
)
def test_control_flow_on_values_names_the_line(device, ask):
    def function(x):
        y = x.sum()  # noqa: F841
        return eval(compile(f"\n\n{ask}", "my script.py", "eval"))

    with pytest.raises(nn.UnsupportedError, match=r'"my script.py", line 3'):
        nn.compile(function)(*put(device, normal((3,))))


def test_the_error_quotes_the_line():
    def function(x):
        if x.sum() > 0:
            return x

    with pytest.raises(
        nn.UnsupportedError, match=rf"line {inspect.getsourcelines(function)[1] + 1}.*if x.sum"
    ):
        nn.compile(function)(np.ones(3))


def test_control_flow_on_constants_works(device):
    (w,) = put(device, np.array([1.0, -3.0]))
    assert_equal(nn.compile(lambda x: x if w.sum() > 0 else x[w < 0])(w), [-3])


def test_values_are_still_checked(device):
    x, good, bad = put(device, np.arange(4.0), np.array([3, 0]), np.array([1, -5]))
    take, power = nn.compile(lambda x, i: x[i + 0] + 1), nn.compile(lambda i: 2 ** (i + 0))
    for _ in range(3):
        assert_equal(take(x, good), [4, 1])
        assert_equal(power(good), [8, 1])
    with pytest.raises(IndexError, match="index -5 is out of range"):
        take(x, bad)
    with pytest.raises(ValueError, match="negative power"):
        power(bad)
    with pytest.raises(IndexError, match="index -5 is out of range"):
        nn.compile(lambda x: x[bad])(x)
    assert_equal(take(x, good), [4, 1])


def test_what_a_trace_would_freeze_is_refused():
    @dataclass
    class Box:
        x: object

    escaped = []
    nn.compile(lambda x: escaped.append(x + 1))(IMAGE)
    for function, error, words in [
        (lambda x: x + nn.random.default_rng().random(()), nn.UnsupportedError, "repeat one draw"),
        (lambda x: x + escaped[0], nn.UnsupportedError, "needs the values"),
        (Box, TypeError, "got a Box"),
    ]:
        with pytest.raises(error, match=words):
            nn.compile(function)(IMAGE)
    with pytest.raises(TypeError, match="a Box that holds an array"):
        decorated(IMAGE, Box(IMAGE))
    with pytest.raises(TypeError, match="takes a function"):
        nn.compile(3)


def test_nested_arguments_and_results_keep_their_form_and_kind(device):
    compiled = nn.compile(lambda pair, *, more: {"sum": [pair[0] + more["x"], pair[1]], "ndim": pair[0].ndim})
    x, values = put(device, normal((3,)), any_values((3,), np.int8))
    result = compiled((x, nn.QuantizedArray(values, QUANT)), more={"x": x})
    assert (result["ndim"], result["sum"][0].device, result["sum"][1].quant) == (1, device, QUANT)
    assert_equal(result["sum"][0], 2 * x)
    assert type(decorated(IMAGE.astype(">f4")[:, ::-1])) is np.ndarray
    assert_equal(decorated(np.zeros((0, 3))), np.zeros((0, 3)))


def test_data_can_cross_devices_inside(cl):
    compiled = nn.compile(lambda x: nn.linalg.inv((x + 1).to_device(cl) * 2).to_device("cpu") + x)
    for seed in range(3):
        x = normal((4, 4), dtype_on(cl, np.float64), seed)
        assert_close(compiled(x), np.linalg.inv(2 * (x + 1)) + x)


def test_compiled_functions_nest_and_decorate_methods():
    class Scaler:
        @nn.compile
        def __call__(self, x):
            return decorated(x, 3) + 1

    assert [step.operator for step in nn.explain(Scaler(), IMAGE).steps] == ["multiply+add"]
    assert_close(Scaler()(IMAGE), IMAGE * 3 + 1)
    assert nn.infer(lambda x: decorated(x)[0], IMAGE).shape == IMAGE.shape[1:]
    assert (decorated.__name__, decorated.__doc__) == ("decorated", "Its docstring.")


def test_a_layer_first_made_inside_works_afterwards(device):
    layers = []

    def function(x):
        layers.append(nn.Conv2d(nn.asarray(W, device=device) * 2))
        return layers[0](x)

    (x,) = put(device, IMAGE)
    assert_close(nn.compile(function)(x), layers[0](x))


def test_threads_share_one(device):
    traces, block = [], block_on(device)
    compiled = nn.compile(lambda x: (traces.append(1), block(block(x)))[1])
    images = put(device, *(normal(IMAGE.shape, seed=seed) for seed in range(8)))
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda x: [np.asarray(compiled(x)) for _ in range(12)], images))
    assert len(traces) == 1
    for x, (first, *others) in zip(images, results, strict=True):
        assert_close(first, block(block(x)))
        assert all(np.array_equal(first, other) for other in others)


def test_nan_stays_in_its_windows_on_a_tape(device):
    (w,) = put(device, W)

    def function(x):
        x = x * 2
        return nn.relu(nn.conv2d(x, w, padding=1, algorithm="winograd") * 3 + x)[..., ::-1].copy()

    compiled, spoiled = nn.compile(function), IMAGE.copy()
    spoiled[1, 4, 3, 2] = np.nan
    for x in put(device, IMAGE, IMAGE, spoiled, IMAGE):
        assert_close(compiled(x), function(x))


def test_a_profile_sees_each_step(device):
    compiled, (x,) = nn.compile(block_on(device)), put(device, IMAGE)
    for _ in range(3):
        compiled(x)
    with nn.profile() as profile:
        compiled(x)
    steps = {event.step: event.operator for event in profile.events}
    assert steps == {0: "conv2d+add+relu", 1: "conv2d"}


def test_tuning_reaches_the_fused_steps(tmp_path, monkeypatch):
    monkeypatch.setenv("NNOPS_CACHE_DIR", str(tmp_path))
    w = normal((16, 1, 1, 16))
    compiled = nn.compile(lambda x: nn.relu(nn.conv2d(x, w, algorithm="gemm") + x))
    before = compiled(IMAGE)
    assert [step.operator for step in nn.tune(compiled, IMAGE).steps] == ["conv2d+add+relu"]
    assert len(list(tmp_path.glob("tuning/*"))) == 1
    assert_close(compiled(IMAGE), before)


def test_a_notebook_gets_a_table_with_names_escaped():
    table = nn.explain(nn.compile(block_on("cpu")), IMAGE)
    assert table._repr_html_().count("<tr>") == 3
    object.__setattr__(table.steps[0], "operator", "<script>&")
    assert "&lt;script&gt;&amp;" in table._repr_html_()


def test_a_pickle_holds_only_the_function():
    layer = nn.Conv2d(W, padding=1)
    for compiled in (decorated, nn.compile(nn.relu), nn.compile(layer)):
        wanted, data = compiled(IMAGE), pickle.dumps(compiled)
        assert len(data) < W.nbytes + 1000
        assert_equal(pickle.loads(data)(IMAGE), wanted)


def test_a_pickle_in_format_1_opens():
    compiled = pickle.loads((DATA / "compiled-1.pickle").read_bytes())
    assert_equal(compiled(np.array([-1.0, 2.0])), [0, 2])


def test_a_result_is_laid_out_as_in_the_plain_function(device):
    def function(x, y):
        z = x.T + y
        z.reshape(-1)[0] = 9
        return z + nn.full(z.shape, x[0, 0])

    arrays = put(device, normal((3, 4)), normal((4, 3)))
    assert_close(nn.compile(function)(*arrays), function(*arrays))
    assert_close(function(*arrays)[0, 0], 9 + arrays[0][0, 0])


@pytest.mark.parametrize("x", [np.zeros(6)[::2], np.zeros(3, ">f8")], ids=["strided", "big-endian"])
def test_any_form_of_argument_is_updated_and_not_returned(x):
    result = nn.compile(lambda x: x.__iadd__(1))(x)
    assert x.tolist() == result.tolist() == [1, 1, 1]
    assert not np.shares_memory(x, result)


def test_an_unpickled_constant_is_copied_though_it_lies_in_bytes():
    w = pickle.loads(pickle.dumps(np.ones(1000, np.float32), protocol=4))

    def refilling(x):
        w[:] = 1
        first = x + w
        w[:] = 2
        return first + w

    assert_equal(nn.compile(refilling)(np.zeros(1000, np.float32)), np.full(1000, 3))


def test_a_read_only_constant_is_copied_too():
    constant = np.ones(3)
    view, constant.flags.writeable = constant[:], False
    compiled = nn.compile(lambda x: x + constant)
    compiled(np.zeros(3))
    view[:] = 5
    assert_equal(compiled(np.zeros(3)), [1, 1, 1])


def counting_traces(**options):
    traced = []

    def double(x):
        traced.append(len(x))
        return x + x

    return nn.compile(**options)(double), traced


def test_the_traces_used_longest_ago_are_dropped_with_one_warning():
    double, traced = counting_traces(max_traces=3)
    with warnings.catch_warnings(action="error"):
        for size in (1, 2, 3, 1, 2, 3, 1):
            double(np.ones(size))
    with pytest.warns(UserWarning, match=r"double.*traced anew.*max_traces=3") as caught:  # noqa: PT031
        for size in (4, 1, 5, 1, 6, 1, 2):
            assert_equal(double(np.ones(size)), np.full(size, 2.0))
    assert [warning.filename for warning in caught] == [__file__]
    assert traced == [1, 2, 3, 4, 5, 6, 2]


def test_traces_for_other_thread_counts_do_not_pile_up():
    (double, traced), before = counting_traces(max_traces=2), nn.get_num_threads()
    try:
        with warnings.catch_warnings(action="error"):
            for count in (1, 2, 1, 2):
                nn.set_num_threads(count)
                assert_equal(double(np.ones(3)), np.full(3, 2.0))
    finally:
        nn.set_num_threads(before)
    assert traced == [3] * 4


def test_max_traces_is_checked_and_pickled():
    with pytest.raises(ValueError, match="max_traces"):
        nn.compile(nn.relu, max_traces=0)
    with pytest.raises(ValueError, match="max_traces"):
        nn.compile(nn.relu, max_traces=2.5)
    relu = pickle.loads(pickle.dumps(nn.compile(nn.relu, max_traces=1)))
    relu(np.ones(1))
    with pytest.warns(UserWarning, match="max_traces=1"):
        relu(np.ones(2))
