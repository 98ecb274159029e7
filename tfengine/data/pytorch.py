"""Batches for PyTorch. Only this module imports it."""

import inspect
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import numpy as np

from tfengine.data.factory import init_dataset
from tfengine.data.one_call import batches, split_options

try:
    import torch
    from torch.utils.data import IterableDataset, get_worker_info
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("tfengine.data.pytorch needs PyTorch: pip install torch", name="torch") from error


class BatchDataset(IterableDataset[dict[str, Any]]):
    """Yields `batches(dataset, **options)` as tensors. Give a `DataLoader` `batch_size=None`.

    The loader's workers take turns at the batches, so any number of them gives the same batches in the same order.
    """

    def __init__(self, dataset: Any, *, epoch: int = 1, **options: Any) -> None:
        of_dataset = split_options(options)[1].keys() - inspect.signature(batches).parameters.keys()
        self.dataset = init_dataset(dataset, {name: options.pop(name) for name in of_dataset})
        self._options = options
        # In shared memory, so that persistent workers see it change.
        self._epoch = torch.tensor(epoch)
        self._epoch.untyped_storage().share_memory_()

    def set_epoch(self, epoch: int) -> None:
        """Call it before each pass. Epochs count from 1."""
        self._epoch.fill_(epoch)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        worker = get_worker_info()
        reader, count = (worker.id, worker.num_workers) if worker else (0, 1)
        epoch = batches(self.dataset, epoch=int(self._epoch), reader=reader, num_readers=count, **self._options)
        with closing(epoch):
            for batch in epoch:
                yield {key: _converted(value) for key, value in batch.items()}


def _converted(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    return value.tolist() if value.dtype.hasobject else torch.from_numpy(value)
