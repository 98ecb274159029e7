"""A program that calls `tfengine.train` and `load` on the configs in `a/` and `b/`, and compares its state after each.

test_process_state.py runs it in a fresh process.
"""

import builtins
import csv
import logging
import os
import random
import signal
import sys
import threading
import types
import warnings

import numpy as np
import psutil
import pytest
import threadpoolctl

import tfengine.api
from tfengine.layers import registry

LIBRARIES_WITH_FINDERS = ("absl", "six")  # TensorFlow imports them, and they stay imported


def snapshot():
    loggers = [logging.getLogger(name) for name in ("", "tfengine")]
    return {
        "import function": builtins.__import__,
        "sys.path": list(sys.path),
        "finders": [
            finder for finder in sys.meta_path if not type(finder).__module__.startswith(LIBRARIES_WITH_FINDERS)
        ],
        "modules": {name: module for name, module in list(sys.modules.items()) if is_from_config(name)},
        "csv limit": csv.field_size_limit(),
        "cores": os.sched_getaffinity(0),
        "environment": dict(os.environ),
        "folder": os.getcwd(),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)],
        "loggers": [(list(logger.handlers), logger.level, logger.propagate) for logger in loggers],
        "warnings": list(warnings.filters),
        "streams": (sys.stdout, sys.stderr, os.fstat(1).st_ino),
        "random": (random.getstate(), repr(np.random.get_state())),
        "BLAS threads": [
            pool["num_threads"] for pool in threadpoolctl.threadpool_info() if "numpy" in pool["filepath"]
        ],
        "threads": [thread for thread in threading.enumerate() if not thread.name.startswith("Dummy")],
        "children": psutil.Process().children(),
        "registry": (dict(registry.layers), dict(registry.losses)),
    }


def is_from_config(name):
    return name.startswith(("returnn", "TFUtil", "helper", "late", "__tfengine"))


def assert_unchanged(after_what):
    after = snapshot()
    changes = {name: (before[name], after[name]) for name in before if before[name] != after[name]}
    assert not changes, f"after {after_what}: {changes}"
    tf = sys.modules["tensorflow"]
    assert tf.executing_eagerly() and not tf.compat.v1.get_default_graph().get_operations(), after_what


import helper  # noqa: E402  (the caller's own)

sys.modules["returnn"] = types.ModuleType("returnn")  # as if the real one were imported
signal.signal(signal.SIGINT, signal.default_int_handler)
before = snapshot()
assert "tensorflow" not in sys.modules

models = {}
for name in "ab":
    assert len(tfengine.train(f"{name}/config.py")) == 2
    assert_unchanged(f"training {name}")
    models[name] = tfengine.load(f"{name}/config.py")
    assert_unchanged(f"loading {name}")
for name, factor in [("a", 2), ("b", 3), ("a", 2)]:
    np.testing.assert_array_equal(models[name].predict(np.ones((1, 3), "float32")), [[factor * factor * 10] * 2])
    assert_unchanged(f"predicting with {name}")
for model in models.values():
    model.close()
assert_unchanged("closing")
with pytest.raises(ValueError, match="on purpose"):
    tfengine.train("a/failing.py")
assert_unchanged("an error")
with pytest.raises(KeyboardInterrupt, match="resume"):
    tfengine.train("a/interrupted.py")
assert_unchanged("Ctrl-C")
assert helper.FACTOR == 1 and float(sys.modules["tensorflow"].ones([]) + 1) == 2
print("all unchanged")
