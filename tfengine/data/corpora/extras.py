"""Import the libraries that only some datasets need."""

import importlib
from typing import Any

from tfengine.errors import UserError


def import_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except (ImportError, OSError) as error:  # soundfile raises OSError if its C library is missing
        raise UserError(
            f'this dataset needs {module} ({error}). Run pip install {module}, or install the extra "{extra}".'
        ) from None
