"""The activation functions that a back end may have kernels for, in plain ops."""

from collections.abc import Callable

from tfengine.backend import tf
from tfengine.tensor.tensor import Raw

ACTIVATIONS: dict[str, Callable[..., Raw]] = {
    "relu": lambda x, **options: tf.nn.relu(x, **options),
    "gelu": lambda x, **options: tf.nn.gelu(x, **options),
    "gelu_tanh": lambda x: tf.nn.gelu(x, approximate=True),
    **dict.fromkeys(["swish", "silu"], lambda x, **options: tf.nn.silu(x, **options)),
}
