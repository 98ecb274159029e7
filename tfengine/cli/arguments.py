"""Arguments that several commands share."""

import argparse
import os


def add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", metavar="CONFIG", help="the config, a Python file; ++KEY VALUE overrides a key")


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def add_output(parser: argparse.ArgumentParser, help_text: str, default: str | None = None) -> None:
    parser.add_argument("-o", "--output", type=os.path.expanduser, default=default, metavar="PATH", help=help_text)


def add_overwrite(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--overwrite", action="store_true", help="replace the output if it exists")


def count(text: str) -> int:
    """Parse an argument that is a whole number, 0 or more."""
    return _parse_integer(text, minimum=0)


def positive(text: str) -> int:
    """Parse an argument that is a whole number, 1 or more."""
    return _parse_integer(text, minimum=1)


def _parse_integer(text: str, *, minimum: int) -> int:
    if not text.isdecimal() or int(text) < minimum:
        raise argparse.ArgumentTypeError(f'expected a whole number of at least {minimum}, found "{text}"')
    return int(text)
