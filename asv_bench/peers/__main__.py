"""python -m peers [cpu | gpu], from asv_bench/."""

import importlib
import sys

for section in importlib.import_module(f"peers.{sys.argv[1] if sys.argv[1:] else 'cpu'}").report():
    print(section, end="\n\n", flush=True)
