"""Refuse output paths that would overwrite an input or another output."""

import os
import re
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tfengine.config.checks.key_uses import KEYS_OF_COMMAND
from tfengine.config.config import Config
from tfengine.config.digests import nested_code
from tfengine.errors import ConfigError

OUTPUT_KEYS = ("learning_rate_file", "log", "output_file", "search_output_file", "eval_output_file")
_INPUT_KEYS = (
    *("train", "dev", "eval", "eval_datasets", "forward_data", "search_data", "dump_data", "measure_data"),
    *("extern_data", "network", "get_network", "pretrain", "preload_from_files", "search_lm", "boosted_words"),
)
_MODEL_FILE = re.compile(
    r"\.(index|meta|data-\d+-of-\d+|state\.npz|(inputs|labels|vocabularies|sources)\.json|metrics\.jsonl|learning_rates)$"
)
_LONGEST_LIST, _MAX_DEPTH = 1000, 100


def outputs_of(values: Mapping[str, Any], command: str) -> list[tuple[str, str]]:
    """Return the key and path of each file that the command writes. `values` are a config's keys."""
    keys = [key for key in OUTPUT_KEYS if key in KEYS_OF_COMMAND[command]]
    outputs = [
        (key, path) for key in keys for path in _possible_paths(values.get(key), 2) if path not in ("", "stdout")
    ]
    network = values.get("network")
    layers = network.values() if isinstance(network, Mapping) else ()
    return outputs + [
        ("network", path) for layer in layers if _is_dump(layer) for path in _possible_paths(layer["filename"], 1)
    ]


def refuse_overwriting_inputs(config: Config, command: str) -> None:
    """Raise a `ConfigError` if an output is also another output, a model's file, the config or one of its inputs.

    It reads the keys without validating them, because it has to run before the log file is opened.
    """
    outputs, owners = outputs_of(config.typed_dict, command), dict[str, str]()
    for key, path in outputs:
        owner = owners.setdefault(os.path.realpath(path), key)
        if owner != key:
            raise config.error(key, f'{path} is also the file of "{owner}". Choose another path.')
        if key != "learning_rate_file" and _MODEL_FILE.search(os.path.realpath(path)) and os.path.isfile(path):
            raise config.error(key, f"{path} is a file of a model. Choose another path.")
    try:
        refuse_outputs_among(outputs, [config.path], "the config")
        for key in _INPUT_KEYS:
            refuse_outputs_among(
                outputs, _possible_paths(config.typed_dict.get(key), _MAX_DEPTH), f'an input of "{key}"'
            )
    except ConfigError as error:
        raise ConfigError(f"{config.path}: {error}") from None


def refuse_outputs_among(outputs: Iterable[tuple[str, str]], inputs: Iterable[str], role: str) -> None:
    """Raise a `ConfigError` if one of `outputs` is one of `inputs`, or a link to one. `role` describes the inputs."""
    existing = {identity: (key, path) for key, path in outputs if (identity := _file_identity(path))}
    if not existing:  # then `inputs`, which may be many, need not be looked at
        return
    for identity in map(_file_identity, inputs):
        if identity in existing:
            key, path = existing[identity]
            raise ConfigError(f'key "{key}": {path} is {role}, and must not be written to. Choose another path.')


def _file_identity(path: str) -> tuple[int, int] | None:
    if not os.path.isfile(path):
        return None
    status = os.stat(path)
    return status.st_dev, status.st_ino


def _is_dump(layer: Any) -> bool:
    return isinstance(layer, Mapping) and str(layer.get("class")) == "hdf_dump" and "filename" in layer


def _possible_paths(value: Any, depth: int) -> Iterator[str]:
    """Yield the strings in a value that may be paths. Very long lists are left to their dataset's own check."""
    if isinstance(value, str | os.PathLike):
        yield os.fspath(value)
    elif depth <= 1 or _is_dump(value):
        return
    elif isinstance(value, types.FunctionType):
        yield from (x for code in nested_code(value.__code__) for x in code.co_consts if _looks_like_data(x))
    elif isinstance(value, Mapping | list | tuple) and len(value) <= _LONGEST_LIST:
        items = value.values() if isinstance(value, Mapping) else value
        for item in items:
            yield from _possible_paths(item, depth - 1)


def _looks_like_data(constant: object) -> bool:
    return isinstance(constant, str) and "." in constant
