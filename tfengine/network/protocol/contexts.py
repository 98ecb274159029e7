"""What the builder hands to a layer or a loss."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from tfengine.arithmetic.plain import Arithmetic
from tfengine.backend import tf
from tfengine.errors import OptionError, UserError
from tfengine.network.protocol.beams import Beam
from tfengine.network.protocol.dialect import Dialect
from tfengine.network.protocol.lengths import LengthScope
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.dim import DimKind
from tfengine.tensor.tensor import Raw

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True)
class LayerContext:
    path: str
    behavior_version: int
    batch_invariant: bool
    refs: Mapping[str, Tensor] = field(default_factory=dict)
    """The layers that `references` named."""
    dialect: Dialect = field(default_factory=Dialect)

    @property
    def name(self) -> str:
        """As in the layer's own dict."""
        return self.path.rpartition("/")[2].rpartition(":")[2]


@dataclass(frozen=True, kw_only=True)
class InferContext(LayerContext):
    requested_dim: Dim | None = None
    """The feature axis that `out_dim`, `n_out` or the target asks for."""
    has_out_shape: bool = False
    in_loop: bool = False
    searching: bool = False

    @property
    def out_dim(self) -> Dim:
        if self.requested_dim is None or self.requested_dim.size is None:
            raise OptionError("n_out", 'missing. Set "n_out", "out_dim", or a "target" of known size.')
        return self.requested_dim

    @property
    def out_size(self) -> int:
        return self.out_dim.size or 0

    def steps_through(self, x: Tensor) -> bool:
        """Whether `x` is one step of a loop, so that a layer that works along time has to keep a state."""
        return self.in_loop and x.time_dim is None

    def new_dim(self, role: str, size: int | None, kind: DimKind = DimKind.Spatial) -> Dim:
        return Dim.generate(self.path, role, size, kind)


@dataclass(frozen=True)
class SequenceReport:
    """Marks sequences of the batch. The engine names them in the log or, if `fatal`, in an error."""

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


@dataclass(frozen=True, kw_only=True)
class Build:
    """What the layers of one pass over the network share."""

    training: bool
    seed: int
    step: Raw
    scope: LengthScope
    variables: Mapping[str, Raw]
    arithmetic: Arithmetic = field(default_factory=Arithmetic)
    sum_over_ranks: Callable[[Raw], Raw] | None = None
    """Sums a tensor of fixed shape over all ranks, with a gradient. Set if ranks share batch statistics."""
    loop_steps: tuple[Raw, ...] = ()
    """Inside the bodies of loops, the step of each."""
    row: Raw | None = None
    """Where users' code runs once for each sequence, that sequence's place in the batch."""
    assignments: dict[str, Raw] = field(default_factory=dict)
    reports: list[SequenceReport] = field(default_factory=list)
    dumps: list[Dump] = field(default_factory=list)
    kept: list[tuple[Raw, Raw]] = field(default_factory=list)
    """Placeholders, each with the value that the engine feeds it in the next batch of the pass."""
    attention: dict[str, Raw] = field(default_factory=dict)
    """By layer, the weights of a self-attention on whole sequences: [B, heads, queries, keys]."""
    masks: dict[Any, Raw] = field(default_factory=dict)
    """What `needed_rows` has made so far."""

    @property
    def depth(self) -> int:
        return len(self.loop_steps)

    def uniform(self, shape: Raw, name: str, *, by_loop_step: bool = True) -> Raw:
        """Noise in [0, 1) that depends on nothing but the seed, the steps and the name."""
        return tf.random.stateless_uniform(shape, self.seed_for(name, self.loop_steps * by_loop_step), alg="philox")

    def seed_for(self, name: str, loop_steps: Sequence[Raw]) -> Raw:
        key = tf.constant(zlib.crc32(f"{self.seed}/{name}".encode()), tf.int64)
        for loop_step in loop_steps if self.row is None else (*loop_steps, self.row):
            key = key * 65537 + tf.cast(loop_step, tf.int64)
        return tf.stack([key, self.step])


@dataclass(frozen=True, kw_only=True)
class EmitContext(LayerContext):
    build: Build
    params: Mapping[str, Raw]
    variable_names: Mapping[str, str]
    state: dict[str, Raw] = field(default_factory=dict)
    """A layer that steps finds the state of the step before here, and replaces its entries."""
    shared_state: dict[str, Raw] = field(default_factory=dict)
    """Like `state`, but one for all hypotheses of a search, which leaves it as it is."""
    keeps_state: bool = False
    """Another layer reads the state. On a whole sequence, put the last one into `state`."""
    source_states: Sequence[Mapping[str, Raw]] = ()
    beam: Beam | None = None
    skips_padding: bool = False
    is_frozen: bool = False
    """The layer is not trained, or the layer that owns its parameters is not."""
    running: Tensor | None = None
    """In a step of a loop, which sequences or hypotheses have not ended."""

    @property
    def arithmetic(self) -> Arithmetic:
        return self.build.arithmetic

    @property
    def training(self) -> bool:
        return self.build.training

    @property
    def learns_statistics(self) -> bool:
        """Whether this batch may move running statistics. Without `batch_invariant`, a frozen layer's move too."""
        return self.training and not (self.is_frozen and self.batch_invariant)

    def bind(self, spec: Tensor, raw: Raw) -> Tensor:
        """`spec` with a value, and with the lengths of its dynamic axes."""
        return self.build.scope.bind(spec, raw)

    def size(self, dim: Dim) -> Raw:
        """The padded size of an axis in this batch."""
        return self.build.scope.size(dim)

    def uniform(self, shape: Raw, role: str) -> Raw:
        """Repeatable noise in [0, 1). Give each use within a layer its own role."""
        return self.build.uniform(shape, f"{self.path}/{role}")

    def once(self, compute: Callable[[], T]) -> T:
        """Inside a loop, have something that depends on the parameters alone computed before it."""
        with self.build.step.graph.as_default():
            return compute()

    def assign(self, param: str, value: Raw) -> None:
        """Set a parameter that is not trained, such as a running mean, at the end of the step.

        With `batch_invariant`, that happens only in training, and not in a frozen layer.
        """
        if self.batch_invariant and not self.learns_statistics:
            return
        if self.build.depth:
            raise UserError("running statistics are not supported inside a loop. Use layer_norm there.")
        self.build.assignments[self.variable_names[param]] = value

    def sum_statistics(self, own: Raw) -> Raw:
        """Sum statistics of the batch, of a fixed shape, over the ranks that share theirs. Otherwise return `own`."""
        if not self.build.sum_over_ranks:
            return own
        if self.build.depth:
            raise UserError('"sync_batch_norm" is not supported inside a loop. Use layer_norm there.')
        return self.build.sum_over_ranks(own)

    @property
    def shares_statistics(self) -> bool:
        """Whether `sum_statistics` reaches other ranks."""
        return self.build.sum_over_ranks is not None

    def from_batch_before(self, first: Raw, fill: float = 0) -> tuple[Raw, Callable[[Raw], None]]:
        """A state that goes from batch to batch, row by row, and the function that hands it on.

        Rows that the batch before did not have hold `fill`.
        """
        before = tf.compat.v1.placeholder_with_default(first, [None, *(size or None for size in first.shape[1:])])
        rows = before[: self.size(batch_dim)]
        missing = [[0, self.size(batch_dim) - tf.shape(rows)[0]], *[[0, 0]] * (len(first.shape) - 1)]
        rows = tf.pad(rows, missing, constant_values=fill)
        return tf.ensure_shape(rows, before.shape), lambda now: self.build.kept.append((before, now))

    def report(self, marked: Raw, problem: str, *, fatal: bool) -> None:
        """Have the sequences named for which `marked`, of shape [B], is true."""
        if self.build.depth:
            raise UserError("needs a check for each sequence, which is not supported inside a loop.")
        self.build.reports.append(SequenceReport(self.path, problem, marked, fatal))
