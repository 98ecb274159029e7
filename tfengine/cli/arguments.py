"""Arguments that several commands share, so that they read alike."""

import argparse


def add_config(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("config", metavar="CONFIG", help="a Python file; each ++KEY VALUE replaces one of its keys")


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the report as JSON")


def count(text: str) -> int:
    """The type of an argument that may be 0, but no less."""
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f'expected a whole number from 0 on, found "{text}"')
    return int(text)
