"""Import the libraries that only some features need."""

import importlib
from typing import Any

from tfengine.errors import UserError


def import_extra(module: str, extra: str, needed_by: str = "this dataset", *, install: str = "") -> Any:
    """Import and return a module of the optional dependency group `extra`, or raise an error with an install hint.

    `needed_by` names the feature in the message. `install` is what to pass to pip, if that is not the module's name.
    """
    try:
        return importlib.import_module(module)
    except (ImportError, OSError) as error:  # soundfile raises OSError if its C library is missing
        library = module.partition(".")[0]
        raise UserError(
            f"{needed_by} needs {library} ({error}). "
            f'Run pip install {install or library}, or install the extra "{extra}".'
        ) from None
