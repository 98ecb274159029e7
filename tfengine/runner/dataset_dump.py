"""The task "dump": store one of a config's datasets as an HDF file. This needs no TensorFlow."""

import logging
import os

from tfengine.config.keys.settings import Settings
from tfengine.data import write_hdf
from tfengine.errors import ConfigError
from tfengine.runtime.datasets.config_datasets import Datasets
from tfengine.runtime.job import Job

log = logging.getLogger(__name__)


def dump_dataset(job: Job) -> dict[str, object]:
    """Write the dataset `dump_data` to `output_file` on rank 0. Returns the file's path and its number of sequences."""
    return job.context.from_rank_0(lambda: _write(job.settings))


def _write(settings: Settings) -> dict[str, object]:
    path, overwrite = settings.output.output_file, settings.output.forward_override_hdf_output
    if not path:
        raise ConfigError('key "output_file": is not set. Pass ++output_file data.hdf.')
    if os.path.isfile(path) and not overwrite:
        raise ConfigError(f'key "output_file": {path} exists. Choose another, or set forward_override_hdf_output.')
    dataset = Datasets(settings).for_dump()
    count = write_hdf(dataset, path, overwrite=overwrite)
    log.info('wrote %d sequences of "%s" to %s', count, dataset.name, path)
    return {"file": path, "sequences": count}
