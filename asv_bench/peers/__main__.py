"""python -m peers [cpu | gpu] [SECTION ...], from asv_bench/.

Each section that finishes replaces its part of that device's page in docs/. By default they all run.
"""

import importlib
import os
import sys
import tempfile

from . import chart, pages
from .method import attempt


def measure(name):
    parts = []
    for part in module.SECTIONS[name]():
        print(part, end="\n\n", flush=True)
        parts.append(part)
    if parts:  # or else this machine lacks the means
        pages.replace(device, name, "\n\n".join([machine, *parts]), order=module.SECTIONS)
    return True


device, *names = sys.argv[1:] or ["cpu"]
with tempfile.TemporaryDirectory() as cache:
    os.environ["NNOPS_CACHE_DIR"] = cache  # so that no earlier tuning counts
    module = importlib.import_module(f"peers.{device}")
    machine = module.set_up()
    failed = [name for name in names or module.SECTIONS if not attempt(name, measure, name)]
chart.draw_headline()
if failed:
    raise SystemExit(f"these sections failed: {', '.join(failed)}")
