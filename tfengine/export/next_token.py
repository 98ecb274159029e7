"""One step of a search, for a format that cannot hold its loop: the scores of the token after the tokens so far."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tfengine.backend import tf
from tfengine.data.ragged import Seq
from tfengine.errors import NetworkError
from tfengine.inference.graph_cache.ops import ResultOps
from tfengine.inference.heads import Head, searching_layers
from tfengine.inference.inference_model import InferenceModel, Outputs
from tfengine.inference.raw_inputs import pad_batch
from tfengine.network.emit.network import make_placeholders
from tfengine.network.plan.paths import layer_path
from tfengine.network.plan.planning import plan_network
from tfengine.network.protocol.label_constraints import EMPTY_SCORE
from tfengine.network.protocol.search import LabelChooser
from tfengine.tensor import TensorDict, batch_dim
from tfengine.tensor.tensor import Raw

_SAMPLE_LENGTHS = (0, 5, 2)
"""How many tokens follow the forced prefix in the rows of a compared batch. A batch of one has no tokens at all."""


@dataclass(frozen=True)
class NextToken:
    """A decoder that follows the tokens of its target. `head` gives what `chooser` reads, for each position."""

    head: Head
    chooser: LabelChooser

    def emit(self, inputs: Mapping[str, Raw], run_head: Callable[[dict[str, Raw]], Mapping[str, Raw]]) -> Raw:
        """Return the log probabilities [B, labels] of each row's next token. `run_head` computes `head` for inputs."""
        key = self.head.target
        lengths = inputs[f"{key}_seq_lens"]
        # A position's scores depend only on the tokens before it, so any token can stand at the last.
        longer = {
            key: tf.pad(inputs[key][:, : tf.reduce_max(lengths)], [[0, 0], [0, 1]]),
            f"{key}_seq_lens": lengths + 1,
        }
        scores = run_head({**inputs, **longer})["output"]
        log_probs = self.chooser.log_probs(tf.gather(scores, lengths, batch_dims=1))
        constraints = self.chooser.constraints()
        if not constraints:
            return log_probs
        labels, num_forced = np.arange(log_probs.shape[-1]), len(constraints.prefix)
        free = ~np.isin(labels, constraints.suppress)
        first_free = free & ~np.isin(labels, constraints.suppress_first)
        by_step = np.stack([*(np.isin(labels, allowed) for allowed in constraints.prefix), first_free, free])
        log_probs = tf.where(tf.gather(by_step, tf.minimum(lengths, num_forced + 1)), log_probs, EMPTY_SCORE)
        return tf.where(lengths[:, None] < num_forced, tf.nn.log_softmax(log_probs), log_probs)

    def sample_tokens(self, num_rows: int) -> dict[str, np.ndarray]:
        """Return the inputs of the tokens so far, for a batch to compare on."""
        key, extern_data = self.head.target, self.head.plan.extern_data
        random, prefix = np.random.default_rng(0), [allowed[0] for allowed in self.chooser.constraints().prefix]
        rows = [[*prefix, *random.integers(extern_data[key].dim or 1, size=n)] for n in _SAMPLE_LENGTHS[:num_rows]]
        return pad_batch([{key: np.array(row if num_rows > 1 else [], np.int32)} for row in rows], extern_data)

    def reference(self, trained: InferenceModel) -> Callable[[Sequence[Seq], Mapping[str, np.ndarray]], Outputs]:
        """Return a function that computes the scores in the engine's own session, from sources and their tokens."""
        model, key = trained.model, self.head.target
        with model.graph.as_default():
            target, placeholder = make_placeholders(self.head.plan)[key], tf.compat.v1.placeholder
            tokens = {key: placeholder(target.dtype, [None, None]), f"{key}_seq_lens": placeholder(tf.int32, [None])}

            def run_head(feeds: Mapping[str, Raw]) -> Mapping[str, Raw]:
                raw = tf.transpose(feeds[key]) if target.axis(batch_dim) else feeds[key]
                given = target.with_value(raw, dict.fromkeys(target.dynamic_dims, feeds[f"{key}_seq_lens"]))
                inputs = TensorDict({**model.inputs, key: given})
                return self.head.emit(model.emit(training=False, plan=self.head.plan, inputs=inputs))

            run = functools.partial(trained.run_fetches, ResultOps({"output": self.emit(tokens, run_head)}, []))
        return lambda seqs, given: run(seqs, ["sample"] * len(seqs), {tokens[name]: given[name] for name in tokens})


def find_next_token(trained: InferenceModel) -> NextToken | None:
    """Return the step of the head's search, or None if it has no search. Raise if a user's loop cannot replace it."""
    head, plan = trained.head, trained.head.plan
    if not (choosers := searching_layers(plan)):
        return None
    node = plan.layers[choosers[0]]
    chooser, loop, sources = node.layer, plan.loops[node.parsed.loops[-1]], node.parsed.sources
    assert isinstance(chooser, LabelChooser)

    def refusal(reason: str) -> NetworkError:
        return NetworkError(
            f'layer "{choosers[0]}" (choice): ONNX cannot hold this search, as {reason}. Pass --format savedmodel. '
            "Or export a layer before it, with ++forward_output_layer.",
            layer=choosers[0],
        )

    if len(choosers) > 1 or len(sources) > 1:
        raise refusal("it makes several choices")
    if loop.driver or loop.static_steps:
        raise refusal("its loop runs along an axis")
    if not (node.output.sparse and node.output.dim and chooser.prunes()):
        raise refusal("it does not choose from a vocabulary")
    if chooser.reads_sources(searching=False):
        raise refusal('"scheduled_sampling" would replace the given tokens')
    if head.target not in plan.extern_data or head.target in plan.data_keys:
        raise refusal("the tokens so far need a target that the search does not read")
    name = layer_path(sources[0])
    scoring = plan_network(plan.settings, plan.extern_data, trained.job.registry, [name], end_labels=plan.end_labels)
    follows_target = head.target in scoring.data_keys and not any(one.is_open for one in scoring.loops.values())
    if searching_layers(scoring) or not follows_target or set(scoring.data_keys) != {*plan.data_keys, head.target}:
        raise refusal(f'outside a search, its loop does not follow the target "{head.target}"')
    if scoring.variables.keys() - plan.variables.keys():
        raise refusal("its loop has other layers outside a search")
    return NextToken(replace(head, kind="values", plan=scoring, layer=name), chooser)
