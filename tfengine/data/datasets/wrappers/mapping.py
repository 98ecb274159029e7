"""Run a user's function over the sequences of an epoch, in this process or in workers."""

import collections
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tfengine.data.base.checks import validate_seq
from tfengine.data.base.dataset import Dataset
from tfengine.data.ragged import Seq
from tfengine.data.workers.processes import Worker
from tfengine.errors import DataError
from tfengine.tensor import Tensor, TensorDict, batch_dim

_SEQS_PER_READ = 32
_CALLS_AHEAD = 2
_EXTRA_KEYS = {"seq_tag": "string", "seq_idx": "int32", "complete_frac": "float32"}


class MappedSeq(NamedTuple):
    """One result of the user's function."""

    tag: str | None
    complete_frac: float | None
    seq: Seq
    used_rng: bool = False
    """Whether `map_seq` has used the `rng` of its shard so far."""


@dataclass(frozen=True)
class MappingShard:
    """Iterates over every `count`-th sequence of the source's epoch from `number` on, mapped by `function`.

    All calls share one `rng`, which is seeded with `seed`.
    """

    name: str
    source: Dataset
    function: Callable[..., Any]
    maps_stream: bool
    outputs: TensorDict
    seq_random: Callable[[str], np.random.Generator]
    epoch: int
    seed: int
    number: int = 0
    count: int = 1

    def __iter__(self) -> Iterator[MappedSeq]:
        rng = np.random.RandomState(self.seed % 2**32)
        keywords, initial_state = {"epoch": self.epoch, "rng": rng, "seq_random": self.seq_random}, _rng_state(rng)
        if not self.maps_stream:
            for seq in self._inputs():
                yield self._map_one(seq, keywords)._replace(
                    used_rng=self.count > 1 and _rng_state(rng) != initial_state
                )
            return
        results = self.function(self._inputs(), **keywords)
        if not hasattr(results, "__iter__"):
            raise DataError(f'dataset "{self.name}": map_seq_stream returned {results!r}. It must yield sequences.')
        yield from (self._validate_result(result, None, None) for result in results)

    def _map_one(self, seq: TensorDict, keywords: dict[str, Any]) -> MappedSeq:
        tag, seq_idx, done = (seq[key].raw_tensor.item() for key in _EXTRA_KEYS)
        try:
            result = self.function(seq, seq_idx=seq_idx, **keywords)
        except Exception as error:
            error.add_note(f'in map_seq of dataset "{self.name}", sequence "{tag}"')
            raise
        return self._validate_result(result, tag, done)

    def _inputs(self) -> Iterator[TensorDict]:
        """Yield the shard's sequences as the function expects them: without a batch axis, and with `_EXTRA_KEYS`."""
        source, first = self.source, self.number
        templates = {key: source.tensor(key).without([batch_dim]) for key in source.get_data_keys()}
        templates |= {key: Tensor(key, dims=[], dtype=dtype) for key, dtype in _EXTRA_KEYS.items()}
        while True:
            end = first + _SEQS_PER_READ * self.count
            seq_idx = np.arange(first, source.count_up_to(end), self.count)
            if not len(seq_idx):
                return
            first = end
            for at, seq, tag in zip(seq_idx.tolist(), source.get_seqs(seq_idx), source.get_tags(seq_idx), strict=True):
                seq["seq_tag"], seq["seq_idx"] = np.array(tag), np.array(at, np.int32)
                seq["complete_frac"] = np.array(source.get_complete_frac(at), np.float32)
                yield TensorDict({key: template.with_value(seq[key]) for key, template in templates.items()})

    def _validate_result(self, result: Any, tag: str | None, done: float | None) -> MappedSeq:
        """Validate a result against `outputs`. `tag` and `done` apply unless the result has its own."""
        if not isinstance(result, TensorDict):
            function = "map_seq_stream" if self.maps_stream else "map_seq"
            raise DataError(
                f'dataset "{self.name}": {function} gave a {type(result).__name__}. It must give a TensorDict.'
            )
        values = {key: tensor.raw_tensor for key, tensor in result.items() if tensor.raw_tensor is not None}
        tag, done = values.get("seq_tag", tag), values.get("complete_frac", done)

        def make_error(found: str) -> DataError:
            return DataError(
                f'dataset "{self.name}", sequence "{tag}": has {found}. Describe the result in map_outputs.'
            )

        # Copies, since the function may reuse its arrays while these are held.
        seq = {key: array.copy() for key, array in validate_seq(values, self.outputs, make_error).items()}
        return MappedSeq(None if tag is None else str(tag), None if done is None else float(done), seq)


def _rng_state(rng: np.random.RandomState) -> bytes:
    """Return the generator's key, which changes as soon as the first number is sampled."""
    return rng.get_state(legacy=False)["state"]["key"].tobytes()


def run_in_workers(shards: list[MappingShard], workers: list[Worker], seqs_per_call: int) -> Iterator[MappedSeq]:
    """Map each shard in its own worker, and yield their results round-robin until all are exhausted."""
    for shard, worker in zip(shards, workers, strict=True):
        for call in range(_CALLS_AHEAD):
            worker.submit(_map_next, None if call else shard, seqs_per_call)
    waiting = collections.deque(_results(worker, seqs_per_call) for worker in workers)
    while waiting:
        results = waiting.popleft()
        if mapped := next(results, None):
            waiting.append(results)
            yield mapped


def _results(worker: Worker, count: int) -> Iterator[MappedSeq]:
    """Yield a worker's results, and request `count` more each time that some arrive."""
    while results := worker.result():
        worker.submit(_map_next, None, count)
        yield from results


def _map_next(state: dict[str, Any], new_shard: MappingShard | None, count: int) -> list[MappedSeq]:
    """In a worker, map the next `count` sequences, starting `new_shard` first if it is given."""
    if new_shard:
        state["results"] = iter(new_shard)
    return list(itertools.islice(state["results"], count))
