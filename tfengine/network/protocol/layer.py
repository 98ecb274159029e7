"""The base classes of all layers, and the `Plan` in which a layer states its shapes."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal, TypeAlias, TypeVar, cast

from tfengine.errors import UserError
from tfengine.network.protocol.contexts import EmitContext, InferContext
from tfengine.network.protocol.initializers import Initializer, Sampler
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.batch_layout import BatchLayout
from tfengine.tensor.tensor import Raw

Input = TypeVar("Input")
if TYPE_CHECKING:  # `typing` has defaults only from Python 3.13 on
    import typing_extensions

    Details = typing_extensions.TypeVar("Details", default=Any)
else:
    Details = TypeVar("Details")


@dataclass(frozen=True)
class Param:
    """A variable of a layer. `initializer` is spelled as in a layer dict, such as 0.0 or "glorot_uniform"."""

    shape: Sequence[int]
    initializer: Initializer | Sampler
    trainable: bool = True
    parts: Sequence[Sequence[int]] | None = None
    """For each axis, the sizes of its blocks, such as an LSTM's gates. When a network grows, each block grows."""
    dtype: Literal["float32", "float16", "bfloat16", "int32", "int64"] = "float32"
    """The type in memory and in checkpoints. Only float32 can be trained. A matmul takes any through `ctx.weight`."""
    initial_output: tuple[str, Tensor] | None = None
    """In place of `initializer`: the key in `ctx.refs` of the layer that computes the initial value, and its axes."""
    is_optional: bool = False
    """A checkpoint may lack it. It then gets its initial value."""
    belongs_to_loop: bool = False
    """It is a loop's initial value. The layer's `variable_scope`, "L2" and "reuse_params" do not apply to it."""
    input_axis: Literal[0, 1] | None = None
    """For the matrix of a matmul, the axis of its inputs: 0 for [in, out]. LoRA adapts only such parameters."""

    def __post_init__(self) -> None:
        if self.dtype not in ("float32", "float16", "bfloat16", "int32", "int64"):
            raise UserError(f'a Param has the dtype {self.dtype!r}. Use "float32", "float16", "bfloat16" or an int.')
        if self.trainable and self.dtype != "float32":
            raise UserError(f'a {self.dtype} Param cannot be trained. Give it trainable=False, or the dtype "float32".')


@dataclass(frozen=True, kw_only=True)
class Plan(Generic[Details]):
    """What a layer's `infer` states before there is a graph: its output, its parameters and how it may be run."""

    output: Tensor
    params: Mapping[str, Param] = field(default_factory=dict)
    axes: tuple[Dim, ...] = ()
    """The axes that `infer` resolved for `emit` to work on."""
    new_dims: Mapping[Dim, Dim] = field(default_factory=dict)
    """For each dynamic Dim that the user named for the output, the derived Dim that gives its lengths."""
    details: Details = cast(Any, None)  # noqa: RUF009
    """Anything else that `emit` needs from `infer`. A layer declares its type as in `Layer[MyDetails]`."""
    steps: bool = False
    """The layer is in a loop and keeps a state. If it is hoisted, it gets all steps at once, as its time axis."""
    stays_in_loop: bool = False
    """The layer cannot be hoisted, although it `steps`."""
    has_own_lengths: bool = False
    """`emit` defines the lengths of a new axis. They belong to one step, so the layer is not hoisted out of a loop."""
    differs_by_step: bool = False
    """In a loop, each step has another output even if the inputs are the same, as with noise."""
    measures: Dim | None = None
    """The axis whose lengths the output holds. Readers find it as their source's `measures`."""
    may_span_steps: bool = False
    """The user has stated its axes, in "out_type". In a loop, they may be those of one result for all steps."""
    folds_beam: bool = False
    """In a search, it needs the hypotheses merged into the batch axis, although it steps or takes extra axes."""
    unfolds_beam: bool = False
    """After a search, the layer takes the hypotheses out of the batch axis, like a class that `PicksHypothesis`."""
    batch: BatchLayout | None = None
    """The rows of the output's batch axis, if the layer merges an axis into it or splits one off."""
    takes_any_batches: bool = False
    """Each input keeps its own batch axis. By default, rows are repeated to fit the input with the most merged axes."""
    rearranges: bool = False
    """Each output element is an input element. The builder then emits the layer on the input's logits too."""
    needs_whole_sequences: bool = False
    """A batch may not concatenate sequences, whatever `batch_invariant` says."""


class BaseLayer(ABC, Generic[Input, Details]):
    """A layer: a frozen dataclass of its own options. The builder handles the options that all layers share.

    What only a few layers can do is declared by deriving from a class of `capabilities` as well.
    """

    layer_class: ClassVar[str]
    makes_features: ClassVar[bool] = False
    """Whether `n_out`, `out_dim` and `target` choose the output's feature axis, rather than just describe it."""
    takes_extra_axes: ClassVar[bool] = False
    """Whether `emit` accepts leading axes that `infer` did not see. Such a layer can be hoisted out of a loop."""
    reference_options: ClassVar[tuple[str, ...]] = ()
    """The options that may name another layer."""
    sources_are_optional: ClassVar[bool] = False
    """Whether a missing "from" means no sources, rather than the data."""
    only_copies: ClassVar[bool] = False
    """Whether it only passes on values or lengths, and so ignores padding."""
    runs_users_code: ClassVar[bool] = False
    """Whether `emit` may read padding or mix sequences. The builder then guards against both."""
    variable_scope: ClassVar[str] = ""
    """The text between the layer's name and its parameters' names, such as "rec/". "name_scope" drops it."""

    @abstractmethod
    def infer(self, x: Input, ctx: InferContext, /) -> Plan[Details]:
        """State the output and the parameters. This must not use TensorFlow."""

    @abstractmethod
    def emit(self, plan: Plan[Details], x: Input, ctx: EmitContext, /) -> Raw:
        """Compute the output, with its axes in the order of `plan.output`."""

    def first_state(self, plan: Plan[Details], ctx: EmitContext) -> dict[str, Raw]:
        """Return the initial `ctx.state` for a plan that `steps`. Each part is [B, ...]; an axis of size 0 may grow."""
        return {}

    def first_shared_state(self, plan: Plan[Details], ctx: EmitContext) -> dict[str, Raw]:
        """Return the initial `ctx.shared_state` for a plan that `steps`."""
        return {}

    def references(self) -> dict[str, str]:
        """Return the names of the layers that it reads besides its sources, by their keys in `ctx.refs`."""
        values = {option: getattr(self, option) for option in self.reference_options}
        return {option: value for option, value in values.items() if isinstance(value, str)}

    def reads_sources(self, *, searching: bool) -> bool:
        """Return whether the layers in "from" have to be computed for it."""
        return True

    def ignores_padding(self, plan: Plan[Details], x: Tensor | None) -> bool:
        """Return whether no valid frame depends on padding, and zeros there do no harm. `x` is a `Layer`'s input."""
        return self.only_copies

    def is_framewise(self, plan: Plan[Details]) -> bool:
        """Return whether it gives the same result on concatenated sequences. A mean over all frames does too."""
        if self.runs_users_code:
            return False
        return batch_dim in plan.axes or not any(dim.is_dynamic() for dim in plan.axes)

    def ends_in_softmax(self) -> bool:
        """Return whether its last operation is a softmax, so that its output holds probabilities."""
        return False

    def guess_output(self, known: Sequence[Tensor], ctx: InferContext) -> Tensor | None:
        """Guess the output in a cycle, from the options and the sources `known` so far. None if they do not tell."""
        if ctx.requested_dim is None:
            return None
        if not known:
            return Tensor(ctx.path, [batch_dim, ctx.requested_dim])
        largest = max(known, key=lambda x: len(x.dims))
        dims = [dim for dim in largest.dims if dim != largest.feature_dim]
        return Tensor(ctx.path, [*dims, ctx.requested_dim])


class Layer(BaseLayer[Tensor, Details]):
    """A layer with one input: its sources concatenated along the feature axis, after dropout."""


class MultiSourceLayer(BaseLayer[Sequence[Tensor], Details]):
    """A layer that gets its sources as a list."""


AnyLayer: TypeAlias = BaseLayer[Any, Any]
