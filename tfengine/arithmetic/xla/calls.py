"""Call a function as XLA compiles it, with a compiled gradient that keeps nothing but the function's inputs."""

from collections.abc import Callable, Hashable, Mapping

from tfengine.backend import tf
from tfengine.tensor.tensor import Raw

Operands = Mapping[str, Raw]
"""Tensors by name. Those of the type float32 get gradients."""


def call_compiled(
    forward: Callable[..., Raw], backward: Callable[..., Operands], operands: Operands, *options: Hashable
) -> Raw:
    """Return `forward(operands, *options)`. Its gradients are `backward(d_output, operands, *options)`.

    Layers whose functions and options are equal share their compilations.
    """

    def call(*raws: Raw) -> tuple[Raw, Callable[[Raw], list[Raw | None]]]:
        given = dict(zip(operands, raws, strict=True))

        def gradients(d_output: Raw) -> list[Raw | None]:
            found = _compiled(backward, options)(tf.convert_to_tensor(d_output), given)
            return [tf.ensure_shape(found[name], raw.shape) if name in found else None for name, raw in given.items()]

        return _compiled(forward, options)(given), gradients

    return tf.custom_gradient(call)(*operands.values())


def gradients_of(function: Callable[[Operands], Raw], operands: Operands, d_output: Raw) -> dict[str, Raw]:
    """Compute `function(operands)` again, and return the gradients of the float32 operands."""
    floats = {name: raw for name, raw in operands.items() if raw.dtype == tf.float32}
    with tf.GradientTape() as tape:
        tape.watch(floats)
        output = function(operands)
    return {name: tf.convert_to_tensor(raw) for name, raw in tape.gradient(output, floats, d_output).items()}


def _compiled(function: Callable[..., object], options: tuple[Hashable, ...]) -> Callable[..., Raw]:
    # The outermost graph holds the cache, because a traced function keeps that graph alive.
    with tf.init_scope():
        cache = tf.compat.v1.get_collection_ref((function, options))
    if not cache:
        cache.append(tf.function(lambda *given: function(*given, *options), jit_compile=True, autograph=False))
    return cache[0]
