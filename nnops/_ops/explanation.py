"""What `explain` returns."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from nnops._base.forking import lazy_import
from nnops._base.tensor import Tensor
from nnops._runtime.recording import Record


def _amount(count: int, unit: str) -> str:
    power = min(int(math.log10(max(count, 1))) // 3, 4)
    return f"{count / 1000**power:.4g} {['', 'k', 'M', 'G', 'T'][power]}{unit}"


def _costs(flops: int, nbytes: int, workspace: int) -> str:
    return f"{_amount(flops, 'FLOP')}, {_amount(nbytes, 'B')} of operands, {_amount(workspace, 'B')} of workspace"


def _listed(parameters: Mapping[str, object]) -> str:
    return ", ".join(f"{key} {value}" for key, value in parameters.items() if value is not None)


@dataclass(frozen=True)
class ExplainedStep:
    """One step of an `Explanation`."""

    operator: str
    device: str
    inputs: tuple[str, ...]
    result: str
    parameters: Mapping[str, object]
    algorithm: str
    tile: str | None
    flops: int
    bytes: int
    workspace: int

    def __str__(self) -> str:
        return (
            f"{self.operator} on {self.device}: {', '.join(self.inputs)} -> {self.result}\n"
            f"  {_listed(self.parameters)}\n"
            f"  algorithm {self.algorithm}{f', tile {self.tile}' if self.tile else ''}\n"
            f"  {_costs(self.flops, self.bytes, self.workspace)}"
        )


@dataclass(frozen=True, repr=False)
class Explanation:
    """How a call would run. Print it, or read its attributes.

    Attributes
    ----------
    steps
        In order. Each has the attributes below, and ``operator``, ``device`` and ``parameters``.
    algorithm, tile
        Those of the step with the most arithmetic.
    flops
        Arithmetic operations by the textbook count, two to a multiply-add.
    bytes
        The size of each step's operands and result, added up.
    workspace
        The most bytes that a step needs beyond its operands, its result and packed weights.
    """

    steps: tuple[ExplainedStep, ...]
    algorithm: str | None
    tile: str | None
    flops: int
    bytes: int
    workspace: int

    def __repr__(self) -> str:
        lines = list(map(str, self.steps))
        if len(self.steps) != 1:
            lines.append(f"{len(self.steps)} steps: {_costs(self.flops, self.bytes, self.workspace)}")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        """For a notebook."""

        def row(tag: str, *cells: object) -> str:
            texts = (lazy_import("html").escape("" if cell is None else str(cell)) for cell in cells)
            inner = "".join(f'<{tag} style="text-align: left">{text}</{tag}>' for text in texts)
            return f"<tr>{inner}</tr>"

        names = "operator device inputs result parameters algorithm tile work operands"
        rows = [
            row("td", s.operator, s.device, ", ".join(s.inputs), s.result, _listed(s.parameters), s.algorithm, s.tile,
                _amount(s.flops, "FLOP"), _amount(s.bytes, "B"))
            for s in self.steps
        ]  # fmt: skip
        total = f"In all: {_costs(self.flops, self.bytes, self.workspace)}"
        head, body = row("th", *names.split()), "".join(rows)
        return f"<table><caption>{total}</caption><thead>{head}</thead><tbody>{body}</tbody></table>"


def _label(tensor: Tensor) -> str:
    return f"{tensor.dtype}{list(tensor.shape)}"


def _is_plain(value: object) -> bool:
    """Whether a parameter is plain data, which users may hold and pickle. An internal object is shown as text."""
    if type(value) is tuple:
        return all(map(_is_plain, value))
    return not type(value).__module__.startswith("nnops._")


def _explained(record: Record) -> ExplainedStep:
    step = record.step
    parameters = step.problem.parameters() | ({"nodes": ", ".join(record.origins)} if record.origins else {})
    return ExplainedStep(
        record.operator,
        record.device.name,
        tuple(map(_label, record.inputs)),
        ", ".join(map(_label, record.outs)),
        {name: value if _is_plain(value) else str(value) for name, value in parameters.items()},
        step.algorithm,
        None if step.config is None else str(step.config),
        step.problem.flops,
        sum(math.prod(tensor.shape) * tensor.dtype.itemsize for tensor in (*record.inputs, *record.outs)),
        step.plan.workspace,
    )


def explanation(records: Sequence[Record]) -> Explanation:
    steps = tuple(map(_explained, records))
    main = max(steps, key=lambda step: step.flops, default=None)
    return Explanation(
        steps,
        main.algorithm if main else None,
        main.tile if main else None,
        sum(step.flops for step in steps),
        sum(step.bytes for step in steps),
        max((step.workspace for step in steps), default=0),
    )
