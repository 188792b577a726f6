"""The ``nnops`` command."""

import argparse
import io
import math
import os
import re
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn, get_args

import nnops as nn
from nnops._base.options import Precision
from nnops._cli.bench import bench
from nnops._cli.info import info
from nnops._cli.inputs import parse_shape
from nnops._cli.terminal import message_of, printable
from nnops._cli.warm import warm

_COMMANDS: dict[str, Callable[..., int]] = {"info": info, "bench": bench, "warm": warm}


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


def _add_model_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="an .onnx or .tflite file")
    parser.add_argument("--device", default="cpu", help="cpu (the default), cl or cl:N")
    parser.add_argument(
        "--precision", choices=get_args(Precision), default="default", help="of the model's layers"
    )
    parser.add_argument(
        "--shape", type=parse_shape, action="append", default=[], metavar="[NAME=]SIZES",
        help="of an input with open axes, such as 8,224,224,3, or 1,8..200 for sizes that change. Give it once for "
        "each input, or once for all alike.",
    )  # fmt: skip


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="nnops", description="Check an installation of nnops, or time or prepare a model.")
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
    add(
        "--calibrate",
        action="store_true",
        help="measure each OpenCL device's rates, and keep them in the cache",
    )

    about = "Time a model on random inputs, as a whole and layer by layer."
    _add_model_options(command := commands.add_parser("bench", help=about, description=about))
    add = command.add_argument
    add("--runs", type=_count, help="how many calls to time (default: two seconds' worth, and 50 new sizes)")
    add("--threads", type=_count, help="for the CPU (default: NNOPS_NUM_THREADS, or all)")
    add("--top", type=_count, metavar="N", help="list only the N slowest layers")

    about = "Compile the kernels that a model needs into the cache, so that its next process starts at once."
    _add_model_options(commands.add_parser("warm", help=about, description=about))
    return parser


def main(arguments: Sequence[str] | None = None) -> int:
    """Return the exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a model's names may be in any script
    options = vars(_parser().parse_args(arguments))
    command = options.pop("command")
    try:
        status = _COMMANDS[command](**options)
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
