"""The tasks eval and forward, and classes that a config brings."""

import ast
import pickle
from pathlib import Path

import h5py
import numpy as np
import pytest

from tests.networks import assert_close, softmax
from tfengine.checkpoints.learning_rate_file import read_history

COLLECTOR = """
    import pickle
    eval, allow_random_model_init = {**dev, "chunking": "8:4"}, True

    class Collector:
        def init(self, *, model):
            self.seen = {"params": model.parameters()}

        def process_seq(self, *, seq_tag, outputs):
            assert seq_tag not in self.seen
            self.seen[seq_tag] = {name: x.raw_tensor for name, x in outputs.items()}

        def finish(self):
            pickle.dump(self.seen, open("seen", "wb"))
"""


def hdf_seqs(path):
    with h5py.File(path) as file:
        seqs = np.split(file["inputs"][...], np.cumsum(file["seqLengths"][:-1, 0]))
        return dict(zip(file["seqTags"].asstr(), seqs, strict=True))


def test_eval_repeats_the_scores_of_training(project):
    project.run("train")
    assert "epoch 1 dev" in project.run("eval", "++load_epoch", 1, "++eval_output_file", "scores").out
    scores, trained = ast.literal_eval(Path("scores").read_text())["dev"], read_history("out/rates")[1].scores
    assert scores == {"score": {"cost:output": trained["dev_score"]}, "error": {"error:output": trained["dev_error"]}}


@pytest.mark.parametrize("callback", ["Collector", "Collector()", "lambda: Collector()"])
def test_forward_callback_gets_each_sequence_without_padding(project, callback):
    project.configure(f"""{COLLECTOR}
    forward_callback = {callback}
    network = {{
        "short": {{"class": "pool", "mode": "max", "pool_size": (2,), "from": "data"}},
        "longer": {{"class": "merge_dims", "axes": "TF", "from": "short"}},
        "mean": {{"class": "reduce", "mode": "mean", "axis": "T", "is_output_layer": True}},
        "pairs": {{"class": "dot", "red1": "F", "red2": "F", "var1": "T", "var2": "T", "from": ["data", "short"],
                  "is_output_layer": True}},
        "output": {{"class": "softmax", "loss": "ce"}},
    }}""")
    project.run("forward")
    seen, seqs = pickle.loads(Path("seen").read_bytes()), hdf_seqs("data/frames-dev.hdf")
    params = seen.pop("params")
    assert set(seen) == set(seqs)
    for tag, x in seqs.items():
        assert_close(seen[tag]["output"], softmax(x @ params["output/W"] + params["output/b"]))
        assert_close(seen[tag]["mean"], x.mean(0))
        assert_close(seen[tag]["pairs"], x @ x[: len(x) // 2 * 2].reshape(-1, 2, 6).max(1).T)


def test_forward_overwrites_only_when_asked_and_leaves_nothing_half_written(project):
    project.configure('forward_data, output_file, allow_random_model_init = "dev", "out.hdf", True')
    project.run("forward", "++forward_output_layer", "data")
    np.testing.assert_equal(hdf_seqs("out.hdf"), hdf_seqs("data/frames-dev.hdf"))
    assert "forward_override_hdf_output" in project.error("forward")
    project.run("forward", "++forward_override_hdf_output", "true")
    written = Path("out.hdf").read_bytes()
    assert next(iter(hdf_seqs("out.hdf").values())).shape[1] == 5
    project.configure(
        'forward_data, allow_random_model_init = "dev", True\nnetwork["output"] = {"class": "squeeze", "axis": "T"}'
    )
    assert "does not have size 1" in project.error(
        "forward", "++output_file", "out.hdf", "++forward_override_hdf_output", 1
    )
    assert Path("out.hdf").read_bytes() == written and not list(project.folder.glob(".*"))


def test_a_config_registers_its_own_layer(project):
    project.configure("""
        import tensorflow as tf
        from tfengine.layers import Layer, Param, Plan, register_layer_class

        @register_layer_class
        class Sine(Layer):
            layer_class = "Sine"
            frequency: float = 1.0

            def infer(self, x, ctx):
                return Plan(output=x, params={"scale": Param([x.dim], 1.0)})

            def emit(self, plan, x, ctx):
                return ctx.params["scale"] * tf.sin(self.frequency * x.raw_tensor)[..., : config.int("keep", None)]

        network["hidden"] = {"class": "sine", "frequency": config.typed_value("speed", 2)}
    """)
    project.run("train")
    project.run("forward", "++forward_data", "dev", "++forward_output_layer", "hidden", "++output_file", "out.hdf")
    scale, found = project.checkpoint("out/model.002")["hidden/scale"], hdf_seqs("out.hdf")
    assert np.abs(scale - 1).max() > 1e-3
    for tag, x in hdf_seqs("data/frames-dev.hdf").items():
        assert_close(found[tag], scale * np.sin(2 * x))
    assert 'layer "hidden" (sine), option "frequency": expected a number' in project.error("train", "++speed", "high")
    assert 'layer "hidden" (Sine): config.py:23: ValueError' in project.error("eval", "++keep", 2)


def test_ctc_names_the_sequences_that_it_leaves_out(project):
    project.configure('network["hidden"]["strides"] = 2\nnetwork["output"]["loss"] = "ctc"\nnum_epochs = 1')
    tags = list(hdf_seqs("data/frames-train.hdf"))
    warning = project.attempt("train", "config.py").err.splitlines()[0]
    assert "too few frames" in warning and f'{len(tags)} sequences, "{tags[0]}"' in warning


def test_a_config_registers_a_layer_with_an_output_size_and_a_loss(project):
    project.configure("""
        from collections.abc import Sequence
        import tensorflow as tf
        from tfengine.layers import *

        @register_layer_class
        class Pick(Layer):
            layer_class, makes_features = "pick", True
            n_out: int
            dropout: Sequence = ()

            def infer(self, x, ctx):
                return Plan(output=x.replacing({x.feature_dim: ctx.out_dim}), params={"w": Param([], 3.0)})

            def emit(self, plan, x, ctx):
                ones = tf.ones_like(x.raw_tensor[..., : self.n_out])
                return ctx.bind(plan.output, ones * ctx.params["w"] + sum(self.dropout))

        @register_loss_class
        class Largest(Loss):
            loss_class, needs_target = "largest", False

            def check(self, output, target):
                assert output.dim == 2

            def emit(self, output, target, ctx):
                return LossSums(value=tf.reduce_max(output.raw_tensor), error=None, count=tf.constant(1.0))

        network, learning_rate = {"output": {"class": "pick", "n_out": 2, "dropout": [1, 1], "loss": "largest"}}, 0
    """)
    assert "dev_score 5.0000" in project.run("train").out
