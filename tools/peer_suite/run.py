"""Build the harvested networks in tfengine, and compare with what RETURNN made of them.

    run.py OUT [PATTERN]        (tfengine's Python)

A case "builds" if it is planned and emitted with RETURNN's flags, and has RETURNN's variable names and shapes and its
output sizes (in any order), types and label counts. Where CASE.npz exists, the outputs are compared as well.
Prints the count and the causes, and writes OUT/results.json. With a PATTERN, a regex on case names, it prints each
error instead.
"""

import collections
import contextlib
import io
import itertools
import json
import re
import sys
import traceback
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tfengine.backend import load_tensorflow, tf, tune_process
from tfengine.config.keys.extern_data import declared_extern_data
from tfengine.config.keys.settings import read_settings
from tfengine.data.ragged import Array
from tfengine.errors import UserError
from tfengine.network.emit.network import EmittedNetwork, emit_network, make_placeholders
from tfengine.network.plan.layer_errors import ErrorCollector
from tfengine.network.plan.planning import NetworkPlan, plan_network
from tfengine.runner.opening import OpenConfig, open_config
from tfengine.tensor import Tensor, TensorDict, batch_dim

Failure = tuple[str, str]
"""The cause under which a failure is counted, and its message."""
LENGTHS = [13, 11, 8]
CAUSES = [  # the first that matches names the cause
    (r'option "class": "([^"]+)" (?:is unknown|needs the program)', "missing layer: {}"),
    (r'option "loss": "([^"]+)" (?:is unknown|needs the program)', "missing loss: {}"),
    (r'"(\w+)" of RETURNN\'s (?:module|Data)', "missing API: {}"),
    (r'module "([\w.]+)" is not supported', "missing API: {}"),
    (r"'Dim' object has no attribute '(\w+)'", "missing API: Dim.{}"),
    (r'option "initial_output": "(?:var|apply\(0\))"', 'refused value: initial_output "var" or "apply(0)"'),
    (r'option "out_shape": expected.*found \{\}', "refused value: out_shape {{}}"),
    (r'option "(reuse_params|initial_state)"', "refused value: {}"),
    (r'option "unit_opts": entry "(\w+)"', "missing option: unit_opts.{}"),
    (r"cannot be taken inside a search", "refused use: a loss inside a search"),
    (
        r'option "(name_scope|need_last|updater_opts|param_\w+|custom_param_importer)": (?:is )?unknown',
        "missing option: {}",
    ),
    (r'\((\w+)\),? option "([^"]+)": (?:is )?unknown', "missing option: {}.{}"),
    (r'\((\w+)\),? option "([^"]+)"', "refused value: {}.{}"),
    (r'key "(\w+)"', "refused key: {}"),
    (r'layer "[^"]*" \((\w+)\)', "refused use: {}"),
]


def cause_of(message: str) -> str:
    for pattern, name in CAUSES:
        if found := re.search(pattern, message):
            return name.format(*found.groups())
    return "other: " + re.sub(r'"[^"]*"|^\S+:\d+: ', "", message)[:70]


def differences(plan: NetworkPlan, facts: dict[str, Any]) -> Iterator[Failure]:
    """Yield the differences between the plan's variables and outputs and those that RETURNN built."""
    ours = {name: list(variable.param.shape) for name, variable in plan.variables.items()}
    if ours != facts["variables"]:
        only = [
            {k: v for k, v in a.items() if b.get(k) != v} for a, b in itertools.permutations([facts["variables"], ours])
        ]
        yield "wrong variables: names or shapes", f"only RETURNN: {only[0]}, only tfengine: {only[1]}"
    for name, theirs in facts["outputs"].items():
        if node := plan.nodes.get(plan.output_paths.get(name, name)):
            x = node.output
            found = (sorted(x.batch_shape, key=str), x.dtype, x.dim if x.sparse else None)
            if found != (sorted(theirs["shape"], key=str), theirs["dtype"], theirs["labels"]):
                yield "wrong output: shape or type", f"{name}: RETURNN {theirs}, tfengine {x.describe()}"


def agrees(ours: Array, theirs: Array, valid: Array) -> bool:
    """Compare the valid elements of two outputs. Any order of the axes counts, since tfengine chooses its own."""
    for order in itertools.permutations(range(ours.ndim)):
        x = ours.transpose(order)
        if x.ndim == theirs.ndim and all(n >= m for n, m in zip(x.shape, theirs.shape, strict=True)):
            x = np.asarray(x[tuple(slice(size) for size in theirs.shape)])
            if x.dtype.kind == "f" and np.allclose(x[valid], theirs[valid], rtol=1e-3, atol=1e-4):
                return True
            if x.dtype.kind != "f" and (x == theirs)[valid].all():
                return True
    return False


def by_sequence(value: Array, x: Tensor, beam: object) -> Array:
    """Reorder a folded beam from tfengine's [beam, batch] to RETURNN's [batch, beam]."""
    if not beam:
        return np.asarray(value)
    order = np.arange(value.shape[x.axis(batch_dim)]).reshape(-1, len(LENGTHS)).T.ravel()
    return value.take(order, x.axis(batch_dim))


def compare_numbers(emitted: EmittedNetwork, plan: NetworkPlan, inputs: TensorDict, arrays: dict[str, Array]) -> str:
    """Run the graph on the recorded inputs. Returns "same", or else what differs or fails."""
    feed = {x.raw_tensor: arrays[f"in:{key}"] for key, x in inputs.items()}
    feed |= {lengths: LENGTHS for x in inputs.values() for lengths in x.lengths.values()}
    paths = {key[4:]: plan.output_paths.get(key[4:], key[4:]) for key in arrays if key.startswith("out:")}
    try:
        with tf.compat.v1.Session() as session:
            values = session.run(
                {k: emitted.outputs[p].raw_tensor for k, p in paths.items() if p in emitted.outputs}, feed
            )
    except tf.errors.OpError as error:
        return f"fails when run: {error.message[-300:]}"
    values = {k: by_sequence(x, emitted.outputs[paths[k]], emitted.beams.get(paths[k])) for k, x in values.items()}
    wrong = [k for k, x in values.items() if not agrees(x, arrays[f"out:{k}"], arrays[f"valid:{k}"])]
    return f"differ: {wrong}" if wrong else "same"


def build(path: Path, opened: OpenConfig) -> tuple[list[Failure], str | None]:
    """Plan and emit a case. Returns its failures and, if it has recorded outputs, the result of comparing them."""
    facts = json.loads(path.with_suffix(".json").read_text())
    settings = replace(read_settings(opened.config).network, batch_invariant=False)
    errors = ErrorCollector(collects=True)
    outputs = None if facts["eval"] else list(facts["outputs"])
    with errors.catch():
        plan = plan_network(
            settings,
            declared_extern_data(settings) or TensorDict(),
            opened.registry,
            outputs,
            search=facts["search"],
            errors=errors,
        )
    if found := [(cause_of(str(error)), str(error)) for error in errors.found] or list(differences(plan, facts)):
        return found, None
    arrays = dict(np.load(path.with_suffix(".npz"))) if path.with_suffix(".npz").exists() else {}
    for training in {True: [True], False: [False], "dynamic": [True, False]}[facts["train"]]:
        with tf.Graph().as_default() as graph:
            inputs, variables = make_placeholders(plan), {}
            for name, shape in facts["variables"].items():
                variables[name] = tf.constant(arrays.get(f"var:{name}", 0), "float32", shape)
            emitted = emit_network(plan, inputs, variables, training=training, seed=1, step=tf.constant(0, "int64"))
    if not arrays or any(f"in:{key}" not in arrays for key in inputs):
        return [], None
    with graph.as_default():
        return [], compare_numbers(emitted, plan, inputs, arrays)


def attempt(path: Path) -> tuple[list[Failure], str | None]:
    """Like `build`, but an exception becomes a failure."""
    try:
        with contextlib.redirect_stdout(io.StringIO()), open_config(path, {}) as opened:
            return build(path, opened)
    except UserError as error:
        return [(cause_of(str(error)), str(error))], None
    except Exception as error:
        return [(f"crash: {type(error).__name__}", traceback.format_exc())], None


def print_summary(results: dict[str, Any]) -> None:
    causes = {case: {cause for cause, _ in result["faults"]} for case, result in results.items()}
    for file, cases in itertools.groupby(causes, lambda case: case.split(".")[0]):
        failed = [bool(causes[case]) for case in cases]
        print(f"{file}: {failed.count(False)} of {len(failed)}")
    print(f"{sum(not found for found in causes.values())} of {len(causes)} networks build")
    print("numbers:", dict(collections.Counter(r["numbers"].split(":")[0] for r in results.values() if r["numbers"])))
    kinds = collections.Counter(kind for found in causes.values() for kind in {cause.split(":")[0] for cause in found})
    print("cases by kind of cause:", dict(kinds.most_common()), "\ncases, and those with no other known cause:")
    for cause, count in collections.Counter(
        cause for found in causes.values() for cause in sorted(found)
    ).most_common():
        print(f"{count:4} {sum(found == {cause} for found in causes.values()):4}  {cause}")


def main(out: str, pattern: str = "") -> None:
    tune_process()
    load_tensorflow()
    results = {}
    for path in sorted(Path(out).resolve().glob("*.py")):
        if path.with_suffix(".json").exists() and re.search(pattern, path.stem):
            faults, numbers = attempt(path)
            results[path.stem] = {"faults": faults, "numbers": numbers}
            if pattern:
                print(path.stem, numbers or "", *(f"\n    {cause} | {message}" for cause, message in faults))
    if not pattern:
        Path(out, "results.json").write_text(json.dumps(results, indent=1))
    print_summary(results)


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit(__doc__)
    main(*sys.argv[1:])
