"""The spool that a killed training's `hdf_dump` layer has left opens in later versions.

The fixture has the sequences "seq-0" to "seq-2". Sequence n has n + 1 frames of the two features (n, -n).
"""

import shutil

import pytest

from tests.paths import FIXTURES
from tfengine.data import init_dataset
from tfengine.network.protocol.build import Dump
from tfengine.runtime.outputs.hdf_dumps import DumpFiles

DUMP = Dump(layer="dump", filename="dump.hdf", values={}, labels=None, per_pass=False, extends=False)


def resume(count):
    """Resume from a checkpoint that was saved after `count` sequences."""
    shutil.copy(FIXTURES / "spool-format-1.bin", ".model.61025ab4.spool")
    files = DumpFiles()
    files.keep_beside("model")
    restored = files.resume({"dump.hdf": {"layer": "dump", "count": count, "is_written": False}}, [DUMP])
    files.close(complete=True)
    return restored


@pytest.mark.parametrize("count", [2, 3])
def test_format_1_gives_the_sequences_up_to_the_checkpoint(project, count):
    assert resume(count) == ["dump"]
    dataset = init_dataset("dump.hdf")
    assert dataset.get_all_tags() == [f"seq-{n}" for n in range(count)]
    for n in range(count):
        assert dataset.read_seq(n)["data"].tolist() == [[n, -n]] * (n + 1)


def test_a_spool_that_is_shorter_than_its_checkpoint_says_is_not_used(project):
    assert resume(4) == []
    assert not (project.folder / "dump.hdf").exists()
