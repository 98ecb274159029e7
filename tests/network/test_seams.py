"""Rules of the architecture that the import contracts cannot see."""

import ast

import pytest

from tests.paths import ROOT
from tfengine.layers import builtin_registry

LAYERS = sorted((ROOT / "layers").rglob("*.py"))
ENGINE = sorted(path for path in (ROOT / "tfengine").rglob("*.py") if "layers" not in path.relative_to(ROOT).parts)
CLASS_NAMES = {*builtin_registry().layers, *builtin_registry().losses}


def nodes_in(source):
    return ast.walk(ast.parse(source))


def uses_builder_state(node):
    return isinstance(node, ast.Attribute) and node.attr == "build"


def compares_class_name(node):
    """Whether it is a comparison such as `node.class_name == "choice"` or `layer["class"] in ("rec", "ctc")`."""
    if not isinstance(node, ast.Compare):
        return False
    parts = list(ast.walk(node))
    strings = {part.value for part in parts if isinstance(part, ast.Constant)}
    attributes = {part.attr for part in parts if isinstance(part, ast.Attribute)}
    reads_name = "class" in strings or bool(attributes & {"layer_class", "loss_class", "class_name"})
    return reads_name and bool(strings & CLASS_NAMES)


def probes_layer(node):
    """Whether it is a call such as `getattr(node.layer, "beam_size", 1)`."""
    is_probe = isinstance(node, ast.Call) and ast.unparse(node.func) in ("getattr", "hasattr")
    return is_probe and ast.unparse(node.args[0]).rpartition(".")[2] in ("layer", "loss")


def offenders(paths, is_offence):
    return {str(path.relative_to(ROOT)) for path in paths if any(map(is_offence, nodes_in(path.read_text())))}


@pytest.mark.parametrize(
    ("check", "source"),
    [
        (uses_builder_state, "ctx.build.scope"),
        (compares_class_name, 'node.parsed.class_name == "choice"'),
        (compares_class_name, 'options.get("class") in ("ctc", "decide")'),
        (probes_layer, 'getattr(node.layer, "beam_size", 1)'),
    ],
)
def test_the_checks_find_an_offence(check, source):
    assert any(map(check, nodes_in(source)))


def test_layers_use_only_the_methods_of_their_context():
    assert LAYERS and not offenders(LAYERS, uses_builder_state)


def test_nothing_outside_a_layer_tests_for_its_name():
    # These read the config's dict before any class is known: for RETURNN's rule on which layers pretraining keeps,
    # and for the files that a run will write.
    before_classes = {"tfengine/config/pretraining.py", "tfengine/config/checks/output_paths.py"}
    assert offenders(ENGINE, compares_class_name) <= before_classes


def test_nothing_outside_a_layer_probes_its_attributes():
    assert ENGINE and not offenders(ENGINE, probes_layer)
