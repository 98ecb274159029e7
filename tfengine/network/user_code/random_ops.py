"""Make the random ops in users' code a function of the seed, the step and the layer, like the engine's own.

TensorFlow's plain random ops keep a state that no checkpoint can hold. Each is replaced by its stateless version.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tfengine.backend import tf
from tfengine.backend.private import enclosing_loop_counters, intercept_new_ops
from tfengine.network.protocol.contexts import EmitContext
from tfengine.tensor.tensor import Raw

_SAME_ARGUMENTS = {
    "RandomUniform": "StatelessRandomUniform",
    "RandomStandardNormal": "StatelessRandomNormal",
    "TruncatedNormal": "StatelessTruncatedNormal",
}
_CONVERTERS: dict[str, Callable[..., Raw]] = {
    "RandomUniformInt": lambda seed, _, shape, low, high: tf.raw_ops.StatelessRandomUniformInt(
        shape=shape, seed=seed, minval=low, maxval=high
    ),
    "Multinomial": lambda seed, dtype, logits, count: tf.raw_ops.StatelessMultinomial(
        logits=logits, num_samples=count, seed=seed, output_dtype=dtype
    ),
    "RandomShuffle": lambda seed, _, x: tf.gather(x, tf.argsort(tf.random.stateless_uniform(tf.shape(x)[:1], seed))),
}


@contextlib.contextmanager
def stateless_noise(ctx: EmitContext) -> Iterator[None]:
    """Replace each random op that is made in this block with a stateless one."""
    own_graph, numbers = tf.compat.v1.get_default_graph(), dict[tuple[Any, int], int]()

    def replace(kind: str, inputs: Sequence[Raw], attrs: Any, outputs: Sequence[Raw], **_: Any) -> list[Raw] | None:
        if kind not in _CONVERTERS and kind not in _SAME_ARGUMENTS:
            return None
        (sampled,) = outputs
        if (steps := enclosing_loop_counters(sampled.graph, own_graph)) is None:
            return None
        # Ops that were given the same seed share a number, and so still sample the same values.
        key = sampled.op.get_attr("seed2") or -len(numbers) - 1
        number = numbers.setdefault((sampled.graph, key), len(numbers))
        seed = ctx.build.seed_for(f"{ctx.path}/op{number}", [*ctx.build.loop_steps, *steps])
        if kind in _CONVERTERS:
            stateless = _CONVERTERS[kind](seed, sampled.dtype, *inputs)
        else:
            stateless = getattr(tf.raw_ops, _SAME_ARGUMENTS[kind])(shape=inputs[0], seed=seed, dtype=sampled.dtype)
        stateless.set_shape(sampled.shape)
        return [stateless]

    with intercept_new_ops(replace):
        yield
