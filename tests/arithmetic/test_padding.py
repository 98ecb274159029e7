"""Leaving out padding, ended sequences and ended hypotheses changes no result."""

import numpy as np
import pytest

from tests.networks import EXTERN_DATA, Net, assert_close, make_batch, plan, random_seqs
from tfengine.blocks import (
    attention_decoder,
    blstm_encoder,
    conformer_encoder,
    transformer_decoder,
    transformer_encoder,
)

LINEAR = {"class": "linear", "n_out": 4, "activation": "tanh"}
DATA = {"data": random_seqs([5, 2, 7]), "classes": [[1, 2, 0], [2, 1, 1, 2, 0], [0]]}


def assert_like_plain(network, **settings):
    native, plain = (Net(network, run={"native_kernels": choice}, **settings)(**DATA) for choice in (True, False))
    for found, expected in zip(native.seqs, plain.seqs, strict=True):
        assert_close(found, expected)
    assert plain.gradients
    for name, expected in plain.gradients.items():
        assert_close(native.gradients[name], expected, 1e-4)
    return native


@pytest.mark.parametrize(
    "network",
    [
        blstm_encoder("data", depth=1, width=3) | attention_decoder(width=4),
        transformer_encoder("data", depth=1, width=4, heads=2) | transformer_decoder(depth=1, width=4, heads=2),
        conformer_encoder("data", depth=1, width=4, heads=2, kernel=3) | attention_decoder(width=4),
    ],
)
def test_encoders_and_decoders(network):
    assert_like_plain(network)


@pytest.mark.parametrize(
    "reader",
    [
        {"class": "conv", "filter_size": (3,), "padding": "same", "n_out": 4},
        {"class": "pool", "mode": "max", "pool_size": (2,), "padding": "same"},
        {"class": "eval", "eval": "source(0) + tf.reduce_sum(source(0))"},
        {"class": "copy", "batch_norm": {"masked_time": False}},
    ],
)
def test_what_feeds_a_reader_of_padding_is_computed_in_full(reader):
    network = {
        "before": LINEAR,
        "between": {"class": "layer_norm", "from": "before"},
        "reader": {**reader, "from": "between"},
        "output": {"class": "softmax", "loss": "ctc", "from": "reader"},
    }
    assert plan(network, batch_invariant=False).free_of_padding == {"output"}
    native, plain = (
        Net(network, run={"native_kernels": choice}, batch_invariant=False)(**DATA) for choice in (True, False)
    )
    assert_close(np.concatenate(native.seqs), np.concatenate(plain.seqs))
    assert np.ptp(native.padded[1, -1]) == 0 < np.ptp(plain.padded[1, -1])


@pytest.mark.parametrize(
    "mixer",
    [
        {"class": "reinterpret_data", "from": "short", "size_base": "long"},
        {"class": "combine", "kind": "add", "from": ["long", "short"]},
        {"class": "copy", "from": ["long", "short"]},
    ],
)
def test_padding_that_becomes_valid_frames_is_computed(mixer):
    halved = {"class": "pool", "mode": "max", "pool_size": (2,), "from": "data"}
    network = {
        "rounded_up": {**halved, "padding": "same"},
        "rounded_down": {**halved, "padding": "valid"},
        "long": {**LINEAR, "from": "rounded_up"},
        "short": {**LINEAR, "from": "rounded_down"},
        "output": mixer,
    }
    seqs = random_seqs([5, 3, 8])
    native, plain = (Net(network, run={"native_kernels": choice})(data=seqs) for choice in (True, False))
    assert list(map(len, plain.seqs)) == [3, 2, 4]
    assert_close(np.concatenate(native.seqs), np.concatenate(plain.seqs))


@pytest.mark.parametrize(
    "decoder", [attention_decoder(width=64, max_length=19), transformer_decoder(depth=2, width=64, max_length=19)]
)
def test_a_search_finds_the_same(decoder):
    network = {"encoder": LINEAR} | decoder | {"output": {"class": "copy", "from": "output_beam"}}
    found = []
    for choice in (True, False):
        net = Net(
            network,
            {**EXTERN_DATA, "classes": {"dim": 20, "sparse": True}},
            training=False,
            search=True,
            run={"native_kernels": choice},
        )
        fetches = [net.output.raw_tensor, *net.output.lengths.values(), net.emitted.beams["output"].scores]
        found.append(net.model.run(fetches, make_batch(data=random_seqs([5, 2, 7])), 0))
    (labels, lengths, scores), (plain_labels, plain_lengths, plain_scores) = found
    assert lengths.max() > 16 and lengths.tolist() == plain_lengths.tolist()
    np.testing.assert_array_equal(labels, plain_labels)
    assert_close(scores, plain_scores)
