"""Axes that the builder puts in front of a layer's own: the steps of a loop that it was hoisted out of, or a beam.

A layer is planned without them. Most layers work by Dims, and so accept them as they come. What is the same for all
steps or hypotheses, such as an encoder, lacks the extra axis and is broadcast rather than copied.
"""

from collections.abc import Sequence

from tfengine.network.protocol.batch_axis import fold_axis, unfold_axis
from tfengine.network.protocol.contexts import Beam
from tfengine.network.protocol.layout import arrange, broadcast
from tfengine.network.protocol.lengths import LengthScope
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.tensor import Raw


def with_extra_axes(spec: Tensor, extra: Sequence[Dim]) -> Tensor:
    """Return `spec` with those of the axes `extra` that it lacks in front. They are neither time nor feature."""
    dims = [*(dim for dim in extra if dim not in spec.dims), *spec.dims]
    return spec.with_dims(dims, time_dim=spec.time_dim, feature_dim=spec.feature_dim)


def loop_variable_spec(output: Tensor, beam_dims: Sequence[Dim]) -> Tensor:
    """Return the layout in which a while loop carries or records a node's `output`: [beam, B, ...] or [B, ...]."""
    batch_first = sorted(output.dims, key=lambda dim: dim != batch_dim)
    return with_extra_axes(output.with_dims(batch_first, time_dim=output.time_dim), beam_dims)


def fold_beam(x: Tensor, beam: Beam, scope: LengthScope) -> Tensor:
    """Merge the beam axis into the batch axis: all first hypotheses, then all second ones, and so on.

    If `x` has no beam axis, it is repeated for each hypothesis. `scope` has the lengths of the plain batch.
    """
    spec = x.without([beam.dim])
    if batch_dim not in spec.dims:
        return x
    axis = spec.axis(batch_dim)
    x = broadcast(x, spec.with_dims([*spec.dims[:axis], beam.dim, *spec.dims[axis:]]), scope)
    return beam.scope.bind(spec, fold_axis(x, beam.dim, dim_leads=True))


def unfold_beam(x: Tensor, beam: Beam, scope: LengthScope) -> Raw:
    """Undo `fold_beam`: return the value of `x` with the beam split off the batch axis, as the first axis."""
    unfolded = unfold_axis(x, beam.dim, scope.size(beam.dim), scope.size(batch_dim), dim_leads=True)
    return arrange(unfolded.raw_tensor, unfolded.dims, [beam.dim, *x.dims])
