"""The code blocks of today's manual and of the releases' manuals. A page is a list of (language, code)."""

import json
import shlex

import pytest
from release_interface import code_blocks, read_pages

from tests.paths import ROOT

PAGES = {name: code_blocks(text) for name, text in read_pages().items()}
RELEASED = {
    f"{path.parent.name}/{name}": [tuple(block) for block in page]
    for path in sorted(ROOT.glob("tests/promises/*/examples.json"))
    for name, page in json.loads(path.read_text()).items()
}


def blocks(page, language):
    return [code for found, code in page if found == language]


def commands(page):
    """The arguments of each command line that begins with `tfengine`."""
    lines = [line for block in blocks(page, "sh") for line in block.splitlines() if line.startswith("tfengine ")]
    return [shlex.split(line, comments=True)[1:] for line in lines]


def versions(names, released):
    """Parameters for a test: today's pages joined into one, and a release's page if its examples are different."""
    current = [block for name in names.split() for block in PAGES[name]]
    found = [pytest.param(current, id=names.split()[0])]
    old = RELEASED[released]
    if (blocks(old, "python"), commands(old)) != (blocks(current, "python"), commands(current)):
        found.append(pytest.param(old, id=released))
    return found
