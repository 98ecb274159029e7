"""Generate text from a loaded model: continue a prompt with a language model, or answer it with an encoder-decoder."""

import math
import reprlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tfengine.data.corpora.corpus import prefix_errors
from tfengine.data.corpora.vocabularies.tokenizer import Tokenizer
from tfengine.data.ragged import Seq
from tfengine.errors import ConfigError, DataError, NetworkError, OptionError
from tfengine.inference.decoding import emit_hypotheses, loop_end_labels, search_detokenizer
from tfengine.inference.graph_cache.ops import ResultOps
from tfengine.inference.heads import Head, searching_layers
from tfengine.inference.inference_model import InferenceModel
from tfengine.inference.sampling import MAX_STEPS, START_LABEL, SamplingFeed, sampling_plan
from tfengine.network.emit.network import make_placeholders
from tfengine.network.plan.planning import NetworkPlan
from tfengine.network.protocol.capabilities import LimitsPositions
from tfengine.network.protocol.search import LabelChooser
from tfengine.options import check_range
from tfengine.tensor import TensorDict

DEFAULT_MAX_TOKENS = 200
_ROWS_PER_BATCH = 32
_LARGEST_INT32 = 2**31 - 1


@dataclass(frozen=True, kw_only=True)
class GenerationOptions:
    """How to generate. docs/howto/generate.rst explains each option and its default."""

    max_tokens: int | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    no_repeat_ngram: int | None = None
    seed: int | None = None
    count: int = 1

    def __post_init__(self) -> None:
        check_range(self, "max_tokens", "top_k", "no_repeat_ngram", "count", least=1, below=2**30)
        check_range(self, "seed", least=0, below=2**63)
        if self.temperature is not None and not 0 <= self.temperature < 1e30:
            raise OptionError("temperature", f"must be a finite number of at least 0, found {self.temperature}.")
        if self.top_p is not None and not 0 < self.top_p <= 1:
            raise OptionError("top_p", f"must be above 0 and at most 1, found {self.top_p}.")


class Generator:
    """Adds a sampling loop to the graph of a loaded model, on the same variables, and runs it for each prompt."""

    def __init__(self, trained: InferenceModel) -> None:
        self._trained, head, model = trained, trained.head, trained.model
        self._search = search = _search_plan(head)
        self._chooser = _only_chooser(search)
        vocabulary = trained.inputs.vocabularies.get(head.target)
        self._detokenizer = search_detokenizer(search, head.target, vocabulary)
        ends = sorted(loop_end_labels(search))
        with model.graph.as_default():
            self._feed = SamplingFeed.placeholders()
            plan = sampling_plan(search, self._chooser, self._feed, ends, feeds_start_label=False)
            self._input_keys = [key for key in plan.data_keys if key != MAX_STEPS]
            """What an encoder reads. A language model has no such key."""
            self._prompt_encoder = None  # a pretrained tokenizer also decides which label a prompt starts from
            if not self._input_keys and isinstance(vocabulary, Tokenizer):
                self._prompt_encoder = vocabulary
                plan = sampling_plan(search, self._chooser, self._feed, ends, feeds_start_label=True)
            self._inputs = TensorDict({key: model.inputs.get(key, x) for key, x in make_placeholders(plan).items()})

        def build() -> ResultOps:
            emitted = model.emit(training=False, plan=plan, inputs=self._inputs)
            (output,) = plan.output_paths.values()
            fetches = emit_hypotheses(plan, emitted, output, head.options)
            return ResultOps(fetches, [report for report in emitted.reports if report.fatal])

        data = [raw for x in self._inputs.values() for raw in (x.raw_tensor, *x.lengths.values())]
        self._ops = trained.add_ops(f"generate from {list(self._inputs)}", build, [*self._feed, *data])

    def generate(self, prompt: str, options: GenerationOptions) -> Iterator[str]:
        """Yield `options.count` texts: the prompt with a continuation or, for a model with an encoder, an answer to it.

        Raises an `OptionError` for an option that does not fit the model, and a `DataError` for a bad prompt.
        """
        with prefix_errors(f"the prompt {reprlib.repr(prompt)}"):
            seq, (start, forced) = self._encoder_input(prompt), self._prompt_labels(prompt)
            num_forced = len(self._detokenizer.prefix) + len(forced)
            max_steps = num_forced + self._max_tokens(options, num_forced)
        if options.no_repeat_ngram and not self._detokenizer.end_labels:
            raise OptionError("no_repeat_ngram", 'could block all labels, as the loop has no layer "end". Add one.')
        samples = options.top_k or options.top_p or options.seed is not None or options.count > 1
        default_temperature = 1.0 if samples or not self._input_keys else 0.0
        seed = self._trained.model.seed if options.seed is None else options.seed
        for batch in range(math.ceil(options.count / _ROWS_PER_BATCH)):
            values = SamplingFeed(
                prompt=forced,
                history=start,
                temperature=default_temperature if options.temperature is None else options.temperature,
                top_k=options.top_k or 0,
                top_p=options.top_p or 1.0,
                no_repeat_ngram=options.no_repeat_ngram or 0,
                seed=[seed, batch << 32],
            )
            rows = min(_ROWS_PER_BATCH, options.count - batch * _ROWS_PER_BATCH)
            for labels in self._run(seq, values, max_steps, rows):
                yield self._text(prompt, [*start, *labels], len(start) + num_forced)

    def _encoder_input(self, prompt: str) -> Seq:
        seq = self._trained.inputs.prepare(prompt, self._input_keys) if self._input_keys else {}
        if self._input_keys and not (prompt.strip() and all(values.size for values in seq.values())):
            raise DataError("is empty, but the model has an encoder. Give it an input.")
        return seq

    def _prompt_labels(self, prompt: str) -> tuple[list[int], list[int]]:
        """Return the start label as a list, which is empty if the network has its own, and the labels to force."""
        if self._input_keys:
            return [], []
        if self._prompt_encoder:
            if ids := self._prompt_encoder.prompt_ids(prompt):
                return ids[:1], ids[1:]
            initial = self._search.layers[self._chooser].parsed.initial_output
            if not isinstance(initial, int):
                raise DataError('is empty, and the "initial_output" of the choice is no label. Give a prompt.')
            return [initial], []
        ids = self._trained.inputs.prepare_prompt(self._trained.head.target, prompt)
        return [], list(self._detokenizer.after_prefix(ids) if len(ids) >= len(self._detokenizer.prefix) else ids)

    def _max_tokens(self, options: GenerationOptions, num_forced: int) -> int:
        """Return the most labels to generate after `num_forced` steps, or raise if the model has too few positions."""
        loop = self._search.layers[self._chooser].parsed.loops[-1]
        limits = [(_LARGEST_INT32, "")]
        for path, node in self._search.layers.items():
            layer = node.layer
            if loop in node.parsed.loops and isinstance(layer, LimitsPositions):
                limits.append((layer.position_limit(node.plan) or _LARGEST_INT32, path))
        limit, path = min(limits)
        room = limit - num_forced
        if room < 1:
            raise DataError(f'takes {num_forced + 1} positions, but the layer "{path}" has {limit}. Shorten it.')
        if options.max_tokens and options.max_tokens > room:
            raise OptionError(
                "max_tokens",
                f'{options.max_tokens} do not fit into the {limit} positions of the layer "{path}". '
                f"Ask for at most {room}{', or shorten the prompt' if num_forced else ''}.",
            )
        return options.max_tokens or min(DEFAULT_MAX_TOKENS, room)

    def _run(self, seq: Seq, values: SamplingFeed, max_steps: int, rows: int) -> list[list[int]]:
        """Return the labels that the loop chooses in each of so many rows, the forced ones included."""
        feed = dict(zip(self._feed, values, strict=True))
        feed[self._inputs[MAX_STEPS].raw_tensor] = np.full(rows, max_steps, np.int32)
        if START_LABEL in self._inputs:
            feed[self._inputs[START_LABEL].raw_tensor] = np.repeat(values.history, rows)
        found = self._trained.run_fetches(self._ops, [seq] * rows, ["the prompt"] * rows, feed)
        return [labels[:length] for labels, length in zip(found["labels"].tolist(), found["lengths"], strict=True)]

    def _text(self, prompt: str, labels: Sequence[int], num_given: int) -> str:
        """Return the text of `labels`. The first `num_given` are spelled as in the prompt, unknown words too."""
        whole = self._detokenizer.text(labels)
        if self._input_keys:
            return whole
        given = self._detokenizer.text(labels[:num_given])
        if not whole.startswith(given):
            return whole
        return (prompt if given[-1:].isspace() else prompt.rstrip()) + whole.removeprefix(given)


def _search_plan(head: Head) -> NetworkPlan:
    """Return the plan of the head's search, which may need no other variables than those of the head's own plan."""
    search = head.search_plan or head.plan
    if missing := sorted(search.variables.keys() - head.plan.variables.keys()):
        owner = search.variables[missing[0]].layer
        raise NetworkError(f'layer "{owner}": only a search reads it, which generate does not support.', layer=owner)
    return search


def _only_chooser(plan: NetworkPlan) -> str:
    """Return the path of the one layer that chooses labels, in a loop that can run for any number of steps."""
    choosers = searching_layers(plan)
    if len(choosers) != 1:
        found = f"has {len(choosers)}" if choosers else "has none"
        raise ConfigError(
            f'generate needs a decoder loop with one "choice" layer, and this network {found}. Use tfengine predict.'
        )
    (path,) = choosers
    node = plan.layers[path]
    loop = plan.loops[node.parsed.loops[-1]]
    assert isinstance(node.layer, LabelChooser)
    if loop.driver or loop.static_steps or not (node.output.sparse and node.output.dim and node.layer.prunes()):
        problem = "generate needs a loop that chooses labels until it ends, not one that runs along a sequence"
        raise NetworkError(f'layer "{path}": {problem}. Use tfengine predict.', layer=path)
    return path
