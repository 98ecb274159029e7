"""The task "search": find the best label sequences, by a loop's beam search or by decoding CTC."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfengine.config.keys.settings import OutputSettings
from tfengine.data import Dataset
from tfengine.data.corpora.corpus import input_text
from tfengine.data.corpora.detokenizer import vocabulary_of
from tfengine.data.corpora.vocabularies import Vocabulary
from tfengine.errors import ConfigError
from tfengine.inference.batching import with_batch_size
from tfengine.inference.ctc.decoder import CtcDecoder
from tfengine.inference.decoding import emit_hypotheses, emit_log_probs, search_detokenizer, target_key
from tfengine.inference.hypotheses import SearchResult, count_errors, write_hypotheses
from tfengine.inference.language_models import prepare_search
from tfengine.inference.ordered_results import DistinctTags, open_journal, results_in_order
from tfengine.network.protocol.search import EMPTY_SCORE
from tfengine.runtime.changed_layers import check_changed_layers
from tfengine.runtime.feeding import make_provider
from tfengine.runtime.job import Job
from tfengine.runtime.model import BatchArrays, Model
from tfengine.runtime.network_setup import make_plan
from tfengine.runtime.outputs.append_only_file import Entry
from tfengine.runtime.passes import Pass

log = logging.getLogger(__name__)


def search(job: Job) -> dict[str, Any]:
    """Run the task "search". The ranks take turns at the batches, and rank 0 writes all hypotheses."""
    context, options = job.context, job.settings.output
    context.from_rank_0(lambda: _check_output_file(options))
    with context.rank_0_without_timeout():
        dataset = job.datasets.for_search()
    job, start = job.at_checkpoint()
    plan = make_plan(job, dataset, [options.search_output_layer], search=True)
    if job.settings.checkpoints.pretrained_model:  # RETURNN's configs may rely on its default, as for a kept state
        job = with_batch_size(job, plan)
    settings, path = job.settings, plan.output_paths[options.search_output_layer]
    target = target_key(plan, path)
    has_references = options.search_do_eval and target in plan.extern_data and target in dataset.get_data_keys()
    if has_references and target in dataset.absent_keys():
        log.info(f'dataset "{dataset.name}" has nothing for the key "{target}", so errors are not counted')
        has_references = False
    may_lack_reference = target in dataset.incomplete_keys()  # a missing one must not count as an empty one
    order, batching = sort_longest_first(dataset, start.network_epoch), {"recurrent_net": True}
    also_read = [target] if has_references else []
    detokenizer = search_detokenizer(plan, target, _vocabulary(job, dataset, target))
    plan, lm_weights, decoder = prepare_search(job, plan, path, detokenizer.vocabulary)
    decoder = decoder if decoder and decoder.replaces_graph else None
    provider = make_provider(dataset, None, plan, settings.data, batching, context.own_batches, also_read)
    spell = detokenizer.text if options.search_format == "jsonl" else detokenizer.pieces
    with Model(plan, settings.run, context) as model:
        model.start_from(settings, start, lm_weights)
        check_changed_layers(job, model.plan, start)
        emitted = model.emit(training=False)
        with model.graph.as_default():
            decoded = emit_log_probs(plan, emitted, path) if decoder else emit_hypotheses(plan, emitted, path, options)
            fetches = {**decoded, **model.side_effects(emitted)}
        data_pass = Pass("search", provider, emitted, model)

        def compute(batch: BatchArrays) -> Entry:
            values = model.run(fetches, batch, data_pass.step_of_batch())
            data_pass.record(batch, values)
            found, errors = [], Counter[str]()
            for row, (labels, scores) in enumerate(_hypotheses_by_sequence(values, len(batch["seq_tag"]), decoder)):
                index = batch["seq_idx"][row] if order is None else order[batch["seq_idx"][row]]
                found.append([int(index), batch["seq_tag"][row], list(map(spell, labels)), scores])
                reference = _reference_labels(batch, target, row) if has_references else None
                if reference is not None and (reference or not may_lack_reference):
                    errors.update(count_errors(labels[0], reference, detokenizer))
            return Entry({"found": found, "errors": errors}, [])

        file, results, errors = options.search_output_file, list[SearchResult](), Counter[str]()
        tags = DistinctTags(dataset.name, file) if file and options.search_format != "txt" else None
        with open_journal(job, model, start, file, "search_output_file", lm_weights) as journal:
            for entry in results_in_order(job, data_pass, provider, journal, compute):
                errors.update(entry.facts["errors"])
                if context.rank != 0:
                    continue
                for index, tag, texts, scores in entry.facts["found"]:
                    results.append(SearchResult(index, tag, texts, scores, input_text(dataset, index)))
                    if tags:
                        tags.add(tag)
                    log.debug(f'"{tag}": {texts[0]}')
            rates = _error_rates(errors)
            in_words = ", ".join(f"{name.replace('_', ' ')} {rate:.2%}" for name, rate in rates.items())
            summary = data_pass.result.summary(dataset.name)
            log.info(f"search: {in_words} | {summary}" if rates else f"search: {summary}")
            if file:
                context.from_rank_0(lambda: write_hypotheses(file, options.search_format, results))
                log.info(f"wrote {file}")
    return {"checkpoint": start.prefix, "epoch": start.epoch, "file": file, **rates, **data_pass.result.figures()}


def _check_output_file(options: OutputSettings) -> None:
    if options.search_output_file and Path(options.search_output_file).exists():
        raise ConfigError(f"{options.search_output_file}: exists. Remove it, or choose another ++search_output_file.")


def _vocabulary(job: Job, dataset: Dataset, target: str) -> Vocabulary | None:
    """Return the vocabulary of the references, which `tfengine score` uses too, or else that of the model."""
    if target in dataset.get_data_keys():
        return vocabulary_of(dataset, target)
    return job.datasets.model_vocabulary(target)


def sort_longest_first(dataset: Dataset, epoch: int) -> list[int] | None:
    """Sort the dataset by decreasing length, and return the corpus indices in that order, or None if it cannot be.

    A batch runs until its last hypothesis ends, so sequences of similar length should share a batch.
    """
    dataset.init_seq_order(epoch)
    if not (dataset.knows_num_seqs and dataset.takes_given_order):
        return None
    order = np.sort(dataset.get_current_seq_order())
    dataset.init_seq_order(epoch, seq_order=order.tolist())
    lengths = dataset.get_lengths(np.arange(len(order)))
    order = order[np.argsort(-lengths.get("data", next(iter(lengths.values()))), kind="stable")]
    dataset.init_seq_order(epoch, seq_order=order.tolist())
    return order.tolist()


def _hypotheses_by_sequence(
    values: Mapping[str, Any], count: int, decoder: CtcDecoder | None
) -> Iterator[tuple[list[list[int]], list[float] | None]]:
    """Yield the hypotheses of each of a batch's `count` sequences, the best first, and their scores if any."""
    if decoder:
        for log_probs, length in zip(values["log_probs"], values["lengths"], strict=True):
            yield [decoder.decode(log_probs[:length])[0].labels], None
        return
    rows = [labels[:length] for labels, length in zip(values["labels"].tolist(), values["lengths"], strict=True)]
    for row in range(count):
        if "scores" not in values:
            yield [rows[row]], None
            continue
        # A beam that is wider than all there is to find has empty places, which come last.
        scores = values["scores"][:, row]
        filled = max(int((scores > EMPTY_SCORE / 2).sum()), 1)
        yield rows[row::count][:filled], scores[:filled].tolist()


def _reference_labels(batch: BatchArrays, target: str, row: int) -> list[int] | None:
    """Return one sequence's reference without padding, or None if the target is not a label or a sequence of them."""
    values, lengths = batch[target], batch.get(f"{target}_seq_lens")
    if lengths is None:
        return values[row : row + 1].tolist() if values.ndim == 1 else None
    return values[row, : lengths[row]].tolist() if values.ndim == 2 else None


def _error_rates(errors: Counter[str]) -> dict[str, float]:
    if not errors["sequences"]:
        return {}
    tokens, sequences = errors["edits"] / max(errors["tokens"], 1), errors["wrong"] / errors["sequences"]
    return {"token_error": tokens, "sequence_error": sequences}
