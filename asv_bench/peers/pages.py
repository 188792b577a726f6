"""The manual's pages of measurements, which have a part for each section of the benchmark."""

import re
from pathlib import Path

DOCS = Path(__file__).resolve().parents[2] / "docs"
NOTE = (
    "Written by `make bench`. Each part is named after its section there, and starts with the machine that it ran on. "
    "[Performance](performance.md) has the method."
)


def read(device):
    """Each section's text."""
    _, *pieces = re.split(
        r"^## (.*)$", (DOCS / f"measured-{device}.md").read_text("utf-8"), flags=re.MULTILINE
    )
    return {name: text.strip() for name, text in zip(pieces[::2], pieces[1::2], strict=True)}


def replace(device, name, text, order):
    texts = read(device) | {name: text}
    parts = [f"## {section}\n\n{texts[section]}" for section in order if section in texts]
    page = "\n\n".join([f"# Measured on the {device.upper()}", NOTE, *parts])
    (DOCS / f"measured-{device}.md").write_text(page + "\n", "utf-8")
