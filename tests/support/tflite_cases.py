"""Calls of each TFLite operator, in float32 or in the integers that it is meant for."""

from typing import NamedTuple

import numpy as np
from helpers import normal, positive, small_integers
from tflite_writer import (
    NONE,
    RELU,
    RELU6,
    RELU_N1_TO_1,
    SAME,
    TANH,
    VALID,
    given,
    options,
    result,
    state,
    stored,
)


class Case(NamedTuple):
    operator: str
    inputs: list
    options: object = None
    outputs: tuple = (np.float32,)

    def results(self):
        return [result(dtype) for dtype in self.outputs]


X = normal((2, 7, 6, 8))
Y = normal((2, 7, 6, 8), seed=1)
CHANNELS = normal((8,))
POSITIVE = positive((2, 7, 6, 8))
VOLUME, MATRIX, WHOLE = normal((1, 4, 5, 6, 8)), normal((5, 8)), small_integers((5, 8))
INTEGERS, DIVISORS = small_integers((5, 8), np.int32) * 5, np.array([-3, -2, -1, 1, 2, 3, 4, 7], np.int32)
MASK, BOOL, INT32, FLOAT = MATRIX > 0, (np.bool,), (np.int32,), np.float32
COMPLEX = (MATRIX + 1j * WHOLE).astype(np.complex64)


def weights(*shape, seed=0):
    return stored(normal(shape, seed=seed) / 4)


def rows(*values):
    return np.array(values, np.int32)


def window(kind, padding=SAME, stride=(1, 1), activation=NONE, dilation=None, **more):
    more |= {f"stride_{axis}": step for axis, step in zip("whd", stride[::-1], strict=False)}
    more |= {f"dilation_{axis}_factor": gap for axis, gap in zip("whd", (dilation or ())[::-1], strict=False)}
    return options(kind, padding=padding, fused_activation_function=activation, **more)


def fused(kind, activation, **more):
    return options(kind, fused_activation_function=activation, **more)


def layers():
    bias, w, depthwise = weights(16), weights(16, 3, 2, 8), weights(1, 3, 3, 8)
    yield Case("CONV_2D", [X, w, bias], window("Conv2D", SAME, (2, 1), RELU6))
    yield Case("CONV_2D", [X, w, bias], window("Conv2D", VALID, (1, 2), RELU_N1_TO_1, (2, 1)))
    yield Case("CONV_2D", [X, weights(16, 3, 3, 4), bias], window("Conv2D", SAME, (2, 2), RELU6))
    yield Case(
        "DEPTHWISE_CONV_2D", [X, depthwise, weights(8)], window("DepthwiseConv2D", SAME, (2, 2), RELU6)
    )
    twice = window("DepthwiseConv2D", VALID, (1, 1), RELU6, (1, 2), depth_multiplier=2)
    yield Case("DEPTHWISE_CONV_2D", [X, weights(1, 3, 3, 16), bias], twice)
    for size, padding, stride in [
        ((14, 12), SAME, (2, 2)),
        ((13, 16), SAME, (2, 3)),
        ((16, 12), VALID, (2, 2)),
    ]:
        yield Case(
            "TRANSPOSE_CONV", [[2, *size, 16], w, X, bias], window("TransposeConv", padding, stride, RELU6)
        )
    yield Case(
        "CONV_3D",
        [VOLUME, weights(2, 3, 2, 8, 16), bias],
        window("Conv3D", SAME, (1, 2, 3), RELU6, (2, 1, 1)),
    )
    up = window("Conv3D", SAME, (2, 1, 2), RELU6, (1, 2, 1))
    yield Case("CONV_3D_TRANSPOSE", [[1, 8, 5, 11, 16], weights(3, 3, 2, 16, 8), VOLUME, bias], up)
    yield Case("FULLY_CONNECTED", [X, weights(16, 48), bias], fused("FullyConnected", RELU6))
    yield Case(
        "FULLY_CONNECTED", [X, weights(16, 8), None], fused("FullyConnected", NONE, keep_num_dims=True)
    )
    yield Case("BATCH_MATMUL", [X, Y[0]], options("BatchMatMul", adj_y=True))
    yield Case("BATCH_MATMUL", [X, Y], options("BatchMatMul", adj_x=True))
    for operator in ("AVERAGE_POOL_2D", "MAX_POOL_2D", "L2_POOL_2D"):
        yield Case(operator, [X], window("Pool2D", SAME, (2, 1), filter_height=2, filter_width=3))
        yield Case(
            operator, [X], window("Pool2D", VALID, (1, 2), RELU_N1_TO_1, filter_height=3, filter_width=2)
        )
    yield Case("AVERAGE_POOL_2D", [X], window("Pool2D", SAME, (3, 3), filter_height=9, filter_width=20))
    for operator, kind in [
        ("RESIZE_BILINEAR", "ResizeBilinear"),
        ("RESIZE_NEAREST_NEIGHBOR", "ResizeNearestNeighbor"),
    ]:
        for flags in [{}, dict(align_corners=True), dict(half_pixel_centers=True)]:
            yield Case(operator, [X, [13, 4]], options(kind, **flags))
    # float32 rounds the positions of these sizes badly.
    yield Case("RESIZE_NEAREST_NEIGHBOR", [X, [41, 74]], options("ResizeNearestNeighbor"))
    yield Case("SOFTMAX", [X], options("Softmax", beta=1.0))
    yield Case("SOFTMAX", [MATRIX], options("Softmax", beta=0.5))
    yield Case("LOG_SOFTMAX", [MATRIX])
    yield Case("L2_NORMALIZATION", [X], options("L2Norm"))
    response = options("LocalResponseNormalization", radius=2, bias=1.5, alpha=0.3, beta=0.6)
    yield Case("LOCAL_RESPONSE_NORMALIZATION", [X], response)


def arithmetic():
    for operator in (
        *("ABS", "CEIL", "COS", "ELU", "EXP", "FLOOR", "HARD_SWISH", "LOGISTIC", "NEG", "RELU", "RELU6"),
        *("RELU_0_TO_1", "RELU_N1_TO_1", "SIGN", "SIN", "SQUARE", "TANH"),
    ):
        yield Case(operator, [X * 2])
    for operator in ("LOG", "RSQRT", "SQRT"):
        yield Case(operator, [POSITIVE])
    for operator in ("COMPLEX_ABS", "IMAG", "REAL"):
        yield Case(operator, [COMPLEX])
    yield Case("ROUND", [WHOLE / 2])
    yield Case("LEAKY_RELU", [X], options("LeakyRelu", alpha=0.3))
    yield from (Case("GELU", [X], options("Gelu", approximate=flag)) for flag in (False, True))
    yield from (Case("PRELU", [X, weights(*shape)]) for shape in [(1, 1, 8), (7, 6, 8), (7, 1, 1)])
    yield Case("FAKE_QUANT", [X], options("FakeQuant", min=-1.1, max=2.0, num_bits=5))
    for kind in ("Add", "Sub", "Mul", "Div"):
        yield Case(kind.upper(), [X, POSITIVE], fused(kind, NONE))
        yield Case(kind.upper(), [X, stored(POSITIVE[0, 0, 0])], fused(kind, RELU))
        yield Case(kind.upper(), [INTEGERS, DIVISORS], fused(kind, RELU6 if kind == "Add" else NONE), INT32)
    for operator in ("ATAN2", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE"):
        yield Case(operator, [X, Y])
    for operator in ("ADD", "MAXIMUM", "MINIMUM", "MULTIPLY"):
        yield Case(f"STABLEHLO_{operator}", [X, Y])
    for operator in ("FLOOR_DIV", "FLOOR_MOD"):
        yield Case(operator, [MATRIX, DIVISORS.astype(FLOAT)])
        yield Case(operator, [INTEGERS, DIVISORS], None, INT32)
    yield Case("POW", [POSITIVE, CHANNELS])
    yield Case("ADD_N", [X, Y, POSITIVE])
    yield Case("BITWISE_XOR", [INTEGERS, DIVISORS], None, INT32)
    yield Case("RIGHT_SHIFT", [INTEGERS, DIVISORS * 6], None, INT32)
    for operator in ("EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"):
        yield Case(operator, [WHOLE, WHOLE[0]], None, BOOL)
    yield from (Case(operator, [MASK, MASK[0]], None, BOOL) for operator in ("LOGICAL_AND", "LOGICAL_OR"))
    yield Case("LOGICAL_NOT", [MASK], None, BOOL)
    yield from (Case("SELECT", [mask, MATRIX, WHOLE]) for mask in (MASK, MASK[:, 0]))
    yield Case("SELECT_V2", [MASK[0], MATRIX, WHOLE[:, :1]])
    yield from (Case("CAST", [WHOLE * FLOAT(0.7)], None, dtypes) for dtypes in (INT32, BOOL))
    yield from (Case("CAST", [x]) for x in (INTEGERS, COMPLEX))
    for operator in ("MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"):
        yield Case(operator, [X, [2, 1]], options("Reducer", keep_dims=True))
        yield Case(operator, [X, [-1, 0, 3]], options("Reducer"))
    yield Case("SUM", [INTEGERS, 1], options("Reducer"), INT32)
    yield Case("MEAN", [INTEGERS, 1], options("Reducer"), INT32)
    yield Case("REDUCE_PROD", [POSITIVE, [0]], options("Reducer"))
    for operator in ("REDUCE_ANY", "REDUCE_ALL"):
        yield Case(operator, [MASK[:2], [0]], options("Reducer"), BOOL)
    yield Case("ARG_MAX", [WHOLE, -1], options("ArgMax", output_type=2), INT32)
    yield Case("ARG_MIN", [WHOLE, [0]], options("ArgMin", output_type=4), (np.int64,))
    yield Case("TOPK_V2", [WHOLE, 3], None, (FLOAT, np.int32))
    for exclusive, reverse in [(False, False), (True, False), (True, True)]:
        yield Case("CUMSUM", [X, -2], options("Cumsum", exclusive=exclusive, reverse=reverse))
    yield Case("WHERE", [MASK], None, (np.int64,))
    yield Case("UNIQUE", [WHOLE.ravel()], options("Unique", idx_out_type=2), (FLOAT, np.int32))
    corners = positive((30, 2))
    detections = [
        np.hstack([corners, corners + 1]),
        normal((30,)),
        9,
        stored(FLOAT(0.3)),
        stored(FLOAT(-0.2)),
    ]
    yield Case("NON_MAX_SUPPRESSION_V4", detections, None, (np.int32, np.int32))
    for overlap in (0.5, 0):
        halves = [
            FLOAT([[0, 0, 2, 2], [0, 0, 1, 2], [5, 5, 6, 6]]),
            FLOAT([3, 2, 1]),
            3,
            stored(FLOAT(overlap)),
        ]
        yield Case("NON_MAX_SUPPRESSION_V4", [*halves, stored(FLOAT(0))], None, (np.int32, np.int32))
    yield Case("NON_MAX_SUPPRESSION_V5", [*detections, stored(FLOAT(0))], None, (np.int32, FLOAT, np.int32))
    yield Case("BUCKETIZE", [WHOLE], options("Bucketize", boundaries=[-2.0, 0.5, 3.0]), INT32)
    yield Case("RFFT2D", [X, [8, 4]], None, (np.complex64,))


def movement():
    yield Case("RESHAPE", [X, [7, -1, 2]])
    yield Case("RESHAPE", [X, rows(12, -1)])
    yield Case("RESHAPE", [X], options("Reshape", new_shape=[-1, 12]))
    yield from (Case("SQUEEZE", [X[:1, :, :1]], options("Squeeze", squeeze_dims=axes)) for axes in ([], [-2]))
    yield Case("EXPAND_DIMS", [MATRIX, -1])
    yield Case("TRANSPOSE", [X, [0, -1, 1, 2]])
    yield Case("BROADCAST_TO", [X[:, :1], [3, 2, 4, 6, 8]])
    yield Case("TILE", [MATRIX, [2, 3]])
    yield Case("REVERSE_V2", [X, [1, 2]])
    yield Case("CONCATENATION", [X, Y[:, :, :2], X], options("Concatenation", axis=-2))
    yield Case("PACK", [X, Y], options("Pack", values_count=2, axis=-2))
    yield Case("UNPACK", [X[:, :3]], options("Unpack", num=3, axis=1), (FLOAT,) * 3)
    yield Case("SPLIT", [-2, X], options("Split", num_splits=3), (FLOAT,) * 3)
    yield Case("SPLIT_V", [X, [1, -1, 2], 1], options("SplitV", num_splits=3), (FLOAT,) * 3)
    yield Case("SLICE", [X, [1, 2, 0, 3], [1, -1, 4, 2]])
    for masks in [
        {},
        dict(begin_mask=2, end_mask=4),
        dict(shrink_axis_mask=5),
        dict(ellipsis_mask=1, new_axis_mask=2),
    ]:
        yield Case("STRIDED_SLICE", [X, [1, -2, 1], [2, 0, 99], [1, -2, 2]], options("StridedSlice", **masks))
    yield Case("STRIDED_SLICE", [MATRIX, [1, 2], [2, 5], [1, 2]], options("StridedSlice", offset=True))
    widths = [[0, 1], [2, 1], [0, 3], [1, 0]]
    yield Case("PAD", [X, widths])
    yield Case("PADV2", [X, stored(np.array(widths, np.int64)), stored(FLOAT(1.5))])
    yield from (Case("MIRROR_PAD", [X, widths], options("MirrorPad", mode=mode)) for mode in (0, 1))
    yield Case("SPACE_TO_BATCH_ND", [X, [2, 3], [[1, 0], [2, 1]]])
    yield Case("SPACE_TO_BATCH_ND", [X[0], [4], [[1, 1]]])
    yield Case("BATCH_TO_SPACE_ND", [X, [1, 2], [[1, 0], [2, 1]]])
    yield Case("SPACE_TO_DEPTH", [X[:, :4]], options("SpaceToDepth", block_size=2))
    yield Case("DEPTH_TO_SPACE", [X], options("DepthToSpace", block_size=2))
    yield Case("DILATE", [X, [1, 3, 2, 1], stored(FLOAT([1.5]))])
    indices = rows([5, 0, 2], [1, 1, 4])
    yield Case("GATHER", [X, indices], options("Gather", axis=1))
    yield Case("GATHER", [X, 3], options("Gather", axis=-1))
    yield Case("GATHER", [X, indices], options("Gather", axis=2, batch_dims=-1))
    yield Case("GATHER_ND", [X, rows([1, 6], [0, 2])])
    yield Case("EMBEDDING_LOOKUP", [rows(4, 0, 4), stored(MATRIX)])
    yield Case("SCATTER_ND", [rows([3], [0], [3], [1], [6]), MATRIX, [7, 8]])
    yield Case(
        "SPARSE_TO_DENSE",
        [rows([0, 2], [1, 1]), [2, 4], CHANNELS[:2], stored(FLOAT(7))],
        options("SparseToDense"),
    )
    for reduction in ("SUM", "PROD", "MAX", "MIN"):
        yield Case(f"UNSORTED_SEGMENT_{reduction}", [MATRIX, rows(2, 0, -1, 2, 1), 3])
    yield Case("SEGMENT_SUM", [MATRIX, [0, 0, 1, 2, 2]])
    for axis in (-1, 1):
        yield Case(
            "ONE_HOT", [indices - 1, 4, stored(FLOAT(3)), stored(FLOAT(-1))], options("OneHot", axis=axis)
        )
    yield Case("MATRIX_DIAG", [MATRIX])
    yield from (Case("MATRIX_SET_DIAG", [x, CHANNELS[:5]]) for x in (MATRIX, MATRIX.T))
    yield Case("REVERSE_SEQUENCE", [X, rows(3, 6)], options("ReverseSequence", seq_dim=2, batch_dim=0))
    yield Case("DYNAMIC_UPDATE_SLICE", [MATRIX, WHOLE[:2, :3], rows(1, 9)])
    yield Case("FILL", [[2, 3], given(FLOAT(1.5))])
    yield Case("ZEROS_LIKE", [X])
    yield Case("SHAPE", [X], options("Shape", out_type=2), INT32)
    yield Case("RANK", [X], None, INT32)
    yield Case("RANGE", [9, -2, -3], None, INT32)
    yield Case("RANGE", [stored(FLOAT(value)) for value in (0.5, 2, 0.25)])
    yield Case("BROADCAST_ARGS", [[3, 1], [2, 1, 5]], None, INT32)


def lstm_weights(seed=0, input_gate=True):
    """For 8 features and 5 units."""
    w, r, bias = (
        [weights(*shape, seed=seed + gate) for gate in range(4)] for shape in [(5, 8), (5, 5), (5,)]
    )
    if not input_gate:
        w[0] = r[0] = bias[0] = None
    return [*w, *r, None, None, None, *bias, None, None]


def recurrent():
    yield Case(
        "SVDF",
        [MATRIX, weights(6, 8), weights(6, 4), weights(3), state(5, 24)],
        options("SVDF", rank=2, fused_activation_function=RELU),
    )
    for time_major, batch in [(False, 7), (True, 6)]:
        inputs = [X[0], *lstm_weights(0, time_major), state(batch, 5), state(batch, 5)]
        flags = dict(time_major=time_major, cell_clip=0.5 * time_major)
        yield Case("UNIDIRECTIONAL_SEQUENCE_LSTM", inputs, fused("UnidirectionalSequenceLSTM", TANH, **flags))
        outputs, flags["merge_outputs"] = (FLOAT,) * (2 - time_major), time_major
        inputs = [X[0], *lstm_weights(), *lstm_weights(4), *(state(batch, 5) for _ in range(4)), *[None] * 9]
        yield Case(
            "BIDIRECTIONAL_SEQUENCE_LSTM", inputs, fused("BidirectionalSequenceLSTM", TANH, **flags), outputs
        )
        first, second = (
            [*(weights(*shape, seed=seed) for shape in [(5, 8), (5, 5), (5,)]), state(batch, 5)]
            for seed in (0, 1)
        )
        yield Case(
            "UNIDIRECTIONAL_SEQUENCE_RNN", [X[0], *first], fused("SequenceRNN", TANH, time_major=time_major)
        )
        both = fused("BidirectionalSequenceRNN", RELU, time_major=time_major, merge_outputs=time_major)
        yield Case("BIDIRECTIONAL_SEQUENCE_RNN", [X[0], *first, *second, None, None, None], both, outputs)


CASES = [*layers(), *arithmetic(), *movement(), *recurrent()]
