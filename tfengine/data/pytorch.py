"""Batches for PyTorch. No other module of tfengine imports PyTorch."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from typing import Any, NamedTuple, Self

import numpy as np

from tfengine.data.factory import init_dataset
from tfengine.data.feeding.batch_iterator import Batches, batches, split_options
from tfengine.data.feeding.ranks import own_placement, torch_rank

try:
    import torch
    from torch.utils.data import IterableDataset, get_worker_info
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("tfengine.data.pytorch needs PyTorch: pip install torch", name="torch") from error


__all__ = ["BatchDataset"]


class _Pass(NamedTuple):
    """All that decides the batches of one iteration. `start` is the state to resume from, or empty."""

    epoch: int
    options: dict[str, Any]
    start: Mapping[str, Any]


class BatchDataset(IterableDataset[dict[str, Any]]):
    """An ``IterableDataset`` that yields the batches of :func:`~tfengine.data.batches` as PyTorch tensors.

    Give its ``DataLoader`` ``batch_size=None``. The loader's workers take turns at the batches, so any number of them
    gives the same batches in the same order. Under ``torch.distributed``, each rank gets its own batches, and all ranks
    get the same number. Strings, ``seq_tag`` and ``seq_idx`` are lists.

    ``len()`` is the number of batches that this rank gets in the current epoch, or in its rest after
    :meth:`load_state_dict`. For a stream, it raises a ``TypeError``. A ``with`` block calls :meth:`close` at its end.

    :param dataset: Anything that :func:`~tfengine.data.init_dataset` takes.
    :param epoch: The first epoch, counted from 1.
    :param options: The arguments of :func:`~tfengine.data.batches`, except ``reader`` and ``num_readers``.
    :raises DataError: If the dataset cannot be made.
    """

    def __init__(self, dataset: Any, *, epoch: int = 1, **options: Any) -> None:
        dataset_options = split_options(options)[1].keys() - inspect.signature(batches).parameters.keys()
        self.dataset = init_dataset(dataset, {name: options.pop(name) for name in dataset_options})
        self._options = options
        # In shared memory, so that persistent workers see it change.
        self._epoch = torch.tensor(epoch)
        self._epoch.untyped_storage().share_memory_()
        self._iterator: Batches | None = None
        self._iterator_pass: _Pass | None = None
        self._start: Mapping[str, Any] = {}
        self._counted: tuple[_Pass, int] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End a running iteration, and stop the dataset's worker processes. A further iteration starts new ones."""
        if self._iterator:
            self._iterator.close()
        self.dataset.close()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_iterator": None, "_options": self._options_of_rank()}

    def _options_of_rank(self) -> dict[str, Any]:
        """Return the options plus this process's rank. A spawned worker has no process group, so it is sent these."""
        in_torch = torch_rank()
        if not in_torch:
            return self._options
        is_placed = own_placement(self.dataset).num_ranks > 1 or {"rank", "num_ranks"} & self._options.keys()
        ranks = {} if is_placed else {"rank": in_torch[0], "num_ranks": in_torch[1]}
        return {"equal_ranks": "split", **ranks, **self._options}

    def set_epoch(self, epoch: int) -> None:
        """Set the epoch, counted from 1, that the next iteration reads. Call it before each epoch."""
        self._epoch.fill_(epoch)

    def state_dict(self) -> dict[str, Any]:
        """Return the position after the last batch that this process took, as a dict of plain values.

        A plain ``DataLoader`` cannot reach its workers' positions, but torchdata's ``StatefulDataLoader`` does.
        """
        return self._iterator.state_dict() if self._iterator else dict(self._start)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next iteration resume from ``state``, unless :meth:`set_epoch` changes the epoch first."""
        self._iterator, self._start = None, state
        if state:
            self.set_epoch(state["epoch"])

    def __iter__(self) -> Iterator[dict[str, Any]]:
        worker = get_worker_info()
        self._iterator_pass, self._start = self._next_pass(), {}
        self._iterator = self._open(self._iterator_pass, *((worker.id, worker.num_workers) if worker else (0, 1)))
        return _as_tensors(self._iterator)

    def __len__(self) -> int:
        wanted, running = self._next_pass(), None
        is_running = self._iterator and not self._iterator.closed and not get_worker_info()
        if is_running and self._iterator_pass and self._iterator_pass.epoch == wanted.epoch:
            wanted, running = self._iterator_pass, self._iterator
        if self._counted is None or self._counted[0] != wanted:
            with nullcontext(running) if running else self._open(wanted, 0, 1) as epoch:
                self._counted = wanted, len(epoch)
        return self._counted[1]

    def __bool__(self) -> bool:
        """Return True without counting the batches, which a stream could not."""
        return True

    def _next_pass(self) -> _Pass:
        number = int(self._epoch)
        return _Pass(number, self._options_of_rank(), self._start if self._start.get("epoch") == number else {})

    def _open(self, wanted: _Pass, reader: int, num_readers: int) -> Batches:
        epoch = batches(self.dataset, epoch=wanted.epoch, reader=reader, num_readers=num_readers, **wanted.options)
        if wanted.start:
            epoch.load_state_dict(wanted.start)
        return epoch


def _as_tensors(epoch: Batches) -> Iterator[dict[str, Any]]:
    with epoch:
        for batch in epoch:
            yield {key: _to_torch(value) for key, value in batch.items()}


def _to_torch(value: Any) -> Any:
    if not isinstance(value, np.ndarray):
        return value
    return value.tolist() if value.dtype.hasobject else torch.from_numpy(value)
