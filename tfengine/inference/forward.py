"""The task "forward": compute a network's outputs for each sequence, into an HDF file or a callback."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from tfengine.config.keys.settings import OutputSettings, Settings
from tfengine.data.hdf_writer import HDFWriter
from tfengine.errors import ConfigError
from tfengine.inference.language_models import refuse_language_models
from tfengine.inference.ordered_results import DistinctTags, open_journal, results_in_order
from tfengine.options import call_with
from tfengine.runtime.changed_layers import check_changed_layers
from tfengine.runtime.feeding import make_provider
from tfengine.runtime.job import Job
from tfengine.runtime.model import BatchArrays, Model
from tfengine.runtime.network_setup import make_plan
from tfengine.runtime.outputs.append_only_file import Entry
from tfengine.runtime.outputs.hdf_dumps import as_frames, fetches_of, one_sequence
from tfengine.runtime.passes import Pass
from tfengine.tensor import Tensor, TensorDict

Sink = Callable[[str, TensorDict], None]
"""Takes the tag and the outputs of one sequence."""
log = logging.getLogger(__name__)


class ForwardCallback:
    """The interface of the key `forward_callback`. Any object with `process_seq`, or a factory of one, works."""

    def init(self, *, model: Model) -> None:
        """Called once, before the first sequence. `model.parameters()` gives the variables as NumPy arrays."""

    def process_seq(self, *, seq_tag: str, outputs: TensorDict) -> None:
        """Called for each sequence, with NumPy values that have no batch axis and no padding."""
        raise ConfigError(f'key "forward_callback": {type(self).__name__} has to define process_seq.')

    def finish(self) -> None:
        """Called once, after the last sequence, unless something failed."""


def forward(job: Job) -> dict[str, Any]:
    """Run the task "forward". All ranks compute, and rank 0 writes the results in the order of a single process."""
    with job.context.rank_0_without_timeout():
        dataset = job.datasets.for_forward()
    job, start = job.at_checkpoint()
    settings, context = job.settings, job.context
    options, names = settings.output, _output_layers(settings)
    if options.forward_use_search:
        refuse_language_models(options, "the search of a forward pass")
    plan = make_plan(job, dataset, names, search=options.forward_use_search)
    path = context.from_rank_0(lambda: _hdf_path(options, start.epoch))
    batching = {"recurrent_net": True, "batch_size": options.forward_batch_size or settings.data.batch_size}
    provider = make_provider(dataset, start.network_epoch, plan, settings.data, batching, context.own_batches)
    with Model(plan, settings.run, context) as model:
        model.start_from(settings, start)
        check_changed_layers(job, model.plan, start)
        emitted = model.emit(training=False)
        outputs = {name: emitted.outputs[plan.output_paths[name]] for name in names}
        if undecided := [name for name in names if plan.output_paths[name] in emitted.beams]:
            raise ConfigError(f'the output "{undecided[0]}" has several hypotheses. Take it from a "decide" layer.')
        fetches = {"outputs": [fetches_of(x) for x in outputs.values()], **model.side_effects(emitted)}
        data_pass = Pass("forward", provider, emitted, model)

        def compute(batch: BatchArrays) -> Entry:
            values = model.run(fetches, batch, data_pass.step_of_batch())
            data_pass.record(batch, values)
            arrays = [np.asarray(array) for raw, lengths in values["outputs"] for array in (raw, *lengths)]
            return Entry(
                {"tags": batch["seq_tag"]}, [x.astype(bytes) if path and x.dtype.hasobject else x for x in arrays]
            )

        destination: AbstractContextManager[Sink | None] = nullcontext()
        if context.rank == 0 and path:
            destination = _hdf_sink(path, dataset.name, outputs[names[0]], dataset.labels.get(settings.network.target))
        elif context.rank == 0:
            destination = _callback_sink(options.forward_callback, model)
        with (
            open_journal(job, model, start, path, "output_file") as journal,
            context.rank_0_without_timeout(),
            destination as sink,
            closing(results_in_order(job, data_pass, provider, journal, compute)) as entries,
        ):
            for entry in entries:
                if sink:
                    for tag, sequence in _split_into_sequences(entry, outputs):
                        sink(tag, sequence)
    log.info(f"forward: {data_pass.result.summary(dataset.name)}" + (f", wrote {path}" if path else ""))
    return {"checkpoint": start.prefix, "epoch": start.epoch, "file": path, **data_pass.result.figures()}


def _split_into_sequences(entry: Entry, outputs: Mapping[str, Tensor]) -> Iterator[tuple[str, TensorDict]]:
    """Yield the tag and the unpadded outputs of each sequence in a batch's entry."""
    arrays = iter(entry.arrays)
    fetched = {name: (next(arrays), [next(arrays) for _ in x.lengths]) for name, x in outputs.items()}
    for row, tag in enumerate(entry.facts["tags"]):
        yield tag, TensorDict({name: one_sequence(x, fetched[name], row) for name, x in outputs.items()})


def _hdf_path(options: OutputSettings, epoch: int) -> str | None:
    """Return the HDF file to write, or None if a callback gets the outputs."""
    path = options.output_file or f"dump-fwd-epoch-{epoch}.hdf"
    if options.forward_callback is not None:
        return None
    if Path(path).exists() and not options.forward_override_hdf_output:
        raise ConfigError(f"{path}: exists. Choose another ++output_file, or pass ++forward_override_hdf_output True.")
    return path


def _output_layers(settings: Settings) -> list[str]:
    """Return the layers to compute, the main output first. A callback also gets those with `is_output_layer`."""
    if settings.output.forward_output_layer:
        return [settings.output.forward_output_layer]
    layers = {name: layer for name, layer in (settings.network.network or {}).items() if isinstance(layer, Mapping)}
    marked = [name for name, layer in layers.items() if layer.get("is_output_layer") and name != "output"]
    names = ["output", *marked] if "output" in layers or not marked else marked
    return names if settings.output.forward_callback is not None else names[:1]


def _make_callback(given: Any) -> Any:
    """Return the callback object, calling `given` first if it is a class or a factory function."""
    is_factory = isinstance(given, type) or (callable(given) and not hasattr(given, "process_seq"))
    callback = call_with("forward_callback", given) if is_factory else given
    if not hasattr(callback, "process_seq"):
        raise ConfigError(
            'key "forward_callback": needs an object with process_seq(*, seq_tag, outputs), '
            "or a function that returns one."
        )
    return callback


@contextmanager
def _callback_sink(given: Any, model: Model) -> Iterator[Sink]:
    """Yield a sink that calls the user's callback, between its `init` and its `finish`."""
    callback = _make_callback(given)

    def process(tag: str, outputs: TensorDict) -> None:
        try:
            call_with("forward_callback", callback.process_seq, seq_tag=tag, outputs=outputs)
        except Exception as error:
            error.add_note(f'in forward_callback, on sequence "{tag}"')
            raise

    if hasattr(callback, "init"):
        call_with("forward_callback", callback.init, model=model)
    yield process
    if hasattr(callback, "finish"):
        call_with("forward_callback", callback.finish)


@contextmanager
def _hdf_sink(path: str, dataset: str, spec: Tensor, labels: list[str] | None) -> Iterator[Sink]:
    """Yield a sink that writes one output to an HDF file, which appears when the block succeeds."""
    tags = DistinctTags(dataset, path)

    def write(tag: str, outputs: TensorDict) -> None:
        tags.add(tag)
        frames, sizes = as_frames(*outputs.values())
        writer.add(tag, frames, sizes=sizes)

    if labels and len(labels) + 1 == spec.dim:  # the output of a CTC model
        labels = [*labels, "<blank>"]
    with HDFWriter(path, dim=spec.dim, labels=labels if labels and len(labels) == spec.dim else None) as writer:
        yield write
