"""Read the variables that an entry of `preload_from_files`, or the option `load_on_init`, selects."""

import logging
from collections.abc import Collection

import numpy as np

from tfengine.checkpoints.weights.fine_tuned import as_whole_model
from tfengine.checkpoints.weights.formats import open_weights
from tfengine.checkpoints.weights.loading import read_variables
from tfengine.checkpoints.weights.source import Shapes
from tfengine.config.keys.pretrained import Pretrained
from tfengine.config.keys.settings import Settings
from tfengine.errors import CheckpointError, ConfigError, OptionError
from tfengine.options import call_with, check_option, parse_options
from tfengine.tensor.tensor import Arrays

log = logging.getLogger(__name__)


def preload_entries(settings: Settings, *, for_training: bool) -> dict[str, Pretrained]:
    """Check all entries of `preload_from_files`, and return those with or without `init_for_train`, sorted by key."""
    chosen = {}
    for key, entry in sorted((settings.checkpoints.preload_from_files or {}).items()):
        options = dict(entry)
        try:
            is_for_training = check_option("init_for_train", options.pop("init_for_train", False), bool)
            options["load_if_prefix"] = options.pop("prefix", "")
            source = parse_options(Pretrained, options, also_known=["prefix", "init_for_train"])
        except OptionError as error:
            raise ConfigError(f'key "preload_from_files", entry "{key}", {error}') from None
        if is_for_training == for_training:
            chosen[key] = source
    return chosen


def load_pretrained(pretrained: Pretrained, shapes: Shapes, named_by: str, any_shape: Collection[str] = ()) -> Arrays:
    """Read those of the variables in `shapes` that `pretrained` selects. `named_by` is its config key, for errors.

    The variables `any_shape` are read in the shape in which they are stored.
    """
    source = as_whole_model(open_weights(pretrained.filename, named_by))
    try:
        stored_names = pretrained.stored_names(shapes)
    except CheckpointError as error:
        raise CheckpointError(f"{named_by}: {error}") from None
    wanted = {stored: shapes[name] for name, stored in stored_names.items()}
    for name, stored in stored_names.items():
        if name in any_shape and stored in source.shapes:
            wanted[stored] = source.shapes[stored]
    supply_missing = pretrained.custom_missing_load_func
    found = read_variables(source, wanted, optional=wanted if pretrained.ignore_missing or supply_missing else ())
    if supply_missing:
        for stored in sorted(wanted.keys() - found.keys()):
            shape, reader = wanted[stored], source.reader_for_config()
            value = call_with("custom_missing_load_func", supply_missing, name=stored, shape=shape, reader=reader)
            if value is not None and np.shape(value) == shape:
                found[stored] = np.asarray(value, np.float32)
            elif value is not None or not pretrained.ignore_missing:
                raise CheckpointError(
                    f'{named_by}: {source.location} lacks "{stored}", and the function gives no {shape}. '
                    'Make "custom_missing_load_func" return an array of that shape.'
                )
    log.info(f"loaded {len(found)} of {len(wanted)} variables from {source.location}")
    return {name: found[stored] for name, stored in stored_names.items() if stored in found}
