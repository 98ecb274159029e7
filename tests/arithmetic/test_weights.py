"""Weights that are stored in another type or layout than the one that a matmul computes in."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
import tensorflow as tf

from tests.networks import Net, assert_close, random_seqs
from tfengine.arithmetic.weights import Weight
from tfengine.errors import UserError
from tfengine.layers import Param
from tfengine.network.protocol.contexts import EmitContext

FROZEN_PROJECTION = """
from tfengine.layers import Layer, Param, Plan, register_layer_class

@register_layer_class
class Rotate(Layer):
    layer_class = "rotate"

    def infer(self, x, ctx):
        return Plan(output=x, params={"W": Param([x.dim, x.dim], "glorot_uniform", trainable=False, dtype=DTYPE)})

    def emit(self, plan, x, ctx):
        return ctx.arithmetic.project(x.raw_tensor, ctx.weight("W"))

network = {
    "rotated": {"class": "rotate", "from": "data"},
    "output": {"class": "softmax", "loss": "ce", "from": "rotated"},
}
"""


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_frozen_weight_keeps_its_type_through_training_resuming_and_export(dtype, project):
    project.configure(f"DTYPE = {dtype!r}\n{FROZEN_PROJECTION}")
    project.run("train", "++num_epochs", "1")
    first = project.checkpoint("out/model.001")
    project.run("train")
    second = project.checkpoint("out/model.002")
    assert second["rotated/W"].dtype.name == dtype and second["rotated/W"].any()
    np.testing.assert_array_equal(second["rotated/W"], first["rotated/W"])
    assert second["output/W"].dtype == np.float32 and (second["output/W"] != first["output/W"]).any()
    project.run("export", "--output", "exported")  # which compares the export with the engine


@pytest.mark.parametrize(("dtype", "problem"), [("float16", "trainable=False"), ("int8", "has the dtype 'int8'")])
def test_a_type_that_cannot_be_trained_or_stored_is_refused(dtype, problem):
    with pytest.raises(UserError, match=problem):
        Param([2], 0.0, dtype=dtype)


@dataclass(frozen=True)
class ScaledInt8(Weight):
    scale: float = 1 / 64

    def as_type(self, dtype):
        return tf.cast(self.values, dtype) * self.scale


@pytest.mark.parametrize("native", [False, True])
@pytest.mark.parametrize(
    "layer",
    [
        {"class": "linear", "use_transposed_weights": True},
        {"class": "conv", "filter_size": (3,), "padding": "same"},
        {"class": "transposed_conv", "filter_size": (2,)},
        {"class": "self_attention", "num_heads": 2, "total_key_dim": 4},
        *({"class": "rec", "unit": unit} for unit in ("lstm", "standardlstm", "gru", "layernormvariantslstm")),
    ],
)
def test_a_new_kind_of_weight_needs_no_change_to_the_layers(layer, native, monkeypatch):
    def run(make_weight):
        def weight(ctx, name, *, transposed=False):
            return replace(make_weight(tf.round(ctx.params[name] * 64)), transposed=transposed)

        monkeypatch.setattr(EmitContext, "weight", weight)
        net = Net({"output": {**layer, "n_out": 6, "from": "data"}}, training=False, run={"native_kernels": native})
        return np.concatenate(net(data=random_seqs([4, 2]), classes=[[0], [0]]).seqs)

    quantized = run(lambda steps: ScaledInt8(tf.cast(steps, tf.int8)))
    assert_close(quantized, run(lambda steps: Weight(steps / 64)))
    assert np.abs(quantized - run(lambda steps: Weight(-steps / 64))).max() > 0.01  # the layer does use `ctx.weight`
