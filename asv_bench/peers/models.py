"""The zoo's networks, warm, from the same file as each peer. `python -m peers.models NAME ...` times a few."""

import sys

import nnops as nn

from . import zoo
from .engines import openvino_settings
from .method import has, mean_and_worst, milliseconds, race, table
from .waiting import check_answer, needing_the_zoo, with_nnops, with_onnx_runtime


def with_openvino(path):
    import openvino

    settings = openvino_settings(nn.get_num_threads())
    request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
    return lambda inputs: request.infer(inputs, share_inputs=True, share_outputs=True)


def contenders():
    loaders = {"nnops": with_nnops, "ONNX Runtime": with_onnx_runtime}
    return loaders | ({"OpenVINO": with_openvino} if has("openvino") else {})


def model_times(name):
    """Each contender's seconds for one call."""
    inputs, runs = zoo.sample(name), {label: load(zoo.path(name)) for label, load in contenders().items()}
    for _ in range(12):  # a model with open sizes is lowered once a shape has come back
        result = runs["nnops"](inputs)[0]
    check_answer(name, result, runs["ONNX Runtime"](inputs)[0])
    return race({label: lambda run=run: run(inputs) for label, run in runs.items()}, rounds=5, seconds=0.08)


def ratio(times):
    ours, *peers = times.values()
    return min(peers) / ours


def models_table(times):
    rows = [
        [name + "†" * (name in zoo.HELD_OUT), *map(milliseconds, row.values()), f"{ratio(row):.2f}"]
        for name, row in times.items()
    ]
    return table(["the zoo, ms", *contenders(), "ratio"], rows)


def means_table(times):
    def summary(names):
        return mean_and_worst([ratio(times[name]) for name in names if name in times])

    def row(label, names):
        held_out = [name for name in names if name in zoo.HELD_OUT]
        return [label, summary(names), summary({*names} - {*held_out}), summary(held_out)]

    header = ["geometric mean (worst)", "all", "profiled", "† never profiled"]
    return table(header, [row(*pair) for pair in (zoo.KINDS | {"the zoo": zoo.NAMES}).items()])


def tables(names):
    times = {name: model_times(name) for name in names}
    return f"{means_table(times)}\n\n{models_table(times)}"


report = needing_the_zoo(lambda: tables(zoo.NAMES))

if __name__ == "__main__":
    print(tables(sys.argv[1:] or zoo.NAMES))
