import subprocess
import sys

import h5py
import numpy as np
import pytest

from tests.data.hdf_samples import LENGTHS, read_all, standard_seqs, unpadded
from tfengine.data import init_dataset
from tfengine.data.hdf_writer import HDFWriter
from tfengine.errors import DataError


@pytest.mark.parametrize(("key", "dim"), [("data", 3), ("classes", 20), ("classes", None)])
def test_layout_and_round_trip(tmp_path, monkeypatch, key, dim):
    monkeypatch.setattr("tfengine.data.hdf_writer._BUFFER_BYTES", 900)
    path, seqs = tmp_path / "new" / "out.hdf", standard_seqs()[key]
    with HDFWriter(path, dim=dim) as writer:
        for number, seq in enumerate(seqs):
            reused = seq.copy()
            writer.add(f"ü{number}", reused)
            reused[:] = 0
        assert not path.exists()
    with h5py.File(path) as file:
        np.testing.assert_equal(file["inputs"][...], np.concatenate(seqs))
        assert file["seqLengths"][...].tolist() == [[length, 0] for length in LENGTHS]
        assert [file.attrs[name] for name in ("inputPattSize", "numSeqs", "numTimesteps")] == [dim or 1, 10, 74]
    batches = read_all(init_dataset(path))
    np.testing.assert_equal(unpadded(batches, "data"), seqs)
    assert batches[0]["seq_tag"] == ["ü0", "ü1"]


def test_sizes_and_labels(tmp_path):
    with HDFWriter(tmp_path / "out.hdf", dim=2, labels=["ä", "b"]) as writer:
        writer.add("a", np.ones((6, 2)), sizes=[2, 3])
        writer.add("b", np.ones((0, 2)), sizes=[0, 4])
    dataset = init_dataset(tmp_path / "out.hdf")
    assert read_all(dataset)[0]["sizes"].tolist() == [[2, 3], [0, 4]]
    assert dataset.labels["data"] == ["ä", "b"]


def test_no_sequences(tmp_path):
    with HDFWriter(tmp_path / "out.hdf", dim=2):
        pass
    with h5py.File(tmp_path / "out.hdf") as file:
        assert file["seqLengths"].shape == (0, 2)


def test_a_failure_keeps_the_old_file_and_leaves_nothing_else(tmp_path):
    path = tmp_path / "out.hdf"
    path.write_text("old")
    with pytest.raises(DataError, match=r'sequence "b".*Only axis 0 may vary'), HDFWriter(path, dim=None) as writer:
        writer.add("a", np.ones((2, 3)))
        writer.add("b", np.ones((2, 4)))
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


@pytest.mark.parametrize("num_seqs", [3, 300])
def test_a_full_disk_gives_one_error_and_no_file(tmp_path, num_seqs):
    script = f"""
import resource, numpy
from tfengine.data.hdf_writer import DataError, HDFWriter
resource.setrlimit(resource.RLIMIT_FSIZE, (50000, 50000))
try:
    with HDFWriter({str(tmp_path / "out.hdf")!r}, dim=100) as writer:
        for number in range({num_seqs}):
            writer.add(str(number), numpy.ones((100, 100)))
except DataError as error:
    print(error)
"""
    result = subprocess.run([sys.executable, "-c", script], text=True, capture_output=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert "out.hdf: cannot be written (File too large)" in result.stdout
    assert not list(tmp_path.iterdir())
