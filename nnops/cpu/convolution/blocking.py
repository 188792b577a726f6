"""Cuts a product of pixels by panels of filters into tasks.

Each thread gets a run of consecutive tasks. The cut is the one whose longest run should end soonest, counting the
arithmetic and the operands that the thread has to fetch from beyond its own caches.
"""

import functools
from collections.abc import Iterator
from typing import NamedTuple

from nnops._base.operand import ceil_div, round_up
from nnops.cpu.runtime.tasks import threads_for

_CACHED_BYTES = 2**18  # an operand this small is fetched once, however often it is read
# Bytes in a cycle, from another core or the shared cache. Weights are prefetched, and so cost less.
_IMAGE_RATE, _WEIGHT_RATE = 4, 8
_TASK_OVERHEAD = 200  # cycles
_LATENESS = 0.1  # the part of a task that the others wait for, as cores never run quite evenly


class Product(NamedTuple):
    pixels: int
    panels: int
    tile_pixels: int
    cycles: float  # for one pixel and one panel
    pixel_bytes: int  # of input
    panel_bytes: int
    result_bytes: int  # for one pixel and one panel
    most_pixels: int  # in a task
    most_panels: int
    has_short_tiles: bool  # if not, a block has to be whole tiles

    @property
    def cost(self) -> int:
        return int(max(self.pixels, self.tile_pixels) * self.panels * self.cycles)


class Blocking(NamedTuple):
    """A task is `block` pixels by `panel_block` panels. If `by_panel`, consecutive tasks have the same panels."""

    block: int
    blocks: int
    panel_block: int
    panel_blocks: int
    by_panel: bool

    @property
    def tasks(self) -> int:
        return self.blocks * self.panel_blocks


def blocking(product: Product) -> Blocking:
    return _best(product, threads_for(product.cost))


@functools.lru_cache(maxsize=1024)
def _best(product: Product, threads: int) -> Blocking:
    return min(_candidates(product, threads), key=functools.partial(_cycles, product, threads))


def _candidates(product: Product, threads: int) -> Iterator[Blocking]:
    """For each way to lay the threads out in a grid, with `down` of them along the pixels."""
    pixels, panels = product.pixels, product.panels
    for down in dict.fromkeys(threads // across for across in range(1, min(threads, panels) + 1)):
        exact = ceil_div(pixels, round_up(ceil_div(pixels, product.most_pixels), down))
        whole, share = round_up(exact, product.tile_pixels), ceil_div(panels, threads // down)
        even = ceil_div(share, ceil_div(share, product.most_panels))
        for block in {whole, exact if product.has_short_tiles and threads > 1 else whole}:
            for panel_block in {even, 1 if threads > 1 else even}:
                for by_panel in (False, True):
                    yield Blocking(
                        block, ceil_div(pixels, block), panel_block, ceil_div(panels, panel_block), by_panel
                    )


def _cycles(product: Product, threads: int, cut: Blocking) -> float:
    run = ceil_div(cut.tasks, threads)
    rows = max(cut.block + (cut.block % product.tile_pixels > 0), product.tile_pixels - 1)
    task = rows * cut.panel_block * product.cycles + cut.block * product.pixel_bytes / 64 + _TASK_OVERHEAD
    if cut.by_panel:
        blocks, panel_blocks = min(run, cut.blocks), ceil_div(run, cut.blocks)
    else:
        blocks, panel_blocks = ceil_div(run, cut.panel_blocks), min(run, cut.panel_blocks)
    image = blocks * cut.block * product.pixel_bytes
    weights = panel_blocks * cut.panel_block * product.panel_bytes
    if cut.by_panel and image > _CACHED_BYTES:
        image *= panel_blocks
    if not cut.by_panel and weights > _CACHED_BYTES:
        weights *= blocks
    # A thread that has whole pixels has most likely made their input itself, and writes the result in order.
    if cut.panel_blocks == 1 or (not cut.by_panel and panel_blocks == cut.panel_blocks):
        image //= 2
    else:
        image += run * cut.block * cut.panel_block * product.result_bytes // 2
    return (run + _LATENESS * (threads > 1)) * task + image / _IMAGE_RATE + weights / _WEIGHT_RATE
