import re

from release_interface import public_objects

from tests.paths import ROOT

PAGE = (ROOT / "docs" / "reference" / "api.rst").read_text()


def test_the_page_shows_every_public_name():
    shown = re.findall(r"^\.\. auto\w+:: ([\w.]+)", PAGE, re.MULTILINE)
    assert [name for name in public_objects() if name not in shown and name.rpartition(".")[0] not in shown] == []


def test_every_public_function_and_class_has_a_docstring():
    def is_documented(value):
        # A dataclass without a docstring gets its signature as one.
        return value.__doc__ and not value.__doc__.startswith(f"{value.__name__}(")

    defined = {name: value for name, value in public_objects().items() if hasattr(value, "__qualname__")}
    assert [name for name, value in defined.items() if not is_documented(value)] == []
