"""ResNet-18, ResNet-50 and MobileNetV2 as ONNX models, unfused, as an exporter writes them.

Each builder takes a dictionary of weights under torchvision's names (timm's ResNets have the same), or else draws
seeded ones that keep the activations near unit scale. `batch` and `side` may be names, which makes them symbolic.
"""

import numpy as np
from onnx import TensorProto, helper, numpy_helper


class _Graph:
    def __init__(self, weights):
        self.given, self.random = weights, np.random.default_rng(0)
        self.nodes, self.initializers, self.channels = [], [], {"image": 3}

    def node(self, kind, inputs, **attributes):
        name = f"{kind.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        self.channels[name] = self.channels[inputs[0]]
        return name

    def constant(self, name, value):
        self.initializers.append(numpy_helper.from_array(np.asarray(value, np.float32), name))
        return name

    def weight(self, name, shape, mean, deviation):
        if self.given is not None:
            return self.constant(name, self.given[name])
        return self.constant(name, mean + deviation * self.random.standard_normal(shape, np.float32))

    def conv_bn(self, x, conv, bn, filters, kernel=1, stride=1, groups=1, gain=1.0):
        shape = filters, self.channels[x] // groups, kernel, kernel
        w = self.weight(f"{conv}.weight", shape, 0, (2 / (shape[1] * kernel * kernel)) ** 0.5)
        window = dict(kernel_shape=[kernel] * 2, strides=[stride] * 2, pads=[kernel // 2] * 4)
        x = self.node("Conv", [x, w], group=groups, **window)
        self.channels[x] = filters
        terms = dict(weight=gain, bias=0, running_mean=0, running_var=1)
        statistics = [self.weight(f"{bn}.{name}", filters, mean, 0.05) for name, mean in terms.items()]
        return self.node("BatchNormalization", [x, *statistics], epsilon=1e-5)

    def classifier(self, x, head, batch, side):
        depth = self.channels[x]
        x = self.node("Flatten", [self.node("GlobalAveragePool", [x])])
        w = self.weight(f"{head}.weight", (1000, depth), 0, depth**-0.5)
        bias = self.weight(f"{head}.bias", 1000, 0, 0.05)
        self.nodes.append(helper.make_node("Gemm", [x, w, bias], ["logits"], "head", transB=1))
        image = helper.make_tensor_value_info("image", TensorProto.FLOAT, [batch, 3, side, side])
        logits = helper.make_tensor_value_info("logits", TensorProto.FLOAT, [batch, 1000])
        graph = helper.make_graph(self.nodes, "classifier", [image], [logits], self.initializers)
        return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def _resnet(depths, is_bottleneck, weights, batch, side):
    g = _Graph(weights)
    x = g.node("Relu", [g.conv_bn("image", "conv1", "bn1", 64, 7, 2)])
    x = g.node("MaxPool", [x], kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for stage, depth in enumerate(depths):
        for index in range(depth):
            name, width, stride = f"layer{stage + 1}.{index}", 64 << stage, 2 if stage and not index else 1
            layers = [(width, 3, stride), (width, 3, 1)]
            if is_bottleneck:
                layers = [(width, 1, 1), layers[0], (4 * width, 1, 1)]
            y = x
            for n, layer in enumerate(layers, 1):
                is_last = n == len(layers)
                y = g.conv_bn(y, f"{name}.conv{n}", f"{name}.bn{n}", *layer, gain=0.25 if is_last else 1)
                y = y if is_last else g.node("Relu", [y])
            if g.channels[x] != g.channels[y]:
                x = g.conv_bn(
                    x, f"{name}.downsample.0", f"{name}.downsample.1", g.channels[y], 1, stride, gain=0.7
                )
            x = g.node("Relu", [g.node("Add", [y, x])])
    return g.classifier(x, "fc", batch, side)


def resnet18(weights=None, batch=1, side=224):
    return _resnet((2, 2, 2, 2), False, weights, batch, side)


def resnet50(weights=None, batch=1, side=224):
    return _resnet((3, 4, 6, 3), True, weights, batch, side)


def mobilenet_v2(weights=None, batch=1, side=224):
    g = _Graph(weights)
    bounds = g.constant("zero", 0), g.constant("six", 6)

    def activated(x, name, *layer):
        return g.node("Clip", [g.conv_bn(x, f"{name}.0", f"{name}.1", *layer), *bounds])

    stages = (16, 1, 1), (24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)
    blocks = [
        (filters, 1 if index else stride) for filters, depth, stride in stages for index in range(depth)
    ]
    x = activated("image", "features.0", 32, 3, 2)
    for number, (filters, stride) in enumerate(blocks, 1):
        name, expands = f"features.{number}.conv", int(number > 1)
        y = activated(x, f"{name}.0", 6 * g.channels[x]) if expands else x
        y = activated(y, f"{name}.{expands}", g.channels[y], 3, stride, g.channels[y])
        y = g.conv_bn(y, f"{name}.{expands + 1}", f"{name}.{expands + 2}", filters, gain=0.6)
        x = g.node("Add", [x, y]) if stride == 1 and g.channels[x] == filters else y
    return g.classifier(activated(x, "features.18", 1280), "classifier.1", batch, side)


ARCHITECTURES = {"ResNet-18": resnet18, "ResNet-50": resnet50, "MobileNetV2": mobilenet_v2}
