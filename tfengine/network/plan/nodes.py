"""The nodes of the flattened graph: as parsed, and as planned."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from tfengine.config.keys.pretrained import Pretrained
from tfengine.errors import NetworkError, OptionError, explain
from tfengine.network.plan.common_options import CommonOptions, InputOptions
from tfengine.network.plan.names import Kind
from tfengine.network.protocol.layer import AnyLayer, Param, Plan
from tfengine.network.protocol.loss import Loss
from tfengine.tensor import Dim, Tensor
from tfengine.tensor.dim import DimKind


@dataclass(frozen=True, kw_only=True)
class Loop:
    """How far a loop runs. `driver` is the sequence that it runs along, and `end` the layer that can stop it."""

    driver: str | None
    end: str | None
    max_seq_len: int | str | None
    include_eos: bool
    hoists: bool
    searches: bool
    passes_gradients: bool

    @property
    def is_open(self) -> bool:
        """Whether its lengths are known only once it has run."""
        return self.driver is None or self.end is not None


@dataclass(frozen=True, kw_only=True)
class ParsedNode:
    """Other nodes are given by path, and keys of extern_data as "data:<key>"."""

    path: str
    kind: Kind = "layer"
    loops: tuple[str, ...] = ()
    """The loops that it lies in, from the outermost."""
    searching: bool = False
    sources: tuple[str, ...] = ()
    refs: Mapping[str, str] = field(default_factory=dict)
    """The nodes that its options name, by option."""
    delayed: str | None = None
    """What a "prev" node holds back by a step."""
    extent: str | None = None
    """The loop whose border a "step" or "stack" node crosses."""
    loop: Loop | None = None
    layer: AnyLayer | None = None
    input_options: InputOptions = field(default_factory=InputOptions)
    common: CommonOptions = field(default_factory=CommonOptions)
    batch_norm: AnyLayer | None = None
    loss: Loss | None = None
    target: str | None = None
    mask: str | None = None
    holds_output: bool = False
    """Where the mask is false, the output of the step before stands."""
    variable_prefix: str = ""
    shared_params: Mapping[str, str] = field(default_factory=dict)
    """For parameters that another layer owns, its path. "*" stands for all."""
    trainable: bool = True
    l2: float = 0.0
    is_recomputed: bool = False
    in_subnetwork: bool = False
    is_copy: bool = False
    """Another node may have variables of the same names, which the two then share."""
    pretrained: Pretrained | None = None
    is_broken: bool = False
    """Where faults are collected: its own has been noted, and nothing is known about it."""

    @property
    def class_name(self) -> str:
        return self.layer.layer_class if self.layer else self.kind

    @property
    def needs(self) -> list[str]:
        """What has to be computed before it, in the same step."""
        return [path for path in (*self.sources, *self.refs.values(), self.mask, self.extent, *self.loops) if path]


@dataclass(frozen=True)
class Node:
    """In a loop, all axes are those of one step. The stages are the layer and, if it asks for one, a batch norm."""

    parsed: ParsedNode
    output: Tensor
    input: Tensor | None = None
    stages: Sequence[tuple[AnyLayer, Plan]] = ()
    requested_dim: Dim | None = None

    @property
    def layer(self) -> AnyLayer | None:
        return self.parsed.layer

    @property
    def params(self) -> dict[str, Param]:
        return {name: param for _, plan in self.stages for name, param in plan.params.items()}

    @property
    def steps(self) -> bool:
        return bool(self.stages) and self.stages[0][1].steps

    @property
    def takes_extra_axes(self) -> bool:
        return all(layer.takes_extra_axes and not plan.has_own_lengths for layer, plan in self.stages)


def step_dim(loop: str) -> Dim:
    """Counts a loop's steps. It is not the driver's own Dim, which a layer in the loop may also attend over."""
    return Dim.generate(loop, "step", None, DimKind.Spatial)


@contextmanager
def errors_in_layer(path: str, layer_class: object, inputs: Sequence[Tensor] = ()) -> Iterator[None]:
    """Say in which layer an error arose, and what its inputs are."""
    try:
        yield
    except NetworkError:
        raise
    except Exception as error:
        path = path.removeprefix("prev:").removesuffix(":loop").removesuffix(":all")
        option = error.option if isinstance(error, OptionError) else None
        lines = [f'layer "{path}" ({layer_class}){"," if option else ":"} {explain(error)}']
        lines += [f"  input {x}" for x in inputs]
        raise NetworkError("\n".join(lines), layer=path, option=option) from error
