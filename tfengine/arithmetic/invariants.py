"""Keep work out of a while loop when it is the same in all steps. On a CPU, no graph optimizer does that."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from tfengine.backend import tf
from tfengine.tensor.tensor import Raw


@contextlib.contextmanager
def in_graph(graph: Any) -> Iterator[None]:
    """Add the block's ops to `graph`, which is the current one or encloses it. Their names keep the current scope."""
    if graph is tf.compat.v1.get_default_graph():
        yield
        return
    scope = tf.get_current_name_scope()
    with graph.as_default(), tf.name_scope(scope or "invariant"):
        yield


def beside_inputs(compute: Callable[..., Raw], *inputs: Raw) -> Raw:
    """Return `compute(*inputs)`, before the current loop if all inputs are from there. It may read nothing else."""
    graphs = {raw.graph for raw in inputs}
    with in_graph(*graphs) if len(graphs) == 1 else contextlib.nullcontext():
        return compute(*inputs)
