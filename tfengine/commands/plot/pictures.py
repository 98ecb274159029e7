"""Create and save matplotlib figures, without a display and without changing matplotlib's global state."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tfengine.errors import UserError
from tfengine.extras import import_extra
from tfengine.files import atomic_path, cannot_write
from tfengine.tables import escape_controls

DPI = 110
MAX_PIXELS = 30_000
"""The longest side of a PNG file."""
# Names and labels are the user's text, so a "$" in them must not start a formula.
_STYLE = {"text.parse_math": False, "svg.fonttype": "none", "svg.hashsalt": "tfengine", "font.size": 9}


def import_matplotlib(submodule: str = "") -> Any:
    return import_extra(f"matplotlib.{submodule}" if submodule else "matplotlib", "plot", "a picture")


def image_format(path: str) -> str:
    """Return "png" or "svg", by the file extension. Any other extension is refused."""
    suffix = Path(path).suffix.lower()
    if suffix not in (".png", ".svg"):
        raise UserError(f"{path}: the file extension selects the format. Use .png or .svg.")
    return suffix[1:]


@contextmanager
def new_figure(path: str, width: float, height: float, **options: Any) -> Iterator[Any]:
    """Yield a figure of `width` by `height` inches to draw on, and save it to `path` afterwards."""
    file_format = image_format(path)
    with import_matplotlib().rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # an SVG file keeps such characters as text
        figure = import_matplotlib("figure").Figure((width, height), **options)
        yield figure
        for text in figure.findobj(import_matplotlib("text").Text):
            text.set_text(escape_controls(text.get_text()))
        dpi = min(DPI, MAX_PIXELS / max(width, height))
        metadata = {"Date": None} if file_format == "svg" else None
        try:
            with atomic_path(path) as scratch:
                figure.savefig(scratch, format=file_format, dpi=dpi, metadata=metadata)
        except OSError as error:
            raise UserError(cannot_write(path, error)) from None
