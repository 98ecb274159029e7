"""Record what a release's manual promises, for tests/promises: python tools/release_interface.py tests/promises/VERSION

`interface.txt` gets a line for each name, argument, flag, key and option that the manual shows. `examples.json` gets
the code blocks of each page.
"""

import dataclasses
import importlib
import inspect
import json
import pkgutil
import re
import sys
import textwrap
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import tfengine
from tfengine.cli.commands import COMMANDS
from tfengine.cli.main import make_parser
from tfengine.compat.returnn_modules import MODULES, offered_names
from tfengine.config.keys.settings import known_keys
from tfengine.data import Dataset
from tfengine.data.corpora.vocabularies import Vocabulary
from tfengine.inference.predictor import Predictor
from tfengine.layers import builtin_registry
from tfengine.layers.recurrent.units import UNITS
from tfengine.training.update.optimizers import OPTIMIZERS

ROOT = Path(__file__).resolve().parent.parent
PACKAGES = ["", ".blocks", ".config", ".data", ".distributed", ".layers", ".pretrained", ".tensor"]
"""The packages whose `__all__` is public."""
OTHER_NAMES = [
    "tfengine.checkpoints.vocabularies.read_vocabularies",
    "tfengine.checkpoints.vocabularies.vocabulary_path",
    "tfengine.cli.main.main",
    "tfengine.cli.returnn_scripts.run_script",
    "tfengine.data.corpora.vocabularies.make_vocabulary",
    "tfengine.data.datasets.stream_functions.LaplaceOrdering",
    "tfengine.data.datasets.stream_functions.Sequential",
    "tfengine.data.hdf_writer.HDFWriter",
    "tfengine.data.placement.Placement",
    "tfengine.data.pytorch.BatchDataset",
    "tfengine.errors.UserError",
]
IsShown = Callable[[str], bool]


def read_pages() -> dict[str, str]:
    """Return the text of the README and of each page of the manual, by the file's stem."""
    # Reversed, so that "index" is the manual's front page rather than that of a section.
    paths = [*sorted(ROOT.glob("docs/**/*.rst"), reverse=True), ROOT / "README.rst"]
    return {path.stem: path.read_text() for path in paths}


def code_blocks(page: str) -> list[tuple[str, str]]:
    """Return the language and the code of each block on a page."""
    found = re.findall(r"^( *)\.\. code(?:-block)?:: (\w+)\n\n((?:\1 +.*\n|\n)+)", page, re.MULTILINE)
    return [(language, textwrap.dedent(body).strip("\n") + "\n") for _, language, body in found]


def public_objects() -> dict[str, Any]:
    """Return each public function, class and value by its full name."""
    names = list(OTHER_NAMES)
    for package in PACKAGES:
        names += [f"tfengine{package}.{name}" for name in importlib.import_module(f"tfengine{package}").__all__]
    return {name: pkgutil.resolve_name(":".join(name.rsplit(".", 1))) for name in names}


def interface(is_shown: IsShown = lambda word: True) -> set[str]:
    """Return a line for each part of the interface. `is_shown` selects the members, arguments and options."""
    returned = {"tfengine.load()": Predictor, "make_vocabulary()": Vocabulary}
    lines: set[str] = set()
    for name, value in (public_objects() | returned).items():
        if name not in returned:
            lines.update([f"name {name}", *_arguments(name, value, is_shown)])
        if inspect.isclass(value):
            lines.update(_members(name, value, is_shown))
    for command in COMMANDS:
        lines.add(f"command {command}")
        lines.update(f"flag {command} {flag}" for flag in make_parser(command)._option_string_actions)
    lines.update(f"key {key}" for key in known_keys() if is_shown(key))
    for module in MODULES:
        lines.update(f"import {module} {name}" for name in offered_names(module) if is_shown(name))
    registry = builtin_registry()
    tables: dict[str, Any] = {"layer": registry.layers, "loss": registry.losses, "unit": UNITS, "optimizer": OPTIMIZERS}
    for kind, classes in tables.items():
        for name, cls in classes.items():
            lines.add(f"{kind} {name}")
            lines.update(f"{kind} {name} {field.name}" for field in dataclasses.fields(cls) if is_shown(field.name))
    return lines | set(_dict_options(is_shown))


def _arguments(name: str, function: Any, is_shown: IsShown) -> Iterator[str]:
    """Yield the keywords that a callable takes, and the position of those that may be passed without their name."""
    if not (inspect.isfunction(function) or inspect.isclass(function)) or inspect.isabstract(function):
        return
    if inspect.isclass(function) and issubclass(function, Exception):
        return
    for position, argument in enumerate(inspect.signature(function).parameters.values()):
        if argument.name == "self" or not is_shown(argument.name):
            continue
        if argument.kind in (argument.POSITIONAL_OR_KEYWORD, argument.KEYWORD_ONLY):
            yield f"keyword {name} {argument.name}"
        if argument.kind == argument.POSITIONAL_OR_KEYWORD:
            yield f"position {name} {position} {argument.name}"


def _members(name: str, cls: type, is_shown: IsShown) -> Iterator[str]:
    annotated = [member for base in cls.__mro__ for member in vars(base).get("__annotations__", {})]
    for member in {*dir(cls), *annotated}:
        if not member.startswith("__") and is_shown(member):
            yield f"member {name} {member}"
            if inspect.isfunction(method := getattr(cls, member, None)):
                yield from _arguments(f"{name}.{member}", method, is_shown)


def _dict_options(is_shown: IsShown) -> Iterator[str]:
    """Yield the dataset classes, and the options that users write in dicts, by the package that reads them."""
    for found in pkgutil.walk_packages(tfengine.__path__, "tfengine."):
        package = found.name.split(".")[1]
        if package not in ("config", "data", "distributed", "network") or ".added" in found.name:
            continue
        for name, cls in inspect.getmembers(importlib.import_module(found.name), inspect.isclass):
            options: list[str] = []
            if cls.__module__ != found.name:
                continue
            if issubclass(cls, Dataset | Vocabulary):
                options = list(inspect.signature(cls).parameters)
                if is_shown(name):
                    yield f"class {name}"
            if dataclasses.is_dataclass(cls) and name.endswith("Options"):
                options = [field.name for field in dataclasses.fields(cls)]
            yield from (f"option {package} {option}" for option in options if is_shown(option))


def main(folder: Path) -> None:
    pages = read_pages()
    examples = {name: blocks for name, page in pages.items() if (blocks := code_blocks(page))}
    literals = [literal for page in pages.values() for literal in re.findall(r"``(.+?)``", page, re.DOTALL)]
    code = [code for blocks in examples.values() for _, code in blocks]
    words = set(re.findall(r"\w+", " ".join(literals + code)))
    folder.mkdir(parents=True)
    (folder / "interface.txt").write_text("".join(f"{line}\n" for line in sorted(interface(words.__contains__))))
    (folder / "examples.json").write_text(json.dumps(examples, indent=1) + "\n")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]))
