"""How long users wait: for a new process's first answer, and for inputs whose sizes keep changing."""

import gc
import statistics
import tempfile
import time
import timeit
from functools import partial

import numpy as np

import nnops as nn

from . import zoo
from .engines import onnx_session
from .method import check, has, settle, table
from .processes import compile_to_bytecode, python

BOUND = 1e-4
FIRST_ANSWER = {
    "nnops": "import nnops; y = nnops.load_model({path!r})(inputs); y = y[0] if type(y) is tuple else y",
    "ONNX Runtime": "import onnxruntime as ort; options = ort.SessionOptions(); "
    "options.intra_op_num_threads = {threads}; y = ort.InferenceSession({path!r}, options).run(None, inputs)[0]",
}
SCRIPT = "import numpy as np; inputs = dict(np.load({stem!r} + '.npz')); {answer}; np.save({result!r}, y)"


def first_answer(contender, name, cache):
    """Seconds from the start of a process to its end, and its first output."""
    path, result = zoo.path(name), f"{cache}/result.npy"
    answer = FIRST_ANSWER[contender].format(path=str(path), threads=nn.get_num_threads())
    start = time.perf_counter()
    python(SCRIPT.format(stem=str(path.with_suffix("")), answer=answer, result=result), NNOPS_CACHE_DIR=cache)
    return time.perf_counter() - start, np.load(result)


def unfused_answer(name, file=None):
    """ONNX Runtime's, without its products of uint8 by int8, which saturate on a CPU that lacks VNNI."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    options.add_session_config_entry("session.disable_quant_qdq", "1")  # QDQ layers stay in float32
    options.add_session_config_entry("session.x64quantprecision", "1")  # integer operators get uint8 weights
    # At a lower level, the weights are left as they are.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    return onnxruntime.InferenceSession(file or zoo.path(name), options).run(None, zoo.sample(name))[0]


def check_answer(name, ours, theirs):
    """`theirs` is ONNX Runtime's. In int8, a step's difference in one layer grows in the next."""
    expected, bound = (unfused_answer(name), 0.1) if "int8" in name else (theirs, 10 * BOUND)
    check(name, ours, expected, bound)


def start_times(name):
    """With an empty cache, with a warm one, and with ONNX Runtime. The last two are medians of three."""
    compile_to_bytecode()
    zoo.path(name).read_bytes()  # so that no contender waits for the disk
    with tempfile.TemporaryDirectory() as cache:
        cold, ours = first_answer("nnops", name, cache)
        rounds = [[first_answer(contender, name, cache) for contender in FIRST_ANSWER] for _ in range(3)]
    check_answer(name, ours, rounds[0][1][1])
    return cold, *(statistics.median(seconds for seconds, _ in runs) for runs in zip(*rounds, strict=True))


def start_table(times):
    rows = [
        [name, *(f"{s:.2f}" for s in (cold, warm, peer)), f"{cold / peer:.1f}", f"{warm / peer:.2f}"]
        for name, (cold, warm, peer) in times.items()
    ]
    means = (statistics.geometric_mean(row[i] / row[2] for row in times.values()) for i in (0, 1))
    header = [
        "a first answer, s",
        "empty cache",
        "warm cache",
        "ONNX Runtime",
        "empty over it",
        "warm over it",
    ]
    return table(header, [*rows, ["**geometric mean**", "", "", "", *(f"**{mean:.2f}**" for mean in means)]])


def sentences(run):
    """100 batches of sentences, no two of one shape."""
    rng = np.random.default_rng(0)
    for place in rng.permutation(4 * 120)[:100]:
        ids = rng.integers(zoo.VOCABULARY, size=(1 + place % 4, 8 + place // 4))
        yield run(dict(input_ids=ids, attention_mask=np.ones_like(ids)))[0]


def generation(run):
    """64 tokens after a prompt of 8. The tokens are fixed, so that rounding can't set the contenders apart."""
    tokens = np.random.default_rng(0).integers(zoo.VOCABULARY, size=(1, 8 + 64))
    past = [np.zeros((1, zoo.DECODER_HEADS, 0, zoo.HEAD_DEPTH), np.float32)] * (2 * zoo.DECODER_LAYERS)
    for end in range(8, 8 + 64):
        new = np.arange(past[0].shape[2], end)[None]
        inputs = dict(
            input_ids=tokens[:, new[0]], attention_mask=np.ones((1, end), np.int64), position_ids=new
        )
        logits, *past = run(inputs | {f"past_{i}": part for i, part in enumerate(past)})
        yield logits[:, -1]


def photos(run):
    rng = np.random.default_rng(0)
    for index in range(20):
        yield run(dict(image=rng.standard_normal((1, 3, 224 + 16 * index, 640 - 12 * index), np.float32)))[1]


WORKLOADS = {
    "MiniLM on 100 inputs of new sizes": ("minilm", sentences),
    "distilgpt2, 64 tokens with a growing cache": ("distilgpt2", generation),
    "a detector on images of 20 sizes": ("detector", photos),
}


def with_nnops(path, device="cpu"):
    model = nn.load_model(path, device=device)
    return lambda inputs: y if type(y := model(inputs)) is tuple else (y,)


def with_onnx_runtime(path):
    session = onnx_session(path, nn.get_num_threads())
    return lambda inputs: session.run(None, inputs)


def timed(workload, load):
    """The seconds of loading and of the calls, and their results. Making the inputs is not counted."""
    gc.collect()  # of the last contender's model
    settle()
    start, run, calls = time.perf_counter(), load(), []
    loading = time.perf_counter() - start

    def clocked(inputs):
        start = time.perf_counter()
        results = run(inputs)
        calls.append(time.perf_counter() - start)
        return results

    results = list(workload(clocked))
    return loading, sum(calls), results


def changing_row(label):
    """Each round loads the model anew, so that every shape is new to it. The first only fills the disk cache."""
    (name, workload), times = WORKLOADS[label], []
    for _ in range(4):
        nn.Device("cpu")._plans.clear()
        ours, theirs = (
            timed(workload, partial(load, zoo.path(name))) for load in (with_nnops, with_onnx_runtime)
        )
        times.append((ours[1], theirs[1], sum(ours[:2]) / sum(theirs[:2])))
    for result, expected in zip(ours[2], theirs[2], strict=True):
        check(label, result, expected, BOUND)
    ours, theirs, with_loading = map(statistics.median, zip(*times[1:], strict=True))
    return [label, f"{ours:.2f}", f"{theirs:.2f}", f"**{ours / theirs:.2f}**", f"{with_loading:.2f}"]


def _sentences_on_opencl():
    """Each call downloads its result, and so waits for the device."""
    path = zoo.path("minilm")
    list(sentences(with_nnops(path, "cl")))  # compiles the kernels
    nn.Device("cl")._plans.clear()
    _, new, results = timed(sentences, partial(with_nnops, path, "cl"))
    for result, expected in zip(results, sentences(with_onnx_runtime(path)), strict=True):
        check("MiniLM", result, expected, BOUND)
    run = with_nnops(path, "cl")

    def warm_seconds(inputs):
        return [statistics.median(timeit.repeat(partial(run, inputs), number=1, repeat=12)[5:])]

    warm = sum(sentences(warm_seconds))
    return (
        f"MiniLM takes {new:.2f} s on 100 inputs of new sizes, which is {new / warm:.1f} times the {warm:.2f} s "
        "that they take when every shape is warm."
    )


def needing_the_zoo(section):
    def report():
        if has("onnx", "onnxruntime", "torchvision", "transformers"):
            yield section()
        else:
            yield "The zoo is left out: it needs the `peers` extra and torchvision."

    return report


starting = needing_the_zoo(lambda: start_table({name: start_times(name) for name in zoo.NAMES}))
changing = needing_the_zoo(
    lambda: table(
        ["changing sizes, s", "nnops", "ONNX Runtime", "ours over its", "with loading"],
        map(changing_row, WORKLOADS),
    )
)
changing_on_opencl = needing_the_zoo(_sentences_on_opencl)
