"""`tfengine.train` and `load` leave their caller's process as they found it."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

# This changes all that it can. Its functions import modules late: while the graph is built, in a worker, in a step.
CONFIG = """
import csv, logging, os, random, signal, sys, warnings
import numpy as np
import tensorflow as tf
import helper
from returnn.config import get_global_config
from tfengine.layers import Layer, Plan, register_layer_class

tf.compat.v1.disable_eager_execution()
csv.field_size_limit(12345), random.seed(1), np.random.seed(1), warnings.simplefilter("ignore")
logging.basicConfig(level=logging.ERROR), signal.signal(signal.SIGUSR1, signal.SIG_IGN), sys.path.insert(0, "/nowhere")
os.environ["SET_BY_CONFIG"] = "1"
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:1])
os.chdir(os.path.dirname(__file__))
sys.stdout = sys.stderr

@register_layer_class
class Scale(Layer):
    layer_class = "scale"
    def infer(self, x, ctx):
        return Plan(output=x.copy_template())
    def emit(self, plan, x, ctx):
        import tensorflow as tf
        assert tf.log  # only TensorFlow 1 has it
        return x.raw_tensor * helper.FACTOR

def in_step(x):
    import importlib
    import late
    from TFUtil import where_bc
    assert importlib.import_module("helper") is helper and get_global_config() is config
    return x * np.float32(late.FACTOR)

def call_python(source):
    return tf.ensure_shape(tf.numpy_function(in_step, [source(0)], tf.float32), source(0).shape)

def in_worker(path):
    import late
    from returnn.util.basic import cf
    assert late.FACTOR == 10 * helper.FACTOR
    return {"class": "StaticDataset", "data": [{"data": np.eye(3, dtype="f"), "classes": np.arange(3, dtype="i")}] * 4}

extern_data = {"data": {"dim": 3}, "classes": {"dim": 3, "sparse": True}}
train = {"class": "DistributeFilesDataset", "files": [helper.__file__], "get_sub_epoch_dataset": in_worker}
train["partition_epoch"] = 1
network = {
    "part": {"class": "slice", "axis": "F", "slice_end": 2, "from": "data"},
    "scaled": {"class": "scale", "from": "part"},
    "output": {"class": "eval", "eval": call_python, "from": "scaled"},
    "classes": {"class": "softmax", "loss": "ce", "target": "classes", "from": "output"},
}
batch_size, num_epochs, learning_rate, model, limits = 3, 2, 0.1, "out/model", {"layers": 100}
"""
INTERRUPTED = """
model = "interrupted/model"
def get_network(epoch, **_):
    if epoch == 2:
        signal.raise_signal(signal.SIGINT)
    return network
"""


def test_the_process_is_unchanged_after_training_predicting_an_error_and_ctrl_c(tmp_path):
    for name, factor in [(".", 1), ("a", 2), ("b", 3)]:
        (tmp_path / name).mkdir(exist_ok=True)
        (tmp_path / name / "helper.py").write_text(f"FACTOR = {factor}")
        (tmp_path / name / "late.py").write_text(f"FACTOR = {10 * factor}")
        (tmp_path / name / "config.py").write_text(CONFIG)
    (tmp_path / "a/failing.py").write_text(CONFIG + "raise ValueError('on purpose')")
    (tmp_path / "a/interrupted.py").write_text(CONFIG + INTERRUPTED)
    shutil.copy(Path(__file__).with_name("caller.py"), tmp_path)
    environment = {name: value for name, value in os.environ.items() if not name.startswith("TF_")}
    done = subprocess.run([sys.executable, "caller.py"], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.stdout == "all unchanged\n", done.stderr
