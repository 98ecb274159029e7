"""Run a few training steps, and record the time and memory of each op. No checkpoint is written."""

import itertools
import logging
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from tfengine.checkpoints.selection.start import training_start
from tfengine.errors import ConfigError, DataError
from tfengine.progress import Progress
from tfengine.runtime.feeding import make_provider, training_limits
from tfengine.runtime.hardware import peak_memory
from tfengine.runtime.job import Job
from tfengine.runtime.loss_totals import loss_fetches
from tfengine.runtime.model import BatchArrays, Model
from tfengine.training.epochs import EpochRunner

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class OpRun:
    """One execution of an op. Times are in microseconds. `layer` is empty for ops outside any layer."""

    name: str
    kind: str
    layer: str
    is_backward: bool
    thread: str
    start: float
    duration: float
    output_bytes: int


@dataclass
class Measurement:
    """The times and the memory of the profiled steps.

    Tracing slows a step down, so the wall times come from a separate pass over the same batches.
    """

    classes: dict[str, str]
    parameter_bytes: dict[str, int]
    start_seconds: float = 0.0
    """The time to build the graph and run the first step."""
    step_seconds: list[float] = field(default_factory=list)
    waiting_seconds: list[float] = field(default_factory=list)
    peak_bytes: int = 0
    """The peak of the GPU's memory if the steps ran on a GPU, or else of the host's."""
    has_gpu: bool = False
    ops: list[OpRun] = field(default_factory=list)


def measure_steps(job: Job, steps: int) -> Measurement:
    """Build the training graph, start from the checkpoint that training would use, and measure `steps` steps."""
    if job.context.num_ranks > 1:
        raise ConfigError("profiling runs on one rank. Start it without a launcher.")
    start = training_start(job.settings.checkpoints, verify=True)
    stage, note = job.stages.enter(start.network_epoch), f"this profiles the network of epoch {start.network_epoch}"
    if stage.is_pretraining:
        log.warning(f"{note}, a stage of pretraining. For the final network, pass ++pretrain None.")
    elif job.settings.stages.get_network:
        log.warning(f"{note}. Later epochs may get another from get_network.")
    runner = EpochRunner(job, stage)
    try:
        runner.model.start_from(runner.job.settings, start)
        return _measure(runner, start.network_epoch, steps)
    finally:
        runner.model.close(complete=False)
        runner.job.datasets.close()


def _measure(runner: EpochRunner, epoch: int, steps: int) -> Measurement:
    """Run a warm-up step, then `steps` timed steps, and then the same batches again with tracing."""
    start_time = time.perf_counter()
    model, settings, updater = runner.model, runner.job.settings, runner.stepper.updater
    building = time.perf_counter() - start_time
    nodes, fetches = model.plan.nodes, loss_fetches(runner.stepper.emitted)
    measurement = Measurement({path: node.parsed.class_name for path, node in nodes.items()}, dict.fromkeys(nodes, 0))
    for name, variable in model.plan.variables.items():
        value = model.variables.values[name]
        measurement.parameter_bytes[variable.layer] += value.dtype.size * value.shape.num_elements()
    updater.reset()

    def step(batch: BatchArrays) -> float:
        start_time = time.perf_counter()
        updater.step(fetches, batch, epoch=epoch, rate=0.0)  # the same work as any other rate, but it cannot diverge
        return time.perf_counter() - start_time

    batches = []
    provider = make_provider(runner.dataset, epoch, model.plan, settings.data, training_limits(settings.data), None)
    with provider, Progress("profile") as progress:
        stream = iter(provider)
        first = next(stream, None)
        if first is None:
            raise DataError(f'dataset "{runner.dataset.name}": has no batch. Check max_seq_length and min_seq_length.')
        measurement.start_seconds = building + step(first)
        request_time = time.perf_counter()
        for batch in itertools.islice(itertools.chain(stream, [first]), steps):
            measurement.waiting_seconds.append(time.perf_counter() - request_time)
            measurement.step_seconds.append(step(batch))
            batches.append(batch)
            progress.update(len(batches) / steps / 2, 0, None)
            request_time = time.perf_counter()
        measurement.peak_bytes, measurement.has_gpu = peak_memory(on_gpu=model.has_gpu), model.has_gpu
        model.traces = []
        for number, batch in enumerate(batches, 1):
            step(batch)
            progress.update((1 + number / len(batches)) / 2, 0, None)
    measurement.ops = [op for trace in model.traces for op in _ops_in(trace, model)]
    return measurement


def _ops_in(trace: Any, model: Model) -> Iterator[OpRun]:
    """Yield the op executions in the `StepStats` of one traced step."""
    for device in trace.dev_stats:
        for op in device.node_stats:
            # The profiler of TensorFlow's runtime repeats the ops of the CPU under this name.
            if device.device == "/host:CPU" or op.node_name == "_SOURCE":
                continue
            kind = re.search(r"= (\w+)\(", op.timeline_label)
            yield OpRun(
                name=op.node_name,
                kind=kind[1] if kind else op.node_name.rpartition(":")[2],
                layer=model.layer_of(op.node_name),
                is_backward=bool(re.search(r"(^|/)gradients(_\d+)?/", op.node_name)),
                thread=f"{device.device.rpartition('device:')[2]} thread {op.thread_id}",
                start=op.all_start_nanos / 1000 or op.all_start_micros,
                duration=op.all_end_rel_nanos / 1000 or op.all_end_rel_micros,
                output_bytes=sum(memory.total_bytes for memory in op.memory),
            )
