"""Refuse the overrides that would have no effect, and keys that are misspelt."""

import functools
import logging
from collections.abc import Iterator, Mapping

from tfengine.config.checks.key_uses import KEYS_OF_COMMAND, overruled_keys
from tfengine.config.checks.name_flow import keys_reached, lookups_of_modules
from tfengine.config.checks.unused_keys import unused_keys
from tfengine.config.config import Config
from tfengine.config.digests import Digest
from tfengine.config.keys.hints import hint_for
from tfengine.config.keys.settings import Settings, known_keys, misspelt_key
from tfengine.config.keys.unsupported import UNSUPPORTED_KEYS
from tfengine.errors import ConfigError, nearest

log = logging.getLogger(__name__)


def refuse_ignored_keys(
    config: Config, settings: Settings, command: str, flags: Mapping[str, str] | None = None
) -> None:
    """Raise a `ConfigError` for the first ignored override or misspelt key, and warn of other names that nothing reads.

    `command` is one of `KEYS_OF_COMMAND`. `flags` has, by key, a command-line flag that was given and replaces the key.
    """
    for error in ignored_keys(config, settings, command, flags):
        raise error
    unused = unused_keys(config)
    read_elsewhere = lookups_of_modules() if unused else set()
    unused = {key: hint for key, hint in unused.items() if key not in read_elsewhere}
    for key, hint in unused.items():
        if hint:
            log.warning(f'{config.path}: key "{key}" is unknown and has no effect.{hint}')
    others = ", ".join(f'"{key}"' for key, hint in unused.items() if not hint)
    if command == "train" and others:
        log.warning(f"{config.path}: nothing reads {others}.")


def ignored_keys(
    config: Config, settings: Settings, command: str | None, flags: Mapping[str, str] | None = None
) -> Iterator[ConfigError]:
    """Yield an error for each ignored override and misspelt key. Without `command`, all known keys count as read."""
    if config.source is None:
        yield from _unknown_in_dict(config)
    source, module_lookups = config.source, functools.cache(lookups_of_modules)
    for key in config.overrides:
        reason = _why_ignored(key, config, settings, command, flags or {})
        if reason and key not in module_lookups():
            yield ConfigError(f"command line: ++{key} has no effect: {reason}")
    if source is None:
        return
    unset = known_keys() - config.typed_dict.keys() - UNSUPPORTED_KEYS.keys()
    if settings.network.extern_data:
        unset -= {"num_inputs", "num_outputs"}
    for key in unused_keys(config):
        meant = misspelt_key(key)
        if meant in unset and key not in module_lookups():
            yield ConfigError(
                f'{config.path}:{source.line_of_key(key)}: key "{key}": is unknown, and nothing reads it. '
                f'Did you mean "{meant}"? If not, remove it.'
            )


def _unknown_in_dict(config: Config) -> Iterator[ConfigError]:
    """Yield an error for each unknown key that no function looks up: a config dict has no helper variables."""
    unknown = config.typed_dict.keys() - known_keys() - config.keys_asked_for
    if not unknown:
        return
    for key in sorted(unknown - _lookups_in_dict(config)):
        yield config.error(key, f"is unknown, and nothing reads it.{_hint(key)}")


def _lookups_in_dict(config: Config) -> set[str]:
    """Return the names that the functions and formulas of a config dict may look up."""
    known = known_keys() | config.keys_asked_for
    values = {key: value for key, value in config.typed_dict.items() if key in known}
    return Digest(values, {}, read_files=False).possible_lookups


def _hint(key: str) -> str:
    return hint_for(key, known_keys(), 0.6) or " Remove it."


def _why_ignored(
    key: str, config: Config, settings: Settings, command: str | None, flags: Mapping[str, str]
) -> str | None:
    """Return why `++key` has no effect, with the remedy, or None if it may have one."""
    read = KEYS_OF_COMMAND[command] if command else known_keys()
    overruled = overruled_keys(settings, command or settings.run.task)
    others = {other: f"++{other}" for other in config.overrides if other != key}
    overruled |= {
        name: f'{replacement} replaces "{name}". Remove one of the two.'
        for name, replacement in {**others, **flags}.items()
    }
    if (key in read and key not in overruled) or _is_harmless(key, config, is_read=key in read):
        return None
    if config.source:
        reached = keys_reached(key, config, config.source.tree)
    else:  # `_unknown_in_dict` checks the other names
        reached = set() if key in known_keys() - _lookups_in_dict(config) else None
    if reached is None or (reached & read) - overruled.keys():
        return None
    if key in known_keys():
        return overruled[key] if key in read else f'{command} does not read "{key}". {_remedy(key, read)}'
    if not reached:
        return f'"{key}" is no key of tfengine, and no key of {config.path} depends on it.{_hint(key)}'
    names = " and ".join(f'"{name}"' for name in sorted(reached))
    if shadowed := sorted(reached & read):
        return f"it sets only {names}, but {overruled[shadowed[0]]}"
    readers = [name for name in ("search", "forward", "eval", "train") if reached & KEYS_OF_COMMAND[name]]
    remedy = f"Pass it to tfengine {' or '.join(readers)}." if readers else "Remove it."
    return f"it sets only {names}, which {command} does not read. {remedy}"


def _is_harmless(key: str, config: Config, *, is_read: bool) -> bool:
    """Return whether the override only switches off what is off anyway, as `++max_seq_length 0` does in a search."""
    value = config.typed_dict.get(key)
    if key not in known_keys():
        return key == "need_data" and not config.is_true(key)  # RETURNN's; we open only the datasets that a task needs
    if key in UNSUPPORTED_KEYS or value is None or value is False or (key, value) == ("device", "cpu"):
        return True
    return not is_read and isinstance(value, int | float | str) and value in (0, "0", "", "false")


def _remedy(key: str, read: set[str]) -> str:
    if key in KEYS_OF_COMMAND["train"]:  # no slip, but left over from the command line of the training
        return "It is for tfengine train. Remove it."
    meant = nearest(key, read, cutoff=0.7)
    return f'Did you mean "{meant}"?' if meant else "Remove it."
