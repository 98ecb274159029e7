"""Beam search against scores that the same network gives to forced labels."""

import itertools

import numpy as np
import pytest

from tests.networks import Net, assert_close, make_batch, random_seqs
from tfengine.errors import NetworkError
from tfengine.network.beams import DEAD

STATES = {
    "lstm": {"class": "rnn_cell", "unit": "lstmblock", "n_out": 4},
    "cache": {"class": "self_attention", "num_heads": 2, "total_key_dim": 4, "n_out": 4, "attention_left_only": True},
}


def decoder(state="lstm", *, limit=3, **choice):
    step = {
        "state": {**STATES[state], "from": ["prev:embed", "prev:context"]},
        "energy": {"class": "dot", "red1": "F", "red2": "F", "var1": "T", "var2": None, "from": ["base:keys", "state"]},
        "weights": {"class": "softmax_over_spatial", "from": "energy"},
        "context": {"class": "generic_attention", "base": "base:keys", "weights": "weights", "n_out": 4},
        "prob": {"class": "softmax", "target": "classes", "loss": "ce", "from": ["state", "context"]},
        "output": {"class": "choice", "target": "classes", "initial_output": 0, "from": "prob", **choice},
        "embed": {"class": "linear", "activation": "tanh * 3", "n_out": 3, "from": "output"},
        "end": {"class": "compare", "value": 0, "from": "output"},
    }
    return {
        "keys": {"class": "linear", "n_out": 4},
        "output": {
            "class": "rec",
            "from": [],
            "unit": step,
            "target": "classes",
            "max_seq_len": limit,
            "include_eos": True,
        },
    }


def searcher(network, **settings):
    """The parameters are those of a forced network, too: they depend on the names alone."""
    net = Net(network, training=False, search=True, **settings)
    net.model.variables.write(net.model.session, params_for(net))
    return net


def params_for(net):
    random = np.random.default_rng(0)
    return {name: random.normal(0, 0.7, net.params[name].shape).astype("f") for name in sorted(net.params)}


def hypotheses(net, seqs):
    """For each sequence, the score of each tuple of labels."""
    output, beam = net.output, net.emitted.beams["output"]
    fetches = [output.raw_tensor, output.lengths[output.time_dim], beam.scores]
    labels, lengths, scores = net.model.run(fetches, make_batch(1e4, data=seqs), 0)
    rows = [tuple(row[:length]) for row, length in zip(labels.T.tolist(), lengths, strict=True)]
    found = [zip(rows[row :: len(seqs)], scores[:, row], strict=True) for row in range(len(seqs))]
    return [{labels: score for labels, score in pairs if score > DEAD / 2} for pairs in found]


@pytest.mark.parametrize("state", STATES)
def test_a_wide_beam_finds_every_sequence_with_its_forced_score(state):
    network, seqs = decoder(state, beam_size=20, length_normalization=False), random_seqs([4, 2, 0])
    forced = Net(network, training=False)
    forced.model.variables.write(forced.model.session, params_for(forced))
    complete = [(*start, 0) for size in range(3) for start in itertools.product([1, 2], repeat=size)]
    everything = {*complete, *itertools.product([1, 2], repeat=3)}
    for x, found in zip(seqs, hypotheses(searcher(network), seqs), strict=True):
        assert set(found) == everything
        assert list(found.values()) == sorted(found.values(), reverse=True)
        for labels, score in found.items():
            assert_close(score, -forced(data=[x], classes=[labels]).losses["output/prob"]["value"])


def test_with_batch_invariant_a_search_does_not_depend_on_batch_mates():
    net = searcher(decoder(beam_size=3, limit="max_len_from('base:keys') + 1"), batch_invariant=True)
    seqs = random_seqs([9, 1, 4, 0])
    for x, together in zip(seqs, hypotheses(net, seqs), strict=True):
        (alone,) = hypotheses(net, [x])
        assert list(alone) == list(together)
        assert_close(list(alone.values()), list(together.values()))


def test_decide_takes_the_best_hypothesis():
    network, seqs = decoder(beam_size=3, length_normalization=False), random_seqs([4, 2, 6])
    found = hypotheses(searcher(network), seqs)
    network |= {"beam": network["output"], "scores": {"class": "choice_get_beam_scores", "from": "beam"}}
    for source, best_of in (
        ("beam", lambda beam: max(beam, key=beam.get)),
        ("scores", lambda beam: max(beam.values())),
    ):
        net = searcher(network | {"output": {"class": "decide", "from": source}})
        params = params_for(searcher(decoder(beam_size=3)))
        net.model.variables.write(
            net.model.session, {name.replace("output/", "beam/", 1): params[name] for name in params}
        )
        for best, beam in zip(net(data=seqs).seqs, found, strict=True):
            assert_close(best, np.array(best_of(beam)))


def test_sampling_follows_the_probabilities():
    x = random_seqs([3])
    (exact,) = hypotheses(searcher(decoder(beam_size=3, limit=1, length_normalization=False)), x)
    drawn = hypotheses(searcher(decoder(beam_size=1, limit=1, random_sample_scale=1.0)), x * 2000)
    for labels, score in exact.items():
        assert abs(np.mean([labels in found for found in drawn]) - np.exp(score)) < 0.04


def test_the_hypotheses_of_two_searches_cannot_be_joined():
    network = decoder(beam_size=2)
    for name in ("a", "b"):
        network |= {name: network["output"], f"{name}_scores": {"class": "choice_get_beam_scores", "from": name}}
    network["output"] = {"class": "combine", "kind": "add", "from": ["a_scores", "b_scores"]}
    with pytest.raises(NetworkError, match="decide"):
        searcher(network)
