"""The entry point of the `tfengine` command: parse the arguments, run a command, and print errors briefly."""

import argparse
import importlib
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext

from tfengine import __version__
from tfengine.backend import tune_process, when_loaded
from tfengine.backend.gpus import hide_gpus
from tfengine.cli.commands import COMMANDS
from tfengine.config.overrides import split_overrides
from tfengine.errors import Stopped, UserError, explain, suggest, users_frame
from tfengine.tensorflow_errors import is_out_of_memory


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command in `arguments` (default: `sys.argv`), and return its exit status."""
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    return report_errors(lambda: _dispatch(arguments), debug="--debug" in arguments)


def report_errors(command: Callable[[], int], *, debug: bool) -> int:
    """Run a command and return its exit status. An error is printed briefly or, with `debug`, raised."""
    try:
        return command()
    except Stopped as stop:
        if str(stop):
            print(f"{stop}. Run the same command to resume.", file=sys.stderr)
        return Stopped.STATUS
    except (Exception, KeyboardInterrupt) as error:
        if debug:
            raise
        return _print_error(error)


def _dispatch(arguments: list[str]) -> int:
    """Parse the arguments, and run the command that they name."""
    rest, overrides = split_overrides(arguments)
    name = _pop_command(rest)
    command = COMMANDS[name or "train"]
    parser = make_parser(name)
    options, unknown = parser.parse_known_intermixed_args(rest, argparse.Namespace(command=name, overrides=overrides))
    if unknown:
        hint = _override_hint(unknown[0]) if command.takes_overrides else ""
        parser.error(f"unrecognized arguments: {' '.join(unknown)}{hint}")
    if overrides and not command.takes_overrides:
        raise UserError(f"{name} reads no config. Remove ++{min(overrides)}.")
    if command.takes_overrides:  # it runs a config
        tune_process()
    with nullcontext() if command.uses_gpu else when_loaded(hide_gpus):
        return importlib.import_module(f"tfengine.cli.subcommands.{command.module}").run(options)


def _override_hint(argument: str) -> str:
    """Return a hint if an unknown flag, such as --batch-size, is a config key."""
    from tfengine.config.keys.settings import known_keys

    key = argument.partition("=")[0].removeprefix("--").replace("-", "_")
    return f". To set the config key, write ++{key} VALUE." if argument[:2] == "--" and key in known_keys() else ""


def _print_error(error: BaseException) -> int:
    """Print an error without its traceback, and return the exit status for it."""
    if isinstance(error, KeyboardInterrupt):
        print("interrupted", file=sys.stderr)
        return 130
    message = f"error: {explain(error)}"
    is_expected = isinstance(error, UserError | OSError) or users_frame(error) or is_out_of_memory(error)
    if not is_expected:
        message += "\n  Run with --debug for the traceback."
    print(message, file=sys.stderr)
    return 1


def _pop_command(arguments: list[str]) -> str | None:
    """Remove the command's name from the arguments and return it. Returns None if they start with a config."""
    words = [word for word in arguments if not word.startswith("-") and not word.isdigit()]
    if not words:
        return None
    first = words[0]
    if first in COMMANDS:
        arguments.remove(first)
        return first
    looks_like_config = len(words) == 1 and ("." in first or os.sep in first)
    if not looks_like_config and not os.path.exists(first):
        raise UserError(f'there is no command or file "{first}". {suggest(first, COMMANDS)}')
    return None


def make_parser(name: str | None) -> argparse.ArgumentParser:
    """Return the parser of a command, or with None that of `tfengine CONFIG`, whose help lists the commands."""
    command = COMMANDS[name or "train"]
    description = f"{command.summary[0].upper()}{command.summary[1:]}."
    if name is None:
        listing = "\n".join(f"  {other:<17}{entry.summary}" for other, entry in COMMANDS.items())
        description = (
            f'Train sequence models. Without a command, the config key "task" selects what to run.\n\n'
            f"commands:\n{listing}"
        )
    parser = argparse.ArgumentParser(
        prog=f"tfengine {name or '[COMMAND]'}",
        description=description,
        epilog=f"example:\n  tfengine {name or 'train'} {command.example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    importlib.import_module(f"tfengine.cli.subcommands.{command.module}").add_arguments(parser)
    parser.add_argument("--debug", action="store_true", help="show the traceback of an error")
    parser.add_argument("--version", action="version", version=f"tfengine {__version__}")
    if command.takes_overrides:
        parser.usage = parser.format_usage().removeprefix("usage: ").rstrip() + " [++KEY VALUE ...]"
    return parser
