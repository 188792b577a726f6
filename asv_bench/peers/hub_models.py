"""Files as hubs and ONNX Runtime's tools give them out: the examples' models, 4-bit decoders and float16 twins.

`python -m peers.hub_models [examples | decoders | halves]` times a part.
"""

import functools
import inspect
import logging
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import nnops as nn

from . import zoo
from .engines import onnx_session
from .method import check, has, race, table
from .processes import python
from .waiting import BOUND, generation, needing_the_zoo, with_nnops, with_onnx_runtime

TOKENS, PROMPT = 32, 32
# SmolLM2-135M's sizes.
LAYERS, WIDTH, INNER, HEADS, SHARED_HEADS, DEPTH, VOCABULARY = 30, 576, 1536, 9, 3, 64, 49152


class Session:
    """ONNX Runtime, called as a `Model` is."""

    def __init__(self, path):
        self._session = onnx_session(path, nn.get_num_threads())
        self.inputs = [item.name for item in self._session.get_inputs()]

    def __call__(self, **inputs):
        results = self._session.run(None, inputs)
        return results if len(results) > 1 else results[0]


def example_tasks(load):
    """The work of each example once its models are loaded. Piper's noise is off, so that results can be compared."""
    from huggingface_hub import hf_hub_download as download
    from tokenizers import Tokenizer

    folder = Path(__file__).resolve().parents[2] / "examples"
    search, speak, hear = (
        SimpleNamespace(**runpy.run_path(folder / f"{name}.py")) for name in ("search", "speak", "transcribe")
    )
    minilm, words = load(download(search.REPOSITORY, "onnx/model.onnx")), search.load_tokenizer()
    voice, settings = load(download(speak.REPOSITORY, speak.VOICE)), speak.load_settings()
    settings["inference"] |= dict(noise_scale=0, noise_w=0)
    whisper = [load(download(hear.REPOSITORY, name)) for name in hear.FILES]
    tokenizer = Tokenizer.from_file(download(hear.REPOSITORY, "tokenizer.json"))
    speech, rate = speak.speak(voice, settings, speak.PHONEMES), settings["audio"]["sample_rate"]
    heard = np.float32(np.interp(np.arange(0, len(speech), rate / hear.RATE), np.arange(len(speech)), speech))
    pairs = [f"{a} {b}" for a in search.LINES for b in search.LINES]
    return {
        "search.py: 108 lines and a question": lambda: search.search(minilm, words, "A puncture?", pairs * 3),
        "search.py: 6 lines and a question": lambda: search.search(
            minilm, words, "A puncture?", search.LINES
        ),
        "speak.py: a sentence": lambda: speak.speak(voice, settings, speak.PHONEMES),
        "transcribe.py: that sentence": lambda: hear.transcribe(*whisper, tokenizer, heard),
    }


def row(label, ours, theirs, rounds=3):
    a, b = race(dict(ours=ours, theirs=theirs), rounds=rounds).values()
    return [label, f"{a * 1e3:.1f}", f"{b * 1e3:.1f}", f"**{a / b:.2f}**"]


def examples():
    if not has("huggingface_hub", "tokenizers"):
        return "The examples are left out: they need the `demo` extra."
    ours, theirs = example_tasks(nn.load_model), example_tasks(Session)
    for label, task in ours.items():
        if isinstance(result := task(), str):
            assert result == theirs[label](), result
        else:
            check(label, result, theirs[label](), 10 * BOUND)
    rows = [row(label, task, theirs[label]) for label, task in ours.items()]
    return table(["the examples, ms", "nnops", "ONNX Runtime", "ours over its"], rows)


def made_once(name, make):
    import onnx

    if not (file := zoo.FOLDER / f"{name}.onnx").exists():
        zoo.FOLDER.mkdir(parents=True, exist_ok=True)
        onnx.save(make(), draft := file.with_suffix(".draft"))
        draft.rename(file)
    return file


def in_four_bits(name):
    import onnx
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    logging.disable(logging.INFO)
    quantizer = MatMulNBitsQuantizer(onnx.load(zoo.path(name)), block_size=32, is_symmetric=True)
    quantizer.process()
    return quantizer.model.model


def llama():
    """With seeded weights, in the operators that ONNX Runtime's builder of language models writes."""
    from onnx import TensorProto, helper, numpy_helper

    rng, nodes, weights = np.random.default_rng(0), [], []

    def constant(values):
        weights.append(numpy_helper.from_array(values, f"w{len(weights)}"))
        return weights[-1].name

    def add(kind, *inputs, outputs=("",), domain="com.microsoft", **attributes):
        names = [name if name != "" else f"t{len(nodes)}_{i}" for i, name in enumerate(outputs)]
        nodes.append(
            helper.make_node(kind, inputs, [name or "" for name in names], domain=domain, **attributes)
        )
        return names if len(names) > 1 else names[0]

    def linear(x, depth, columns, **more):
        nibbles = rng.integers(1, 16, (2, columns, depth // 32, 16), np.uint8)
        scales = np.float32(rng.uniform(0.5, 1, columns * depth // 32) / 4 / depth**0.5)
        operands = constant(nibbles[0] | nibbles[1] << 4), constant(scales)
        return add("MatMulNBits", x, *operands, K=depth, N=columns, bits=4, block_size=32, **more)

    def normalized(x, skip):
        results = add("SkipSimplifiedLayerNormalization", x, skip, ones, outputs=["", None, None, ""])
        return results[0], results[3]

    standard, ones = functools.partial(add, domain=""), constant(np.ones(WIDTH, np.float32))
    one, angles = constant(np.int64([1])), np.outer(np.arange(2048), 1e5 ** -np.linspace(0, 1, DEPTH // 2))
    tables = constant(np.float32(np.cos(angles))), constant(np.float32(np.sin(angles)))
    last = standard("Sub", standard("ReduceSum", "attention_mask", one), one)
    total = standard("Gather", standard("Shape", "attention_mask"), constant(np.int64(1)))
    lengths = [standard("Cast", x, to=TensorProto.INT32) for x in (last, total)]
    skip = standard("Gather", constant(rng.standard_normal((VOCABULARY, WIDTH), np.float32)), "input_ids")
    x, parts = standard("SimplifiedLayerNormalization", skip, ones), range(2 * LAYERS)
    for k, v in zip(parts[::2], parts[1::2], strict=True):
        qkv = linear(x, WIDTH, (HEADS + 2 * SHARED_HEADS) * DEPTH)
        attended, *_ = add(
            "GroupQueryAttention", qkv, "", "", f"past_{k}", f"past_{v}", *lengths, *tables,
            outputs=["", f"present_{k}", f"present_{v}"], num_heads=HEADS, kv_num_heads=SHARED_HEADS, do_rotary=1,
        )  # fmt: skip
        x, skip = normalized(linear(attended, WIDTH, WIDTH), skip)
        gate = linear(x, WIDTH, INNER)
        inner = standard("Mul", standard("Mul", gate, standard("Sigmoid", gate)), linear(x, WIDTH, INNER))
        x, skip = normalized(linear(inner, INNER, WIDTH), skip)
    linear(x, WIDTH, VOCABULARY, outputs=["logits"])

    value = helper.make_tensor_value_info
    inputs = [value(name, TensorProto.INT64, ["batch", name]) for name in ("input_ids", "attention_mask")]
    inputs += [value(f"past_{i}", TensorProto.FLOAT, ["batch", SHARED_HEADS, "past", DEPTH]) for i in parts]
    outputs = [value(name, TensorProto.FLOAT, None) for name in ["logits", *(f"present_{i}" for i in parts)]]
    opsets = [helper.make_opsetid("", 14), helper.make_opsetid("com.microsoft", 1)]
    graph = helper.make_graph(nodes, "llama", inputs, outputs, weights)
    return helper.make_model(graph, opset_imports=opsets, ir_version=8)


def llama_generation(run):
    tokens = np.random.default_rng(0).integers(VOCABULARY, size=(1, PROMPT + TOKENS))
    past = [np.zeros((1, SHARED_HEADS, 0, DEPTH), np.float32)] * (2 * LAYERS)
    for end in range(PROMPT, PROMPT + TOKENS):
        inputs = dict(input_ids=tokens[:, past[0].shape[2] : end], attention_mask=np.ones((1, end), np.int64))
        logits, *past = run(inputs | {f"past_{i}": part for i, part in enumerate(past)})
        yield logits[:, -1]


DECODERS = {
    "distilgpt2, 64 tokens after 8": ("distilgpt2_int4", lambda: in_four_bits("distilgpt2"), generation),
    f"SmolLM2-135M's shapes, {TOKENS} tokens after {PROMPT}": ("llama_int4", llama, llama_generation),
}
# These repeat a workload's inputs in a process that has imported nothing else.
_RUNS = {
    "nnops": "import nnops; run = nnops.load_model({path!r})",
    "ONNX Runtime": "import functools, onnxruntime as ort; options = ort.SessionOptions(); "
    "options.intra_op_num_threads = {threads}; "
    "run = functools.partial(ort.InferenceSession({path!r}, options).run, None)",
}
_PEAK = """
import re, numpy as np
from types import SimpleNamespace
globals().update({constants})
zoo = SimpleNamespace(**{zoo})
{source}
{run}
for _ in {name}(run): pass
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def peak_megabytes(contender, path, workload):
    """Of a whole process. The first run fills the caches on disk."""

    def integers(module):
        return {name: value for name, value in vars(module).items() if name.isupper() and type(value) is int}

    run = _RUNS[contender].format(path=str(path), threads=nn.get_num_threads())
    script = _PEAK.format(
        constants=integers(sys.modules[__name__]), zoo=integers(zoo), source=inspect.getsource(workload), run=run,
        name=workload.__name__,
    )  # fmt: skip
    return [int(python(script)) / 1000 for _ in range(1 + (contender == "nnops"))][-1]


def _all_of(workload, run):
    return list(workload(run))


def decoder_row(label):
    name, make, workload = DECODERS[label]
    path = made_once(name, make)
    ours, theirs = (
        functools.partial(_all_of, workload, load(path)) for load in (with_nnops, with_onnx_runtime)
    )
    check(label, np.array(ours()), np.array(theirs()), BOUND)
    a, b = (peak_megabytes(contender, path, workload) for contender in _RUNS)
    return [*row(label, ours, theirs), f"{a:.0f}", f"{b:.0f}", f"**{a / b:.2f}**"]


def decoders():
    header = [
        "4-bit decoders, ms",
        "nnops",
        "ONNX Runtime",
        "ours over its",
        "peak MB",
        "its",
        "ours over its",
    ]
    return table(header, map(decoder_row, DECODERS))


def half_row(name):
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16

    path = made_once(
        f"{name}_float16", lambda: convert_float_to_float16(onnx.load(zoo.path(name)), keep_io_types=True)
    )
    half, single = (functools.partial(with_nnops(file), zoo.sample(name)) for file in (path, zoo.path(name)))
    check(name, half()[0], single()[0], 0.05)
    return row(name, half, single, rounds=5)


def halves():
    names = "resnet18", "mobilenet_v2", "efficientnet_b0", "minilm", "whisper_encoder"
    return table(["a float16 file, ms", "float16", "float32", "ratio"], map(half_row, names))


PARTS = dict(examples=examples, decoders=decoders, halves=halves)
report = needing_the_zoo(lambda: "\n\n".join(part() for part in PARTS.values()))

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        print(PARTS[part](), flush=True)
