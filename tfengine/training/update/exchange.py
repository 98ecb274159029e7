"""Ops that sum gradients and average parameters over the ranks, fused into a few large all-reduces."""

import math
from collections.abc import Iterable, Mapping

from tfengine.arithmetic.updates import to_dense
from tfengine.backend import tf
from tfengine.distributed.collectives import Collectives
from tfengine.runtime.model import Model
from tfengine.runtime.weights.variables import Variables
from tfengine.tensor.tensor import Raw
from tfengine.training.update.gradients import Gradients

_BUCKET_FLOATS = 1 << 24


class _Buckets:
    """Concatenates tensors of fixed shapes into as few flat `vectors` as the size limit allows."""

    def __init__(self, tensors: Mapping[str, Raw]) -> None:
        self._shapes = {name: tensor.shape.as_list() for name, tensor in tensors.items()}
        self._groups: list[dict[str, int]] = []
        for name, shape in self._shapes.items():
            if not self._groups or sum(self._groups[-1].values()) + math.prod(shape) > _BUCKET_FLOATS:
                self._groups.append({})
            self._groups[-1][name] = math.prod(shape)
        self.vectors = [tf.concat([tf.reshape(tensors[name], [-1]) for name in group], 0) for group in self._groups]

    def split(self, vectors: Iterable[Raw]) -> dict[str, Raw]:
        """Cut vectors that are laid out like `vectors` back into tensors, by name."""
        return {
            name: tf.reshape(part, self._shapes[name])
            for group, vector in zip(self._groups, vectors, strict=True)
            for name, part in zip(group, tf.split(vector, list(group.values())), strict=True)
        }


class VoteSum:
    """Sums the int32 vector `own`, [size], over the ranks into `totals`, in the same call as a larger all-reduce."""

    def __init__(self, collectives: Collectives, size: int) -> None:
        with tf.device("/cpu:0"):
            self.own = tf.compat.v1.placeholder(tf.int32, [size])
            self.totals = collectives.sum(self.own, on_cpu=True)


class GradientSum:
    """Sums the gradients and the loss over the ranks, in two session calls.

    A rank first runs `store`, or `clear` if it has no batch. Then all ranks run the ops that read `gradients`. With two
    calls, the watchdog can tell a rank that computes from one that waits for the others.
    """

    def __init__(
        self, model: Model, collectives: Collectives, gradients: Gradients, loss: Raw, *, divisor: int
    ) -> None:
        shapes, parts = model.variables.shapes, {":loss": tf.reshape(loss, [])}
        for name, gradient in gradients.items():
            parts[name] = tf.ensure_shape(to_dense(gradient), shapes[name])
            if isinstance(gradient, tf.IndexedSlices):
                # Optimizers need the rows that were read, and clipping needs the norm before repeated rows are added.
                reads = tf.math.unsorted_segment_sum(
                    tf.ones_like(gradient.indices, tf.float32), gradient.indices, shapes[name][0]
                )
                parts[f"{name}:reads"], parts[f"{name}:squares"] = reads, tf.reduce_sum(tf.square(gradient.values))
        buckets, buffers = _Buckets(parts), Variables("gradient")
        for index, vector in enumerate(buckets.vectors):
            buffers.add(str(index), vector.shape)
        self.store = tf.group([buffers.assign(str(index), vector) for index, vector in enumerate(buckets.vectors)])
        self.clear = tf.group([buffers.assign(name, tf.zeros(shape)) for name, shape in buffers.shapes.items()])
        totals = [collectives.sum(vector) for vector in buffers.values.values()]
        sums = buckets.split(total / divisor if divisor > 1 else total for total in totals)
        self.loss = sums[":loss"]
        self.gradients: Gradients = {name: sums[name] for name in gradients}
        self.squared_norms = {name: sums[f"{name}:squares"] / divisor for name in gradients if f"{name}:reads" in sums}
        for name in self.squared_norms:
            rows = tf.cast(tf.where(sums[f"{name}:reads"] > 0)[:, 0], tf.int32)
            self.gradients[name] = tf.IndexedSlices(tf.gather(sums[name], rows), rows, tf.constant(shapes[name]))


def average_variables(
    model: Model, collectives: Collectives, names: Iterable[str], variables: Variables | None = None
) -> Raw:
    """Return an op that replaces the named variables, by default the model's, by their mean over the ranks."""
    variables, context = variables or model.variables, model.context
    buckets = _Buckets({name: variables.values[name] for name in names})
    means = buckets.split(collectives.sum(vector) / context.num_ranks for vector in buckets.vectors)
    return tf.group([variables.assign(name, mean) for name, mean in means.items()])
