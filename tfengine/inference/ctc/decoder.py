"""Decode the log probabilities of a CTC model on the host."""

import numpy as np

from tfengine.data.ragged import Array
from tfengine.inference.ctc.prefix_search import Hypothesis as Hypothesis
from tfengine.inference.ctc.prefix_search import prefix_search
from tfengine.inference.heads import Head
from tfengine.network.protocol.loss import HasBlank

_MIN_BEAM_FOR_LISTS = 16


class CtcDecoder:
    """Finds the best label sequences. It keeps nothing between calls, so several threads may share it."""

    def __init__(self, beam_size: int, *, merges_repeats: bool = True) -> None:
        self.beam_size, self.merges_repeats = beam_size, merges_repeats

    @property
    def replaces_graph(self) -> bool:
        """Whether a language model or boosted words are set, so that the graph's own "labels" are not the result."""
        return False

    def decode(self, log_probs: Array, count: int = 1) -> list[Hypothesis]:
        """Return at most `count` distinct hypotheses, the best first, for `log_probs` [T, classes] with the blank last.

        Greedy decoding scores only the best alignment.
        """
        if self.beam_size == count == 1:
            return [self._greedy(log_probs)]
        beam_size = self.beam_size if count == 1 else max(self.beam_size, 2 * count, _MIN_BEAM_FOR_LISTS)
        return prefix_search(log_probs, beam_size, count, merges_repeats=self.merges_repeats)

    def _greedy(self, log_probs: Array) -> Hypothesis:
        path = log_probs.argmax(-1)
        is_label = path != log_probs.shape[1] - 1
        if self.merges_repeats:
            is_label[1:] &= path[1:] != path[:-1]
        return Hypothesis(path[is_label].tolist(), float(log_probs.max(-1).sum(dtype=np.float64)))


def make_ctc_decoder(head: Head) -> CtcDecoder:
    """Return the decoder that the config asks for, for a head of the kind "ctc"."""
    loss = head.plan.nodes[head.path].loss
    assert isinstance(loss, HasBlank)
    return CtcDecoder(head.options.ctc_beam_size or loss.default_beam_size(), merges_repeats=loss.merges_repeats())
