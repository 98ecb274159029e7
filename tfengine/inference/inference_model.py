"""Load a checkpoint into a session of its own, with what converts its inputs and names its results."""

import functools
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tfengine.data.corpora.detokenizer import end_labels_by_key
from tfengine.data.ragged import Array, Seq
from tfengine.errors import NetworkError
from tfengine.inference.ctc.decoder import CtcDecoder, make_ctc_decoder
from tfengine.inference.graph_cache.keys import graph_key
from tfengine.inference.graph_cache.ops import ResultOps, build_or_import
from tfengine.inference.heads import find_head
from tfengine.inference.raw_inputs import InputConverter, pad_batch
from tfengine.runtime.changed_layers import check_changed_layers
from tfengine.runtime.job import Job
from tfengine.runtime.model import Model
from tfengine.tensor.tensor import Raw

Outputs = Mapping[str, Array]


class InferenceModel:
    """A job's network with its checkpoint loaded, its input converter and its head. Exports start from it too."""

    def __init__(self, job: Job, *, for_export: bool = False, predicts: bool = True) -> None:
        """Without `predicts`, the ops of the head are not built until `run` needs them."""
        self.job, self.start = job, start = job.at_checkpoint()
        self.inputs = InputConverter(job)
        self.head = find_head(job, self.inputs.extern_data, end_labels_by_key(self.inputs.vocabularies))
        job.datasets.settle_labels(self.head.plan, job.context)
        if more := job.datasets.model_end_labels(self.head.plan):
            self.head = find_head(job, self.inputs.extern_data, {**self.head.plan.end_labels, **more})
        self.inputs.use_labels(job.datasets.labels.by_key)
        self._detokenizer = self.head.detokenizer(self.inputs.vocabularies.get(self.head.target))
        settings = job.settings.run
        if for_export:  # exports compute in float32, and other rounding would reorder tied hypotheses
            native = False if self.head.kind == "search" else settings.native_kernels
            settings = replace(settings, mixed_precision=None, quantize=None, native_kernels=native)
        self.model = Model(self.head.plan, settings, job.context)
        self.close = weakref.finalize(self, self.model.close, complete=False)
        self.model.start_from(job.settings, start)
        check_changed_layers(job, self.head.plan, start)
        self._head_ops = self._emit_head() if predicts else None

    @functools.cached_property
    def ctc_decoder(self) -> CtcDecoder:
        """The decoder of a head of the kind "ctc". Threads that ask for it at once may each get an equal one."""
        return make_ctc_decoder(self.head)

    def _emit_head(self) -> ResultOps:
        def build() -> ResultOps:
            emitted = self.model.emit(training=False)
            return ResultOps(self.head.emit(emitted), [report for report in emitted.reports if report.fatal])

        return self.add_ops("predict", build)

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

    def spell(self, labels: Array | int) -> str:
        """Return the text of one label, or of a sequence of labels [T]."""
        return self._detokenizer.text(np.atleast_1d(labels).tolist())
