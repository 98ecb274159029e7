"""Arguments that several commands share, so that they read alike."""

import argparse
import functools
import os


def add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", metavar="CONFIG", help="a Python file; each ++KEY VALUE replaces one of its keys")


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def add_output(parser: argparse.ArgumentParser, meaning: str, default: str | None = None) -> None:
    parser.add_argument("-o", "--output", type=os.path.expanduser, default=default, metavar="PATH", help=meaning)


def add_overwrite(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--overwrite", action="store_true", help="replace the output if it exists")


def count(text: str, least: int = 0) -> int:
    """The type of an argument that may be 0, but no less."""
    if not text.isdecimal() or int(text) < least:
        raise argparse.ArgumentTypeError(f'expected a whole number from {least} on, found "{text}"')
    return int(text)


positive = functools.partial(count, least=1)


def is_config(path: str) -> bool:
    """Where an argument may also be data, which must never be run, its ending decides."""
    return path.lower().endswith((".py", ".config"))
