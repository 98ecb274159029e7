import pytest

from tests.data.corpora.samples import write_corpora


@pytest.fixture(scope="session")
def corpora_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("corpora")
    write_corpora(folder)
    return folder


@pytest.fixture
def corpora(corpora_folder, monkeypatch):
    """Work in the folder of the sample corpora, which no test may change."""
    monkeypatch.chdir(corpora_folder)
    return corpora_folder


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path
