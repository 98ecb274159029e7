"""Beam search against scores that the same network gives to forced labels."""

import itertools
import types

import numpy as np
import pytest
import tensorflow as tf

from tests.networks import Net, assert_close, make_batch, random_seqs
from tfengine.errors import NetworkError
from tfengine.network.protocol.dialect import Dialect
from tfengine.network.protocol.search import EMPTY_SCORE

STATES = {
    "lstm": {"class": "rnn_cell", "unit": "lstmblock", "n_out": 4},
    "cache": {"class": "self_attention", "num_heads": 2, "total_key_dim": 4, "n_out": 4, "attention_left_only": True},
    "grid": {"class": "twod_lstm", "n_out": 4, "from": ["base:keys", "prev:embed"]},
    "additive": {"class": "concat_attention", "base": "base:keys", "base_ctx": "base:keys", "from": "prev:context"},
}


def decoder(state="lstm", *, limit=3, **choice):
    step = {
        "state": {"from": ["prev:embed", "prev:context"], **STATES[state]},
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
    return [{labels: score for labels, score in pairs if score > EMPTY_SCORE / 2} for pairs in found]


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


def random_decoder(seed, **choice):
    """Three layers of random kinds and wiring between the labels, the attention and the softmax."""
    random, network = np.random.default_rng(seed), decoder(**choice)
    kinds = [
        *(state for state in STATES.values() if state["class"] != "twod_lstm"),  # that one needs two sources
        {"class": "rec", "unit": "gru", "n_out": 4},
        {"class": "rnn_cell", "unit": "zoneoutlstm", "unit_opts": {"zoneout_factor_cell": 0.3}, "n_out": 4},
        {"class": "positional_encoding", "add_to_input": True},
        {"class": "cumsum"},
        {"class": "layer_norm"},
        {"class": "eval", "eval": "tf.reverse(source(0), [-1])"},
    ]
    step, names = network["output"]["unit"], ["first", "second", "state"]
    for number, name in enumerate(names):
        earlier = ["prev:embed", *names[:number]][-2:]
        sources = [*earlier, *map(str, random.choice(["prev:context", *(f"prev:{other}_in" for other in names)], 2))]
        step[f"{name}_in"] = {"class": "linear", "activation": "tanh", "n_out": 4, "from": list(dict.fromkeys(sources))}
        step[name] = {**kinds[random.integers(len(kinds))], "from": f"{name}_in"}
    return network


@pytest.mark.parametrize("seed", range(4))
def test_a_random_decoder_searches_as_it_scores(seed):
    """A wide beam is exhaustive, each score is the forced one, and a narrow beam ignores its batch mates."""
    network, seqs = random_decoder(seed, beam_size=15, length_normalization=False), random_seqs([5, 2], seed=seed)
    forced = Net(network, training=False, optimize_move_layers_out=bool(seed % 2))
    forced.model.variables.write(forced.model.session, params_for(forced))
    everything = {
        labels[: labels.index(0) + 1] if 0 in labels else labels for labels in itertools.product(range(3), repeat=3)
    }
    narrow = searcher(random_decoder(seed, beam_size=2))
    for x, found, together in zip(seqs, hypotheses(searcher(network), seqs), hypotheses(narrow, seqs), strict=True):
        assert set(found) == everything
        for labels, score in found.items():
            assert_close(score, -forced(data=[x], classes=[labels]).losses["output/prob"]["value"], 1e-4)
        (alone,) = hypotheses(narrow, [x])
        assert list(alone) == list(together)
        assert_close(list(alone.values()), list(together.values()))


def test_scheduled_sampling_mixes_samples_with_the_target():
    x, count = random_seqs([3]), 3000
    (exact,) = hypotheses(searcher(decoder(beam_size=3, limit=1, length_normalization=False)), x)
    net = Net(decoder(beam_size=1, scheduled_sampling={"gold_mixin_prob": 0.4}), training=False)
    net.model.variables.write(net.model.session, params_for(net))
    drawn = np.concatenate(net(data=x * count, classes=[[2]] * count).seqs)
    for (label,), score in exact.items():
        assert abs(np.mean(drawn == label) - (0.6 * np.exp(score) + 0.4 * (label == 2))) < 0.04


def test_a_function_combines_the_scores():
    def without_repeats(layer, scores_in, scores_base, batch_dim, scores_beam_in, **_):
        before = tf.reshape(layer.explicit_search_sources[0].raw_tensor, [batch_dim, scores_beam_in])
        return scores_base + scores_in - 1e3 * tf.one_hot(before, layer.output.dim)

    class Showing(Dialect):
        def layer(self, output, ctx, sources=(), **options):
            return types.SimpleNamespace(output=output, **options) if options else output

    options, seqs = {"beam_size": 15, "length_normalization": False}, random_seqs([4, 2])
    combining = decoder(**options, custom_score_combine=without_repeats, explicit_search_sources=["prev:output"])
    plain = hypotheses(searcher(decoder(**options)), seqs)
    for found, expected in zip(hypotheses(searcher(combining, dialect=Showing()), seqs), plain, strict=True):
        for labels, score in expected.items():
            repeats = sum(one == other for one, other in itertools.pairwise([0, *labels]))
            if len(labels) == 3:  # the steps after an end are scored too
                assert_close(found[labels], score - 1e3 * repeats)


def test_with_keep_beams_hypotheses_do_not_compete():
    network, seqs = decoder(beam_size=2, length_normalization=False, keep_beams=True), random_seqs([4, 2, 5])
    del network["output"]["unit"]["end"]
    firsts = hypotheses(searcher(decoder(beam_size=2, limit=1)), seqs)
    for found, first in zip(hypotheses(searcher(network), seqs), firsts, strict=True):
        assert [labels[:1] for labels in found] == list(first)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"base_beam_score_scale": 0.9, "limit": "tf.reduce_min([max_len_from('base:keys'), 6])"},
        {"custom_score_combine": lambda scores_in, scores_base, **_: scores_in + scores_base - 1, "keep_beams": True},
    ],
)
def test_a_search_does_not_depend_on_batch_mates(options):
    net = searcher(decoder(**{"beam_size": 3, "limit": "max_len_from('base:keys') + 1", **options}))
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


def test_hypotheses_end_with_the_vocabularys_end_label():
    network = decoder(beam_size=20, length_normalization=False)
    with pytest.raises(NetworkError, match=r'"output/end".*label 0.*ends sequences with 2'):
        searcher(network, end_labels={"classes": 2})
    network["output"]["unit"]["end"]["value"] = "end_label"
    (found,) = hypotheses(searcher(network, end_labels={"classes": 2}), random_seqs([4]))
    assert set(found) == {(2,), (0, 2), (1, 2), *itertools.product([0, 1], [0, 1], [0, 1, 2])}
    assert_close(np.exp(list(found.values())).sum(), 1.0)
