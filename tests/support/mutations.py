"""Damages valid model files at random, and checks how the library takes each, under caps on memory and time.

    PYTHONPATH=tests/formats python tests/support/mutations.py onnx 0 10000

tries the mutants with those seeds, prints each fault, and ends with a count of the outcomes, in JSON.
"""

import collections
import copy
import faulthandler
import json
import random
import re
import resource
import signal
import sys
import tempfile
import traceback
import warnings
from pathlib import Path

import flatbuffers
import numpy as np
import onnx
import tflite
from mutation_samples import onnx_samples, tflite_samples
from tflite_writer import Table

import nnops as nn

SPARE_BYTES, SECONDS = 2**30, 5  # for each mutant: address space, and processor time
INTEGERS = [0, 0, 1, 1, 2, 3, 4, 5, 7, 9, -1, -1, -2, -5, 100]
INTEGERS += [2**15, 2**20, 2**26, 2**31 - 1, -(2**31), 2**40, 2**63 - 1]
FLOATS = [0, -1, 0.5, 3, 1e-40, 1e-8, 1e6, 1e30, np.inf, -np.inf, np.nan]
DTYPES = [
    "bool",
    "int8",
    "uint8",
    "int16",
    "int32",
    "int64",
    "uint64",
    "float16",
    "float32",
    "float64",
    "complex64",
]


def number(draw, old):
    if isinstance(old, float):
        return draw.choice(FLOATS)
    return draw.choice(INTEGERS) if draw.random() < 0.7 else old + draw.choice([-1, 1])


def change_list(draw, items, change):
    """Drop, repeat, swap or change an item, or drop them all."""
    i, j = draw.randrange(len(items)), draw.randrange(len(items))
    match draw.randrange(8):
        case 0:
            del items[i]
        case 1:
            items.append(copy.deepcopy(items[i]))
        case 2:
            del items[:]
        case _ if change is None:
            items.reverse()
        case 3:
            items[i], items[j] = items[j], items[i]
        case _:
            items[i] = change(items[i])


def changed_array(draw, x):
    """A well-formed array of other values, another dtype or another shape."""
    match draw.randrange(4):
        case 0:
            return x.astype(draw.choice(DTYPES))
        case 1:
            shape = list(x.shape) or [1]
            change_list(draw, shape, lambda n: draw.choice([0, 1, 2, n + 1]))
            return np.resize(x, shape)
    x = x.copy()
    if x.size:
        place = draw.randrange(x.size)
        x.flat[place] = np.array(number(draw, 0.0 if x.dtype.kind in "fc" else 1)).astype(x.dtype)
    return x


def messages(message):
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for item in [value] if hasattr(value, "ListFields") else value:
                yield from messages(item)


def change_onnx(draw, model, others):
    parts = list(messages(model))
    nodes = [part for part in parts if isinstance(part, onnx.NodeProto)]
    tensors = [part for part in parts if isinstance(part, onnx.TensorProto)]
    words = ["", "absent", *(name for part in nodes for name in (*part.input, *part.output))]
    choice = draw.random()
    if choice < 0.3 and tensors:
        tensor = draw.choice(tensors)
        values = changed_array(draw, onnx.numpy_helper.to_array(tensor))
        return tensor.CopyFrom(onnx.numpy_helper.from_array(values, tensor.name))
    if choice < 0.4:
        target, other = draw.choice(nodes), draw.choice(draw.choice(others).graph.node)
        if other.attribute and draw.random() < 0.3:
            return target.attribute.append(draw.choice(other.attribute))
        target.op_type = other.op_type
        del target.attribute[:]
        return target.attribute.extend(other.attribute)

    def change(old):
        if isinstance(old, str):
            return draw.choice(words)
        return old[:-1] if isinstance(old, bytes) else number(draw, old)

    attributes = [part for part in parts if isinstance(part, onnx.AttributeProto)]
    if choice < 0.6 and attributes:
        part = draw.choice(attributes)
        field, old = draw.choice([pair for pair in part.ListFields() if pair[0].name not in ("name", "type")])
    else:
        part, field, old = draw.choice([(part, *pair) for part in parts for pair in part.ListFields()])
    if hasattr(old, "ListFields") or draw.random() < 0.1:
        part.ClearField(field.name)
    elif hasattr(old, "append"):
        change_list(draw, old, None if field.message_type else change)
    else:
        setattr(part, field.name, draw.randrange(18) if field.name.endswith("_type") and old else change(old))


def tables(table):
    yield table
    for value in vars(table).values():
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, Table):
                yield from tables(item)


def change_tflite(draw, root, others):
    graph, choice = root.subgraphs[0], draw.random()
    if choice < 0.3 and len(root.buffers) > 1:
        tensor = draw.choice([tensor for tensor in graph.tensors if getattr(tensor, "buffer", 0)])
        dtypes = {getattr(tflite.TensorType, name.upper()): name for name in DTYPES}
        buffer = root.buffers[tensor.buffer]
        x = changed_array(draw, buffer.data.view(dtypes[tensor.type]).reshape(tensor.shape))
        tensor.shape, tensor.type = list(x.shape), getattr(tflite.TensorType, x.dtype.name.upper())
        buffer.data = np.frombuffer(x.tobytes(), np.uint8)
    elif choice < 0.4:
        target, other = draw.choice(graph.operators), copy.deepcopy(draw.choice(others))
        root.operatorCodes[target.opcodeIndex], source = (
            other.operatorCodes[0],
            other.subgraphs[0].operators[0],
        )
        vars(target).update({name: value for name, value in vars(source).items() if "Options" in name})
    else:
        start = root if choice < 0.5 else graph
        fields = [
            (table, *pair) for table in tables(start) for pair in vars(table).items() if pair[0] != "name"
        ]
        table, name, old = draw.choice(fields)
        if isinstance(old, list) and old:
            change_list(draw, old, None if isinstance(old[0], Table) else lambda item: number(draw, item))
        elif isinstance(old, int | float):
            setattr(table, name, draw.randrange(19) if name == "type" else number(draw, old))
        else:
            delattr(table, name)


def tflite_bytes(root):
    builder = flatbuffers.Builder()
    builder.Finish(root.pack(builder), b"TFL3")
    return bytes(builder.Output())


def changed_bytes(draw, data):
    data = bytearray(data)
    for _ in range(draw.randint(1, 3)):
        # Weights fill the middle of a file, and what describes them lies at its ends.
        place = draw.randrange(min(len(data), 600)) * draw.choice([1, -1]) % len(data)
        match draw.randrange(10):
            case 0:
                del data[place : place + draw.choice([1, 4])]
            case 1:
                data[place : place + 4] = draw.choice([b"\xff\xff\xff\x7f", b"\xff" * 4, bytes(4)])
            case 2 | 3 | 4:
                data[place] = draw.choice([0, 1, 2, 7, 127, 255])
            case _:
                data[place] ^= 1 << draw.randrange(8)
    return bytes(data)


FORMATS = {
    "onnx": (onnx_samples, change_onnx, lambda model: model.SerializeToString()),
    "tflite": (tflite_samples, change_tflite, tflite_bytes),
}


def mutant(kind, samples, seed):
    (_, change, serialized), draw = FORMATS[kind], random.Random(seed)
    sample = samples[seed % len(samples)]
    if draw.random() < 0.25:
        return changed_bytes(draw, serialized(sample))
    while True:
        model = copy.deepcopy(sample)
        try:
            with warnings.catch_warnings(action="ignore"):
                for _ in range(draw.choice([1, 1, 1, 2, 3])):
                    change(draw, model, samples)
                return serialized(model)
        except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            continue  # the format can't hold that value, or an earlier change took the field away


def outcome(path):
    """What became of a file. A fault is raised."""
    try:
        model = nn.load_model(path)
    except (ValueError, nn.UnsupportedError) as error:
        assert str(error).startswith("load_model: ")  # noqa: PT017
        return "invalid" if isinstance(error, ValueError) else "unsupported"
    shapes = [spec.shape for spec in model.inputs.values()]
    is_open = any(shape is None or None in shape for shape in shapes)
    inputs = [
        nn.ArraySpec([2 if n is None else n for n in spec.shape or ()], spec.dtype)
        for spec in model.inputs.values()
    ]
    try:
        nn.infer(model, *inputs)
    except nn.UnsupportedError as error:
        if "needs the values" not in str(error):
            raise
        return "needs values"
    except (MemoryError, TimeoutError):  # a trace works out constants, and a valid model's may be huge
        return "too large to call"
    except (ValueError, IndexError) as error:
        if not (is_open and str(error).startswith("Model: ")):
            raise
        return "open sizes don't fit"
    return "runs"


def out_of_time(*_):
    raise TimeoutError(f"over {SECONDS} s of processor time")


def main(kind, first, last):
    samples, counts = FORMATS[kind][0](), collections.Counter()
    faulthandler.enable()
    warnings.simplefilter("error")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"mutant.{kind}")
        for sample in samples:
            path.write_bytes(FORMATS[kind][2](sample))
            assert outcome(path) in ("runs", "needs values")
        used = int(re.search(r"VmSize:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024
        resource.setrlimit(resource.RLIMIT_AS, (used + SPARE_BYTES,) * 2)
        signal.signal(signal.SIGPROF, out_of_time)
        for seed in range(first, last):
            path.write_bytes(mutant(kind, samples, seed))
            # The timer names a slow mutant, and the limit ends one that is stuck where Python can't interrupt.
            spent = int(sum(resource.getrusage(resource.RUSAGE_SELF)[:2]))
            resource.setrlimit(resource.RLIMIT_CPU, (spent + 6 * SECONDS, resource.RLIM_INFINITY))
            signal.setitimer(signal.ITIMER_PROF, SECONDS)
            try:
                counts[outcome(path)] += 1
            except Exception as error:
                signal.setitimer(signal.ITIMER_PROF, 0)
                frames = [
                    frame
                    for frame in traceback.extract_tb(error.__traceback__)
                    if "_formats" in frame.filename
                ]
                where = f"{frames[0].name} > {frames[-1].name}:{frames[-1].lineno}" if frames else ""
                print(f"seed {seed}: {where}: {type(error).__name__}: {str(error)[:200]!r}", flush=True)
                counts["faults"] += 1
            signal.setitimer(signal.ITIMER_PROF, 0)
    print(json.dumps(counts))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
