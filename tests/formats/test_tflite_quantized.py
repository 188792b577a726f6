"""Runs of TFLite's quantized operators, which are joined, against LiteRT."""

import numpy as np
import pytest
from helpers import any_values
from tflite_writer import Model, check, given, options, result, stored

import nnops as nn


def steps_of(network, folder):
    return [
        (step.operator, step.algorithm) for step in nn.explain(network.load(folder), *network.inputs).steps
    ]


def test_swish_is_a_table(tmp_path):
    network, x = Model(), given(np.arange(1024).astype(np.int8).reshape(4, 256), 0.05, 3)
    gate = network.add("LOGISTIC", [x], result(np.int8, 1 / 256, -128))
    y = network.add("MUL", [x, gate], result(np.int8, 0.026, -117))
    network.add("MUL", [y, stored(np.int8(100), 0.005, 0)], result(np.int8, 0.02, -100))
    check(network, tmp_path, steps=1)
    assert steps_of(network, tmp_path) == [("logistic+multiply", "table")]


def test_a_gate_multiplies_integers(tmp_path, device):
    network, shapes = Model(), ((1, 5, 7, 20), (1, 1, 1, 20))
    x = given(any_values(shapes[0], "int8"), 0.05, 3)
    gates = given(any_values(shapes[1], "int8"), 1 / 256, -128)
    network.add("MUL", [x, gates], result(np.int8, 0.04, -9))
    check(network, tmp_path, device, steps=1)


@pytest.mark.parametrize("adj_y", [False, True])
def test_a_product_of_two_variables_sums_integers(adj_y, tmp_path):
    network = Model()
    a, b = given(any_values((3, 9, 20), "int8"), 0.05, 3), given(any_values((3, 20, 20), "int8"), 0.02, -7)
    network.add("BATCH_MATMUL", [a, b], result(np.int8, 0.5, 4), options("BatchMatMul", adj_y=adj_y))
    check(network, tmp_path, steps=1)
    assert steps_of(network, tmp_path)[0] == ("batch_matmul", "widening")
