"""Compute a recording's features, and predict their number of frames from its header."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tfengine.data.corpora.audio import spectra
from tfengine.data.corpora.audio.options import AudioOptions, Normalization
from tfengine.data.corpora.audio.recordings import Header, Recording, Samples, resample, resampled_length
from tfengine.data.io.file_content import read_text
from tfengine.data.ragged import Array
from tfengine.errors import DataError, OptionError
from tfengine.options import parse_nested

SeqRandom = Callable[[str], np.random.Generator]
VARIANCE_FLOOR = 1e-7
"""What `standardize` adds to the variance of the samples."""


class Perturbation(NamedTuple):
    """The random choices for a recording that change its length."""

    speed: float = 1.0
    skips_padding: bool = False


UNPERTURBED = Perturbation()


class AudioFeatures:
    """Computes features as an `audio` dict describes them. Without `augment`, any augmentation in it is skipped."""

    def __init__(self, options: Mapping[str, Any], augment: bool) -> None:
        self.options = given = parse_nested("audio", AudioOptions, options)
        self._speeds = given.speeds() if augment else ()
        self._unpadded_share = given.unpadded_share if augment else None
        self._masking = given.masking() if augment else None
        self._distortion = given.distortion() if augment else None
        width = given.num_filters * (given.with_delta + 1)
        self.mean = _load_statistic("norm_mean", given.norm_mean, width)
        self.deviation = _load_statistic("norm_std_dev", given.norm_std_dev, width)
        channels = [given.num_channels] if given.num_channels else []
        self.shape = (None, *channels, width * (given.join_frames or 1))
        has_function = given.pre_process or given.post_process or callable(given.features)
        self.has_plain_lengths = not (has_function or self._distortion)
        """Whether `num_frames` is valid. A user's function may change the length in any way."""

    def num_frames(self, header: Header, perturbation: Perturbation = UNPERTURBED) -> int:
        """Return the number of frames that `compute` will give for a recording. Raises if that is too long."""
        options, rate = self.options, self.options.sample_rate or header.rate
        speed = self._fitting_speed(header, perturbation.speed)
        count = resampled_length(header.num_samples, header.rate * speed, rate)
        if options.pad and not perturbation.skips_padding:
            count = self.max_samples(rate)
        if options.features == "whisper_log_mel":
            count = spectra.whole_steps(count, self.framing(rate))
        elif options.features != "raw":
            count = self.framing(rate).count(count)
        return -(-count // (options.join_frames or 1))

    def max_samples(self, rate: int) -> int:
        """Return `max_duration` in samples."""
        return round((self.options.max_duration or 0) * rate)

    def _fitting_speed(self, header: Header, speed: float) -> float:
        """Return `speed`, or 1 if it would stretch the recording beyond `max_duration`. Raises if 1 does not fit."""
        if not self.options.max_duration:
            return speed
        rate = self.options.sample_rate or header.rate
        if resampled_length(header.num_samples, header.rate, rate) > self.max_samples(rate):
            raise DataError(
                f"the recording lasts {header.num_samples / header.rate:g} s, but the model takes at most "
                f'{self.options.max_duration:g} s ("max_duration"). Split it into shorter parts.'
            )
        return speed if resampled_length(header.num_samples, header.rate * speed, rate) <= self.max_samples(rate) else 1

    def perturbation(self, tag: str, seq_random: SeqRandom) -> Perturbation:
        """Return the perturbation that `compute` will sample for this tag."""
        return self._sample_perturbation(seq_random(tag)) if self._speeds or self._unpadded_share else UNPERTURBED

    def _sample_perturbation(self, random: np.random.Generator) -> Perturbation:
        speed = self._speeds[int(random.random() * len(self._speeds))] if self._speeds else 1.0
        return Perturbation(speed, bool(self._unpadded_share and random.random() < self._unpadded_share))

    def compute(self, recording: Recording | Samples, tag: str, seq_random: SeqRandom) -> Array:
        """Return float32 features [time, features], or [time, channel, 1] for raw samples with `num_channels`."""
        options, random = self.options, seq_random(tag)
        perturbation = self._sample_perturbation(random)
        signal, rate = self._prepare_signal(recording, perturbation.speed, random)
        padded = signal
        if options.pad and not perturbation.skips_padding:
            padded = np.pad(signal, [(0, self.max_samples(rate) - len(signal)), *[(0, 0)] * (signal.ndim - 1)])
        features = self._base_features(padded, rate, random)
        if options.with_delta:
            deltas = [spectra.derivative(features, order + 1) for order in range(options.with_delta)]
            features = np.concatenate([features, *deltas], axis=-1)
        if options.norm_mean is not None:
            features = features - (features.mean(axis=0, dtype=float) if self.mean is None else self.mean)
        if options.norm_std_dev is not None:
            deviation = features.std(axis=0, dtype=float).clip(0.01) if self.deviation is None else self.deviation
            features = features / deviation
        if self._masking:
            spoken = -(-len(features) * len(signal) // len(padded))
            features = np.concatenate([self._masking.apply(features[:spoken], random), features[spoken:]])
        if joined := options.join_frames:
            features = np.concatenate([features, features[-1:].repeat(-len(features) % joined, axis=0)])
            features = features.reshape(len(features) // joined, *self.shape[1:])
        features = features.astype(np.float32, copy=callable(options.features))
        return options.post_process(features, seq_name=tag) if options.post_process else features

    def _prepare_signal(
        self, recording: Recording | Samples, speed: float, random: np.random.Generator
    ) -> tuple[Array, int]:
        """Decode, resample, normalise and distort. Returns [samples] or [samples, channel], and the sample rate."""
        options = self.options
        samples, stored_rate = recording.decode(mix_down=not options.num_channels)
        if options.num_channels not in (None, samples.shape[1]):
            raise DataError(f'{recording.path} has {samples.shape[1]} channels. Correct "num_channels", or the file.')
        rate = options.sample_rate or stored_rate
        signal = samples if options.num_channels else samples[:, 0]
        speed = self._fitting_speed(Header(len(signal), stored_rate), speed)
        signal = resample(signal, stored_rate * speed, rate)
        del samples
        if options.pre_process or self._distortion or callable(options.features):
            signal = signal.astype(np.float64)  # as functions that were written for RETURNN expect
        if options.preemphasis:
            signal[1:] -= options.preemphasis * signal[:-1]
        if options.peak_normalization:
            signal /= max(signal.max(), -signal.min()) or 1
        if options.standardize:
            mean, variance = signal.mean(dtype=float), signal.var(dtype=float)
            signal = (signal - float(mean)) / float(np.sqrt(variance + VARIANCE_FLOOR))
        if self._distortion:
            signal = self._distortion.apply(signal, random)
        if options.pre_process:
            signal = options.pre_process(audio=signal, sample_rate=rate, random_state=_as_random_state(random))
            if options.max_duration and len(signal) > self.max_samples(rate):
                raise DataError(f'"pre_process" stretches {recording.path} beyond "max_duration". Shorten its result.')
        return signal, rate

    def _base_features(self, signal: Array, rate: int, random: np.random.Generator) -> Array:
        """Return the features before deltas, normalisation, masking and frame stacking."""
        options = self.options
        extra = dict(options.feature_options or {})
        if callable(options.features):
            sizes = {"window_len": options.window_len, "step_len": options.step_len, "sample_rate": rate}
            arguments = {**sizes, "num_feature_filters": options.num_filters, **extra}
            return np.asarray(options.features(audio=signal, random_state=_as_random_state(random), **arguments))
        if options.features == "raw":
            return signal[..., None]
        extra.pop("center", None)
        return spectra.KINDS[options.features](signal, self.framing(rate), options.num_filters, **extra)

    def framing(self, rate: int) -> spectra.Framing:
        """Return the window, step and FFT size in samples at this sample rate."""
        options = self.options
        window, step = int(options.window_len * rate), int(options.step_len * rate)
        size = 2 * options.num_filters if options.features == "linear_spectrogram" else window
        if not window or not step:
            raise DataError(f'at {rate} Hz, "window_len" or "step_len" is less than one sample. Give them in seconds.')
        if size < window:
            raise DataError(f'a window of {window} samples needs a "num_feature_filters" of at least half that.')
        return spectra.Framing(rate, size, window, step, bool((options.feature_options or {}).get("center", True)))


def _as_random_state(random: np.random.Generator) -> np.random.RandomState:
    """Wrap a generator for functions that were written for RETURNN, which call methods such as `randint`."""
    return np.random.RandomState(random.bit_generator)


def _load_statistic(name: str, value: Normalization, width: int) -> Array | None:
    """Return a mean or deviation as a scalar or [width]. None if it is unset, or computed for each recording."""
    if value is None or value == "per_seq":
        return None
    try:
        numbers = np.loadtxt(read_text(value).split("\n"), ndmin=1) if isinstance(value, str) else np.array(value)
    except DataError:
        raise
    except ValueError as error:
        raise DataError(f"{value}: {error} Write one number on each line.") from None
    if numbers.shape not in ((), (width,)) or not np.isfinite(numbers).all():
        raise OptionError(name, f"needs {width} finite numbers, one for each feature, but has {numbers.size} values.")
    if name == "norm_std_dev" and not numbers.all():
        raise OptionError(name, "holds a zero, by which no feature can be divided. Replace it.")
    return numbers
