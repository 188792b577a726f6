"""A Sphinx extension that writes the API reference: a page for each topic, which together hold every public name."""

import importlib
import inspect
import re
from pathlib import Path

import numpy as np
from numpy_names import names_by_topic
from sphinx.errors import ExtensionError

import nnops

# A topic lists public names, and modules or packages of nnops whose public functions and classes it takes.
TOPICS = {
    "Convolution and linear layers": "_ops.convolution _ops.transposed _ops.layers Activation",
    "Pooling": "_ops.pooling _ops.adaptive_pooling",
    "Activations, norms and attention": "_ops.activations _ops.normalization _ops.attention",
    "Resizing and rearranging": "_ops.resizing _ops.sampling _ops.padding _ops.rearrange _ops.scattering",
    "Detection and sequences": "_ops.selection _ops.recurrent",
    "Quantized arrays": "Quantization QuantizedArray _ops.quantization quantized_add quantized_concat",
    "Whole networks": "_graph _formats",
    "Introspection and profiling": "ArraySpec _ops.introspection _ops.explanation _ops.tuning _runtime.profiling",
    "Devices and errors": "_runtime.devices _runtime.threads _base.errors",
    "Making arrays": "Array _api.creation _api.ranges _api.exchange",
    "Dtypes and constants": "_api.dtypes constants",
    "Elementwise functions": "_api.elementwise",
    "Shapes and indexing": "_api.manipulation _api.joining _api.indexing",
    "Reductions and products": "_api.statistics _api.utility _api.linear_algebra",
    "Searching and sorting": "_api.searching _api.sorting _api.sets",
}
SUBMODULES = (
    "linalg",
    "fft",
    "random",
    "lib.stride_tricks",
    "ndimage",
    "signal",
    "signal.windows",
    "special",
    "onnx",
)


def origins():
    """The module that each name is imported from. Its own `__module__` only says nnops."""
    imports = re.findall(r"^from nnops\.(\S+) import (\([^)]*\)|.*)", Path(nnops.__file__).read_text(), re.M)
    found = {name: module for module, names in imports for name in re.findall(r"\w+", names)}
    numpys = [name for names in names_by_topic().values() for name in names] + ["lib", "testing"]
    return {
        name: found[name] if callable(getattr(nnops, name)) else "constants"
        for name in nnops.__all__
        if name not in (*SUBMODULES, *numpys)
    }


def by_topic():
    left, topics = origins(), {title: [] for title in TOPICS}
    for title, entries in TOPICS.items():
        for entry in entries.split():
            names = [
                name for name, module in left.items() if entry == name or f"{module}.".startswith(f"{entry}.")
            ]
            topics[title] += names
            left = {name: module for name, module in left.items() if name not in names}
    if left:
        raise ExtensionError(f"these public names have no topic in docs/reference.py: {left}")
    for topic, names in names_by_topic().items():
        if ours := [name for name in names if getattr(nnops, name) is not vars(np).get(name)]:
            topics[f"NumPy: {topic}"] = [name for name in ours if name != "ndarray"]
    return topics


def page(title, module, names):
    values = {name: getattr(module, name) for name in names}
    # A submodule has its own page.
    values = {name: value for name, value in values.items() if not inspect.ismodule(value)}
    lines = [title, "=" * len(title), "", f".. currentmodule:: {module.__name__}", ""]
    lines += [f".. automodule:: {module.__name__}", ""] * (module is not nnops)
    lines += [".. autosummary::", "   :nosignatures:", ""]
    lines += [f"   {name}" for name, value in values.items() if callable(value)] + [""]
    for name, value in values.items():
        if hasattr(value, "__getitem__") and not callable(value) and not isinstance(value, np.dtype):
            lines += [f".. py:data:: {name}", "", f"   As ``numpy.{name}``: index it to make an array."]
        elif not callable(value):
            lines += [f".. py:data:: {name}", f"   :value: {value!r}"]
        elif not inspect.isclass(value):
            lines += [f".. autofunction:: {name}"]
        elif issubclass(value, Exception):
            lines += [f".. autoexception:: {name}", "", f"   It is a ``{value.__base__.__name__}``."]
        else:
            options = ["members:", "inherited-members:", "special-members: __call__"]
            options += [] if "Attributes\n" in value.__doc__ else ["undoc-members:"]
            lines += [f".. autoclass:: {name}", *(f"   :{option}" for option in options)]
        lines.append("")
    return "\n".join(lines)


def write_pages(app):
    pages = {title: page(title, nnops, names) for title, names in by_topic().items()}
    for module in (importlib.import_module(f"nnops.{name}") for name in SUBMODULES):
        pages[module.__name__] = page(module.__name__, module, module.__all__)
    files = {re.sub(r"\W", "-", title.lower()): text for title, text in pages.items()}
    entries = "".join(f"   {name}\n" for name in files)
    files["index"] = f"API reference\n=============\n\n.. toctree::\n   :maxdepth: 1\n\n{entries}"
    folder = Path(app.srcdir, "api")
    folder.mkdir(exist_ok=True)
    for stale in folder.glob("*.rst"):
        stale.unlink()
    for name, text in files.items():
        (folder / f"{name}.rst").write_text(text, encoding="utf-8")


def mark_up(app, what, name, value, options, lines):
    """A word in single backticks links to a public name, unless it is a parameter's. Else it is plain code."""
    parameters = getattr(getattr(inspect.unwrap(value), "__code__", None), "co_varnames", ())
    owners = [importlib.import_module(f"nnops.{m}") for m in SUBMODULES if name.startswith(f"nnops.{m}.")]

    def marked(match):
        word = match[1].removeprefix("nn.")
        owner = next((module for module in (*owners, nnops) if word in module.__all__), None)
        if owner is None or word in parameters:
            return f"``{match[1]}``"
        return f":py:obj:`{match[1]} <{owner.__name__}.{word}>`"

    text = re.sub(r"(?<![`\w:])`([^`\n]+)`(?!`)", marked, "\n".join(lines))
    # Napoleon ends a list of parameters only at two blank lines, and would take a closing sentence for one more.
    lines[:] = re.sub(r"\n\n(?=[A-Z]\w* )(?!.*\n---)", "\n\n\n", text).split("\n")


def setup(app):
    app.connect("builder-inited", write_pages)
    app.connect("autodoc-process-docstring", mark_up, priority=400)  # before Napoleon
