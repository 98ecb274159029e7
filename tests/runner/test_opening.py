"""`open_config`, through which every command and the API open a config."""

import ast
import sys
from pathlib import Path

from tfengine.layers import registry
from tfengine.runner.opening import open_config

LAYER = """
from tfengine.layers import register_layer_class, registry
register_layer_class(type("Mine", (registry.layer("copy"),), {"layer_class": "mine", "__module__": __name__}))
"""


def test_the_source_is_parsed_once(project, monkeypatch):
    project.configure("import tensorflow as tf\nnetwork['hidden'] = {'class': 'eval', 'eval': 'tf.tanh(source(0))'}")
    content, parse, parsed = Path("config.py").read_bytes(), ast.parse, []

    def record(source, *arguments, **options):
        parsed.append(source)
        return parse(source, *arguments, **options)

    monkeypatch.setattr(ast, "parse", record)
    project.run("train", "++num_epochs", 1)
    assert parsed.count(content) == 1


def test_a_layer_from_the_users_module_is_registered_each_time_and_only_meanwhile(project):
    Path("my_layers.py").write_text(LAYER)
    project.configure("import my_layers")
    for _ in range(2):
        with open_config("config.py", {}):
            assert "mine" in registry.layers
        assert "mine" not in registry.layers and "my_layers" not in sys.modules


def test_an_installed_library_stays_imported_with_its_layers(project, monkeypatch):
    Path("target/plug_in-1.0.dist-info").mkdir(parents=True)
    Path("target/plug_in.py").write_text(LAYER)
    monkeypatch.syspath_prepend(project.folder / "target")
    project.configure("import plug_in")
    with open_config("config.py", {}):
        pass
    assert registry.layers.pop("mine").__module__ == sys.modules.pop("plug_in").__name__


def test_a_config_may_open_another_and_each_keeps_its_own_modules(project):
    for name in ("outer", "inner"):
        Path(name).mkdir()
        Path(name, "helper.py").write_text(f"NAME = {name!r}")
        Path(name, "config.py").write_text("def name():\n    import helper\n    return helper.NAME")
    with open_config("outer/config.py", {}) as outer:
        assert outer.config.typed_value("name")() == "outer"
        with open_config("inner/config.py", {}) as inner:
            assert [x.config.typed_value("name")() for x in (inner, outer)] == ["inner", "outer"]
    assert inner.config.typed_value("name")() == "inner" and "helper" not in sys.modules


def test_a_module_on_the_path_takes_precedence_over_one_beside_the_config(project, monkeypatch):
    for folder in ("recipe", "experiment"):
        Path(folder).mkdir()
        Path(folder, "helper.py").write_text(f"NAME = {folder!r}")
    Path("experiment/config.py").write_text("from helper import NAME as name")
    monkeypatch.setattr("sys.path", [*sys.path, str(Path("recipe").absolute())])
    with open_config("experiment/config.py", {}) as opened:
        assert opened.config.typed_dict["name"] == "recipe"
