"""Write an export under a scratch name, compare it with tfengine's own results, and only then rename it."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from tfengine.backend import tf
from tfengine.errors import UserError
from tfengine.export import huggingface_folder as hub
from tfengine.export import onnx_file, saved_model
from tfengine.export import safetensors_file as weights
from tfengine.export.comparison import Comparison
from tfengine.export.destinations import Destination, File, Folder, Versions, is_version, remove
from tfengine.export.onnx_conversion import libraries as onnx_libraries
from tfengine.files import cannot_write
from tfengine.inference.inference_model import InferenceModel
from tfengine.runtime.job import Job

log = logging.getLogger(__name__)


class Format(NamedTuple):
    """An export format: the end of its default name, its kind of destination, and how it is written and checked."""

    ending: str
    destination: Callable[[Path, bool], Destination]
    write: Callable[[InferenceModel, Path], None]
    check: Callable[[InferenceModel, Path, Comparison], None]
    import_libraries: Callable[[], object] = lambda: None
    check_job: Callable[[InferenceModel, Path], None] = lambda *_: None
    """Refuses a model or a destination before anything is written."""


def _versions(path: Path, overwrite: bool) -> Destination:
    """Return the folder of a SavedModel's versions. A path that ends in a number names the version itself."""
    return (Folder if is_version(path.name) else Versions)(path, overwrite, saved_model.OWN_NAMES)


FORMATS = {
    "savedmodel": Format("", _versions, saved_model.write, saved_model.check),
    "onnx": Format(".onnx", File, onnx_file.write, onnx_file.check, onnx_libraries),
    "safetensors": Format(".safetensors", File, weights.write, weights.check, weights.library),
    "huggingface": Format(
        "-huggingface", partial(Folder, own_names=hub.OWN_NAMES), hub.write, hub.check, hub.library, hub.check_job
    ),
}


def export(job: Job, format_name: str, output: str | None, *, overwrite: bool, from_features: bool) -> dict[str, Any]:
    """Export the job's checkpoint, and return the facts for the command's report. `from_features` is for ONNX."""
    chosen = FORMATS[format_name]
    if from_features:
        chosen = chosen._replace(
            write=partial(onnx_file.write, from_features=True), check=partial(onnx_file.check, from_features=True)
        )
    chosen.import_libraries()
    trained = InferenceModel(job, for_export=True, predicts=False)
    checkpoint = Path(trained.start.prefix or job.settings.checkpoints.model)
    path = Path(output) if output else checkpoint.parent / "export" / (checkpoint.name + chosen.ending)
    destination = chosen.destination(path, overwrite)
    chosen.check_job(trained, path)
    destination.check()
    scratch, comparison = destination.scratch, Comparison(trained)
    new_folders = [folder for folder in scratch.parents if not folder.exists()]
    try:
        remove(scratch)  # a killed process with the same id may have left it
        scratch.mkdir(parents=True)
        with _without_tensorflows_warnings():
            log.info(f"writing {format_name}")
            chosen.write(trained, scratch / path.name)
            log.info("comparing it with the engine")
            chosen.check(trained, scratch / path.name, comparison)
        size = sum(file.stat().st_size for file in scratch.rglob("*") if file.is_file())
        published = destination.publish(scratch / path.name)
    except (OSError, tf.errors.OpError) as error:
        raise UserError(cannot_write(path, error)) from error
    finally:
        trained.close()
        remove(scratch)
        for folder in new_folders:
            if folder.is_dir() and not any(folder.iterdir()):
                folder.rmdir()
    return {
        "path": str(path),
        "version": None if published == path else int(published.name),
        "format": format_name,
        "kind": trained.head.kind,
        "checkpoint": trained.start.prefix,
        "bytes": size,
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
