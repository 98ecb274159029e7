"""Journals of a forward pass that was killed after two batches of one sequence each."""

import shutil
from pathlib import Path

import h5py
import numpy as np

from tests.paths import FIXTURES
from tfengine.inference.journal import BatchJournal
from tfengine.runtime.outputs.append_only_file import AppendOnlyFile

FORWARD = 'eval, max_seqs, allow_random_model_init, output_file = dev, 1, True, "out.hdf"'


def test_format_1_is_computed_again(project):
    """It does not say from what its batches were computed, so they may be stale."""
    project.configure(FORWARD)
    project.run("forward", "++output_file", "whole.hdf")
    shutil.copy(FIXTURES / "journal-format-1.bin", ".out.hdf.journal")
    assert "starts over" in project.run("forward").err
    assert Path("out.hdf").read_bytes() == Path("whole.hdf").read_bytes()


def test_format_2_opens(project):
    project.configure(FORWARD)
    project.run("forward")
    path = Path(shutil.copy(FIXTURES / "journal-format-2.bin", "journal"))
    with path.open("a+b", buffering=0) as file, h5py.File("out.hdf") as output:
        _, setup = next(AppendOnlyFile(path, file).scan())
        journal = BatchJournal(AppendOnlyFile(path, file), setup.facts)
        frames = np.concatenate([journal.read(key).arrays[0][0] for key in journal.offsets])
        assert len(frames) == output["seqLengths"][:2, 0].sum()
        np.testing.assert_allclose(frames, output["inputs"][: len(frames)], atol=1e-5)
