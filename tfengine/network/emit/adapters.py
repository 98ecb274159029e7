"""Combine each weight that LoRA adapts with the variables of its adapter."""

from collections.abc import Mapping

from tfengine.arithmetic.weights import AdaptedWeight
from tfengine.backend import tf
from tfengine.config.keys.fine_tuning import AdapterNames
from tfengine.network.plan.planning import NetworkPlan
from tfengine.tensor.tensor import Raw


def emit_adapted_weights(plan: NetworkPlan, variables: Mapping[str, Raw]) -> dict[str, AdaptedWeight]:
    """Return the adapted weights, by name. A merged matrix is computed only if anything but `project` reads it."""
    adapted = {}
    for name in plan.adapted_weights:
        names, base = AdapterNames.of(name), variables[name]
        left, right = variables[names.left], variables[names.right] * variables[names.scale]
        adapted[name] = AdaptedWeight(base + tf.matmul(left, right), base=base, left=left, right=right)
    return adapted
