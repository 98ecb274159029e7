"""Write a network that a test has built in RETURNN as the source of a config file."""

import ast
import dis
import functools
import inspect
import sys
import types
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

OPERATORS = {"add": " + ", "sub": " - ", "mul": " * ", "floordiv": " // "}
METHODS = {
    "ceildiv": "ceildiv_right",
    "ceildiv_left": "ceildiv_left",
    "truediv": "div_right",
    "truediv_left": "div_left",
}


class Unwritable(Exception):
    """A value that cannot be written as source code."""


@functools.cache
def syntax_nodes(path: str) -> list[Any]:
    """Return the syntax nodes of a file's functions and lambdas."""
    kinds = (ast.Lambda, ast.FunctionDef)
    return [node for node in ast.walk(ast.parse(Path(path).read_text())) if isinstance(node, kinds)]


def global_names(code: types.CodeType) -> set[str]:
    """Return the global names that a function and its inner functions read."""
    names = {op.argval for op in dis.get_instructions(code) if op.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    return names.union(*(global_names(inner) for inner in code.co_consts if isinstance(inner, types.CodeType)))


class Writer:
    """Turns values into Python source. `head` collects the imports and definitions that they need."""

    def __init__(self) -> None:
        self.head: list[str] = []
        self.dims: list[Any] = []
        self.made: dict[Any, str] = {}

    def imported(self, module: str, name: str) -> str:
        """Add an import to `head`, and return the name."""
        if (line := f"from {module} import {name}") not in self.head:
            self.head.append(line)
        return name

    def __call__(self, x: Any) -> str:
        """Return an expression that evaluates to `x`."""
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

    def dim(self, dim: Any) -> str:
        """Return an expression for a Dim. Each underived Dim is defined once, in `head`."""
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

    def tensor(self, x: Any, shared: Sequence[Any] = ()) -> dict[str, Any]:
        """Return a tensor's options: plain sizes, as the test gave them, unless an axis is named or `shared`."""
        options = {k: v for k, v in x.get_kwargs().items() if k not in ("name", "batch", "version", "control_flow_ctx")}
        own = [dim for dim in (*x.dims, x.sparse_dim) if dim and not dim.is_batch_dim()]
        if all(dim.auto_generated and dim not in self.dims and dim not in shared for dim in own):
            del options["dims"]
            options.update(shape=x.shape, batch_dim_axis=x.batch_dim_axis)
            options.update({"sparse": True, "dim": x.dim} if options.pop("sparse_dim", None) else {})
        elif x.version == 1:
            options["dim_tags"] = options.pop("dims")
        return options

    def definition(self, x: Any) -> str:
        """Return an expression for a function or class. A library's is imported, and a test's is written out."""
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
            block: Any = ast.parse("if 1:\n" + "".join(" " + line for line in inspect.getsourcelines(x)[0])).body[0]
            node = block.body[0]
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


def layers_in(x: Any) -> Iterator[dict[str, Any]]:
    """Yield every layer dict in a network, at any depth."""
    if isinstance(x, dict):
        if isinstance(x.get("class"), str):
            yield x
        for value in x.values():
            yield from layers_in(value)


def config_lines(write: Writer, net: Any, layers: dict[str, Any]) -> list[str]:
    """Return the lines of a config that builds `layers` on the data of RETURNN's network `net`."""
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
