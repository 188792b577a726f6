"""One of each public thing that pickles, with a way to tell whether a copy of it is right.

To record a release: python tests/support/pickle_samples.py tests/data/samples-VERSION.pickle
"""

import functools
import inspect
import pickle
import sys
from pathlib import Path

import numpy as np
from every_operator import CALLS
from helpers import small_integers
from onnx_models import one_node

import nnops as nn
import nnops.onnx

X = small_integers((1, 4, 4, 2))
MATRIX = nn.asarray([[2.0, 0.0], [0.0, 1.0]])
QUANT = nn.Quantization([0.5, 0.25], [1, 2], axis=3)


class Scaled(nn.Linear):
    def __init__(self, factor):
        super().__init__(small_integers((3, 2)))
        self.factor = factor

    @nn.compile
    def scaled(self, x):
        return self(x) * self.factor


def plain(value):
    """A value as built-in types, which compare with ==."""
    if isinstance(value, nn.Array | np.ndarray):
        return type(value).__name__, str(value.dtype), value.tolist()
    if isinstance(value, nn.QuantizedArray):
        return plain(value.values), value.quant
    if isinstance(value, tuple):
        return getattr(value, "_fields", None), *map(plain, value)
    return value


def _calling(*arguments):
    return lambda function: plain(function(*arguments))


def _raised(function, *arguments):
    try:
        function(*arguments)
    except Exception as error:
        error.__traceback__ = error.__context__ = error.__cause__ = None  # Dask's tblib would pickle these
        return error
    raise AssertionError(f"{function} raised nothing")


def _public_kinds(error):
    kinds = nn.ShapeError, nn.DTypeError, nn.UnsupportedError, nn.DeviceError, ValueError
    return [isinstance(error, kind) for kind in kinds], str(error).partition(":")[0]


def _layer(kind, rank):
    w = small_integers((2, *[1] * rank, 2))
    layer = kind(w, small_integers((2,)), activation=nn.Activation("leaky_relu", alpha=0.5))
    return layer, _calling(small_integers((1, *[2] * rank, 2)))


def _references():
    """Each public function and class, and each method, as a pickle refers to them."""
    for module in (nn, nn.linalg, nn.fft, nn.random, nnops.onnx):
        for name in module.__all__:
            value = getattr(module, name)
            if value is vars(np).get(name):  # NumPy's own, such as `errstate`
                continue
            if callable(value) and not inspect.ismethod(value):  # that would copy its object
                yield f"{module.__name__}.{name}", value
            for member, method in inspect.getmembers(value, inspect.isfunction) * inspect.isclass(value):
                if member == "__call__" or not member.startswith("_"):
                    yield f"{module.__name__}.{name}.{member}", method


def _explanation(call):
    return nn.explain(lambda *arrays: call.function(*arrays, **call.options), *call.arrays)


def _is_printable(explanation):
    return all(step.operator in repr(explanation) and step.flops >= 0 for step in explanation.steps)


def samples():
    """By name, each thing and a function of it. The function gives the same for any faithful copy."""
    prepared = nnops.onnx.Backend.prepare(one_node("Neg", X))
    generator = nn.random.default_rng(7, device="cpu")
    generator.random(3)
    with nn.profile() as profile:
        nn.add(MATRIX, MATRIX)
    huge = nn.ArraySpec((1, 2**16, 2**16, 2))
    values = {
        "array": nn.asarray(X),
        "quantized array": nn.QuantizedArray(X.astype(np.int8), QUANT),
        "quantization": QUANT,
        "activation": nn.Activation("elu", alpha=2.0),
        "device": nn.Device("cpu"),
        "dtype": nn.float16,
        "spec": nn.ArraySpec((1, None, 4, 2), quant=QUANT),
        "status": nn.Status(False, "why"),
        "finfo": nn.finfo(nn.float32),
        "iinfo": nn.iinfo(nn.int8),
        "top_k": nn.top_k(MATRIX, 1),
        **{name: getattr(nn, name)(MATRIX) for name in ("unique_all", "unique_counts", "unique_inverse")},
        **{name: getattr(nn.linalg, name)(MATRIX) for name in ("eig", "eigh", "qr", "slogdet", "svd")},
        **dict(_references()),
    }
    errors = {
        "ShapeError": _raised(nn.reshape, MATRIX, 3),
        "DTypeError": _raised(nn.bitwise_and, MATRIX, MATRIX),
        "DeviceError": nn.DeviceError("none"),
        "too large": _raised(nn.infer, nn.conv2d, huge, X),
        "needs values": _raised(nn.infer, nn.nonzero, huge),
        "two devices": _raised(nn.infer, nn.add, nn.ArraySpec(1), nn.ArraySpec(1, device="cl")),
    }
    explained = {name: _explanation(call) for name, call in CALLS.items() if name != "non_max_suppression"}
    explained["nearest"] = nn.explain(nn.resize_image, X, (8, 8), method="nearest")
    explained["fused"] = nn.explain(nn.compile(lambda x: nn.conv2d(x, X[:, :1, :1]) * 2 + 1), X)
    return {
        **{name: (value, plain) for name, value in values.items()},
        **{name: (error, _public_kinds) for name, error in errors.items()},
        **{
            f"{name}{rank}d": _layer(getattr(nn, f"{name}{rank}d"), rank)
            for name in ("Conv", "ConvTranspose")
            for rank in (1, 2, 3)
        },
        "DepthwiseConv2d": (nn.DepthwiseConv2d(small_integers((1, 3, 3, 2))), _calling(X)),
        "subclass": (Scaled(3), lambda layer: (layer.factor, plain(layer(X)))),
        "compiled function": (nn.compile(nn.linalg.det), _calling(MATRIX)),
        "compiled method": (Scaled(3).scaled, _calling(X)),
        "bound method": (MATRIX.sum, _calling(0)),
        "partial": (functools.partial(nn.linalg.solve, MATRIX), _calling(MATRIX)),
        "prepared model": (prepared, lambda model: plain(model.run([X])["y0"])),
        "model's outputs": (prepared.run([X]), lambda outputs: plain(outputs["y0"])),
        "namespace info": (nn.__array_namespace_info__(), lambda info: info.capabilities()),
        "generator": (generator, lambda rng: plain(pickle.loads(pickle.dumps(rng)).random(3))),
        "empty profile": (nn.profile(), lambda p: p.events),
        "profile's event": (profile.events[0], lambda event: (event.operator, event.device, event.step)),
        "explanations": (explained, lambda found: {_is_printable(each) for each in found.values()}),
    }


if __name__ == "__main__":
    import pickle_samples  # so that the subclass is not pickled as one of __main__

    pickles = {name: pickle.dumps(thing, 4) for name, (thing, _) in pickle_samples.samples().items()}
    Path(sys.argv[1]).write_bytes(pickle.dumps(pickles, 4))
