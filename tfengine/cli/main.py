"""Parse the command line, and turn errors into short messages. Heavy imports wait until there is work to do."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext

from tfengine import __version__
from tfengine.backend import when_loaded
from tfengine.backend.gpus import hide_gpus
from tfengine.cli.commands import COMMANDS
from tfengine.config.overrides import split_overrides
from tfengine.errors import Stopped, UserError, explain, suggest, users_frame
from tfengine.tensorflow_errors import is_out_of_memory


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    try:
        return _dispatch(arguments)
    except Stopped as stop:
        if str(stop):
            print(f"{stop}. The same command goes on from there.", file=sys.stderr)
        return Stopped.STATUS
    except (Exception, KeyboardInterrupt) as error:
        if "--debug" in arguments:
            raise
        return _report(error)


def _dispatch(arguments: list[str]) -> int:
    rest, overrides = split_overrides(arguments)
    name = _take_command(rest)
    command = COMMANDS[name or "train"]
    options = make_parser(name).parse_intermixed_args(rest, argparse.Namespace(command=name, overrides=overrides))
    if overrides and not command.takes_overrides:
        raise UserError(f"{name} reads no config. Remove ++{min(overrides)}.")
    with nullcontext() if command.uses_gpu else when_loaded(hide_gpus):
        return importlib.import_module(f"tfengine.cli.subcommands.{command.module}").run(options)


def _report(error: BaseException) -> int:
    if isinstance(error, KeyboardInterrupt):
        print("interrupted", file=sys.stderr)
        return 130
    is_clear = isinstance(error, UserError | OSError) or users_frame(error) or is_out_of_memory(error)
    print(f"error: {explain(error)}" + ("" if is_clear else "\n  Run with --debug for the traceback."), file=sys.stderr)
    return 1


def _take_command(arguments: list[str]) -> str | None:
    """Remove the command from the arguments, if there is one."""
    words = [word for word in arguments if not word.startswith("-") and not word.isdigit()]
    if words and words[0] in COMMANDS:
        arguments.remove(words[0])
        return words[0]
    if words and not os.path.exists(words[0]) and (len(words) > 1 or not {".", os.sep} & set(words[0])):
        raise UserError(f'there is no command or file "{words[0]}". {suggest(words[0], COMMANDS)}')
    return None


def make_parser(name: str | None) -> argparse.ArgumentParser:
    command = COMMANDS[name or "train"]
    description = f"{command.summary[0].upper()}{command.summary[1:]}."
    if name is None:
        listing = "\n".join(f"  {other:<17}{entry.summary}" for other, entry in COMMANDS.items())
        description = f'Train sequence models. Without a command, the key "task" decides.\n\ncommands:\n{listing}'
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
