"""Place the steps of configs on a mock GPU, without running them: `place.py RESULT.json FOLDER...`.

Each folder holds a `config.py`, whose line `# checks:` names the tasks, as in a conformance case. There, "shared" asks
for the step of ranks that sum their gradients, and "no-cudnn" for the LSTM that stands in where cuDNN fails. The result
gives, for each folder and step, the types of the ops on the host and on the GPU. The placer sees the whole graph, after
loops, branches and functions have been inlined.
"""

import contextlib
import ctypes
import functools
import json
import os
import re
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from tfengine.backend import tf, tune_process
from tfengine.distributed import Launch
from tfengine.inference.decoding import emit_hypotheses
from tfengine.runner.jobs import run_in_one_process
from tfengine.runner.opening import open_config
from tfengine.runtime import hardware
from tfengine.runtime.model import Model
from tfengine.runtime.network_setup import make_plan
from tfengine.training import epochs, steps

PLACED = re.compile(r"^(\S+): \((\w+)\): \S*/device:(CPU|GPU):\d+$", re.MULTILINE)
CALLS = re.compile(r"(Stateless)?(While|If|Case)|(Stateful)?PartitionedCall")
SESSION = {"log_device_placement": True, "graph_options": {"rewrite_options": {"disable_meta_optimizer": True}}}


@contextlib.contextmanager
def captured_output():
    """Capture what TensorFlow's placer prints, which comes from C++."""
    with tempfile.TemporaryFile("w+") as file:
        originals = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
        for descriptor in originals:
            os.dup2(file.fileno(), descriptor)
        try:
            yield file
        finally:
            for descriptor, original in originals.items():
                os.dup2(original, descriptor)
                os.close(original)


def placement(model):
    """By name, each op's type and device."""
    with model.graph.as_default(), captured_output() as file:
        model.session.run(tf.no_op())
        ctypes.CDLL(None).fflush(None)
        file.seek(0)
        placed = {name: (op, device) for name, op, device in PLACED.findall(file.read())}
    unseen = {op.name for op in model.graph.get_operations()} - set(placed)
    assert not unseen, f"the placer's log lacks {sorted(unseen)[:5]}"
    graph = model.graph.as_graph_def()
    nodes = [*graph.node, *(node for function in graph.library.function for node in function.node_def)]
    compiled = tuple(f"/{node.name}" for node in nodes if node.attr["_XlaMustCompile"].b)
    for name, (op, device) in placed.items():
        if CALLS.fullmatch(op):
            # XLA runs a function on one device. Any other call that was not inlined would hide the ops of its body.
            placed[name] = ("XLA", device) if f"/{name}".endswith(compiled) else (op, "CPU")
    return placed


def summary(placed):
    host = {op: name for name, (op, device) in placed.items() if device == "CPU"}
    return {"host": host, "gpu": sorted({op for op, device in placed.values() if device == "GPU"})}


def training_steps(job):
    """Yield the training steps of each network that pretraining goes through."""
    stage = None
    for epoch in range(1, job.settings.checkpoints.num_epochs + 1):
        before, stage = stage, job.stages.enter(epoch)
        if not (before and stage.has_network_of(before)):
            each = epochs.EpochRunner(job, stage)
            with each.model as model:
                assert each.stepper
                yield f"training {epoch}", (training := placement(model))
                assert each.evaluator
                yield f"evaluation {epoch}", {name: x for name, x in placement(model).items() if name not in training}


def place_steps(tasks, job):
    steps = dict(training_steps(job)) if "train" in tasks else {}
    job = replace(job, settings=job.stages.enter(1).settings)
    options = job.settings.output
    if "search" in tasks:
        plan = make_plan(job, job.datasets.for_search(), [options.search_output_layer], search=True)
        with Model(plan, job.settings.run, job.context) as model, model.graph.as_default():
            emit_hypotheses(plan, model.emit(training=False), plan.output_paths[options.search_output_layer], options)
            steps["search"] = placement(model)
    if tasks == ["forward"]:
        plan = make_plan(job, job.datasets.for_forward(), [options.forward_output_layer or "output"])
        with Model(plan, job.settings.run, job.context) as model:
            model.emit(training=False)
            steps["forward"] = placement(model)
    return {step: summary(placed) for step, placed in steps.items()}


def place_config():
    tasks = re.search(r"^# checks: (.+)$", Path("config.py").read_text(), re.MULTILINE)[1].split()
    hardware.uses_cuda = lambda _: "no-cudnn" not in tasks
    epochs.make_stepper = steps.SynchronousStepper if "shared" in tasks else steps.make_stepper
    overrides = {"tf_session_opts": repr(SESSION), "device": "gpu"}
    try:
        with open_config("config.py", overrides, launch=Launch()) as opened:
            return run_in_one_process(opened, "train", functools.partial(place_steps, tasks))
    except Exception as error:  # such as an op that has to be beside its variable, and has no GPU kernel
        return {"error": f"{type(error).__name__}: {error}"[:3000]}


def main(result, *folders):
    tune_process()
    hardware.lstm_mismatch = lambda *_: None  # it would run cuDNN
    found = {}
    for folder in folders:
        with contextlib.chdir(folder):
            found[Path(folder).name] = place_config()
    Path(result).write_text(json.dumps(found))


if __name__ == "__main__":
    main(*sys.argv[1:])
