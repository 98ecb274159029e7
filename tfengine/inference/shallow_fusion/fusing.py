"""Put the step of a language model into the loop of a decoder, as ordinary layers of its dict."""

import functools
import logging
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from tfengine.blocks.basic import Layers, Options
from tfengine.data.corpora.vocabularies import Vocabulary
from tfengine.data.ragged import Array
from tfengine.errors import ConfigError, NetworkError, UserError
from tfengine.inference.decoding import loop_end_labels
from tfengine.inference.heads import searching_layers
from tfengine.inference.shallow_fusion.trained_lm import TrainedLm, match_labels, read_lm
from tfengine.network.plan.nodes import LayerNode
from tfengine.network.plan.parse.loop_forms import without
from tfengine.network.plan.parse.syntax import container_of, inner_layers
from tfengine.network.plan.planning import NetworkPlan, plan_network
from tfengine.network.protocol.search import LabelChooser
from tfengine.options import option_types
from tfengine.runtime.job import Job
from tfengine.tensor import Dim
from tfengine.tensor.tensor import Arrays

log = logging.getLogger(__name__)
DEFAULT_WEIGHT = 0.3
_LM = "search_lm"
"""The sub-network of the language model. The names of the other new layers and of all new variables begin with it."""
_LOGARITHMS = {"prob": "safe_log", "logits": "log_softmax", "log_prob": "identity"}
_OF_TRAINING = ("target", "loss", "loss_opts", "loss_scale", "load_on_init")


def fuse(job: Job, plan: NetworkPlan, vocabulary: Vocabulary | None) -> tuple[NetworkPlan, Arrays]:
    """Return a search's `plan` with the config's `search_lm` in it, and the values of the new variables."""
    path, weight = str(job.settings.output.search_lm), job.settings.output.search_lm_weight
    try:
        chooser = _only_chooser(plan)
        if not path.endswith((".py", ".config")):
            raise ConfigError("a decoder takes the config of a neural language model. N-gram models are for CTC.")
        if not os.path.isfile(path):
            raise ConfigError("there is no such file. Check the path.")
        with job.open_other(path) as other:
            lm = read_lm(other)
        if lm.checkpoint and lm.checkpoint not in job.named_checkpoints:
            job.named_checkpoints.add(lm.checkpoint)
            log.info(f"loaded the language model {os.path.relpath(lm.checkpoint)}")
        splice = functools.partial(
            _with_lm, plan, chooser, lm, vocabulary, DEFAULT_WEIGHT if weight is None else weight
        )
        try:
            fused = _planned(job, plan, chooser, functools.partial(splice, pauses=True))
        except NetworkError:  # a pretrained model's KV cache cannot pause during a forced prefix
            fused = _planned(job, plan, chooser, functools.partial(splice, pauses=False))
        weights = {f"{_LM}/{name}": value for name, value in lm.weights.items()}
        added = [name for name, variable in fused.variables.items() if f"/{_LM}/" in variable.layer]
        if stray := [name for name in added if name not in weights]:
            raise ConfigError(f'its variable "{stray[0]}" has an absolute "name_scope". Make that relative.')
    except UserError as error:
        cause = str(error).removeprefix(f"{os.path.abspath(path)}: ")
        raise ConfigError(f'key "search_lm": {path}: {cause}') from None
    return fused, {name: weights[name] for name in added}


def _planned(job: Job, plan: NetworkPlan, chooser: LayerNode, change: Callable[[Layers], Layers]) -> NetworkPlan:
    """Plan the search again, after `change` to the layers around `chooser`."""
    network = _changed(plan.settings.network or {}, chooser.parsed.path.split("/")[:-1], change)
    settings, outputs = replace(plan.settings, network=network), list(plan.output_paths)
    return plan_network(settings, plan.extern_data, job.registry, outputs, search=True, end_labels=plan.end_labels)


def _only_chooser(plan: NetworkPlan) -> LayerNode:
    """Return the one layer that chooses labels from one source."""
    nodes = [plan.layers[path] for path in searching_layers(plan)]
    if len(nodes) != 1 or len(nodes[0].parsed.sources) != 1 or not (nodes[0].output.sparse and nodes[0].output.dim):
        raise ConfigError('needs CTC, or a decoder loop with one "choice" among fixed labels. Remove the key.')
    if "input_type" not in option_types(type(nodes[0].parsed.layer)):
        raise ConfigError(f'the layer "{nodes[0].parsed.path}" cannot take log probabilities. Use a "choice".')
    return nodes[0]


def _changed(layers: Mapping[str, Any], owners: list[str], change: Callable[[Layers], Layers]) -> Layers:
    """Return a copy of `layers` in which `change` is applied to the dict inside the nested layers `owners`."""
    if not owners:
        return change(dict(layers))
    options = layers.get(owners[0], {})
    if not (container := container_of(options)):
        raise ConfigError(f'the "choice" lies within "{owners[0]}", which is no plain loop or sub-network. Move it.')
    inner = _changed(inner_layers(options), owners[1:], change)
    return {**layers, owners[0]: {**options, container.layers_option: inner}}


def _with_lm(
    plan: NetworkPlan,
    chooser: LayerNode,
    lm: TrainedLm,
    vocabulary: Vocabulary | None,
    weight: float,
    unit: Layers,
    *,
    pauses: bool,
) -> Layers:
    """Return the layers `unit` around `chooser`, with the language model and with its scores in that choice."""
    assert isinstance(chooser.layer, LabelChooser)
    if taken := [name for name in unit if name.startswith(_LM)]:
        raise ConfigError(f'the name of the layer "{taken[0]}" is needed for the language model. Rename the layer.')
    name, prefix = chooser.parsed.path.rpartition("/")[2], chooser.layer.constraints().prefix
    labels = plan.outputs[chooser.parsed.sources[0]].feature_dim
    assert labels and labels.size
    forced = {label for allowed in prefix for label in allowed}
    table = match_labels(lm, vocabulary, labels.size, loop_end_labels(plan), forced)
    # A forced prefix, such as Whisper's, is no part of the text, unless the language model's texts have one too.
    reads_prefix = lm.vocabulary and len(lm.vocabulary.get_seq("")) > len(prefix)
    layers = _lm_layers(lm, name, table, labels, 0 if reads_prefix else len(prefix), pauses=pauses)
    return (
        unit
        | layers
        | {
            f"{_LM}_weighted": {"class": "activation", "activation": f"x * ({weight!r})", "from": f"{_LM}_scores"},
            f"{_LM}_decoder": _log_probs_of(unit[name]),
            f"{_LM}_sum": {"class": "combine", "kind": "add", "from": [f"{_LM}_decoder", f"{_LM}_weighted"]},
            name: {**unit[name], "from": f"{_LM}_sum", "input_type": "log_prob"},
        }
    )


def _log_probs_of(choice: Options) -> Options:
    """Return a layer with the log probabilities that a "choice" reads."""
    activation = _LOGARITHMS[choice.get("input_type", "prob")]
    return {"class": "activation", "activation": activation, "from": choice.get("from", "data")}


def _lm_layers(lm: TrainedLm, choice: str, table: Array, labels: Dim, num_skipped: int, *, pauses: bool) -> Layers:
    """Return the layers from the decoder's `choice` to "search_lm_scores", which scores each of its `labels`.

    `table` has the language model's label for each of these. In the first `num_skipped` steps, that model either
    `pauses` or reads its start label.
    """
    loop, own_choice = lm.chooser.split("/")
    outside = _without_training(lm.plan, lm.plan.settings.network or {}, "")
    unit, start = dict(inner_layers(outside[loop])), lm.plan.layers[lm.chooser].parsed.initial_output
    unit[f"{_LM}_log_probs"] = _log_probs_of(unit[own_choice])
    unit[own_choice] = {"class": "copy", "from": f"base:base:{_LM}_label", "initial_output": start}
    name_scope = outside[loop].get("name_scope", f"{loop}/rec")
    outside[loop] = {"class": "subnetwork", "from": [], "subnetwork": unit, "name_scope": name_scope}
    model = {"class": "subnetwork", "from": [], "subnetwork": outside, "name_scope": f"/{_LM}"}
    lm_labels = Dim(lm.num_labels, name="language model labels")
    label = {"class": "gather", "from": f"{_LM}_table", "axis": labels, "position": choice}
    layers: Layers = {
        f"{_LM}_table": {"class": "constant", "value": table, "shape": [labels], "sparse_dim": lm_labels},
        f"{_LM}_places": {"class": "constant", "value": table, "shape": [labels], "feature_dim": labels},
        f"{_LM}_label": label,
        _LM: model,
        f"{_LM}_scores": {
            "class": "gather",
            "from": f"{_LM}/{loop}/{_LM}_log_probs",
            "axis": "F",
            "position": f"{_LM}_places",
        },
    }
    if not num_skipped:
        return layers
    return layers | {
        f"{_LM}_is_text": {"class": "compare", "kind": "greater_equal", "value": num_skipped, "from": ":i"},
        f"{_LM}_chosen": label,
        f"{_LM}_label": {
            "class": "switch",
            "condition": f"{_LM}_is_text",
            "true_from": f"{_LM}_chosen",
            "false_from": start,
        },
        _LM: {"class": "masked_computation", "mask": f"{_LM}_is_text", "from": [], "unit": model} if pauses else model,
    }


def _without_training(plan: NetworkPlan, layers: Mapping[str, Any], prefix: str) -> Layers:
    """Return those `layers` that the plan uses, without losses, and with sizes in place of their targets."""
    kept: Layers = {}
    for name, options in layers.items():
        if not (node := plan.layers.get(prefix + name)) and f"{prefix}{name}/output" not in plan.layers:
            continue
        kept[name] = without(options, *_OF_TRAINING)
        if container := container_of(options):
            kept[name][container.layers_option] = _without_training(plan, inner_layers(options), f"{prefix}{name}/")
        elif node and node.parsed.target and node.requested_dim:
            kept[name]["n_out"] = node.requested_dim.size
    return kept
