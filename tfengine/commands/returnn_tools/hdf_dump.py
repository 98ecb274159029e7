"""`tools/hdf_dump.py`: write one epoch of a dataset to an HDF file."""

import os

import h5py

from tfengine.commands.returnn_tools.datasets import open_dataset_job
from tfengine.config.checks.output_paths import refuse_outputs_among
from tfengine.data.hdf.export import write_hdf_range
from tfengine.errors import DataError


def dump_hdf(source: str, path: str, *, epoch: int, first: int, last: int | None) -> int:
    """Write the sequences `first` to `last`, inclusive, of an epoch of "train". Returns their number.

    It replaces an HDF file, or the empty file that a job has reserved, but no other file and none of its own inputs.
    """
    if os.path.isfile(path) and os.path.getsize(path) and not h5py.is_hdf5(path):
        raise DataError(f"{path}: exists, and is not an HDF file. Choose another name.")
    with open_dataset_job(source) as job:
        dataset = job.datasets.for_reading("train", "train", has_targets=True)
        refuse_outputs_among([("hdf_filename", path)], dataset.source_files(), "a file of the dataset")
        return write_hdf_range(dataset, path, epoch=epoch, first=first, last=last)
