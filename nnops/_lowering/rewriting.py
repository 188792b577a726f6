"""The order of the rewrites."""

from nnops._lowering.casts import read_uncast, write_cast
from nnops._lowering.commuting import commute_with_resampling
from nnops._lowering.concatenations import (
    extend_concatenations,
    join_parts,
    sparing_parts,
    stack_parts,
    write_in_place,
)
from nnops._lowering.copies import make_copy
from nnops._lowering.epilogues import absorb_maps
from nnops._lowering.excitation import join_excitation
from nnops._lowering.fusion import fuse_array_code, unroll_reduction
from nnops._lowering.gathers import absorb_checks, make_strided
from nnops._lowering.graph import Graph, rewrite
from nnops._lowering.layouts import move_channels_last
from nnops._lowering.maps import expand_powers, fuse_maps, make_map, skip_copies
from nnops._lowering.norms import cast_after_norm, look_up_in_norm, map_in_norm, reorder_in_norm
from nnops._lowering.pooling import unroll_pooling
from nnops._lowering.prologues import absorb_prologue, absorb_regrouping
from nnops._lowering.quantized import absorb_integer_maps, make_table, store_as_read
from nnops._lowering.regrouping import regroup_at_layers
from nnops._lowering.repetition import shrink_map
from nnops._lowering.row_order import attend_in_order, read_rows_as_stored
from nnops._lowering.separable import join_layers
from nnops._lowering.siblings import join_siblings
from nnops._lowering.small import spare_kernels
from nnops._lowering.windows import absorb_padding, make_dilated, narrow_residual


def optimise(graph: Graph) -> None:
    # A concatenation's copies stay as they are until its layout is known, and its parts' makers are fused.
    absorb, fuse = sparing_parts(absorb_maps), sparing_parts(fuse_maps)
    graph.drop_dead_nodes()
    absorb_checks(graph)
    extend_concatenations(graph)
    rewrite(graph, make_strided)
    # Convolutions take single maps first: a batch norm that has merged with its activation no longer folds.
    rewrite(graph, expand_powers, join_parts, skip_copies, make_map, absorb, make_dilated, absorb_padding)
    move_channels_last(graph)
    rewrite(graph, commute_with_resampling, absorb, fuse, skip_copies, read_rows_as_stored, attend_in_order)
    rewrite(graph, absorb, make_dilated, absorb_padding)
    rewrite(graph, narrow_residual, absorb_integer_maps, make_table, join_excitation)
    write_in_place(graph)
    store_as_read(graph)
    if regroup_at_layers(graph):
        rewrite(graph, absorb, absorb_regrouping)
    rewrite(graph, shrink_map)
    rewrite(graph, join_siblings, fuse_maps, join_layers, absorb_prologue, unroll_reduction, unroll_pooling)
    fuse_array_code(graph)
    rewrite(graph, stack_parts, make_copy, read_uncast, write_cast)
    rewrite(graph, cast_after_norm, reorder_in_norm, map_in_norm, look_up_in_norm)
    spare_kernels(graph)
