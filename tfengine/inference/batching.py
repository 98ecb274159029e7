"""Run a stream of sequences through a model in batches of similar lengths, and return the results in their order."""

import functools
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from tfengine.data.ragged import Seq
from tfengine.errors import DataError, NetworkError, UserError
from tfengine.inference.inference_model import InferenceModel, Outputs
from tfengine.inference.named_inputs import NamedInput
from tfengine.network.plan.planning import NetworkPlan
from tfengine.runtime.job import Job

T = TypeVar("T")
Run = Callable[[Sequence[Seq], Sequence[str]], Outputs]
_MOST_SEQS = 64
_POOL_SEQS, _POOL_BYTES = 1024, 16 << 20
# Without a `batch_size`, a batch has at most this many samples, frames of features, or tokens.
_SAMPLES, _FRAMES, _TOKENS = 500_000, 24_000, 1000


class Work(NamedTuple, Generic[T]):
    """One sequence of the input with the `number` and `name`. `finish` turns its row of the outputs into a result."""

    number: int
    name: str
    seq: Seq
    finish: Callable[[Outputs], T]


class Done(NamedTuple, Generic[T]):
    """The result of a `Work`, or of a part of an input that needs none."""

    number: int
    result: T | UserError

    def unwrap(self) -> T:
        """Return the result, or raise it if it is an error."""
        if isinstance(self.result, UserError):
            raise self.result
        return self.result


class Part(NamedTuple, Generic[T]):
    """A part of an input, such as a window of a recording. Without a `seq`, `finish` gets no row of outputs."""

    seq: Seq | None
    finish: Callable[[Any], T]
    done: float = 1.0
    """The share of the input up to the part's end."""


def run_in_parts(
    trained: InferenceModel,
    items: Iterable[NamedInput],
    parts_of: Callable[[NamedInput], Iterable[Part[T]]],
    advance: Callable[[float], None],
    run: Run | None = None,
) -> Iterator[Iterator[Done[T]]]:
    """Yield the results of each input's parts. An error in reading the input ends them.

    `advance` gets each finished share of an input.
    """

    def finish(row: Outputs | None, part: Part[T], share: float) -> T:
        advance(share)
        return part.finish(row)

    def work_of(number: int, item: NamedInput) -> Iterator[Work[T] | Done[T]]:
        done = 0.0
        try:
            for part in parts_of(item):
                result_of, done = functools.partial(finish, part=part, share=part.done - done), part.done
                seq = part.seq
                yield Done(number, result_of(None)) if seq is None else Work(number, item.name, seq, result_of)
        except DataError as error:
            advance(1 - done)
            yield Done(number, item.with_name(error))

    stream = (entry for number, item in enumerate(items) for entry in work_of(number, item))
    return (group for _, group in itertools.groupby(run_in_order(trained, stream, run), lambda done: done.number))


def run_in_order(
    trained: InferenceModel, stream: Iterable[Work[T] | Done[T]], run: Run | None = None
) -> Iterator[Done[T]]:
    """Yield the result of each entry of `stream`. Only a bounded pool of them is read ahead, and sorted by length.

    `run` computes other outputs than those of the model's head.
    """
    run = run or trained.run
    pool, size = list[Work[T] | Done[T]](), 0
    for entry in stream:
        pool.append(entry)
        size += sum(values.nbytes for values in entry.seq.values()) if isinstance(entry, Work) else 0
        if len(pool) >= _POOL_SEQS or size >= _POOL_BYTES:
            yield from _run_pool(trained, pool, run)
            pool, size = [], 0
    yield from _run_pool(trained, pool, run)


def _run_pool(trained: InferenceModel, pool: Sequence[Work[T] | Done[T]], run: Run) -> Iterator[Done[T]]:
    done = {place: entry for place, entry in enumerate(pool) if isinstance(entry, Done)}
    waiting = [(place, entry) for place, entry in enumerate(pool) if isinstance(entry, Work)]
    untimed = {key for key, tensor in trained.head.plan.extern_data.items() if not tensor.dynamic_dims}
    waiting.sort(key=lambda pair: _length(pair[1].seq, untimed))
    most_frames = _batch_frames(trained)
    while waiting:
        count = max(min(most_frames // _length(waiting[-1][1].seq, untimed), _MOST_SEQS), 1)
        places, batch = zip(*waiting[-count:], strict=True)
        del waiting[-count:]
        done.update(zip(places, _run_batch(run, batch), strict=True))
    yield from (done[place] for place in range(len(pool)))


def _run_batch(run: Run, batch: Sequence[Work[T]]) -> list[Done[T]]:
    """Return the results of a batch. If it fails, it is halved until the sequences at fault are found."""
    try:
        outputs = run([work.seq for work in batch], [work.name for work in batch])
    except NetworkError as error:
        if len(batch) == 1:
            return [Done(batch[0].number, error)]
        middle = len(batch) // 2
        return _run_batch(run, batch[:middle]) + _run_batch(run, batch[middle:])
    done = list[Done[T]]()
    for row, work in enumerate(batch):
        try:
            done.append(Done(work.number, work.finish({name: values[row] for name, values in outputs.items()})))
        except DataError as error:
            done.append(Done(work.number, DataError(f"{work.name}: {error}")))
    return done


def _length(seq: Seq, untimed: Collection[str]) -> int:
    """Return the frames of the longest key. Those in `untimed` count as one."""
    return max([1, *(len(np.atleast_1d(values)) for key, values in seq.items() if key not in untimed)])


def _batch_frames(trained: InferenceModel) -> int:
    """Return the most padded frames in a batch. It is 0 if a result may depend on the rest of its batch."""
    plan = trained.head.plan
    if not plan.settings.batch_invariant:
        return 0
    limit = with_batch_size(trained.job, plan).settings.data.batch_size
    return min(limit.values()) if isinstance(limit, Mapping) else limit


def with_batch_size(job: Job, plan: NetworkPlan) -> Job:
    """Return the job with a `batch_size` that suits the plan's inputs, unless it has one or reads its padding."""
    if job.stages.sets_key("batch_size") or not plan.settings.batch_invariant:
        return job
    inputs = [plan.extern_data[key] for key in plan.data_keys]
    frames = max([_TOKENS, *(_SAMPLES if x.dim == 1 else _FRAMES for x in inputs if not x.sparse and x.dynamic_dims)])
    return replace(job, settings=replace(job.settings, data=replace(job.settings.data, batch_size=frames)))
