"""The entries of an `audio` dict."""

import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tfengine.data.corpora.audio.augmentation import SpecAugment
from tfengine.data.corpora.audio.distortion import Distortion
from tfengine.data.corpora.audio.spectra import KINDS, whisper_log_mel
from tfengine.errors import OptionError, suggest
from tfengine.options import check_option, check_range, parse_nested

Normalization = float | str | Sequence[float] | None
AUGMENTATION_OPTIONS = ("speed_perturbation", "spec_augment", "random_permute", "unpadded_share")
"""The options that apply only in training."""


@dataclass(frozen=True, kw_only=True)
class AudioOptions:
    """The parsed entries of an `audio` dict, with RETURNN's defaults. The manual explains each."""

    sample_rate: int | None = None
    num_channels: int | None = None
    speed_perturbation: bool | Sequence[float] = False
    max_duration: float | None = None
    preemphasis: float | None = None
    peak_normalization: bool = True
    standardize: bool | None = None
    random_permute: bool | Mapping[str, float] | None = None
    pre_process: Callable[..., Any] | None = None
    pad: bool | None = None
    unpadded_share: float | None = None
    features: str | Callable[..., Any] = "mfcc"
    feature_options: Mapping[str, Any] | None = None
    num_feature_filters: int | None = None
    window_len: float = 0.025
    step_len: float = 0.01
    with_delta: bool | int = False
    norm_mean: Normalization = None
    norm_std_dev: Normalization = None
    spec_augment: bool | Mapping[str, float] = False
    join_frames: int | None = None
    post_process: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        check_range(self, "sample_rate", "num_channels", "num_feature_filters", "join_frames", least=1)
        check_range(self, "window_len", "step_len", least=1e-5, below=5)
        check_range(self, "with_delta", least=0, below=9)
        if not isinstance(self.speed_perturbation, bool):
            check_range(self, "speed_perturbation", least=0.25, below=4)
        if self.features == "raw":
            for name in ("feature_options", "spec_augment"):
                if getattr(self, name):
                    raise OptionError(name, 'does not apply to "raw" samples. Remove it, or choose other features.')
            if self.num_filters != 1:
                raise OptionError("num_feature_filters", 'must be 1 for "raw" samples. Remove it.')
        elif self.num_channels:
            raise OptionError("num_channels", 'applies only to "features": "raw". Remove it.')
        elif isinstance(self.features, str):
            self._check_spectral(self.features)
        if self.distortion() and self.num_channels:
            raise OptionError("random_permute", 'cannot be combined with "num_channels". Remove one of them.')
        self.masking()
        self._check_duration()

    def _check_duration(self) -> None:
        """Validate the options that limit a recording's length, and pad it to that."""
        check_range(self, "max_duration", least=0.1, below=3600)
        check_range(self, "unpadded_share", least=0, below=1)
        if self.pad and not self.max_duration:
            raise OptionError("pad", 'needs a "max_duration" to pad to, in seconds.')
        if self.unpadded_share and not self.pad:
            raise OptionError("unpadded_share", 'needs "pad": True. Without that, no recording is padded.')
        if self.max_duration and self.random_permute:
            raise OptionError("random_permute", 'may stretch a recording beyond "max_duration". Remove one of them.')

    def _check_spectral(self, kind: str) -> None:
        """Validate the name of a spectral feature, and its `feature_options`."""
        if kind not in KINDS:
            raise OptionError("features", f'"{kind}" is unknown or unsupported. {suggest(kind, [*KINDS, "raw"])}')
        hints, given = typing.get_type_hints(KINDS[kind]), self.feature_options or {}
        known = {name: hints[name] for name in KINDS[kind].__kwdefaults__ or ()} | {"center": bool}
        if given and KINDS[kind] is whisper_log_mel:
            raise OptionError("feature_options", f'"{kind}" takes none. Remove them.')
        for name, value in given.items():
            if name not in known:
                raise OptionError("feature_options", f'"{name}" does not apply to "{kind}". {suggest(name, known)}')
            if (check_option(name, value, known[name]) or 0) < 0:
                raise OptionError(name, f"must not be negative, found {value}.")
        if given.get("fmin", 0) >= (given.get("fmax") or (self.sample_rate or float("inf")) / 2):
            raise OptionError("feature_options", '"fmin" must lie below "fmax" and half the sample rate.')
        if kind == "mfcc" and self.num_filters > given.get("n_mels", 128):
            raise OptionError("num_feature_filters", 'must not exceed "n_mels" of feature_options, by default 128.')

    @property
    def num_filters(self) -> int:
        return self.num_feature_filters or (1 if self.features == "raw" else 40)

    def speeds(self) -> Sequence[float]:
        """Return the speeds to sample from, which are none without `speed_perturbation`."""
        if self.speed_perturbation is True:
            return 0.9, 1.0, 1.1
        return self.speed_perturbation or ()

    def distortion(self) -> Distortion | None:
        if not self.random_permute:
            return None
        return parse_nested("random_permute", Distortion, {} if self.random_permute is True else self.random_permute)

    def masking(self) -> SpecAugment | None:
        if self.spec_augment is False:
            return None
        return parse_nested("spec_augment", SpecAugment, {} if self.spec_augment is True else self.spec_augment)
