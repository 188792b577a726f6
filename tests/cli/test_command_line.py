"""``nnops bench`` and ``nnops info``."""

import os
import re
import subprocess
import sys

import pytest
from helpers import normal, run_python
from onnx_models import model_of, node, value

import nnops as nn
from nnops._cli import main

ESCAPE = "\x1b]0;owned\x07\n"


@pytest.fixture
def nnops(capsys):
    """Runs the command in this process, and returns its status, output and errors."""

    def run(*arguments):
        threads = nn.get_num_threads()
        try:
            status = main([*map(str, arguments)])
        except SystemExit as leaving:
            status = leaving.code
        finally:
            nn.set_num_threads(threads)
        return status, *capsys.readouterr()

    return run


def saved(data, folder, name="a modèl.ONNX"):
    (folder / name).write_bytes(data)
    return folder / name


def network(shape=("n", 8, 7, 6), name="image"):
    nodes = [
        node("Conv", [name, "w"], ["c"], auto_pad="SAME_UPPER", strides=[2, 1]),
        node("Softmax", ["c"], ["y"], axis=1),
    ]
    return model_of(nodes, {name: shape}, constants={"w": normal((16, 8, 3, 2))}).SerializeToString()


def one(kind, dtype="float32"):
    return model_of([node(kind, ["x"], ["y"])], {"x": [2, 3]}, [value("y", None, dtype)]).SerializeToString()


def table_of(output):
    header, *rows = (re.split(" {2,}", line.strip()) for line in output.split("\n\n")[1].splitlines())
    assert header == ["#", "operator", "shapes", "algorithm", "time, us", "share", "GFLOP/s"]
    return rows


def test_bench_times_a_model_and_its_layers(nnops, device, tmp_path):
    status, output, errors = nnops("bench", saved(network(), tmp_path), "--device", device, "--runs", 4)
    assert status == 0, errors
    for field in ("load", "first call", "warm call"):
        assert re.search(rf"^{field} +[0-9.]+ m?s", output, re.MULTILINE)
    assert "the median of 4 " in output
    assert re.search(r"timing \[#+\] 4/4\n", errors)
    assert "\r" not in errors

    convolution, softmax, total = table_of(output)
    assert convolution[1].startswith("conv2d")
    assert re.fullmatch(r"\[[1768,]+\], \[16,8,3,2\] -> \[1,16,4,6\]", convolution[2])
    assert (softmax[1], total[0]) == ("softmax", "all")
    microseconds, share, speed = float(convolution[4]), float(convolution[5][:-1]), float(convolution[6])
    assert microseconds + float(softmax[4]) == pytest.approx(float(total[1]), abs=0.2)
    assert share + float(softmax[5][:-1]) == pytest.approx(100, abs=0.2)
    assert speed == pytest.approx(2 * 4 * 6 * 16 * 48 / microseconds / 1e3, rel=0.1, abs=0.1)


@pytest.mark.parametrize("shape", ["3,8,9,6", "image=3x8x9x6"])
def test_bench_takes_shapes_threads_and_a_top(shape, nnops, tmp_path):
    path = saved(network(("n", 8, "rows", 6)), tmp_path)
    _, output, _ = nnops("bench", path, "--shape", shape, "--threads", 1, "--runs", 1, "--top", 1)
    assert "y: float32[3, 16, 5, 6]" in output
    assert "1 thread" in output
    assert len(table_of(output)) == 2


def test_bench_times_sizes_that_change(nnops, tmp_path, monkeypatch):
    seen, call = [], nn.Model.__call__
    monkeypatch.setattr(nn.Model, "__call__", lambda model, x: (seen.append(x.shape), call(model, x))[1])
    path = saved(network(("n", 8, "rows", 6)), tmp_path)
    status, output, errors = nnops("bench", path, "--shape", "1..3,8,5..13,6", "--runs", 5)
    assert status == 0, errors
    assert re.search(r"^new size .* the median of 4 .* in all", output, re.MULTILINE)
    assert "image: float32[2, 8, 9, 6]" in output
    assert sorted(seen[:5]) == [(1, 8, 5, 6), (1, 8, 7, 6), (2, 8, 9, 6), (3, 8, 11, 6), (3, 8, 13, 6)]


def test_after_warm_a_new_process_compiles_nothing(tmp_path):
    path, cache = saved(network(("n", 8, "rows", 6)), tmp_path), dict(NNOPS_CACHE_DIR=str(tmp_path / "cache"))
    command = "import sys; from nnops._cli import main; sys.exit(main(sys.argv[1:]))"
    assert re.search(
        r"[1-9]\d* files", run_python(command, "warm", str(path), "--shape", "1,8,5..40,6", **cache)
    )
    source = """
        import sys, numpy as np, nnops as nn
        model = nn.load_model(sys.argv[1])
        for rows in (6, 17, 39, *[20] * 8):
            assert model(np.ones((1, 8, rows, 6), np.float32)).shape == (1, 16, (rows + 1) // 2, 6)
        assert "numba" not in sys.modules
    """
    run_python(source, str(path), **cache)


def test_warm_fails_if_it_cannot_keep_its_kernels(nnops, tmp_path, monkeypatch):
    path = saved(network(), tmp_path)
    monkeypatch.setenv("NNOPS_CACHE_DIR", str(path / "cache"))
    status, _, errors = nnops("warm", path)
    assert status == 1
    assert "NNOPS_CACHE_DIR" in errors


def test_one_shape_serves_the_inputs_that_are_alike(nnops, tmp_path):
    inputs = {"a": ["n", "tokens"], "b": ["n", "tokens"], "c": [1]}
    path = saved(model_of([node("Sum", [*inputs], ["y"])], inputs).SerializeToString(), tmp_path)
    _, output, _ = nnops("bench", path, "--shape", "2,5", "--runs", 1)
    assert "a: float32[2, 5], b: float32[2, 5], c: float32[1]" in output


def test_a_named_shape_serves_the_parts_of_a_cache(nnops, tmp_path):
    inputs = {"x": [1, "new", 1], "key": ["old", 1, "n"], "value": ["old", 1, "n"]}
    inputs |= {"past_key": [1, "old", 4], "past_value": [1, "old", 4]}
    path = saved(model_of([node("Sum", [*inputs], ["y"])], inputs).SerializeToString(), tmp_path)
    shapes = "x=1,1,1", "key=2,1,4", "value=1,1,4", "past_key=1,3,4"
    _, output, _ = nnops(
        "bench", path, *(part for shape in shapes for part in ("--shape", shape)), "--runs", 1
    )
    assert "value: float32[1, 1, 4], past_key: float32[1, 3, 4], past_value: float32[1, 3, 4]" in output


def test_bench_times_a_model_whose_shapes_depend_on_data(nnops, tmp_path):
    status, output, _ = nnops("bench", saved(one("NonZero", "int64"), tmp_path), "--runs", 2)
    assert status == 0
    assert "int64[2, 6]" in output
    assert table_of(output)[-1][0] == "all"


def test_on_a_terminal_the_bar_moves_and_is_erased(nnops, tmp_path, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    _, _, errors = nnops("bench", saved(network(), tmp_path), "--runs", 3)
    assert re.search(r"\rtiming \[ +\] 0/3", errors)
    assert re.search(r"\r +\r$", errors)
    assert "\n" not in errors


def test_control_characters_stay_off_the_terminal(nnops, tmp_path):
    runnable, refused = saved(network(name=ESCAPE), tmp_path), saved(one(ESCAPE), tmp_path, "b.onnx")
    for path in (runnable, refused, tmp_path / f"{ESCAPE}.onnx"):
        _, output, errors = nnops("bench", path, "--runs", 1)
        assert r"\x1b]0;owned\x07" in output + errors
        assert (output + errors).replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "required"),
        (["frob"], "invalid choice"),
        (["bench", "missing.onnx"], "missing.onnx: No such file"),
        (["bench", "open.pt"], ".onnx or .tflite"),
        (["bench", "cut.onnx"], "truncated"),
        (["bench", "open.onnx"], "Give its sizes with --shape"),
        (["bench", "open.onnx", "--shape", "1,7,6,9"], "--shape gives (1, 7, 6, 9)"),
        (["bench", "open.onnx", "--shape", "x=1"], "['image']"),
        (["bench", "open.onnx", "--shape", "1,a"], "sizes such as"),
        (["bench", "open.onnx", "--shape", "999999,8,999999,6"], "limit"),
        (["bench", "open.onnx", "--shape", "1,8,9..5,6"], "must rise"),
        (["bench", "open.onnx", "--shape", "1,8..9,5,6"], "--shape gives (1, 9, 5, 6)"),
        (["warm", "open.onnx"], "Give its sizes with --shape"),
        (["bench", "open.onnx", "--device", "gpu"], '"cpu", "cl" or "cl:N"'),
        (["bench", "open.onnx", "--runs", "0"], "positive integer"),
        (["bench", "open.onnx", "--threads", "9999"], "256"),
        (["info", "--timeout", "nan"], "positive number"),
    ],
)
def test_an_error_is_one_line(arguments, message, nnops, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(network(("n", 8, "rows", 6)), tmp_path, "open.onnx")
    saved(network()[:200], tmp_path, "cut.onnx")
    status, output, errors = nnops(*arguments)
    assert (status != 0, output, errors.count("\n")) == (True, "", 1)
    assert message in errors


def info(**environment):
    command = [sys.executable, "-m", "nnops", "info"]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, env=os.environ | environment)


def test_info_tests_each_device(cl):
    done = info(NNOPS_NUM_THREADS="3")
    assert (done.returncode, done.stderr) == (0, "")
    for fact in (
        nn.__version__,
        "numba",
        "instruction set",
        f"{os.environ['NNOPS_CACHE_DIR']}: ",
        "MB, writable",
        "SIMD width",
        "rates: lanes",
    ):
        assert fact in done.stdout
    assert re.search(r"^threads +3,", done.stdout, re.MULTILINE)
    assert f'{nn.Device(cl).description} (this is "cl")' in done.stdout
    assert done.stdout.count("self-test passed") == len(nn.devices())


@pytest.fixture
def meddle(tmp_path, monkeypatch):
    """Runs a statement in the self-test of one subject, before it starts."""

    def plant(subject, statement):
        source = f"import os, sys, time\nif sys.orig_argv[-1] == {subject!r}:\n    {statement}\n"
        (tmp_path / "sitecustomize.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path)

    return plant


def in_place_of(name, body):
    return f"import {name.split('.')[0]}; {name} = lambda *args, **keywords: {body}"


@pytest.mark.parametrize(
    ("subject", "statement", "status", "message"),
    [
        ("list", in_place_of("pyopencl.get_platforms", "[]"), 0, r"not available: .*pip install"),
        ("list", "sys.modules['pyopencl'] = None", 0, r"not available: PyOpenCL does not load"),
        ("list", in_place_of("pyopencl.get_platforms", "os.kill(os.getpid(), 9)"), 1, r"listing.*crashed.*\n.*OCL_ICD"),
        ("cl:0", in_place_of("pyopencl.Context", r"os._exit(os.write(2, b'\x1b oh') * 0)"), 1, r"crashed.*x1b oh"),
        ("cl:0", in_place_of("nnops.conv2d", "nnops.zeros(1)"), 1, r"wrong answer.*\n.*To mend it: Update"),
    ],
    ids=["no driver", "no PyOpenCL", "a crash while listing", "an exit in the driver", "a wrong answer"],
)  # fmt: skip
def test_info_survives_a_broken_driver(subject, statement, status, message, cl, nnops, meddle):
    meddle(subject, statement)
    found, output, _ = nnops("info")
    assert found == status
    assert re.search(r"^cpu .*\n.*\n +self-test passed", output, re.MULTILINE)
    assert re.search(message, output)


def test_info_keeps_a_calibration_for_later_processes(cl, nnops, meddle, tmp_path, monkeypatch):
    if nn.Device("cl:0")._backend.context.rates_origin == "fitted":
        pytest.skip("this device keeps its fitted rates")
    monkeypatch.setenv("NNOPS_CACHE_DIR", str(tmp_path / "cache"))
    meddle(
        "cl:0",
        "from nnops.cl.convolution import calibration as c; c.measure_rates = lambda context: c.Rates(4, 2, 8)",
    )
    with (tmp_path / "sitecustomize.py").open("a") as file:  # the self-test would compile into the new cache
        file.write(
            "import nnops._cli.probe as p; p._test = lambda device: p._report(checks=0, relative_error=0)\n"
        )
    for arguments in (["--calibrate"], []):
        status, output, _ = nnops("info", *arguments)
        assert status == 0
        assert "measured rates: lanes 4, bytes per cycle 2, launch cycles 8," in output
    monkeypatch.setenv("NNOPS_CACHE_DIR", str(tmp_path / "sitecustomize.py" / "cache"))
    status, _, errors = nnops("info", "--calibrate")
    assert status == 1
    assert "can't keep a calibration" in errors


def test_info_outlasts_a_driver_that_hangs(nnops, meddle):
    meddle("list", in_place_of("pyopencl.get_platforms", "time.sleep(1000)"))
    status, output, _ = nnops("info", "--timeout", 1.5)
    assert status == 1
    assert "listing devices: no answer within 1.5 s" in output


def test_info_names_bad_settings(cl, tmp_path):
    (tmp_path / "file").touch()
    done = info(
        NNOPS_CACHE_DIR=str(tmp_path / "file" / "cache"), NNOPS_NUM_THREADS="many", NNOPS_CL_DEVICE="abacus"
    )
    assert (done.returncode, done.stderr) == (1, "")
    for message in (
        "NOT writable",
        "NNOPS_NUM_THREADS must be a positive integer",
        "Correct NNOPS_CL_DEVICE",
    ):
        assert message in done.stdout
