"""Layer dicts that returnn.frontend makes of its own modules. For `harvest.py RETURNN_CLONE OUT rf_cases.py`."""

import returnn.frontend as rf
import tensorflow as tf
from returnn.config import Config, global_config_ctx
from returnn.frontend.decoder.transformer import TransformerDecoder
from returnn.frontend.encoder.conformer import ConformerConvSubsample, ConformerEncoder
from returnn.frontend.encoder.transformer import TransformerEncoder
from returnn.tensor import Dim, batch_dim, single_step_dim
from returnn.tf.frontend_layers.config_entry_points import get_net_dict
from returnn.tf.network import TFNetwork


def case(make, call):
    """`make(d)` gives the module, and `call(module, data, classes, d)` its output. `d` has the Dims."""

    def test():
        sizes = {"time": None, "steps": None, "input": 8, "model": 12, "labels": 7}
        d = type("Dims", (), {name: Dim(size, name=name) for name, size in sizes.items()})

        def forward_step(*, model, extern_data):
            output = call(model, extern_data["data"], extern_data["classes"], d)
            output.mark_as_default_output(shape=output.dims)

        data = {"data": {"dims": [batch_dim, d.time, d.input], "dtype": "float32"}}
        data["classes"] = {
            "dims": [batch_dim, d.steps],
            "sparse_dim": d.labels,
            "dtype": "int32",
            "available_for_inference": True,
        }
        config = Config(
            {"extern_data": data, "get_model": lambda **_: make(d), "forward_step": forward_step, "task": "forward"}
        )
        with tf.Graph().as_default(), global_config_ctx(config):
            layers, _ = get_net_dict(epoch=1, step=0)
            rf.select_backend_tf()
            TFNetwork(config=config, train_flag=False).construct_from_dict(layers)

    return test


def conformer(d):
    front = ConformerConvSubsample(
        d.input, out_dims=[Dim(4, name="a"), Dim(4, name="b")], filter_sizes=[(3, 3)] * 2, pool_sizes=[(2, 1)] * 2
    )
    return ConformerEncoder(d.input, d.model, num_layers=1, input_layer=front, ff_dim=Dim(16, name="ff"), num_heads=2)


def lstm(model, x, y, d):
    return model(x, state=model.default_initial_state(batch_dims=[batch_dim]), spatial_dim=d.time)[0]


def lstm_steps(model, x, y, d):
    def body(frame, state):
        return model(frame, state=state, spatial_dim=single_step_dim)

    like = rf.Tensor("y", [batch_dim, d.model], "float32")
    return rf.scan(
        spatial_dim=d.time, xs=x, ys=like, initial=model.default_initial_state(batch_dims=[batch_dim]), body=body
    )[0]


def decoder(model, x, y, d):
    state = model.default_initial_state(batch_dims=[batch_dim])
    return model(y, spatial_dim=d.steps, state=state, encoder=model.transform_encoder(x, axis=d.time))[0]


test_linear = case(lambda d: rf.Linear(d.input, d.model), lambda m, x, y, d: m(x))
test_layer_norm = case(lambda d: rf.LayerNorm(d.input), lambda m, x, y, d: m(x))
test_embedding = case(lambda d: rf.Embedding(d.labels, d.model), lambda m, x, y, d: m(y))
test_conv = case(
    lambda d: rf.Conv1d(d.input, d.model, 3, padding="same"), lambda m, x, y, d: m(x, in_spatial_dim=d.time)[0]
)
test_lstm = case(lambda d: rf.LSTM(d.input, d.model), lstm)
test_lstm_steps = case(lambda d: rf.LSTM(d.input, d.model), lstm_steps)
test_conformer = case(conformer, lambda m, x, y, d: m(x, in_spatial_dim=d.time)[0])
test_encoder = case(
    lambda d: TransformerEncoder(d.labels, d.model, num_layers=1, num_heads=2),
    lambda m, x, y, d: m(y, spatial_dim=d.steps),
)
test_decoder = case(lambda d: TransformerDecoder(d.input, d.labels, d.model, num_layers=1, num_heads=2), decoder)
