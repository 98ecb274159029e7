"""Arguments and output of `tfengine returnn-root`."""

import argparse
from pathlib import Path

from tfengine.cli.printing import show
from tfengine.commands.returnn_tools.root_folder import write_root_folder


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="the folder to write; it is created if necessary")


def run(options: argparse.Namespace) -> int:
    folder = options.folder.expanduser().absolute()
    for path in write_root_folder(folder):
        show(f"wrote {path}")
    show(f"Use {folder} as the returnn_root of your Sisyphus jobs.")
    return 0
