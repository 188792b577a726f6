"""Attention. One kernel holds the ways for many queries and for few, so that no new length has to wait for another."""

from collections.abc import Callable
from typing import Any

from nnops._base.dtypes import DType, int64, widened
from nnops.cpu.attention.amx_tiles_kernel import AmxTask
from nnops.cpu.attention.one_query_kernel import merge, summarise
from nnops.cpu.attention.plan import SPAN_KEYS
from nnops.cpu.attention.tiles_kernel import Head, TiledTask
from nnops.cpu.codegen.functions import minimum
from nnops.cpu.codegen.vectors import Pointer, Value, either, emitted_kernel, pointers, select, target, when
from nnops.cpu.codegen.walk import scratch_of
from nnops.cpu.matmul.panels_kernel import Matrix, located


def attend(dtype: DType, mask: DType | None, rows: int, vectors: int, amx_parts: int) -> Callable[..., None]:
    working = widened(dtype)

    @emitted_kernel
    def kernel(task: Value, worker: Value, p: Any, buffers: Pointer) -> None:
        *stacks, axes, numbers, summaries = pointers(
            buffers, *[dtype] * 4, mask or dtype, int64, working, working
        )
        scratch = scratch_of(p, buffers, 8, worker, working)
        # Tasks that follow each other read the same keys: those of one head, or of the heads that share them.
        band, matrix, span = task % p.bands, task // p.bands % p.matrices, task // p.bands // p.matrices
        starts = zip(Head._fields, located(matrix, axes, p.rank, stacks), strict=True)
        head = Head(
            *(
                Matrix(start, getattr(p, f"{name}_row"), getattr(p, f"{name}_column"))
                for name, start in starts
            )
        )

        with either(p.is_tiled > 0) as (many_queries, one_query):
            with many_queries:
                tiled = (
                    AmxTask(p, head, numbers, scratch, amx_parts, mask)
                    if amx_parts
                    else TiledTask(p, head, numbers, scratch, (rows, vectors, target().lanes(working)), mask)
                )
                tiled.run(band * p.band, minimum((band + 1) * p.band, p.queries))
            with one_query:
                key, keys = span * SPAN_KEYS, select(p.causal > 0, minimum(band + 1, p.keys), p.keys)
                y, q, k, v, terms = head
                head = Head(y.part(band), q.part(band), k.part(key), v.part(key), terms.part(band, key))
                own = summaries + (matrix * p.bands + band) * p.spans * p.summary_step
                with when(p.summarises > 0):
                    count = minimum(keys - key, SPAN_KEYS)
                    summarise(p, head, numbers, scratch, own + span * p.summary_step, count, mask)
                with when(p.merges > 0):
                    merge(p, head, numbers, own)

    return kernel
