"""Each use of TensorFlow's internals still does what tfengine relies on, and all of them stay in one module.

If one of these tests fails after an upgrade of TensorFlow, the function of the same name in backend/private.py has to
be adapted.
"""

import ast
import functools
import inspect
import operator
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import tensorflow as tf

from tests.paths import ROOT
from tfengine.backend import private


def graph_with_custom_gradient():
    @tf.custom_gradient
    def identity(x):
        return x, lambda gradient: gradient

    with tf.Graph().as_default() as graph:
        identity(tf.constant(1.0))
    return graph


def test_registered_gradients():
    before = set(private.registered_gradients())
    graph_with_custom_gradient()
    added = private.registered_gradients().keys() - before
    assert [name.partition("-")[0] for name in added] == ["CustomGradient"], "the table of gradients has moved"
    del private.registered_gradients()[name := added.pop()]
    tf.RegisterGradient(name)(lambda op, gradient: gradient)  # raises if the name is still taken


def test_intercept_new_ops():
    def replace_negation(kind, inputs, attrs, outputs, **_):
        return [inputs[0] * 10] if kind == "Neg" else None

    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        with private.intercept_new_ops(replace_negation):
            inside = tf.negative(tf.constant(2.0))
        assert session.run([inside, tf.negative(tf.constant(2.0))]) == [20, -2], (
            "op callbacks no longer replace outputs"
        )


def test_enclosing_loop_counters():
    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:

        def in_branch():
            (counter,) = private.enclosing_loop_counters(tf.compat.v1.get_default_graph(), graph)
            return counter

        def body(value, total):
            return value + 1, total * 10 + tf.cond(value > 0, in_branch, in_branch)

        @tf.function(autograph=False)
        def function():
            assert private.enclosing_loop_counters(tf.compat.v1.get_default_graph(), graph) is None

        function()
        _, total = tf.while_loop(lambda value, _: value < 9, body, [5, 0])
        assert session.run(total) == 123, "the first placeholder of a loop's body is no longer its counter"


def test_replace_op_input():
    with tf.Graph().as_default() as graph:
        difference = tf.constant(5.0) - tf.constant(1.0)
        private.replace_op_input(difference.op, 1, tf.constant(3.0))
    with tf.compat.v1.Session(graph=graph) as session:
        assert session.run(difference) == 2


def test_remove_custom_gradient():
    definition = graph_with_custom_gradient().as_graph_def()
    assert "CustomGradient" in str(definition), "graphs no longer name their custom gradients"
    for node in definition.node:
        private.remove_custom_gradient(node)
    assert "CustomGradient" not in str(definition), "another attribute names the custom gradient"


def test_disable_control_flow_lowering():
    def executed_ops(definition):
        metadata, options = tf.compat.v1.RunMetadata(), tf.compat.v1.RunOptions(output_partition_graphs=True)
        with tf.Graph().as_default(), tf.compat.v1.Session() as session:
            tf.import_graph_def(definition, name="")
            session.run("result:0", {"limit:0": 3}, options, metadata)
        return {node.op for graph in metadata.partition_graphs for node in graph.node}

    with tf.Graph().as_default() as graph:
        limit = tf.compat.v1.placeholder(tf.int32, [], "limit")
        tf.identity(tf.while_loop(lambda i, _: i < limit, lambda i, x: (i + 1, x), [0, 0])[0], "result")
    definition = graph.as_graph_def()
    assert "Merge" in executed_ops(definition), "loops are no longer lowered"
    for node in definition.node:
        private.disable_control_flow_lowering(node)
    assert "Merge" not in executed_ops(definition), "another attribute controls the lowering"


def test_graph_optimizer_on_cpu(monkeypatch):
    from tensorflow.python.grappler import cluster, tf_optimizer

    original, devices = cluster.Cluster, []
    initialize = original.__init__

    def record_devices(self, *arguments, **options):
        initialize(self, *arguments, **options)
        devices.extend(device.name for device in self.ListDevices())

    monkeypatch.setattr(original, "__init__", record_devices)
    with tf.Graph().as_default() as graph:
        graph.add_to_collection("train_op", tf.constant(1.0) + 1)
        meta_graph = tf.compat.v1.train.export_meta_graph()
    with private.graph_optimizer_on_cpu():
        tf_optimizer.OptimizeGraph(tf.compat.v1.ConfigProto(), meta_graph)
    assert devices == ["/device:CPU:0"], "the graph optimizer gets its devices in another way"
    assert cluster.Cluster is original


def test_set_eager_runtime_aside():
    program = """
import tensorflow as tf
from tfengine.backend.private import set_eager_runtime_aside

restore = set_eager_runtime_aside()
assert float(tf.constant(1.0) + 1) == 2  # starts the temporary runtime
restore()
tf.config.threading.set_intra_op_parallelism_threads(1)  # raises if the original has started
assert float(tf.constant(1.0) + 1) == 2
assert set_eager_runtime_aside() is None
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_import_core(monkeypatch):
    core = private.import_core()
    assert core and all(value is operator.attrgetter(name)(tf) for name, value in core.items())
    monkeypatch.setenv("TF_PLUGGABLE_DEVICE_LIBRARY_PATH", "device.so")
    assert private.import_core() == {}


def test_only_adds_ops():
    builders = [tf.where, tf.stack, tf.constant, tf.cast, tf.cond, tf.nn.relu, tf.math.l2_normalize, tf.signal.stft]
    builders.append(tf.name_scope)
    assert all(map(private.only_adds_ops, builders)), "TensorFlow's ops have moved"
    wrapper = functools.wraps(tf.nn.relu)(lambda x: x)
    others = [tf.io.gfile.GFile, tf.io.read_file, tf.train.load_variable, tf.init_scope, tf.Variable, wrapper, open]
    assert not any(map(private.only_adds_ops, others))


def test_each_function_has_a_test():
    functions = [name for name, value in vars(private).items() if inspect.isfunction(value) and name[0] != "_"]
    own = [name for name in functions if getattr(private, name).__module__ == private.__name__]
    assert own and all(f"test_{name}" in globals() for name in own)


STANDARD_LIBRARY = {"_replace", "_fields", "_asdict", "_make", "_exit", "_current_frames", "_getframe"}
INTERNAL_NAMES = re.compile(
    r"\b(tensorflow|tf)\.(python|core|compiler|__internal__)\b|^(is_control_flow_graph|outer_graph|__internal__)$"
)


def attributes_defined_in(trees):
    names = set()
    for node in (node for tree in trees for node in ast.walk(tree)):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self":
            names.add(node.attr)
    return names


def ends_in_private_name(node):
    """Whether a call or an index has a string such as "_class". Unparsing all the others would take seconds."""
    parts = node.args if isinstance(node, ast.Call) else [node.slice]
    return any(isinstance(part, ast.Constant) and str(part.value).startswith("_") for part in parts)


def private_uses(tree, own_attributes):
    """Yield each internal module, each underscore attribute that is not ours, and each underscore op attribute."""
    for node in ast.walk(tree):
        names = []
        if isinstance(node, ast.Attribute):
            owner = getattr(node.value, "id", None) or getattr(node.value, "attr", "")
            names = [node.attr, f"{owner}.{node.attr}"]
            is_private = node.attr.startswith("_") and not node.attr.startswith("__")
            if is_private and node.attr not in own_attributes and node.attr not in STANDARD_LIBRARY:
                yield node.attr
        elif isinstance(node, ast.ImportFrom):
            names = [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.alias):
            names = [node.name]
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and " " not in node.value:
            names = [node.value]
        elif isinstance(node, ast.Subscript | ast.Call) and ends_in_private_name(node):
            yield from re.findall(r"(?:\.attr\[|get_attr\()'_\w+'[])]$", ast.unparse(node))
        yield from filter(INTERNAL_NAMES.search, names)


@pytest.mark.parametrize(
    "code",
    [
        "op._update_input(0, x)",
        "from tensorflow.python.framework import ops",
        "from tensorflow import python",
        "importlib.import_module('tensorflow.python.eager')",
        "tf.__internal__.tf2.enabled()",
        "backend.tf.compiler.mlir",
        "op.get_attr('_class')",
        "node.attr['_class']",
    ],
)
def test_the_search_for_private_uses_finds_them(code):
    assert list(private_uses(ast.parse(code), set()))


def test_no_other_module_uses_private_tensorflow():
    files = {path.resolve() for folder in ("tfengine", "layers") for path in (ROOT / folder).rglob("*.py")}
    files.remove(Path(private.__file__).resolve())
    # The patches run inside Horovod's launcher, and use no TensorFlow.
    trees = {path: ast.parse(path.read_text()) for path in files if "patches" not in path.parts}
    own_attributes = attributes_defined_in(trees.values())
    assert [f"{path}: {use}" for path, tree in trees.items() for use in private_uses(tree, own_attributes)] == []


def test_the_version_bound_is_the_tested_version():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    major, minor = map(int, tf.version.VERSION.split(".")[:2])
    bound = f">={major}.{minor},<{major}.{minor + 1}"
    assert f"tensorflow{bound}" in project["dependencies"]
    assert project["optional-dependencies"]["gpu"] == [f"tensorflow[and-cuda]{bound}"]


def test_chrome_trace():
    metadata = tf.compat.v1.RunMetadata()
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        x = tf.compat.v1.placeholder(tf.float32)
        session.run(tf.exp(x, "traced"), {x: 1.0}, tf.compat.v1.RunOptions(trace_level="FULL_TRACE"), metadata)
    assert '"traced"' in private.chrome_trace(metadata.step_stats)
