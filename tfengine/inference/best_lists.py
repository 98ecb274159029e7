"""The best labels and the n-best list of one sequence, for a CTC model or a search."""

from typing import Any

import numpy as np

from tfengine.data.ragged import Array
from tfengine.errors import OptionError
from tfengine.inference.ctc.alignment import total_log_probability
from tfengine.inference.inference_model import InferenceModel, Outputs
from tfengine.network.protocol.search import EMPTY_SCORE

Hypotheses = list[dict[str, Any]]
"""Each has a "score" and a "text", and the best comes first."""


def hypotheses_of(
    trained: InferenceModel, row: Outputs, nbest: int | None, *, with_scores: bool
) -> tuple[Array, Hypotheses]:
    """Return the best labels of a CTC model or a search, and its hypotheses. A search without a beam has none."""
    if trained.head.kind == "search":
        labels = row["labels"][: row["labels_seq_lens"]]
        scores = row["beam_scores"].tolist() if "beam_scores" in row else []
        if nbest and nbest > max(len(scores), 1):
            raise OptionError("nbest", f"the beam holds {max(len(scores), 1)}. Widen it, as with ++beam_size {nbest}.")
        found = [
            (row["beam_labels"][place, : row["beam_labels_seq_lens"][place]], score)
            for place, score in enumerate(scores[:nbest])
            if score > EMPTY_SCORE / 2
        ]
    else:
        log_probs, decoder, found = row["log_probs"][: row["output_seq_lens"]], trained.ctc_decoder, []
        if decoder.replaces_graph or (nbest or 1) > 1:
            found = [(np.array(one.labels, np.int32), one.score) for one in decoder.decode(log_probs, nbest or 1)]
            labels = found[0][0]
        else:
            labels = row["labels"][: row["labels_seq_lens"]]
            if with_scores:
                score = total_log_probability(log_probs, labels.tolist(), merges_repeats=decoder.merges_repeats)
                found = [(labels, score)]
    return labels, [{"score": score, "text": trained.spell(one)} for one, score in found]
