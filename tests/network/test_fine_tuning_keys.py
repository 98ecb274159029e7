"""`frozen_layers` and `lora` in the plan and in the graph."""

from collections import Counter

import pytest
import tensorflow as tf

from tests.networks import Net, assert_close, make_batch, plan, random_seqs
from tfengine.errors import NetworkError
from tfengine.training.epoch_measures import _copy_parameters
from tfengine.training.update.gradients import loss_gradients

STEP = {
    "embed": {"class": "linear", "n_out": 4, "from": "prev:output"},
    "state": {"class": "linear", "activation": "tanh", "n_out": 4, "from": ["prev:state", "embed", "base:summary"]},
    "look": {"class": "self_attention", "num_heads": 2, "total_key_dim": 4, "n_out": 4, "from": "state"},
    "prob": {"class": "softmax", "target": "classes", "loss": "ce", "from": "look"},
    "output": {"class": "choice", "target": "classes", "beam_size": 2, "initial_output": 0, "from": "prob"},
}
STEP["look"]["attention_left_only"] = True
NETWORK = {
    "encoder1": {"class": "linear", "activation": "relu", "n_out": 5},
    "encoder2": {"class": "linear", "use_transposed_weights": True, "n_out": 3, "from": "encoder1"},
    "summary": {"class": "reduce", "mode": "mean", "axis": "T", "from": "encoder2"},
    "output": {"class": "rec", "from": [], "target": "classes", "unit": STEP, "optimize_move_layers_out": False},
}
BATCH = {"data": random_seqs([3, 2]), "classes": [[1, 2, 0], [2, 0]]}


def trained_layers(network=NETWORK, **settings):
    """The names of the layers that train, with a "+" if only their adapter does."""
    variables = plan(network, **settings).variables
    names = {x.layer.rpartition("/")[2] + "+" * ("/lora_" in name) for name, x in variables.items() if x.trainable}
    return " ".join(sorted(names))


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"frozen_layers": "encoder*"}, "embed look prob state"),
        ({"frozen_layers": ["output", "!output/s*"]}, "encoder1 encoder2 state"),
        ({"frozen_layers": ["e*", "!encoder2"]}, "encoder2 look prob state"),
        ({"frozen_layers": ["/e*"]}, "embed look prob state"),
        ({"frozen_layers": ["!prob"]}, "prob"),
        ({"lora": {}}, "encoder1+ encoder2+ look+ prob+ state+"),
        ({"lora": {"also_train": "prob"}, "frozen_layers": "encoder*"}, "look+ prob state+"),
        ({"lora": {"layers": ["encoder1", "look"]}, "frozen_layers": "*"}, "encoder1+ look+"),
    ],
    ids=str,
)
def test_which_layers_train(settings, expected):
    assert trained_layers(**settings) == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"frozen_layers": ["encoder*", "encodr1"]}, '"frozen_layers": "encodr1" matches no layer .* "encoder1"'),
        ({"frozen_layers": ["summary"]}, '"summary" matches no layer that has parameters'),
        ({"frozen_layers": ["*", "!head"]}, '"!head" matches no layer'),
        ({"lora": {"layers": "embed"}}, '"layers": "embed" matches no layer that has the weight of a matmul'),
        ({"lora": {"also_train": ["head"]}}, '"also_train": "head" matches no layer'),
        ({"lora": {}, "frozen_layers": "*"}, '"lora": adapts no weight'),
    ],
)
def test_a_pattern_without_effect_is_refused(settings, message):
    with pytest.raises(NetworkError, match=message):
        plan(NETWORK, **settings)


@pytest.mark.parametrize("native", [False, True])
def test_adapters_compute_what_the_merged_weights_do(native):
    """A layer that borrows an adapted weight, here through a function, gets the adapter too."""
    twice = {"reuse_layer": "encoder1", "custom": lambda reuse_layer: 2 * reuse_layer.params["W"]}
    twin = {"class": "linear", "n_out": 5, "reuse_params": {"map": {"W": twice}}}
    network = NETWORK | {"twin": twin, "encoder2": NETWORK["encoder2"] | {"from": ["encoder1", "twin"]}}
    adapted, merged = (Net(network, run={"native_kernels": native}, **more) for more in ({"lora": {"rank": 2}}, {}))
    params, weights = adapted.params, adapted.model.plan.adapted_weights
    parts = {name: [params[f"{name}/lora_{part}"] for part in ("left", "right", "scale")] for name in weights}
    values = {name: params[name] for name in merged.params}
    values |= {name: params[name] + scale * left @ right for name, (left, right, scale) in parts.items()}
    merged.model.variables.write(merged.model.session, values)
    found, expected = adapted(**BATCH), merged(**BATCH)
    assert len(weights) == 5
    assert_close(found.objective, expected.objective)
    merged.model.variables.write(merged.model.session, merged.params)
    _copy_parameters(adapted.model, merged.model, {})  # as for the measures of an epoch
    for name, (left, right, scale) in parts.items():
        assert_close(merged.model.parameters()[name], values[name])
        assert_close(found.gradients[f"{name}/lora_left"], scale * expected.gradients[name] @ right.T)
        assert_close(found.gradients[f"{name}/lora_right"], scale * left.T @ expected.gradients[name])


def ops_of_a_step(native, **settings):
    """Count the ops, by type, of the graph that the session runs for the gradients. Loop bodies are inlined there."""
    network = NETWORK | {"output": NETWORK["output"] | {"unit": STEP | {"look": {"class": "copy", "from": "state"}}}}
    model = Net(network, training=False, run={"native_kernels": native}, **settings).model
    objective = model.emit(training=True).objective
    with model.graph.as_default():
        gradients = loss_gradients(model, objective)
    batch, metadata = make_batch(**BATCH), tf.compat.v1.RunMetadata()
    feed = {x.raw_tensor: batch[key] for key, x in model.inputs.items()} | {model.global_train_step: 0}
    feed |= {raw: batch[f"{key}_seq_lens"] for key, x in model.inputs.items() for raw in x.lengths.values()}
    model.session.run(gradients, feed, tf.compat.v1.RunOptions(output_partition_graphs=True), metadata)
    counts = Counter(node.op for graph in metadata.partition_graphs for node in graph.node)
    assert counts["NextIteration"] and not counts["While"] + counts["StatelessWhile"]
    return counts


@pytest.mark.parametrize("native", [False, True])
@pytest.mark.parametrize(
    ("settings", "forward", "for_inputs", "for_weights"),
    [
        ({}, 4, 3, 4),
        ({"frozen_layers": "!prob"}, 4, 0, 1),
        ({"frozen_layers": "!encoder2"}, 4, 2, 1),
        ({"lora": {"layers": "state"}}, 6, 4, 2),
    ],
    ids=["all", "head", "below a frozen loop", "lora in the loop"],
)
def test_a_frozen_weight_costs_no_matmul_in_the_backward_pass(native, settings, forward, for_inputs, for_weights):
    counts = ops_of_a_step(native, **settings)
    if native:
        assert (counts["TfengineMatmul"], counts["TfengineWeightGradient"]) == (forward + for_inputs, for_weights)
    plain = sum(count for op, count in counts.items() if "MatMul" in op)  # oneDNN's have longer names
    assert plain == (0 if native else forward + for_inputs + for_weights)
