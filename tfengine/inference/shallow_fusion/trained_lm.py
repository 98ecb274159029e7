"""Read a neural language model from its config, and match its labels with those of a decoder."""

import os
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from tfengine.data.corpora.detokenizer import end_labels_by_key
from tfengine.data.corpora.vocabularies import Vocabulary
from tfengine.data.ragged import Array
from tfengine.errors import ConfigError
from tfengine.inference.ctc.spelling import is_tag
from tfengine.inference.decoding import loop_end_labels
from tfengine.inference.heads import find_head, searching_layers
from tfengine.inference.raw_inputs import InputConverter
from tfengine.network.plan.planning import NetworkPlan
from tfengine.runtime.changed_layers import check_changed_layers
from tfengine.runtime.job import Job
from tfengine.runtime.weights.start_values import start_values
from tfengine.tensor.tensor import Arrays

_REMEDY = "Train the language model with this model's vocabulary: tfengine init lm --data FILE --vocab-from CONFIG."


@dataclass(frozen=True, kw_only=True)
class TrainedLm:
    """The plan of a language model's own search, its layer `chooser`, and the values of its variables."""

    plan: NetworkPlan
    chooser: str
    vocabulary: Vocabulary | None
    weights: Arrays
    checkpoint: str | None
    """The absolute prefix that the weights were read from."""

    @property
    def num_labels(self) -> int:
        return self.plan.outputs[self.chooser].dim or 0


def read_lm(job: Job) -> TrainedLm:
    """Return the language model of a job, with the checkpoint that a prediction would load."""
    job, start = job.at_checkpoint()
    inputs = InputConverter(job)
    head = find_head(job, inputs.extern_data, end_labels_by_key(inputs.vocabularies))
    job.datasets.settle_labels(head.plan, job.context)
    head = find_head(job, inputs.extern_data, {**head.plan.end_labels, **job.datasets.model_end_labels(head.plan)})
    inputs.use_labels(job.datasets.labels.by_key)
    choosers = searching_layers(head.search_plan) if head.search_plan else []
    if not head.search_plan or len(choosers) != 1 or choosers[0].count("/") != 1:
        raise ConfigError('is no language model with a "choice" in its loop. Make one with tfengine init lm.')
    check_changed_layers(job, head.search_plan, start)
    weights, _ = start_values(head.search_plan, job.settings, start, logs_checkpoint=False)
    vocabulary = inputs.vocabularies.get(head.target)
    checkpoint = os.path.abspath(start.prefix) if start.prefix else None
    return TrainedLm(
        plan=head.search_plan, chooser=choosers[0], vocabulary=vocabulary, weights=weights, checkpoint=checkpoint
    )


def match_labels(
    lm: TrainedLm, vocabulary: Vocabulary | None, num_labels: int, ends: Collection[int], forced: Collection[int]
) -> Array:
    """Return the language model's label for each of a decoder's labels, [num_labels]. They are matched by name.

    The decoder's `ends` become the language model's end. So do the marks that it lacks, and such `forced` labels.
    """
    lm_ends = loop_end_labels(lm.plan)
    if not (vocabulary and lm.vocabulary):
        if lm.num_labels != num_labels or (ends and lm_ends and lm_ends.isdisjoint(ends)):
            raise ConfigError(
                f"its {lm.num_labels} labels, which end with {sorted(lm_ends)}, are not the model's {num_labels}, "
                f"which end with {sorted(ends)}. {_REMEDY}"
            )
        return np.arange(num_labels, dtype=np.int32)
    lm_end = min(lm_ends, default=lm.vocabulary.likely_end_label_id)
    if lm_end is None:
        raise ConfigError('has no end label, so it cannot score the end of a text. Give its vocabulary an "eos_label".')
    names, lm_ids = vocabulary.labels, lm.vocabulary.ids
    if len(names) != num_labels:
        raise ConfigError(f"the search chooses among {num_labels} labels, but their vocabulary has {len(names)}.")
    marks = {*ends, *forced, *vocabulary.special_ids, vocabulary.unknown_label_id}
    _check_same_units(vocabulary, lm.vocabulary, [x for i, x in enumerate(names) if i not in marks and not is_tag(x)])
    table = [lm_end if index in ends else lm_ids.get(name, lm_end) for index, name in enumerate(names)]
    if vocabulary.unknown_label_id is not None and lm.vocabulary.unknown_label_id is not None:
        table[vocabulary.unknown_label_id] = lm.vocabulary.unknown_label_id
    return np.array(table, np.int32)


def _check_same_units(own: Vocabulary, other: Vocabulary, names: list[str]) -> None:
    """Raise unless the vocabulary `other` has all `names`, and splits a text as `own` does."""
    if missing := [name for name in names if name not in other.ids]:
        raise ConfigError(f"lacks {len(missing)} of the model's labels, such as {missing[0]!r}. {_REMEDY}")
    sample = names[:: len(names) // 50 + 1]
    text = own.join(sample * 2)
    has_other_pieces = other.has_pieces and any(len(x) > 1 and x not in own.ids and not is_tag(x) for x in other.labels)
    if has_other_pieces or other.join(sample * 2).strip() != text.strip():
        raise ConfigError(f"splits a text into other units than the model does. {_REMEDY}")
