"""The ``nnops`` command."""

import argparse
import io
import math
import os
import re
import sys
from collections.abc import Sequence
from typing import NoReturn

import nnops as nn
from nnops._cli.bench import GivenShape, bench
from nnops._cli.info import info
from nnops._cli.terminal import message_of, printable


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {printable(message)}. See {self.prog} --help.\n")


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"a positive integer is needed, got {text!r}")
    return int(text)


def _seconds(text: str) -> float:
    if not re.fullmatch(r"[0-9]*\.?[0-9]+", text) or not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"a positive number is needed, got {text!r}")
    return min(float(text), 1e6)


def _shape(text: str) -> GivenShape:
    name, equals, sizes = text.rpartition("=")
    if not re.fullmatch(r"([0-9]+([,x] ?[0-9]+)*)?", sizes):
        raise argparse.ArgumentTypeError(f"sizes such as 1,224,224,3 are needed, got {sizes!r}")
    return GivenShape(name if equals else None, tuple(map(int, re.findall("[0-9]+", sizes))))


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="nnops", description="Check an installation of nnops, or time a model.")
    parser.add_argument("--version", action="version", version=f"nnops {nn.__version__}")
    commands = parser.add_subparsers(dest="command", required=True)

    about = "List the versions, settings and devices, and test each device."
    add = commands.add_parser("info", help=about, description=about).add_argument
    add(
        "--timeout",
        type=_seconds,
        default=60,
        metavar="SECONDS",
        help="for each step of a device's test (default: 60)",
    )

    about = "Time a model on random inputs, as a whole and layer by layer."
    add = commands.add_parser("bench", help=about, description=about).add_argument
    add("model", metavar="MODEL", help="an .onnx or .tflite file")
    add("--device", default="cpu", help="cpu (the default), cl or cl:N")
    add(
        "--shape", type=_shape, action="append", default=[], metavar="[NAME=]SIZES",
        help="of an input with open axes, such as 8,224,224,3. Give it once for each, or once for all alike.",
    )  # fmt: skip
    add("--runs", type=_count, help="how many warm calls to time (default: about two seconds' worth)")
    add("--threads", type=_count, help="for the CPU (default: NNOPS_NUM_THREADS, or all)")
    add("--top", type=_count, metavar="N", help="list only the N slowest layers")
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Return the exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a model's names may be in any script
    options = vars(_parser().parse_args(arguments))
    command = options.pop("command")
    try:
        status = info(**options) if command == "info" else bench(**options)
        sys.stdout.flush()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as after `| head`. Python flushes again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Exception as error:
        print(f"nnops {command}: error: {message_of(error)}", file=sys.stderr)
        return 1
    return status
