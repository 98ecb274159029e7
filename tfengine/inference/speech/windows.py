"""Cut a recording into windows while it is read. Windows meet in a pause, and overlap where there is none."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tfengine.data.corpora.audio.recordings import Recording, Samples
from tfengine.data.ragged import Array
from tfengine.inference.speech.sound import TICKS_PER_SECOND, has_sound, is_silent, levels_of, may_have_speech, runs_of

DEFAULT_SECONDS = 30.0
_OVERLAP_SHARE = 1 / 6
_LONG_PAUSE, _SHORT_PAUSE, _LEAD_IN, _MARGIN, _SMOOTHING = 50, 25, 100, 15, 10  # ticks


class Cutting(NamedTuple):
    """How to cut."""

    most_seconds: float
    may_overlap: bool
    """If False, a window that has no pause ends at a quiet moment."""
    fills_windows: bool
    """If False, every long pause ends a window, for models that were trained on single utterances."""
    trims_pauses: bool = False
    """Whether the silence at a window's ends is set apart. It would shift the statistics that a model normalises by."""


class Window(NamedTuple):
    """A part of a recording, with its times within the file, and its `levels` [ticks]."""

    samples: Samples
    start: float
    end: float
    levels: Array
    is_whole: bool
    """Whether it holds all of the recording."""
    done: float
    """The share of the recording up to its end."""
    is_pause: bool = False
    """Whether there is nothing to recognise in it."""


def windows_of(recording: Recording, cutting: Cutting, *, mix_down: bool) -> Iterator[Window]:
    """Yield windows that cover the recording. One that fits into a window is not cut."""
    origin, seconds = recording.part.start, recording.seconds()
    if seconds > cutting.most_seconds:
        yield from cut_windows(recording.blocks(mix_down=mix_down), origin, seconds, cutting)
        return
    values, rate = recording.decode(mix_down=mix_down)
    samples = Samples(recording.path, values, rate, rate)
    yield Window(samples, origin, origin + seconds, levels_of(values, rate), True, 1.0)


def cut_windows(blocks: Iterator[Samples], origin: float, seconds: float, cutting: Cutting) -> Iterator[Window]:
    """Yield windows for `seconds` of samples from the time `origin` on. Little more than one is held in memory."""
    held = next(blocks)
    rate, position, overlap = held.rate, 0, 0
    total, most = round(seconds * rate), math.floor(cutting.most_seconds * rate)
    while position < total:
        wanted, parts, count = min(most, total - position), [held.values], len(held.values)
        while count < wanted:
            parts.append(next(blocks).values)
            count += len(parts[-1])
        values = np.concatenate(parts)
        levels, must_cut = levels_of(values[:wanted], rate), position + wanted < total
        cut = _find_cut(levels, (total - position) * TICKS_PER_SECOND // rate, cutting, must_cut=must_cut)
        length = wanted if cut is None else cut * rate // TICKS_PER_SECOND
        levels, overlap_before = levels[:cut], overlap
        overlap = round(most * _OVERLAP_SHARE) if cut is None and must_cut else 0
        first, stop = _speech_within(levels) if cutting.trims_pauses else (0, len(levels))
        ticks = [0, 0 if overlap_before else first, len(levels) if overlap else stop, len(levels)]
        for part, (first, stop) in enumerate(itertools.pairwise(ticks)):
            if first < stop:
                low, high = first * rate // TICKS_PER_SECOND, stop * rate // TICKS_PER_SECOND
                high = length if stop == len(levels) else high
                yield Window(
                    samples=held._replace(values=values[low:high].copy()),
                    start=origin + (position + low) / rate,
                    end=origin + (position + high) / rate,
                    levels=levels[first:stop],
                    is_whole=False,
                    done=(position + high) / total,
                    is_pause=part != 1 or is_silent(levels),
                )
        held, position = held._replace(values=values[length - overlap :]), position + length - overlap
    for _ in blocks:  # the file's last checks
        pass


def _find_cut(levels: Array, ticks_left: int, cutting: Cutting, *, must_cut: bool) -> int | None:
    """Return the tick at which the window ends, or None to take all of `levels`."""
    count, choices = len(levels), []
    shortest = min(TICKS_PER_SECOND // 2, count // 8)
    for start, stop in runs_of(~has_sound(levels), least=_SHORT_PAUSE).tolist():
        first = max(start, stop - _LEAD_IN)
        cut = first + _quietest_tick(levels[first:stop])
        if not shortest <= cut <= ticks_left - shortest:
            continue
        if not cutting.fills_windows and stop - start >= _LONG_PAUSE and start > 0 and stop < count:
            return cut
        if must_cut and cut >= count // 2:
            choices.append((min(stop - start, 2 * _LONG_PAUSE), cut))
    if choices:
        return max(choices)[1]
    if must_cut and not cutting.may_overlap:
        return count // 2 + _quietest_tick(levels[count // 2 : count - shortest])
    return None


def _speech_within(levels: Array) -> tuple[int, int]:
    """Return the first and the stop of the ticks that may hold speech, with a margin."""
    heard = np.flatnonzero(may_have_speech(levels))
    return max(int(heard[0]) - _MARGIN, 0), min(int(heard[-1]) + 1 + _MARGIN, len(levels))


def _quietest_tick(levels: Array) -> int:
    """Return the middle one of the quietest ticks. What seems a pause may be a soft voice, which has gaps too."""
    smooth = np.convolve(levels, np.full(_SMOOTHING, 1 / _SMOOTHING), "valid")
    quietest = np.flatnonzero(smooth <= smooth.min() + 3)
    return int(quietest[len(quietest) // 2]) + _SMOOTHING // 2
