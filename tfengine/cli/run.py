"""Load a config and run its task."""

from tfengine.backend import load_tensorflow, tune_process
from tfengine.cli.logs import logging_to
from tfengine.compat.modules import returnn_imports
from tfengine.config.loading import line_of_layer, load_config, warn_of_unknown_keys
from tfengine.config.settings import RunSettings, read_group, read_settings
from tfengine.errors import ConfigError, NetworkError, explain
from tfengine.layers import registry
from tfengine.training.evaluation import evaluate
from tfengine.training.forward import forward
from tfengine.training.trainer import initialize_model, train

TASKS = {"train": train, "eval": evaluate, "forward": forward, "initialize_model": initialize_model}


def run_config(path: str, overrides: dict[str, str]) -> None:
    tune_process()
    with returnn_imports():
        config = load_config(path, overrides)
        if callback := config.checked("startup_callback", RunSettings.__annotations__["startup_callback"]):
            load_tensorflow()
            callback(config=config)
        with logging_to(read_group(config, RunSettings)):
            warn_of_unknown_keys(config)
            settings = read_settings(config)
            try:
                TASKS[settings.run.task](settings, registry)
            except NetworkError as error:
                line = line_of_layer(path, error.layer, error.option) if error.layer else None
                raise NetworkError(f"{path}{f':{line}' if line else ''}: {error}") from error
            except ConfigError as error:
                raise ConfigError(f"{path}: {explain(error)}") from error
