"""`mixed_precision`, `recompute` and `tfengine profile`."""

import json
from pathlib import Path

import numpy as np
import pytest

from tests.networks import Net, assert_close, make_batch, plan, random_seqs
from tfengine.arithmetic.updates import to_dense
from tfengine.blocks import attention_decoder, blstm_encoder, transformer_encoder
from tfengine.checkpoints.training_state import read_state
from tfengine.errors import NetworkError
from tfengine.runtime import hardware, loss_scale
from tfengine.training.update import recomputation
from tfengine.training.update.gradients import loss_gradients

MIXED = """
optimizer = {"class": "adam"}
network["lstm"] = {"class": "rec", "unit": "lstm", "n_out": 4, "from": "hidden"}
network["heads"] = {"class": "self_attention", "num_heads": 2, "total_key_dim": 4, "n_out": 4, "from": "lstm"}
network["output"]["from"] = "heads"
"""


def train(project, name, *overrides):
    project.run("train", "++model", f"{name}/model", "++learning_rate_file", "None", *overrides)
    return project.checkpoint(f"{name}/model.002")


@pytest.mark.parametrize(("precision", "least", "most"), [("bfloat16", 1e-5, 0.03), ("float16", 1e-6, 0.01)])
def test_mixed_precision_trains_the_same_variables_nearly_alike(precision, least, most, project):
    project.configure(MIXED + "optimizer = None")
    full = train(project, "full")
    mixed = train(project, "mixed", "++mixed_precision", precision, "++native_kernels", "False")
    assert {name: (x.dtype, x.shape) for name, x in mixed.items()} == {
        name: (x.dtype, x.shape) for name, x in full.items()
    }
    assert least < max(np.abs(mixed[name] - full[name]).max() for name in full) < most


@pytest.mark.parametrize("has_instructions", [False, True])
def test_the_kernels_use_bfloat16_only_where_the_processor_has_it(has_instructions, project, monkeypatch):
    """Without the instructions, the kernels compute the same products in float32 registers."""
    monkeypatch.setattr(hardware, "has_bfloat16", lambda: has_instructions)
    monkeypatch.setattr(hardware, "_warn_once", hardware._warn_once.__wrapped__)
    project.configure(MIXED + "optimizer = None")
    full = train(project, "full")
    log = project.run("train", "++mixed_precision", "bfloat16").err
    difference = max(np.abs(value - full[name]).max() for name, value in project.checkpoint("out/model.002").items())
    assert ("computing in float32" in log) != has_instructions
    assert 1e-5 < difference < 0.03 if has_instructions else difference == 0


def test_the_loss_scale_backs_off_grows_and_resumes(project, monkeypatch):
    monkeypatch.setattr(loss_scale, "_FIRST", 2.0**17)
    monkeypatch.setattr(loss_scale, "_STEPS_TO_DOUBLE", 3)
    project.configure(MIXED + "mixed_precision, max_seqs = 'float16', 1")
    whole = train(project, "whole")
    state = read_state("whole/model.002")
    assert 0 < state.updates < whole["global_step"] - np.log2(2**17 / state.slots["loss_scale"][0])
    project.run("train", "++model", "parts/model", "++learning_rate_file", "None", "++num_epochs", "1")
    for name, value in train(project, "parts").items():
        np.testing.assert_array_equal(value, whole[name])


def test_an_overflow_drops_what_was_summed_for_its_update(project):
    project.configure("""
        import tensorflow as tf
        mixed_precision, accum_grad_multiple_step, max_seqs, num_epochs = "float16", 2, 1, 1
        train = {"class": "DummyDataset", "input_dim": 6, "output_dim": 5, "num_seqs": 2}

        def overflow_on_the_second_step(source, self, **_):
            factor = tf.where(self.network.global_train_step > 0, 1e30, 1.0)
            return tf.custom_gradient(lambda x: (x, lambda gradient: gradient * factor))(source(0))

        network["spike"] = {"class": "eval", "from": "hidden", "eval": overflow_on_the_second_step}
        network["output"]["from"] = "spike"
    """)
    project.run("train")
    state = read_state("out/model.001")
    sums = [value for name, value in state.slots.items() if name.endswith("accumulation/sum")]
    assert state.updates == 0 and len(sums) == 3 and not any(value.any() for value in sums)


@pytest.mark.parametrize("key", ["gradient_nan_inf_filter", "native_kernels"])
def test_what_does_not_go_with_float16(key, project):
    assert f'key "{key}"' in project.error("train", "++mixed_precision", "float16", f"++{key}", "True")


def gradients_and_peak(network, **run):
    """The most bytes that the step held at once."""
    model = (net := Net(network, run=run)).model
    with model.graph.as_default():
        fetches = {name: to_dense(value) for name, value in loss_gradients(model, net.emitted.objective).items()}
    model.traces = []
    values = model.run(fetches, make_batch(data=random_seqs([60, 50] * 4), classes=[[1] * 60, [2] * 50] * 4), 0)
    ops = [op for device in model.traces[0].dev_stats for op in device.node_stats]
    records = sorted(
        (r.alloc_micros, r.alloc_bytes) for op in ops for memory in op.memory for r in memory.allocation_records
    )
    return values, np.cumsum([size for _, size in records]).max()


@pytest.mark.parametrize("native", [True, False])
def test_recomputing_gives_the_same_gradients_in_less_memory(native):
    output = {"output": {"class": "softmax", "loss": "ce", "from": "encoder"}}
    (kept, much), (again, little) = (
        gradients_and_peak(
            transformer_encoder("data", depth=3, width=4, recompute=choice) | output, native_kernels=native
        )
        for choice in (False, True)
    )
    for name, value in kept.items():
        assert_close(again[name], value)
    assert little < 0.8 * much


@pytest.mark.parametrize("native", [True, False])
def test_recomputing_a_subnetwork_keeps_its_output(native, monkeypatch):
    monkeypatch.setattr(recomputation.log, "warning", (warnings := []).append)

    def network(choice):
        inner = blstm_encoder("data", depth=1, width=3) | {"output": {"class": "linear", "n_out": 3, "from": "encoder"}}
        block = {"class": "subnetwork", "subnetwork": inner, "recompute": choice}
        return {"block": block, "output": {"class": "softmax", "loss": "ce", "from": "block"}}

    marked = {path for path, node in plan(network(True)).layers.items() if node.parsed.is_recomputed}
    assert "block/encoder" in marked and not marked & {"block/output", "output"}
    kept, again = (gradients_and_peak(network(choice), native_kernels=native)[0] for choice in (False, True))
    for name, value in kept.items():
        assert_close(again[name], value)
    assert len(warnings) == (0 if native else 2) and all('layer "block/' in warning for warning in warnings)


def test_recomputing_within_a_loop_is_refused():
    network = blstm_encoder("data", depth=1, width=3) | attention_decoder(width=4)
    network["output_beam"]["recompute"] = True
    with pytest.raises(NetworkError, match='option "recompute": is not supported for a layer that has to stay'):
        plan(network)


def test_a_profile_says_if_its_network_is_a_stage_of_pretraining(project):
    project.configure('pretrain = {"construction_algo": lambda idx, net_dict: None if idx else net_dict}')
    assert "++pretrain None" in project.run("profile", "--steps", "1").err
    assert "pretraining" not in project.run("profile", "--steps", "1", "++pretrain", "None").err


def test_a_profile_has_each_layer_and_writes_only_its_trace(project):
    project.configure(MIXED)
    report = json.loads(project.run("profile", "--json", "--steps", "2").out)
    rows = {row["layer"]: row for row in report["layers"]}
    for layer in ("hidden", "lstm", "heads", "output"):
        assert all(rows[layer][f"{way}_{unit}"] > 0 for way in ("forward", "backward") for unit in ("ms", "mb"))
    assert rows["output"]["parameters_mb"] == pytest.approx(4 * (4 * 5 + 5) / 1e6)
    events = [event for event in json.loads(Path("trace.json").read_text())["traceEvents"] if event["ph"] == "X"]
    in_trace = sum(event["dur"] for event in events if event["name"].startswith("lstm: "))
    assert in_trace / 2000 == pytest.approx(rows["lstm"]["forward_ms"] + rows["lstm"]["backward_ms"])
    assert not Path("out").exists()
    printed = project.run("profile", "--top", "2").out
    assert "waiting for data" in printed and " more " in printed
