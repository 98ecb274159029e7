"""The activation functions that a back end may have kernels for, in plain ops."""

from collections.abc import Callable

from tfengine.backend import tf
from tfengine.tensor.tensor import Raw

ACTIVATIONS: dict[str, Callable[[Raw], Raw]] = {
    "relu": lambda x: tf.nn.relu(x),
    "gelu": lambda x: tf.nn.gelu(x),
    "gelu_tanh": lambda x: tf.nn.gelu(x, approximate=True),
    "swish": lambda x: tf.nn.silu(x),
    "silu": lambda x: tf.nn.silu(x),
}
