"""The inputs "audio" and "audio_seq_lens" of an export, which stand for a key of features."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfengine.backend import tf
from tfengine.data.corpora.audio.features import AudioFeatures
from tfengine.data.corpora.specs import change_corpora
from tfengine.data.ragged import Array
from tfengine.errors import UserError
from tfengine.export.audio_ops import emit_features, why_not_emitted
from tfengine.export.comparison import LENGTHS, SampleBatch, in_two_batches, sample_seqs
from tfengine.inference.inference_model import InferenceModel
from tfengine.inference.raw_inputs import pad_batch
from tfengine.runtime.datasets.input_specs import dataset_specs
from tfengine.tensor.tensor import Raw

log = logging.getLogger(__name__)
AUDIO, AUDIO_LENGTHS = "audio", "audio_seq_lens"
_COMPARED_SECONDS = 5


@dataclass(frozen=True)
class AudioInput:
    """Lets an export of `trained` take samples in place of the features of `key`."""

    trained: InferenceModel
    key: str
    features: AudioFeatures

    def specs(self, network_inputs: Mapping[str, Any]) -> dict[str, Any]:
        """Return the `TensorSpec` of each input: the samples, and those of `network_inputs` that remain."""
        others = {name: tf.TensorSpec(x.shape, x.dtype) for name, x in self._others(network_inputs).items()}
        return {AUDIO: tf.TensorSpec([None, None]), AUDIO_LENGTHS: tf.TensorSpec([None], tf.int32), **others}

    def emit(self, inputs: Mapping[str, Raw]) -> dict[str, Raw]:
        """Return the network's inputs, from those that `specs` describes."""
        feeds, tensor = dict(inputs), self.trained.head.plan.extern_data[self.key]
        with tf.name_scope("front_end"):
            values, lengths = emit_features(self.features, feeds.pop(AUDIO), feeds.pop(AUDIO_LENGTHS))
            feeds[self.key] = tf.ensure_shape(tf.cast(values, tensor.dtype), [None, *tensor.shape])
            feeds[f"{self.key}_seq_lens"] = tf.ensure_shape(lengths, [None])
        return feeds

    def sample_batches(self) -> Iterator[SampleBatch]:
        """Yield the batches to compare on: the start of recordings of the config's data, or else noise."""
        trained, rate = self.trained, self.features.options.sample_rate or 0
        limit = min(self.features.max_samples(rate) or _COMPARED_SECONDS * rate, _COMPARED_SECONDS * rate)
        signals = [signal[:limit] for signal in self._recordings() or _noises(rate)]
        others = sample_seqs(trained) if len(trained.head.plan.data_keys) > 1 else [{}] * len(signals)
        for pairs in in_two_batches(list(zip(signals, others, strict=True))):
            seqs = [{**seq, **trained.inputs.prepare((signal, rate), [self.key])} for signal, seq in pairs]
            lengths = np.array([len(signal) for signal, _ in pairs], np.int32)
            audio = np.stack([np.pad(signal, (0, lengths.max() - len(signal))) for signal, _ in pairs])
            rest = self._others(pad_batch(seqs, trained.head.plan.extern_data))
            yield {AUDIO: audio, AUDIO_LENGTHS: lengths, **rest}, seqs

    def _others(self, named: Mapping[str, Any]) -> dict[str, Any]:
        return {name: x for name, x in named.items() if name not in (self.key, f"{self.key}_seq_lens")}

    def _recordings(self) -> list[Array]:
        """Return the samples of the first recordings in the config's data, or none if that cannot be read."""
        job = self.trained.job
        raw = {"features": "raw", "sample_rate": self.features.options.sample_rate, "peak_normalization": False}

        def with_samples(options: Any) -> Any:
            if not isinstance(options, Mapping):
                return options
            return {name: raw if name == "audio" else with_samples(value) for name, value in options.items()}

        for name, spec in dataset_specs(job.settings).items():
            try:
                dataset = job.datasets.for_reading(name, change_corpora(spec, with_samples), has_targets=False)
                numbers = [number % dataset.get_total_num_seqs() for number in range(len(LENGTHS))]
                found = [np.asarray(dataset.read_seq(number)[self.key], np.float32) for number in numbers]
            except (UserError, OSError, LookupError, NotImplementedError, ZeroDivisionError) as error:
                log.debug(f'dataset "{name}" gives no recordings to compare on: {error}')
                continue
            if all(values.shape[1:] == (1,) for values in found):
                return [values[:, 0] for values in found]
        return []


def _noises(rate: int) -> list[Array]:
    random = np.random.default_rng(0)
    return [random.uniform(-0.5, 0.5, length * rate // 50).astype(np.float32) for length in LENGTHS]


def find_audio_input(trained: InferenceModel) -> AudioInput | str | None:
    """Return the network's audio input, or why it cannot start from samples. None if it reads no recordings."""
    keys, inputs = trained.head.plan.data_keys, trained.inputs
    found = [(key, raw.features) for key, raw in inputs.raw.items() if key in keys and raw.features]
    if not found:
        return None
    key, features = found[0]
    if len(found) > 1:
        return f'the network reads several recordings, as "{key}" and "{found[1][0]}"'
    if key != AUDIO and AUDIO in keys:
        return f'another key has the name "{AUDIO}"'
    if key in inputs.context:
        return '"context_window" is set'
    return why_not_emitted(features) or AudioInput(trained, key, features)
