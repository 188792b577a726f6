"""The charts in the manual."""

import re

from matplotlib import rc_context
from matplotlib.figure import Figure

from .pages import DOCS, read

MEAN = r"geometric mean\** \|.*?\*\*"
MEAN_OF_MODELS = r"\(worst\) of .*?\*\*"
AGAINST = "fastest peer, the geometric mean is "
# For each bar, its page and section, and a pattern for what comes just before its figure. A space keeps labels apart.
HEADLINES = {
    "CPU, two threads": {
        **{f"{kind} models": ("cpu", "zoo", rf"{kind} \| \*\*") for kind in ("convolutional", "int8")},
        "transformers": ("cpu", "zoo", r"transformers \| \*\*"),
        "single array calls": ("cpu", "calls", AGAINST),
        "compiled array programs": ("cpu", "programs", AGAINST),
    },
    "CPU, 16 threads": {
        "convolutional models ": ("cpu", "cores", r"convolutional \|.*?\| \*\*"),
        "transformers ": ("cpu", "cores", r"transformers \|.*?\| \*\*"),
    },
    "NVIDIA GPU": {
        "models in float32, batch 32": ("gpu", "zoo-float32", MEAN_OF_MODELS),
        "models in float16, batch 32": ("gpu", "zoo-float16", MEAN_OF_MODELS),
        "models in float16, batch 1": ("gpu", "zoo-batch-1", MEAN_OF_MODELS),
        "array code": ("gpu", "programs", MEAN),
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


def _ratio(page, section, before):
    found = re.search(rf"{before}(\d+\.\d+)", read(page).get(section, ""))
    return found and float(found[1])


def draw_headline():
    """From the figures in the manual. It is left as it is if some are missing."""
    families = {
        family: {label: _ratio(*place) for label, place in rows.items()} for family, rows in HEADLINES.items()
    }
    if all(ratio for rows in families.values() for ratio in rows.values()):
        _bars(families, "speed over the fastest peer", "headline.svg")
