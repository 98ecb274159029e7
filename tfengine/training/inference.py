"""What forward and search share: the ranks take turns at the batches, and rank 0 gets the results in order."""

import contextlib
import logging
import zlib
from collections.abc import Callable, Generator, Mapping
from pathlib import Path
from typing import Any

from tfengine.checkpoints.names import Start
from tfengine.config.fingerprint import fingerprint
from tfengine.data import FeedDictDataProvider
from tfengine.training.job import Job
from tfengine.training.journal import Entry, Journal, journal_of
from tfengine.training.model import Batch
from tfengine.training.passes import Pass

log = logging.getLogger(__name__)


def open_journal(
    job: Job, start: Start, output: str | None, key: str
) -> contextlib.AbstractContextManager[Journal | None]:
    """Rank 0's, if there is an output file."""
    if not output or job.context.rank:
        return contextlib.nullcontext()
    settings = job.settings
    index = zlib.crc32(Path(f"{start.prefix}.index").read_bytes()) if start.prefix else None  # it holds checksums
    values = {**vars(settings.network), **vars(settings.data), **vars(settings.output)}
    values |= {"checkpoint": f"{start.prefix} #{index}", "preload_from_files": settings.checkpoints.preload_from_files}
    values |= {"random_seed": settings.run.random_seed, "task": settings.run.task, "forward_override_hdf_output": None}
    return journal_of(output, key, fingerprint(values, with_times=True))


def results_in_order(
    job: Job,
    run: Pass,
    provider: FeedDictDataProvider,
    journal: Journal | None,
    compute: Callable[[Batch], Entry],
) -> Generator[Entry, None, None]:
    """The entry of each batch: first those that an earlier run has left in the journal. Do not enter `run` before."""
    context, position = job.context, None
    with context.rank_0_excused():
        for entry in journal.entries() if journal else ():
            position = entry.facts["position"]
            yield entry
    if position := context.gather(position)[0]:
        log.info(f"{run.title} goes on after batch {position['batch']}")
        provider.load_state_dict(position)
        run.result.is_resumed = True
    with context.working(), run:
        while entries := sorted(filter(None, context.gather(_next_entry(run, compute))), key=_batch_number):
            with context.rank_0_excused():  # a callback may take its time. Reading and computing may not
                for entry in entries:
                    yield entry
                    if journal:
                        journal.add(entry)


def _next_entry(run: Pass, compute: Callable[[Batch], Entry]) -> Entry | None:
    if not run.has_more():
        return None
    entry = compute(run.take())
    entry.facts["position"] = run.position()
    return entry


def _batch_number(entry: Entry) -> int:
    position: Mapping[str, Any] = entry.facts["position"]
    return int(position["batch"])
