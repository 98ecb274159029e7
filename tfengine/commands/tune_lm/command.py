"""Decode the dev data with several weights, and report the best. A CTC model's network runs only once."""

import logging
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import IO, Any

import numpy as np

from tfengine.commands.tune_lm.grid_search import Cost, Weights, descend
from tfengine.config.keys.settings import LM_KEYS
from tfengine.data.ragged import Array
from tfengine.errors import ConfigError, UserError, suggest
from tfengine.inference.batching import with_batch_size
from tfengine.inference.ctc.decoder import CtcDecoder
from tfengine.inference.ctc.spelling import Spelling
from tfengine.inference.language_models import with_output_keys
from tfengine.inference.measuring import Load, Measurer
from tfengine.inference.shallow_fusion.fusing import DEFAULT_WEIGHT
from tfengine.measures.results import Measures
from tfengine.measures.text import Pair, compare_texts
from tfengine.runtime.changed_layers import check_changed_layers
from tfengine.runtime.datasets.input_specs import is_corpus_path
from tfengine.runtime.job import Job
from tfengine.runtime.network_setup import make_plan

log = logging.getLogger(__name__)
_NEURAL_GRID = {"search_lm_weight": (0.0, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.7, 1.0)}
_NGRAM_GRID = {
    "search_lm_weight": (0.0, 0.1, 0.2, 0.3, 0.5, 0.7, 1.0, 1.3, 1.6, 2.0, 2.5, 3.0),
    "word_bonus": (-3.0, -2.0, -1.0, 0.0, 1.0, 2.0, 3.0, 4.0, 6.0),
}
_BOOST_GRID = {"boost_weight": (0.0, 1.0, 2.0, 3.0, 5.0, 7.0, 10.0, 14.0, 20.0)}


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """The `measure` without the language model and the boosted words, and with them at the best `weights`."""

    measure: str
    sentences: int
    without: float
    best: float
    weights: Weights
    keys: dict[str, Any]
    """All keys for the config, the weights included."""
    trials: list[dict[str, float]]
    are_references_respelled: bool
    """Whether the references have lost punctuation or accents that the model cannot write."""


class _Trials:
    """Measures the texts of each trial against the references, and keeps the results."""

    def __init__(self, measurer: Measurer, measure: str, spelling: Spelling | None) -> None:
        self._measurer, self._measure, self._spelling = measurer, measure, spelling
        self._tags, written = measurer.references
        self.references = self._normalized(written)
        self.are_respelled = self.references != measurer.normalize(written)
        self.rows: list[dict[str, float]] = []

    def _normalized(self, texts: list[str]) -> list[str]:
        texts, spelling = self._measurer.normalize(texts), self._spelling
        return [" ".join(spelling.words_of(text)) for text in texts] if spelling else texts

    def scores(self, results: Sequence[Sequence[int]]) -> dict[str, Any]:
        texts = self._normalized([self._measurer.detokenizer.text(ids) for ids in results])
        pairs = [Pair(*row) for row in zip(self._tags, self.references, texts, strict=True)]
        scores = Measures.of_text(compare_texts([pairs], 0)).as_json()
        if scores[self._measure] is None:
            raise UserError(f"the references are too short for {self._measure}. Choose another --measure.")
        return scores

    def cost(self, weights: Weights, results: Sequence[Sequence[int]]) -> Cost:
        """Return what is to be lowered. The character error decides a tie."""
        scores = self.scores(results)
        value = scores[self._measure]
        self.rows.append({**weights, self._measure: value})
        log.info(", ".join(f"{name} {number:.4g}" for name, number in self.rows[-1].items()))
        return (-value if self._measure in ("bleu", "chrf") else value), scores["cer"]


def tune_lm(job: Job, data: str, measure: str) -> Tuning:
    """Tune the weights for `measure`, such as "wer", on `data`, the name of a dataset or the path of a manifest."""
    options = job.settings.output
    if not (options.search_lm or options.boosted_words):
        raise ConfigError('key "search_lm": is not set, so there is nothing to tune. Add ++search_lm FILE.')
    names = job.settings.data.dataset_names()
    if data not in names and not os.path.exists(data) and not is_corpus_path(data):
        hint = suggest(data, names) if names else "Name a manifest with --data FILE."
        raise ConfigError(f'has no dataset "{data}", and there is no such file. {hint}')
    dataset = job.datasets.for_measuring(data)
    job, start = job.at_checkpoint()
    plan = make_plan(job, dataset)
    check_changed_layers(job, plan, start)
    job = with_batch_size(job, plan)

    def measurer_with(**keys: Any) -> Measurer:
        return Measurer(with_output_keys(job, **keys), plan, dataset, "search_lm")

    load: Load = lambda model, given: model.start_from(job.settings, start, given)  # noqa: E731
    plain, configured = measurer_with(**dict.fromkeys(LM_KEYS)), measurer_with()
    if plain.task != "text":
        raise ConfigError(f'key "search_lm": needs a model that writes text, and this one gives {plain.task}.')
    vocabulary = plain.detokenizer.vocabulary
    trials = _Trials(plain, measure, Spelling(vocabulary) if plain.ctc_decoder and vocabulary else None)
    if plain.ctc_decoder and configured.ctc_decoder:
        with tempfile.TemporaryFile() as file:
            log_probs = _stored_log_probs(plain, load, file)
            without = [plain.ctc_decoder.decode(one)[0].labels for one in log_probs]
            weights = _tune_ctc(configured.ctc_decoder, log_probs, trials)
    else:
        del configured  # it has shown that the language model fits, and holds its weights
        without = plain.predict("without the language model", load, None)

        def cost_of(weights: Weights) -> Cost:
            is_off = not weights["search_lm_weight"]
            return trials.cost(weights, without if is_off else measurer_with(**weights).predict("search", load, None))

        weights = descend(_NEURAL_GRID, {"search_lm_weight": options.search_lm_weight or DEFAULT_WEIGHT}, cost_of)
    return Tuning(
        measure=measure,
        sentences=len(without),
        without=trials.scores(without)[measure],
        best=next(row[measure] for row in trials.rows if weights.items() <= row.items()),
        weights=weights,
        keys={key: value for key in LM_KEYS if (value := weights.get(key, getattr(options, key))) is not None},
        trials=trials.rows,
        are_references_respelled=trials.are_respelled,
    )


def _stored_log_probs(measurer: Measurer, load: Load, file: IO[bytes]) -> list[Array]:
    """Return each sequence's log probabilities [T, classes], mapped from `file`. With subwords they are gigabytes."""

    def store(log_probs: Array) -> tuple[int, tuple[int, ...]]:
        offset = file.tell()
        file.write(log_probs.astype(np.float32).tobytes())
        return offset, log_probs.shape

    places = measurer.predict("computing the model's scores", load, None, store)
    file.flush()
    content = np.memmap(file, np.uint8, "r") if file.tell() else b""
    return [np.ndarray(shape, np.float32, content, offset) for offset, shape in places]


def _tune_ctc(decoder: CtcDecoder, log_probs: Sequence[Array], trials: _Trials) -> Weights:
    words = decoder.words
    assert words
    grids: dict[str, Sequence[float]] = {**_NGRAM_GRID} if words.model else {}
    if words.boosted and any(words.boosted.occur_in(text.split()) for text in trials.references):
        grids |= _BOOST_GRID
    elif not grids:
        raise ConfigError('key "boosted_words": none occurs in the references, so there is nothing to tune on.')
    elif words.boosted:
        log.warning('no boosted word occurs in the references, so "boost_weight" is not tuned')

    def cost_of(weights: Weights) -> Cost:
        changes: dict[str, Any] = {**weights}
        trial = replace(decoder, words=replace(words, **changes))
        return trials.cost(weights, [trial.decode(one)[0].labels for one in log_probs])

    return descend(grids, {key: getattr(words, key) for key in grids}, cost_of)
