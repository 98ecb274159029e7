"""Find the times of the words of known transcripts, with a CTC model."""

import functools
import logging
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from tfengine.data.ragged import Array
from tfengine.errors import ConfigError, DataError, UserError
from tfengine.inference.batching import Part, run_in_parts
from tfengine.inference.ctc.alignment import ANY_SOUND, Aligner
from tfengine.inference.ctc.spelling import Spelling
from tfengine.inference.inference_model import InferenceModel, Outputs
from tfengine.inference.named_inputs import NamedInput
from tfengine.inference.speech import ctc_times
from tfengine.inference.speech.sound import TICKS_PER_SECOND, has_sound
from tfengine.inference.speech.transcription import Transcriber
from tfengine.inference.speech.windows import Window
from tfengine.inference.speech.words import SpelledWord, fit_to_sound, is_punctuation, split_text

log = logging.getLogger(__name__)


class _Frames(NamedTuple):
    """The model's `log_probs` [T, classes] for a window, their `borders` [T + 1] in time, and its `sound` [ticks]."""

    start: float
    end: float
    log_probs: Array
    borders: Array
    sound: Array


class _Text(NamedTuple):
    """A transcript, and the name of its input. It comes before the frames of that input."""

    name: str
    text: str


class TranscriptAligner:
    """Aligns transcripts with recordings of any length."""

    def __init__(self, trained: InferenceModel) -> None:
        head, vocabulary = trained.head, trained.inputs.vocabularies.get(trained.head.target)
        if head.kind != "ctc":
            raise ConfigError(
                f'aligning needs a CTC model, and the layer "{head.layer}" has no CTC loss. Name one that has as '
                '"search_output_layer", or use a model such as facebook/wav2vec2-base-960h.'
            )
        if not Transcriber.applies_to(trained) or vocabulary is None:
            raise ConfigError("aligning needs a model from recordings to text. Give the config a corpus of those.")
        self._trained, self._transcriber, self._vocabulary = trained, Transcriber.of(trained), vocabulary
        self._spelling = Spelling(vocabulary)
        spaces = [label for label, piece in enumerate(self._spelling.pieces) if piece == b" "]
        has_marked_words = any(b" " in piece and piece != b" " for piece in self._spelling.pieces)
        self._space = [] if has_marked_words else spaces[:1]
        self._labels = functools.lru_cache(10_000)(self._labels_of)

    def try_each(
        self, items: Iterable[NamedInput], window: float | None, advance: Callable[[float], None] = lambda _: None
    ) -> Iterator[dict[str, Any] | UserError]:
        """Yield the timed words of each item, which is a recording and its text, or else its error."""
        self._transcriber.cutting(window)
        parts_of = functools.partial(self._parts_of, seconds=window)
        run = functools.partial(self._trained.run, only=("log_probs", "output_seq_lens"))
        for group in run_in_parts(self._trained, items, parts_of, advance, run):
            try:
                results = (done.unwrap() for done in group)
                yield self._align(next(results), results)
            except UserError as error:
                yield error

    def _parts_of(self, item: NamedInput, seconds: float | None) -> Iterator[Part[Any]]:
        recording, text = item.read()
        if not (windows := self._transcriber.windows(recording, seconds)):
            raise DataError("is no recording. Give the path of one.")
        yield Part(None, lambda _: _Text(item.name, text), 0.0)
        for window, seq in windows:
            yield Part(seq, functools.partial(self._frames_of, window), window.done)

    def _frames_of(self, window: Window, row: Outputs | None) -> _Frames:
        log_probs = np.zeros([0, 1]) if row is None else row["log_probs"][: row["output_seq_lens"]]
        borders = self._transcriber.frame_times(window, len(log_probs))
        return _Frames(window.start, window.end, log_probs, borders, has_sound(window.levels))

    def _align(self, given: _Text, windows: Iterator[_Frames]) -> dict[str, Any]:
        labels, spelled = self._spell(given)
        aligner = Aligner(labels, merges_repeats=self._trained.ctc_decoder.merges_repeats)
        starts, ends, sound, origin, end = [], [], bytearray(), None, 0.0
        for window, start, end in _without_overlaps(windows):
            origin = start if origin is None else origin
            own = np.flatnonzero((window.borders[:-1] >= start) & (window.borders[:-1] < end))
            if len(own):
                aligner.feed(window.log_probs[own])
            starts.append(window.borders[own])
            ends.append(window.borders[own + 1])
            ticks = np.arange(len(sound), round((end - origin) * TICKS_PER_SECOND))
            shift = round((window.start - origin) * TICKS_PER_SECOND)
            sound += window.sound.take(ticks - shift, mode="clip").tobytes()
        try:
            frames = aligner.finish()
        except DataError as error:
            raise DataError(f"{given.name}: {error}") from None
        words = ctc_times.timed_words(spelled, frames, np.concatenate(starts), np.concatenate(ends))
        words = fit_to_sound(words, np.frombuffer(sound, bool), origin or 0.0, may_hold_pauses=True)
        times = {"start": round(origin or 0.0, 3), "end": round(end, 3)}
        return {"result": given.text, **times, "words": [word.as_dict() for word in words]}

    def _spell(self, given: _Text) -> tuple[list[int], list[SpelledWord]]:
        """Return the labels of a transcript, and its words as they are written. Punctuation alone is no word."""
        labels, spelled, unknown = list[int](), [], []
        for text, _, is_attached in split_text(given.text):
            own = self._labels(text)
            if own == [ANY_SOUND] and is_punctuation(text):
                continue
            if ANY_SOUND in own:
                unknown.append(text)
            labels += self._space if labels and not is_attached else []
            spelled.append(SpelledWord(text, list(range(len(labels), len(labels) + len(own))), is_attached))
            labels += own
        if not spelled:
            raise DataError(f"{given.name}: the transcript has no words. Fill it in.")
        if len(unknown) == len(spelled) > 3:
            raise DataError(f"{given.name}: the model can spell no word of the transcript. Use one for its language.")
        if unknown:
            examples = ", ".join(f'"{text}"' for text in list(dict.fromkeys(unknown))[:3])
            log.warning(
                f"{given.name}: the model cannot spell {len(unknown)} of the words, such as {examples}. "
                "They get the speech between their neighbours, and a confidence of 0."
            )
        return labels, spelled

    def _labels_of(self, word: str) -> list[int]:
        """Return the labels of a written word, which may be several words for the model, as "re-enter" is."""
        vocabulary, labels = self._vocabulary, list[int]()
        for part in [] if is_punctuation(word) else self._spelling.words_of(word):
            ids = [vocabulary.ids.get(symbol, vocabulary.unknown_label_id) for symbol in vocabulary.split(part)]
            known = [label for label in ids if label is not None and label != vocabulary.unknown_label_id]
            labels += [*(self._space if labels else []), *(known if len(known) == len(ids) else [ANY_SOUND])]
        return labels or [ANY_SOUND]


def _without_overlaps(windows: Iterator[_Frames]) -> Iterator[tuple[_Frames, float, float]]:
    """Yield each window with the times for which it counts. Overlapping ones meet in the middle."""
    window = next(windows)
    start = window.start
    for following in windows:
        end = (window.end + following.start) / 2
        yield window, start, end
        window, start = following, end
    yield window, start, window.end
