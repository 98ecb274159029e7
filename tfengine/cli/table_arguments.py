"""The arguments for a manifest's layout, for the commands that read one without a config."""

import argparse

from tfengine.cli.arguments import count
from tfengine.data.corpora.formats import FORMATS, TABLE
from tfengine.data.corpora.manifest.tables import TableOptions


def add_table_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("format of the data, and layout of a CSV or TSV file (default: detected)")
    names = [TABLE, *sorted(FORMATS)]
    group.add_argument("--data-format", choices=names, metavar="NAME", help=", ".join(names))
    group.add_argument("--header", metavar="A,B", help="the names of the columns, for a file that has no header")
    group.add_argument(
        "--delimiter", metavar="CHARACTER", help='the character that separates the columns; "tab" for a tab'
    )
    group.add_argument("--quoting", action=argparse.BooleanOptionalAction, help="whether quotes enclose cells")
    group.add_argument("--skip-lines", type=count, default=0, metavar="N", help="skip the first N lines")
    group.add_argument("--repeated-header", choices=("skip", "keep"), help="what to do with a row equal to the header")


def table_options(options: argparse.Namespace) -> TableOptions:
    return TableOptions(
        format=options.data_format,
        header=[name.strip() for name in options.header.split(",")] if options.header else None,
        delimiter="\t" if options.delimiter in ("tab", "\\t") else options.delimiter,
        quoting=options.quoting,
        skip_lines=options.skip_lines,
        repeated_header=options.repeated_header,
    )
