"""The error for a name that a public module lacks, which points to the nearest one that it has."""

import functools
import sys
from typing import NoReturn

from nnops._base.forking import lazy_import

# What to use in place of NumPy's names, old or current, where the spelling gives no clue.
_INSTEAD = {
    name: ours
    for ours, names in {
        "all": "alltrue", "any": "sometrue", "array": "matrix asmatrix mat asfarray require recarray rec",
        "ascontiguousarray": "isfortran", "block": "bmat", "broadcast_arrays": "broadcast",
        "complex128": "complex complex_ cfloat clongdouble complex256", "cumprod": "cumproduct",
        "einsum": "einsum_path", "float64": "float float_ longdouble float128", "frombuffer": "fromstring",
        "inf": "Inf Infinity infty PINF NINF", "int64": "int long datetime64 timedelta64", "isin": "in1d",
        "load": "memmap", "may_share_memory": "shares_memory", "nan": "NaN NAN", "nanmean": "ma",
        "ndenumerate": "nditer nested_iters", "polyfit": "polynomial", "prod": "product",
        "result_type": "common_type find_common_type mintypecode", "round": "round_", "sort": "msort sort_complex",
        "special": "i0", "sqrt": "emath", "trapezoid": "trapz", "triu_indices": "mask_indices",
        "uint64": "ulong", "unpackbits": "bitwise_count", "vectorize": "frompyfunc", "vstack": "row_stack",
        "solve": "tensorsolve", "inv": "tensorinv", "default_rng": "PCG64 MT19937 SFC64 SeedSequence BitGenerator",
    }.items()
    for name in names.split()
}  # fmt: skip


@functools.lru_cache(maxsize=256)  # libraries probe a namespace with `hasattr`, again and again
def _message(module: str, name: str) -> str:
    message = f"module {module!r} has no attribute {name!r}"
    if name.startswith("_"):
        return message
    ours, difflib = sys.modules[module].__all__, lazy_import("difflib")
    nearest = _INSTEAD[name] if _INSTEAD.get(name) in ours else difflib.get_close_matches(name, ours, 1, 0)[0]
    theirs = sys.modules.get(module.replace("nnops", "numpy"))
    is_numpys = name in getattr(theirs, "__all__", ())
    hint = f", or import NumPy for {theirs.__name__}.{name}" if theirs and is_numpys else ""
    return f"{message}. The nearest is {module}.{nearest}{hint}."


def no_such_name(module: str, name: str) -> NoReturn:
    """A module's ``__getattr__``, once it is given the module's name."""
    raise AttributeError(_message(module, name))
