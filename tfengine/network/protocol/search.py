"""The base classes of the layers that take part in a beam search."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from tfengine.backend import tf
from tfengine.errors import OptionError, UserError
from tfengine.network.protocol.arithmetic import shape_of
from tfengine.network.protocol.contexts import Beam, EmitContext, InferContext
from tfengine.network.protocol.label_constraints import EMPTY_SCORE as EMPTY_SCORE
from tfengine.network.protocol.label_constraints import LabelConstraints
from tfengine.network.protocol.layer import MultiSourceLayer, Plan
from tfengine.network.protocol.layout import arrange, fill_padding
from tfengine.network.protocol.logits import Logits, logits_of, with_logits
from tfengine.tensor import Tensor, batch_dim
from tfengine.tensor.tensor import Raw

CHOSEN_SCORES, CHOSEN_PARENTS = "chosen scores", "chosen parents"
"""Within a step, the state of a `LabelChooser` has its choice's scores and parents, [beam, B], under these keys."""


@dataclass(frozen=True, kw_only=True)
class Choice:
    """The hypotheses after one more step of a search. All arrays are [beam, B]."""

    labels: Raw
    scores: Raw
    """The total log score of each hypothesis so far."""
    parents: Raw | None = None
    """The slot of the hypothesis that each one extends. By default, each extends the one in its own slot."""
    length_normalized: bool = False
    """Whether the final scores are to be divided by the number of steps."""


class LabelChooser(MultiSourceLayer):
    """A layer that chooses the next label in a search, and gives the target's label outside a search.

    A loop that contains one searches. A subclass implements `choose`. Its one source holds probabilities [B, labels].
    """

    makes_features = True
    takes_extra_axes = True

    @abstractmethod
    def choose(self, log_probs: Raw, beam: Beam, ctx: EmitContext) -> Choice:
        """Extend the hypotheses, given the log probabilities [beam, B, labels] of each one's next label.

        `beam.scores` has their scores so far. For a hypothesis that has ended, only label 0 is possible, at no cost.
        """

    def num_hypotheses(self) -> int:
        """Return how many hypotheses it keeps for each sequence. A loop's beam has the size of its widest chooser."""
        return 1

    def prunes(self) -> bool:
        """Return False if it only adds a label to each hypothesis, and leaves the beam's width as it is."""
        return True

    def needs_only_best_labels(self) -> bool:
        """Return True if `choose` sets parents, and may get just each hypothesis's best labels, numbered by rank."""
        return False

    def constraints(self) -> LabelConstraints:
        """Return the forced prefix and the suppressed labels. They are applied before `choose` is called."""
        return LabelConstraints()

    def with_default_search(self, searches: bool) -> Self:
        """Return the layer for a network that `searches` or not. By default, it searches whenever its loop does."""
        return self

    def reads_target(self, *, searching: bool) -> bool:
        """Return whether it needs the target's label of this step, as `ctx.refs["target"]`."""
        return not searching

    def reads_sources(self, *, searching: bool) -> bool:
        return searching

    def guess_output(self, known: Sequence[Tensor], ctx: InferContext) -> Tensor | None:
        return Tensor(ctx.path, [batch_dim], sparse_dim=ctx.requested_dim) if ctx.requested_dim else None

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan:
        if not ctx.in_loop:
            raise UserError("has a meaning only inside the loop of a rec layer.")
        if not sources and "target" in ctx.refs:
            self.constraints().check(ctx.refs["target"].dim)
            return Plan(output=ctx.refs["target"])
        x = self.only_source(sources)
        labels = ctx.requested_dim or x.without([batch_dim]).dims[0]
        if labels.size != x.dim and x.dim is not None:
            raise OptionError("target", f"has {labels.size} labels, but the source has {x.dim} scores.")
        self.constraints().check(labels.size)
        return Plan(output=Tensor(ctx.path, [batch_dim], sparse_dim=labels))

    def emit(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        beam = ctx.beam
        if beam is None or not sources:
            return ctx.refs["target"].raw_tensor
        log_probs = self.label_scores(plan, [_with_fast_logarithm(x, ctx) for x in sources], ctx)
        if self.prunes() and (constraints := self.constraints()):
            log_probs = constraints.apply(log_probs, ctx.loop_step)
            if constraints.prefix:
                beam.prefix_length = len(constraints.prefix)
                beam.may_end = tf.greater_equal(ctx.loop_step, beam.prefix_length)
        shortlist = None
        if self.needs_only_best_labels() and not ctx.training and (log_probs.shape[-1] or 0) >= 32 * beam.size:
            log_probs, shortlist = ctx.arithmetic.top_k(log_probs, beam.size)
        num_labels = shape_of(log_probs)[-1]
        log_probs = tf.broadcast_to(log_probs, [*tf.unstack(tf.shape(beam.scores)), num_labels])
        log_probs = tf.where(beam.ended[..., None], tf.one_hot(0, num_labels, 0.0, EMPTY_SCORE), log_probs)
        choice = self.choose(log_probs, beam, ctx)
        if shortlist is not None:
            shortlist = tf.where(beam.ended[..., None], 0, shortlist)
            sequences = tf.range(tf.shape(shortlist)[1])
            places = (choice.parents * tf.size(sequences) + sequences) * beam.size + choice.labels
            choice = replace(choice, labels=tf.gather(tf.reshape(shortlist, [-1]), places))
        return tf.cast(self._advance(beam, choice), plan.output.dtype)

    def label_scores(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        """Return the log probabilities [beam, B, labels] for `choose`. The first axes may have size 1."""
        return self.source_scores(sources[0], plan)

    def source_scores(self, x: Tensor, plan: Plan) -> Raw:
        """Return the log probabilities in a source, with the output's axes and the labels last."""
        assert x.feature_dim
        dims = [*plan.output.dims, x.feature_dim]
        log_probs = self.log_probs(arrange(x.raw_tensor, x.dims, dims))
        if not x.feature_dim.is_dynamic():  # otherwise the labels are positions in a sequence
            return log_probs
        return fill_padding(x.with_dims(dims).with_value(log_probs), EMPTY_SCORE, [x.feature_dim])

    def log_probs(self, source: Raw) -> Raw:
        """Return log probabilities from the source's value [..., labels], which by default holds probabilities."""
        logits = logits_of(source)
        exact = logits.logarithm() if logits else None
        return tf.math.log(tf.maximum(source, 1e-20)) if exact is None else exact

    @staticmethod
    def only_source(sources: Sequence[Tensor]) -> Tensor:
        """Return the one source [B, labels], or raise an `OptionError`."""
        if len(sources) != 1 or set(sources[0].dims) != {batch_dim, sources[0].feature_dim}:
            raise OptionError("from", "needs one source, with a score for each label: [B, labels].")
        return sources[0]

    def _advance(self, beam: Beam, choice: Choice) -> Raw:
        """Store `choice` in the beam, and return its labels. The builder then reorders all values by the parents."""
        slots = tf.range(beam.size)[:, None]
        labels = tf.cast(choice.labels, tf.int32)
        parents = slots + tf.zeros_like(labels) if choice.parents is None else tf.cast(choice.parents, tf.int32)
        scores = tf.maximum(choice.scores, EMPTY_SCORE)
        if self.prunes():
            scores = tf.where(slots < self.num_hypotheses(), scores, EMPTY_SCORE)
        if beam.finished is not None:
            scores = tf.where(beam.finished, beam.scores, scores)
            parents = tf.where(beam.finished, slots, parents)
            labels = tf.where(beam.finished, 0, labels)
        beam.scores, beam.parents = scores, parents
        if self.prunes():
            beam.length_normalized, beam.width = choice.length_normalized, self.num_hypotheses()
        return labels


def _with_fast_logarithm(x: Tensor, ctx: EmitContext) -> Tensor:
    """Return `x`. If it is a softmax and needs no gradient, its logarithm will come from the back end."""
    logits = logits_of(x.raw_tensor)
    if ctx.training or not logits or logits.activation != "softmax" or logits.axis != len(x.dims) - 1:
        return x
    return x.with_value(with_logits(tf.identity(x.raw_tensor), Logits("exp", ctx.arithmetic.log_softmax(logits.raw))))


class PicksHypothesis:
    """The layer takes the hypotheses of a finished search out of the batch axis, such as by picking the best one.

    The batch axis of its inputs holds all hypotheses, `ctx.beam` their scores, and its output has the plain batch.
    It may put the scores [B] of those that it picked into `ctx.state[CHOSEN_SCORES]`, for a loss.
    """
