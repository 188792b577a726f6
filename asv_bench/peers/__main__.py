"""python -m peers [cpu | gpu] [SECTION ...], from asv_bench/.

A whole run replaces that device's tables in docs/. Named sections are only printed.
"""

import importlib
import os
import sys
import tempfile
from pathlib import Path

device = sys.argv[1] if sys.argv[1:] else "cpu"
sections = []
with tempfile.TemporaryDirectory() as cache:
    os.environ["NNOPS_CACHE_DIR"] = cache  # so that no earlier tuning counts
    for section in importlib.import_module(f"peers.{device}").report():
        print(section, end="\n\n", flush=True)
        sections.append(section)
if not sys.argv[2:]:
    note = "Written by `make bench`. [Performance](performance.md) has the method."
    heading = f"# Measured on the {device.upper()}\n\n{note}"
    page = Path(__file__).resolve().parents[2] / "docs" / f"measured-{device}.md"
    page.write_text("\n\n".join([heading, *sections]) + "\n", encoding="utf-8")
    importlib.import_module("peers.chart").draw_headline()
