"""Decide which axes of different tensors are the same axis. All tolerance for unnamed axes lives here."""

from collections.abc import Callable, Sequence

from tfengine.errors import UserError
from tfengine.network.protocol.contexts import InferContext
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.dim import DimKind


def match_axes(x: Tensor, other: Tensor, *, named_by_size: bool = False, stretch: bool = True) -> dict[Dim, Dim]:
    """Pair axes of `x` with axes of `other`, as far as that goes.

    Equal Dims pair first. Then static axes of one size pair, unless the user named both and not `named_by_size`,
    and dynamic axes that derive from the same ones. Last, with `stretch`, an unnamed axis of size 1 pairs with any.
    """

    def alike(dim: Dim, candidate: Dim) -> bool:
        if dim.is_dynamic() and candidate.is_dynamic():
            return dim.dynamic_roots() == candidate.dynamic_roots()
        return (
            dim.is_static() and dim.size == candidate.size and (named_by_size or dim.generated or candidate.generated)
        )

    def stretches(dim: Dim, candidate: Dim) -> bool:
        return batch_dim not in (dim, candidate) and any(d.size == 1 and d.generated for d in (dim, candidate))

    pairs = {dim: dim for dim in x.dims if dim in other.dims}
    _pair_by(alike, x, other, pairs, guess=False)
    if stretch:
        _pair_by(stretches, x, other, pairs, guess=True)
    return pairs


def _pair_by(fits: Callable[[Dim, Dim], bool], x: Tensor, other: Tensor, pairs: dict[Dim, Dim], *, guess: bool) -> None:
    roles = {x.feature_dim: other.feature_dim, x.time_dim: other.time_dim}
    for dim in sorted((dim for dim in x.dims if dim not in pairs), key=lambda dim: dim not in roles):
        choices = [candidate for candidate in other.dims if candidate not in pairs.values() and fits(dim, candidate)]
        if not choices:
            continue
        rivals = [rival for rival in x.dims if rival not in pairs and fits(rival, choices[0])]
        contested = choices if len(choices) > len(rivals) else rivals
        same_role = roles.get(dim) if roles.get(dim) in choices else None
        # Equally many on both sides pair in order. A role settles the rest, except among axes that have names.
        if not guess and len(choices) != len(rivals) and not (same_role and any(d.generated for d in contested)):
            raise UserError(
                f"cannot tell how the axes of {x} and {other} pair up: {' and '.join(map(str, contested))} fit alike. "
                'Name the axis that you mean with a Dim, such as through "out_dim".'
            )
        pairs[dim] = same_role or choices[0]


def common_layout(sources: Sequence[Tensor], ctx: InferContext, *, allow_outer: bool | None = None) -> Tensor:
    """The description that all sources broadcast to. It keeps the order of the first source with the most axes."""
    common = max(sources, key=lambda x: len(x.dims)).with_value(None)
    for x in sources:
        pairs = match_axes(x, common, named_by_size=ctx.behavior_version < 16)
        common = common.replacing({old: new for new, old in pairs.items() if _says_more(new, old)})
        for dim in x.dims:
            if dim not in pairs:
                common = _with_new_axis(common, dim, x)
    if allow_outer is None:
        allow_outer = ctx.behavior_version < 4 or ctx.has_out_shape
    if not allow_outer and all(len(x.dims) < len(common.dims) for x in sources):
        lacking = [dim for dim in common.dims if any(dim not in x.dims for x in sources)]
        raise UserError(
            f"no source has all of the axes {' and '.join(map(str, lacking))}, so the result would be an outer "
            'product. Use one Dim for what is one axis, or state the result in "out_shape".'
        )
    return common


def _says_more(new: Dim, old: Dim) -> bool:
    return old.size == 1 if new.size != old.size else old.generated and not new.generated


def _with_new_axis(common: Tensor, dim: Dim, source: Tensor) -> Tensor:
    feature = common.feature_dim
    if dim == batch_dim:
        position = 0
    elif dim.kind is DimKind.Feature or dim == source.feature_dim:
        position = common.axis(feature) + 1 if feature else len(common.dims)
        feature = None if common.sparse else dim
    elif neighbours := (dim.is_dynamic() and common.dynamic_dims) or common.spatial_dims:
        position = common.axis(neighbours[-1]) + 1
    else:
        position = common.axis(feature) if feature else len(common.dims)
    dims = [*common.dims[:position], dim, *common.dims[position:]]
    return common.with_dims(dims, feature_dim=feature) if feature else common.with_dims(dims)
