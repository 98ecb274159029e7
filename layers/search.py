"""Layers that choose labels in a search, and that take its result apart."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, final

from tfengine.backend import tf
from tfengine.errors import OptionError, UserError
from tfengine.layers.activations import safe_log
from tfengine.network.beams import DEAD, Beam
from tfengine.network.contexts import EmitContext, InferContext
from tfengine.network.layer import Layer, MultiSourceLayer, Plan
from tfengine.network.layout import arrange
from tfengine.options import check_range, parse_nested
from tfengine.tensor import Tensor, batch_dim
from tfengine.tensor.axes import with_batch_axis
from tfengine.tensor.tensor import Raw


@dataclass(frozen=True, kw_only=True)
class _Sampling:
    gold_mixin_prob: float = 0.0


def _gumbel(shape: Raw, ctx: EmitContext) -> Raw:
    """Added to log probabilities, this makes the largest a sample."""
    return -tf.math.log(-tf.math.log(tf.maximum(ctx.uniform(shape, "sample"), 1e-20)))


@final
@dataclass(frozen=True, kw_only=True)
class ChoiceLayer(MultiSourceLayer):
    """In a search, the next label of each of the `beam_size` best hypotheses. Otherwise that of the target.

    With `length_normalization`, the score of a hypothesis that has ended grows in proportion with each further step,
    so that all compete by their score per label.
    """

    layer_class = "choice"
    makes_features = takes_extra_axes = chooses = True

    beam_size: int
    input_type: Literal["prob", "log_prob", "logits"] = "prob"
    length_normalization: bool = True
    length_normalization_exponent: float = 1.0
    prob_scale: float = 1.0
    base_beam_score_scale: float = 1.0
    random_sample_scale: float = 0.0
    scheduled_sampling: bool | Mapping[str, Any] = False
    cheating: Literal[False] = False

    def reads_sources(self, *, searching: bool) -> bool:
        return searching or bool(self.scheduled_sampling)

    def guess_output(self, known: Sequence[Tensor], ctx: InferContext) -> Tensor | None:
        return Tensor(ctx.path, [batch_dim], sparse_dim=ctx.requested_dim) if ctx.requested_dim else None

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan:
        check_range(self, "beam_size", least=1)
        if not ctx.in_loop:
            raise UserError("has a meaning only inside the loop of a rec layer.")
        if not sources and "target" in ctx.refs:
            return Plan(output=ctx.refs["target"])
        if len(sources) != 1 or sources[0].dims != (batch_dim, sources[0].feature_dim):
            raise OptionError("from", "needs one source, with a score for each label: [B, labels].")
        labels = ctx.requested_dim or sources[0].dims[1]
        if labels.size != sources[0].dim:
            raise OptionError("target", f"has {labels.size} labels, but the source has {sources[0].dim} scores.")
        return Plan(output=Tensor(ctx.path, [batch_dim], sparse_dim=labels))

    def emit(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        if not sources:
            return ctx.refs["target"].raw_tensor
        x = sources[0]
        scores = {"prob": safe_log, "logits": tf.nn.log_softmax, "log_prob": tf.identity}[self.input_type](x.raw_tensor)
        scores = arrange(scores, x.dims, [*plan.output.dims, x.dims[-1]])
        if ctx.beam:
            return self._extend(ctx.beam, scores, ctx)
        options = self.scheduled_sampling if isinstance(self.scheduled_sampling, Mapping) else {}
        gold = tf.cast(ctx.refs["target"].raw_tensor, tf.int32)
        is_gold = (
            ctx.uniform(tf.shape(gold), "gold") < parse_nested("scheduled_sampling", _Sampling, options).gold_mixin_prob
        )
        return tf.where(is_gold, gold, tf.argmax(scores + _gumbel(tf.shape(scores), ctx), -1, tf.int32))

    def _extend(self, beam: Beam, scores: Raw, ctx: EmitContext) -> Raw:
        """`scores` is [beam, B, labels]. A hypothesis that has ended goes on with label 0, at no cost."""
        labels, so_far = scores.shape[-1], beam.scores * self.base_beam_score_scale
        if self.length_normalization:
            step = tf.cast(tf.maximum(ctx.build.loop_steps[-1], 1), tf.float32)
            grows = beam.ended
            if ctx.batch_invariant:  # alone, the search would have stopped by now
                grows &= tf.reduce_any(~beam.ended & (beam.scores > DEAD / 2), 0)
            so_far *= tf.where(grows, ((step + 1) / step) ** self.length_normalization_exponent, 1.0)
        scores = tf.broadcast_to(scores * self.prob_scale, [*tf.unstack(tf.shape(so_far)), labels])
        if self.random_sample_scale:
            scores += self.random_sample_scale * _gumbel(tf.shape(scores), ctx)
        totals = so_far[..., None] + tf.where(beam.ended[..., None], tf.one_hot(0, labels, 0.0, DEAD), scores)
        best, places = tf.math.top_k(tf.reshape(tf.transpose(totals, [1, 0, 2]), [-1, beam.size * labels]), beam.size)
        # The loop's beam is as wide as its widest choice.
        beam.scores = tf.transpose(tf.where(tf.range(beam.size) < self.beam_size, tf.maximum(best, DEAD), DEAD))
        beam.parents, beam.is_normalized = tf.transpose(places // labels), self.length_normalization
        return tf.transpose(places % labels)


@final
@dataclass(frozen=True, kw_only=True)
class DecideLayer(MultiSourceLayer):
    """The best hypothesis of a search, by its score or with `length_normalization` its score per label."""

    layer_class = "decide"
    decides = only_copies = True

    length_normalization: bool = False

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan:
        if ctx.in_loop:
            raise UserError("is supported only after the loop.")
        if len(sources) != 1:
            raise OptionError("from", 'needs one source. Join several with a "copy" layer.')
        if not ctx.searching:
            return Plan(output=sources[0])
        x = with_batch_axis(sources[0], 0)
        chosen = {dim: ctx.new_dim(f"time{x.axis(dim)}", None) for dim in x.dynamic_dims}
        return Plan(output=x.replacing(chosen), axes=x.dims, details=chosen)

    def emit(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        x = sources[0]
        if plan.details is None:
            return x.raw_tensor
        raw, rows = arrange(x.raw_tensor, x.dims, plan.axes), tf.range(ctx.size(batch_dim))
        all_lengths = {dim: (ctx.beam.scope if ctx.beam else ctx.build.scope).lengths(dim) for dim in plan.details}
        if ctx.beam:
            scores = ctx.beam.scores
            if self.length_normalization and x.time_dim:
                scores /= tf.cast(tf.reshape(all_lengths[x.time_dim], tf.shape(scores)), tf.float32)
            rows += tf.argmax(tf.where(tf.math.is_nan(scores), 0.0, scores), 0, tf.int32) * tf.size(rows)
        for old, new in plan.details.items():
            ctx.build.scope.define(new, tf.gather(all_lengths[old], rows), tf.shape(raw)[plan.axes.index(old)])
        return tf.gather(raw, rows)


@final
@dataclass(frozen=True)
class BeamScoresLayer(Layer):
    """The score of each hypothesis of a finished search."""

    layer_class = "choice_get_beam_scores"

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        return Plan(output=Tensor(ctx.path, [batch_dim]))

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        if ctx.beam is None or ctx.build.depth:
            raise UserError('needs the result of a search as its source. Set "only_on_search": True on it.')
        return tf.reshape(ctx.beam.scores, [-1])
