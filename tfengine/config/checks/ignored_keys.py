"""Refuse the overrides that would have no effect, and keys that are misspelt."""

import functools
import logging
from collections.abc import Iterator, Mapping

from tfengine.config.checks.key_uses import KEYS_OF_COMMAND, idle_keys
from tfengine.config.checks.name_flow import keys_reached, lookups_of_modules
from tfengine.config.config import Config
from tfengine.config.digests import Digest
from tfengine.config.keys.hints import hint_for
from tfengine.config.keys.settings import Settings, known_keys, misspelt_key
from tfengine.config.keys.unsupported import UNSUPPORTED_KEYS
from tfengine.config.loading import FROM_DICT
from tfengine.config.source import ConfigSource
from tfengine.errors import ConfigError, nearest

log = logging.getLogger(__name__)


def refuse_ignored_keys(
    config: Config, settings: Settings, command: str, flags: Mapping[str, str] | None = None
) -> None:
    """`command` is one of `KEYS_OF_COMMAND`. `flags` has, by key, a flag that was given and takes the key's place."""
    for error in ignored_keys(config, settings, command, flags):
        raise error
    unused = {} if config.path == FROM_DICT else ConfigSource(config.path).unused_keys(config)
    read_elsewhere = lookups_of_modules() if unused else set()
    unused = {key: hint for key, hint in unused.items() if key not in read_elsewhere}
    for key, hint in unused.items():
        if hint:
            log.warning(f'{config.path}: key "{key}" is unknown and has no effect.{hint}')
    if command == "train" and (others := ", ".join(f'"{key}"' for key, hint in unused.items() if not hint)):
        log.warning(f"{config.path}: nothing reads {others}.")


def ignored_keys(
    config: Config, settings: Settings, command: str | None, flags: Mapping[str, str] | None = None
) -> Iterator[ConfigError]:
    """With no `command`, an override has to have an effect on some command."""
    if config.path == FROM_DICT:
        yield from _unknown_in_dict(config)
        return
    source, of_modules = ConfigSource(config.path), functools.cache(lookups_of_modules)
    for key in config.overrides:
        if (reason := _why_ignored(key, config, source, settings, command, flags or {})) and key not in of_modules():
            yield ConfigError(f"command line: ++{key} has no effect: {reason}")
    unset = known_keys() - config.typed_dict.keys() - UNSUPPORTED_KEYS.keys()
    unset -= {"num_inputs", "num_outputs"} if settings.network.extern_data else set()
    for key in source.unused_keys(config):
        if (meant := misspelt_key(key)) in unset and key not in of_modules():
            yield ConfigError(
                f'{config.path}:{source.line_of_key(key)}: key "{key}": is unknown, and nothing reads it. '
                f'Did you mean "{meant}"? If not, remove it.'
            )


def _unknown_in_dict(config: Config) -> Iterator[ConfigError]:
    """A dict has no helper variables, so a key that is not ours is a typo, unless a function looks it up."""
    unknown = config.typed_dict.keys() - known_keys() - config.keys_asked_for
    if not unknown:
        return
    values = {key: value for key, value in config.typed_dict.items() if key not in unknown}
    for key in sorted(unknown - Digest(values, {}, read_files=False).possible_lookups):
        yield config.error(key, f"is unknown, and nothing reads it.{_hint(key)}")


def _hint(key: str) -> str:
    return hint_for(key, known_keys(), 0.6) or " Remove it."


def _why_ignored(
    key: str, config: Config, source: ConfigSource, settings: Settings, command: str | None, flags: Mapping[str, str]
) -> str | None:
    read = KEYS_OF_COMMAND[command] if command else known_keys()
    idle = idle_keys(settings, command or settings.run.task)
    others = {other: f"++{other}" for other in config.overrides if other != key}
    idle |= {name: f'{rival} replaces "{name}". Remove one of the two.' for name, rival in {**others, **flags}.items()}
    if (key in read and key not in idle) or _asks_for_nothing(key, config, is_read=key in read):
        return None
    if (reached := keys_reached(key, config, source.tree)) is None or (reached & read) - idle.keys():
        return None
    if key in known_keys():
        return idle[key] if key in read else f'{command} does not read "{key}". {_remedy(key, read)}'
    if not reached:
        return f'"{key}" is no key of tfengine, and no key of {config.path} depends on it.{_hint(key)}'
    names = " and ".join(f'"{name}"' for name in sorted(reached))
    if shadowed := sorted(reached & read):
        return f"it sets only {names}, but {idle[shadowed[0]]}"
    readers = [name for name in ("search", "forward", "eval", "train") if reached & KEYS_OF_COMMAND[name]]
    remedy = f"Pass it to tfengine {' or '.join(readers)}." if readers else "Remove it."
    return f"it sets only {names}, which {command} does not read. {remedy}"


def _asks_for_nothing(key: str, config: Config, *, is_read: bool) -> bool:
    """Whether the value switches off what is off anyway, as the `++max_seq_length 0` of a search does."""
    value = config.typed_dict.get(key)
    if key not in known_keys():
        return key == "need_data" and not config.is_true(key)  # RETURNN's; we open only the datasets that a task needs
    if key in UNSUPPORTED_KEYS or value is None or value is False or (key, value) == ("device", "cpu"):
        return True
    return not is_read and isinstance(value, int | float | str) and value in (0, "0", "", "false")


def _remedy(key: str, read: set[str]) -> str:
    meant = nearest(key, read, cutoff=0.7)
    return f'Did you mean "{meant}"?' if meant else "Remove it."
