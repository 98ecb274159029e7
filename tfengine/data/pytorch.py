"""Batches for PyTorch. Only this module imports it."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import closing
from typing import Any

import numpy as np

from tfengine.data.factory import init_dataset
from tfengine.data.feeding.batch_iterator import Batches, batches, split_options
from tfengine.data.feeding.ranks import own_placement, torch_rank

try:
    import torch
    from torch.utils.data import IterableDataset, get_worker_info
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("tfengine.data.pytorch needs PyTorch: pip install torch", name="torch") from error


class BatchDataset(IterableDataset[dict[str, Any]]):
    """Yields `batches(dataset, **options)` as tensors. Give a `DataLoader` `batch_size=None`.

    The loader's workers take turns at the batches, so any number of them gives the same batches in the same order.
    Under `torch.distributed`, each rank gets batches of its own, and all get as many.
    """

    def __init__(self, dataset: Any, *, epoch: int = 1, **options: Any) -> None:
        of_dataset = split_options(options)[1].keys() - inspect.signature(batches).parameters.keys()
        self.dataset = init_dataset(dataset, {name: options.pop(name) for name in of_dataset})
        self._options = options
        # In shared memory, so that persistent workers see it change.
        self._epoch = torch.tensor(epoch)
        self._epoch.untyped_storage().share_memory_()
        self._running: Batches | None = None
        self._start: Mapping[str, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_running": None, "_options": self._options_of_rank()}

    def _options_of_rank(self) -> dict[str, Any]:
        """A spawned worker is in no process group, so it gets these with its copy."""
        if not (in_torch := torch_rank()):
            return self._options
        is_placed = own_placement(self.dataset).num_ranks > 1 or {"rank", "num_ranks"} & self._options.keys()
        ranks = {} if is_placed else {"rank": in_torch[0], "num_ranks": in_torch[1]}
        return {"equal_ranks": "split", **ranks, **self._options}

    def set_epoch(self, epoch: int) -> None:
        """Call it before each pass. Epochs count from 1."""
        self._epoch.fill_(epoch)

    def state_dict(self) -> dict[str, Any]:
        """The place in the pass that runs in this process. torchdata's `StatefulDataLoader` asks each worker."""
        return self._running.state_dict() if self._running else dict(self._start)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next pass goes on from there, unless `set_epoch` moves to another epoch first."""
        self._running, self._start = None, state
        if state:
            self.set_epoch(state["epoch"])

    def __iter__(self) -> Iterator[dict[str, Any]]:
        worker, number = get_worker_info(), int(self._epoch)
        reader, count = (worker.id, worker.num_workers) if worker else (0, 1)
        options = self._options_of_rank()
        self._running = batches(self.dataset, epoch=number, reader=reader, num_readers=count, **options)
        start, self._start = self._start, {}
        if start.get("epoch") == number:
            self._running.load_state_dict(start)
        return _as_tensors(self._running)


def _as_tensors(epoch: Batches) -> Iterator[dict[str, Any]]:
    with closing(epoch):
        for batch in epoch:
            yield {key: _converted(value) for key, value in batch.items()}


def _converted(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    return value.tolist() if value.dtype.hasobject else torch.from_numpy(value)
