"""Parse the command line, and turn errors into short messages. Heavy imports wait until there is work to do."""

import argparse
import os
import sys
from collections.abc import Sequence

from tfengine import __version__
from tfengine.config.overrides import split_overrides
from tfengine.errors import UserError, explain, nearest, users_frame

COMMANDS = {
    "train": ("train the network, or go on after its last finished epoch", "++num_epochs 20"),
    "eval": ("score a checkpoint on dev, eval and eval_datasets", "++load_epoch 20"),
    "forward": ("compute the network's output for each sequence", "++forward_data dev ++output_file out.hdf"),
}
_USAGE = "CONFIG [++KEY VALUE ...] [--debug]"


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    try:
        rest, overrides = split_overrides(arguments)
        command, path = _parse(rest)
        if command and overrides.setdefault("task", command) != command:
            raise UserError(f'the command "{command}" contradicts ++task {overrides["task"]}. Keep one of them.')
        from tfengine.cli.run import run_config

        run_config(path, overrides)
    except (Exception, KeyboardInterrupt) as error:
        if "--debug" in arguments:
            raise
        return _report(error)
    return 0


def _report(error: BaseException) -> int:
    if isinstance(error, KeyboardInterrupt):
        print("interrupted", file=sys.stderr)
        return 130
    is_clear = isinstance(error, UserError | OSError) or users_frame(error)
    print(f"error: {explain(error)}" + ("" if is_clear else "\n  Run with --debug for the traceback."), file=sys.stderr)
    return 1


def _parse(arguments: list[str]) -> tuple[str | None, str]:
    """The command, if there is one, and the config's path."""
    words = [word for word in arguments if not word.startswith("-")]
    command = words[0] if words and words[0] in COMMANDS else None
    if not command and len(words) > 1 and not os.path.exists(words[0]):
        hint = f'Did you mean "{match}"?' if (match := nearest(words[0], COMMANDS)) else f"Use {', '.join(COMMANDS)}."
        raise UserError(f'there is no command "{words[0]}". {hint}')
    parser = argparse.ArgumentParser(prog="tfengine", formatter_class=argparse.RawDescriptionHelpFormatter)
    if command:
        arguments.remove(command)
        summary, example = COMMANDS[command]
        parser.usage, parser.description = f"tfengine {command} {_USAGE}", f"{summary.capitalize()}."
        parser.epilog = f"example:\n  tfengine {command} config.py {example}"
    else:
        listing = "\n".join(f"  {name:<9}{summary}" for name, (summary, _) in COMMANDS.items())
        parser.usage = f"tfengine [COMMAND] {_USAGE}"
        parser.description = f"Train sequence models from a Python config.\n\ncommands:\n{listing}"
        parser.epilog = (
            'Without a command, the key "task" decides.\n\nexample:\n  tfengine train config.py ++num_epochs 20'
        )
    parser.add_argument("config", metavar="CONFIG", help="a Python file; each ++KEY VALUE replaces one of its keys")
    parser.add_argument("--debug", action="store_true", help="show the traceback of an error")
    parser.add_argument("--version", action="version", version=f"tfengine {__version__}")
    return command, parser.parse_args(arguments).config
