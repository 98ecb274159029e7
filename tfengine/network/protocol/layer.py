"""The protocol that every layer class follows."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar

from tfengine.network.protocol.contexts import EmitContext, InferContext
from tfengine.network.protocol.initializers import Draw, Initializer
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.tensor import Raw

Input = TypeVar("Input")


@dataclass(frozen=True)
class Param:
    """A float32 variable. `initializer` is spelled as in a layer dict, such as 0.0 or "glorot_uniform"."""

    shape: Sequence[int]
    initializer: Initializer | Draw
    trainable: bool = True
    parts: Sequence[Sequence[int]] | None = None
    """For each axis, the sizes of its blocks, such as an LSTM's gates. A network that grows keeps each block apart."""


@dataclass(frozen=True, kw_only=True)
class Plan:
    """All that is known about a layer before there is a graph."""

    output: Tensor
    params: Mapping[str, Param] = field(default_factory=dict)
    axes: tuple[Dim, ...] = ()
    """Whatever axes `infer` resolved for `emit` to work on."""
    new_dims: Mapping[Dim, Dim] = field(default_factory=dict)
    """For each dynamic Dim that the user named for the output, the formula of its lengths."""
    details: Any = None
    """Anything else that `emit` needs from `infer`."""
    steps: bool = False
    """The layer is in a loop and keeps a state. Outside it, `infer` and `emit` get all steps as the time axis."""
    has_own_lengths: bool = False
    """`emit` defines the lengths of a new axis. They belong to one step, so the layer cannot leave a loop."""
    folds_beam: bool = False
    """Although the class takes extra axes, in a search this layer needs the hypotheses within the batch axis."""
    rearranges: bool = False
    """Each element of the output is one of the input, so the layer can move logits as it moves their value."""
    needs_whole_sequences: bool = False
    """A batch may not join sequences end to end, whatever `batch_invariant` says."""


class BaseLayer(ABC, Generic[Input]):
    """A frozen dataclass of a layer's own options. The builder handles those that all layers share."""

    layer_class: ClassVar[str]
    makes_features: ClassVar[bool] = False
    """Whether `n_out`, `out_dim` and `target` choose the output's feature axis, rather than just describe it."""
    takes_extra_axes: ClassVar[bool] = False
    """Whether `emit` copes with axes in front that `infer` did not see. Such a layer can leave a loop."""
    reference_options: ClassVar[tuple[str, ...]] = ()
    """The options that may name another layer."""
    only_copies: ClassVar[bool] = False
    runs_users_code: ClassVar[bool] = False
    """`emit` is not known to mask padding or to keep sequences apart, so the builder sees to that."""
    reads_state: ClassVar[bool] = False
    chooses: ClassVar[bool] = False
    """It extends the hypotheses of a search, and reads its target otherwise."""
    decides: ClassVar[bool] = False
    """It takes one hypothesis out of a finished search."""
    has_effects: ClassVar[bool] = False
    """As an output layer, it runs in every task, whatever output is asked for."""
    variable_scope: ClassVar[str] = ""
    """What stands between the layer's name and its parameters' names in a checkpoint."""

    @abstractmethod
    def infer(self, x: Input, ctx: InferContext, /) -> Plan:
        """State the output and the parameters. This must not use TensorFlow."""

    @abstractmethod
    def emit(self, plan: Plan, x: Input, ctx: EmitContext, /) -> Raw:
        """Compute the output, with its axes in the order of `plan.output`."""

    def first_state(self, plan: Plan, ctx: EmitContext) -> dict[str, Raw]:
        """For a plan that `steps`: each part of the state, batch first. An axis of size 0 may grow."""
        return {}

    def first_shared_state(self, plan: Plan, ctx: EmitContext) -> dict[str, Raw]:
        return {}

    def references(self) -> dict[str, str]:
        """The names of the layers that it reads besides its sources. They arrive as `ctx.refs`."""
        return {option: name for option in self.reference_options if isinstance(name := getattr(self, option), str)}

    def ignores_padding(self, plan: Plan, x: Tensor | None) -> bool:
        """Whether no valid frame depends on padding, and zeros there do no harm. `x` is a `Layer`'s input."""
        return self.only_copies

    def is_framewise(self, plan: Plan) -> bool:
        """Whether it gives the same on sequences that are joined end to end, as a mean of all frames does too."""
        return not self.runs_users_code and (batch_dim in plan.axes or not any(map(Dim.is_dynamic, plan.axes)))

    def with_end_label(self, label: int | None, *, ends_search: bool) -> "BaseLayer[Input]":
        """For a layer that reads a choice: `label` ends the target's sequences, if that is known."""
        return self

    def reads_sources(self, *, searching: bool) -> bool:
        return True

    def guess_output(self, known: Sequence[Tensor], ctx: InferContext) -> Tensor | None:
        """In a cycle, the output as far as the options and the sources known so far tell it."""
        if ctx.requested_dim is None:
            return None
        like = max(known, key=lambda x: len(x.dims), default=None)
        dims = [dim for dim in like.dims if dim != like.feature_dim] if like else [batch_dim]
        return Tensor(ctx.path, [*dims, ctx.requested_dim])


class Layer(BaseLayer[Tensor]):
    """A layer with one input: its sources joined along the feature axis, after dropout."""


class MultiSourceLayer(BaseLayer[Sequence[Tensor]]):
    """A layer that gets its sources one by one."""
