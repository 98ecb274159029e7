"""Load a checkpoint into a session of its own, with what converts its inputs and names its results."""

import functools
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from tfengine.config.keys.pretrained import AlignmentHeads
from tfengine.data.corpora.detokenizer import end_labels_by_key
from tfengine.data.ragged import Array, Seq
from tfengine.errors import NetworkError
from tfengine.inference.ctc.decoder import CtcDecoder
from tfengine.inference.graph_cache.keys import graph_key
from tfengine.inference.graph_cache.ops import ResultOps, build_or_import
from tfengine.inference.heads import find_head
from tfengine.inference.language_models import prepare_search, refuse_language_models, without_lm
from tfengine.inference.raw_inputs import InputConverter, pad_batch
from tfengine.runtime.changed_layers import check_changed_layers
from tfengine.runtime.job import Job
from tfengine.runtime.model import Model
from tfengine.tensor.tensor import Raw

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
        settings = job.settings.run
        if for_export:  # exports compute in float32, and other rounding would reorder tied hypotheses
            native = False if self.head.kind == "search" else settings.native_kernels
            settings = replace(settings, mixed_precision=None, quantize=None, native_kernels=native)
        self.model = Model(self.head.plan, settings, job.context)
        self.close = weakref.finalize(self, self.model.close, complete=False)
        self.model.start_from(job.settings, start, search.lm_weights)
        check_changed_layers(job, self.head.plan, start)
        self._for_export, self._lock, self._made = for_export, threading.RLock(), dict[str, Any]()
        self._head_ops = self._emit_head() if predicts else None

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

        def build() -> ResultOps:
            emitted = self.model.emit(training=False)
            fetches = self.head.emit(emitted) | ({} if self._for_export else self.head.emit_details(emitted, encoder))
            return ResultOps(fetches, [report for report in emitted.reports if report.fatal])

        return self.add_ops("export" if self._for_export else f"predict with the encoder {encoder}", build)

    def add_ops(self, purpose: str, build: Callable[[], ResultOps], placeholders: Sequence[Raw] = ()) -> ResultOps:
        """Add the ops of `build` to the model's graph, from the cache if it has them.

        They may read the model's inputs and variables, and further `placeholders`. `purpose` has to name whatever
        shapes them besides the head and the model.
        """
        model = self.model
        data = [raw for x in model.inputs.values() for raw in (x.raw_tensor, *x.lengths.values())]
        inputs = [model.global_train_step, *data, *model.variables.values.values(), *placeholders]
        make_key = functools.partial(graph_key, purpose, self.head, model, self.job.registry)
        return build_or_import(model.graph, build, inputs, make_key)

    def run(self, seqs: Sequence[Seq], names: Sequence[str]) -> Outputs:
        """Compute the head's results, each [B, ...], for unpadded sequences. `names` identify them in errors."""
        self._head_ops = self._head_ops or self._emit_head()
        return self.run_fetches(self._head_ops, seqs, names)

    def run_fetches(
        self,
        ops: ResultOps,
        seqs: Sequence[Seq],
        names: Sequence[str],
        extra_feed: Mapping[Raw, Any] | None = None,
    ) -> Outputs:
        """Like `run`, for other ops in the model's graph. Raises if one of their checks marks a sequence."""
        batch = {**pad_batch(seqs, self.head.plan.extern_data), "seq_tag": list(names)} if seqs[0] else None
        outputs, marks = self.model.run([ops.fetches, [check.marked for check in ops.checks]], batch, 0, extra_feed)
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
        """Return the name of one of the target's labels."""
        vocabulary = self._detokenizer.vocabulary
        return vocabulary.labels[label] if vocabulary else label

    def spell(self, labels: Array | int) -> str:
        """Return the text of one label, or of a sequence of labels [T]."""
        return self._detokenizer.text(np.atleast_1d(labels).tolist())
