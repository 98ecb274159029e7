"""Write the file that a command's --output names."""

import os
from collections.abc import Iterable

from tfengine.errors import UserError
from tfengine.files import write_atomically


def check_output(path: str, *, overwrite: bool, inputs: Iterable[str | None]) -> None:
    """Refuse an output path that is a folder, one of the command's `inputs`, or exists without `overwrite`."""
    if os.path.isdir(path) or path.endswith(os.sep):
        raise UserError(f"{path}: is a folder. Name a file as --output.")
    if os.path.realpath(path) in [os.path.realpath(one) for one in inputs if one]:
        raise UserError(f"{path}: is an input of this command. Choose another --output.")
    if os.path.lexists(path) and not overwrite:
        raise UserError(f"{path}: exists. Choose another --output, or pass --overwrite.")


def write_text(path: str, text: str) -> None:
    write_atomically(path, text.encode(errors="backslashreplace"))
