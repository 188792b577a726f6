"""The order of the rewrites."""

from nnops._lowering.epilogues import absorb_maps
from nnops._lowering.graph import Graph, rewrite
from nnops._lowering.layouts import move_channels_last
from nnops._lowering.maps import fuse_maps, make_map, skip_copies
from nnops._lowering.separable import join_layers
from nnops._lowering.windows import absorb_padding, make_dilated, narrow_residual


def optimise(graph: Graph) -> None:
    # Convolutions take single maps first: a batch norm that has merged with its activation no longer folds.
    rewrite(graph, skip_copies, make_map, absorb_maps, make_dilated, absorb_padding)
    move_channels_last(graph)
    rewrite(graph, absorb_maps, fuse_maps, skip_copies, absorb_maps, make_dilated, absorb_padding)
    rewrite(graph, narrow_residual, join_layers)
