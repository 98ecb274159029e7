"""Layer classes in RETURNN's style that keep a state inside a loop."""

import numpy as np
import pytest
import tensorflow as tf

from tests.layers.test_search import decoder, hypotheses, searcher
from tests.networks import Net, assert_close, random_seqs
from tfengine.compat.dialect import ReturnnDialect
from tfengine.compat.legacy import custom_layers
from tfengine.config import Config
from tfengine.network.plan.loops.scheduling import LoopBody


class StepsOnly(custom_layers._ConcatInputLayer):
    """A running sum, by way of a state that grows."""

    layer_class, recurrent = "sum_of_steps", True

    def __init__(self, **options):
        super().__init__(**options)
        self.output.placeholder = self.compute()

    def compute(self):
        seen = tf.concat([self._rec_previous_layer.rec_vars_outputs["seen"], self.input_data.placeholder[:, None]], 1)
        self.rec_vars_outputs["seen"] = seen
        return tf.reduce_sum(seen, 1)

    @classmethod
    def get_rec_initial_extra_outputs(cls, batch_dim, sources, **options):
        return {"seen": tf.zeros([batch_dim, 0, sources[0].output.dim])}


class AlsoSequences(StepsOnly):
    layer_class = "sum_of_steps_or_frames"

    def compute(self):
        if self._rec_previous_layer:
            return super().compute()
        return tf.cumsum(self.input_data.placeholder, self.input_data.time_dim_axis)


@pytest.mark.parametrize("cls", [StepsOnly, AlsoSequences])
def test_a_class_keeps_its_state_and_is_hoisted_if_it_takes_sequences(cls):
    custom_layers.register_layer_class(cls)
    network = {"output": {"class": "rec", "unit": {"output": {"class": cls.layer_class, "from": "data:source"}}}}
    net, seqs = Net(network, dialect=ReturnnDialect(Config())), random_seqs([3, 0, 5])
    assert any(isinstance(item, LoopBody) for item in net.model.plan.order) == (cls is StepsOnly)
    for found, x in zip(net(data=seqs, fill=1e4).seqs, seqs, strict=True):
        assert_close(found, np.cumsum(x, 0))


def test_the_state_follows_its_hypothesis_in_a_search():
    custom_layers.register_layer_class(AlsoSequences)
    results = []
    for name in ("cumsum", AlsoSequences.layer_class):
        network = decoder(beam_size=3)
        step = network["output"]["unit"]
        step["sum"] = {"class": name, "from": "prev:embed"}
        step["state"]["from"] = "sum"
        results.append(hypotheses(searcher(network, dialect=ReturnnDialect(Config())), random_seqs([4, 2])))
    for expected, found in zip(*results, strict=True):
        assert found == pytest.approx(expected, abs=1e-5)
