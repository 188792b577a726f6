"""Text that is safe and tidy on a terminal."""

import contextlib
import sys
from collections.abc import Callable, Sequence
from typing import TypeVar

from nnops._base.progress import Bar

T = TypeVar("T")


def printable(text: object) -> str:
    """On one line, with control characters spelled out, since files and drivers choose some of the text."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in str(text))


def message_of(error: BaseException) -> str:
    text = (
        f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else str(error)
    )
    return printable(" ".join(text.splitlines()) or type(error).__name__)


def print_field(label: str, value: object) -> None:
    print(f"{label:<13}{printable(value)}", flush=True)


def repeat_with_progress(label: str, count: int, work: Callable[[], T]) -> list[T]:
    """On a terminal the bar moves, and is then erased. Elsewhere it is one finished line."""
    results: list[T] = []
    with contextlib.closing(Bar(label, count)) as bar:
        while bar.done < count:
            bar.draw()
            results.append(work())
            bar.done += 1
    if count > 1 and not sys.stderr.isatty():
        print(bar, file=sys.stderr)
    return results


def print_table(rows: Sequence[Sequence[str]], alignments: str) -> None:
    """`alignments` has "<" or ">" for each column."""
    cells = [[printable(cell) for cell in row] for row in rows]
    columns = zip(alignments, zip(*cells, strict=True), strict=True)
    formats = [f"{side}{max(map(len, column))}" for side, column in columns]
    for row in cells:
        print("  ".join(map(format, row, formats)).rstrip())
