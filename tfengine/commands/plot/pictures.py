"""Make a matplotlib figure and save it, without touching the library's global state or needing a display."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tfengine.errors import UserError
from tfengine.extras import import_extra
from tfengine.files import atomic_path, cannot_write
from tfengine.tables import escape_controls

_DPI, _MOST_PIXELS = 110, 30_000
# Names and labels are the user's text: a "$" in them is no formula.
_STYLE = {"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "tfengine", "font.size": 9}


def library(part: str = "") -> Any:
    return import_extra(f"matplotlib.{part}".rstrip("."), "plot", "a picture")


def check_output(path: str) -> None:
    """Before any long work."""
    if Path(path).suffix.lower() not in (".png", ".svg"):
        raise UserError(f"{path}: the ending says which format to write. Use .png or .svg.")
    library()


@contextmanager
def picture(path: str, width: float, height: float, **options: Any) -> Iterator[Any]:
    """Yields the figure to draw on. Its size is in inches."""
    kind = Path(path).suffix.lower()[1:]
    with library().rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # an SVG keeps such characters as text
        figure = library("figure").Figure((width, height), **options)
        yield figure
        for text in figure.findobj(library("text").Text):
            text.set_text(escape_controls(text.get_text()))
        dpi = min(_DPI, _MOST_PIXELS / max(width, height))
        try:
            with atomic_path(path) as scratch:
                figure.savefig(scratch, format=kind, dpi=dpi, metadata={"Date": None} if kind == "svg" else None)
        except OSError as error:
            raise UserError(cannot_write(path, error)) from None
