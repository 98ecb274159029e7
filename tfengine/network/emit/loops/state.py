"""What a while loop passes from step to step, and how it stacks what it has recorded."""

from collections.abc import Sequence
from typing import NamedTuple

from tfengine.backend import tf
from tfengine.network.emit.values import State
from tfengine.tensor.tensor import Raw


class LoopState(NamedTuple):
    """What each sequence or hypothesis takes into the next step. Arrays are [beam, B, ...] in a search, or [B, ...]."""

    outputs: dict[str, Raw]
    """By path, the values of the prev nodes, and of the masked layers that hold their output."""
    states: dict[str, State]
    """By path, the states of the layers that step."""
    ended: Raw
    lengths: Raw
    """How many steps count towards the result so far."""


def stack_steps(record: Raw, num_steps: Raw, shape: Sequence[Raw]) -> Raw:
    """Return a TensorArray as [num_steps, *shape]. Its own `stack` fails if there is no step to tell the shape."""
    stacked = tf.raw_ops.TensorListStack(
        input_handle=record.flow, element_shape=tf.convert_to_tensor(shape, tf.int32), element_dtype=record.dtype
    )
    return tf.reshape(stacked, [num_steps, *shape])
