"""Run a forward pass or a search on all ranks, and give rank 0 the results of the batches in order."""

import contextlib
import hashlib
import logging
import zlib
from collections.abc import Callable, Generator

import numpy as np

from tfengine.checkpoints.names import Start
from tfengine.checkpoints.weights.formats import open_weights
from tfengine.config.digests import Digest, is_users_class
from tfengine.config.fingerprint import fingerprint
from tfengine.data import FeedDictDataProvider
from tfengine.data.base.epoch_order import repeated_tag_error
from tfengine.inference.journal import BatchJournal, open_journal_file
from tfengine.runtime.job import Job
from tfengine.runtime.model import BatchArrays, Model
from tfengine.runtime.outputs.append_only_file import Entry
from tfengine.runtime.passes import Pass
from tfengine.tensor.tensor import Arrays

log = logging.getLogger(__name__)


def open_journal(
    job: Job, model: Model, start: Start, output: str | None, key: str, other_weights: Arrays | None = None
) -> contextlib.AbstractContextManager[BatchJournal | None]:
    """Return a context that yields the journal of `output` on rank 0. It yields None elsewhere, and without a file.

    `other_weights` are the variables that do not come from the config's own model.
    """
    if not output or job.context.rank:
        return contextlib.nullcontext()
    settings, namespace = job.settings, job.stages.namespace
    values = {**vars(settings.network), **vars(settings.output), "forward_override_hdf_output": None}
    # The batches' content is compared one by one. The datasets' options also say how labels are spelled.
    values |= {name: getattr(settings.data, name) for name in ("train", "dev", "eval", "eval_datasets")}
    values |= {name: getattr(settings.run, name) for name in ("random_seed", "task", "mixed_precision")}
    if settings.run.quantize:
        values["quantize"] = settings.run.quantize
    values |= {"checkpoint": start.prefix and open_weights(start.prefix).main_file, "epoch": start.network_epoch}
    values["preload_from_files"] = settings.checkpoints.preload_from_files
    if pretrained := settings.checkpoints.pretrained_model:
        values["pretrained_model"] = pretrained.identity
    if other_weights:
        values["other weights"] = str(Digest(other_weights, {}))
    values["classes"] = {name: x for name, x in namespace.items() if isinstance(x, type) and is_users_class(x)}
    return open_journal_file(
        output, key, fingerprint(values, namespace) | {"graph": f"its ops ~{_graph_checksum(model)}"}
    )


def _graph_checksum(model: Model) -> str:
    """Return a checksum of the graph's op types and constants, which notices changes that the config's text hides."""
    total = 0
    for op in model.graph.get_operations():
        constant = op.get_attr("value").SerializeToString() if op.type == "Const" else b""
        total += zlib.crc32(op.type.encode() + constant)
    return f"{total % 2**32:08x}"


def results_in_order(
    job: Job,
    data_pass: Pass,
    provider: FeedDictDataProvider,
    journal: BatchJournal | None,
    compute: Callable[[BatchArrays], Entry],
) -> Generator[Entry, None, None]:
    """Enter `data_pass`, and yield the result of each batch in order. Only rank 0 is sure to get all of them.

    Every batch is read, and is computed unless the journal has a result for exactly that content.
    """
    context = job.context
    if (
        data_pass.emitted.batch_states or data_pass.emitted.dumps
    ):  # kept states and "hdf_dump" layers need every batch run
        journal = None
    has_journal, finished = context.gather((journal is not None, set(journal.offsets) if journal else set()))[0]
    if finished:
        log.info(f"{data_pass.title} resumes after batch {len(finished)}")

    def next_entry() -> Entry | None:
        if not data_pass.has_more():
            return None
        batch = data_pass.take()
        number = provider.num_batches_taken
        key = f"{number} {_checksum(batch)}" if has_journal else None
        if key in finished:
            data_pass.skip_batch()
            return Entry({"number": number, "key": key}, [])
        entry = compute(batch)
        entry.facts.update(number=number, key=key)
        return entry

    with context.with_timeout(), data_pass:
        while entries := [entry for entry in context.gather(next_entry()) if entry]:
            with context.rank_0_without_timeout():  # a callback may take its time. Reading and computing may not
                for entry in sorted(entries, key=lambda entry: entry.facts["number"]):
                    if entry.facts["key"] not in finished:
                        if journal:
                            journal.add(entry)
                        yield entry
                    elif journal:
                        yield journal.read(entry.facts["key"])


class DistinctTags:
    """Refuses a sequence tag that occurs twice, for an output file that is read by tag."""

    def __init__(self, dataset: str, output: str) -> None:
        self._dataset, self._output, self._seen = dataset, output, set[str]()

    def add(self, tag: str) -> None:
        if tag in self._seen:
            raise repeated_tag_error(self._dataset, tag, f"{self._output} could not tell them apart")
        self._seen.add(tag)


def _checksum(batch: BatchArrays) -> str:
    """Return a hash of a batch's keys, shapes, types and values."""
    digest = hashlib.sha1(usedforsecurity=False)
    for name in sorted(batch):
        array = np.asarray(batch[name])
        digest.update(f"{name} {array.shape} {array.dtype}".encode())
        digest.update(repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes())
    return digest.hexdigest()
