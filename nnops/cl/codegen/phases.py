"""The functions that do a kernel's work between its barriers."""

from nnops.cl.driver.context import Context


def phase_macro(context: Context) -> dict[str, object]:
    """Defines ``PHASE``, which declares such a function. A GPU inlines it, to keep its arrays in registers.

    A CPU's driver turns the code between barriers into loops over work-items, and copies it for each path through them.
    That can take many seconds, unless there are only calls to copy. So a phase gets its work-item's id as an argument.
    """
    return {"PHASE": "__attribute__((noinline))" if context.is_cpu else "INLINE"}
