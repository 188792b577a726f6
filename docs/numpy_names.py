"""The table of NumPy's names in numpy.md. Run this file to bring that page up to date."""

import importlib
import re
from pathlib import Path

import numpy as np

import nnops

PAGE = Path(__file__).with_name("numpy.md")
TABLE = re.compile(r"^\| topic \| names \|\n(\|.*\n)*", re.MULTILINE)
# The modules of nnops._numpy that each row takes its names from.
TOPICS = {
    "making arrays": "creation grids",
    "shapes, stacks and splits": "shapes joining",
    "indexing and writing": "indexing bits",
    "elementwise": "elementwise",
    "statistics": "statistics quantiles nan_reductions histograms",
    "sorting and sets": "ordering",
    "products": "products einstein",
    "sampled functions": "calculus",
    "polynomials": "polynomials",
    "calling Python": "functional",
    "questions": "queries",
    "NumPy's own objects": "borrowed",
}
SUBMODULES = ("linalg", "fft", "random", "lib.stride_tricks", "testing")


def names_by_topic():
    return {
        topic: [
            name
            for module in modules.split()
            for name in importlib.import_module(f"nnops._numpy.{module}").__all__
        ]
        for topic, modules in TOPICS.items()
    }


def table():
    rows = names_by_topic()
    others = set(np.__all__).intersection(nnops.__all__).difference(*rows.values(), SUBMODULES, ["lib"])
    # The standard has some names that older versions of NumPy lack.
    rows = {
        "the standard's, and a few more": others | {"cumulative_prod", "cumulative_sum", "unstack"},
        **rows,
    }
    rows |= {f"`{name}`": importlib.import_module(f"nnops.{name}").__all__ for name in SUBMODULES}
    cells = {topic: ", ".join(f"`{name}`" for name in sorted(names)) for topic, names in rows.items()}
    return "| topic | names |\n| --- | --- |\n" + "".join(
        f"| {topic} | {cell} |\n" for topic, cell in cells.items()
    )


if __name__ == "__main__":
    PAGE.write_text(TABLE.sub(table(), PAGE.read_text(encoding="utf-8")), encoding="utf-8")
