import contextlib

import pytest

import tfengine
from tests.api.samples import REVERSER, WORDS


@pytest.fixture(scope="session")
def reverser(tmp_path_factory):
    """The config of a decoder that was trained on a file in its own folder, by relative paths."""
    folder = tmp_path_factory.mktemp("reverser")
    (folder / "config.py").write_text(REVERSER)
    (folder / "words.csv").write_text("word,reversed\n" + "".join(f"{word},{word[::-1]}\n" for word in WORDS))
    with contextlib.chdir(tmp_path_factory.mktemp("elsewhere")):
        tfengine.train(folder / "config.py")
    return folder / "config.py"
