"""Text that is safe and tidy on a terminal."""

import sys
import time
from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")
_BAR_WIDTH = 30
_REDRAW_SECONDS = 0.1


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
    is_terminal, results, drawn = sys.stderr.isatty(), list[T](), -_REDRAW_SECONDS

    def bar() -> str:
        return f"{label} [{'#' * (_BAR_WIDTH * len(results) // count):<{_BAR_WIDTH}}] {len(results)}/{count}"

    try:
        for _ in range(count):
            if is_terminal and time.monotonic() - drawn >= _REDRAW_SECONDS:
                print(f"\r{bar()}", end="", file=sys.stderr, flush=True)
                drawn = time.monotonic()
            results.append(work())
    finally:
        if is_terminal:
            print(f"\r{' ' * len(bar())}\r", end="", file=sys.stderr, flush=True)
    if not is_terminal and count > 1:
        print(bar(), file=sys.stderr)
    return results


def print_table(rows: Sequence[Sequence[str]], alignments: str) -> None:
    """`alignments` has "<" or ">" for each column."""
    cells = [[printable(cell) for cell in row] for row in rows]
    columns = zip(alignments, zip(*cells, strict=True), strict=True)
    formats = [f"{side}{max(map(len, column))}" for side, column in columns]
    for row in cells:
        print("  ".join(map(format, row, formats)).rstrip())
