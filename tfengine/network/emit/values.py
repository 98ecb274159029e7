"""What has been computed so far while a network is added to a graph."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from tfengine.network.emit.derived_params import derived_params
from tfengine.network.plan.loops.initial_outputs import reads_zeros_at_first
from tfengine.network.plan.nodes import LayerNode
from tfengine.network.plan.planning import NetworkPlan
from tfengine.network.protocol.build import Build
from tfengine.network.protocol.contexts import Beam, EmitContext, ReferencedVariable
from tfengine.tensor import Dim, Tensor
from tfengine.tensor.tensor import Raw

State = dict[str, Raw]


class LayerCall(NamedTuple):
    """What a layer read, by path, and what it gave."""

    inputs: dict[str, Tensor]
    output: Tensor


@dataclass
class Values:
    """The outputs and states of the nodes, by path, in the whole network or in one step of a loop."""

    plan: NetworkPlan
    build: Build
    outputs: dict[str, Tensor]
    states: dict[str, State] = field(default_factory=dict)
    shared_states: dict[str, State] = field(default_factory=dict)
    beam: Beam | None = None
    """In a step of a search, its hypotheses."""
    running: Tensor | None = None
    """In a step of a loop, which sequences or hypotheses have not ended."""
    beam_of: dict[str, Beam] = field(default_factory=dict)
    """After a search, the nodes whose batch axis holds its hypotheses."""
    loss_inputs: dict[str, Tensor] = field(default_factory=dict)
    """The inputs of the layers whose loss needs them."""
    input_cache: dict[Any, Raw] = field(default_factory=dict)
    """Concatenated sources, before and after dropout, for other layers that read the same ones."""
    calls: dict[str, LayerCall] = field(default_factory=dict)
    """The calls of the layers that are part of a fusion."""

    @property
    def beam_dims(self) -> list[Dim]:
        """The beam axis in a step of a search. Otherwise empty."""
        return [self.beam.dim] if self.beam else []

    def feeds_directly(self, source: str, reader: str) -> bool:
        """Return whether `reader` got the very value that `source` gave.

        It did not if the border of a loop, a choice of hypotheses or a merged batch lies between the two.
        """
        if source not in self.calls or reader not in self.calls:
            return False
        return self.calls[reader].inputs[source].raw_tensor is self.calls[source].output.raw_tensor

    def context(self, node: LayerNode, **fields: Any) -> EmitContext:
        """Return the context for a layer or its loss. `fields` are further fields of `EmitContext`."""
        path, settings = node.parsed.path, self.plan.settings
        names = {name: self.plan.variable_name(path, name) for name in node.params}
        refs = {role: self.outputs[other] for role, other in node.parsed.refs.items() if other in self.outputs}
        params = {name: self.build.variables[full_name] for name, full_name in names.items()}
        params = {name: self.build.noisy_params.get((path, name), raw) for name, raw in params.items()}
        params |= derived_params(node, self.plan, self.build, self.outputs)
        behind = {role: name for role, other in node.parsed.refs.items() if (name := self.plan.variable_behind(other))}
        for param in node.all_params.keys() - names.keys():
            output = node.parsed.variables.source_of(param).layer_output
            if output and (name := self.plan.variable_behind(output)):
                names[param] = name
        return EmitContext(
            path=path,
            behavior_version=settings.behavior_version,
            batch_invariant=settings.batch_invariant,
            dialect=self.plan.dialect,
            params=params,
            variable_names=names,
            branches=node.parsed.branches,
            referenced_variables={
                role: ReferencedVariable(name, self.plan.variables[name].trainable) for role, name in behind.items()
            },
            reference_states={role: self.states.get(other, {}) for role, other in node.parsed.refs.items()},
            reads_zeros_at_first=reads_zeros_at_first(node.parsed, self.plan.nodes),
            is_frozen=self.plan.is_frozen(path),
            **{"build": self.build, "refs": refs, **fields},
        )
