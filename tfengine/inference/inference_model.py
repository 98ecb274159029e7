"""Load a checkpoint into a session of its own, with what converts its inputs and names its results."""

import contextlib
import functools
import os
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from tfengine.checkpoints.labels import checkpoint_labels
from tfengine.config.digests import file_named
from tfengine.config.keys.pretrained import AlignmentHeads
from tfengine.data.corpora.detokenizer import end_labels_by_key
from tfengine.data.io.file_stamp import FileStamp
from tfengine.data.ragged import Array, Seq
from tfengine.errors import CheckpointError, NetworkError, UserError
from tfengine.inference.ctc.decoder import CtcDecoder
from tfengine.inference.graph_cache.keys import graph_key
from tfengine.inference.graph_cache.ops import ResultOps, build_or_import
from tfengine.inference.heads import find_head
from tfengine.inference.language_models import prepare_search, refuse_language_models, without_lm
from tfengine.inference.raw_inputs import InputConverter, pad_batch
from tfengine.network.plan.planning import NetworkPlan, plan_network
from tfengine.runtime.changed_layers import check_changed_layers
from tfengine.runtime.job import Job
from tfengine.runtime.model import Model
from tfengine.runtime.weights.start_values import start_values
from tfengine.runtime.working_folder import current_folder, working_in
from tfengine.tensor.tensor import Arrays, Raw

T = TypeVar("T")
Outputs = Mapping[str, Array]


class InferenceModel:
    """A job's network with its checkpoint loaded, its input converter and its head. Exports start from it too."""

    def __init__(self, job: Job, *, for_export: bool = False, predicts: bool = True, with_lm: bool = True) -> None:
        """Without `predicts`, the ops of the head are not built until `run` needs them.

        Without `with_lm`, the config's language model and boosted words are left out.
        """
        self.job, self.start = job, start = job.at_checkpoint()
        if for_export:
            refuse_language_models(job.settings.output, "an export")
        self.folder = current_folder()
        """Where the config's relative paths start."""
        self._stamp = self._checkpoint_stamp()
        self.inputs = InputConverter(job)
        self.head = find_head(job, self.inputs.extern_data, end_labels_by_key(self.inputs.vocabularies))
        job.datasets.settle_labels(self.head.plan, job.context)
        if more := job.datasets.model_end_labels(self.head.plan):
            self.head = find_head(job, self.inputs.extern_data, {**self.head.plan.end_labels, **more})
        self.inputs.use_labels(job.datasets.labels.by_key)
        self._detokenizer = self.head.detokenizer(self.inputs.vocabularies.get(self.head.target))
        search = prepare_search(
            job if with_lm else without_lm(job), self.head.plan, self.head.path, self._detokenizer.vocabulary
        )
        self.head, self._ctc_decoder = replace(self.head, plan=search.plan), search.ctc_decoder
        stored = checkpoint_labels(start.prefix) if start.prefix else {}
        self.label_values = {key: labels.values for key, labels in stored.items() if labels.values}
        """For each key whose labels the training data did not give as text, the value of each."""
        inputs = job.datasets.stored_inputs
        self._has_plain_numbers = bool(inputs and self.head.target in inputs.widened)
        settings = job.settings.run
        if for_export:  # exports compute in float32, and other rounding would reorder tied hypotheses
            native = False if self.head.kind == "search" else settings.native_kernels
            settings = replace(settings, mixed_precision=None, quantize=None, native_kernels=native)
        self.model = Model(self.head.plan, settings, job.context)
        self._finalize = weakref.finalize(self, self.model.close, complete=False)
        self.model.start_from(job.settings, start, search.lm_weights)
        check_changed_layers(job, self.head.plan, start)
        self._for_export, self._lock, self._made = for_export, threading.RLock(), dict[str, Any]()
        self._head_ops = self._emit_head() if predicts else None

    def close(self) -> None:
        """Free the variables, once no other thread has the model `in_use`."""
        with self._lock:
            self._made.clear()
            self._finalize()

    @contextlib.contextmanager
    def in_use(self) -> Iterator[None]:
        """Keep other threads from using or closing the model during the block."""
        with self._lock:
            if not self._finalize.alive:
                raise UserError("this model is closed. Load it again.")
            yield

    def once(self, name: str, make: Callable[[], T]) -> T:
        """Return what `make` returned in the first call with this name. Only one thread at a time builds ops."""
        with self._lock:
            if name not in self._made:
                self._made[name] = make()
            return self._made[name]

    @property
    def alignment_heads(self) -> AlignmentHeads | None:
        """The pretrained model's layers for the times of words, if the network still has them."""
        pretrained = self.job.settings.checkpoints.pretrained_model
        layers = pretrained.alignment_heads if pretrained and self.head.kind == "search" else None
        if layers and self.head.plan.layers.keys() >= {layers.encoder, layers.probabilities, *layers.heads}:
            return layers
        return None

    @property
    def ctc_decoder(self) -> CtcDecoder:
        """The decoder of a head of the kind "ctc"."""
        assert self._ctc_decoder
        return self._ctc_decoder

    def _emit_head(self) -> ResultOps:
        encoder = self.alignment_heads.encoder if self.alignment_heads else None
        decode_ctc = not (self._ctc_decoder and self._ctc_decoder.replaces_graph)

        def build() -> ResultOps:
            emitted = self.model.emit(training=False)
            fetches = self.head.emit(emitted, decode_ctc=decode_ctc)
            if not self._for_export:
                fetches |= self.head.emit_details(emitted, encoder)
            return ResultOps(fetches, [report for report in emitted.reports if report.fatal])

        return self.add_ops("export" if self._for_export else f"predict with {encoder=}, {decode_ctc=}", build)

    def plan_for(self, layers: Sequence[str] | None) -> NetworkPlan:
        """Plan these layers or, for None, the losses, without a search and on the weights as they were loaded."""
        plan = self.head.plan
        settings = replace(self.job.settings.network, lora=None, frozen_layers=None)
        return plan_network(settings, plan.extern_data, self.job.registry, layers, end_labels=plan.end_labels)

    def model_for(self, plan: NetworkPlan) -> Model:
        """Return a model for the result of `plan_for`. Variables that predicting does not need are read now."""

        def read(plan: NetworkPlan) -> Arrays:
            with working_in(self.folder):
                if self._checkpoint_stamp() != self._stamp:
                    raise CheckpointError(
                        f"{self.start.prefix}: has been deleted or rewritten, and has variables that predicting did "
                        "not need. Load the model again."
                    )
                return start_values(plan, self.job.settings, self.start)[0]

        return self.model.with_plan(plan, read)

    def _checkpoint_stamp(self) -> FileStamp | None:
        file = file_named(os.path.join(self.folder, self.start.prefix)) if self.start.prefix else None
        return FileStamp.if_readable(file) if file else None

    def add_ops(self, purpose: str, build: Callable[[], ResultOps], placeholders: Sequence[Raw] = ()) -> ResultOps:
        """Add the ops of `build` to the model's graph, from the cache if it has them.

        They may read the model's inputs and variables, and further `placeholders`. `purpose` has to name whatever
        shapes them besides the head and the model.
        """
        model = self.model
        data = [raw for x in model.inputs.values() for raw in (x.raw_tensor, *x.lengths.values())]
        variables = [model.variables.values[name] for name in model.plan.variables]
        inputs = [model.global_train_step, *data, *variables, *placeholders]
        make_key = functools.partial(graph_key, purpose, self.head, model, self.job.registry)
        return build_or_import(model.graph, build, inputs, make_key)

    def run(self, seqs: Sequence[Seq], names: Sequence[str], only: Sequence[str] = ()) -> Outputs:
        """Compute the head's results, or `only` some, each [B, ...]. `names` identify the unpadded `seqs` in errors."""
        ops = self._head_ops = self._head_ops or self._emit_head()
        fetches = {name: ops.fetches[name] for name in only or ops.fetches}
        return self.run_fetches(ResultOps(fetches, ops.checks), seqs, names)

    def run_fetches(
        self,
        ops: ResultOps,
        seqs: Sequence[Seq],
        names: Sequence[str],
        extra_feed: Mapping[Raw, Any] | None = None,
        model: Model | None = None,
    ) -> Outputs:
        """Like `run`, for other ops of the model or of one from `model_for`. Raises if a check marks a sequence."""
        model = model or self.model
        batch = {**pad_batch(seqs, self.head.plan.extern_data), "seq_tag": list(names)} if seqs[0] else None
        outputs, marks = model.run([ops.fetches, [check.marked for check in ops.checks]], batch, 0, extra_feed)
        for check, marked in zip(ops.checks, marks, strict=True):
            if marked.any():
                message = f'layer "{check.layer}": {check.problem}: "{names[marked.argmax()]}"'
                raise NetworkError(message, layer=check.layer)
        return outputs

    def split_prefix(self, labels: Array) -> tuple[list[int], list[int]]:
        """Return the forced prefix of a search's labels [T], and the labels of its text."""
        ids = labels.tolist()
        return ids[: len(ids) - len(self._detokenizer.after_prefix(ids))], self._detokenizer.tokens(ids)

    def class_name(self, label: int) -> Any:
        """Return one of the target's labels as the training data gave it: a name, an int or a bool. Or else its id."""
        vocabulary = self._detokenizer.vocabulary
        names = self.label_values.get(self.head.target) or (vocabulary.labels if vocabulary else ())
        return names[label] if label < len(names) else label

    def labels_as_given(self, labels: Array) -> str | list[Any]:
        """Return labels [T] as a list if the training data gave lists, and otherwise as text."""
        if self.head.target not in self.label_values:
            return self.spell(labels)
        return [self.class_name(label) for label in self._detokenizer.tokens(labels.tolist())]

    def numbers_as_given(self, values: Array) -> Any:
        """Return an output without its feature axis of size 1, if the targets of the training data had none."""
        if not (self._has_plain_numbers and values.shape[-1:] == (1,)):
            return values
        return values[..., 0] if values.ndim > 1 else values.item()

    def spell(self, labels: Array | int) -> str:
        """Return the text of one label, or of a sequence of labels [T]."""
        return self._detokenizer.text(np.atleast_1d(labels).tolist())
