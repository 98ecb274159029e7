"""Every use of TensorFlow that its compatibility guarantee does not cover.

tests/backend/test_private.py has a test for each function here, and fails if such a use appears in another module.
Run it first when you raise the version bound of TensorFlow.
"""

import contextlib
import functools
import importlib
import importlib.util
import os
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

from tfengine.backend import load_tensorflow

_CORE = {
    "core.framework.graph_pb2": ["compat.v1.GraphDef"],
    "core.protobuf.config_pb2": ["compat.v1.ConfigProto"],
    "python.client.session": ["compat.v1.Session"],
    "python.framework.config": [
        *("config.get_visible_devices", "config.list_physical_devices", "config.set_visible_devices"),
    ],
    "python.framework.device_spec": ["DeviceSpec=DeviceSpecV2"],
    "python.framework.dtypes": ["DType", "as_dtype", "bfloat16", "float32", "int32", "int64"],
    "python.framework.errors_impl": ["errors.OpError"],
    "python.framework.importer": ["graph_util.import_graph_def"],
    "python.framework.load_library": ["load_op_library"],
    "python.framework.ops": ["Graph", "RegisterGradient", "compat.v1.get_default_graph"],
    "python.framework.versions": ["version.GIT_VERSION", "version.GRAPH_DEF_VERSION", "version.VERSION"],
    "python.ops.array_ops": ["compat.v1.placeholder"],
    "python.training.py_checkpoint_reader": ["compat.v1.train.NewCheckpointReader"],
}
"""The public names that running a cached graph needs, by their internal module. After "=" stands the name there."""


def import_core() -> dict[str, Any]:
    """Import the modules in `_CORE` without the package `tensorflow`, and return their objects by public name.

    The package can still be imported afterwards. It alone loads device plug-ins, so with any the result is empty.
    """
    has_plugins = any(os.path.exists(os.path.join(folder, "tensorflow-plugins")) for folder in sys.path)
    package = importlib.util.find_spec("tensorflow")
    if has_plugins or os.environ.get("TF_PLUGGABLE_DEVICE_LIBRARY_PATH") or not package:
        return {}
    is_imported = "tensorflow" in sys.modules
    sys.modules.setdefault("tensorflow", importlib.util.module_from_spec(package))  # its `__init__.py` has not run
    try:
        os.environ["TF2_BEHAVIOR"] = "1"
        importlib.import_module("tensorflow.python.pywrap_tensorflow")
        importlib.import_module("tensorflow.python.tf2").enable()
        modules = {name: importlib.import_module(f"tensorflow.{name}") for name in _CORE}
    finally:
        if not is_imported:
            del sys.modules["tensorflow"]
    return {
        entry.partition("=")[0]: getattr(modules[name], re.split("[.=]", entry)[-1])
        for name, entries in _CORE.items()
        for entry in entries
    }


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


def only_adds_ops(value: Any) -> bool:
    """Return whether a function or class is one of TensorFlow's that build ops from their arguments, and no more.

    Those for files, variables, sessions and the process's settings are not.
    """
    modules = (
        r"ops\.((gen_)?(array|bitwise|check|clip|linalg|manip|math|nn|random|sort|special_math|stateless_random)_"
        r"(ops|impl)(_stack)?|cond|control_flow_assert|functional_ops|linalg\.linalg_impl|map_fn|signal\.\w+|while_loop)"
        r"|framework\.(constant_op|dtypes|tensor|tensor_conversion|tensor_shape)"
    )
    # A wrapper around one of them has its `__module__`, but the globals of the wrapper's own file.
    home = getattr(value, "__globals__", {"__name__": value.__module__}).get("__name__")
    is_original = f"{home}".startswith("tensorflow.") and "<" not in value.__qualname__
    names = rf"tensorflow\.python\.(({modules}):.*|framework\.ops:name_scope_v2)"
    return is_original and bool(re.fullmatch(names, f"{value.__module__}:{value.__qualname__}"))


def chrome_trace(step_stats: Any) -> str:
    """Return the `StepStats` of a traced step as JSON in Chrome's trace format."""
    timeline = _internal_module("client.timeline")
    return timeline.Timeline(step_stats).generate_chrome_trace_format()
