"""What has been computed so far while a network is added to a graph."""

from dataclasses import dataclass, field
from typing import Any

from tfengine.network.emit.derived_params import derived_params
from tfengine.network.plan.nodes import LayerNode
from tfengine.network.plan.planning import NetworkPlan
from tfengine.network.protocol.build import Build
from tfengine.network.protocol.contexts import Beam, EmitContext, ReferencedVariable
from tfengine.tensor import Dim, Tensor
from tfengine.tensor.tensor import Raw

State = dict[str, Raw]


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

    @property
    def beam_dims(self) -> list[Dim]:
        """The beam axis in a step of a search. Otherwise empty."""
        return [self.beam.dim] if self.beam else []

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
            is_frozen=self.plan.is_frozen(path),
            **{"build": self.build, "refs": refs, **fields},
        )
