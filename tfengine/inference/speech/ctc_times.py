"""The times and confidences of words, from the frames in which CTC has their labels."""

import math
from collections.abc import Sequence

from tfengine.data.ragged import Array
from tfengine.inference.ctc.alignment import LabelFrames
from tfengine.inference.speech.words import SpelledWord, Word


def timed_words(spelled: Sequence[SpelledWord], frames: LabelFrames, starts: Array, ends: Array) -> list[Word]:
    """Return the words with their times, given those of each frame [T].

    The confidence is the probability that each of a word's labels occurs, and no other before, among or after them.
    """
    words = []
    for text, positions, is_attached in spelled:
        first, last = positions[0], positions[-1]
        log_probability = frames.peak[positions].sum() + frames.gap[max(first - 1, 0) : last + 1].sum()
        start, end = float(starts[frames.first[first]]), float(ends[frames.last[last]])
        words.append(Word(text, start, end, math.exp(min(log_probability, 0)), is_attached))
    return words
