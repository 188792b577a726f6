"""The zoo: networks that nnops was not tuned for, exported to ONNX as their users export them.

Weights are seeded, and batch norm is calibrated, so that nothing has to be downloaded. Each file is made once, in
.cache/zoo, with a sample of its inputs beside it. `python -m peers.zoo [NAME ...]` makes them ahead of time.
"""

import functools
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import torch

FOLDER = Path(__file__).resolve().parents[2] / ".cache" / "zoo"
DECODER_LAYERS, DECODER_HEADS, HEAD_DEPTH = 6, 12, 64
VOCABULARY = 30_000


@functools.cache
def _torchvision():
    """Beside a build of PyTorch other than its own, it imports only once these two operators have been declared."""
    if "+cpu" in torch.__version__:
        for name in ("nms", "qnms"):
            torch.library.define(
                f"torchvision::{name}", "(Tensor boxes, Tensor scores, float threshold) -> Tensor"
            )
    import torchvision

    return torchvision.models


class _Applying(torch.nn.Module):
    """A network with the few lines around it that give it plain tensors in and out."""

    def __init__(self, network, function):
        super().__init__()
        self.network, self.function = network, function

    def forward(self, *inputs):
        return self.function(self.network, *inputs)


def _calibrated(network, x):
    """Untrained batch norm lets the activations vanish, and a check on zeros finds nothing."""
    for module in network.modules():
        if isinstance(module, torch.nn.modules.batchnorm._BatchNorm):
            module.momentum = 1
    with torch.no_grad():
        network.train()(torch.cat([x, torch.randn_like(x)]))
    return network


def _vision(name, shape=(1, 3, 224, 224), pick=lambda y: y, **options):
    def build():
        x = torch.randn(shape)
        network = _calibrated(_torchvision().get_model(name, **options), x)
        return _Applying(network, lambda network, x: pick(network(x))), {"image": x}, {}

    return build


def _segmenter(name):
    return _vision(name, (1, 3, 384, 384), lambda y: y["out"], weights_backbone=None)


def _vit(heads):
    def build():
        torch.backends.mha.set_fastpath_enabled(False)  # its one fused operator has no ONNX form
        width = heads * HEAD_DEPTH
        network = _torchvision().VisionTransformer(224, 16, 12, heads, width, 4 * width)
        torch.nn.init.normal_(network.heads.head.weight, std=0.02)
        return network, {"image": torch.randn(1, 3, 224, 224)}, {}

    return build


def _text_encoder(kind, **sizes):
    def build():
        import transformers

        network = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **sizes))
        inputs = dict(
            input_ids=torch.randint(VOCABULARY, (1, 128)), attention_mask=torch.ones(1, 128, dtype=int)
        )
        encoder = _Applying(
            network, lambda network, ids, mask: network(input_ids=ids, attention_mask=mask)[0]
        )
        return encoder, inputs, {name: {0: "sentences", 1: "tokens"} for name in inputs}

    return build


def _whisper_encoder():
    import transformers

    # The defaults are whisper-tiny's.
    network = transformers.WhisperModel(transformers.WhisperConfig()).encoder
    return _Applying(network, lambda network, x: network(x)[0]), {"features": torch.randn(1, 80, 3000)}, {}


def _distilgpt2():
    """One step of decoding, which takes the keys and values so far and gives them back longer."""
    import transformers

    def step(network, ids, mask, positions, *past):
        cache = transformers.DynamicCache()
        for layer in range(DECODER_LAYERS):
            cache.update(past[2 * layer], past[2 * layer + 1], layer)
        logits = network(
            input_ids=ids, attention_mask=mask, position_ids=positions, past_key_values=cache
        ).logits
        return logits, *(part for layer in cache.layers for part in (layer.keys, layer.values))

    config = transformers.GPT2Config(n_layer=DECODER_LAYERS, attn_implementation="eager")
    past = {f"past_{i}": torch.randn(1, DECODER_HEADS, 5, HEAD_DEPTH) for i in range(2 * DECODER_LAYERS)}
    inputs = dict(
        input_ids=torch.randint(VOCABULARY, (1, 3)),
        attention_mask=torch.ones(1, 8, dtype=int),
        position_ids=torch.arange(5, 8)[None],
    )
    axes = dict(input_ids={1: "new"}, attention_mask={1: "all"}, position_ids={1: "new"})
    axes |= {name: {2: "past"} for name in past}
    return _Applying(transformers.GPT2LMHeadModel(config), step), inputs | past, axes


class _Suppression(torch.autograd.Function):
    """ONNX's NonMaxSuppression. The exporter needs only the form of its result."""

    @staticmethod
    def forward(context, boxes, scores, most, overlap):
        return torch.zeros((1, 3), dtype=torch.int64)

    @staticmethod
    def symbolic(graph, *inputs):
        return graph.op("NonMaxSuppression", *inputs)


class _Detector(torch.nn.Module):
    """A one-stage detector for images of any size, whose results depend on the data in number too."""

    def __init__(self):
        super().__init__()
        layers = _torchvision().mobilenet_v2().features
        self.early, self.late = layers[:14], layers[14:18]
        self.head = torch.nn.Sequential(
            torch.nn.Conv2d(96 + 320, 128, 1), torch.nn.SiLU(), torch.nn.Conv2d(128, 128, 3, padding=1),
            torch.nn.SiLU(), torch.nn.Conv2d(128, 4 + 20, 1),
        )  # fmt: skip

    def forward(self, image):
        fine = self.early(image)
        coarse = torch.nn.functional.interpolate(self.late(fine), size=fine.shape[2:])
        cells = self.head(torch.cat([fine, coarse], 1)).flatten(2)[0].T
        if self.training:
            return cells
        corners, scores = cells[:, :2] * 100, cells[:, 4:].sigmoid().amax(1)
        boxes, is_likely = torch.cat([corners, corners + cells[:, 2:4].exp()], 1), scores > scores.mean()
        boxes, scores = boxes[is_likely], scores[is_likely]
        kept = _Suppression.apply(boxes[None], scores[None, None], torch.tensor([20]), torch.tensor([0.5]))[
            :, 2
        ]
        return boxes[kept], scores[kept]


def _detector():
    x = torch.randn(1, 3, 320, 320)
    return _calibrated(_Detector(), x), {"image": x}, {"image": {2: "height", 3: "width"}}


_CLASSIFIERS = (
    "resnet18 resnet50 squeezenet1_1 mobilenet_v2 mobilenet_v3_large mnasnet1_0 shufflenet_v2_x1_0 efficientnet_b0 "
    "densenet121 resnext50_32x4d regnet_y_800mf convnext_tiny swin_t"
)
# Each gives a module, a sample of its inputs by name, and their open axes.
_MODULES = {
    **{name: _vision(name) for name in _CLASSIFIERS.split()},
    "googlenet": _vision("googlenet", aux_logits=False, init_weights=True),
    "deeplabv3": _segmenter("deeplabv3_mobilenet_v3_large"),
    "lraspp": _segmenter("lraspp_mobilenet_v3_large"),
    "r3d_18": _vision("r3d_18", (1, 3, 8, 112, 112)),
    "detector": _detector,
    "vit_small": _vit(heads=6),
    "vit_base": _vit(heads=12),
    "minilm": _text_encoder("bert", hidden_size=384, num_hidden_layers=6, intermediate_size=1536),
    "distilbert": _text_encoder("distilbert"),
    "whisper_encoder": _whisper_encoder,
    "distilgpt2": _distilgpt2,
}
_QUANTIZED = {"resnet50_int8": "resnet50", "mobilenet_v2_int8": "mobilenet_v2", "minilm_int8": "minilm"}
NAMES = [*_MODULES, *_QUANTIZED]
_TRANSFORMERS = ["swin_t", "vit_small", "vit_base", "minilm", "distilbert", "whisper_encoder", "distilgpt2"]
KINDS = {
    "convolutional": [name for name in _MODULES if name not in _TRANSFORMERS],
    "transformers": _TRANSFORMERS,
    "int8": [*_QUANTIZED],
}
# Nobody profiles these, so that their figures show whether the tuning carries over to other networks.
HELD_OUT = [
    "squeezenet1_1", "mnasnet1_0", "resnext50_32x4d", "regnet_y_800mf", "convnext_tiny", "googlenet", "lraspp",
    "vit_small", "distilbert",
]  # fmt: skip


def seeded(name):
    """The module, a sample of its inputs, and their open axes: the same in every call."""
    _torchvision()  # transformers imports it too
    torch.manual_seed(0)
    module, inputs, axes = _MODULES[name]()
    return module.eval(), inputs, axes


def export(module, inputs, axes, file):
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module, (*inputs.values(),), file, input_names=[*inputs], dynamic_axes=axes, opset_version=17,
            dynamo=False,
        )  # fmt: skip
    return {name: x.cpu().numpy() for name, x in inputs.items()}


def calibration(name):
    """The network's sample, as `quantize_static` reads it."""
    from onnxruntime import quantization

    class Samples(quantization.CalibrationDataReader):
        left = iter([sample(name)])

        def get_next(self):
            return next(self.left, None)

    return Samples()


def _quantize(original, file):
    """By ONNX Runtime's tools: statically for images, and dynamically for text."""
    from onnxruntime import quantization

    inputs = sample(original)
    if "image" not in inputs:
        quantization.quantize_dynamic(path(original), file)
        return inputs
    quantization.quantize_static(path(original), file, calibration(original), per_channel=True)
    return inputs


def path(name):
    file = FOLDER / f"{name}.onnx"
    if not file.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:  # so that a file is whole or absent
            new = Path(scratch, file.name)
            inputs = _quantize(_QUANTIZED[name], new) if name in _QUANTIZED else export(*seeded(name), new)
            np.savez(file.with_suffix(".npz"), **inputs)
            new.rename(file)
    return file


def sample(name):
    with np.load(path(name).with_suffix(".npz")) as inputs:
        return dict(inputs)


if __name__ == "__main__":
    for name in sys.argv[1:] or NAMES:
        print(path(name), flush=True)
