"""The tiles of the dense tensor-core kernels: `tensor.cl` for mma.sync, and `persistent.cl` for Hopper's wgmma."""

from typing import NamedTuple

from nnops.cl.nvidia.instructions import ROW_BYTES, unit_bytes

WARPGROUP = 128  # work-items
UNIT_REGISTERS = 2**16
_SIGNAL_BYTES = 16
_MAX_STAGES = 12


class Tile(NamedTuple):
    """A task's outputs, the warps of the team that sums them, and the ring of stages. See `stages.cl`."""

    instruction: str
    pixels: int
    filters: int
    warps_down: int
    warps_across: int
    stages: int
    splits: bool = False  # each float32 product into three
    shares: int = 1  # tasks that share out the depth
    # Of a persistent work-group. With none, a work-group has one task, and fetches for itself.
    teams: int = 0

    @property
    def team_items(self) -> int:
        return 32 * self.warps_down * self.warps_across

    @property
    def items(self) -> int:
        return WARPGROUP + self.teams * self.team_items if self.teams else self.team_items

    @property
    def sums(self) -> int:
        """In each work-item's registers. Split products have a second set, for the slice."""
        return self.pixels * self.filters * (1 + self.splits) // self.team_items

    @property
    def stage_bytes(self) -> int:
        return (self.pixels + self.filters * (1 + self.splits)) * ROW_BYTES

    @property
    def local_bytes(self) -> int:
        return self.stages * (self.stage_bytes + _SIGNAL_BYTES * bool(self.teams))

    def stages_used(self, slices: int) -> int:
        """A shallow layer takes less local memory, and so more groups run at once."""
        return slices if slices < self.stages and not self.teams else self.stages

    def __str__(self) -> str:
        how = f"{self.instruction}{' in three products' * self.splits}"
        teams = f"{self.teams} persistent team{'s' * (self.teams > 1)} of " * bool(self.teams)
        parts = [
            f"{self.pixels}x{self.filters} by {how}",
            f"{teams}{self.team_items // 32} warps",
            f"{self.stages} stages",
        ]
        return ", ".join(parts + [f"split-K {self.shares}"] * (self.shares > 1))


def _persistent(pixels: int, filters: int, warps: int, teams: int, splits: bool = False) -> Tile:
    """With as many stages as a compute unit holds."""
    tile = Tile("wgmma", pixels, filters, warps, 1, 1, splits, teams=teams)
    return tile._replace(stages=min((unit_bytes((9, 0)) - 2048) // tile.local_bytes, _MAX_STAGES))


# For a driver that keeps to the local memory that it has promised: without and with split products.
SMALL_TILES = Tile("mma", 96, 64, 2, 2, 2), Tile("mma", 64, 32, 4, 1, 2, splits=True)
TILES = (
    *SMALL_TILES,
    Tile("mma", 128, 128, 2, 4, 3),
    Tile("mma", 128, 64, 2, 2, 3),
    Tile("mma", 64, 64, 2, 2, 4),
    Tile("mma", 128, 32, 4, 1, 3),
    Tile("mma", 128, 64, 4, 2, 3, splits=True),
    _persistent(128, 256, 8, 1),
    _persistent(192, 192, 12, 1),
    _persistent(192, 128, 12, 1),
    _persistent(192, 64, 12, 1),
    _persistent(128, 128, 8, 1),
    _persistent(128, 192, 4, 2),
    _persistent(128, 128, 4, 2),
    _persistent(64, 256, 4, 2),
    _persistent(128, 96, 4, 3),
    _persistent(128, 64, 4, 3),
    _persistent(64, 128, 4, 3),
    _persistent(256, 32, 4, 2),
    _persistent(64, 64, 4, 1),
    _persistent(64, 32, 4, 1),
    _persistent(128, 128, 8, 1, splits=True),
    _persistent(192, 96, 12, 1, splits=True),
    _persistent(192, 64, 12, 1, splits=True),
    _persistent(128, 96, 8, 1, splits=True),
    _persistent(128, 64, 8, 1, splits=True),
    _persistent(192, 32, 12, 1, splits=True),
    _persistent(64, 64, 4, 1, splits=True),
)
