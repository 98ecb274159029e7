"""The options of `choice`, and losses and loops on the hypotheses of a search."""

import itertools

import numpy as np
import pytest

from tests.layers.test_search import decoder, hypotheses, params_for, searcher
from tests.networks import Net, assert_close, make_batch, random_seqs, softmax
from tfengine.tensor import Dim

SEQS, TARGETS = random_seqs([2, 1]), [[1, 2, 0], [2, 2, 0]]
TWO_TARGETS = {"data": {"dim": 4}, "classes": {"dim": 3, "sparse": True}, "tags": {"dim": 2, "sparse": True}}
PROBS = {
    "label_prob": {"class": "softmax", "n_out": 3, "from": "data:source"},
    "tag_prob": {"class": "softmax", "n_out": 2, "from": "data:source"},
}


def choice(source, target, **options):
    return {"class": "choice", "from": source, "target": target, "length_normalization": False, **options}


def along_data(**unit):
    return {"output": {"class": "rec", "from": "data", "include_eos": True, "unit": PROBS | unit}}


def log_probs(net, name, x):
    params = params_for(net)
    return np.log(softmax(x @ params[f"output/rec/{name}/W"] + params[f"output/rec/{name}/b"]))


def training_net(network):
    net = Net(network)
    net.model.variables.write(net.model.session, params_for(net))
    return net


def assert_same_beam(found, expected, size):
    best = dict(sorted(expected.items(), key=lambda item: -item[1])[:size])
    assert list(found) == list(best)
    assert_close(list(found.values()), list(best.values()))


@pytest.mark.parametrize("sizes", [None, (2, 1)])
def test_several_sources_give_the_best_combinations(sizes):
    both = choice(["label_prob", "tag_prob"], ["classes", "tags"], beam_size=4, source_beam_sizes=sizes)
    joined = {"class": "eval", "eval": "source(0) * 2 + source(1)", "from": ["both", "both/out_1"]}
    network = along_data(both=both, output=joined)
    net = searcher(network, extern_data=TWO_TARGETS)
    for x, found in zip(SEQS, hypotheses(net, SEQS), strict=True):
        parts = [log_probs(net, name, x) for name in PROBS]
        if sizes:
            pairs = zip(parts, sizes, strict=True)
            parts = [np.where(part >= np.sort(part)[:, -size, None], part, -np.inf) for part, size in pairs]
        table = (parts[0][:, :, None] + parts[1][:, None]).reshape(len(x), 6)
        paths = {path: table[range(len(x)), path].sum() for path in itertools.product(range(6), repeat=len(x))}
        assert_same_beam(found, {path: score for path, score in paths.items() if np.isfinite(score)}, 4)
    assert list(Net(network, TWO_TARGETS)(data=SEQS[:1], classes=[[2, 1]], tags=[[1, 0]]).seqs[0]) == [5, 2]


@pytest.mark.parametrize("adds", [None, False])
def test_a_choice_that_does_not_search_adds_the_targets_score(adds):
    tag = choice("tag_prob", "tags", beam_size=1, search=False, add_to_beam_scores=adds)
    label = choice("label_prob", "classes", beam_size=3, explicit_search_source="tag")
    net, tags = searcher(along_data(tag=tag, output=label), extern_data=TWO_TARGETS), [[1, 0], [1]]
    scores = net.model.run(net.emitted.beams["output"].scores, make_batch(data=SEQS, tags=tags), 0)
    for x, forced, found in zip(SEQS, tags, scores[0], strict=True):
        of_tags = 0 if adds is False else log_probs(net, "tag_prob", x)[range(len(x)), forced].sum()
        assert_close(found, log_probs(net, "label_prob", x).max(1).sum() + of_tags)


def test_the_last_choice_of_a_step_decides_how_many_hypotheses_leave_the_loop():
    tag = choice("tag_prob", "tags", beam_size=6)
    label = choice("label_prob", "classes", beam_size=2, explicit_search_source="tag")
    net = searcher(along_data(tag=tag, output=label), extern_data=TWO_TARGETS)
    assert net.emitted.beams["output"].size == net.model.plan.nodes["output"].parsed.beam_size == 2
    tags, labels = (log_probs(net, name, SEQS[1])[0] for name in ("tag_prob", "label_prob"))
    scores = net.model.run(net.emitted.beams["output"].scores, make_batch(data=SEQS), 0)
    assert_close(scores[:, 1], np.sort((tags[:, None] + labels).ravel())[::-1][:2])


def test_a_choice_searches_in_training_and_its_score_is_a_loss():
    network = along_data(output=choice("label_prob", None, beam_size=2, search=True))
    network = {"paths": network["output"], "output": {"class": "decide", "loss": "search_score", "from": "paths"}}
    net = Net(network)
    weights, bias = net.params["paths/rec/label_prob/W"], net.params["paths/rec/label_prob/b"]
    result, probs = net(data=SEQS, fill=1e4), softmax(np.concatenate(SEQS) @ weights + bias)
    assert np.concatenate(result.seqs).tolist() == probs.argmax(1).tolist()
    assert_close(result.objective, -np.log(probs.max(1)).sum())
    assert_close(result.gradients["paths/rec/label_prob/b"], (probs - np.eye(3)[probs.argmax(1)]).sum(0))


def test_a_choice_picks_a_position_within_each_sequence():
    step = {
        "energy": {"class": "reduce", "mode": "sum", "axis": "F", "from": "base:data:data"},
        "weights": {"class": "softmax_over_spatial", "from": "energy"},
        "prob": {"class": "reinterpret_data", "set_axes": {"F": "T", "T": None}, "from": "weights"},
        "output": choice("prob", None, beam_size=3),
    }
    seqs, network = random_seqs([5, 2]), {"output": {"class": "rec", "from": [], "max_seq_len": 1, "unit": step}}
    for x, found in zip(seqs, hypotheses(searcher(network), seqs), strict=True):
        assert_same_beam(found, {(t,): score for t, score in enumerate(np.log(softmax(x.sum(1))))}, 3)


def test_the_scores_and_parents_of_a_choice_are_read_in_the_loop():
    network = along_data(
        output=choice("label_prob", "classes", beam_size=3),
        before={"class": "choice_get_beam_scores", "from": "prev:output"},
        after={"class": "choice_get_beam_scores", "from": "output"},
        parents={"class": "choice_get_src_beams", "from": "output"},
    )
    names = ["output/before", "output/after", "output/parents"]
    network = {"output": network["output"], "all": {"class": "copy", "from": "output", "extra_deps": names}}
    network["all"]["is_output_layer"], network["output"]["unit"]["output"]["search"] = True, True
    net = training_net(network)
    fetches = [net.emitted.outputs[f"{name}:all"].raw_tensor for name in names]
    labels, before, after, parents = net.model.run([net.output.raw_tensor, *fetches], make_batch(data=SEQS[:1]), 0)
    table = log_probs(net, "label_prob", SEQS[0])
    scores = np.take_along_axis(table, labels, 1)  # [T, beam]
    assert_close(after, scores.cumsum(0))
    assert_close(before, scores.cumsum(0) - scores)
    assert parents.tolist() == [[0, 0, 0], np.argsort(np.argsort(-table[0]))[labels[0]].tolist()]


def searched_labels(net):
    """The hypotheses of the search in training, as [beam, B, T]."""
    labels = net.emitted.outputs["extra.search:output"].raw_tensor
    return net.model.run(labels, make_batch(data=SEQS, classes=TARGETS), 0).T.reshape(3, 2, -1)


def test_a_decide_in_the_main_network_picks_from_a_search_in_training():
    network = decoder(beam_size=3)
    network["best"] = {"class": "decide", "from": "extra.search:output", "is_output_layer": True}
    net = training_net(network)
    best = net.model.run(net.emitted.outputs["best"].raw_tensor, make_batch(data=SEQS, classes=TARGETS), 0)
    assert best.tolist() == searched_labels(net)[0].tolist()


def test_a_loss_inside_a_search_covers_each_hypothesis():
    network = decoder(beam_size=3)
    network["hypotheses"] = {"class": "copy", "from": "extra.search:output", "is_output_layer": True}
    net, forced = training_net(network), decoder(beam_size=3)
    forced["output"]["unit"]["prob"] |= {"target": "truth", "n_out": 3}
    forced = Net(forced, {**TWO_TARGETS, "truth": TWO_TARGETS["classes"]})
    forced.model.variables.write(forced.model.session, params_for(forced))
    expected = sum(forced(data=SEQS, classes=labels, truth=TARGETS).objective for labels in searched_labels(net))
    assert_close(net(data=SEQS, classes=TARGETS).losses["extra.search:output/prob"]["value"], expected)


def test_the_last_output_of_a_search_is_each_hypothesis_own():
    network = decoder(beam_size=4)
    network["output"]["include_eos"] = False
    network["output"]["unit"]["sum"] = {"class": "cumsum", "initial_output": "base:length", "from": "output"}
    network |= {"search": network["output"], "length": {"class": "length"}}
    net = searcher(network | {"output": {"class": "rec_last_output", "rec_layer": "search", "sub_layer_name": "sum"}})
    labels = searcher(network)
    fetches = [labels.output.raw_tensor, labels.output.lengths[labels.output.time_dim]]
    (labels, lengths), batch = labels.model.run(fetches, make_batch(data=SEQS), 0), make_batch(data=SEQS)
    assert 0 in lengths and lengths.max() > 1
    expected = [labels[:length, row].sum() + len(SEQS[row % 2]) for row, length in enumerate(lengths)]
    assert net.model.run(net.output.raw_tensor, batch, 0).tolist() == expected


def test_a_loop_runs_along_each_hypothesis_of_a_finished_search():
    network = decoder(beam_size=4)
    step = {
        "label": {"class": "cast", "dtype": "float32", "from": "data:source"},
        "output": {
            "class": "eval",
            "eval": "source(0) + source(1) * source(2)",
            "from": ["prev:output", "label", "base:sum"],
        },
    }
    network |= {
        "search": network["output"],
        "sum": {"class": "reduce", "mode": "sum", "axes": ["T", "F"]},
        "output": {"class": "rec", "from": "search", "unit": step},
    }
    net = searcher(network)
    labels = net.emitted.outputs["search"]
    fetches = [labels.raw_tensor, labels.lengths[labels.time_dim], net.output.raw_tensor]
    labels, lengths, found = net.model.run(fetches, make_batch(data=SEQS), 0)
    assert len(set(lengths)) > 1
    for row, length in enumerate(lengths):
        assert_close(found[:length, row], labels[:length, row].cumsum() * SEQS[row % 2].sum())


@pytest.mark.parametrize("kind", ["inner loop", "cum_concat", "masked attention"])
def test_a_search_through_it_finds_the_forced_scores(kind):
    network = decoder(beam_size=15, length_normalization=False)
    step, past = network["output"]["unit"], Dim(None, name="past")
    step["inner"] = step["state"]
    if kind == "inner loop":
        inner = {"output": {"class": "linear", "activation": "tanh", "n_out": 4}}
        inner["output"]["from"] = ["prev:output", "data:source", "base:inner"]
        step["loop"] = {"class": "rec", "from": "base:keys", "unit": inner}
        step["state"] = {"class": "reduce", "mode": "sum", "axis": "T", "from": "loop"}
    elif kind == "cum_concat":
        step["past"] = {"class": "cum_concat", "out_spatial_dim": past, "from": "inner"}
        step["state"] = {"class": "reduce", "mode": "max", "axis": past, "from": "past"}
    else:
        attention = {"class": "self_attention", "num_heads": 1, "total_key_dim": 2, "attention_left_only": True}
        step["is_one"] = {"class": "compare", "value": 1, "initial_output": True, "from": "output"}
        step["state"] = {"class": "masked_computation", "mask": "prev:is_one", "from": "inner"}
        step["state"]["unit"] = attention | {"n_out": 4}
    forced = Net(network, training=False)
    forced.model.variables.write(forced.model.session, params_for(forced))
    for x, found in zip(SEQS, hypotheses(searcher(network), SEQS), strict=True):
        assert len(found) == 15
        for labels, score in found.items():
            assert_close(score, -forced(data=[x], classes=[labels]).losses["output/prob"]["value"], 1e-4)
