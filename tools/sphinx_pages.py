"""The docs' Sphinx extension: links between pages, and the command reference."""

import argparse
from typing import Any

from docutils import nodes
from sphinx import addnodes
from sphinx.application import Sphinx
from sphinx.util import logging
from sphinx.util.docutils import SphinxDirective

from tfengine.cli.commands import COMMANDS
from tfengine.cli.main import make_parser

log = logging.getLogger(__name__)
_SHARED = ("help", "debug", "version")


def link_pages(app: Sphinx, tree: nodes.document) -> None:
    """Pages link to `other.rst`, which works where the sources are read. In the site, a missing page is a warning."""
    for link in list(tree.findall(nodes.reference)):
        address = link.get("refuri", "")
        if address.endswith(".rst") and "://" not in address:
            page = {"refdomain": "std", "reftype": "doc", "reftarget": address.removesuffix(".rst")}
            found = addnodes.pending_xref("", *link.children, **page, refexplicit=True, refdoc=app.env.docname)
            found.source, found.line = link.parent.source, link.parent.line
            link.replace_self(found)
        elif address.startswith("data:"):  # a layer's source, which docutils takes for an address
            link.replace_self(link.children)
        elif address and ":" not in address:
            log.warning(f"the built site has no {address}. Link to a whole page.", location=link)


class Commands(SphinxDirective):
    def run(self) -> list[nodes.Node]:
        self.env.note_reread()  # the parsers change although the page does not
        return [_section(name) for name in COMMANDS]


def _section(name: str) -> nodes.section:
    parser, arguments = make_parser(name), nodes.definition_list()
    for action in (action for action in parser._actions if action.dest not in _SHARED):
        meaning = (action.help or "") % vars(action)
        term, definition = nodes.term("", "", nodes.literal(text=_spelling(action))), nodes.paragraph(text=meaning)
        arguments += nodes.definition_list_item("", term, nodes.definition("", definition))
    section = nodes.section(ids=[name], names=[name])
    section += [
        nodes.title(text=name),
        nodes.paragraph(text=parser.description or ""),
        nodes.literal_block(text=parser.format_usage()),
        arguments,
        nodes.literal_block(text=parser.epilog or ""),
    ]
    return section


def _spelling(action: argparse.Action) -> str:
    choices = "{" + ",".join(map(str, action.choices)) + "}" if action.choices else ""
    value = "" if action.nargs == 0 else str(action.metavar or choices or action.dest.upper())
    return f"{', '.join(action.option_strings)} {value}".strip()


def setup(app: Sphinx) -> dict[str, Any]:
    app.add_directive("commands", Commands)
    app.connect("doctree-read", link_pages)
    return {"parallel_read_safe": True}
