"""Turn the networks of RETURNN's tests into config files, each with what RETURNN makes of it.

    harvest.py RETURNN_CLONE OUT [TEST_FILE ...]        (a Python with TensorFlow and pytest)

Each test runs up to its first Session.run. Each top-level construct_from_dict is written as OUT/CASE.py.
A fresh process then builds that file in RETURNN. Only if this gives the test's own variables and outputs does the case
count, and get OUT/CASE.json. CASE.npz has inputs, parameters and outputs, where these are deterministic and need no
native op (those are stubbed, not compiled). OUT/harvest.log says what became of every test.
"""

import ast
import dis
import functools
import gc
import importlib
import inspect
import json
import os
import signal
import sys
import tempfile
import types
import unittest
from pathlib import Path
from typing import ClassVar

import numpy as np

FILES = ["test_TFNetworkLayer.py", "test_TFNetworkRecLayer.py"]
OPERATORS = {"add": " + ", "sub": " - ", "mul": " * ", "floordiv": " // "}
METHODS = {
    "ceildiv": "ceildiv_right",
    "ceildiv_left": "ceildiv_left",
    "truediv": "div_right",
    "truediv_left": "div_left",
}
stubbed_ops = []


class Unwritable(Exception):
    pass


class Stop(BaseException):
    """Ends a test at its first Session.run."""


@functools.cache
def syntax_nodes(path):
    kinds = (ast.Lambda, ast.FunctionDef)
    return [node for node in ast.walk(ast.parse(Path(path).read_text())) if isinstance(node, kinds)]


def global_names(code):
    names = {op.argval for op in dis.get_instructions(code) if op.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    return names.union(*(global_names(inner) for inner in code.co_consts if isinstance(inner, types.CodeType)))


class Writer:
    """Python source for values. `head` gathers the imports and definitions that they need."""

    def __init__(self):
        self.head, self.dims, self.made = [], [], {}

    def imported(self, module, name):
        if (line := f"from {module} import {name}") not in self.head:
            self.head.append(line)
        return name

    def __call__(self, x):
        import tensorflow as tf
        from returnn.tensor import Dim, Tensor, marked_dim

        if isinstance(x, float) and not np.isfinite(x):
            return f"float('{x}')"
        if isinstance(x, (np.ndarray, np.generic)):
            return f"{self.imported('numpy', 'array')}({self(x.tolist())}, dtype='{x.dtype}')[()]"
        if x is None or type(x) in (bool, int, float, str, bytes, slice):
            return repr(x)
        if isinstance(x, dict):
            return "{" + ", ".join(f"{self(k)}: {self(v)}" for k, v in x.items()) + "}"
        if isinstance(x, (list, tuple, set, frozenset)):
            items = "".join(
                f"{item}, " for item in (map(self, x) if isinstance(x, (list, tuple)) else sorted(map(self, x)))
            )
            return f"[{items}]" if isinstance(x, list) else f"({items})" if isinstance(x, tuple) else f"set([{items}])"
        if isinstance(x, Dim):
            return self.dim(x)
        if isinstance(x, marked_dim.MarkedDim):
            return f"{self.imported('returnn.tf.util.data', type(x).__name__)}({self(x.tag)})"
        if isinstance(x, Tensor):
            return f"{self.imported('returnn.tf.util.data', 'Data')}({x.name!r}, **{self(self.tensor(x))})"
        if isinstance(x, tf.DType):
            return f"{self.imported('tensorflow', 'as_dtype')}({x.name!r})"
        if isinstance(x, (types.FunctionType, type)):
            return self.definition(x)
        raise Unwritable(type(x).__name__)

    def dim(self, dim):
        from returnn.tensor import Dim, batch_dim, single_step_dim

        if dim.is_batch_dim() or dim is single_step_dim:
            return self.imported("returnn.tf.util.data", "batch_dim" if dim.is_batch_dim() else "single_step_dim")
        if dim.match_priority:
            return f"{self.dim(dim.copy(match_priority=0))}.copy(match_priority={dim.match_priority})"
        if op := dim.derived_from_op:
            if op.kind == "constant":
                return str(dim.dimension)
            parts = [self.dim(part) for part in op.inputs]
            if op.kind in OPERATORS:
                return f"({OPERATORS[op.kind].join(parts)})".replace("+ -", "- ")
            return f"{parts[0]}.{METHODS[op.kind]}({parts[1]})"
        if dim not in self.dims:
            sizes = dim.dyn_size_ext
            if sizes is not None and sizes.dims != (batch_dim,):
                made = f"{self.imported('returnn.tensor', 'Dim')}({self(sizes)}, name={dim.name!r})"
            elif dim.kind is None:
                made = f"{self.imported('returnn.tensor', 'Dim')}({dim.dimension}, name={dim.name!r})"
            else:
                kind = "FeatureDim" if dim.kind == Dim.Types.Feature else "SpatialDim"
                made = f"{self.imported('returnn.tf.util.data', kind)}({dim.name!r}, {dim.dimension})"
            self.head.append(f"_dim{len(self.dims)} = {made}")
            self.dims.append(dim)
        return f"_dim{self.dims.index(dim)}"

    def tensor(self, x, shared=()):
        """By plain sizes, as the test gave it, unless an axis has a name or occurs elsewhere."""
        options = {k: v for k, v in x.get_kwargs().items() if k not in ("name", "batch", "version", "control_flow_ctx")}
        own = [dim for dim in (*x.dims, x.sparse_dim) if dim and not dim.is_batch_dim()]
        if all(dim.auto_generated and dim not in self.dims and dim not in shared for dim in own):
            del options["dims"]
            options.update(shape=x.shape, batch_dim_axis=x.batch_dim_axis)
            options.update({"sparse": True, "dim": x.dim} if options.pop("sparse_dim", None) else {})
        elif x.version == 1:
            options["dim_tags"] = options.pop("dims")
        return options

    def definition(self, x):
        """An import for a library's function or class. For a test's: its source, in a function with what it uses."""
        is_test = Path(getattr(sys.modules.get(x.__module__), "__file__", "") or "").name.startswith(
            ("test_", "rf_cases")
        )
        if not is_test and "<" not in x.__qualname__:
            first, *rest = x.__qualname__.split(".")
            return ".".join([self.imported(x.__module__, first), *rest])
        if x in self.made:
            return self.made[x]
        self.made[x] = f"_made{len(self.made)}()"
        if isinstance(x, type):
            node = ast.parse("if 1:\n" + "".join(" " + line for line in inspect.getsourcelines(x)[0])).body[0].body[0]
            members = [getattr(m, "__func__", m) for m in vars(x).values()]
            functions, used = [m for m in members if inspect.isfunction(m)], {b.__name__: b for b in x.__bases__}
        else:
            code, functions, used = x.__code__, [x], {}
            found = [
                n
                for n in syntax_nodes(code.co_filename)
                if n.lineno == code.co_firstlineno and getattr(n, "name", "<lambda>") == code.co_name
            ]
            if len(found) != 1:
                raise Unwritable("function without a source of its own")
            node = found[0]
        for f in functions:
            used |= {name: f.__globals__[name] for name in sorted(global_names(f.__code__)) if name in f.__globals__}
            used |= dict(zip(f.__code__.co_freevars, (cell.cell_contents for cell in f.__closure__ or ()), strict=True))
        lines = [
            f"import {value.__name__} as {name}" if inspect.ismodule(value) else f"{name} = {self(value)}"
            for name, value in used.items()
            if value is not x and name != "__name__"
        ]
        lines = [line for line in lines if line.split(" = ")[0] != line.partition(" = ")[2]]  # imported under that name
        for part in ast.walk(node):  # annotations may name what is not imported
            for field in ("annotation", "returns"):
                if getattr(part, field, None) and not isinstance(part, ast.AnnAssign):
                    setattr(part, field, None)
        source = ast.unparse(node)
        lines += [f"return {source}"] if isinstance(node, ast.Lambda) else [*source.splitlines(), f"return {node.name}"]
        self.head.append(f"def {self.made[x]}:\n" + "".join(f"    {line}\n" for line in lines))
        return self.made[x]


class Watched(dict):
    """A config's keys. Notes which are asked for."""

    asked: ClassVar[set[str]] = set()

    def __contains__(self, key):
        return self.asked.add(key) or super().__contains__(key)

    def get(self, key, default=None):
        return self.asked.add(key) or super().get(key, default)


def layers_in(x):
    if isinstance(x, dict):
        yield from [x] if isinstance(x.get("class"), str) else []
        for value in x.values():
            yield from layers_in(value)


def config_lines(write, net, layers):
    from returnn.tf.layers import basic
    from returnn.util.basic import BehaviorVersion

    lines = ["network = {\n" + "".join(f"    {k!r}: {write(v)},\n" for k, v in layers.items()) + "}"]
    for name in sorted({layer["class"] for layer in layers_in(layers)} & set(basic.get_layer_class_name_list())):
        if not (cls := basic.get_layer_class(name)).__module__.startswith("returnn."):
            lines.append(f"{write.imported('returnn.tf.layers.basic', 'register_layer_class')}({write(cls)})")
    data, config = net.extern_data, net.extern_data._config
    given = {
        k: config.typed_dict[k]
        for k in ("extern_data", "num_inputs", "num_outputs")
        if config and k in config.typed_dict
    }
    if not given or set(given.get("extern_data", data.data)) != set(data.data):
        dims = [dim for x in data.data.values() for dim in x.dims]
        shared = [dim for dim in dims if dims.count(dim) > 1]
        given = {"extern_data": {key: write.tensor(x, shared) for key, x in data.data.items()}}
        for options in given["extern_data"].values():
            options.setdefault("available_for_inference", True)
    given |= {
        "default_input": data.default_input,
        "target": data.default_target,
        "behavior_version": BehaviorVersion.get(),
    }
    return lines + [f"{key} = {write(value)}" for key, value in given.items()]


def result_of(net, layers):
    roots = [
        name
        for name, layer in layers.items()
        if name in net.layers and (name == "output" or layer.get("loss") or layer.get("is_output_layer"))
    ]
    outputs = {name: net.layers[name].output for name in roots}
    return {
        "variables": {p.name[:-2]: p.shape.as_list() for p in saved_variables(net)},
        "outputs": {
            k: {"shape": x.batch_shape, "dtype": x.dtype, "labels": x.dim if x.sparse else None}
            for k, x in outputs.items()
        },
    }


def saved_variables(net):
    saved = {id(p) for p in net.get_saveable_params_list()}
    return [p for p in net.get_params_list() if id(p) in saved]


def stub_native_ops():
    import tensorflow as tf
    from returnn.tf import native_op

    def make_op(maker, grad_func=None):
        def op(*inputs, **_):
            stubbed_ops.append(maker.op_name)
            inputs, outputs = [tf.convert_to_tensor(x) for x in inputs], []
            for info in maker.description.out_info:
                shape = [inputs[n[0]].shape[n[1]] if isinstance(n, tuple) else n for n in info["shape"]]
                outputs.append(tf.compat.v1.placeholder(info.get("dtype", "float32"), shape))
            return outputs if len(outputs) > 1 else outputs[0]

        return op

    native_op.OpMaker.make_op = make_op


def run_test(function, name, out):
    import tensorflow as tf
    from returnn.tf.network import TFNetwork

    construct, cases = TFNetwork.construct_from_dict, []

    def recording(net, layers, get_layer=None):
        if net.parent_net or net.extra_parent_net or get_layer:
            return construct(net, layers, get_layer)
        case, write, everything = f"{name}.{len(cases)}", Writer(), {**net.layers_desc, **layers}
        cases.append(case)
        try:  # beforehand, since construction changes Dims
            lines = config_lines(write, net, everything)
        except Exception as error:
            note(out, case, "unwritable", error)
            return construct(net, layers)
        config = net.get_config()
        config.typed_dict, Watched.asked = Watched(config.typed_dict), set()
        try:
            construct(net, layers)
        except Exception as error:
            note(out, case, "refused by RETURNN", error)
            raise
        keys = sorted(k for k in Watched.asked & set(config.typed_dict) if not k.startswith(("debug_", "extern_data")))
        lines += [f"{key} = {write(config.typed_dict[key])}" for key in keys]
        train = net.train_flag if isinstance(net.train_flag, bool) else "dynamic"
        facts = {"train": train, "eval": net.eval_flag, "search": net.search_flag, **result_of(net, everything)}
        (out / f"{case}.py").write_text("\n".join([*write.head, *lines, ""]))
        (out / f"{case}.seen").write_text(json.dumps(facts))

    def stop(*_, **__):
        raise Stop

    TFNetwork.construct_from_dict, tf.compat.v1.Session.run = recording, stop
    try:
        tf.compat.v1.reset_default_graph()
        function()
    except Stop:
        pass
    except unittest.SkipTest as error:
        return note(out, name, "skipped", error)
    except Exception as error:
        if not cases:
            return note(out, name, "test failed", error)
    finally:
        TFNetwork.construct_from_dict = construct
    if not cases:
        note(out, name, "no network")


def run_file(path, out):
    sys.path.insert(0, str(path.parent))
    module = importlib.import_module(path.stem)
    gc.freeze()
    sys.excepthook = importlib.import_module("returnn.util.better_exchook").better_exchook = lambda *_, **__: (
        None
    )  # slow
    for name, function in list(vars(module).items()):
        if name.startswith("test_") and "crash" not in name and inspect.isfunction(function):
            case = f"{path.stem.removeprefix('test_').removeprefix('TF').removeprefix('Network')}.{name[5:]}"
            attempt(out, case, run_test, function, case, out)


def replay(path, out):
    import tensorflow as tf
    from returnn.config import Config, set_global_config
    from returnn.tf.network import TFNetwork
    from returnn.tf.util.basic import get_global_train_flag_placeholder
    from returnn.util.basic import BehaviorVersion

    facts, config = json.loads(path.with_suffix(".seen").read_text()), Config()
    config.typed_dict["__file__"] = str(path)
    set_global_config(config)
    exec(compile(path.read_text(), path, "exec"), config.typed_dict)
    stubbed_ops.clear()
    BehaviorVersion._reset()
    BehaviorVersion.set(config.typed_dict["behavior_version"])
    with tf.Graph().as_default():
        train = get_global_train_flag_placeholder() if facts["train"] == "dynamic" else facts["train"]
        net = TFNetwork(config=config, train_flag=train, eval_flag=facts["eval"], search_flag=facts["search"])
        net.construct_from_dict(layers := config.typed_dict["network"])
        result = json.loads(json.dumps(result_of(net, layers)))
        if any(facts.get(key, value) != value for key, value in result.items()):
            return note(out, path.stem, "replay differs")
        if not result["outputs"]:
            return note(out, path.stem, "no output layer")
        path.with_suffix(".json").write_text(json.dumps(facts | result, indent=1))
        note(out, path.stem, "case")
        try:
            if not stubbed_ops:
                store_numbers(net, result["outputs"], path.with_suffix(".npz"))
        except Exception as error:
            note(out, path.stem, "case without numbers", error)


def store_numbers(net, names, path):
    import tensorflow as tf

    random, arrays, feed = np.random.RandomState(1), {}, {net.extern_data.get_batch_info().dim: 3}
    feed = {key: value for key, value in feed.items() if isinstance(key, tf.Tensor)}
    feed |= {} if isinstance(net.train_flag, bool) else {net.train_flag: False}
    for key, x in net.extern_data.data.items():
        if x.placeholder is None or x.placeholder.op.type != "Placeholder":
            continue
        shape = [3 if dim.is_batch_dim() else dim.dimension or 13 for dim in x.dims]
        value = (
            random.normal(size=shape)
            if "float" in x.dtype
            else random.randint(0, x.dim if x.sparse and x.dim else 2, shape)
        )
        feed |= {dim.dyn_size: [13, 11, 8] for dim in x.dims if dim.is_dynamic_seq_length()}
        for axis in x.get_dynamic_axes():
            for seq, length in enumerate([13, 11, 8]):  # padding is zero, as in a real batch
                np.moveaxis(value, (x.batch_dim_axis, axis), (0, 1))[seq, length:] = 0
        feed[x.placeholder] = arrays[f"in:{key}"] = value.astype(x.dtype)
    fetches = {}
    for name in names:
        x = net.layers[name].output
        fetches[f"out:{name}"], valid = x.placeholder, tf.ones_like(x.placeholder, dtype="bool")
        for axis in x.get_dynamic_axes():
            valid &= x.get_sequence_mask_broadcast(axis=axis)
        fetches[f"valid:{name}"] = valid
    with tf.compat.v1.Session() as session:
        session.run([tf.compat.v1.global_variables_initializer(), tf.compat.v1.tables_initializer()], feed)
        for p in saved_variables(net):
            value = session.run(p)
            value = value + random.uniform(0.05, 0.2, value.shape).astype(value.dtype) * (not np.ptp(value))
            p.load(value, session)
            arrays[f"var:{p.name[:-2]}"] = value
        first, second = session.run(fetches, feed), session.run(fetches, feed)
    if all(np.array_equal(first[key], second[key]) for key in first):
        np.savez(path, **arrays, **first)


def note(out, case, what, error=None):
    detail = f"{type(error).__name__}: {str(error).strip()[:200]!r}" if error else ""
    with open(out / "harvest.log", "a") as log:
        print(what, case, detail, sep="\t", file=log)


def attempt(out, case, function, *args):
    def too_slow(*_):
        raise TimeoutError

    signal.signal(signal.SIGALRM, too_slow)
    signal.alarm(60)
    try:
        function(*args)
    except (Exception, SystemExit) as error:
        note(out, case, f"{function.__name__} failed", error)
    signal.alarm(0)


def in_fork(out, function, *args):
    if pid := os.fork():
        if status := os.waitpid(pid, 0)[1]:
            note(out, function.__name__, f"killed {status}")
        return
    try:
        for stream in (1, 2):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
        function(*args)
    except BaseException as error:
        note(out, function.__name__, "killed", error)
    os._exit(0)


def replay_all(out):
    known = set()
    for seen in sorted(out.glob("*.seen")):
        path = seen.with_suffix(".py")
        flags = [json.loads(seen.read_text())[flag] for flag in ("train", "eval", "search")]
        if (key := f"{flags}{path.read_text()}") in known:
            note(out, path.stem, "duplicate")
        else:
            attempt(out, path.stem, replay, path, out)
        known.add(key)
        seen.unlink()


def main(clone, out, *files):
    clone, out = Path(clone).resolve(), Path(out).resolve()
    files = [Path(file).resolve() for file in files] or [clone / "tests" / name for name in FILES]
    out.mkdir(parents=True)
    sys.path[:0] = [str(clone), str(clone / "tests")]
    os.environ.update(TF_CPP_MIN_LOG_LEVEL="3", TF_ENABLE_ONEDNN_OPTS="0", OPENBLAS_NUM_THREADS="1")
    stub_native_ops()  # Build nothing here: a fork hangs once TensorFlow has threads.
    gc.freeze()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        os.environ["TMPDIR"] = tempfile.tempdir = scratch
        for file in files:
            in_fork(out, run_file, file, out)
            add_searches(out)
            in_fork(out, replay_all, out)


def add_searches(out):
    """Tests search after they have trained, which is past the first Session.run. So add that for each "choice"."""
    for seen in sorted(out.glob("*.0.seen")):
        test, text = seen.name.removesuffix(".0.seen"), seen.with_suffix(".py").read_text()
        if "'choice'" in text and not any(
            json.loads(other.read_text())["search"] for other in out.glob(f"{test}.*.seen")
        ):
            (out / f"{test}.search.py").write_text(text)
            (out / f"{test}.search.seen").write_text(json.dumps({"train": False, "eval": False, "search": True}))


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) > 2 else sys.exit(__doc__)
