"""Sphinx's settings. `make docs` builds the site into build/docs."""

import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent
sys.path[:0] = [str(ROOT), str(ROOT / "tools")]

from tfengine import __version__  # noqa: E402

project = "tfengine"
release = __version__
extensions = ["sphinx.ext.autodoc", "sphinx_pages"]
nitpicky = True
nitpick_ignore_regex = [("py:.*", ".*")]  # types in docstrings need no page of their own
default_role = "literal"  # docstrings put names in single backticks
autodoc_member_order = "bysource"
autodoc_typehints = "none"  # the annotations name internal types, so the docstrings describe the arguments
highlight_language = "none"
html_theme_options = {"page_width": "1200px", "body_max_width": "none"}
html_show_copyright = False
