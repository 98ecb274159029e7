"""Every use of TensorFlow that its compatibility guarantee does not cover.

tests/backend/test_private.py has a test for each function here, and fails if such a use appears in another module.
Run it first when you raise the version bound of TensorFlow.
"""

import contextlib
import functools
import importlib
from collections.abc import Callable, Iterator
from typing import Any

from tfengine.backend import load_tensorflow


def _internal_module(name: str) -> Any:
    load_tensorflow()
    return importlib.import_module(f"tensorflow.python.{name}")


def registered_gradients() -> dict[str, Any]:
    """Return TensorFlow's table of gradient functions, by name.

    Each use of `tf.custom_gradient` adds an entry, which keeps its whole graph alive until the entry is deleted.
    Deleting entries only saves memory, so the table is empty if TensorFlow no longer has it in this place.
    """
    try:
        return _internal_module("framework.ops")._gradient_registry._registry
    except (ImportError, AttributeError):
        return {}


@contextlib.contextmanager
def intercept_new_ops(callback: Callable[..., Any]) -> Iterator[None]:
    """Call `callback(op_type, inputs, attrs, outputs, **other)` for each op that this thread creates in the block.

    If the callback returns a list of tensors, the code that created the op gets those in place of the op's outputs.
    """
    op_callbacks = _internal_module("framework.op_callbacks")
    op_callbacks.add_op_callback(callback)
    try:
        yield
    finally:
        op_callbacks.remove_op_callback(callback)


def enclosing_loop_counters(graph: Any, outermost: Any) -> list[Any] | None:
    """Return the iteration counters of the `tf.while_loop`s between `graph` and `outermost`, innermost first.

    Returns None if `graph` is inside a `tf.function`, whose calls cannot be counted.
    """
    counters = []
    while graph is not outermost:
        if not getattr(graph, "is_control_flow_graph", False):
            return None
        if type(graph).__name__.startswith("While"):
            counters.append(next(op for op in graph.get_operations() if op.type == "Placeholder").outputs[0])
        graph = graph.outer_graph
    return counters


def replace_op_input(op: Any, index: int, tensor: Any) -> None:
    """Make an existing op read `tensor` as its input number `index`."""
    op._update_input(index, tensor)


def remove_custom_gradient(node: Any) -> None:
    """Remove from a `NodeDef` the name of its custom gradient, which only this process has registered."""
    if "_gradient_op_type" in node.attr:
        del node.attr["_gradient_op_type"]


def disable_control_flow_lowering(node: Any) -> None:
    """Keep a `While` or `If` node as one op, which the graph optimizer would otherwise split into Switch and Merge."""
    if "_lower_using_switch_merge" in node.attr:
        node.attr["_lower_using_switch_merge"].b = False


@contextlib.contextmanager
def graph_optimizer_on_cpu() -> Iterator[None]:
    """Make the graph optimizer assume one CPU in the block. By default it opens every GPU, even hidden ones."""
    grappler = _internal_module("grappler.cluster")
    cpu = grappler.device_properties_pb2.NamedDevice(name="/device:CPU:0", properties={"type": "CPU"})
    original = grappler.Cluster
    grappler.Cluster = functools.partial(original, devices=[cpu])
    try:
        yield
    finally:
        grappler.Cluster = original


def set_eager_runtime_aside() -> Callable[[], None] | None:
    """Replace TensorFlow's eager runtime with a new one, and return a function that puts the original back.

    A runtime's visible devices are fixed once it has started, so this is the only way to hide GPUs for a while.
    Returns None, and changes nothing, if the original has started already.
    """
    eager = _internal_module("eager.context")
    original = eager.context()
    if original._initialized:
        return None
    temporary = eager.Context()
    eager._set_context(temporary)

    def restore() -> None:
        eager.pywrap_tfe.TFE_ClearScalarCache()  # it holds tensors of the temporary runtime
        temporary._clear_caches()
        eager._set_context(original)

    return restore


def chrome_trace(step_stats: Any) -> str:
    """Return the `StepStats` of a traced step as JSON in Chrome's trace format."""
    timeline = _internal_module("client.timeline")
    return timeline.Timeline(step_stats).generate_chrome_trace_format()
