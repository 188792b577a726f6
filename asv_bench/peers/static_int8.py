"""Networks of the zoo, quantized by ONNX Runtime's `quantize_static`: transformers, and networks with gates."""

import functools
import tempfile
from pathlib import Path

import numpy as np

from . import zoo
from .method import check, milliseconds, race, table
from .models import contenders, ratio
from .waiting import needing_the_zoo, timed, unfused_answer, with_nnops, with_onnx_runtime

NETWORKS = ["minilm", "vit_base", "efficientnet_b0", "mobilenet_v3_large"]
FORMATS = "QDQ", "QOperator"
LENGTHS = range(100, 140)


def path(name, form):
    """Each format has the dtype of activations that ONNX Runtime advises for it."""
    from onnxruntime import quantization

    file = zoo.FOLDER / f"{name}_static_{form}.onnx"
    if not file.exists():
        with tempfile.TemporaryDirectory(dir=zoo.FOLDER) as scratch:  # so that a file is whole or absent
            source, new = Path(scratch, "float.onnx"), Path(scratch, file.name)
            quantization.quant_pre_process(zoo.path(name), source, skip_symbolic_shape=True)
            quantization.quantize_static(
                source, new, zoo.calibration(name), quantization.QuantFormat[form],
                per_channel=name in zoo.KINDS["convolutional"],
                activation_type=quantization.QuantType["QInt8" if form == "QDQ" else "QUInt8"],
            )  # fmt: skip
            new.rename(file)
    return file


def row(name, form):
    """OpenVINO is raced only on QDQ, as it can't load all of the other format's operators."""
    file, inputs = path(name, form), zoo.sample(name)
    runs = {label: load(file) for label, load in contenders().items() if form == "QDQ" or label != "OpenVINO"}
    for _ in range(4):  # a model with open sizes is lowered once a shape has come back
        result = runs["nnops"](inputs)[0]
    # With seeded weights, a step's difference in one layer grows in the next.
    check(name, result, unfused_answer(name, file), 0.2)
    times = race({label: functools.partial(run, inputs) for label, run in runs.items()}, rounds=5)
    cells = [milliseconds(times[label]) if label in times else "" for label in contenders()]
    return [f"{name}, {form}", *cells, f"**{ratio(times):.2f}**"]


def new_lengths(run):
    return [
        run({name: np.resize(x, (1, length)) for name, x in zoo.sample("minilm").items()})
        for length in LENGTHS
    ]


def new_lengths_row(form):
    """The mean, which includes packing the weights in our first call."""
    loads = [functools.partial(load, path("minilm", form)) for load in (with_nnops, with_onnx_runtime)]
    ours, theirs = (timed(new_lengths, load)[1] / len(LENGTHS) for load in loads)
    cells = [milliseconds(ours), milliseconds(theirs), ""][: len(contenders())]
    return [f"minilm, {form}, a new length each call", *cells, f"**{theirs / ours:.2f}**"]


def section():
    rows = [*(row(name, form) for name in NETWORKS for form in FORMATS), *map(new_lengths_row, FORMATS)]
    return table(["static int8, ms", *contenders(), "ratio"], rows)


report = needing_the_zoo(section)

if __name__ == "__main__":
    print(section())
