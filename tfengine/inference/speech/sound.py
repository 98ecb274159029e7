"""Tell sound from pauses, by the level of a signal in ticks of 10 ms."""

import numpy as np

from tfengine.data.ragged import Array

TICKS_PER_SECOND = 100
_SILENT_LEVEL = -85.0  # about the last bit of 16-bit samples
_FAINT, _RANGE_OF_SPEECH, _INAUDIBLE = 25.0, 35.0, 50.0  # below the peak
_ABOVE_NOISE = 8.0


def levels_of(samples: Array, rate: int) -> Array:
    """Return the level [ticks] of `samples` [time, channel], in decibels below full scale."""
    starts = np.arange(max(len(samples) * TICKS_PER_SECOND // rate, 1)) * rate // TICKS_PER_SECOND
    counts = np.maximum(np.diff(starts, append=len(samples)), 1)[:, None]
    means = np.add.reduceat(samples, starts, dtype=np.float64) / counts
    powers = np.add.reduceat(np.square(samples), starts, dtype=np.float64) / counts - means**2
    return 10 * np.log10(np.maximum(powers.mean(1), 1e-12))


def is_silent(levels: Array) -> bool:
    return bool(levels.max() < _SILENT_LEVEL)


def stands_out(levels: Array) -> Array:
    """Return for each tick whether it is above the noise, and loud enough to be part of the speech."""
    noise, peak = np.percentile(levels, [5, 99])
    return levels > max(peak - _RANGE_OF_SPEECH, min(noise + _ABOVE_NOISE, (noise + peak) / 2), _SILENT_LEVEL)


def has_sound(levels: Array) -> Array:
    """Return the ticks that stand out, and those beside them in which noise may hide a word's soft parts.

    That is a tick on each side for each decibel by which the noise reaches into the range of speech.
    """
    noise, peak = np.percentile(levels, [5, 99])
    reach = max(round(_RANGE_OF_SPEECH - (peak - noise)), 0)
    return np.convolve(stands_out(levels), np.ones(2 * reach + 1))[reach : reach + len(levels)] > 0


def may_have_speech(levels: Array) -> Array:
    """Return for each tick whether anything might be heard in it. This errs towards more than `has_sound`."""
    noise, peak = np.percentile(levels, [5, 99])
    return levels > np.clip(noise + _ABOVE_NOISE, peak - _INAUDIBLE, peak - _FAINT)


def runs_of(marks: Array, *, least: int = 1) -> Array:
    """Return the start and the stop [count, 2] of each run of at least `least` true values."""
    runs = np.flatnonzero(np.diff(marks, prepend=False, append=False)).reshape(-1, 2)
    return runs[runs[:, 1] - runs[:, 0] >= least]
