"""Layers that choose labels in a search, and that read its result."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self, final

from tfengine.backend import tf
from tfengine.errors import OptionError, UserError
from tfengine.layers.activations import safe_log
from tfengine.layers.axes.indexing import only_source
from tfengine.network.protocol.arithmetic import shape_of
from tfengine.network.protocol.capabilities import ReadsState
from tfengine.network.protocol.contexts import Beam, EmitContext, InferContext
from tfengine.network.protocol.label_constraints import LabelConstraints
from tfengine.network.protocol.layer import MultiSourceLayer, Plan
from tfengine.network.protocol.layout import arrange, broadcast
from tfengine.network.protocol.logits import move_with_logits
from tfengine.network.protocol.search import (
    CHOSEN_PARENTS,
    CHOSEN_SCORES,
    EMPTY_SCORE,
    Choice,
    LabelChooser,
    PicksHypothesis,
)
from tfengine.options import call_with_accepted, check_range, parse_nested
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.axes import with_batch_axis
from tfengine.tensor.tensor import Raw


@dataclass(frozen=True, kw_only=True)
class _ScheduledSampling:
    gold_mixin_prob: float = 0.0


def _gumbel_noise(shape: Raw, ctx: EmitContext) -> Raw:
    """Return Gumbel noise. The argmax of log probabilities plus this noise is a sample of their distribution."""
    return -tf.math.log(-tf.math.log(tf.maximum(ctx.uniform(shape, "sample"), 1e-20)))


@dataclass(frozen=True, kw_only=True)
class ChoiceLayer(LabelChooser):
    """Chooses the next label of the `beam_size` best hypotheses in a search. Otherwise it gives the target's label.

    With `length_normalization`, the score of a hypothesis that has ended grows with each further step, so that all
    compete by their score per label. `prob_scale` and `base_beam_score_scale` weight the new and the earlier scores.
    `random_sample_scale` adds Gumbel noise, so with 1 and a beam of 1 the search samples. `scheduled_sampling` samples
    outside search too; as `{"gold_mixin_prob": 0.8}` it keeps that share of the target's labels. `cheating` keeps the
    target as the last hypothesis, and with "exclusive" only there. With `keep_beams`, hypotheses do not compete with
    each other. `custom_score_combine` gives the total scores [B, beam, labels] from `scores_in` and `scores_base`. It
    may also take `t`, `end_flags`, `batch_dim`, `scores_beam_in`, `base_beam_in` and `layer`, which has `output.dim`,
    the options and the `explicit_search_sources`. The `input_type` "regression" passes the source on unchanged.

    In a search, `prefix` forces the first labels, at no cost. An entry that is a list allows any of its labels. After
    the prefix, the labels in `suppress` are never chosen, and those in `suppress_first` not in the first step.

    `search` overrides whether the task searches. If it is off while another choice of the loop searches, the target's
    label is taken, and its score is added unless `add_to_beam_scores` is off.

    With several sources and a `target` for each, it picks the best combinations of their labels, from the best
    `source_beam_sizes` labels of each. `"<name>/out_0"`, `"<name>/out_1"` and so on give those labels.
    """

    layer_class = "choice"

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
    prefix: Sequence[int | Sequence[int]] = ()
    suppress: Sequence[int] = ()
    suppress_first: Sequence[int] = ()
    custom_score_combine: Callable[..., Any] | None = None
    explicit_search_sources: Sequence[str] | Mapping[str, str] | None = None
    explicit_search_source: str | None = None
    search: bool | None = None
    add_to_beam_scores: bool | None = None
    source_beam_sizes: Sequence[int] | None = None
    part: int | None = None
    """With several sources, the one whose label this layer chooses."""
    after: str | None = None
    """With several sources, the layer that chooses the label of the source before."""

    def num_hypotheses(self) -> int:
        return self.beam_size if self.prunes() else 1

    def prunes(self) -> bool:
        return self.search is not False

    def needs_only_best_labels(self) -> bool:
        reads_all_labels = self.cheating or self.keep_beams or self.custom_score_combine or self.random_sample_scale
        return type(self) is ChoiceLayer and self.prunes() and self.prob_scale > 0 and not reads_all_labels

    def constraints(self) -> LabelConstraints:
        prefix = [[entry] if isinstance(entry, int) else entry for entry in self.prefix]
        return LabelConstraints(prefix, self.suppress, self.suppress_first)

    def with_default_search(self, searches: bool) -> Self:
        return replace(self, search=searches) if self.search is None else self

    def references(self) -> dict[str, str]:
        names = {f"explicit_search_sources {key}": name for key, name in self._explicit_sources().items()}
        return names | {"after": self.after} if self.after else names

    def _explicit_sources(self) -> dict[Any, str]:
        """Return the names of the explicit sources, by their keys or positions."""
        given = self.explicit_search_sources or ()
        if self.explicit_search_source:
            given = [self.explicit_search_source]
        return dict(given) if isinstance(given, Mapping) else dict(enumerate(given))

    def reads_sources(self, *, searching: bool) -> bool:
        adds_scores = searching and (self.search is not False or self.add_to_beam_scores is not False)
        return adds_scores or bool(self.scheduled_sampling)

    def reads_target(self, *, searching: bool) -> bool:
        return not searching or self.search is False or bool(self.cheating)

    def guess_output(self, known: Sequence[Tensor], ctx: InferContext) -> Tensor | None:
        if self.input_type == "regression" and ctx.requested_dim:
            return Tensor(ctx.path, [batch_dim, ctx.requested_dim])
        return super().guess_output(known, ctx)

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan:
        check_range(self, "beam_size", least=1)
        self._gold_probability()  # validates "scheduled_sampling"
        self._check_options(len(sources))
        sources = self._own_sources(sources)
        if self.input_type != "regression" or not sources or not ctx.in_loop:
            return super().infer(sources, ctx)
        x = self.only_source(sources)
        if self.beam_size > 1 or self.scheduled_sampling or self.cheating:
            raise OptionError("input_type", '"regression" needs a "beam_size" of 1, and no sampling or cheating.')
        return Plan(output=x)

    def _check_options(self, num_sources: int) -> None:
        if self.explicit_search_source and self.explicit_search_sources:
            raise OptionError("explicit_search_source", 'contradicts "explicit_search_sources". Keep one of them.')
        if self.search and self.add_to_beam_scores is False:
            raise OptionError("add_to_beam_scores", 'can be False only with "search": False.')
        sizes = self.source_beam_sizes
        if sizes and num_sources and (len(sizes) != num_sources or min(sizes) < 1):
            raise OptionError("source_beam_sizes", f"needs a positive number for each of the {num_sources} sources.")
        constraints = ("prefix", "suppress", "suppress_first")
        for option in constraints:
            if self.input_type == "regression" and getattr(self, option):
                raise OptionError(option, 'needs labels, which the "input_type" "regression" lacks. Remove it.')
        for option in ("cheating", "keep_beams", "custom_score_combine", "random_sample_scale", *constraints):
            if self.part is not None and getattr(self, option):
                raise OptionError(option, "is not supported with several sources. Use one choice for each.")

    def _own_sources(self, sources: Sequence[Tensor]) -> Sequence[Tensor]:
        return sources if self.part is None else sources[self.part : self.part + 1]

    def ignores_padding(self, plan: Plan, x: Tensor | None) -> bool:
        return self.base_beam_score_scale == 1 and not self.custom_score_combine

    def emit(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        own = self._own_sources(sources)
        if own and self.input_type == "regression":
            return broadcast(own[0], plan.output, ctx).raw_tensor
        if own and self.scheduled_sampling and (not ctx.beam or self.search is False):
            return self._sample_or_target(plan, own[0], ctx)
        if not own:
            return broadcast(ctx.refs["target"], plan.output, ctx).raw_tensor
        return super().emit(plan, sources, ctx)

    def label_scores(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        """With several sources, the parts choose in turn, and each hypothesis counts on the best labels still to come.

        That keeps exactly the best combinations, without scoring them all.
        """
        part, all_scores = self.part or 0, [self.source_scores(x, plan) for x in sources]
        scores = all_scores[part]
        if self.source_beam_sizes and self.search is not False:
            least = tf.math.top_k(scores, tf.minimum(self.source_beam_sizes[part], tf.shape(scores)[-1])).values
            scores = tf.where(scores >= least[..., -1:], scores, EMPTY_SCORE)
        if part:
            return scores - tf.reduce_max(scores, -1, keepdims=True)
        for later in all_scores[1:]:
            scores += tf.reduce_max(later, -1, keepdims=True)
        return scores

    def log_probs(self, source: Raw) -> Raw:
        if self.input_type == "prob":
            return safe_log(source)
        return tf.nn.log_softmax(source) if self.input_type == "logits" else source

    def choose(self, log_probs: Raw, beam: Beam, ctx: EmitContext) -> Choice:
        num_labels = shape_of(log_probs)[-1]
        base_scores = beam.scores if self.part else beam.scores * self.base_beam_score_scale
        if self.search is False:
            return self._forced(log_probs, base_scores, beam, ctx)
        if self.length_normalization and not self.part:
            step = tf.cast(tf.maximum(tf.subtract(ctx.loop_step, len(self.prefix)), 1), tf.float32)
            base_scores *= tf.where(beam.ended, ((step + 1) / step) ** self.length_normalization_exponent, 1.0)
        # From here on the batch axis comes first: [B, beam, labels] and [B, beam, 1].
        label_scores = tf.transpose(self._scale_and_add_noise(log_probs, beam, ctx), [1, 0, 2])
        base_scores = tf.transpose(base_scores)[..., None]
        if self.custom_score_combine:
            totals = self._custom_totals(label_scores, base_scores, beam, ctx)
        else:
            totals = base_scores + label_scores
        scores, indices = self._select(totals, beam, ctx)
        indices = tf.transpose(indices)
        return Choice(
            labels=indices % num_labels,
            scores=tf.transpose(scores),
            parents=indices // num_labels,
            length_normalized=self.length_normalization,
        )

    def _forced(self, log_probs: Raw, base_scores: Raw, beam: Beam, ctx: EmitContext) -> Choice:
        """Extend each hypothesis by the target's label, and add that label's score."""
        target = ctx.refs["target"]
        labels = tf.cast(arrange(target.raw_tensor, target.dims, [beam.dim, batch_dim]), tf.int32)
        labels = tf.where(beam.ended, 0, labels)
        scores = base_scores + self.prob_scale * tf.gather(log_probs, labels, batch_dims=2)
        is_filled = beam.scores > EMPTY_SCORE / 2
        return Choice(labels=labels, scores=tf.where(is_filled, scores, EMPTY_SCORE))

    def _gold_probability(self) -> float:
        options = self.scheduled_sampling if isinstance(self.scheduled_sampling, Mapping) else {}
        return parse_nested("scheduled_sampling", _ScheduledSampling, options).gold_mixin_prob

    def _sample_or_target(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        """Return the labels for scheduled sampling: each is the target's, or a sample of the scores in `x`."""
        log_probs = self.source_scores(x, plan)
        gold = tf.cast(broadcast(ctx.refs["target"], plan.output, ctx).raw_tensor, tf.int32)
        use_gold = ctx.uniform(tf.shape(gold), "gold") < self._gold_probability()
        return tf.where(use_gold, gold, tf.argmax(log_probs + _gumbel_noise(tf.shape(log_probs), ctx), -1, tf.int32))

    def _scale_and_add_noise(self, log_probs: Raw, beam: Beam, ctx: EmitContext) -> Raw:
        """Apply `prob_scale` and `random_sample_scale` to [beam, B, labels], but not to ended or forbidden labels."""
        if self.prob_scale == 1 and not self.random_sample_scale:
            return log_probs
        scores = log_probs * self.prob_scale
        if self.random_sample_scale:
            scores += self.random_sample_scale * _gumbel_noise(tf.shape(scores), ctx)
        return tf.where(beam.ended[..., None] | (log_probs < EMPTY_SCORE / 2), log_probs, scores)

    def _select(self, totals: Raw, beam: Beam, ctx: EmitContext) -> tuple[Raw, Raw]:
        """Select the new hypotheses from the total scores [B, beam, labels] of all candidates.

        Returns their scores, and their indices into the flattened beam and label axes, each [B, beam].
        """
        num_labels, last_slot = shape_of(totals)[-1], self.beam_size - 1
        flat = tf.reshape(totals, [-1, beam.size * num_labels])
        if not self.cheating:
            return self._best_candidates(flat, num_labels, beam, ctx)
        # The target starts out in the first slot, and is kept in the last one.
        parent = tf.where(tf.greater(ctx.loop_step, 0), last_slot, 0)
        gold = (parent * num_labels + tf.cast(ctx.refs["target"].raw_tensor, tf.int32))[:, None]
        gold_score = tf.gather(flat, gold, batch_dims=1)
        if self.cheating == "exclusive":
            flat = tf.where(tf.equal(tf.range(beam.size * num_labels), gold), EMPTY_SCORE, flat)
        scores, indices = self._best_candidates(flat, num_labels, beam, ctx)
        is_last = tf.equal(tf.range(beam.size), last_slot)
        return tf.where(is_last, gold_score, scores), tf.where(is_last, gold, indices)

    def _best_candidates(self, flat: Raw, num_labels: Raw, beam: Beam, ctx: EmitContext) -> tuple[Raw, Raw]:
        """Return the scores and indices [B, beam] of the best candidates in `flat` [B, beam * labels]."""
        if not self.keep_beams:
            return tuple(tf.math.top_k(flat, beam.size))
        # Each hypothesis gets an equal share of the slots, and fills it with its own best labels.
        num_alive = tf.maximum(tf.math.count_nonzero(beam.scores > EMPTY_SCORE / 2, 0, dtype=tf.int32), 1)[:, None]
        if not ctx.batch_invariant:
            num_alive = tf.fill(tf.shape(num_alive), tf.reduce_max(num_alive))
        share, slots = tf.maximum(self.beam_size // num_alive, 1), tf.range(beam.size)
        parents, ranks = slots // share, slots % share
        k = tf.minimum(beam.size, num_labels)
        best_labels = tf.math.top_k(tf.reshape(flat, [-1, beam.size, num_labels]), k).indices
        best_labels = tf.reshape(best_labels, [-1, beam.size * k])
        labels = tf.gather(best_labels, parents * k + tf.minimum(ranks, k - 1), batch_dims=1)
        indices = parents * num_labels + labels
        return tf.where(ranks < num_labels, tf.gather(flat, indices, batch_dims=1), EMPTY_SCORE), indices

    def _custom_totals(self, label_scores: Raw, base_scores: Raw, beam: Beam, ctx: EmitContext) -> Raw:
        """Call `custom_score_combine` for the totals [B, beam, labels].

        In the batch axis of the `explicit_search_sources`, the hypotheses of a sequence are adjacent, as in RETURNN.
        """
        assert self.custom_score_combine
        views = {}
        for key in self._explicit_sources():
            x = ctx.refs[f"explicit_search_sources {key}"]
            spec = with_batch_axis(x.without([beam.dim]), 0)
            raw = broadcast(x, spec.with_dims([batch_dim, beam.dim, *spec.dims[1:]]), ctx).raw_tensor
            merged = tf.reshape(raw, [-1, *shape_of(raw)[2:]])
            lengths = {dim: tf.repeat(ctx.lengths(dim), beam.size) for dim in spec.dynamic_dims}
            views[key] = ctx.dialect.layer(spec.with_value(merged, lengths), ctx)
        explicit_sources = views if isinstance(self.explicit_search_sources, Mapping) else list(views.values())
        output = Tensor(ctx.path, [batch_dim], sparse_dim=Dim(label_scores.shape[-1], name="labels"))
        arguments = {
            "layer": ctx.dialect.layer(output, ctx, **{**vars(self), "explicit_search_sources": explicit_sources}),
            "scores_in": label_scores,
            "scores_base": base_scores,
            "t": ctx.loop_step,
            "end_flags": tf.transpose(beam.ended),
            "batch_dim": ctx.size(batch_dim),
            "scores_beam_in": beam.size,
            "base_beam_in": beam.size,
        }
        totals = call_with_accepted("custom_score_combine", self.custom_score_combine, arguments)
        is_possible = base_scores > EMPTY_SCORE / 2
        if self.constraints():
            is_possible &= label_scores > EMPTY_SCORE / 2
        return tf.where(is_possible, tf.ensure_shape(totals, label_scores.shape), EMPTY_SCORE)


_NewDims = Mapping[Dim, Dim] | None
"""In a search, the output's axis for each dynamic axis of the hypotheses. None outside a search."""


@final
@dataclass(frozen=True, kw_only=True)
class DecideLayer(PicksHypothesis, MultiSourceLayer[_NewDims]):
    """Gives the best hypothesis of a search, by its score or, with `length_normalization`, its score per label."""

    layer_class = "decide"
    only_copies = True

    length_normalization: bool = False

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan[_NewDims]:
        if ctx.in_loop:
            raise UserError("is supported only after the loop.")
        if len(sources) != 1:
            raise OptionError("from", 'needs one source. Join several with a "copy" layer.')
        if not ctx.searching:
            return Plan(output=sources[0], details=None)
        x = with_batch_axis(sources[0], 0)
        new_dims = {dim: ctx.new_dim(f"time{x.axis(dim)}", None) for dim in x.dynamic_dims}
        return Plan(output=x.replacing(new_dims), axes=x.dims, details=new_dims)

    def emit(self, plan: Plan[_NewDims], sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        x, new_dims = sources[0], plan.details
        if new_dims is None:
            return x.raw_tensor
        raw, rows = arrange(x.raw_tensor, x.dims, plan.axes), tf.range(ctx.size(batch_dim))
        lengths_of = ctx.beam.lengths if ctx.beam else ctx.lengths
        all_lengths = {dim: lengths_of(dim) for dim in new_dims}
        if ctx.beam:
            scores = ctx.beam.scores
            if self.length_normalization and x.time_dim:
                scores /= tf.cast(tf.reshape(all_lengths[x.time_dim], tf.shape(scores)), tf.float32)
            rows += tf.argmax(tf.where(tf.math.is_nan(scores), 0.0, scores), 0, tf.int32) * tf.size(rows)
            ctx.state[CHOSEN_SCORES] = tf.gather(tf.reshape(ctx.beam.scores, [-1]), rows)
        for old, new in new_dims.items():
            ctx.define_lengths(new, tf.gather(all_lengths[old], rows), tf.shape(raw)[plan.axes.index(old)])
        return move_with_logits(raw, lambda value: tf.gather(value, rows), plan.axes, plan.axes)


def _state_of_choice(name: str, ctx: EmitContext) -> Raw:
    """In a step of a search, return the scores or parents, [beam, B], that the layer's source has chosen."""
    if name not in ctx.source_states[0]:
        raise OptionError("from", 'needs a "choice" that searches as its source, in the same loop.')
    return ctx.source_states[0][name]


@final
@dataclass(frozen=True)
class BeamScoresLayer(ReadsState, MultiSourceLayer):
    """Gives the score of each hypothesis of a finished search or, in its loop, the score after the source's choice."""

    layer_class = "choice_get_beam_scores"
    takes_extra_axes = only_copies = True

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan:
        only_source(sources)
        return Plan(output=Tensor(ctx.path, [batch_dim]))

    def guess_output(self, known: Sequence[Tensor], ctx: InferContext) -> Tensor | None:
        return Tensor(ctx.path, [batch_dim])

    def emit(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        if ctx.loop_step is not None:
            return _state_of_choice(CHOSEN_SCORES, ctx)
        if ctx.beam is None:
            raise UserError('needs the result of a search as its source. Set "only_on_search": True on it.')
        return tf.reshape(ctx.beam.scores, [-1])


@final
@dataclass(frozen=True)
class SourceBeamsLayer(ReadsState, MultiSourceLayer):
    """In the loop of a search, gives for each hypothesis the slot of the one that the source's choice has extended."""

    layer_class = "choice_get_src_beams"
    takes_extra_axes = only_copies = True

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan:
        only_source(sources)
        if not ctx.in_loop:
            raise UserError('has a meaning only inside the loop of a search. Read it as "<loop>/<layer>" from outside.')
        return Plan(output=Tensor(ctx.path, [batch_dim], "int32"))

    def emit(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        return _state_of_choice(CHOSEN_PARENTS, ctx)
