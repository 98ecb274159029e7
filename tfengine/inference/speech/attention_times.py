"""The times and confidences of a decoder's words, from where it attends when it is fed its own result."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tfengine.backend import tf
from tfengine.config.keys.pretrained import AlignmentHeads
from tfengine.data.ragged import Array
from tfengine.inference.graph_cache.ops import ResultOps
from tfengine.inference.inference_model import InferenceModel
from tfengine.inference.speech.words import SpelledWord, Word
from tfengine.network.emit.network import make_placeholders
from tfengine.network.plan.planning import plan_network
from tfengine.network.protocol.layout import arrange
from tfengine.tensor import Tensor, TensorDict, batch_dim
from tfengine.tensor.tensor import Raw

_ENCODED = "encoded"
_MEDIAN_WIDTH = 7


class ForcedPass(NamedTuple):
    """What a decoder computes for given labels."""

    weights: Array
    """[heads, labels, frames]"""
    probabilities: Array
    """[labels]"""
    silence: float
    """The probability that there is no speech."""


class ForcedDecoder:
    """Adds the decoder to a model's graph once more: for given labels, on an encoder's output that is fed."""

    def __init__(self, trained: InferenceModel, layers: AlignmentHeads) -> None:
        self._trained, head, model = trained, trained.head, trained.model
        settings = trained.job.settings.network
        network = {**(settings.network or {}), layers.encoder: {"class": "copy", "from": f"data:{_ENCODED}"}}
        encoded = Tensor(_ENCODED, shape=(None, head.plan.nodes[layers.encoder].output.dim))
        extern_data = TensorDict({**head.plan.extern_data, _ENCODED: encoded})
        outputs = [layers.probabilities, *layers.heads]
        plan = plan_network(
            replace(settings, network=network),
            extern_data,
            trained.job.registry,
            outputs,
            end_labels=head.plan.end_labels,
        )
        with model.graph.as_default():
            self._inputs = make_placeholders(plan)

        def build() -> ResultOps:
            emitted = model.emit(training=False, plan=plan, inputs=self._inputs)
            weights = []
            for path, heads in layers.heads.items():
                of_layer = emitted.attention[path]()[0]
                weights.append(tf.gather(of_layer, heads) if heads else tf.reduce_mean(of_layer, 0, keepdims=True))
            x = emitted.outputs[plan.output_paths[layers.probabilities]]
            scores = arrange(x.raw_tensor, x.dims, [batch_dim, *x.dynamic_dims, x.feature_dim or batch_dim])[0]
            fetches = {
                "weights": tf.concat(weights, 0),
                "probabilities": tf.gather(scores, self._inputs[head.target].raw_tensor[0], batch_dims=1),
                "silence": scores[0, layers.silence_label] if layers.silence_label else tf.zeros([]),
            }
            return ResultOps(fetches, [])

        placeholders = [raw for x in self._inputs.values() for raw in (x.raw_tensor, *x.lengths.values())]
        self._ops = trained.add_ops(f"attend with {layers}", build, placeholders)

    def run(self, encoded: Array, labels: Sequence[int]) -> ForcedPass:
        """Run the decoder on `encoded` [frames, width]."""
        feed: dict[Raw, Any] = {}
        for key, values in ((_ENCODED, encoded), (self._trained.head.target, np.array(labels))):
            x = self._inputs[key]
            feed |= {x.raw_tensor: values[None], **dict.fromkeys(x.lengths.values(), (len(values),))}
        found = self._trained.run_fetches(self._ops, [{}], [], feed)
        return ForcedPass(found["weights"], found["probabilities"], float(found["silence"]))


def timed_words(spelled: Sequence[SpelledWord], weights: Array, probabilities: Array, starts: Array) -> list[Word]:
    """Return the words with their times, given the `starts` of the frames.

    The last label of `weights` [heads, labels, frames] and `probabilities` [labels] is the one that ends the text.
    """
    times = starts[first_frames(_evidence(weights))].tolist()
    words = []
    for text, positions, is_attached in spelled:
        confidence = math.prod(probabilities[positions].tolist())
        words.append(Word(text, times[positions[0]], times[positions[-1] + 1], confidence, is_attached))
    return words


def _evidence(weights: Array) -> Array:
    """Return how much each label stands out in each frame, [labels, frames]. All labels attend to some frames."""
    weights = weights / np.maximum(weights.sum(2, keepdims=True), 1e-20)
    scores = (weights - weights.mean(1, keepdims=True)) / np.maximum(weights.std(1, keepdims=True), 1e-20)
    margin = [(0, 0), (_MEDIAN_WIDTH // 2,) * 2]
    smooth = (np.median(sliding_window_view(np.pad(x, margin, "edge"), _MEDIAN_WIDTH, 1), 2) for x in scores)
    return sum(smooth, np.zeros(scores.shape[1:])) / len(scores)


def first_frames(evidence: Array) -> Array:
    """Deal the frames out to the labels in their order, for the largest sum of `evidence` [labels, frames].

    Returns the first frame of each label. A label gets no frame only if there are fewer frames than labels.
    """
    labels, frames = evidence.shape
    least = int(frames >= labels)
    sums = np.pad(evidence.cumsum(1), [(0, 0), (1, 0)])
    best, entries = np.where(np.arange(frames + 1) >= least, sums[0], -np.inf), []
    for of_label in sums[1:]:  # `best` is the score of the labels so far, by the number of frames that they have
        entries.append(best - of_label)
        best = of_label + np.pad(np.maximum.accumulate(entries[-1]), (least, 0), constant_values=-np.inf)[: frames + 1]
    starts = [frames]
    for entry in reversed(entries):
        starts.append(int(entry[: starts[-1] + 1 - least].argmax()))
    return np.array([0, *starts[:0:-1]])
