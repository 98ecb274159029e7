"""Decode the log probabilities of a CTC model on the host."""

import math
from dataclasses import dataclass

import numpy as np

from tfengine.config.keys.settings import OutputSettings
from tfengine.data.corpora.corpus import prefix_errors
from tfengine.data.corpora.vocabularies import Vocabulary
from tfengine.data.ragged import Array
from tfengine.errors import ConfigError
from tfengine.inference.ctc.boosting import BoostedWords
from tfengine.inference.ctc.prefix_search import Hypothesis as Hypothesis
from tfengine.inference.ctc.prefix_search import Pruning, prefix_search
from tfengine.inference.ctc.spelling import Spelling
from tfengine.inference.ctc.word_model import WordModel
from tfengine.inference.ctc.word_scorer import WordScorer, WordScores
from tfengine.network.protocol.loss import HasBlank

DEFAULT_LM_WEIGHT, DEFAULT_WORD_BONUS, DEFAULT_BOOST_WEIGHT = 0.7, 1.0, 10.0
_MIN_BEAM_FOR_LISTS = 16
_BEAM_IN_PLACE_OF_GREEDY = 100


@dataclass(frozen=True)
class CtcDecoder:
    """Finds the best label sequences. It keeps nothing between calls, so several threads may share it."""

    beam_size: int
    merges_repeats: bool = True
    words: WordScores | None = None
    space: int | None = None
    """The label between words, if there is one. Hypotheses do not differ in their number of spaces."""

    @property
    def replaces_graph(self) -> bool:
        """Whether a language model or boosted words are set, so that the graph's own "labels" are not the result."""
        return self.words is not None

    def decode(self, log_probs: Array, count: int = 1) -> list[Hypothesis]:
        """Return at most `count` distinct hypotheses, the best first, for `log_probs` [T, classes] with the blank last.

        Greedy decoding scores only the best alignment.
        """
        if self.beam_size == count == 1 and not self.words:
            return [self._greedy(log_probs)]
        found = self._search(log_probs, self.beam_size, count, self.words.pruning if self.words else Pruning())
        if count > 1:  # a list has to hold unlikely hypotheses too, but these may crowd the best one out of its beam
            beam_size = max(self.beam_size, 2 * count, _MIN_BEAM_FOR_LISTS)
            found += self._search(log_probs, beam_size, count, Pruning(prefixes=math.inf))
        distinct = {tuple(one.labels): one for one in sorted(found, key=lambda one: one.score)}
        return sorted(distinct.values(), key=lambda one: -one.score)[:count]

    def _search(self, log_probs: Array, beam_size: int, count: int, pruning: Pruning) -> list[Hypothesis]:
        scorer = WordScorer(self.words) if self.words else None
        space = self.space if self.words or count > 1 else None  # otherwise the result is that of the graph's search
        return prefix_search(
            log_probs, beam_size, count, pruning, scorer, merges_repeats=self.merges_repeats, space=space
        )

    def _greedy(self, log_probs: Array) -> Hypothesis:
        path = log_probs.argmax(-1)
        is_label = path != log_probs.shape[1] - 1
        if self.merges_repeats:
            is_label[1:] &= path[1:] != path[:-1]
        return Hypothesis(path[is_label].tolist(), float(log_probs.max(-1).sum(dtype=np.float64)))


def make_ctc_decoder(loss: HasBlank, options: OutputSettings, vocabulary: Vocabulary | None) -> CtcDecoder:
    """Return the decoder that the config's keys ask for. `vocabulary` is that of the loss's target."""
    beam_size = options.ctc_beam_size or loss.default_beam_size()
    space = vocabulary.ids.get(" ") if vocabulary else None
    if not (options.search_lm or options.boosted_words):
        return CtcDecoder(beam_size, loss.merges_repeats(), space=space)
    key = "search_lm" if options.search_lm else "boosted_words"
    if options.ctc_beam_size == 1:
        raise ConfigError(f'key "ctc_beam_size": 1 is greedy, so "{key}" would have no choice. Raise or remove it.')
    if not vocabulary:
        raise ConfigError(f'key "{key}": the labels have no names, so there are no words. Give the data a vocabulary.')
    beam_size = beam_size if beam_size > 1 else _BEAM_IN_PLACE_OF_GREEDY
    return CtcDecoder(beam_size, loss.merges_repeats(), _word_scores(options, Spelling(vocabulary)), space)


def _word_scores(options: OutputSettings, spelling: Spelling) -> WordScores:
    model = boosted = None
    if options.boosted_words:
        with prefix_errors('key "boosted_words"'):
            boosted = BoostedWords(options.boosted_words, spelling)
    if options.search_lm:
        if options.search_lm.endswith((".py", ".config")):
            raise ConfigError('key "search_lm": CTC takes an n-gram model, not a config. See tfengine ngram.')
        with prefix_errors('key "search_lm"'):
            model = WordModel(options.search_lm, spelling)

    def weight(part: object, given: float | None, default: float) -> float:
        if part is None:
            return 0.0
        return default if given is None else given

    return WordScores(
        pieces=spelling.pieces,
        model=model,
        boosted=boosted,
        search_lm_weight=weight(model, options.search_lm_weight, DEFAULT_LM_WEIGHT),
        word_bonus=weight(model, options.word_bonus, DEFAULT_WORD_BONUS),
        boost_weight=weight(boosted, options.boost_weight, DEFAULT_BOOST_WEIGHT),
    )
