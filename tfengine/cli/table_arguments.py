"""The arguments that say how a manifest is laid out, for the commands that read one without a config."""

import argparse

from tfengine.cli.arguments import count
from tfengine.data.corpora.manifest.tables import TableOptions


def add_table_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("the layout of a CSV or TSV file, where it does not show that itself")
    group.add_argument("--header", metavar="A,B", help="the names of the columns, for a file that has no header")
    group.add_argument("--delimiter", metavar="CHARACTER", help='what parts the cells; "tab" is a tab')
    group.add_argument("--quoting", action=argparse.BooleanOptionalAction, help="whether quotes enclose cells")
    group.add_argument("--skip-lines", type=count, default=0, metavar="N", help="leave out the first N lines")
    group.add_argument("--repeated-header", choices=("skip", "keep"), help="what to do with a row equal to the header")


def table_options(options: argparse.Namespace) -> TableOptions:
    return TableOptions(
        header=[name.strip() for name in options.header.split(",")] if options.header else None,
        delimiter="\t" if options.delimiter in ("tab", "\\t") else options.delimiter,
        quoting=options.quoting,
        skip_lines=options.skip_lines,
        repeated_header=options.repeated_header,
    )
