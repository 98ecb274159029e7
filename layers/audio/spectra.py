"""Spectra of a signal, computed in the graph."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, final

import numpy as np

from tfengine.backend import tf
from tfengine.errors import OptionError, UserError
from tfengine.layers.audio.signals import feature_of, features_last, plan_on_features
from tfengine.layers.axes.indexing import pad_right
from tfengine.network.protocol.arithmetic import Arithmetic, Weight
from tfengine.network.protocol.contexts import EmitContext, InferContext
from tfengine.network.protocol.layer import Layer, Plan
from tfengine.network.protocol.layout import arrange, fill_padding, fit_axis, zero_padding
from tfengine.network.protocol.padding import zero_padding_if_invariant
from tfengine.options import check_range
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.axes import resolve_axis, with_batch_axis
from tfengine.tensor.dim import DimKind
from tfengine.tensor.tensor import Raw


def _spectra(signal: Raw, frames: Raw, shift: int, size: int, fft_size: int, window: Callable[..., Raw]) -> Raw:
    """Return the first `frames` spectra [..., frames, bins] of `signal` [..., samples], continued with zeros."""
    # At least one frame: TensorFlow's transform refuses a batch with none.
    signal = fit_axis(signal, len(signal.shape) - 1, tf.maximum(frames - 1, 0) * shift + size)
    return tf.signal.stft(signal, size, shift, fft_size, window)[..., :frames, :]


@dataclass(frozen=True, kw_only=True)
class _ShortTime(Layer[Dim]):
    """What the transform and its inverse share. The plan's details are the new axis, as a formula."""

    frame_shift: int
    frame_size: int
    fft_size: int | None = None
    in_spatial_dims: Sequence[Dim | str] | None = None
    out_spatial_dims: Sequence[Dim] | None = None
    use_time_mask: bool = False

    def _time(self, x: Tensor) -> Dim:
        check_range(self, "frame_shift", "frame_size", "fft_size", least=1)
        if self.out_spatial_dims is not None and len(self.out_spatial_dims) != 1:
            raise OptionError("out_spatial_dims", "needs one Dim.")
        return resolve_axis(x, self.in_spatial_dims or "T")

    def _plan(self, x: Tensor, time: Dim, formula: Dim, feature: Dim, dtype: str) -> Plan[Dim]:
        new = self.out_spatial_dims[0] if self.out_spatial_dims else formula
        others = [dim for dim in with_batch_axis(x, 0).dims if dim not in (time, x.feature_dim)]
        output = Tensor(x.name, [*others, new, feature], dtype, time_dim=new, feature_dim=feature)
        return Plan(output=output, axes=(time,), details=formula, needs_whole_sequences=True)


@final
@dataclass(frozen=True, kw_only=True)
class StftLayer(_ShortTime):
    """Computes the short-time Fourier transform of a signal with one channel, as complex [B, frames, bins].

    It takes a Hann window of `frame_size` samples every `frame_shift` samples. `fft_size` defaults to `frame_size`. No
    window reaches past the end of its sequence. `use_time_mask` zeroes the batch's padding first.
    """

    layer_class = "stft"

    def infer(self, x: Tensor, ctx: InferContext) -> Plan[Dim]:
        time = self._time(x)
        if x.dtype != "float32" or (x.feature_dim not in (None, time) and x.dim != 1):
            raise UserError("needs a signal of floats with one channel: [B, T] or [B, T, 1].")
        bins = ctx.new_dim("frequency", (self.fft_size or self.frame_size) // 2 + 1, DimKind.Feature)
        frames = (time - (self.frame_size - 1)).ceildiv_right(self.frame_shift)
        plan = self._plan(x, time, frames, bins, "complex64")
        named = plan.output.dims[-2]
        return replace(plan, new_dims={named: frames}) if named.is_dynamic() and named != frames else plan

    def emit(self, plan: Plan[Dim], x: Tensor, ctx: EmitContext) -> Raw:
        raw = fill_padding(x, 0) if self.use_time_mask else x.raw_tensor
        order = [*plan.output.dims[:-2], *plan.axes]
        signal = tf.reshape(arrange(raw, x.dims, [*order, *x.without(order).dims]), list(map(ctx.size, order)))
        sizes = self.frame_shift, self.frame_size, self.fft_size or self.frame_size
        return _spectra(signal, ctx.size(plan.details), *sizes, tf.signal.hann_window)


@final
@dataclass(frozen=True, kw_only=True)
class IstftLayer(_ShortTime):
    """Inverts `stft` with the same options, by overlap and add: [B, frames, bins] becomes [B, samples, 1].

    If the Dim in `out_spatial_dims` has lengths already, the signal is cut or padded to them.
    """

    layer_class = "istft"

    def infer(self, x: Tensor, ctx: InferContext) -> Plan[Dim]:
        time, bins = self._time(x), (self.fft_size or self.frame_size) // 2 + 1
        if x.dtype != "complex64" or x.dim != bins:
            raise UserError(f"needs complex spectra with {bins} bins.")
        samples = time * self.frame_shift + max(self.frame_size - self.frame_shift, 0)
        return self._plan(x, time, samples, ctx.new_dim("channel", 1, DimKind.Feature), "float32")

    def emit(self, plan: Plan[Dim], x: Tensor, ctx: EmitContext) -> Raw:
        *others, new, _ = plan.output.dims
        if not ctx.has_lengths(new):
            ctx.define_lengths(new, ctx.lengths(plan.details), ctx.size(plan.details))
        raw = zero_padding(x, plan.axes) if ctx.batch_invariant or self.use_time_mask else x.raw_tensor
        order = [*others, *plan.axes]
        raw = arrange(pad_right(x.with_value(raw), plan.axes[0], 1), x.dims, [*order, *x.without(order).dims])
        window = tf.signal.inverse_stft_window_fn(self.frame_shift)
        signal = tf.signal.inverse_stft(
            raw, self.frame_size, self.frame_shift, self.fft_size or self.frame_size, window
        )
        return fit_axis(signal, len(others), ctx.size(new))[..., None]


@dataclass(frozen=True, kw_only=True)
class _MultichannelStft(Layer):
    frame_shift: int
    window: Literal["hanning", "blackman", "ones", "None"] = "hanning"
    use_rfft: Literal[True] = True
    nr_of_channels: int = 1
    pad_last_frame: bool = False

    @abstractmethod
    def _resolutions(self) -> list[tuple[int, int]]:
        """Return the size of the frame and of the transform, for each resolution."""

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        check_range(self, "frame_shift", "nr_of_channels", least=1)
        time, resolutions = resolve_axis(x, "T"), self._resolutions()
        if x.dtype != "float32" or x.without([time]).shape != (self.nr_of_channels,) or batch_dim not in x.dims:
            raise OptionError("nr_of_channels", f"needs a signal of floats, [B, T, {self.nr_of_channels}].")
        size = resolutions[0][0]
        if self.pad_last_frame:
            frames = (time - size).ceildiv_right(self.frame_shift) + 1
        else:
            frames = (time - (size - 1)).ceildiv_right(self.frame_shift)
        count = self.nr_of_channels * sum(fft_size // 2 + 1 for _, fft_size in resolutions)
        output = Tensor(ctx.path, [batch_dim, frames, ctx.new_dim("frequency", count, DimKind.Feature)], "complex64")
        return Plan(output=output, axes=(time,), needs_whole_sequences=True)

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        order = [batch_dim, *x.without([batch_dim, *plan.axes]).dims, *plan.axes]
        signal = arrange(zero_padding_if_invariant(x, plan.axes, ctx), x.dims, order)
        frames, parts = ctx.size(plan.output.dims[1]), []
        for size, fft_size in self._resolutions():
            parts += tf.unstack(_spectra(signal, frames, self.frame_shift, size, fft_size, self._window), axis=1)
        return tf.concat(parts, -1)

    def _window(self, size: Raw, dtype: Raw) -> Raw:
        if self.window == "hanning":
            return tf.signal.hann_window(size, dtype=dtype)
        if self.window == "blackman":
            return tf.constant(np.blackman(tf.get_static_value(size)), dtype)
        return tf.ones([size], dtype)


@final
@dataclass(frozen=True, kw_only=True)
class MultichannelStftLayer(_MultichannelStft):
    """Computes the short-time Fourier transform of each channel of [B, T, channels], and concatenates the spectra.

    With `pad_last_frame`, zeros complete a last frame, so that every sample is in one.
    """

    layer_class = "multichannel_stft_layer"

    frame_size: int
    fft_size: int

    def _resolutions(self) -> list[tuple[int, int]]:
        check_range(self, "frame_size", "fft_size", least=1)
        return [(self.frame_size, self.fft_size)]


@final
@dataclass(frozen=True, kw_only=True)
class MultiresolutionStftLayer(_MultichannelStft):
    """Concatenates a `multichannel_stft_layer` for each of `frame_sizes` and `fft_sizes`. The first sets the length."""

    layer_class = "multichannel_multiresolution_stft_layer"

    frame_sizes: Sequence[int]
    fft_sizes: Sequence[int]

    def _resolutions(self) -> list[tuple[int, int]]:
        check_range(self, "frame_sizes", "fft_sizes", least=1)
        if not self.frame_sizes or len(self.frame_sizes) != len(self.fft_sizes):
            raise OptionError("fft_sizes", 'needs one entry for each of "frame_sizes", and at least one.')
        return list(zip(self.frame_sizes, self.fft_sizes, strict=True))


@final
@dataclass(frozen=True, kw_only=True)
class DctLayer(Layer):
    """Computes the discrete cosine transform of the features, after cutting or padding them to `n`."""

    layer_class = "dct"
    takes_extra_axes = True

    type: Literal[1, 2, 3, 4] = 2
    n: int | None = None
    norm: Literal["ortho"] | None = None

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        check_range(self, "n", least=1)
        feature = feature_of(x, "float32")
        new = ctx.new_dim("cepstrum", self.n, DimKind.Feature) if self.n else feature
        if self.type == 1 and (self.norm or new.size == 1):
            raise OptionError("type", '1 needs at least two features, and no "norm".')
        return plan_on_features(x, new, "float32")

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        basis = tf.signal.dct(tf.eye(x.dim), self.type, self.n, norm=self.norm)  # a matmul also takes an empty batch
        return Arithmetic().project(features_last(plan, x), Weight(basis))


@final
@dataclass(frozen=True, kw_only=True)
class MelFilterbankLayer(Layer):
    """Applies triangular filters to a magnitude spectrum, evenly spaced on the mel scale from `f_min` to `f_max`."""

    layer_class = "mel_filterbank"
    takes_extra_axes = True

    sampling_rate: float = 16000
    fft_size: int = 1024
    nr_of_filters: int = 80
    f_min: float | None = None
    f_max: float | None = None

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        check_range(self, "sampling_rate", "nr_of_filters", least=1)
        if not x.dims or x.feature_dim != x.dims[-1] or x.dim != self.fft_size // 2 + 1 or x.dtype != "float32":
            raise OptionError("fft_size", f"needs {self.fft_size // 2 + 1} magnitudes on the input's last axis.")
        filters = ctx.new_dim("mel", self.nr_of_filters, DimKind.Feature)
        return Plan(output=with_batch_axis(x, 0).replacing({x.dims[-1]: filters}))

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        low, high = (np.log1p(hertz / 700) for hertz in (self.f_min or 0, self.f_max or self.sampling_rate / 2))
        edges = 700 * np.expm1(np.linspace(low, high, self.nr_of_filters + 2))
        bins = np.fft.rfftfreq(self.fft_size, 1 / self.sampling_rate)
        filters = [np.interp(bins, edges[first : first + 3], [0, 1, 0]) for first in range(self.nr_of_filters)]
        raw = arrange(x.raw_tensor, x.dims, [*plan.output.dims[:-1], x.dims[-1]])
        # Not `ctx.arithmetic`: features keep their full precision under `mixed_precision`.
        return Arithmetic().project(raw, Weight(tf.constant(np.stack(filters, 1), tf.float32)))
