"""Open the dataset that a script's argument names, and read a range of its sequences."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping

from tfengine.commands.arguments import is_config
from tfengine.data import Dataset
from tfengine.data.io.file_content import parse_literal
from tfengine.data.ragged import Array
from tfengine.errors import DataError
from tfengine.runner.opening import ConfigLike, open_config
from tfengine.runtime.job import Job


@contextlib.contextmanager
def open_dataset_job(argument: str) -> Iterator[Job]:
    """Yield a job for a config file, or one whose "train" is a dataset's dict or an HDF file."""
    config: ConfigLike = argument
    if argument.lstrip().startswith("{"):
        config = {"train": parse_literal("the argument", argument.strip(), "a dataset's dict")}
    elif not is_config(argument):
        config = {"train": argument}
    with open_config(config, {}) as opened, opened.job(opened.read_settings("inspect")) as job:
        yield job


def sequences_of(dataset: Dataset, first: int = 0, last: int = -1) -> Iterator[tuple[str, Mapping[str, Array]]]:
    """Yield the tag and the arrays of the current epoch's sequences `first` to `last`, inclusive. -1 is the end."""

    def all_from_first() -> Iterator[tuple[str, Mapping[str, Array]]]:
        for seq_idx, _ in dataset.length_groups():
            wanted = seq_idx[seq_idx >= first]
            if len(wanted):
                yield from zip(dataset.get_tags(wanted), dataset.get_seqs(wanted), strict=True)

    count = None if last < 0 else max(last + 1 - first, 0)
    return itertools.islice(all_from_first(), count)


def check_key(dataset: Dataset, key: str) -> None:
    if key not in dataset.get_data_keys():
        keys = ", ".join(dataset.get_data_keys())
        raise DataError(f'dataset "{dataset.name}": has no key "{key}". Pass --key with one of: {keys}.')
