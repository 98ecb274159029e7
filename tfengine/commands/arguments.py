"""Rules for arguments that several commands share."""

from collections.abc import Mapping

from tfengine.config.keys.settings import Settings
from tfengine.errors import ConfigError, UserError, suggest


def is_config(path: str) -> bool:
    """Return whether a path names a config. Only the extension decides, so that a data file is never executed."""
    return path.lower().endswith((".py", ".config"))


def refuse_arguments(path: str, kind: str, arguments: Mapping[str, object]) -> None:
    """Raise if one of `arguments` was given. They do not apply to `path`, which is `kind`, such as "a checkpoint"."""
    for name, value in arguments.items():
        if value not in (None, {}, []):
            raise UserError(f"{path} is {kind}, so {name} does not apply. Remove it.")


def check_dataset_name(settings: Settings, name: str) -> None:
    names = settings.data.dataset_names()
    if name not in names:
        raise ConfigError(f'has no dataset "{name}". {suggest(name, names)}')
