"""Check a config's keys one by one."""

from typing import Any

from tfengine.checkpoints.names import Start
from tfengine.checkpoints.selection.cleanup import Cleanup
from tfengine.commands.check.reporter import ErrorReporter
from tfengine.config import Config
from tfengine.config.keys.settings import Settings, checked_key, keys_of, make_group
from tfengine.config.keys.unsupported import UNSUPPORTED_KEYS, refuse_unsupported_keys
from tfengine.distributed.options import options_of
from tfengine.errors import OptionError
from tfengine.options import option_types
from tfengine.runtime.weights.start_values import active_preloads
from tfengine.training.update.optimizers import choose_optimizer


def check_keys(config: Config, reporter: ErrorReporter) -> Settings:
    """Report each invalid key, and return the settings with the defaults in place of those keys."""
    for key in UNSUPPORTED_KEYS:
        with reporter.catch(key):
            refuse_unsupported_keys(config, [key])
    settings = Settings(
        **{name: _check_group(config, group, reporter) for name, group in option_types(Settings).items()}
    )
    for error in settings.conflicts():
        reporter.add(config.error(error.option, error.problem))
    with reporter.catch("optimizer"):
        choose_optimizer(settings.update, settings.network.behavior_version)
    with reporter.catch("cleanup_old_models"):
        Cleanup.from_settings(settings.checkpoints)
    with reporter.catch("preload_from_files"):
        active_preloads(settings, Start(None, 0))
    with reporter.catch("distributed"):
        options_of(settings.ranks)
    return settings


def _check_group(config: Config, group: Any, reporter: ErrorReporter) -> Any:
    """Return one group of settings. Its invalid keys are reported and left out."""
    values = {}
    for key, kind in keys_of(group).items():
        with reporter.catch(key):
            if (value := checked_key(config, key, kind)) is not None:
                values[key] = value
    while True:
        try:
            return make_group(config, group, values)
        except OptionError as error:
            reporter.add(config.error(error.option, error.problem))
            del values[error.option]
