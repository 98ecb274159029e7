"""Losses that draw the embeddings of one class together, and push those of different classes apart."""

from dataclasses import dataclass
from typing import final

from tfengine.backend import tf
from tfengine.errors import OptionError
from tfengine.layers.losses.frames import count_frames, frame_dims, report_other_lengths
from tfengine.network.protocol.contexts import EmitContext
from tfengine.network.protocol.layout import arrange, fill_padding, fit_axis
from tfengine.network.protocol.loss import Loss, LossSums
from tfengine.options import check_range
from tfengine.tensor import Tensor, batch_dim
from tfengine.tensor.tensor import Raw


def _batch_major(x: Tensor) -> Raw:
    """Return the value as [B, ..., features], with zeros in its padding."""
    return arrange(fill_padding(x, 0), x.dims, [*frame_dims(x), *(dim for dim in x.dims if dim == x.feature_dim)])


@final
@dataclass(frozen=True, kw_only=True)
class DeepClusteringLoss(Loss):
    """The squared distance between the affinity matrices of a sequence's embeddings and of their sources.

    For each frequency bin, a frame of the output holds `embedding_dimension` values, and a frame of the target holds
    the share of each of the `nr_of_sources`.
    """

    loss_class = "deep_clustering"
    needs_whole_sequences = ignores_padding = True

    embedding_dimension: int
    nr_of_sources: int

    def __post_init__(self) -> None:
        check_range(self, "embedding_dimension", "nr_of_sources", least=1)

    def check(self, output: Tensor, target: Tensor) -> None:
        if not all(len(x.dims) == 3 and x.time_dim and x.feature_dim and x.dim for x in (output, target)):
            raise OptionError("loss", f'"deep_clustering" needs [B, T, F] twice, found {output} and {target}.')
        bins, rest = divmod(target.dim or 0, self.nr_of_sources)
        if rest or output.dim != bins * self.embedding_dimension:
            sizes = f"{output.dim} features of the output and the {target.dim} of the target"
            raise OptionError("loss_opts", f"the {sizes} do not give the same number of bins.")

    def emit(self, output: Tensor, target: Tensor, ctx: EmitContext) -> LossSums:
        report_other_lengths(output, frame_dims(output)[1], target, frame_dims(target)[1], ctx)
        embeddings = _batch_major(output)
        rows, frames = tf.shape(embeddings)[0], tf.shape(embeddings)[1]
        points = frames * ((target.dim or 0) // self.nr_of_sources)
        embeddings = tf.reshape(embeddings, [rows, points, self.embedding_dimension])
        shares = fit_axis(tf.cast(_batch_major(target), tf.float32), 1, frames)
        shares = tf.reshape(shares, [rows, points, self.nr_of_sources])

        def overlap(a: Raw, b: Raw) -> Raw:  # the inner product of two affinity matrices, without forming them
            return tf.reduce_sum(tf.square(tf.matmul(a, b, transpose_a=True)))

        value = overlap(embeddings, embeddings) - 2 * overlap(embeddings, shares) + overlap(shares, shares)
        return LossSums(value=value, error=None, count=count_frames(target))


@final
@dataclass(frozen=True, kw_only=True)
class TripletLoss(Loss):
    """Sums over all pairs of embeddings in the batch, so its value depends on which sequences share a batch.

    A pair of one class costs its cosine distance, and any other pair what that distance lacks to `margin`. The output
    [B, 3 F] joins an anchor, an example of its class and one of another, and the target has these three labels. With
    `multi_view_training` the output is [B, 6 F], and its second half holds the same three in another view.
    """

    loss_class = "triplet_loss"
    needs_whole_sequences = True

    margin: float
    multi_view_training: bool = False

    def check(self, output: Tensor, target: Tensor) -> None:
        parts = 6 if self.multi_view_training else 3
        if frame_dims(output) != [batch_dim] or not output.feature_dim or (output.dim or 1) % parts:
            raise OptionError("loss", f'"triplet_loss" needs {parts} embeddings as [B, {parts} F], found {output}.')
        if not target.sparse or target.shape not in ((3,), (None,)):
            raise OptionError("target", f'"triplet_loss" needs three labels for each sequence, found {target}.')

    def emit(self, output: Tensor, target: Tensor, ctx: EmitContext) -> LossSums:
        problem = f'the target "{target.name}" has to hold three labels. Correct the data'
        ctx.report(tf.not_equal(ctx.lengths(frame_dims(target)[1]), 3), problem, fatal=True)
        labels = tf.reshape(tf.transpose(fit_axis(_batch_major(target), 1, 3)), [-1])
        is_same = tf.equal(labels[:, None], labels)
        parts = tf.split(_batch_major(output), 6 if self.multi_view_training else 3, 1)
        triplets = [(0, 4, 5), (1, 4, 2)] if self.multi_view_training else [(0, 1, 2)]
        value = 0.0
        for triplet in triplets:
            unit = tf.nn.l2_normalize(tf.concat([parts[index] for index in triplet], 0), 1, 1e-15)
            distances = 1 - tf.matmul(unit, unit, transpose_b=True)
            value += tf.reduce_sum(tf.where(is_same, distances, tf.nn.relu(self.margin - distances))) / 2
        return LossSums(value=value, error=None, count=9 * len(triplets) * tf.cast(ctx.size(batch_dim), tf.float32))
