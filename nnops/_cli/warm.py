"""``nnops warm``."""

import time
from collections.abc import Sequence

import nnops as nn
from nnops._base.options import Precision
from nnops._base.settings import cache_dir
from nnops._cli.info import cache_contents, is_cache_writable
from nnops._cli.inputs import GivenShape, answers, samples, shape_sets
from nnops._cli.terminal import print_field

_MOST_SIZES = 12  # of a range: the kernels that a model needs change only a few times along it
_CALLS = 4  # a shape that comes back is compiled, and then replayed, and each of those has kernels of its own


def warm(model: str, device: str, precision: Precision, shape: Sequence[GivenShape]) -> int:
    if not is_cache_writable():
        raise PermissionError(
            f"can't write to the cache, {cache_dir()}. Set NNOPS_CACHE_DIR to another folder."
        )
    start, loaded = time.perf_counter(), nn.load_model(model, device=device, precision=precision)
    for shapes in shape_sets(loaded, shape, _MOST_SIZES):
        inputs = samples(loaded, shapes)
        for _ in range(_CALLS):
            answers(loaded, inputs)
    print_field("model", model)
    print_field("device", f"{loaded.device}: {loaded.device.description}")
    print_field("cache", f"{cache_contents()}, filled in {time.perf_counter() - start:.1f} s")
    return 0
