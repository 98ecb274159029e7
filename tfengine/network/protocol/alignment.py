"""Decide which axes of different tensors are the same axis. All tolerance for unnamed axes lives here."""

from collections.abc import Callable, Sequence

from tfengine.errors import UserError
from tfengine.network.protocol.contexts import InferContext
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.dim import DimKind


def match_axes(x: Tensor, other: Tensor, *, named_by_size: bool = False, stretch: bool = True) -> dict[Dim, Dim]:
    """Return, for each axis of `x` that has a counterpart in `other`, that counterpart.

    Equal Dims pair first. Then dynamic axes pair that derive from the same ones, and static axes of equal size, unless
    the user named both and `named_by_size` is off. Last, with `stretch`, an unnamed axis of size 1 pairs with any.
    """

    def are_alike(dim: Dim, candidate: Dim) -> bool:
        if dim.is_dynamic() and candidate.is_dynamic():
            return dim.dynamic_roots() == candidate.dynamic_roots()
        may_pair_by_size = named_by_size or dim.generated or candidate.generated or dim.plain == candidate.plain
        return dim.is_static() and dim.size == candidate.size and may_pair_by_size

    def can_broadcast(dim: Dim, candidate: Dim) -> bool:
        return batch_dim not in (dim, candidate) and any(d.size == 1 and d.generated for d in (dim, candidate))

    pairs = {dim: dim for dim in x.dims if dim in other.dims}
    _add_pairs(are_alike, x, other, pairs, guess=False)
    if stretch:
        _add_pairs(can_broadcast, x, other, pairs, guess=True)
    return pairs


def _add_pairs(
    fits: Callable[[Dim, Dim], bool], x: Tensor, other: Tensor, pairs: dict[Dim, Dim], *, guess: bool
) -> None:
    """Add to `pairs` the unpaired axes for which `fits` holds. Unless it may `guess`, an ambiguity is an error."""
    roles = {x.feature_dim: other.feature_dim, x.time_dim: other.time_dim}
    unpaired = [dim for dim in x.dims if dim not in pairs]
    for dim in sorted(unpaired, key=lambda dim: dim not in roles):  # the feature and time axes come first
        candidates = [candidate for candidate in other.dims if candidate not in pairs.values() and fits(dim, candidate)]
        if not candidates:
            continue
        competitors = [own for own in x.dims if own not in pairs and fits(own, candidates[0])]
        same_role = roles.get(dim) if roles.get(dim) in candidates else None
        # Equally many on both sides pair in order. Otherwise the role decides, unless the user named all of them.
        if not guess and len(candidates) != len(competitors):
            ambiguous = candidates if len(candidates) > len(competitors) else competitors
            if not (same_role and any(d.generated for d in ambiguous)):
                raise UserError(
                    f"cannot tell how the axes of {x} and {other} pair up: {' and '.join(map(str, ambiguous))} fit "
                    'equally well. Name the axis that you mean with a Dim, such as through "out_dim".'
                )
        pairs[dim] = same_role or candidates[0]


def common_layout(sources: Sequence[Tensor], ctx: InferContext, *, allow_outer: bool | None = None) -> Tensor:
    """Return the description that all sources broadcast to, in the order of the first source with the most axes.

    `allow_outer` says whether the result may have more axes than any source. By default, the config decides.
    """
    common = max(sources, key=lambda x: len(x.dims)).with_value(None)
    for x in sources:
        pairs = match_axes(x, common, named_by_size=ctx.behavior_version < 16)
        common = common.replacing({old: new for new, old in pairs.items() if _is_more_specific(new, old)})
        for dim in x.dims:
            if dim not in pairs:
                common = _insert_axis(common, dim, x)
    if allow_outer is None:
        allow_outer = ctx.behavior_version < 4 or ctx.has_out_shape
    if not allow_outer and all(len(x.dims) < len(common.dims) for x in sources):
        lacking = [dim for dim in common.dims if any(dim not in x.dims for x in sources)]
        raise UserError(
            f"no source has all of the axes {' and '.join(map(str, lacking))}, so the result would be an outer "
            'product. Use one Dim for what is one axis, or state the result in "out_shape".'
        )
    return common


def _is_more_specific(new: Dim, old: Dim) -> bool:
    """Return whether `new` should replace the axis `old` that it pairs with: it is larger than 1, or has a name."""
    if new.size != old.size:
        return old.size == 1
    return old.generated and not new.generated


def _insert_axis(common: Tensor, dim: Dim, source: Tensor) -> Tensor:
    """Return `common` with the axis `dim` of `source`, placed after the axes of the same kind, as in RETURNN."""
    feature = common.feature_dim
    same_kind = common.dynamic_dims if dim.is_dynamic() and common.dynamic_dims else common.spatial_dims
    if dim == batch_dim:
        position = 0
    elif dim.kind is DimKind.Feature or dim == source.feature_dim:
        position = common.axis(feature) + 1 if feature else len(common.dims)
        feature = None if common.sparse else dim
    elif same_kind:
        position = common.axis(same_kind[-1]) + 1
    else:
        position = common.axis(feature) if feature else len(common.dims)
    dims = [*common.dims[:position], dim, *common.dims[position:]]
    return common.with_dims(dims, feature_dim=feature) if feature else common.with_dims(dims)
