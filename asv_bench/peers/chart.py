"""The charts in the manual."""

import re

from matplotlib import rc_context
from matplotlib.figure import Figure

from .pages import DOCS

MEAN = "geometric mean"
HEADLINES = {
    "two Zen 3 cores": {
        "dense layers": ("cpu", "dense", MEAN),
        "depthwise layers": ("cpu", "depthwise", MEAN),
        **{name: ("cpu", "network", name) for name in ("ResNet-18", "ResNet-50", "MobileNetV2")},
        "MediaPipe's models": ("cpu", "model", MEAN),
    },
    "NVIDIA H200, batch 32": {
        "ResNet-50, float32": ("gpu", "ResNet-50", "float32, batch 32"),
        "ResNet-50, float16": ("gpu", "ResNet-50", "float16, batch 32"),
    },
}


def _bars(ratios, label, name):
    """A bar for each member of each family."""
    figure = Figure(figsize=(8, 0.27 * sum(map(len, ratios.values())) + 1), layout="constrained")
    axes = figure.subplots()
    for family, by_layer in ratios.items():
        bars = axes.barh([str(layer) for layer in by_layer], list(by_layer.values()), label=family)
        axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.invert_yaxis()
    axes.margins(x=0.08, y=0.01)
    axes.set_xlabel(label)
    figure.legend(loc="outside upper right", ncols=len(ratios), frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "nnops"}):
        figure.savefig(DOCS / name, metadata={"Date": None, "Creator": None})


def draw(ratios):
    _bars(ratios, "speed of nn.Conv2d over the fastest peer (CPU, float32)", "cpu-speed.svg")


def _ratio(page, table, row):
    """The first bold figure in a row of the table whose header starts so."""
    text = (DOCS / f"measured-{page}.md").read_text(encoding="utf-8")
    found = re.search(
        rf"^\| {table} \|.*\n(?:\|.*\n)*?\| \**{row}\** \|.*?\*\*([\d.]+)\*\*", text, re.MULTILINE
    )
    return found and float(found[1])


def draw_headline():
    """From the figures in the manual. It is left as it is if some are missing."""
    families = {
        family: {label: _ratio(*place) for label, place in rows.items()} for family, rows in HEADLINES.items()
    }
    if all(ratio for rows in families.values() for ratio in rows.values()):
        _bars(families, "speed over the fastest peer", "headline.svg")
