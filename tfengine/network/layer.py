"""The protocol that every layer class follows."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, Generic, TypeVar

from tfengine.network.contexts import EmitContext, InferContext
from tfengine.network.initializers import Draw, Initializer
from tfengine.tensor import Dim, Tensor
from tfengine.tensor.tensor import Raw

Input = TypeVar("Input")


@dataclass(frozen=True)
class Param:
    """A float32 variable. `initializer` is spelled as in a layer dict, such as 0.0 or "glorot_uniform"."""

    shape: Sequence[int]
    initializer: Initializer | Draw
    trainable: bool = True


@dataclass(frozen=True, kw_only=True)
class Plan:
    """All that is known about a layer before there is a graph."""

    output: Tensor
    params: Mapping[str, Param] = field(default_factory=dict)
    axes: tuple[Dim, ...] = ()
    """Whatever axes `infer` resolved for `emit` to work on."""
    new_dims: Mapping[Dim, Dim] = field(default_factory=dict)
    """For each dynamic Dim that the user named for the output, the formula of its lengths."""
    needs_whole_sequences: bool = False
    """If no layer says so, batches are filled with frames regardless of where sequences begin and end."""


class BaseLayer(ABC, Generic[Input]):
    """A frozen dataclass of a layer's own options. The builder handles those that all layers share."""

    layer_class: ClassVar[str]
    makes_features: ClassVar[bool] = False
    """Whether `n_out`, `out_dim` and `target` choose the output's feature axis, rather than just describe it."""
    only_copies: ClassVar[bool] = False
    variable_scope: ClassVar[str] = ""
    """What stands between the layer's name and its parameters' names in a checkpoint."""

    @abstractmethod
    def infer(self, x: Input, ctx: InferContext, /) -> Plan:
        """State the output and the parameters. This must not use TensorFlow."""

    @abstractmethod
    def emit(self, plan: Plan, x: Input, ctx: EmitContext, /) -> Raw:
        """Compute the output, with its axes in the order of `plan.output`."""


class Layer(BaseLayer[Tensor]):
    """A layer with one input: its sources joined along the feature axis, after dropout."""


class MultiSourceLayer(BaseLayer[Sequence[Tensor]]):
    """A layer that gets its sources one by one."""
