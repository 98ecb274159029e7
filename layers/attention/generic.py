"""The weighted sum of a sequence, by attention weights that other layers compute."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import final

from tfengine.errors import UserError
from tfengine.layers.dot import contract
from tfengine.network.protocol.capabilities import Attends, AttentionWeights
from tfengine.network.protocol.contexts import EmitContext, InferContext
from tfengine.network.protocol.layer import MultiSourceLayer, Plan
from tfengine.network.protocol.layout import fill_padding
from tfengine.network.protocol.operations import Contraction, Fusable
from tfengine.network.protocol.padding import has_zero_padding
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.axes import resolve_axis
from tfengine.tensor.tensor import Raw


@final
@dataclass(frozen=True, kw_only=True)
class GenericAttentionLayer(Attends, Fusable, MultiSourceLayer[dict[Dim, Dim]]):
    """Computes the weighted sum of the layer `base` over its time axis, with the layer `weights` as the weights.

    Other axes of the two, such as heads, are matched by size. `auto_squeeze` drops the weights' other axes of size 1.
    """

    layer_class = "generic_attention"
    takes_extra_axes = True
    reference_options = ("base", "weights")

    base: str
    weights: str
    auto_squeeze: bool = True

    def attention_weights(self, plan: Plan[dict[Dim, Dim]]) -> AttentionWeights:
        return AttentionWeights("reference", reference="weights")

    def reads_sources(self, *, searching: bool) -> bool:
        return False

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan[dict[Dim, Dim]]:
        base, weights = ctx.refs["base"], ctx.refs["weights"]
        time = resolve_axis(base, "T")
        summed = time if time in weights.dims else resolve_axis(weights, "T")
        same = {time: summed}  # maps axes of the base to those of the weights
        heads = [dim for dim in base.spatial_dims if dim != time]
        kept: list[Dim] = []
        for dim in reversed(weights.without([batch_dim, summed]).dims):
            if heads and heads[-1].size == dim.size:
                same[heads.pop()] = dim
            elif not (self.auto_squeeze and dim.size == 1):
                kept.insert(0, dim)
        if heads or base.feature_dim is None:
            raise UserError(f"the axes of the weights, {weights}, do not pair with those of the base, {base}.")
        shared = [dim for dim in weights.dims if dim in same.values() and dim != summed]
        output = Tensor(ctx.path, [batch_dim, *shared, *kept, base.feature_dim])
        return Plan(output=output, axes=(summed,), details=same, needs_whole_sequences=True)

    def ignores_padding(self, plan: Plan[dict[Dim, Dim]], x: Tensor | None) -> bool:
        return all(plan.details[time] == time for time in plan.details if time.is_dynamic())

    def operation(self, plan: Plan[dict[Dim, Dim]]) -> Contraction:
        return Contraction(pairs=plan.details, summed=plan.axes, references=("weights", "base"))

    def emit(self, plan: Plan[dict[Dim, Dim]], sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        weights = ctx.refs["weights"]
        if not has_zero_padding(weights, plan.axes):
            weights = weights.with_value(fill_padding(weights, 0, plan.axes))
        return contract(weights, ctx.refs["base"], plan.details, plan.output.dims, ctx)
