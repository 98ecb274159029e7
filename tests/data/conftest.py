import pytest

from tests.data.datasets.compositions import write_files
from tests.data.hdf_samples import write_standard
from tfengine.data import init_dataset


@pytest.fixture
def standard(tmp_path):
    """Makes the standard corpus, named "train", with the given options."""
    path = write_standard(tmp_path)
    return lambda **options: init_dataset({"class": "HDFDataset", "files": [path], "name": "train", **options})


@pytest.fixture
def files(tmp_path, monkeypatch):
    """The files that `compositions` names, in the current folder."""
    write_files(tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path
