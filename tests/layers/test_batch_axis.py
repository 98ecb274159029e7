"""Layers, loops and losses on a batch that has other axes merged into it."""

import numpy as np
import pytest

from tests.networks import Net, assert_close, plan, random_seqs
from tfengine.errors import NetworkError
from tfengine.tensor import Dim, batch_dim

LENGTHS = [3, 0, 7, 1]
MERGE = {"class": "merge_dims", "axes": ["B", "T"]}
LABELS = [np.arange(length) % 3 for length in LENGTHS]


def with_params_of(reference, network, **settings):
    net = Net(network, **settings)
    net.model.variables.write(net.model.session, reference.params)
    return net


@pytest.mark.parametrize("layer", [MERGE, {"class": "flatten_batch"}])
def test_each_frame_becomes_a_row(layer):
    seqs = random_seqs(LENGTHS)
    assert_close(Net({"output": layer})(data=seqs, fill=1e4).padded, np.concatenate(seqs))


def test_rows_can_be_ordered_frame_by_frame():
    seqs = random_seqs(LENGTHS)
    found = Net({"output": {"class": "flatten_batch", "batch_major": False}})(data=seqs).padded
    assert_close(found, np.array([x[frame] for frame in range(7) for x in seqs if frame < len(x)]))


def test_without_batch_invariant_the_padding_gets_rows():
    found = Net({"output": MERGE}, batch_invariant=False)(data=random_seqs(LENGTHS), fill=5).padded
    assert found.shape == (28, 4) and (found[3:14] == 5).all()


@pytest.mark.parametrize("target", ["classes", "layer:labels"])
def test_loss_gradients_and_batch_norm_are_those_of_the_padded_batch(target):
    layers = {
        "norm": {"class": "batch_norm", "momentum": 1.0, "param_version": 2, "from": "in"},
        "output": {"class": "softmax", "loss": "ce", "target": "classes", "from": "norm"},
    }
    padded = Net({"in": {"class": "copy"}, **layers})
    layers |= {
        "in": MERGE,
        "labels": {**MERGE, "from": "data:classes"},
        "output": {**layers["output"], "target": target},
    }
    merged = with_params_of(padded, layers)
    expected, found = (net(data=random_seqs(LENGTHS), classes=LABELS, fill=1e4) for net in (padded, merged))
    assert found.losses["output"] == pytest.approx(expected.losses["output"], rel=1e-5)
    for name, gradient in expected.gradients.items():
        assert_close(found.gradients[name], gradient)
    for name, value in padded.model.parameters().items():
        assert_close(merged.model.parameters()[name], value)
    reports = merged(data=random_seqs([2, 3, 1]), classes=[[0, 1], [0, 1], [0, 1]]).reports
    assert np.any(reports, 0).tolist() == [False, True, True]


@pytest.mark.parametrize("invariant", [True, False])
@pytest.mark.parametrize("axes", [["B", "T"], ["T", "B"]])
def test_an_input_on_the_plain_batch_is_repeated_for_its_rows(axes, invariant):
    network = {
        "flat": {**MERGE, "axes": axes, "keep_order": True},
        "total": {"class": "reduce", "mode": "sum", "axis": "T"},
        "sum": {"class": "combine", "kind": "add", "from": ["flat", "total"]},
        "output": {"class": "split_batch_time", "base": "data", "from": "sum"},
    }
    seqs = random_seqs(LENGTHS)
    for x, found in zip(seqs, Net(network, batch_invariant=invariant)(data=seqs, fill=9).seqs, strict=True):
        assert_close(found, x + x.sum(0))


def test_several_axes_are_merged_and_split_one_by_one():
    network = {
        "grid": {"class": "split_dims", "axis": "F", "dims": (2, 2)},
        "flat": {"class": "merge_dims", "axes": ["static:0", "B", "T"], "keep_order": True, "from": "grid"},
        "frames": {"class": "split_dims", "axis": "B", "dims": (2, -1, 1), "from": "flat"},
        "output": {"class": "split_dims", "axis": "B", "dims": (batch_dim, Dim(None, name="again")), "from": "frames"},
    }
    seqs = random_seqs(LENGTHS)
    for x, found in zip(seqs, Net(network)(data=seqs, fill=9).seqs, strict=True):
        assert_close(found, x.reshape(-1, 2, 1, 2).swapaxes(0, 1))


def test_chunks_end_with_the_first_that_reaches_the_end():
    seqs = random_seqs([4, 9, 5])
    found = Net({"output": {"class": "time_chunking", "chunk_size": 4, "chunk_step": 3}})(data=seqs, fill=9).seqs
    expected = [seqs[0], seqs[1][:4], seqs[1][3:7], seqs[1][6:], seqs[2][:4], seqs[2][3:]]
    for chunk, frames in zip(found, expected, strict=True):
        assert_close(chunk, frames)


@pytest.mark.parametrize("hoists", [True, False])
def test_a_loop_runs_on_chunks(hoists):
    step = {
        "scaled": {"class": "combine", "kind": "mul", "from": ["data:source", "base:total"]},
        "output": {"class": "combine", "kind": "add", "from": ["scaled", "prev:output"]},
    }
    network = {
        "total": {"class": "reduce", "mode": "sum", "axis": "T"},
        "chunks": {"class": "time_chunking", "chunk_size": 3, "chunk_step": 3},
        "loop": {"class": "rec", "unit": step, "from": "chunks"},
        "output": {"class": "time_unchunking", "chunking_layer": "chunks", "from": "loop"},
    }
    seqs = random_seqs([7, 2, 3])
    for x, found in zip(seqs, Net(network, optimize_move_layers_out=hoists)(data=seqs, fill=9).seqs, strict=True):
        assert_close(found, np.concatenate([x[i : i + 3].cumsum(0) for i in range(0, len(x), 3)]) * x.sum(0))


@pytest.mark.parametrize("hoists", [True, False])
def test_a_step_of_a_loop_merges_and_splits(hoists):
    step = {
        "flat": {"class": "merge_dims", "axes": ["B", "F"], "from": "data:source"},
        "square": {"class": "eval", "eval": "source(0) ** 2", "from": "flat"},
        "output": {"class": "split_dims", "axis": "B", "dims": (-1, 4), "from": "square"},
    }
    seqs = random_seqs(LENGTHS)
    net = Net({"output": {"class": "rec", "unit": step}}, optimize_move_layers_out=hoists)
    for x, found in zip(seqs, net(data=seqs).seqs, strict=True):
        assert_close(found, x**2)


def test_gather_picks_frames_of_the_whole_batch():
    network = {
        "flat": {"class": "flatten_batch"},
        "output": {"class": "gather", "axis": "B", "position": "data:classes", "from": "flat"},
    }
    seqs, positions = random_seqs([1, 4]), [[2, 0, 1], [1]]
    for own, found in zip(positions, Net(network)(data=seqs, classes=positions).seqs, strict=True):
        assert_close(found, np.concatenate(seqs)[own])


def test_the_beam_is_split_off_by_sequence():
    step = {
        "prob": {"class": "softmax", "target": "classes", "from": "data:source"},
        "output": {"class": "choice", "target": "classes", "beam_size": 2, "initial_output": 0, "from": "prob"},
    }
    network = {
        "search": {"class": "rec", "unit": step, "target": "classes"},
        "scores": {"class": "choice_get_beam_scores", "from": "search"},
    }

    def run(layer):
        return Net({**network, "output": layer}, search=True, training=False)(data=random_seqs([3, 4, 2]))

    scores = run({"class": "copy", "from": "scores"}).padded.reshape(2, 3).T
    assert_close(run({"class": "split_dims", "axis": "B", "dims": (-1, 2), "from": "scores"}).padded, scores)
    hypotheses, best = (run({"class": name, "from": "search"}).seqs for name in ("split_batch_beam", "decide"))
    for beam, labels, own_scores in zip(hypotheses, best, scores, strict=True):
        assert beam[own_scores.argmax()].tolist() == labels.tolist() and beam.shape == (2, len(labels))


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        ({"class": "split_dims", "axis": "B", "dims": (-1, 2)}, "cannot split B"),
        ({"class": "unflatten_batch"}, "plain batch axis"),
        ({"class": "combine", "kind": "add", "from": ["flat", "by_feature"]}, "different batch axes"),
        ({"class": "rec", "unit": {"output": {"class": "merge_dims", "axes": ["B", "F"]}}}, "its loop runs on B"),
        ({"class": "reshape", "in_dims": ["T", "B"], "out_dims": ["B", "T"]}, "would mix the sequences"),
    ],
)
def test_rows_that_do_not_fit_are_refused(layer, message):
    with pytest.raises(NetworkError, match=message):
        plan({"flat": MERGE, "by_feature": {"class": "merge_dims", "axes": ["B", "F"]}, "output": layer})


def test_a_task_refuses_an_output_whose_rows_are_not_sequences():
    with pytest.raises(NetworkError, match="its rows are not the sequences"):
        Net({"output": MERGE}, search=True)


def test_boolean_mask_keeps_no_padding():
    network = {
        "high": {"class": "compare", "kind": "greater", "value": 0},
        "output": {"class": "boolean_mask", "mask": "high", "dims": ["B", "T", "F"]},
    }
    seqs = random_seqs(LENGTHS)
    frames = np.concatenate(seqs)
    assert_close(Net(network)(data=seqs, fill=9).padded, frames[frames > 0])


SEARCH_STEP = {
    "embed": {"class": "linear", "n_out": 4, "from": "prev:output"},
    "sum": {"class": "combine", "kind": "add", "from": ["embed", "data:source"]},
    "prob": {"class": "softmax", "target": "classes", "from": "sum"},
    "output": {"class": "choice", "target": "classes", "beam_size": 3, "initial_output": 0, "from": "prob"},
}


def searched(network, seqs):
    """The best labels of the layer "hypotheses", which is the loop "search" unless the network says otherwise."""
    layers = {"search": {"class": "rec", "unit": SEARCH_STEP}, "hypotheses": {"class": "copy", "from": "search"}}
    layers |= {"output": {"class": "decide", "from": "hypotheses"}, **network}
    return [labels.tolist() for labels in Net(layers, search=True, training=False)(data=seqs).seqs]


def test_a_search_merges_within_a_step_and_after_the_loop():
    step = SEARCH_STEP | {
        "rows": {"class": "merge_dims", "axes": ["B", "F"], "from": "sum"},
        "twice": {"class": "combine", "kind": "add", "from": ["rows", "rows"]},
        "half": {"class": "eval", "eval": "source(0) / 2", "from": "twice"},
        "again": {"class": "split_dims", "axis": "B", "dims": (-1, 4), "from": "half"},
        "prob": {**SEARCH_STEP["prob"], "from": "again"},
    }
    after = {
        "flat": {"class": "flatten_batch", "from": "search"},
        "hypotheses": {"class": "unflatten_batch", "from": "flat"},
    }
    seqs = random_seqs([5, 2, 4])
    expected = searched({}, seqs)
    assert searched({"search": {"class": "rec", "unit": step}}, seqs) == expected
    assert searched(after, seqs) == expected


def test_a_search_runs_on_a_merged_batch():
    network = {
        "both": {"class": "stack", "from": ["data", "negative"]},
        "negative": {"class": "eval", "eval": "-source(0)"},
        "rows": {"class": "merge_dims", "axes": ["B", "dim:2"], "from": "both"},
        "search": {"class": "rec", "unit": SEARCH_STEP, "from": "rows"},
        "best": {"class": "decide", "from": "search"},
        "output": {"class": "unflatten_batch", "from": "best"},
    }
    seqs = random_seqs([5, 2, 4])
    expected = zip(searched({}, seqs), searched({}, [-x for x in seqs]), strict=True)
    assert searched(network, seqs) == [list(pair) for pair in expected]


def test_users_code_and_attention_treat_each_chunk_as_a_sequence():
    layers = {
        "centred": {"class": "eval", "eval": "source(0) - tf.reduce_mean(source(0))", "from": "in"},
        "conv": {"class": "conv", "filter_size": (3,), "padding": "same", "n_out": 4, "from": "centred"},
        "output": {"class": "self_attention", "num_heads": 2, "total_key_dim": 4, "n_out": 4, "from": "conv"},
    }
    seqs = random_seqs([7, 2])
    chunked = Net({"in": {"class": "time_chunking", "chunk_size": 4, "chunk_step": 4}, **layers})(data=seqs, fill=1e4)
    separate = Net({"in": {"class": "copy"}, **layers})(data=[seqs[0][:4], seqs[0][4:], seqs[1]])
    for found, expected in zip(chunked.seqs, separate.seqs, strict=True):
        assert_close(found, expected)


def test_slices_of_different_sizes_for_each_frame_need_a_flattened_batch():
    network = {
        "start": {"class": "flatten_batch", "from": "data:classes"},
        "rest": {"class": "slice_nd", "start": "start", "size": None},
        "mean": {"class": "reduce", "mode": "mean", "axis": "T", "from": "rest"},
        "output": {"class": "unflatten_batch", "from": "mean"},
    }
    seqs, starts = random_seqs([5, 3]), [[0, 2], [1, 2, 0]]
    for x, own, found in zip(seqs, starts, Net(network)(data=seqs, classes=starts, fill=9).seqs, strict=True):
        assert_close(found, np.array([x[start:].mean(0) for start in own]))


def test_a_reshape_that_does_not_fit_fails_also_in_a_loop():
    layer = {"class": "reshape", "in_dims": ["T"], "out_dims": [Dim(None, name="pairs"), Dim(2, name="pair")]}
    assert np.any(Net({"output": layer})(data=random_seqs([4, 3])).reports, 0).tolist() == [False, True]
    step = {
        "pairs": {**layer, "from": "shifted"},
        "shifted": {"class": "combine", "kind": "add", "from": ["base:data", "data:source"]},
        "output": {"class": "reduce", "mode": "sum", "axes": ["dyn", "dim:2"], "from": "pairs"},
    }
    net, seqs = Net({"output": {"class": "rec", "unit": step}}), random_seqs([4, 2])
    for x, found in zip(seqs, net(data=seqs).seqs, strict=True):
        assert_close(found, x.sum(0) + len(x) * x)
    with pytest.raises(NetworkError, match="same number of elements"):
        net(data=random_seqs([4, 3]))
