"""Spectra of a signal, computed in the graph."""

from dataclasses import dataclass
from typing import final

import numpy as np

from tfengine.backend import tf
from tfengine.errors import OptionError, UserError
from tfengine.network.protocol.arithmetic import Arithmetic, Weight
from tfengine.network.protocol.contexts import EmitContext, InferContext
from tfengine.network.protocol.layer import Layer, Plan
from tfengine.network.protocol.layout import arrange, fill_padding
from tfengine.options import check_range
from tfengine.tensor import Tensor, batch_dim
from tfengine.tensor.axes import resolve_axis, with_batch_axis
from tfengine.tensor.dim import DimKind
from tfengine.tensor.tensor import Raw


@final
@dataclass(frozen=True, kw_only=True)
class StftLayer(Layer):
    """Computes the short-time Fourier transform of a signal with one channel, as complex [B, frames, bins].

    It takes a Hann window of `frame_size` samples every `frame_shift` samples. `fft_size` defaults to `frame_size`. No
    window reaches past the end of its sequence. `use_time_mask` zeroes the batch's padding first.
    """

    layer_class = "stft"

    frame_shift: int
    frame_size: int
    fft_size: int | None = None
    use_time_mask: bool = False

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        check_range(self, "frame_shift", "frame_size", "fft_size", least=1)
        time = resolve_axis(x, "T")
        if x.dtype != "float32" or x.without([batch_dim, time]).batch_shape not in ((), (1,)):
            raise UserError("needs a signal of floats with one channel: [B, T] or [B, T, 1].")
        bins = ctx.new_dim("frequency", (self.fft_size or self.frame_size) // 2 + 1, DimKind.Feature)
        frames = (time - (self.frame_size - 1)).ceildiv_right(self.frame_shift)
        output = Tensor(ctx.path, [batch_dim, frames, bins], "complex64")
        return Plan(output=output, axes=(time,), needs_whole_sequences=True)

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        raw = fill_padding(x, 0) if self.use_time_mask else x.raw_tensor
        order = [batch_dim, *plan.axes]
        signal = tf.reshape(arrange(raw, x.dims, [*order, *x.without(order).dims]), list(map(ctx.size, order)))
        # Pad by one window: TensorFlow's transform refuses a batch with no frames.
        signal = tf.pad(signal, [[0, 0], [0, self.frame_size]])
        spectra = tf.signal.stft(signal, self.frame_size, self.frame_shift, self.fft_size or self.frame_size)
        return spectra[:, : ctx.size(plan.output.dims[1])]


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
        if x.feature_dim != x.dims[-1] or x.dim != self.fft_size // 2 + 1 or x.dtype != "float32":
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
