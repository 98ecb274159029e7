"""Train a small recurrent tagger in JAX from tfengine's batches. Its data is generated: nothing is downloaded.

python examples/jax_tagger.py

Buckets give the batches only a few shapes, so `jit` compiles only a few times.
"""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp

from tfengine.data import batches

TRAIN = {"class": "Task12AXDataset", "num_seqs": 600, "seq_ordering": "laplace:.100"}
DEV = {"class": "Task12AXDataset", "num_seqs": 100, "fixed_random_seed": 1000}
FEATURES, UNITS, CLASSES = 9, 32, 2
Arrays = dict[str, Any]


def epoch_of(dataset: Any, epoch: int) -> Iterator[Arrays]:
    for batch in batches(dataset, epoch=epoch, max_seqs=16, buckets=[50, 100]):
        yield {key: batch[key] for key in ("data", "classes", "data_seq_lens")}


def scores_and_mask(weights: Arrays, batch: Arrays) -> tuple[jax.Array, jax.Array]:
    def step(state: jax.Array, frame: jax.Array) -> tuple[jax.Array, jax.Array]:
        gate, proposal = jnp.split(jnp.concatenate([frame, state], 1) @ weights["cell"], 2, axis=1)
        state += jax.nn.sigmoid(gate) * (jnp.tanh(proposal) - state)
        return state, state @ weights["output"]

    rows, width = batch["classes"].shape
    _, scores = jax.lax.scan(step, jnp.zeros((rows, UNITS)), batch["data"].swapaxes(0, 1))
    # Rows that only fill the bucket have the length 0, so this masks them too.
    return scores.swapaxes(0, 1), jnp.arange(width) < batch["data_seq_lens"][:, None]


def loss(weights: Arrays, batch: Arrays) -> jax.Array:
    scores, real = scores_and_mask(weights, batch)
    return -jnp.take_along_axis(jax.nn.log_softmax(scores), batch["classes"][..., None], 2)[..., 0].mean(where=real)


@jax.jit
def update(weights: Arrays, squares: Arrays, batch: Arrays) -> tuple[Arrays, Arrays]:
    """One step of RMSProp."""
    gradients = jax.grad(loss)(weights, batch)
    squares = jax.tree.map(lambda old, gradient: 0.9 * old + 0.1 * gradient**2, squares, gradients)
    return jax.tree.map(
        lambda w, g, square: w - 0.01 * g / jnp.sqrt(square + 1e-8), weights, gradients, squares
    ), squares


@jax.jit
def count_right(weights: Arrays, batch: Arrays) -> jax.Array:
    scores, real = scores_and_mask(weights, batch)
    return jnp.array([(scores.argmax(2) == batch["classes"]).sum(where=real), real.sum()])


def main() -> None:
    shapes = {"cell": (FEATURES + UNITS, 2 * UNITS), "output": (UNITS, CLASSES)}
    weights = {name: 0.2 * jax.random.normal(jax.random.key(i), shapes[name]) for i, name in enumerate(shapes)}
    squares = jax.tree.map(jnp.zeros_like, weights)
    for epoch in range(1, 7):
        for batch in epoch_of(TRAIN, epoch):
            weights, squares = update(weights, squares, batch)
        right, frames = jnp.stack([count_right(weights, batch) for batch in epoch_of(DEV, 1)]).sum(0)
        print(f"epoch {epoch}: dev accuracy {right / frames:.4f}")


if __name__ == "__main__":
    main()
