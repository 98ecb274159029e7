"""The layer that scores labels with an n-gram language model."""

import functools
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, final

import numpy as np

from tfengine.backend import tf
from tfengine.errors import OptionError
from tfengine.layers.writing.printing import print_values
from tfengine.network.protocol.contexts import EmitContext, InferContext
from tfengine.network.protocol.layer import Layer, Plan
from tfengine.network.protocol.layout import arrange, zero_padding
from tfengine.ngram import NgramModel, TextScorer, read_tokens
from tfengine.options import check_range
from tfengine.tensor import Tensor, batch_dim
from tfengine.tensor.axes import resolve_axis
from tfengine.tensor.dim import DimKind
from tfengine.tensor.tensor import Raw


@final
@dataclass(frozen=True, kw_only=True)
class KenLmLayer(Layer):
    """Gives the log probability of each step's token under the n-gram model `lm_file`. It needs the extra `ngram`.

    The model is in ARPA's or KenLM's format; `lm_file` may be a function that returns the path. The input holds labels
    of `vocab_file`, or strings that bring their own spaces. A token that ends in `bpe_merge_symbol` is joined to the
    next, and the steps' scores always sum to that of the text so far. The first `input_step_offset` steps are skipped.
    `dense_output` gives the scores of all tokens that could come next. The layer works on the steps of a loop, or along
    time. It runs on the host, and cannot be exported. `debug` logs the output.
    """

    layer_class = "kenlm"

    lm_file: str | Callable[[], Any]
    vocab_file: str | None = None
    vocab_unknown_label: str | None = "UNK"
    bpe_merge_symbol: str | None = None
    input_step_offset: int = 0
    dense_output: bool = False
    debug: bool = False

    def __post_init__(self) -> None:
        check_range(self, "input_step_offset", least=0)

    def infer(self, x: Tensor, ctx: InferContext) -> Plan:
        if not (x.sparse or x.dtype == "string") or batch_dim not in x.dims:
            raise OptionError("from", f"needs labels or strings for each sequence, found {x}.")
        if self.vocab_file is None and (self.dense_output or x.dtype != "string"):
            raise OptionError("vocab_file", "missing. It gives the token of each label.")
        steps = ctx.steps_through(x)
        axes = () if steps else (resolve_axis(x, "T"),)
        dims = [*axes, batch_dim, *x.without([*axes, batch_dim]).dims]
        if self.dense_output:
            dims.append(x.sparse_dim or ctx.new_dim("tokens", len(self._tokens), DimKind.Feature))
        return Plan(output=Tensor(ctx.path, dims), axes=axes, steps=steps, needs_whole_sequences=True)

    def first_state(self, plan: Plan, ctx: EmitContext) -> dict[str, Raw]:
        dims = plan.output.dims[:-1] if self.dense_output else plan.output.dims
        shape = [ctx.size(dim) for dim in dims if dim not in plan.axes]
        return {"context": tf.fill(shape, ""), "step": tf.zeros(shape, tf.int32)}

    def emit(self, plan: Plan, x: Tensor, ctx: EmitContext) -> Raw:
        dims = plan.output.dims[:-1] if self.dense_output else plan.output.dims
        texts = arrange(self._texts(x), x.dims, dims)
        state = ctx.state if plan.steps else self.first_state(plan, ctx)
        if plan.steps:
            texts = tf.broadcast_to(texts, tf.shape(state["step"]))[None]
        step = state["step"] + arrange(tf.range(tf.shape(texts)[0]), dims[:1], dims) if plan.axes else state["step"]
        texts = tf.where(step >= self.input_step_offset, texts, "")
        score = functools.partial(_score_steps, self._scorer, dense=self.dense_output)
        scores, context = tf.numpy_function(score, [texts, state["context"]], [tf.float32, tf.string], stateful=False)
        if plan.steps:
            ctx.state.update(context=tf.ensure_shape(context, state["context"].shape), step=step + 1)
            scores = scores[0]
        return print_values(scores, [ctx.path, texts, scores]) if self.debug else scores

    def _texts(self, x: Tensor) -> Raw:
        """Return what each step adds to the text."""
        if x.dtype == "string":
            return x.raw_tensor
        if len(self._tokens) != x.dim:
            raise OptionError("vocab_file", f"has {len(self._tokens)} tokens, but the input has {x.dim} labels.")
        return tf.gather([f"{token} " for token in self._tokens], tf.cast(zero_padding(x), tf.int32))

    @functools.cached_property
    def _tokens(self) -> Sequence[str]:
        return read_tokens(self.vocab_file, self.vocab_unknown_label) if self.vocab_file else ()

    @functools.cached_property
    def _scorer(self) -> TextScorer:
        path = self.lm_file() if callable(self.lm_file) else self.lm_file
        return TextScorer(NgramModel(os.fspath(path)), self._tokens, self.bpe_merge_symbol or "")


def _score_steps(scorer: TextScorer, texts: np.ndarray, contexts: np.ndarray, *, dense: bool) -> list[np.ndarray]:
    """Return the scores of `texts` [steps, ...] after the `contexts` [...], and the contexts that they lead to."""
    scores = np.zeros((*texts.shape, len(scorer.tokens)) if dense else texts.shape, np.float32)
    after = np.empty(contexts.shape, object)
    for row, encoded in np.ndenumerate(contexts):
        context = encoded.decode()
        for step in range(len(texts)):
            score, context = scorer.extend(context, texts[(step, *row)].decode())
            scores[(step, *row)] = scorer.next_token_scores(context) if dense else score
        after[row] = context.encode()
    return [scores, after]
