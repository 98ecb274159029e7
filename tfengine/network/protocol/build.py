"""The state that the layers of one graph share. Layers reach it only through the methods of their `EmitContext`."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tfengine.arithmetic.plain import Arithmetic
from tfengine.arithmetic.weights import AdaptedWeight
from tfengine.backend import tf
from tfengine.network.protocol.lengths import LengthScope
from tfengine.tensor import Tensor
from tfengine.tensor.tensor import Raw


@dataclass(frozen=True)
class SequenceReport:
    """A problem of the sequences for which `marked` [B] is true. They are named in the log, or in a `fatal` error."""

    layer: str
    problem: str
    marked: Raw
    fatal: bool


@dataclass(frozen=True)
class Dump:
    """Values that the engine writes to an HDF file, for each sequence. `filename` may be a function of the pass."""

    layer: str
    filename: str | Callable[..., str]
    values: Mapping[str, Tensor]
    labels: Sequence[str] | None
    per_pass: bool
    extends: bool
    whole_batches: bool = False
    """Each batch is written as one sequence, with its padding."""


@dataclass(frozen=True)
class GradientLoss:
    """A term of the objective that `compute` derives from the gradient of the other terms with respect to `value`."""

    layer: str
    value: Raw
    compute: Callable[[Raw], Raw]


@dataclass(frozen=True, kw_only=True)
class Build:
    """What all layers share while a network is added to a graph. Copies made for a loop share its lists and dicts."""

    training: bool
    seed: int
    step: Raw
    scope: LengthScope
    variables: Mapping[str, Raw]
    run_user_code: Callable[..., Raw]
    """Implements `EmitContext.run_user_code`."""
    arithmetic: Arithmetic = field(default_factory=Arithmetic)
    sum_over_ranks: Callable[[Raw], Raw] | None = None
    """Sums a tensor of fixed shape over all ranks, with a gradient. Set if ranks share batch statistics."""
    loop_steps: tuple[Raw, ...] = ()
    """The step index of each enclosing while loop, from the outermost."""
    row: Raw | None = None
    """Where users' code runs once for each sequence, that sequence's index in the batch."""
    adapted: Mapping[str, AdaptedWeight] = field(default_factory=dict)
    """By name, the variables that LoRA adapts. `variables` has their merged values."""
    noisy_params: dict[tuple[str, str], Raw] = field(default_factory=dict)
    """By a layer's path and a parameter's name, what the layer gets in place of the variable."""
    assignments: dict[str, Raw] = field(default_factory=dict)
    written: dict[str, Raw] = field(default_factory=dict)
    """The values that variables have been given so far in this step, whether or not they outlast it."""
    reports: list[SequenceReport] = field(default_factory=list)
    dumps: list[Dump] = field(default_factory=list)
    effects: list[Raw] = field(default_factory=list)
    """The ops that each step has to run, although nothing reads them."""
    objective_terms: list[Raw] = field(default_factory=list)
    gradient_losses: list[GradientLoss] = field(default_factory=list)
    batch_states: list[tuple[Raw, Raw]] = field(default_factory=list)
    """Placeholders, each with the value that the engine feeds it in the next batch of the pass."""
    attention: dict[str, Callable[[], Raw]] = field(default_factory=dict)
    """By layer, a function for the weights of an attention on whole sequences: [B, heads, queries, keys]."""
    masks: dict[Any, Raw] = field(default_factory=dict)
    """The cache of `needed_rows`."""

    @property
    def depth(self) -> int:
        """The number of enclosing while loops."""
        return len(self.loop_steps)

    def uniform(self, shape: Raw, name: str, *, by_loop_step: bool = True) -> Raw:
        """Return noise in [0, 1) that depends only on the seed, the steps and `name`."""
        loop_steps = self.loop_steps if by_loop_step else ()
        return tf.random.stateless_uniform(shape, self.seed_for(name, loop_steps), alg="philox")

    def seed_for(self, name: str, loop_steps: Sequence[Raw]) -> Raw:
        """Return the int64 seed [2] of a stateless random op."""
        key = tf.constant(zlib.crc32(f"{self.seed}/{name}".encode()), tf.int64)
        indices = list(loop_steps)
        if self.row is not None:
            indices.append(self.row)
        for index in indices:
            key = key * 65537 + tf.cast(index, tf.int64)
        return tf.stack([key, self.step])
