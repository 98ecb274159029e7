"""The nodes of the flattened graph: a `ParsedNode` for each kind after parsing, and a `Node` once its axes are known.

Nodes refer to each other by path, and to a key of extern_data as "data:<key>".
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tfengine.config.keys.pretrained import Pretrained
from tfengine.errors import OptionError
from tfengine.network.plan.common_options import CommonOptions, InputOptions
from tfengine.network.plan.reuse_params import ALL_PARAMS, Reuse
from tfengine.network.protocol.layer import AnyLayer, Param, Plan
from tfengine.network.protocol.loss import Loss
from tfengine.tensor import Dim, Tensor
from tfengine.tensor.axes import Axes, resolve_axis
from tfengine.tensor.dim import DimKind

InitialOutput = bool | int | float | str | None
"""The option "initial_output". If it names a layer, that layer is the node's reference "initial_output"."""


@dataclass(frozen=True, kw_only=True)
class ParsedNode(ABC):
    """What all kinds of node have in common."""

    path: str
    loops: tuple[str, ...] = ()
    """The `ParsedLoop` of each loop that it is in, from the outermost."""
    searching: bool = False
    beam_size: int | None = None
    """If it is in a search, or works on the hypotheses of one, how many there are for each sequence."""
    sources: tuple[str, ...] = ()
    refs: Mapping[str, str] = field(default_factory=dict)
    """The nodes that its options name, by option."""

    @property
    @abstractmethod
    def class_name(self) -> str:
        """The layer's class, or the kind of node, for messages."""

    @property
    def inputs(self) -> list[str]:
        """Its sources and references."""
        return [*self.sources, *self.refs.values()]

    @property
    def needs(self) -> list[str]:
        """The nodes that have to be computed before it, in the same step."""
        return [*self.inputs, *self.loops]

    @property
    def reads(self) -> list[str]:
        """The nodes that it depends on, in this step or in the previous one."""
        return self.needs


@dataclass(frozen=True, kw_only=True)
class ParamNoise:
    """The noise that training puts on a layer's parameters. The fields are named as the options and keys are."""

    param_variational_noise: float = 0.0
    param_dropout: float = 0.0
    param_dropout_min_ndim: int = 0


@dataclass(frozen=True, kw_only=True)
class VariableOptions:
    """How a layer's parameters become variables. A sub-network's options apply to all layers in it."""

    prefix: str
    loop_prefix: str
    """The prefix of a parameter that `belongs_to_loop`."""
    sources: Mapping[str, Reuse]
    """The option "reuse_params", by parameter."""
    trainable: bool
    l2: float
    noise: ParamNoise
    shares_by_name: bool
    """It is a helper layer or in an extra network, so it shares variables with any node that has the same names."""
    has_name_scope: bool
    """It or an owner has the option "name_scope". Any layer whose variable gets the same name shares it."""
    pretrained: Pretrained | None
    updater_opts: Mapping[str, Any]
    importer: str | None
    """The option "custom_param_importer"."""

    def source_of(self, param: str) -> Reuse:
        """Return where a parameter comes from. An empty `Reuse` means that the layer owns it."""
        return self.sources.get(param) or self.sources.get(ALL_PARAMS) or Reuse()


@dataclass(frozen=True, kw_only=True)
class ParsedLayer(ParsedNode):
    """A layer with its checked options. A sub-network or a loop is a "copy" of the layer "output" inside it."""

    layer: AnyLayer
    input_options: InputOptions
    common: CommonOptions
    variables: VariableOptions
    batch_norm: AnyLayer | None
    loss: Loss | None
    loss_refs: Mapping[str, str] = field(default_factory=dict)
    """The nodes that the loss reads. They are no inputs, since losses come after all layers."""
    target: str | None
    masks: tuple[str, ...]
    """In a loop, it updates its state only in the steps in which all of these layers are true."""
    runs_before: str | None
    """The loop that it is moved in front of, because it belongs to a unit with "masked_from"."""
    branches: Mapping[str, bool]
    """It updates variables only if the condition of each "cond" around it, by its key in `refs`, has this value."""
    holds_output: bool
    """In steps where the mask is false, it keeps its output of the previous step."""
    is_recomputed: bool
    in_subnetwork: bool

    @property
    def class_name(self) -> str:
        return self.layer.layer_class

    @property
    def needs(self) -> list[str]:
        return [*self.inputs, *self.masks, *self.loops]

    @property
    def initial_output(self) -> InitialOutput:
        return self.common.initial_output


@dataclass(frozen=True, kw_only=True)
class ParsedLoop(ParsedNode):
    """The extent of a loop: how many steps it makes. Its output only describes the axes [B, T]."""

    driver: str | None
    """The sequence that it runs along."""
    axis: Axes | None
    """The driver's axis that it runs along or, if there is no driver, the Dim of its result."""
    end: str | None
    """The layer that can end a sequence early."""
    max_seq_len: int | str | None
    """The option of that name. The option "max_seq_len_via" is a reference."""
    include_eos: bool
    backwards: bool
    hoists: bool
    """Whether layers that need not run step by step are moved out of it."""
    searches: bool
    passes_gradients: bool
    follows: str | None = None
    """If it runs on all hypotheses of a finished search, a node that holds those."""

    @property
    def class_name(self) -> str:
        return "loop"

    @property
    def is_open(self) -> bool:
        """Whether its lengths are known only once it has run."""
        return self.end is not None or (self.driver is None and self.static_steps is None)

    @property
    def static_steps(self) -> int | None:
        """The size of the static Dim that it runs along without a driver."""
        return self.axis.size if isinstance(self.axis, Dim) and self.driver is None else None

    @property
    def has_limit(self) -> bool:
        """Whether its options limit the number of steps."""
        return self.max_seq_len is not None or "max_seq_len_via" in self.refs

    @property
    def needs(self) -> list[str]:
        hypotheses = [self.follows] if self.follows else []
        return [*self.inputs, *hypotheses, *self.loops]


@dataclass(frozen=True, kw_only=True)
class ParsedStep(ParsedNode):
    """One step of its source, a sequence outside the innermost of its loops."""

    axis: Axes | None = None

    def axis_in(self, sequence: Tensor, loop: ParsedLoop) -> Dim:
        """Return the axis of the source that holds the steps: its own `axis`, the loop's, or the time axis."""
        is_loop_axis = loop.axis in sequence.dims or self.sources[0] == loop.driver
        return sequence_axis(sequence, self.axis or (loop.axis if is_loop_axis else None))

    @property
    def class_name(self) -> str:
        return "step"

    @property
    def loop(self) -> str:
        return self.loops[-1]


@dataclass(frozen=True, kw_only=True)
class ParsedPrev(ParsedNode):
    """The value that the node `of` had in the previous step."""

    of: str
    initial_output: InitialOutput

    @property
    def class_name(self) -> str:
        return "prev"

    @property
    def reads(self) -> list[str]:
        return [*self.needs, self.of]


@dataclass(frozen=True, kw_only=True)
class ParsedStack(ParsedNode):
    """The values of its source over all steps of `loop`. It also takes the loss of a layer in that loop."""

    loop: str
    loss: Loss | None = None
    loss_refs: Mapping[str, str] = field(default_factory=dict)
    target: str | None = None
    is_whole: bool = False
    """Its source was moved out of the loop to work on whole sequences, so it passes that value on."""

    @property
    def class_name(self) -> str:
        return "stack"

    @property
    def needs(self) -> list[str]:
        return [*self.inputs, self.loop, *self.loops]


@dataclass(frozen=True, kw_only=True)
class ParsedLast(ParsedStack):
    """The value of its source in each sequence's last step. Its reference "prev" has the value before the first."""

    @property
    def class_name(self) -> str:
        return "rec_last_output"


@dataclass(frozen=True, kw_only=True)
class BrokenNode(ParsedNode):
    """A node whose error has been collected. Nothing is known about it, and it never becomes a `Node`."""

    @property
    def class_name(self) -> str:
        return "layer"


@dataclass(frozen=True)
class Node:
    """A node with the description of its output. In a loop, the axes are those of one step."""

    parsed: ParsedNode
    output: Tensor

    @property
    def layer(self) -> AnyLayer | None:
        return self.parsed.layer if isinstance(self.parsed, ParsedLayer) else None

    @property
    def loss(self) -> Loss | None:
        return self.parsed.loss if isinstance(self.parsed, ParsedLayer | ParsedStack) else None

    @property
    def loss_refs(self) -> Mapping[str, str]:
        return self.parsed.loss_refs if isinstance(self.parsed, ParsedLayer | ParsedStack) else {}

    @property
    def target(self) -> str | None:
        """The node that its loss compares with, or that gives its size."""
        return self.parsed.target if isinstance(self.parsed, ParsedLayer | ParsedStack) else None

    @property
    def params(self) -> dict[str, Param]:
        return {}


class Stage(NamedTuple):
    """One computation of a `LayerNode`."""

    layer: AnyLayer
    plan: Plan


@dataclass(frozen=True)
class LayerNode(Node):
    """The node of a layer. Its stages are the layer itself and, if its options ask for one, a batch norm."""

    parsed: ParsedLayer
    input: Tensor | None
    """The concatenated sources of a `Layer`. None for a `MultiSourceLayer`."""
    stages: Sequence[Stage]
    requested_dim: Dim | None
    builder_params: Mapping[str, Param] = field(default_factory=dict)
    """The parameters that the common options add."""

    @property
    def plan(self) -> Plan:
        """The plan of the layer itself."""
        return self.stages[0].plan

    @property
    def params(self) -> dict[str, Param]:
        """The parameters that are variables, of this layer or of another."""
        source_of = self.parsed.variables.source_of
        return {
            name: param
            for name, param in self.all_params.items()
            if param.belongs_to_loop or source_of(name).has_variable
        }

    @property
    def all_params(self) -> dict[str, Param]:
        """The parameters, including those that "reuse_params" derives from other values."""
        own = {name: param for stage in self.stages for name, param in stage.plan.params.items()}
        return {**own, **self.builder_params}

    @property
    def takes_extra_axes(self) -> bool:
        return all(layer.takes_extra_axes and not plan.has_own_lengths for layer, plan in self.stages)

    @property
    def ignores_padding(self) -> bool:
        return all(layer.ignores_padding(plan, self.input) for layer, plan in self.stages)


def loop_at(nodes: Mapping[str, Node], path: str) -> ParsedLoop:
    """Return the loop that has this path."""
    loop = nodes[path].parsed
    assert isinstance(loop, ParsedLoop)
    return loop


def sequence_axis(sequence: Tensor, axis: Axes | None) -> Dim:
    """Return the axis of a sequence that a loop runs along, by default its time axis."""
    if axis is not None:
        return resolve_axis(sequence, axis)
    if sequence.time_dim is None:
        raise OptionError("from", "has no time axis for the loop to run along.")
    return sequence.time_dim


def step_dim(loop: str) -> Dim:
    """Return the axis that counts a loop's steps. It differs from the driver's Dim, which a layer may attend over."""
    return Dim.generate(loop, "step", None, DimKind.Spatial)
