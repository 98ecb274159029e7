"""What `tfengine doctor` compares: each path passes when it is right, and fails when it is wrong or cannot run."""

import math

import tensorflow as tf

from tests.arithmetic.test_gpu import cudnn_by_its_equations
from tfengine.arithmetic import lattices
from tfengine.arithmetic.native import NativeArithmetic
from tfengine.commands.doctor.accelerated import compare_accelerated_paths
from tfengine.config.keys.settings import RunSettings


def on(gpus, **settings):
    config = tf.compat.v1.ConfigProto(device_count={"GPU": gpus})
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    return compare_accelerated_paths(RunSettings(**settings), config)


def test_every_path_of_a_cpu_passes():
    found = list(on(0))
    assert [each.name for each in found] == ["LSTM", "attention", "CTC", "mixed precision", "mixed precision"]
    assert all(each.passed and each.error > 0 for each in found), found


def test_a_wrong_gradient_or_count_fails(monkeypatch):
    norm, edits = NativeArithmetic.layer_norm, lattices.edit_distance
    monkeypatch.setattr(
        NativeArithmetic, "layer_norm", lambda self, x, *rest: norm(self, 0.99 * x + tf.stop_gradient(0.01 * x), *rest)
    )
    monkeypatch.setattr(lattices, "edit_distance", lambda *labels: edits(*labels) + 1)
    paths = on(0)
    assert [next(paths).passed for _ in range(3)] == [True, False, False]


def test_a_cudnn_that_does_not_run_is_reported_with_its_cause(monkeypatch):
    """With no GPU at hand, cuDNN's op has no kernel and all others run on the CPU."""
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda _: ["a card"])
    monkeypatch.setattr("tfengine.runtime.hardware.uses_cuda", lambda _: True)
    cudnn, *others = on(1)
    assert cudnn.error == math.inf and "CudnnRNNV3" in cudnn.remedy and "tfengine[gpu]" in cudnn.remedy
    assert len(cudnn.remedy) < 500 and len(others) == 6 and all(each.passed for each in others)


def test_a_stand_in_for_cudnn_passes(monkeypatch):
    monkeypatch.setattr(tf.raw_ops, "CudnnRNNV3", lambda **given: cudnn_by_its_equations(24, "ifco", **given))
    assert next(on(1)).passed
