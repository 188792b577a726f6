"""The headline chart."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

DOCS = Path(__file__).resolve().parents[2] / "docs"


def draw(ratios):
    """A bar for each layer of each family."""
    figure = Figure(figsize=(8, 0.27 * sum(map(len, ratios.values())) + 1), layout="constrained")
    axes = figure.subplots()
    for family, by_layer in ratios.items():
        bars = axes.barh([str(layer) for layer in by_layer], list(by_layer.values()), label=family)
        axes.bar_label(bars, fmt="%.2f", padding=3)
    axes.axvline(1, color="black", linewidth=1)
    axes.invert_yaxis()
    axes.margins(x=0.08, y=0.01)
    axes.set_xlabel("speed of nn.Conv2d over the fastest peer (CPU, float32)")
    figure.legend(loc="outside upper right", ncols=len(ratios), frameon=False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "nnops"}):
        figure.savefig(DOCS / "cpu-speed.svg", metadata={"Date": None, "Creator": None})
