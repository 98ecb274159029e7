"""Pick the valid frames of an output and its target, so that a loss never sees padding."""

from tfengine.arithmetic.plain import shape_of
from tfengine.backend import tf
from tfengine.errors import OptionError
from tfengine.network.contexts import EmitContext
from tfengine.network.layout import arrange, count_valid, padding_mask
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.tensor import Raw


def frame_dims(x: Tensor) -> list[Dim]:
    """All axes but the feature: batch, then time, then the rest."""
    return sorted(
        (dim for dim in x.dims if dim != x.feature_dim), key=lambda dim: (dim != batch_dim, dim != x.time_dim)
    )


def count_frames(x: Tensor) -> Raw:
    """The frames of the batch or, if there is no time axis, its sequences."""
    dims = [dim for dim in x.dims if dim in (batch_dim, x.time_dim or next(iter(x.dynamic_dims), None))]
    return tf.reduce_sum(count_valid(x, dims))


def sparse_labels(labels: Raw, kept: Raw) -> Raw:
    """The kept labels of each sequence, moved together."""
    return tf.ragged.boolean_mask(labels, kept).to_sparse()


def check_frames(output: Tensor, target: Tensor) -> None:
    ours, theirs = frame_dims(output), frame_dims(target)
    pairs = zip(ours, theirs, strict=False)
    if len(ours) != len(theirs) or any(a.size != b.size and None not in (a.size, b.size) for a, b in pairs):
        raise OptionError("target", f"the axes of {target} do not pair with those of the output, {output.describe()}.")
    if (output.dim or 1) != (target.dim or 1):
        raise OptionError("target", f'{target} has size {target.dim}, but the output has {output.dim}. Change "n_out".')


class Frames:
    """The frames of `output` that lie within its lengths, as rows."""

    def __init__(self, output: Tensor, ctx: EmitContext) -> None:
        self._output, self._ctx = output, ctx
        self._dims = [dim for dim in output.dims if dim != output.feature_dim]
        self._shape = [
            size for dim, size in zip(output.dims, shape_of(output.raw_tensor), strict=True) if dim in self._dims
        ]
        mask = padding_mask(output, self._dims)
        if mask is not None and output.feature_dim:
            mask = tf.reduce_any(mask, output.axis(output.feature_dim))
        self._indices = None if mask is None else tf.where(tf.broadcast_to(mask, self._shape))

    def of_output(self, raw: Raw | None = None) -> Raw:
        """[N, F] from the output, or from `raw`, which has the output's axes."""
        raw = self._output.raw_tensor if raw is None else raw
        return self._rows(self._output, raw, self._dims)

    def of_target(self, target: Tensor) -> Raw:
        """[N] labels or [N, F] values. A sequence whose target has another length is reported."""
        pairs = dict(zip(frame_dims(self._output), frame_dims(target), strict=True))
        raw = target.raw_tensor
        for (ours, theirs), size in zip([(dim, pairs[dim]) for dim in self._dims], self._shape, strict=True):
            if ours != theirs and (ours.is_dynamic() or theirs.is_dynamic()):
                differs = tf.not_equal(
                    self._output.lengths.get(ours, ours.size), target.lengths.get(theirs, theirs.size)
                )
                problem = f'the output and its target "{target.name}" differ in length. Fix the data, or the strides'
                self._ctx.report(differs, problem, fatal=True)
                # Make up for a shorter target, so that the step gets as far as that report.
                missing = tf.maximum(size - tf.shape(raw)[target.axis(theirs)], 0)
                raw = tf.pad(raw, [[0, missing if dim == theirs else 0] for dim in target.dims])
        rows = self._rows(target, raw, [pairs[dim] for dim in self._dims])
        return tf.cast(rows[:, 0], tf.int32) if target.sparse else tf.cast(rows, tf.float32)

    def _rows(self, x: Tensor, raw: Raw, dims: list[Dim]) -> Raw:
        raw = arrange(raw, x.dims, [*dims, *(dim for dim in x.dims if dim not in dims)])
        if self._indices is not None:
            raw = tf.gather_nd(raw, self._indices)
        return tf.reshape(raw, [-1, x.dim if x.feature_dim else 1])
