"""Sphinx's settings. `make docs` builds the manual into build/docs."""

import os
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
os.environ.setdefault("NNOPS_CACHE_DIR", str(HERE.parent / ".cache" / "nnops"))  # the tests' cache
sys.path.insert(0, str(HERE))

import nnops  # noqa: E402

project, release = "nnops", nnops.__version__
extensions = ["myst_nb", "sphinx.ext.autodoc", "sphinx.ext.autosummary", "sphinx.ext.napoleon", "reference"]
exclude_patterns = ["**/.ipynb_checkpoints"]
nitpicky = True
nitpick_ignore_regex = [("py:exc", r"(Import|Index|Memory|OS|Type|Value)Error")]

smartquotes_action = "D"  # dashes only: string options keep their straight quotes
myst_heading_anchors = 3
nb_execution_mode = "force"
nb_execution_raise_on_error = True
nb_execution_timeout = 600
nb_output_stderr = "remove"
nb_merge_streams = True

autodoc_inherit_docstrings = False
autodoc_member_order = "bysource"
autodoc_typehints = "none"
autosummary_generate = False
napoleon_attr_annotations = napoleon_google_docstring = False
napoleon_use_param = napoleon_use_rtype = False
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_title = f"nnops {release}"
html_show_copyright = False
html_copy_source = False
html_static_path = ["style.css"]
html_css_files = ["style.css"]
