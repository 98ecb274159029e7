"""Choose the folder in which a config's relative paths start, for the Python API."""

import glob
import os
from collections.abc import Mapping
from typing import Any

from tfengine.checkpoints.names import list_checkpoints
from tfengine.config import Config
from tfengine.config.checks.output_paths import OUTPUT_KEYS
from tfengine.config.overrides import parse_value
from tfengine.data.corpora.memory.sources import is_in_memory
from tfengine.distributed import Launch
from tfengine.errors import ConfigError
from tfengine.runner.opening import ConfigLike, open_config
from tfengine.runtime.datasets.memory_data import DATASET_KEYS
from tfengine.runtime.working_folder import anchored, change_paths, current_folder, working_in

_CHECKPOINT_KEYS = ("model", "load", "import_model_train_epoch1")
_PATH_KEYS = (*_CHECKPOINT_KEYS, *OUTPUT_KEYS, "tf_log_dir", "search_lm", "eval_datasets", *DATASET_KEYS)


def choose_folder(
    config: ConfigLike, overrides: Mapping[str, Any], launch: Launch
) -> tuple[str, ConfigLike, Mapping[str, Any]]:
    """Return the folder to work in, and the config and the overrides as they have to be spelled there.

    That is the config's own folder if its checkpoints or data files are there, and otherwise the working folder. To
    tell, a config in another folder is run.
    """
    here = current_folder()
    if not isinstance(config, str | os.PathLike) or not os.path.isfile(config):
        return here, config, overrides
    path = os.path.join(here, config)
    beside = os.path.realpath(os.path.dirname(path))
    if beside == here:
        return here, config, overrides
    moved = {key: _anchored_override(key, value, here) for key, value in overrides.items()}
    with working_in(beside):
        paths_beside = _existing_paths(path, moved, launch)
    if paths_beside is None:
        return here, config, overrides
    if not any(os.path.realpath(found) != real for found, real in paths_beside.items()):
        paths_here = _existing_paths(config, overrides, launch)
        # A checkpoint here may be another config's, so with data in memory only other data files count.
        has_data_here = any(not found.endswith(".index") for found in paths_here or ())
        if has_data_here or (paths_here is not None and not is_in_memory(overrides.get("train"))):
            return here, config, overrides
    return beside, path, moved


def _anchored_override(key: str, value: Any, folder: str) -> Any:
    """Return an override with its relative paths made absolute. An unknown key holds a path if such a file exists."""
    if is_in_memory(value) or (isinstance(value, str) and value in ("None", "stdout", *DATASET_KEYS)):
        return value
    if key == "eval_datasets" and isinstance(value, Mapping):
        return {name: _anchored_override("dev", spec, folder) for name, spec in value.items()}
    if key == "preload_from_files" and isinstance(value, Mapping):
        return change_paths(value, lambda path: os.path.join(folder, path), is_path=False)
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        return _anchored_override(key, parse_value(key, value), folder)
    is_file = isinstance(value, str) and ("." in value or "/" in value) and os.path.exists(value)
    return anchored(value, folder) if key in _PATH_KEYS or is_file else value


def _existing_paths(path: ConfigLike, overrides: Mapping[str, Any], launch: Launch) -> dict[str, str] | None:
    """Return the real path of each checkpoint or data file that the config names by a relative path.

    Return None if the config does not run in the working folder.
    """
    try:
        with open_config(path, overrides, launch=launch, adopts_data=False) as opened:
            return {found: os.path.realpath(found) for found in _named_files(opened.config) if not os.path.isabs(found)}
    except ConfigError:
        return None


def _named_files(config: Config) -> list[str]:
    values, files = config.typed_dict, list[str]()

    def note(path: str) -> str:
        files.extend([path] if os.path.exists(path) else glob.glob(path)[:1])
        return path

    for key in DATASET_KEYS:
        for spec in (values.get(key), config.replaced.get(key)):
            if not is_in_memory(spec) and spec not in DATASET_KEYS:
                change_paths(spec, note)
    model = config.checked("model", str) or config.default_model
    prefixes = [start.prefix for start in list_checkpoints(model)[-1:]] + [config.checked("load", str)]
    return files + [f"{prefix}.index" for prefix in prefixes if prefix and os.path.exists(f"{prefix}.index")]
