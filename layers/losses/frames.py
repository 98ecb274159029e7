"""Pick the valid frames of an output and its target, so that a loss never sees padding."""

from tfengine.backend import tf
from tfengine.errors import OptionError
from tfengine.network.protocol.arithmetic import Labels, shape_of
from tfengine.network.protocol.contexts import EmitContext
from tfengine.network.protocol.layout import arrange, count_valid, fit_axis, padding_mask, zero_padding
from tfengine.network.protocol.logits import feature_logits
from tfengine.network.protocol.loss import LossSums
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.tensor import Raw


def frame_dims(x: Tensor) -> list[Dim]:
    """Return all axes of `x` except the feature axis: batch, then time, then the rest."""
    return sorted(
        (dim for dim in x.dims if dim != x.feature_dim), key=lambda dim: (dim != batch_dim, dim != x.time_dim)
    )


def count_frames(x: Tensor) -> Raw:
    """Return the number of valid frames in the batch or, if there is no time axis, of its sequences."""
    time = x.time_dim or next(iter(x.dynamic_dims), None)
    dims = [dim for dim in x.dims if dim in (batch_dim, time)]
    return tf.reduce_sum(count_valid(x, dims))


def row_sums(value: Raw, error: Raw, rows: Raw, target: Tensor) -> LossSums:
    """Return the sums of a framewise loss, whose score is per frame and whose error is per row of `rows` [N, F].

    The two counts differ if the target has another axis besides batch, time and feature.
    """
    count = count_frames(target)
    counted_axes = 2 if target.time_dim or target.dynamic_dims else 1
    if len(frame_dims(target)) <= counted_axes:
        return LossSums(value=value, error=error, count=count)
    return LossSums(value=value, error=error, count=count, unscored=tf.cast(tf.shape(rows)[0], tf.float32) - count)


def wrong_rows(scores: Raw, targets: Raw) -> Raw:
    """Return [N]: 1 where the best class of `scores` [N, F] is not that of `targets`, [N] or [N, F], and else 0."""
    labels = targets if targets.dtype.is_integer else tf.argmax(targets, 1, tf.int32)
    return tf.cast(tf.not_equal(tf.argmax(scores, 1, tf.int32), labels), tf.float32)


def label_sequences(x: Tensor) -> Labels:
    """Return a sparse tensor with a batch axis and one dynamic axis as `Labels`."""
    values = tf.cast(arrange(x.raw_tensor, x.dims, frame_dims(x)), tf.int32)
    return Labels(values, x.lengths[x.dynamic_dims[0]])


def report_where(wrong: Raw, x: Tensor, problem: str, ctx: EmitContext) -> None:
    """Fail the step for the sequences in which `wrong`, which has the axes of `x`, is true outside the padding."""
    if not ctx.can_report:
        return
    mask = padding_mask(x)
    others = [axis for axis, dim in enumerate(x.dims) if dim != batch_dim]
    marked = tf.reduce_any(wrong if mask is None else wrong & mask, others)
    ctx.report(marked if batch_dim in x.dims else marked[None], problem, fatal=True)


def check_labels(target: Tensor, ctx: EmitContext) -> Tensor:
    """Report a label outside the classes, which `one_hot` and a GPU's `gather` would turn into zeros.

    Returns the target with such labels clipped, so that the step gets as far as the report.
    """
    if not target.sparse or target.dim is None:
        return target
    if not ctx.can_report:
        is_known = tf.reduce_all((zero_padding(target) >= 0) & (zero_padding(target) < target.dim))
        with tf.control_dependencies([tf.debugging.Assert(is_known, ["the target has an unknown label"])]):
            return target.with_value(tf.identity(target.raw_tensor))
    labels = tf.cast(target.raw_tensor, tf.int32) if target.dtype not in ("int32", "int64") else target.raw_tensor
    clipped = tf.minimum(tf.maximum(labels, 0), target.dim - 1)
    problem = f'the target "{target.name}" has a label outside 0 to {target.dim - 1}. Correct it, or its "dim"'
    report_where(tf.not_equal(labels, clipped), target, problem, ctx)
    return target.with_value(tf.cast(clipped, target.dtype))


def require_probabilities(output: Tensor, remedy: str, ctx: EmitContext) -> None:
    """Report negative outputs, whose logarithm would be clipped and give a meaningless loss."""
    problem = f'the loss needs probabilities, but the output is negative. Use the activation "softmax", or {remedy}'
    report_where(output.raw_tensor < 0, output, problem, ctx)


def refuse_second_softmax(output: Tensor, option: str) -> None:
    """Raise an `OptionError` if the output comes from a softmax although `option` says that it holds logits."""
    if feature_logits(output, "softmax") is not None:
        problem = f'"{option}" says that the output holds logits, but it holds the probabilities of a softmax'
        raise OptionError("loss_opts", f"{problem}. Remove that option, or the softmax.")


def _spare_axes(output: Tensor, target: Tensor) -> list[Dim]:
    """Return the output's axes that the target has no partner for, if all have size 1, as pooling leaves them."""
    spare = frame_dims(output)[len(frame_dims(target)) :]
    return spare if all(dim.size == 1 and dim not in target.dims for dim in spare) else []


def check_frames(output: Tensor, target: Tensor) -> None:
    """Raise an `OptionError` unless the output and the target have matching frames and equally many features."""
    output_dims, target_dims = frame_dims(output.without(_spare_axes(output, target))), frame_dims(target)
    pairs = zip(output_dims, target_dims, strict=False)
    if len(output_dims) != len(target_dims) or any(a.size != b.size and None not in (a.size, b.size) for a, b in pairs):
        problem = f"the axes of {target} do not pair with those of the output, {output.describe()}."
        if output.dynamic_dims and not target.dynamic_dims:
            problem += (
                " Pool the output over time. Or, if the input is integer features such as pixels, convert it to "
                "floats: integers are read as a sequence of labels."
            )
        raise OptionError("target", problem)
    if (output.dim or 1) != (target.dim or 1):
        raise OptionError("target", f'{target} has size {target.dim}, but the output has {output.dim}. Change "n_out".')


def report_other_lengths(output: Tensor, output_dim: Dim, target: Tensor, target_dim: Dim, ctx: EmitContext) -> None:
    """Fail the step for the sequences whose output and target differ in length along these axes."""
    lengths = output.lengths.get(output_dim, output_dim.size), target.lengths.get(target_dim, target_dim.size)
    problem = f'the output and its target "{target.name}" differ in length. Fix the data, or the strides'
    if output_dim.is_dynamic() or target_dim.is_dynamic():
        ctx.report(tf.not_equal(*lengths), problem, fatal=True)


class ValidFrames:
    """Selects the valid frames of `output`, and the same frames of its target, as N rows."""

    def __init__(self, output: Tensor, ctx: EmitContext) -> None:
        self._output, self._ctx = output, ctx
        # Reading the shape of a softmax would compute it, although a loss on its logits has no use for it.
        if (logits := feature_logits(output, "softmax")) is not None:
            output = output.with_value(logits)
        self._dims = [dim for dim in output.dims if dim != output.feature_dim]
        self._shape = [
            size for dim, size in zip(output.dims, shape_of(output.raw_tensor), strict=True) if dim in self._dims
        ]
        mask = padding_mask(output, self._dims)
        if mask is not None and output.feature_dim:
            mask = tf.reduce_any(mask, output.axis(output.feature_dim))
        self._indices = None if mask is None else tf.where(tf.broadcast_to(mask, self._shape))

    def of_output(self, raw: Raw | None = None) -> Raw:
        """Return the rows [N, F] of the output, or of `raw`, which has the output's axes."""
        raw = self._output.raw_tensor if raw is None else raw
        return self._rows(self._output, raw, self._dims)

    def in_place(self, raw: Raw) -> tuple[Raw, Raw | None]:
        """Return `raw`, which has the output's axes, as [..., F], and the numbers [N] of its valid rows or None."""
        output = self._output
        raw = arrange(raw, output.dims, [*self._dims, *output.without(self._dims).dims])
        raw.set_shape([*raw.shape[:-1], output.dim])
        if self._indices is None:
            return raw, None
        positions, rows = tf.cast(self._indices, tf.int32), 0
        for axis, size in enumerate(self._shape):
            rows = rows * size + positions[:, axis]
        return raw, rows

    def of_target(self, target: Tensor) -> Raw:
        """Return the target's labels [N] or values [N, F]. A wrong length or label is reported."""
        if spare := _spare_axes(self._output, target):
            wider = target.with_dims([*target.dims, *spare], feature_dim=target.feature_dim)
            target = wider.with_value(arrange(target.raw_tensor, target.dims, wider.dims))
        pairs = dict(zip(frame_dims(self._output), frame_dims(target), strict=True))
        raw = check_labels(target, self._ctx).raw_tensor
        for output_dim, size in zip(self._dims, self._shape, strict=True):
            target_dim = pairs[output_dim]
            if output_dim != target_dim and (output_dim.is_dynamic() or target_dim.is_dynamic()):
                report_other_lengths(self._output, output_dim, target, target_dim, self._ctx)
                # Pad a shorter target, so that the step gets as far as that report.
                missing = tf.maximum(size - tf.shape(raw)[target.axis(target_dim)], 0)
                raw = tf.pad(raw, [[0, missing if dim == target_dim else 0] for dim in target.dims])
        rows = self._rows(target, raw, [pairs[dim] for dim in self._dims])
        return tf.cast(rows[:, 0], tf.int32) if target.sparse else tf.cast(rows, tf.float32)

    def _rows(self, x: Tensor, raw: Raw, dims: list[Dim]) -> Raw:
        raw = arrange(raw, x.dims, [*dims, *(dim for dim in x.dims if dim not in dims)])
        if self._indices is not None:
            raw = tf.gather_nd(raw, self._indices)
        return tf.reshape(raw, [-1, x.dim if x.feature_dim else 1])


class AllFrames(ValidFrames):
    """Selects all frames, with the padding, so that the rows can be reshaped to the output's axes."""

    def __init__(self, output: Tensor, ctx: EmitContext) -> None:
        super().__init__(output, ctx)
        self._indices = None

    def of_target(self, target: Tensor) -> Raw:
        return super().of_target(target.with_value(zero_padding(target)))

    def _rows(self, x: Tensor, raw: Raw, dims: list[Dim]) -> Raw:
        for dim, size in zip(dims, self._shape, strict=True):
            if dim not in self._dims:  # the target's own axis may be padded further
                raw = fit_axis(raw, x.axis(dim), size)
        return super()._rows(x, raw, dims)
