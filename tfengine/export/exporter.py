"""Write an export under a scratch name, compare it with tfengine's own results, and only then rename it."""

import logging
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from tfengine.backend import tf
from tfengine.errors import UserError
from tfengine.export import huggingface_folder as hub
from tfengine.export import onnx_file, saved_model
from tfengine.export import safetensors_file as weights
from tfengine.export.comparison import Comparison
from tfengine.files import cannot_write, publish, scratch_name
from tfengine.inference.inference_model import InferenceModel
from tfengine.runtime.job import Job

log = logging.getLogger(__name__)


class Format(NamedTuple):
    """An export format: its file ending (empty for a folder), and the functions that write and check it."""

    ending: str
    write: Callable[[InferenceModel, Path], None]
    check: Callable[[InferenceModel, Path, Comparison], None]
    import_libraries: Callable[[], object] = lambda: None
    check_job: Callable[[InferenceModel, Path], None] = lambda *_: None
    """Refuses a model or a destination before anything is written."""
    folder_suffix: str = ""
    folder_names: Collection[str] = ()
    """For a folder: the end of its default name, and what an earlier export may hold."""


FORMATS = {
    "savedmodel": Format("", saved_model.write, saved_model.check, folder_names=saved_model.OWN_NAMES),
    "onnx": Format(".onnx", onnx_file.write, onnx_file.check, onnx_file.libraries),
    "safetensors": Format(".safetensors", weights.write, weights.check, weights.library),
    "huggingface": Format(
        "", hub.write, hub.check, hub.library, hub.check_job, folder_suffix="-huggingface", folder_names=hub.OWN_NAMES
    ),
}


def export(job: Job, format_name: str, output: str | None, *, overwrite: bool) -> dict[str, Any]:
    """Export the job's checkpoint, and return the facts for the command's report."""
    chosen = FORMATS[format_name]
    chosen.import_libraries()
    trained = InferenceModel(job, for_export=True)
    checkpoint = Path(trained.start.prefix or job.settings.checkpoints.model)
    path = (
        Path(output)
        if output
        else checkpoint.parent / "export" / (checkpoint.name + (chosen.ending or chosen.folder_suffix))
    )
    chosen.check_job(trained, path)
    _check_destination(path, chosen, overwrite=overwrite)
    new_folders = [folder for folder in path.parents if not folder.exists()]
    scratch, comparison = scratch_name(path), Comparison(trained)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with _without_tensorflows_warnings():
            log.info(f"writing {format_name}")
            chosen.write(trained, scratch)
            log.info("comparing it with the engine")
            chosen.check(trained, scratch, comparison)
        _publish(scratch, path)
    except (OSError, tf.errors.OpError) as error:
        raise UserError(cannot_write(path, error)) from error
    finally:
        trained.close()
        _remove(scratch)
        for folder in new_folders:
            if folder.is_dir() and not any(folder.iterdir()):
                folder.rmdir()
    return {
        "path": str(path),
        "format": format_name,
        "kind": trained.head.kind,
        "checkpoint": trained.start.prefix,
        "bytes": sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file()),
        "compared_on": comparison.shapes,
        "largest_difference": comparison.difference,
    }


@contextmanager
def _without_tensorflows_warnings() -> Iterator[None]:
    """Silence TensorFlow's warnings, which concern its own API and nothing that a user could act on."""
    levels = {logger: logger.level for logger in map(logging.getLogger, ("tensorflow", "absl"))}
    try:
        for logger in levels:
            logger.setLevel(logging.ERROR)
        yield
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)


def _check_destination(path: Path, chosen: Format, *, overwrite: bool) -> None:
    """Raise if writing to `path` would replace anything but an earlier export, or that without `overwrite`."""
    if not path.exists():
        return
    is_folder = not chosen.ending
    if path.is_dir() != is_folder:
        kind = "folder" if path.is_dir() else "file"
        raise UserError(f"{path}: is a {kind}, which this format is not. Choose another --output.")
    names = {entry.name for entry in path.iterdir()} if is_folder else set()
    if names - set(chosen.folder_names) or not path.name:
        raise UserError(f"{path}: holds other files than an export in this format. Choose a new folder as --output.")
    if (names or not is_folder) and not overwrite:
        raise UserError(f"{path}: exists. Choose another --output, or pass --overwrite.")


def _publish(scratch: Path, path: Path) -> None:
    """Rename the finished file or folder to `path`."""
    if not scratch.is_dir():
        return publish(scratch, path)
    # No call replaces a folder at once, so the old one stays whole until the new one has its name.
    old = path.rename(path.with_name(f"{scratch.name}.old")) if path.exists() else None
    scratch.rename(path)
    if old:
        _remove(old)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    elif path.exists():
        path.unlink()
