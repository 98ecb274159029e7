"""Turn the networks of RETURNN's tests into config files, each with what RETURNN makes of it.

    harvest.py RETURNN_CLONE OUT [TEST_FILE ...]        (a Python with TensorFlow and pytest)

Each test runs up to its first Session.run. Each top-level construct_from_dict is written as OUT/CASE.py.
A fresh process then builds that file in RETURNN. Only if this gives the test's own variables and outputs does the case
count, and get OUT/CASE.json. CASE.npz has inputs, parameters and outputs, where these are deterministic and need no
native op (those are stubbed, not compiled). OUT/harvest.log says what became of every test.
"""

import gc
import importlib
import inspect
import json
import os
import sys
import tempfile
import unittest
from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

from attempts import attempt, in_fork, note
from config_writer import Writer, config_lines
from replay import replay_all, result_of, stub_native_ops

FILES = ["test_TFNetworkLayer.py", "test_TFNetworkRecLayer.py"]


class Stop(BaseException):
    """Ends a test at its first Session.run."""


class Watched(dict[str, Any]):
    """A config's dict that records which keys RETURNN looks up."""

    asked: ClassVar[set[object]] = set()

    def __contains__(self, key: object) -> bool:
        self.asked.add(key)
        return super().__contains__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self.asked.add(key)
        return super().get(key, default)


def run_test(function: Callable[[], None], name: str, out: Path) -> None:
    """Run one test up to its first `Session.run`, and write a config for each network that it builds."""
    import tensorflow as tf
    from returnn.tf.network import TFNetwork

    construct, cases = TFNetwork.construct_from_dict, list[str]()

    def recording(net: Any, layers: dict[str, Any], get_layer: Any = None) -> Any:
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
        keys = sorted(
            k for k in config.typed_dict if k in Watched.asked and not k.startswith(("debug_", "extern_data"))
        )
        lines += [f"{key} = {write(config.typed_dict[key])}" for key in keys]
        train = net.train_flag if isinstance(net.train_flag, bool) else "dynamic"
        facts = {"train": train, "eval": net.eval_flag, "search": net.search_flag, **result_of(net, everything)}
        (out / f"{case}.py").write_text("\n".join([*write.head, *lines, ""]))
        (out / f"{case}.seen").write_text(json.dumps(facts))

    def stop(*_: Any, **__: Any) -> None:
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


def run_file(path: Path, out: Path) -> None:
    """Run each test of one file."""
    sys.path.insert(0, str(path.parent))
    module = importlib.import_module(path.stem)
    gc.freeze()
    hooks: Any = importlib.import_module("returnn.util.better_exchook")
    sys.excepthook = hooks.better_exchook = lambda *_, **__: None  # its tracebacks are slow
    for name, function in list(vars(module).items()):
        if name.startswith("test_") and "crash" not in name and inspect.isfunction(function):
            case = f"{path.stem.removeprefix('test_').removeprefix('TF').removeprefix('Network')}.{name[5:]}"
            attempt(out, case, run_test, function, case, out)


def add_searches(out: Path) -> None:
    """Add a search case for each network with a "choice". The tests search only after their first `Session.run`."""
    for seen in sorted(out.glob("*.0.seen")):
        test, text = seen.name.removesuffix(".0.seen"), seen.with_suffix(".py").read_text()
        if "'choice'" in text and not any(
            json.loads(other.read_text())["search"] for other in out.glob(f"{test}.*.seen")
        ):
            (out / f"{test}.search.py").write_text(text)
            (out / f"{test}.search.seen").write_text(json.dumps({"train": False, "eval": False, "search": True}))


def main(clone_path: str, out_path: str, *test_files: str) -> None:
    clone, out = Path(clone_path).resolve(), Path(out_path).resolve()
    files = [Path(file).resolve() for file in test_files] or [clone / "tests" / name for name in FILES]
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


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
