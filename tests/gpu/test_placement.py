"""No op of a step is placed on the host, but for those that docs/concepts/gpu-placement.rst lists."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import layer_examples
import pytest

from tests.conftest import BASE_CONFIG, DATA
from tfengine.layers.activations import FUNCTIONS
from tfengine.layers.recurrent.units import UNITS
from tfengine.training.update.optimizers import OPTIMIZERS

HERE = Path(__file__).parent
CASES = sorted((DATA.parent / "cases").glob("*/config.py"))
PAGE = (HERE.parent.parent / "docs" / "concepts" / "gpu-placement.rst").read_text()
IN_TRAINING = {op: answer == "Yes" for op, answer in re.findall(r"^``(\w+)`` +(Yes|No) ", PAGE, re.MULTILINE)}

WITH_EMBEDDING = """
network["embedding"] = {"class": "linear", "n_out": 4, "from": "data:classes"}
network["second"] = {"class": "softmax", "loss": "ce", "target": "classes", "from": "embedding"}
"""
WITH_XLA = "native_kernels = True"
AROUND_THE_OPTIMIZER = {
    "clipping": "gradient_clip = gradient_clip_norm = gradient_clip_global_norm = 1.0; gradient_nan_inf_filter = True",
    "noise": "gradient_noise, moving_average_decay = 0.1, 0.9; optimizer = {'class': 'adam', 'weight_decay': 0.1}",
    "accumulation": "accum_grad_multiple_step, network['embedding']['L2'] = 2, 0.1",
    "recomputation": "network['hidden'] |= {'recompute': True, 'dropout': 0.1}",
}
WITHOUT_A_SUM = {
    "range_from_length",
    "choice_get_beam_scores",
    "range_in_axis",
    "relative_positional_encoding",
    "variable",
}
"""Their outputs have a beam, or no batch axis."""


@pytest.fixture
def place(tmp_path, mock_gpus):
    """From configs by name to their steps. One process takes them all, as it is slow to start."""

    def steps_of(configs):
        for name, text in configs.items():
            (tmp_path / name).mkdir()
            (tmp_path / name / "data").symlink_to(DATA)
            (tmp_path / name / "config.py").write_text(text)
        command = [sys.executable, HERE / "place.py", "result.json", *configs]
        done = subprocess.run(command, cwd=tmp_path, env=os.environ | mock_gpus, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        found = json.loads((tmp_path / "result.json").read_text())
        assert not {name: steps["error"] for name, steps in found.items() if "error" in steps}
        assert found.keys() == configs.keys() and all(found.values())
        return found

    return steps_of


def config(*lines, checks="train"):
    return "\n".join([f"# checks: {checks}", BASE_CONFIG, *lines])


def strays(found):
    """The host ops that the manual does not allow, each with a place where it was seen."""
    return {
        op: f"{name}, {step}: {example}"
        for name, steps in found.items()
        for step, ops in steps.items()
        for op, example in ops["host"].items()
        if op not in IN_TRAINING or (step.startswith("training") and not IN_TRAINING[op])
    }


def every_layer():
    """One network of all layers, losses, units and activations, with a gradient through each."""
    examples = {name: layer_examples.example_of(name, is_loss=False) for name in layer_examples.LAYERS}
    del examples["kenlm"], examples["print"]  # they run in Python
    del examples["tikhonov_regularization"]  # it needs second derivatives of all that follows
    for name in ("hdf_dump", *layer_examples.IN_A_LOOP):  # a "choice" is in "decoder"
        del examples[name]
    units = {unit: name for name, unit in UNITS.items()}.values()  # one name for each
    examples |= {f"unit_{unit}": {"class": "rec", "unit": unit, "n_out": 4, "from": "data"} for unit in units}
    examples |= {f"function_{name}": {"class": "activation", "activation": name, "from": "data"} for name in FUNCTIONS}
    network = {**layer_examples.SOURCES, **{f"example_{name}": layer for name, layer in examples.items()}}
    for name in examples:
        use = {"is_output_layer": True} if name in WITHOUT_A_SUM else {"loss": "as_is"}
        network[f"use_{name}"] = {"class": "copy", "from": f"example_{name}", **use}
    network = {
        name: layer | {"from": "learnt"} if layer.get("from") == "data" else layer for name, layer in network.items()
    }
    losses = {f"loss_{name}": layer_examples.example_of(name, is_loss=True) for name in layer_examples.LOSSES}
    del losses["loss_bleu"]  # it runs in Python
    return f"network |= {network} | {losses} | {{'learnt': {{'class': 'linear', 'n_out': 6, 'from': 'data'}}}}"


def test_the_check_sees_host_ops_also_in_a_loop_and_beside_a_variable(place):
    step = {"class": "eval", "eval": "tf.numpy_function(abs, [source(0)], tf.float32)", "from": "sum"}
    unit = {"sum": {"class": "combine", "kind": "add", "from": ["data:source", "prev:output"]}}
    unit["output"] = {**step, "out_type": {"dim": 4}}
    loop = f"network['loop'] = {{'class': 'rec', 'unit': {unit}, 'from': 'hidden', 'is_output_layer': True}}"
    configs = {"loop": config(loop), "variable": config("network['hidden']['param_device'] = 'CPU'")}
    assert strays(place(configs)).keys() >= {"PyFunc", "ResourceApplyGradientDescent"}


@pytest.mark.parametrize("half", [0, 1])
def test_the_conformance_cases(place, half):
    texts = {case.parent.name: case.read_text() for case in CASES[half::2]}
    # One case asks for a variable on the host.
    assert not strays(place({name: text.replace('"param_device": "CPU",', "") for name, text in texts.items()}))


def test_the_calls_of_xla_in_training_and_in_a_search(place):
    text = (DATA.parent / "cases" / "search-transformer" / "config.py").read_text()
    found = place({"xla": f"{text}\n{WITH_XLA}"})
    assert not strays(found)
    assert all("XLA" in found["xla"][step]["gpu"] for step in ("training 1", "search"))


@pytest.mark.thorough
def test_each_layer_with_xla(place):
    found = place({"xla": config(every_layer(), WITH_XLA)})
    assert not strays(found)
    assert {"XLA", "CudnnRNNBackpropV3"} <= set(found["xla"]["training 1"]["gpu"])


def test_each_optimizer_with_dense_and_sparse_gradients(place):
    optimizers = [{"class": name} for name in OPTIMIZERS]
    optimizers += [{"class": "momentum", "momentum": 0.9, "use_nesterov": nesterov} for nesterov in (False, True)]
    optimizers += [{"class": "rmsprop", "momentum": 0.9, "centered": True}]
    configs = {f"{x['class']}-{i}": config(WITH_EMBEDDING, f"optimizer = {x}") for i, x in enumerate(optimizers)}
    configs |= {name: config(WITH_EMBEDDING, line) for name, line in AROUND_THE_OPTIMIZER.items()}
    configs["ranks"] = config(WITH_EMBEDDING, AROUND_THE_OPTIMIZER["clipping"], checks="train shared")
    found = place(configs)
    assert not strays(found)
    updates = {op for steps in found.values() for op in steps["training 1"]["gpu"]}
    assert updates >= {"ResourceApplyAdam", "ResourceSparseApplyAdagrad", "ResourceScatterSub", "ResourceScatterUpdate"}


@pytest.mark.parametrize("precision", [None, "bfloat16", "float16"])
def test_each_layer_in_each_precision(place, precision):
    setting = f"mixed_precision = {precision!r}"
    lstm = "network['hidden'] = {'class': 'rec', 'unit': 'lstm', 'n_out': 4, 'from': 'data'}"
    found = place({"all": config(every_layer(), setting), "plain": config(lstm, setting, checks="train no-cudnn")})
    assert not strays(found)
    assert {"CudnnRNNBackpropV3", "Conv2DBackpropFilter"} <= set(found["all"]["training 1"]["gpu"])
    assert "CudnnRNNV3" not in found["plain"]["training 1"]["gpu"]
