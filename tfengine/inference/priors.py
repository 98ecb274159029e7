"""The task "compute_priors": average a network's output distribution over the frames of the training data."""

import io
import logging
import os
from contextlib import closing
from typing import Any

import numpy as np

from tfengine.data.ragged import Array
from tfengine.errors import ConfigError
from tfengine.files import write_atomically
from tfengine.inference.ordered_results import results_in_order
from tfengine.runtime.changed_layers import check_changed_layers
from tfengine.runtime.feeding import make_provider, no_sequences_error
from tfengine.runtime.job import Job
from tfengine.runtime.model import BatchArrays, Model
from tfengine.runtime.network_setup import make_plan
from tfengine.runtime.outputs.append_only_file import Entry
from tfengine.runtime.outputs.hdf_dumps import fetches_of, one_sequence
from tfengine.runtime.passes import Pass
from tfengine.tensor import Tensor

log = logging.getLogger(__name__)


def compute_priors(job: Job) -> dict[str, Any]:
    """Write the natural log of each label's mean probability to `output_file`, one number on each line."""
    path = job.context.from_rank_0(lambda: _output_path(job.settings.output.output_file))
    with job.context.rank_0_without_timeout():
        dataset = job.datasets.for_priors()
    job, start = job.at_checkpoint()
    settings, context = job.settings, job.context
    layer = settings.output.forward_output_layer or "output"
    plan = make_plan(job, dataset, [layer])
    limits = {"max_seq_length": settings.data.max_seq_length} if settings.data.max_seq_length else {}
    provider = make_provider(dataset, settings.checkpoints.epoch or 1, plan, settings.data, limits, context.own_batches)
    with Model(plan, settings.run, context) as model:
        model.start_from(settings, start)
        check_changed_layers(job, plan, start)
        emitted = model.emit(training=False)
        output = emitted.outputs[plan.output_paths[layer]]
        if not output.dim:
            raise _no_probabilities(layer, "has no labels or feature axis of known size")
        fetches = {"output": fetches_of(output), **model.side_effects(emitted)}
        data_pass = Pass("priors", provider, emitted, model)

        def compute(batch: BatchArrays) -> Entry:
            values = model.run(fetches, batch, data_pass.step_of_batch())
            data_pass.record(batch, values)
            rows = [one_sequence(output, values["output"], row) for row in range(len(batch["seq_tag"]))]
            sums, counts = zip(*(_sum_over_frames(row, layer) for row in rows), strict=True)
            return Entry({"frames": sum(counts)}, [np.sum(sums, axis=0)])

        total, frames = np.zeros(output.dim), 0
        with closing(results_in_order(job, data_pass, provider, None, compute)) as entries:
            for entry in entries:
                total += entry.arrays[0]
                frames += entry.facts["frames"]
    if context.rank == 0:
        if not frames:
            raise no_sequences_error(dataset.name, "the priors")
        _write_log_priors(path, total / frames, layer)
    log.info(f"priors: {data_pass.result.summary(dataset.name)}, wrote {path}")
    return {"checkpoint": start.prefix, "epoch": start.epoch, "file": path, **data_pass.result.figures()}


def _output_path(path: str | None) -> str:
    if not path:
        raise ConfigError('key "output_file": is not set. Pass ++output_file priors.txt.')
    if os.path.lexists(path):
        raise ConfigError(f'key "output_file": {path} exists. Choose another path, or remove it.')
    return path


def _sum_over_frames(sequence: Tensor, layer: str) -> tuple[Array, int]:
    """Return one unpadded sequence's summed probabilities [labels] and its number of frames. A label counts as 1."""
    values = np.asarray(sequence.raw_tensor)
    if sequence.sparse:
        return np.bincount(values.ravel(), minlength=sequence.dim or 0).astype(np.float64), values.size
    assert sequence.feature_dim is not None
    frames = np.moveaxis(values, sequence.axis(sequence.feature_dim), -1).reshape(-1, sequence.dim or 0)
    if not (np.isfinite(frames) & (frames >= 0)).all():
        raise _no_probabilities(layer, "has values that are negative or not finite")
    return frames.sum(axis=0, dtype=np.float64), len(frames)


def _no_probabilities(layer: str, problem: str) -> ConfigError:
    return ConfigError(
        f'the layer "{layer}" {problem}, but priors need probabilities. Name a softmax with ++forward_output_layer.'
    )


def _write_log_priors(path: str, priors: Array, layer: str) -> None:
    if abs(priors.sum() - 1) > 1e-3:
        log.warning(f'the priors sum to {priors.sum():.4g}, so the layer "{layer}" is not a distribution over labels.')
    if not priors.all():
        log.warning(f"{np.count_nonzero(priors == 0)} labels never occur, so their log prior is -inf.")
    text = io.BytesIO()
    with np.errstate(divide="ignore"):
        np.savetxt(text, np.log(priors))
    write_atomically(path, text.getvalue())
