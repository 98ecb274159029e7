"""Turn the search of a decoder loop into sampling after a prompt.

The prompt and all options are fed, so one graph serves every call.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from tfengine.backend import tf
from tfengine.network.plan.nodes import ParsedPrev, Stage
from tfengine.network.plan.paths import DATA_PREFIX
from tfengine.network.plan.planning import NetworkPlan
from tfengine.network.protocol.contexts import Beam, EmitContext
from tfengine.network.protocol.layer import Plan
from tfengine.network.protocol.search import EMPTY_SCORE, Choice, LabelChooser
from tfengine.tensor import Tensor, TensorDict, batch_dim
from tfengine.tensor.tensor import Raw

MAX_STEPS, START_LABEL = "sampling max_steps", "sampling start_label"
"""The data keys, each int32 [B], that a sampling plan reads besides the network's own."""


class SamplingFeed(NamedTuple):
    """The placeholders of a sampling graph, or their values. All rows of a batch share them."""

    prompt: Raw
    """[P], the labels that are forced after the chooser's own prefix."""
    history: Raw
    """[H], the part of the prompt that the loop does not choose, because it starts from it."""
    temperature: Raw
    """0 takes the most probable label."""
    top_k: Raw
    """0 keeps all labels."""
    top_p: Raw
    """1 keeps all labels."""
    no_repeat_ngram: Raw
    """The length of the n-grams that may not repeat, or 0."""
    seed: Raw
    """[2]. The number of the step is added to the second."""

    @classmethod
    def placeholders(cls) -> Self:
        placeholder = tf.compat.v1.placeholder
        return cls(
            prompt=placeholder(tf.int32, [None]),
            history=placeholder(tf.int32, [None]),
            temperature=placeholder(tf.float32, []),
            top_k=placeholder(tf.int32, []),
            top_p=placeholder(tf.float32, []),
            no_repeat_ngram=placeholder(tf.int32, []),
            seed=placeholder(tf.int64, [2]),
        )


def sampling_plan(
    plan: NetworkPlan, chooser: str, feed: SamplingFeed, end_labels: Sequence[int], *, feeds_start_label: bool
) -> NetworkPlan:
    """Return the search `plan` with its layer `chooser` replaced by a sampler, and its loop bounded by `MAX_STEPS`.

    With `feeds_start_label`, `START_LABEL` replaces the chooser's "initial_output".
    """
    nodes, node = dict(plan.nodes), plan.layers[chooser]
    assert isinstance(node.layer, LabelChooser)
    sampler = _Sampler(chooser=node.layer, feed=feed, end_labels=end_labels)
    stages = [Stage(sampler, replace(node.plan, steps=True))]
    nodes[chooser] = replace(node, stages=stages, parsed=replace(node.parsed, layer=sampler))
    loop = node.parsed.loops[-1]
    bounded = replace(plan.loops[loop], max_seq_len=None, refs={"max_seq_len_via": DATA_PREFIX + MAX_STEPS})
    nodes[loop] = replace(nodes[loop], parsed=bounded)
    for path, other in plan.nodes.items():
        if feeds_start_label and isinstance(other.parsed, ParsedPrev) and other.parsed.of == chooser:
            refs = {"initial_output": DATA_PREFIX + START_LABEL}
            nodes[path] = replace(other, parsed=replace(other.parsed, refs=refs))
    fed = {key: Tensor(key, [batch_dim], "int32") for key in (MAX_STEPS, START_LABEL)}
    return replace(plan, nodes=nodes, extern_data=TensorDict({**plan.extern_data, **fed}))


@dataclass(frozen=True, kw_only=True)
class _Sampler(LabelChooser):
    """Forces the prompt, and then samples from the scores of `chooser`, within its constraints. Its beam has size 1."""

    layer_class = "choice"

    chooser: LabelChooser
    feed: SamplingFeed
    end_labels: Sequence[int]

    def first_state(self, plan: Plan, ctx: EmitContext) -> dict[str, Raw]:
        return {"history": tf.tile(self.feed.history[None], [ctx.size(batch_dim), 1])}

    def label_scores(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        log_probs = self.chooser.label_scores(plan, sources, ctx)
        return self.chooser.constraints().apply(log_probs, ctx.loop_step, self._first_free_step())

    def choose(self, log_probs: Raw, beam: Beam, ctx: EmitContext) -> Choice:
        feed, step, history = self.feed, ctx.loop_step, ctx.state["history"][0]
        place = tf.subtract(step, len(self.chooser.constraints().prefix))  # in the prompt
        beam.may_end = is_free = tf.greater_equal(step, self._first_free_step())

        def forced() -> Raw:
            return tf.fill(tf.shape(history)[:1], tf.gather(feed.prompt, place))

        def sampled() -> Raw:
            scores = tf.where(log_probs[0] > EMPTY_SCORE / 2, log_probs[0], -np.inf)
            size = tf.where(is_free, feed.no_repeat_ngram, 0)
            scores = block_repeated_ngrams(scores, history, size, self.end_labels)
            seed = feed.seed + tf.stack([0, tf.cast(step, tf.int64)])
            return sample(scores, feed.temperature, feed.top_k, feed.top_p, seed)

        labels = tf.where(beam.ended, 0, tf.cond((place >= 0) & ~is_free, forced, sampled)[None])
        ctx.state["history"] = tf.concat([ctx.state["history"], labels[..., None]], -1)
        return Choice(labels=labels, scores=beam.scores)

    def _first_free_step(self) -> Raw:
        return len(self.chooser.constraints().prefix) + tf.size(self.feed.prompt)


def block_repeated_ngrams(scores: Raw, history: Raw, size: Raw, end_labels: Sequence[int]) -> Raw:
    """Return `scores` [B, labels] with -inf for each label that would repeat an n-gram of `history` [B, T].

    `size` is n, and 0 blocks nothing. An end label is never blocked, so there is always a label left.
    """
    length = tf.shape(history)[1]

    def blocked() -> Raw:
        ngrams = tf.gather(history, tf.range(length - size + 1)[:, None] + tf.range(size), axis=1)  # [B, count, n]
        follows = tf.reduce_all(tf.equal(ngrams[..., :-1], history[:, None, length - size + 1 :]), -1)
        is_end = tf.reduce_any(tf.equal(ngrams[..., -1:], tf.constant(end_labels, tf.int32)), -1)
        found = tf.where(follows & ~is_end)
        places = tf.stack([tf.cast(found[:, 0], tf.int32), tf.gather_nd(ngrams[..., -1], found)], 1)
        return tf.tensor_scatter_nd_update(scores, places, tf.fill(tf.shape(places)[:1], -np.inf))

    return tf.cond((size > 0) & (length >= size), blocked, lambda: scores)


def sample(scores: Raw, temperature: Raw, top_k: Raw, top_p: Raw, seed: Raw) -> Raw:
    """Return a label [B] for each row of `scores` [B, labels], which are log probabilities up to a constant.

    The temperature applies first, then top-k, then top-p to what that leaves. Labels that tie at a border are all kept.
    """

    def drawn() -> Raw:
        logits = (scores - tf.reduce_max(scores, -1, keepdims=True)) / temperature
        kept = tf.cond((top_k > 0) | (top_p < 1), lambda: _truncated(logits, top_k, top_p), lambda: logits)
        labels = tf.random.stateless_categorical(kept, 1, seed, tf.int32)[:, 0]
        return tf.minimum(labels, tf.shape(scores)[1] - 1)  # a row without a finite score gives the number of labels

    return tf.cond(temperature > 0, drawn, lambda: tf.argmax(scores, -1, tf.int32))


def _truncated(logits: Raw, top_k: Raw, top_p: Raw) -> Raw:
    """Keep the `top_k` best of `logits` [B, labels], and of these the fewest that hold the share `top_p`."""
    num_labels = tf.shape(logits)[1]
    best = tf.math.top_k(logits, tf.where(top_k > 0, tf.minimum(top_k, num_labels), num_labels)).values
    before = tf.cumsum(tf.nn.softmax(tf.cast(best, tf.float64)), -1, exclusive=True)
    count = tf.math.count_nonzero((before < tf.cast(top_p, tf.float64)) | (top_p >= 1), -1, keepdims=True)
    return tf.where(logits >= tf.gather(best, tf.maximum(count - 1, 0), batch_dims=1), logits, -np.inf)
