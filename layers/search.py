"""Layers that choose labels in a search, and that take its result apart."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, final

from tfengine.arithmetic.plain import shape_of
from tfengine.backend import tf
from tfengine.errors import OptionError, UserError
from tfengine.layers.activations import safe_log
from tfengine.network.protocol.beams import DEAD, Beam
from tfengine.network.protocol.contexts import EmitContext, InferContext
from tfengine.network.protocol.extra_axes import spread
from tfengine.network.protocol.layer import Layer, MultiSourceLayer, Plan
from tfengine.network.protocol.layout import arrange
from tfengine.network.protocol.logits import carried
from tfengine.options import call_with_accepted, check_range, parse_nested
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

    With `length_normalization`, the score of a hypothesis that has ended grows with each further step, so that all
    compete by their score per label. `prob_scale` and `base_beam_score_scale` weigh the new and the earlier scores.
    `random_sample_scale` adds Gumbel noise, so with 1 and a beam of 1 the search samples. `scheduled_sampling` samples
    outside search too; as `{"gold_mixin_prob": 0.8}` it keeps that share of the target's labels. `cheating` keeps the
    target as the last hypothesis, and with "exclusive" only there. With `keep_beams`, hypotheses do not compete with
    each other. `custom_score_combine` gives the total scores [B, beam, labels] from `scores_in` and `scores_base`; its
    `layer` has the `explicit_search_sources`. The `input_type` "regression" hands the source on as it is.
    """

    layer_class = "choice"
    makes_features = takes_extra_axes = chooses = True

    beam_size: int
    input_type: Literal["prob", "log_prob", "logits", "regression"] = "prob"
    length_normalization: bool = True
    length_normalization_exponent: float = 1.0
    prob_scale: float = 1.0
    base_beam_score_scale: float = 1.0
    random_sample_scale: float = 0.0
    scheduled_sampling: bool | Mapping[str, Any] = False
    cheating: bool | Literal["exclusive"] | None = False
    keep_beams: bool = False
    custom_score_combine: Callable[..., Any] | None = None
    explicit_search_sources: Sequence[str] | None = None

    def references(self) -> dict[str, str]:
        return {
            f"explicit_search_sources {index}": name for index, name in enumerate(self.explicit_search_sources or ())
        }

    def reads_sources(self, *, searching: bool) -> bool:
        return searching or bool(self.scheduled_sampling)

    def guess_output(self, known: Sequence[Tensor], ctx: InferContext) -> Tensor | None:
        if self.input_type == "regression":
            return super().guess_output([], ctx)
        return Tensor(ctx.path, [batch_dim], sparse_dim=ctx.requested_dim) if ctx.requested_dim else None

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan:
        check_range(self, "beam_size", least=1)
        self._gold_share()
        if not ctx.in_loop:
            raise UserError("has a meaning only inside the loop of a rec layer.")
        if self.explicit_search_sources and not self.custom_score_combine:
            raise OptionError("explicit_search_sources", 'are for a "custom_score_combine". Add one, or remove them.')
        if not sources and "target" in ctx.refs:
            return Plan(output=ctx.refs["target"])
        if len(sources) != 1 or sources[0].dims != (batch_dim, sources[0].feature_dim):
            raise OptionError("from", "needs one source, with a score for each label: [B, labels].")
        if self.input_type == "regression":
            if self.beam_size > 1 or self.scheduled_sampling or self.cheating:
                raise OptionError("input_type", '"regression" needs a "beam_size" of 1, and no sampling or cheating.')
            return Plan(output=sources[0])
        labels = ctx.requested_dim or sources[0].dims[1]
        if labels.size != sources[0].dim:
            raise OptionError("target", f"has {labels.size} labels, but the source has {sources[0].dim} scores.")
        return Plan(output=Tensor(ctx.path, [batch_dim], sparse_dim=labels))

    def ignores_padding(self, plan: Plan, x: Tensor | None) -> bool:
        return self.base_beam_score_scale == 1 and not self.custom_score_combine

    def emit(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        if not sources:
            return ctx.refs["target"].raw_tensor
        x = sources[0]
        if self.input_type == "regression":
            return spread(x, plan.output, ctx.build.scope).raw_tensor
        scores = {"prob": safe_log, "logits": tf.nn.log_softmax, "log_prob": tf.identity}[self.input_type](x.raw_tensor)
        scores = arrange(scores, x.dims, [*plan.output.dims, x.dims[-1]])
        if ctx.beam:
            return self._extend(ctx.beam, scores, ctx)
        gold = tf.cast(ctx.refs["target"].raw_tensor, tf.int32)
        is_gold = ctx.uniform(tf.shape(gold), "gold") < self._gold_share()
        return tf.where(is_gold, gold, tf.argmax(scores + _gumbel(tf.shape(scores), ctx), -1, tf.int32))

    def _gold_share(self) -> float:
        options = self.scheduled_sampling if isinstance(self.scheduled_sampling, Mapping) else {}
        return parse_nested("scheduled_sampling", _Sampling, options).gold_mixin_prob

    def _extend(self, beam: Beam, scores: Raw, ctx: EmitContext) -> Raw:
        """`scores` is [beam, B, labels]. A hypothesis that has ended goes on with label 0, at no cost."""
        labels, so_far = scores.shape[-1], beam.scores * self.base_beam_score_scale
        if self.length_normalization:
            step = tf.cast(tf.maximum(ctx.build.loop_steps[-1], 1), tf.float32)
            so_far *= tf.where(beam.ended, ((step + 1) / step) ** self.length_normalization_exponent, 1.0)
        scores = tf.broadcast_to(scores * self.prob_scale, [*tf.unstack(tf.shape(so_far)), labels])
        if self.random_sample_scale:
            scores += self.random_sample_scale * _gumbel(tf.shape(scores), ctx)
        scores = tf.transpose(tf.where(beam.ended[..., None], tf.one_hot(0, labels, 0.0, DEAD), scores), [1, 0, 2])
        so_far = tf.transpose(so_far)[..., None]
        totals = self._combined(scores, so_far, beam, ctx) if self.custom_score_combine else so_far + scores
        best, places = self._best(totals, beam, ctx)
        # The loop's beam is as wide as its widest choice.
        best = tf.transpose(tf.where(tf.range(beam.size) < self.beam_size, tf.maximum(best, DEAD), DEAD))
        places = tf.transpose(places)
        if beam.finished is not None:
            best = tf.where(beam.finished, beam.scores, best)
            places = tf.where(beam.finished, [[place * labels] for place in range(beam.size)], places)
        beam.scores, beam.parents, beam.is_normalized = best, places // labels, self.length_normalization
        return places % labels

    def _best(self, totals: Raw, beam: Beam, ctx: EmitContext) -> tuple[Raw, Raw]:
        """From [B, beam, labels], the new scores and their places among all continuations, each [B, beam]."""
        labels, last = totals.shape[-1], self.beam_size - 1
        flat = tf.reshape(totals, [-1, beam.size * labels])
        if self.cheating:  # the last hypothesis is the target, which begins as the first
            parent = tf.where(ctx.build.loop_steps[-1] > 0, last, 0)
            gold = (parent * labels + tf.cast(ctx.refs["target"].raw_tensor, tf.int32))[:, None]
            gold_score = tf.gather(flat, gold, batch_dims=1)
            if self.cheating == "exclusive":
                flat = tf.where(tf.equal(tf.range(beam.size * labels), gold), DEAD, flat)
        if self.keep_beams:  # each hypothesis keeps its place, and gets its share of the beam in labels
            alive = tf.maximum(tf.math.count_nonzero(beam.scores > DEAD / 2, 0, dtype=tf.int32), 1)[:, None]
            if not ctx.batch_invariant:
                alive = tf.fill(tf.shape(alive), tf.reduce_max(alive))
            share, slots = tf.maximum(self.beam_size // alive, 1), tf.range(beam.size)
            ranked = tf.math.top_k(tf.reshape(flat, tf.shape(totals)), min(beam.size, labels)).indices
            ranks = tf.minimum(slots % share, ranked.shape[-1] - 1)
            chosen = tf.gather(
                tf.reshape(ranked, [-1, beam.size * ranked.shape[-1]]),
                slots // share * ranked.shape[-1] + ranks,
                batch_dims=1,
            )
            places = slots // share * labels + chosen
            best = tf.where(slots % share < labels, tf.gather(flat, places, batch_dims=1), DEAD)
        else:
            best, places = tf.math.top_k(flat, beam.size)
        if not self.cheating:
            return best, places
        is_last = tf.equal(tf.range(beam.size), last)
        return tf.where(is_last, gold_score, best), tf.where(is_last, gold, places)

    def _combined(self, scores: Raw, so_far: Raw, beam: Beam, ctx: EmitContext) -> Raw:
        """The user's function sees each sequence's hypotheses side by side, also within a batch axis."""
        assert self.custom_score_combine
        explicit = []
        for x in (ctx.refs[role] for role in self.references()):
            own = with_batch_axis(x.without([beam.dim]), 0)
            raw = spread(x, own.with_dims([batch_dim, beam.dim, *own.dims[1:]]), ctx.build.scope).raw_tensor
            merged = tf.reshape(raw, [-1, *shape_of(raw)[2:]])
            lengths = {dim: tf.repeat(ctx.build.scope.lengths(dim), beam.size) for dim in own.dynamic_dims}
            explicit.append(ctx.dialect.layer(own.with_value(merged, lengths), ctx))
        offered = {
            "layer": ctx.dialect.layer(None, ctx, **{**vars(self), "explicit_search_sources": explicit}),
            "scores_in": scores,
            "scores_base": so_far,
            "t": ctx.build.loop_steps[-1],
            "end_flags": tf.transpose(beam.ended),
            "batch_dim": ctx.size(batch_dim),
            "scores_beam_in": beam.size,
            "base_beam_in": beam.size,
        }
        totals = tf.ensure_shape(
            call_with_accepted("custom_score_combine", self.custom_score_combine, offered), scores.shape
        )
        return tf.where(so_far > DEAD / 2, totals, DEAD)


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
        return carried(raw, lambda value: tf.gather(value, rows), plan.axes, plan.axes)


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
