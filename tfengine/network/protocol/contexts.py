"""What the builder hands to a layer or a loss: an `InferContext` for `infer`, and an `EmitContext` for `emit`."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, TypeVar

from tfengine.arithmetic.plain import Arithmetic
from tfengine.arithmetic.weights import Weight
from tfengine.backend import tf
from tfengine.errors import OptionError, UserError
from tfengine.network.protocol.build import Build, Dump, GradientLoss, SequenceReport
from tfengine.network.protocol.dialect import Dialect
from tfengine.network.protocol.lengths import LengthScope
from tfengine.tensor import Dim, Tensor, batch_dim, single_step_dim
from tfengine.tensor.axes import Axes, resolve_axis
from tfengine.tensor.batch_layout import PLAIN_BATCH, BatchLayout
from tfengine.tensor.dim import DimKind
from tfengine.tensor.tensor import Raw

T = TypeVar("T")
DEFAULT_TARGET = "data:#target"
"""In a layer's `references`, the key of the data that the config's "target" names."""
STEP_INDEX_LAYER = ":i#index"
"""The name of the helper layer that a loop gets when one of its layers reads ":i"."""


@dataclass
class Beam:
    """The hypotheses of a search. In its loop they are the axis `dim`; after it, they are part of the batch axis."""

    dim: Dim
    size: int
    scores: Raw
    """[beam, B]"""
    scope: LengthScope
    """The lengths for a batch axis that holds all hypotheses: all first ones, then all second ones, and so on."""
    ended: Raw = None
    """In the loop, [beam, B]: the hypotheses that ended before this step."""
    finished: Raw = None
    """With `batch_invariant`, [B]: the sequences whose search would have stopped before this step, if run alone."""
    parents: Raw = None
    """After a choice, [beam, B]: the hypothesis that each new one extends."""
    width: int | None = None
    """After a choice, how many of the slots it has filled at most."""
    length_normalized: bool = False
    """Length normalisation is on: the scores are divided by the step count after the loop."""
    prefix_length: int = 0
    """How many of the first steps are forced. Length normalisation does not count them."""
    may_end: Raw = None
    """After a choice, a scalar that is false if the label was forced. The loop then ignores its layer "end"."""

    def lengths(self, dim: Dim) -> Raw:
        """Return each hypothesis's length along `dim`, [beam * B]."""
        return self.scope.lengths(dim)


class ReferencedVariable(NamedTuple):
    """The variable that a layer in `refs` stands for."""

    name: str
    trainable: bool


@dataclass(frozen=True, kw_only=True)
class LayerContext:
    """What a layer is told in both `infer` and `emit`."""

    path: str
    behavior_version: int
    batch_invariant: bool
    refs: Mapping[str, Tensor] = field(default_factory=dict)
    """The outputs of the layers that `references` named."""
    dialect: Dialect = field(default_factory=Dialect)

    @property
    def name(self) -> str:
        """The layer's name in its own dict: the last part of its path."""
        return self.path.rpartition("/")[2].rpartition(":")[2]

    def is_step_index(self, x: Tensor) -> bool:
        """Return whether the source `x` is ":i", the step index of a loop."""
        return x.name.endswith(STEP_INDEX_LAYER)


@dataclass(frozen=True, kw_only=True)
class InferContext(LayerContext):
    """What a layer is told when it states its shapes."""

    requested_dim: Dim | None = None
    """The feature axis that `out_dim`, `n_out` or the target asks for."""
    batch: BatchLayout = PLAIN_BATCH
    """What the rows of the inputs' batch axis stand for."""
    has_out_shape: bool = False
    in_loop: bool = False
    searching: bool = False
    beam_size: int | None = None
    """If the layer is in a search, or works on the hypotheses of one, how many there are for each sequence."""
    is_masked: bool = False
    """The layer is in a masked computation in a loop, so the builder undoes some of its steps."""
    loop_time: Dim | None = None
    """In a loop, the time axis that its steps have outside."""
    hoisted_steps: Dim | None = None
    """If a layer that steps is planned again outside its loop, the axis of its input that holds the steps."""

    @property
    def out_dim(self) -> Dim:
        """The requested feature axis. Raises an `OptionError` if the layer's dict asks for none."""
        if self.requested_dim is None or self.requested_dim.size is None:
            raise OptionError("n_out", 'missing. Set "n_out", "out_dim", or a "target" of known size.')
        return self.requested_dim

    @property
    def out_size(self) -> int:
        """The size of `out_dim`."""
        return self.out_dim.size or 0

    def steps_through(self, x: Tensor) -> bool:
        """Return whether `x` is one step of a loop, so that a layer that works along time has to keep a state."""
        return self.in_loop and x.time_dim is None

    def recurrent_axis(self, x: Tensor, axis: Axes) -> Dim | None:
        """Resolve the `axis` of a layer that works along time. None means that `x` is one step, and it keeps a state.

        That holds for `single_step_dim`, for the time axis of the loop, and for "T" if `x` has no time axis in a loop.
        """
        if self.hoisted_steps:
            return self.hoisted_steps
        if axis == single_step_dim or (axis == self.loop_time and axis not in x.dims):
            return None
        if axis in ("T", "t") and self.steps_through(x):
            return None
        return resolve_axis(x, axis)

    def new_dim(self, role: str, size: int | None, kind: DimKind = DimKind.Spatial) -> Dim:
        """Return an axis of this layer's own. The same `role` gives the same axis. A size of None makes it dynamic."""
        return Dim.generate(self.path, role, size, kind)


@dataclass(frozen=True, kw_only=True)
class EmitContext(LayerContext):
    """What a layer or a loss is given when it adds its ops to the graph."""

    build: Build
    """The builder's own state. Layers use the methods below instead."""
    params: Mapping[str, Raw]
    variable_names: Mapping[str, str]
    branches: Mapping[str, bool] = field(default_factory=dict)
    """The builder's record of the conditions in `refs` under which the layer may update variables."""
    referenced_variables: Mapping[str, ReferencedVariable] = field(default_factory=dict)
    state: dict[str, Raw] = field(default_factory=dict)
    """A layer that steps finds the state of the previous step here, and replaces its entries."""
    shared_state: dict[str, Raw] = field(default_factory=dict)
    """Like `state`, but shared by all hypotheses of a search, and not reordered after a choice."""
    keeps_state: bool = False
    """Another layer reads the state. On a whole sequence, put the final state into `state`."""
    source_states: Sequence[Mapping[str, Raw]] = ()
    reference_states: Mapping[str, Mapping[str, Raw]] = field(default_factory=dict)
    """For a layer that `HasInitialState`, the last states of the layers in `refs`."""
    loop_end_callbacks: list[Callable[[dict[str, Raw]], None]] | None = None
    """The builder's list behind `after_loop`."""
    beam: Beam | None = None
    skips_padding: bool = False
    """Nothing depends on the padding of the output, so it need not be computed."""
    is_frozen: bool = False
    """The layer is not trained, or the layer that owns its parameters is not."""
    running: Tensor | None = None
    """In a step of a loop, which sequences or hypotheses have not ended."""
    reads_zeros_at_first: bool = False
    """In the first step of its loop, the layer's input is known to be all zeros."""

    @property
    def arithmetic(self) -> Arithmetic:
        """The back end for matmuls, attention, norms and LSTMs."""
        return self.build.arithmetic

    def weight(self, param: str, *, transposed: bool = False) -> Weight:
        """Return a parameter as the weight of a matmul or convolution. `transposed` says that it is [out, in]."""
        adapted = self.build.adapted.get(self.variable_names.get(param, ""))
        if adapted and adapted.values is self.params[param]:  # not after noise or a function has changed it
            return replace(adapted, transposed=transposed)
        return Weight(self.params[param], transposed, is_frozen=self.is_frozen)

    @property
    def training(self) -> bool:
        return self.build.training

    @property
    def train_step(self) -> Raw:
        """The number of training steps so far, an int64 scalar."""
        return self.build.step

    # Axes and lengths

    def bind(self, spec: Tensor, raw: Raw) -> Tensor:
        """Return `spec` with the value `raw`, and with the lengths of its dynamic axes."""
        return self.build.scope.bind(spec, raw)

    def size(self, dim: Dim) -> Raw:
        """Return the padded size of an axis in this batch."""
        return self.build.scope.size(dim)

    def lengths(self, dim: Dim) -> Raw:
        """Return each sequence's length along an axis, [B]."""
        return self.build.scope.lengths(dim)

    def has_lengths(self, dim: Dim) -> bool:
        """Return whether the data or an earlier layer has defined the lengths of an axis."""
        return self.build.scope.knows(dim)

    def define_lengths(self, dim: Dim, lengths: Raw, size: Raw | None = None) -> None:
        """Give a new dynamic axis its `lengths` [B] and its padded `size`, which by default is the longest length."""
        if size is None:
            self.build.scope.define_by_lengths(dim, lengths)
        else:
            self.build.scope.define(dim, lengths, size)

    def on_batch(self, batch: BatchLayout | None) -> "EmitContext":
        """Return the context whose sizes and lengths are those of another layout of the batch axis, if one is given."""
        if batch is None or batch == self.build.scope.batch:
            return self
        return replace(self, build=replace(self.build, scope=self.build.scope.on_batch(batch)), running=None)

    # Loops

    @property
    def loop_step(self) -> Raw | None:
        """The step index of the innermost while loop. None outside loops, and in a layer that was hoisted."""
        return self.build.loop_steps[-1] if self.build.loop_steps else None

    def at_step(self, step: Raw) -> "EmitContext":
        """Return the context for one step of a while loop that the layer runs itself. Noise then differs by step."""
        return replace(self, build=replace(self.build, loop_steps=(*self.build.loop_steps, step)))

    def once(self, compute: Callable[[], T]) -> T:
        """Call `compute` outside all while loops. It may depend on nothing but the parameters.

        If a parameter is itself computed in the loop, so is the result.
        """
        if any(param.graph is not self.build.step.graph for param in self.params.values()):
            return compute()
        with self.build.step.graph.as_default():
            return compute()

    # Noise and users' code

    def uniform(self, shape: Raw, role: str, *, by_loop_step: bool = True) -> Raw:
        """Return repeatable noise in [0, 1). Give each use within a layer its own `role`.

        Without `by_loop_step`, the noise is the same in all steps of a loop.
        """
        return self.build.uniform(shape, f"{self.path}/{role}", by_loop_step=by_loop_step)

    def step_seed(self, name: str | None = None) -> Raw:
        """Return an int64 seed [2] for this rank, training step and loop step, and for this layer or else `name`."""
        return self.build.seed_for(name or self.path, self.build.loop_steps)

    def fixed_seed(self) -> int:
        """Return a seed for this layer and the run's seed. It is the same in all steps and on all ranks."""
        run_seed = self.build.seed % 2**32  # the higher bits hold the rank
        return zlib.crc32(f"{run_seed}/{self.path}".encode())

    def run_user_code(
        self, compute: Callable[[list[Tensor], "EmitContext"], Raw], inputs: Sequence[Tensor], output: Tensor
    ) -> Raw:
        """Return `compute(inputs, ctx)`, which `output` describes, for code that may read padding or use random ops.

        Its noise becomes repeatable. With `batch_invariant`, each sequence gets the result that it would get alone.
        """
        return self.build.run_user_code(compute, inputs, output, self)

    # State that outlasts a batch

    @property
    def learns_statistics(self) -> bool:
        """Whether this batch may update running statistics. Without `batch_invariant`, it does in a frozen layer."""
        return self.training and not (self.is_frozen and self.batch_invariant)

    def assign(self, param: str, value: Raw) -> None:
        """Set a parameter that is not trained, such as a running mean, at the end of the step.

        With `batch_invariant`, that happens only in training, and not in a frozen layer.
        """
        if self.params[param].dtype != tf.float32:
            raise UserError(f'the parameter "{param}" cannot be assigned. Give its Param the dtype "float32".')
        if param not in self.variable_names:
            raise OptionError("reuse_params", f'"{param}" gets updated, so it has to come from a "variable" layer.')
        self._store(self.variable_names[param], self._if_branch_is_taken(value, self.params[param]))

    def read_variable(self, reference: str) -> Raw:
        """Return the variable that the layer `refs[reference]` stands for, after this step's writes so far."""
        if reference not in self.referenced_variables:
            raise OptionError(reference, 'has to name a "variable" layer.')
        name = self.referenced_variables[reference].name
        return self.build.written.get(name, self.build.variables[name])

    def write_variable(self, reference: str, value: Raw) -> None:
        """Set that variable for the later reads of this step and, like `assign`, for the next step."""
        name, trainable = self.referenced_variables[reference]
        if trainable or value.dtype != tf.float32:
            raise OptionError(reference, f'only a float32 variable with "trainable": False can be set, not "{name}".')
        if self.build.depth:
            raise UserError("a variable cannot be set inside a loop.")
        value = self.build.written[name] = self._if_branch_is_taken(value, self.read_variable(reference))
        self._store(name, value)

    def _if_branch_is_taken(self, new: Raw, old: Raw) -> Raw:
        for reference, taken_if in self.branches.items():
            new = tf.where(tf.reduce_any(tf.equal(self.refs[reference].raw_tensor, taken_if)), new, old)
        return new

    def _store(self, variable: str, value: Raw) -> None:
        if self.batch_invariant and not self.learns_statistics:
            return
        if self.build.depth:
            raise UserError("running statistics are not supported inside a loop. Use layer_norm there.")
        self.build.assignments[variable] = value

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
        """Return the state [B, ...] that the previous batch left, and a function that stores this batch's state.

        The first batch of a pass gets `first`. Rows that the previous batch did not have hold `fill`.
        """
        previous = tf.compat.v1.placeholder_with_default(first, [None, *(size or None for size in first.shape[1:])])
        rows = previous[: self.size(batch_dim)]
        missing = [[0, self.size(batch_dim) - tf.shape(rows)[0]], *([0, 0] for _ in first.shape[1:])]
        rows = tf.pad(rows, missing, constant_values=fill)
        return tf.ensure_shape(rows, previous.shape), lambda state: self.build.batch_states.append((previous, state))

    def after_loop(self, option: str, callback: Callable[[dict[str, Raw]], None]) -> None:
        """In `first_state`, have `callback` called with the state after the last step. Errors name `option`."""
        if self.loop_end_callbacks is None:
            raise OptionError(option, "cannot pass a state to the next batch from a search or from an inner loop.")
        self.loop_end_callbacks.append(callback)

    # Results besides the output

    @property
    def can_report(self) -> bool:
        """Whether `report` works here, which it does not inside a while loop."""
        return not self.build.depth

    def report(self, marked: Raw, problem: str, *, fatal: bool) -> None:
        """Have the engine name the sequences for which `marked` [B] is true: in the log, or in a `fatal` error."""
        if self.build.depth:
            raise UserError("needs a check for each sequence, which is not supported inside a loop.")
        self.build.reports.append(SequenceReport(self.path, problem, self.build.scope.any_by_sequence(marked), fatal))

    def run_in_each_step(self, raw: Raw) -> None:
        """Have the engine compute `raw` for each batch, for its side effects. Inside a loop, this does nothing."""
        if not self.build.depth:
            self.build.effects.append(raw.op)

    def add_to_objective(self, term: Raw) -> None:
        """Add a scalar to what training minimises. It is not reported as a score."""
        self.build.objective_terms.append(term)

    def add_gradient_loss(self, value: Raw, compute: Callable[[Raw], Raw]) -> None:
        """Add `compute(gradient)` to what training minimises, for the objective's gradient with respect to `value`."""
        self.build.gradient_losses.append(GradientLoss(self.path, value, compute))

    def report_attention(self, weights: Callable[[], Raw]) -> None:
        """Offer a function that gives attention weights [B, heads, queries, keys], which only a plot calls.

        A while loop or a merged batch has none.
        """
        if not self.build.depth and self.build.scope.batch == PLAIN_BATCH:
            self.build.attention[self.path] = weights

    def dump(
        self,
        filename: str | Callable[..., str],
        values: Mapping[str, Tensor],
        *,
        labels: Sequence[str] | None,
        per_pass: bool,
        extends: bool,
        whole_batches: bool = False,
    ) -> None:
        """Have the engine write `values` to an HDF file: one for the task, or one `per_pass` over a dataset."""
        if self.build.scope.batch != PLAIN_BATCH:
            raise UserError(f"writes each sequence, but the batch axis is {self.build.scope.batch}. Split it first.")
        self.build.dumps.append(Dump(self.path, filename, values, labels, per_pass, extends, whole_batches))
