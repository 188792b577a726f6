"""Each CPU peer's best way to run one layer. A peer that isn't installed is left out."""

import importlib.metadata
import importlib.util

import numpy as np
import torch
import torch.nn.functional as F

import nnops as nn

from .method import channels_first, check, exact, race


def pytorch(layer, x, w, bias, threads):
    torch.set_num_threads(threads)
    x, w, bias = channels_first(x), channels_first(w), torch.from_numpy(bias)
    yield "PyTorch", lambda: F.conv2d(x, w, bias, **layer.options).relu_(), lambda y: y.permute(0, 2, 3, 1)
    if torch.backends.mkldnn.is_available():
        geometry = layer.padding, (layer.stride,) * 2, (layer.dilation,) * 2, layer.groups
        packed = torch.ops.mkldnn._reorder_convolution_weight(w, *geometry, list(x.shape))
        fused = torch.ops.mkldnn._convolution_pointwise.default
        yield (
            "PyTorch",
            lambda: fused(x, packed, bias, *geometry, "relu", [], ""),
            lambda y: y.permute(0, 2, 3, 1),
        )


def onnx_model(layer, x, w, bias, layout):
    from onnx import TensorProto, helper, numpy_helper

    attributes = dict(strides=[layer.stride] * 2, dilations=[layer.dilation] * 2, pads=layer.padding * 2)
    first, last = ("x", "y") if layout == "NCHW" else ("planar_x", "planar_y")
    nodes = [
        helper.make_node("Conv", [first, "w", "bias"], ["sums"], group=layer.groups, **attributes),
        helper.make_node("Relu", ["sums"], [last]),
    ]
    if layout == "NHWC":
        nodes.insert(0, helper.make_node("Transpose", ["x"], [first], perm=[0, 3, 1, 2]))
        nodes.append(helper.make_node("Transpose", [last], ["y"], perm=[0, 2, 3, 1]))
    ends = [
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, s)]
        for name, s in (("x", x.shape), ("y", None))
    ]
    weights = [numpy_helper.from_array(w.transpose(0, 3, 1, 2), "w"), numpy_helper.from_array(bias, "bias")]
    graph = helper.make_graph(nodes, "layer", *ends, weights)
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8
    ).SerializeToString()


def onnx_forms(layer, x, w, bias):
    """The model and its input in each layout, and the way from its result to NHWC."""
    planar = np.ascontiguousarray(x.transpose(0, 3, 1, 2))
    yield onnx_model(layer, planar, w, bias, "NCHW"), planar, lambda y: y.transpose(0, 2, 3, 1)
    yield onnx_model(layer, x, w, bias, "NHWC"), x, lambda y: y


def onnx_session(model, threads):
    """Of a model's path or its bytes."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def on_bound_memory(session, x):
    """A call from the input "x" to the output "y" that copies neither."""
    binding, result = session.io_binding(), session.run(None, {"x": x})[0] * 0
    binding.bind_cpu_input("x", x)
    binding.bind_output("y", "cpu", 0, result.dtype, result.shape, result.ctypes.data)

    def run(keeps_alive=x):
        session.run_with_iobinding(binding)
        return result

    return run


def onnx_runtime(layer, x, w, bias, threads):
    for model, image, to_nhwc in onnx_forms(layer, x, w, bias):
        yield "ONNX Runtime", on_bound_memory(onnx_session(model, threads), image), to_nhwc


def openvino_settings(threads):
    return dict(INFERENCE_PRECISION_HINT="f32", INFERENCE_NUM_THREADS=threads, PERFORMANCE_HINT="LATENCY")


def openvino(layer, x, w, bias, threads):
    import openvino

    core, settings = openvino.Core(), openvino_settings(threads)
    for model, image, to_nhwc in onnx_forms(layer, x, w, bias):
        request = core.compile_model(core.read_model(model), "CPU", settings).create_infer_request()
        request.set_input_tensor(openvino.Tensor(image))
        result = request.get_output_tensor()

        def infer(request=request, result=result):
            # This skips the Python wrapper's copies.
            openvino._pyopenvino.InferRequest.infer(request, {}, True, False)
            return result

        yield "OpenVINO", infer, lambda y, to_nhwc=to_nhwc: to_nhwc(y.data)


def installed():
    needs = {pytorch: ["torch"], onnx_runtime: ["onnx", "onnxruntime"], openvino: ["onnx", "openvino"]}
    return [engine for engine, modules in needs.items() if all(map(importlib.util.find_spec, modules))]


def image_filters(layer, image, w, threads):
    """Calls that give a list of filtered planes, or of one image with all its channels."""
    calls, kernels = {}, w[..., 0]
    planes = [np.ascontiguousarray(image[..., o * layer.groups // len(w)]) for o in range(len(w))]
    if importlib.util.find_spec("scipy"):
        from scipy import ndimage

        calls["scipy.ndimage"] = lambda: [
            ndimage.correlate(*pair, mode="constant") for pair in zip(planes, kernels, strict=True)
        ]
    if importlib.util.find_spec("cv2"):
        import cv2

        cv2.setNumThreads(threads)
        distinct = kernels[:1] if layer.groups > 1 else kernels
        calls["OpenCV"] = lambda: [
            cv2.filter2D(image, -1, kernel, borderType=cv2.BORDER_CONSTANT) for kernel in distinct
        ]
    return calls


def versions():
    names = {"torch", "onnxruntime", "openvino", "opencv-python-headless", "scipy", "numpy", "numba"}
    return ", ".join(
        sorted(f"{d.name} {d.version}" for d in importlib.metadata.distributions() if d.name in names)
    )


def fastest_forms(layer, ours, peers, **timing):
    """For nnops and for each peer, the seconds and the call of its fastest form. Every form is checked first."""
    data = layer.data(batch=1)
    forms = [("nnops", ours, lambda y: y)]
    forms += [form for engine in peers for form in engine(layer, *data, nn.get_num_threads())]
    expected = exact(layer, *data)
    for name, call, to_nhwc in forms:
        check(f"{name} on {layer}", to_nhwc(call()), expected)
    times, best = race({index: call for index, (_, call, _) in enumerate(forms)}, **timing), {}
    for index, (name, call, _) in enumerate(forms):
        if name not in best or times[index] < best[name][0]:
            best[name] = times[index], call
    return best


def layer_call(layer, batch=1):
    """Our layer, and an image for it."""
    x, w, bias = layer.data(batch)
    return nn.Conv2d(w, bias, activation="relu", **layer.options), nn.asarray(x)
