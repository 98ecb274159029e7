"""Prepare the windows of a recording for a speech model, and turn its outputs into timed words."""

import functools
import zlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

import numpy as np

from tfengine.data.ragged import Array, Seq
from tfengine.errors import OptionError
from tfengine.inference.batching import Done, Work, run_in_order
from tfengine.inference.best_lists import hypotheses_of
from tfengine.inference.ctc.alignment import Aligner
from tfengine.inference.decoding import loop_end_labels
from tfengine.inference.inference_model import InferenceModel, Outputs
from tfengine.inference.raw_inputs import as_recording
from tfengine.inference.speech import attention_times, ctc_times
from tfengine.inference.speech.sound import has_sound, stands_out
from tfengine.inference.speech.transcripts import Transcript, join_transcripts
from tfengine.inference.speech.windows import DEFAULT_SECONDS, Cutting, Window, cut_windows, windows_of
from tfengine.inference.speech.words import Word, WordSplitter, fit_to_sound, leaves_out_speech

_LIKELY_SILENCE = 0.6
_UNSURE_LOG_PROB = -1.0
_LOOP_COMPRESSION = 2.4
_RETRY_SHARE = 1 / 3


class Transcriber:
    """Prepares the windows of recordings for a model that turns audio into text, and times the words that it gives."""

    def __init__(self, trained: InferenceModel) -> None:
        self._trained, head = trained, trained.head
        self.key = trained.inputs.audio_key(head.keys) or ""
        features, vocabulary = trained.inputs.raw[self.key].features, trained.inputs.vocabularies.get(head.target)
        assert features
        self._audio, self._splitter = features.options, WordSplitter(vocabulary)
        is_reversed = bool(vocabulary and vocabulary.is_reversed)
        self.has_times = not is_reversed and (head.kind == "ctc" or trained.alignment_heads is not None)

    @staticmethod
    def applies_to(trained: InferenceModel) -> bool:
        return trained.head.kind in ("ctc", "search") and trained.inputs.audio_key(trained.head.keys) is not None

    @classmethod
    def of(cls, trained: InferenceModel) -> Self:
        return trained.once("transcriber", lambda: cls(trained))

    def cutting(self, seconds: float | None) -> Cutting:
        """Return how to cut recordings into windows of `seconds`, by default as many as the model takes."""
        limit = self._audio.max_duration
        if seconds and limit and seconds > limit:
            raise OptionError("window", f"the model takes at most {limit:g} s. Give no more than that.")
        is_padded = bool(self._audio.pad)  # a short window then takes as long as a full one
        return Cutting(
            seconds or limit or DEFAULT_SECONDS,
            may_overlap=self.has_times,
            fills_windows=is_padded and self.has_times,
            trims_pauses=not is_padded,
        )

    def windows(self, item: Any, seconds: float | None) -> Iterator[tuple[Window, Seq | None]] | None:
        """Return the windows of an input with the model's input for each, or None if it is no recording.

        Within a long recording, a window that is only a pause has None as its input.
        """
        given = self._trained.inputs.by_key(item, self._trained.head.keys)
        recording = as_recording(given[self.key])
        if recording is None:
            return None
        windows = windows_of(recording, self.cutting(seconds), mix_down=not self._audio.num_channels)
        return self._with_inputs(windows, given)

    def _with_inputs(self, windows: Iterable[Window], given: Mapping[str, Any]) -> Iterator[tuple[Window, Seq | None]]:
        inputs, keys = self._trained.inputs, self._trained.head.keys
        for window in windows:
            yield window, None if window.is_pause else inputs.prepare({**given, self.key: window.samples}, keys)

    def frame_times(self, window: Window, count: int) -> Array:
        """Return the borders [count + 1] of the frames that the network has made of a window and its padding."""
        seconds = (self._audio.pad and self._audio.max_duration) or window.end - window.start
        return np.linspace(window.start, window.start + seconds, count + 1)

    def transcribe(self, row: Outputs | None, window: Window, nbest: int | None, *, with_words: bool) -> Transcript:
        """Return what a `row` of the model's outputs says about its window. Parts of a recording always have words.

        A decoder may loop, or skip a passage. Such a window of a long recording is run again in shorter parts. A pause
        has no row.
        """
        if row is None:
            return Transcript.of_silence(window)
        head = self._trained.head
        if window.is_whole or head.kind == "ctc" or not self.has_times or head.keys != [self.key]:
            return self._transcribe_once(row, window, nbest, with_words=with_words or not window.is_whole)
        text = self._trained.spell(row["labels"][: row["labels_seq_lens"]]).encode()
        if len(text) <= _LOOP_COMPRESSION * len(zlib.compress(text)):
            found = self._transcribe_once(row, window, nbest)
            if not found.words or not leaves_out_speech(found.words, stands_out(window.levels), window.start):
                return found
        return self._transcribe_in_parts(window)

    def _transcribe_in_parts(self, whole: Window) -> Transcript:
        cutting = Cutting(self.cutting(None).most_seconds * _RETRY_SHARE, may_overlap=True, fills_windows=False)
        windows = cut_windows(iter([whole.samples]), whole.start, whole.end - whole.start, cutting)
        stream: Iterator[Work[Transcript] | Done[Transcript]] = (
            Done(0, Transcript.of_silence(window))
            if seq is None
            else Work(0, whole.samples.path, seq, functools.partial(self._transcribe_once, window=window))
            for window, seq in self._with_inputs(windows, {})
        )
        return join_transcripts([done.unwrap() for done in run_in_order(self._trained, stream)])

    def _transcribe_once(
        self, row: Outputs, window: Window, nbest: int | None = None, *, with_words: bool = True
    ) -> Transcript:
        labels, hypotheses = hypotheses_of(self._trained, row, nbest, with_scores=with_words)
        text, words = self._trained.spell(labels), None
        if self.has_times and with_words:
            is_ctc = self._trained.head.kind == "ctc"
            found = (self._ctc_words if is_ctc else self._attended_words)(row, labels, window)
            words = fit_to_sound(found, has_sound(window.levels), window.start, may_hold_pauses=is_ctc)
        return Transcript(window.start, window.end, window.is_whole, text, hypotheses, words)

    def _ctc_words(self, row: Outputs, labels: Array, window: Window) -> list[Word]:
        log_probs = row["log_probs"][: row["output_seq_lens"]]
        aligner = Aligner(labels.tolist(), merges_repeats=self._trained.ctc_decoder.merges_repeats)
        aligner.feed(log_probs)
        times = self.frame_times(window, len(log_probs))
        return ctc_times.timed_words(self._splitter.split(labels.tolist()), aligner.finish(), times[:-1], times[1:])

    def _attended_words(self, row: Outputs, labels: Array, window: Window) -> list[Word]:
        trained, layers = self._trained, self._trained.alignment_heads
        assert layers
        prefix, spoken = trained.split_prefix(labels)
        spelled = self._splitter.split(spoken)
        if not spelled:
            return []
        decoder = trained.once("forced decoder", lambda: attention_times.ForcedDecoder(trained, layers))
        encoded = row["encoded"][: row["encoded_seq_lens"]]
        forced = decoder.run(encoded, [*prefix, *spoken, min(loop_end_labels(trained.head.plan))])
        probabilities = forced.probabilities[len(prefix) :]
        is_unsure = np.log(np.maximum(probabilities, 1e-20)).mean() < _UNSURE_LOG_PROB
        if not window.is_whole and forced.silence > _LIKELY_SILENCE and is_unsure:  # it makes up words for noise
            return []
        times = self.frame_times(window, len(encoded))
        weights = forced.weights[:, len(prefix) :, : np.searchsorted(times[:-1], window.end)]
        return attention_times.timed_words(spelled, weights, probabilities, times)
