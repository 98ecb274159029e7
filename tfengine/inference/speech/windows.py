"""Cut a recording into windows while it is read. Windows meet in a pause, and overlap where there is none."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tfengine.data.corpora.audio.recordings import Recording, Samples
from tfengine.data.ragged import Array
from tfengine.inference.speech.sound import TICKS_PER_SECOND, has_sound, levels_of, runs_of

DEFAULT_SECONDS = 30.0
_OVERLAP_SHARE = 1 / 6
_LONG_PAUSE, _SHORT_PAUSE, _LEAD_IN, _SMOOTHING = 50, 25, 100, 10  # ticks


class Cutting(NamedTuple):
    """How to cut."""

    most_seconds: float
    may_overlap: bool
    """If False, a window that has no pause ends at a quiet moment."""
    fills_windows: bool
    """If False, every long pause ends a window, for models that were trained on single utterances."""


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
    rate, position = held.rate, 0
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
        start, end = origin + position / rate, origin + (position + length) / rate
        samples = held._replace(values=values[:length].copy())
        yield Window(samples, start, end, levels[:cut], False, (position + length) / total)
        step = length - round(most * _OVERLAP_SHARE) if cut is None and must_cut else length
        held, position = held._replace(values=values[step:]), position + step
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


def _quietest_tick(levels: Array) -> int:
    """Return the middle one of the quietest ticks. What seems a pause may be a soft voice, which has gaps too."""
    smooth = np.convolve(levels, np.full(_SMOOTHING, 1 / _SMOOTHING), "valid")
    quietest = np.flatnonzero(smooth <= smooth.min() + 3)
    return int(quietest[len(quietest) // 2]) + _SMOOTHING // 2
