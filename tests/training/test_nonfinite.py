"""Values that are not finite stop before they reach a parameter."""

import re
from pathlib import Path

import numpy as np
import pytest

SPOILT = """
    import tensorflow as tf

    def spoil(source, self, **_):
        x, is_due = source(0), tf.equal(self.network.global_train_step, 2) & self.network.train_flag
        if config.value("kind", "output") == "output":
            return x * tf.where(is_due, float("nan"), 1.0)
        return tf.custom_gradient(lambda x: (x + 0.5, lambda back: back / tf.where(is_due, 0.0, 1.0)))(x)

    network["spoilt"] = {"class": "eval", "eval": spoil, "from": "hidden"}
    network["normed"] = {"class": "batch_norm", "from": "spoilt"}
    network["output"]["from"], optimizer, save_interval_steps = "normed", "adam", 1
"""


@pytest.mark.parametrize(
    ("kind", "words"), [("output", "its output"), ("gradient", "the gradient that it passes back")]
)
def test_the_error_names_step_layer_and_tags(project, kind, words):
    project.configure(SPOILT)
    message = project.error("train", "++kind", kind)
    assert re.search(rf'layer "spoilt", epoch 1 train, step 3: {words} is not finite, on "\S+", "', message), message
    assert max(path.name for path in Path("out").glob("*.index")) == "model.001.step000002.index"


@pytest.mark.parametrize("accumulation", [1, 2, 3])
def test_a_skipped_step_changes_no_parameter_and_no_score(project, accumulation, monkeypatch):
    from tfengine.training import trainer

    monkeypatch.setattr(trainer, "remove_step_checkpoints", lambda *_: None)
    project.configure(SPOILT)
    done = project.run("train", "++max_nonfinite_steps", 1, "++accum_grad_multiple_step", accumulation)
    assert "The step is skipped (1 of at most 1" in done.err and "1 skipped as not finite" in done.out
    assert "nan" not in done.out
    before, after = (project.checkpoint(f"out/model.001.step00000{step}") | {"global_step": 0} for step in (2, 3))
    np.testing.assert_equal(after, before)
    with np.load("out/model.001.step000002.state.npz") as one, np.load("out/model.001.step000003.state.npz") as other:
        np.testing.assert_equal(*({key: state[key] for key in state if key != "facts"} for state in (one, other)))


def test_skipping_is_bounded(project):
    project.configure(SPOILT.replace("tf.equal", "tf.greater"))
    assert "raise max_nonfinite_steps from 2" in project.error("train", "++max_nonfinite_steps", 2)


def test_the_filter_lets_a_bad_gradient_pass_as_zero(project):
    project.configure(SPOILT)
    assert not project.run("train", "++kind", "gradient", "++gradient_nan_inf_filter", True).err


def test_running_out_of_memory_lists_the_batch(project):
    project.configure("""
        formula = "source(0) + tf.reduce_max(tf.fill([tf.shape(source(0))[0], 2**22, 2**22], source(0)[0, 0, 0]))"
        network["huge"] = {"class": "eval", "eval": formula, "from": "hidden"}
        network["output"]["from"] = "huge"
    """)
    message = project.error("train")
    assert re.search(r'layer "huge" failed: out of memory.*\n  batch: data \[\d+, \d+, 6\].* with "', message), message


@pytest.mark.parametrize(
    ("formula", "name"),
    [("tf.math.log(source(0) - 2)", "loop/odd"), ("tf.sqrt(tf.nn.relu(source(0)) * tf.nn.relu(-source(0)))", "loop")],
)
def test_the_layer_is_found_inside_a_loop(project, formula, name):
    project.configure(f"""
        unit = {{
            "sum": {{"class": "linear", "activation": "tanh", "n_out": 3, "from": ["data:source", "prev:output"]}},
            "odd": {{"class": "eval", "eval": "{formula}", "from": "sum"}},
            "output": {{"class": "linear", "activation": "tanh", "n_out": 3, "from": "odd"}},
        }}
        network["loop"], network["output"]["from"] = {{"class": "rec", "unit": unit, "from": "hidden"}}, "loop"
    """)
    assert f'layer "{name}", epoch 1 train, step 1' in project.error("train")
