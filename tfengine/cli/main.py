"""Parse the command line, and turn errors into short messages. Heavy imports wait until there is work to do."""

import argparse
import os
import sys
from collections.abc import Sequence

from tfengine import __version__
from tfengine.config.overrides import split_overrides
from tfengine.errors import Stopped, UserError, explain, suggest, users_frame

INSTALL_HOROVOD = "install-horovod"
COMMANDS = {
    "check": ("report all faults of a config, or list its layers", "config.py --json"),
    "train": ("train the network, or go on where it stopped", "config.py ++num_epochs 20"),
    "eval": ("score a checkpoint on dev, eval and eval_datasets", "config.py ++load_epoch 20"),
    "forward": ("compute the network's output for each sequence", "config.py ++forward_data dev ++output_file out.hdf"),
    "search": (
        "find the best hypotheses for each sequence",
        "config.py ++search_data dev ++search_output_file best.txt",
    ),
    "dump": ("store one of the config's datasets as an HDF file", "config.py ++dump_data dev ++output_file dev.hdf"),
    INSTALL_HOROVOD: ("build Horovod for the installed TensorFlow, and try it", "--mpi"),
}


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
    command = _take_command(rest)
    options = _parser(command).parse_args(rest)
    if command == INSTALL_HOROVOD:
        from tfengine.cli.install_horovod import install_horovod

        if overrides:
            raise UserError(f"{INSTALL_HOROVOD} reads no config. Remove ++{min(overrides)}.")
        install_horovod(mpi=options.mpi, nccl=options.nccl)
        return 0
    if command == "check":
        from tfengine.cli.check import check

        return check(options.config, overrides, as_json=options.json)
    if command and overrides.setdefault("task", command) != command:
        raise UserError(f'the command "{command}" contradicts ++task {overrides["task"]}. Keep one of them.')
    if options.nproc < 1:
        raise UserError(f"--nproc must be at least 1, found {options.nproc}.")
    if options.nproc > 1:
        from tfengine.distributed.supervisor import supervise

        pairs = [f"++{key}={text}" for key, text in overrides.items()]
        return supervise(options.nproc, [options.config, *pairs, *["--debug"] * options.debug])
    from tfengine.cli.run import run_config

    run_config(options.config, overrides, debug=options.debug)
    return 0


def _report(error: BaseException) -> int:
    if isinstance(error, KeyboardInterrupt):
        print("interrupted", file=sys.stderr)
        return 130
    is_clear = isinstance(error, UserError | OSError) or users_frame(error)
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


def _parser(command: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="tfengine", formatter_class=argparse.RawDescriptionHelpFormatter)
    summary, example = COMMANDS[command or "train"]
    parser.description = f"{summary[0].upper()}{summary[1:]}."
    parser.epilog = f"example:\n  tfengine {command or 'train'} {example}"
    if command is None:
        listing = "\n".join(f"  {name:<17}{text}" for name, (text, _) in COMMANDS.items())
        parser.description = (
            f'Train sequence models. Without a command, the key "task" decides.\n\ncommands:\n{listing}'
        )
    if command == INSTALL_HOROVOD:
        parser.prog = f"tfengine {command}"
        parser.add_argument("--mpi", action="store_true", help="also build for mpirun")
        parser.add_argument("--nccl", action="store_true", help="reduce between GPUs with NCCL")
    else:
        own = "--json" if command == "check" else "--nproc N"
        parser.usage = f"tfengine {command or '[COMMAND]'} [{own}] [--debug] CONFIG [++KEY VALUE ...]"
        parser.add_argument("config", metavar="CONFIG", help="a Python file; each ++KEY VALUE replaces one of its keys")
    if command == "check":
        parser.add_argument("--json", action="store_true", help="print the report as JSON")
    elif command != INSTALL_HOROVOD:
        parser.add_argument("--nproc", type=int, default=1, metavar="N", help="run as N ranks on this host")
    parser.add_argument("--debug", action="store_true", help="show the traceback of an error")
    parser.add_argument("--version", action="version", version=f"tfengine {__version__}")
    return parser
