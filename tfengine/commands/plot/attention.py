"""Compute a model's attention weights on one sequence. A decoder is fed the sequence's own targets."""

import fnmatch
import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from tfengine.data import Dataset
from tfengine.errors import DataError, UserError, suggest
from tfengine.network.plan.nodes import LayerNode
from tfengine.network.plan.planning import NetworkPlan, plan_network
from tfengine.network.protocol.capabilities import Attends, AttentionWeights
from tfengine.runtime.changed_layers import check_changed_layers
from tfengine.runtime.feeding import make_provider
from tfengine.runtime.job import Job
from tfengine.runtime.model import BatchArrays, Model
from tfengine.runtime.network_setup import make_plan
from tfengine.runtime.outputs.hdf_dumps import fetches_of, one_sequence
from tfengine.tensor import Dim, Tensor

log = logging.getLogger(__name__)
_MAX_LAYERS = 4


@dataclass(frozen=True)
class Attention:
    """One layer's attention weights on one sequence."""

    layer: str
    weights: np.ndarray
    """[heads, queries, keys]"""
    queries: list[str] | None
    """The label at each position, where there are labels."""
    keys: list[str] | None


def compute_attention(
    job: Job, data: str | None, seq: str | None, patterns: Sequence[str]
) -> tuple[str, list[Attention]]:
    """Return a sequence's tag, and the attention weights on it of the layers that match `patterns`.

    `data` names the dataset. `seq` is a tag, or a number from 1.
    """
    data = data or next((name for name in ("dev", "eval") if getattr(job.settings.data, name)), "train")
    dataset = job.datasets.for_reading("--data", data, has_targets=True)
    job, start = job.at_checkpoint()
    settings = job.settings
    full_plan = make_plan(job, dataset)
    paths = _select_layers(full_plan, patterns)
    plan = plan_network(settings.network, full_plan.extern_data, job.registry, paths)
    batch = _load_sequence(job, plan, dataset, seq)
    with Model(plan, settings.run, job.context) as model:
        model.start_from(settings, start)
        check_changed_layers(job, model.plan, start)
        emitted = model.emit(training=False)
        outputs = {path: emitted.outputs[plan.output_paths[path]] for path in paths}
        with model.graph.as_default():
            reported = {path: emitted.attention[path]() for path in paths if path in emitted.attention}
        output_values, reported = model.run([{path: fetches_of(x) for path, x in outputs.items()}, reported], batch, 0)
    labels, results = _labels_by_axis(plan, dataset, batch), []
    for path in paths:
        node, x = plan.layers[path], one_sequence(outputs[path], output_values[path], 0)
        weights = _weights_of(node) or AttentionWeights("output")
        if path in reported:
            names = labels.get(x.dynamic_dims[0])
            results.append(Attention(path, reported[path][0], names, names))
        elif weights.place == "reported":
            log.warning(f'layer "{path}" runs step by step in its loop, so its weights cannot be drawn.')
        else:
            results.append(_from_output(node, weights, x, labels))
    if not results:
        raise UserError("no attention weights can be drawn. Choose another --layer.")
    return batch["seq_tag"][0], results


def _weights_of(node: LayerNode) -> AttentionWeights | None:
    """Return where the node's attention weights are, or None if it has none."""
    return node.layer.attention_weights(node.plan) if isinstance(node.layer, Attends) else None


def _attention_layers(plan: NetworkPlan) -> list[str]:
    """Return the paths of the layers that compute attention weights, those outside loops first."""
    nodes = {path: node for path, node in plan.layers.items() if not node.parsed.searching}
    paths = set()
    for path, node in nodes.items():
        if weights := _weights_of(node):
            paths.add(node.parsed.refs[weights.reference] if weights.place == "reference" else path)
    return sorted((path for path in nodes if path in paths), key=lambda path: len(nodes[path].parsed.loops))


def _select_layers(plan: NetworkPlan, patterns: Sequence[str]) -> list[str]:
    """Return the attention layers that match the patterns. Without patterns, a deep stack gives its last layer."""
    known = _attention_layers(plan)
    if not known:
        raise UserError(
            'the network has no attention: no layer is a "self_attention" or "softmax_over_spatial", or the weights of '
            'a "generic_attention". Leave out --attention.'
        )
    chosen = []
    for pattern in patterns:
        matches = [path for path in known if path == pattern or fnmatch.fnmatchcase(f"/{path}", f"*/{pattern}")]
        if not matches:
            raise UserError(f'--layer: there is no attention layer "{pattern}". {suggest(pattern, known)}')
        chosen += matches
    if not patterns and len(known) > _MAX_LAYERS:
        chosen = list({re.sub(r"\d+", "", path): path for path in known}.values())
        log.info(f"of {len(known)} attention layers, the last of each stack is drawn. --layer '*' draws all.")
    return list(dict.fromkeys(chosen or known))


def _load_sequence(job: Job, plan: NetworkPlan, dataset: Dataset, seq: str | None) -> BatchArrays:
    """Return a batch that holds only the sequence with the tag or number `seq`, by default the first."""
    if not dataset.takes_given_order:
        raise DataError(
            f'dataset "{dataset.name}": has a fixed order, so no sequence can be picked. '
            "Name another with --data, such as an HDF file from tfengine dump."
        )
    tags = dataset.get_all_tags()
    if seq in tags:
        index = tags.index(seq)
    elif seq is None or (seq.isdecimal() and 1 <= int(seq) <= len(tags)):
        index = int(seq or 1) - 1
    else:
        hint = f"Give a number from 1 to {len(tags)}, or a tag. {suggest(seq, tags[:10_000], most=3)}"
        raise DataError(f'dataset "{dataset.name}": has no sequence "{seq}". {hint}')
    dataset.init_seq_order(1, seq_order=[index])
    with make_provider(dataset, None, plan, job.settings.data, {"recurrent_net": True}, None) as provider:
        return next(iter(provider))


def _labels_by_axis(plan: NetworkPlan, dataset: Dataset, batch: BatchArrays) -> dict[Dim, list[str]]:
    """Return the label names of the batch's sequence, for each time axis that has labels."""
    labels = {}
    for key in plan.data_keys:
        x = plan.extern_data[key]
        if x.sparse and x.dynamic_dims and batch[key].ndim == 2:
            names = dataset.labels.get(key) or ()
            labels[x.dynamic_dims[0]] = [names[n] if 0 <= n < len(names) else str(n) for n in batch[key][0]]
    return labels


def _from_output(node: LayerNode, weights: AttentionWeights, x: Tensor, labels: Mapping[Dim, list[str]]) -> Attention:
    """Return a layer's output as weights [heads, queries, keys]. Without a second dynamic axis there is one query."""
    candidates = [weights.key_dim] if weights.key_dim else node.output.dynamic_dims
    key_dim = candidates[-1] if candidates and candidates[-1] in x.dims else x.dims[-1]
    query_dim = next((dim for dim in x.dynamic_dims if dim != key_dim), None)
    if query_dim is None:
        values = np.moveaxis(x.raw_tensor, x.axis(key_dim), -1)[..., None, :]
        query_labels = None
    else:
        values = np.moveaxis(x.raw_tensor, [x.axis(query_dim), x.axis(key_dim)], [-2, -1])
        query_labels = labels.get(query_dim)
    values = values.reshape(-1, *values.shape[-2:])
    if weights.in_log_space:
        values = np.exp(values)
    return Attention(node.parsed.path, values, query_labels, labels.get(key_dim))
