"""Add a part of a graph: by importing it from the cache, or by building and then storing it."""

import contextlib
import json
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from tfengine.backend import PYTHON_OPS, load_tensorflow, tf
from tfengine.inference.graph_cache import store
from tfengine.inference.graph_cache.content_hash import UncacheableError
from tfengine.network.protocol.build import SequenceReport
from tfengine.tensor.tensor import Raw

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ResultOps:
    """What a prediction fetches: its results by name, and the checks that mark the sequences it has to refuse."""

    fetches: dict[str, Raw]
    checks: list[SequenceReport]


def build_or_import(
    graph: Any, build: Callable[[], ResultOps], inputs: Sequence[Raw], make_key: Callable[..., str]
) -> ResultOps:
    """Add the ops of `build` to `graph`. `inputs` are its tensors that they may read. `make_key` takes `to_store`."""
    key = None
    with _logging_refusal():
        key = make_key(to_store=False) if store.is_enabled() else None
    if key and (content := store.read_entry(key)):
        with graph.as_default(), contextlib.suppress(ValueError, tf.errors.OpError):  # a failed import adds no ops
            ops = _import(content, inputs)
            log.debug("graph: taken from the cache")
            return ops
    load_tensorflow()  # all of it, before a graph is the default
    with graph.as_default():
        earlier_ops = set(graph.get_operations())
        with _recording_log() as records:
            ops = build()
        if key:
            with _logging_refusal():
                if records or make_key(to_store=True) != key:
                    raise UncacheableError("building it writes to the log or changes values")
                store.write_entry(key, _serialize(ops, inputs, earlier_ops))
    return ops


@contextlib.contextmanager
def _logging_refusal() -> Iterator[None]:
    try:
        yield
    except UncacheableError as error:
        log.debug(f"graph: not cached, as {error}")


@contextlib.contextmanager
def _recording_log() -> Iterator[list[logging.LogRecord]]:
    """Yield the records that layers log in the block. An import would not repeat them."""
    records, handler, logger = list[logging.LogRecord](), logging.Handler(), logging.getLogger("tfengine")
    handler.emit = records.append  # type: ignore[method-assign, assignment]
    logger.addHandler(handler)
    try:
        yield records
    finally:
        logger.removeHandler(handler)


def _serialize(ops: ResultOps, inputs: Sequence[Raw], earlier_ops: set[Any]) -> bytes:
    """Return a line of JSON with the names of the inputs and results, followed by the GraphDef between them."""
    # A result may be an input itself, and would then have no node in the GraphDef.
    results = [tf.identity(x) for x in (*ops.fetches.values(), *(check.marked for check in ops.checks))]
    needed, read = _ops_between(results, inputs, earlier_ops)
    try:
        whole = tf.compat.v1.get_default_graph().as_graph_def()
    except ValueError:
        raise UncacheableError("it is too large") from None
    nodes = [node for node in whole.node if node.name in needed]
    for node in (*nodes, *(node for function in whole.library.function for node in function.node_def)):
        if node.op in PYTHON_OPS:
            raise UncacheableError("it calls Python")
        if "seed2" in node.attr:
            raise UncacheableError("it has a random op whose seed depends on the checkpoint")
    index = {
        "inputs": {x.name: position for position, x in enumerate(inputs) if x.name in read},
        "results": [x.name for x in results],
        "fetches": list(ops.fetches),
        "checks": [[check.layer, check.problem] for check in ops.checks],
    }
    part = tf.compat.v1.GraphDef(node=nodes, library=whole.library, versions=whole.versions)
    return json.dumps(index).encode() + b"\n" + part.SerializeToString()


def _ops_between(results: Sequence[Raw], inputs: Sequence[Raw], earlier_ops: set[Any]) -> tuple[set[str], set[str]]:
    """Return the names of the ops that compute `results` from `inputs`, and of the inputs that they read."""
    given, needed, read = {x.name for x in inputs}, set[str](), set[str]()
    pending = [x.op for x in results]
    while pending:
        op = pending.pop()
        if op in earlier_ops:
            raise UncacheableError(f"it reads {op.name}, which is no input")
        if op.name not in needed:
            needed.add(op.name)
            read.update(x.name for x in op.inputs if x.name in given)
            pending += [*(x.op for x in op.inputs if x.name not in given), *op.control_inputs]
            for group in op.colocation_groups():
                pending.append(op.graph.get_operation_by_name(group.decode().removeprefix("loc:@")))
    return needed, read


def _import(content: bytes, inputs: Sequence[Raw]) -> ResultOps:
    line, _, definition = content.partition(b"\n")
    index = json.loads(line)
    input_map = {name: inputs[position] for name, position in index["inputs"].items()}
    # With no prefix, the ops keep their names, by which errors find their layers.
    results = tf.graph_util.import_graph_def(
        tf.compat.v1.GraphDef.FromString(definition), input_map, index["results"], name=""
    )
    marks = results[len(index["fetches"]) :]
    checks = [
        SequenceReport(layer, problem, marked, fatal=True)
        for (layer, problem), marked in zip(index["checks"], marks, strict=True)
    ]
    return ResultOps(dict(zip(index["fetches"], results, strict=False)), checks)
