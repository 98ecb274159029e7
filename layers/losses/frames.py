"""Pick the valid frames of an output and its target, so that a loss never sees padding."""

from tfengine.backend import tf
from tfengine.errors import OptionError
from tfengine.network.protocol.arithmetic import Labels, shape_of
from tfengine.network.protocol.contexts import EmitContext
from tfengine.network.protocol.layout import arrange, count_valid, padding_mask
from tfengine.network.protocol.logits import feature_logits
from tfengine.network.protocol.loss import LossSums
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


def row_sums(value: Raw, error: Raw, rows: Raw, target: Tensor) -> LossSums:
    """The score is per frame, and the error per row. With a further axis, a frame has several `rows`."""
    count = count_frames(target)
    if len(frame_dims(target)) <= (2 if target.time_dim or target.dynamic_dims else 1):
        return LossSums(value=value, error=error, count=count)
    return LossSums(value=value, error=error, count=count, unscored=tf.cast(tf.shape(rows)[0], tf.float32) - count)


def label_sequences(x: Tensor) -> Labels:
    """`x` is sparse, with a batch axis and a dynamic one."""
    values = tf.cast(arrange(x.raw_tensor, x.dims, frame_dims(x)), tf.int32)
    return Labels(values, x.lengths[x.dynamic_dims[0]])


def report_where(wrong: Raw, x: Tensor, problem: str, ctx: EmitContext) -> None:
    """Fail the step for the sequences in which `wrong`, which has the axes of `x`, is true outside the padding."""
    mask = padding_mask(x)
    others = [axis for axis, dim in enumerate(x.dims) if dim != batch_dim]
    marked = tf.reduce_any(wrong if mask is None else wrong & mask, others)
    ctx.report(marked if batch_dim in x.dims else marked[None], problem, fatal=True)


def within_classes(target: Tensor, ctx: EmitContext) -> Tensor:
    """Report a label outside the classes, which `one_hot` and a GPU's `gather` would turn into zeros.

    Returns the target with a valid label in its place, so that the step gets as far as the report.
    """
    if not target.sparse or target.dim is None:
        return target
    labels = tf.cast(target.raw_tensor, tf.int32) if target.dtype not in ("int32", "int64") else target.raw_tensor
    clipped = tf.minimum(tf.maximum(labels, 0), target.dim - 1)
    problem = f'the target "{target.name}" has a label outside 0 to {target.dim - 1}. Correct it, or its "dim"'
    report_where(tf.not_equal(labels, clipped), target, problem, ctx)
    return target.with_value(tf.cast(clipped, target.dtype))


def require_probabilities(output: Tensor, remedy: str, ctx: EmitContext) -> None:
    """The logarithm of a negative value would be clipped, and give a loss that means nothing."""
    problem = f'the loss needs probabilities, but the output is negative. Use the activation "softmax", or {remedy}'
    report_where(output.raw_tensor < 0, output, problem, ctx)


def refuse_second_softmax(output: Tensor, option: str) -> None:
    """For an `option` that declares the output to be logits."""
    if feature_logits(output, "softmax") is not None:
        problem = f'"{option}" says that the output holds logits, but it holds the probabilities of a softmax'
        raise OptionError("loss_opts", f"{problem}. Remove that option, or the softmax.")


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
        """[N] labels or [N, F] values. A sequence whose target has another length, or a wrong label, is reported."""
        pairs = dict(zip(frame_dims(self._output), frame_dims(target), strict=True))
        raw = within_classes(target, self._ctx).raw_tensor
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
