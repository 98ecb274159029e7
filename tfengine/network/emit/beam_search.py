"""Beam search."""

from collections.abc import Sequence

from tfengine.arithmetic.plain import shape_of
from tfengine.backend import tf
from tfengine.tensor.tensor import Raw


def follow(raw: Raw, parents: Raw) -> Raw:
    """Reorder [beam, B, ...] so that each hypothesis has the value of its parent."""
    size, batch_size, *rest = shape_of(raw)
    rows = tf.gather(tf.reshape(raw, [size * batch_size, *rest]), parents * batch_size + tf.range(batch_size))
    return tf.ensure_shape(rows, [None, None, *raw.shape[2:]])


def in_order(size: int, batch_size: Raw) -> Raw:
    """Parents that change nothing."""
    return tf.tile(tf.range(size)[:, None], [1, batch_size])


def stack_steps(steps: Raw, count: Raw, shape: Sequence[Raw]) -> Raw:
    """A TensorArray as [count, *shape]. Its own `stack` fails if there are no steps to tell it the shape."""
    stacked = tf.raw_ops.TensorListStack(
        input_handle=steps.flow, element_shape=tf.convert_to_tensor(shape, tf.int32), element_dtype=steps.dtype
    )
    return tf.reshape(stacked, [count, *shape])


def backtrack(parents: Raw) -> Raw:
    """From each step's parents [T, beam, B], the indices that pick each final hypothesis's value at each step."""
    steps, size, batch_size = tf.unstack(tf.shape(parents))

    def step_back(step: Raw, places: Raw, found: Raw) -> tuple[Raw, Raw, Raw]:
        return step - 1, tf.ensure_shape(follow(parents[step], places), [None, None]), found.write(step, places)

    start = (steps - 1, in_order(size, batch_size), tf.TensorArray(tf.int32, steps))
    places = stack_steps(tf.while_loop(lambda step, *_: step >= 0, step_back, start)[2], steps, [size, batch_size])
    times, sequences = (
        tf.broadcast_to(grid, tf.shape(places)) for grid in (tf.range(steps)[:, None, None], tf.range(batch_size))
    )
    return tf.stack([times, places, sequences], -1)
