"""The sizes of reduction groups: work-items that reduce one output together. See `reduction_groups.cl`."""

from nnops.cl.driver.context import Context
from nnops.cl.driver.launch import Field, divisor

SECTOR_LANES = 4  # fewer neighbouring lanes than this waste bandwidth


def power_of_two(at_least: int) -> int:
    return 1 << (max(at_least, 1) - 1).bit_length()


def capacity(context: Context) -> int:
    """The work-items that keep a device busy."""
    return context.compute_units * context.unit_items


def reduction_sizes(group: int, lanes: int, near: int) -> dict[str, int | Field]:
    """`lanes` work-items of a `group` reduce one output together; `near` of them have consecutive ids, so that
    their loads coalesce. All three are powers of two.
    """
    return dict(lanes=lanes, near=divisor(near), outputs=divisor(group // lanes))
