"""Import the libraries that only some features need."""

import importlib
from typing import Any

from tfengine.errors import UserError


def import_extra(module: str, extra: str, needed_by: str = "this dataset", *, install: str = "") -> Any:
    try:
        return importlib.import_module(module)
    except (ImportError, OSError) as error:  # soundfile raises OSError if its C library is missing
        library = module.partition(".")[0]
        raise UserError(
            f"{needed_by} needs {library} ({error}). "
            f'Run pip install {install or library}, or install the extra "{extra}".'
        ) from None
