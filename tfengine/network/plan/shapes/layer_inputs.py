"""Describe a layer's one input: its sources, concatenated along the feature axis, and the axes of its dropout mask."""

import functools
import operator
from collections.abc import Mapping, Sequence

from tfengine.errors import OptionError, UserError
from tfengine.network.plan.common_options import InputOptions
from tfengine.network.protocol.alignment import common_layout
from tfengine.network.protocol.contexts import InferContext
from tfengine.tensor import Dim, Tensor
from tfengine.tensor.axes import resolve_axes


def infer_input(sources: Sequence[Tensor], options: InputOptions, ctx: InferContext) -> Tensor:
    """Return the description of a `Layer`'s input, and check the options that apply to it."""
    if not sources:
        raise OptionError("from", "is empty. Name at least one source.")
    x = sources[0] if len(sources) == 1 else _infer_concatenation(sources, ctx)
    if options.in_dim and options.in_dim != x.sparse_dim:
        found = resolve_axes(x, options.in_dim, missing_ok=True)
        if not found or x.sparse:
            raise OptionError("in_dim", f"{options.in_dim} is not a feature axis of the input.")
        x = x.with_dims(x.dims, feature_dim=found[0])
    if options.dropout:
        if not x.dtype.startswith("float"):
            raise OptionError("dropout", "needs dense input. Apply it after an embedding.")
        dropout_dims(x, options)  # to report bad options early
    return x


def feature_dims(sources: Sequence[Tensor]) -> list[Dim]:
    """Return the feature axis of each source, after checking that they can be concatenated."""
    for x in sources:
        if x.feature_dim is None or x.dtype != sources[0].dtype:
            raise UserError(
                f'cannot join "{x.name}" with the other sources: each needs a feature axis, and all one type. '
                'A "linear" layer makes features from sparse data, and "expand_dims" adds an axis.'
            )
    return [x.feature_dim for x in sources if x.feature_dim]


def _infer_concatenation(sources: Sequence[Tensor], ctx: InferContext) -> Tensor:
    features = feature_dims(sources)
    joined = functools.reduce(operator.add, features)
    widened = [x.replacing({feature: joined}) for x, feature in zip(sources, features, strict=True)]
    common = common_layout(widened, ctx)
    return common.with_dims(common.dims, feature_dim=joined).with_name(" + ".join(x.name for x in sources))


def dropout_dims(x: Tensor, options: InputOptions) -> tuple[Dim, ...]:
    """Return the axes along which the dropout mask varies. By default, a feature is dropped for the whole batch."""
    if options.dropout_axis is not None:
        return resolve_axes(x, options.dropout_axis)
    noise_shape = options.dropout_noise_shape or {}
    sizes: dict[Dim, object] = {dim: None if dim == x.feature_dim else 1 for dim in x.dims}
    if isinstance(noise_shape, Mapping):
        for axes in sorted(noise_shape, key=lambda axes: axes != "*"):  # the other entries override "*"
            sizes.update(dict.fromkeys(resolve_axes(x, axes), noise_shape[axes]))
    elif len(noise_shape) == len(x.dims):
        sizes = dict(zip(x.dims, noise_shape, strict=True))
    elif list(noise_shape) == [None] * (len(x.dims) + 1):  # written for a hoisted layer, with an entry for the steps
        return x.dims
    else:
        raise OptionError("dropout_noise_shape", f"needs one entry for each of the axes {list(x.dims)}.")
    for dim, size in sizes.items():
        if size not in (1, "x", None, -1, dim.size):
            raise OptionError("dropout_noise_shape", f"{size} does not fit {dim}. Use 1 to share the mask, or None.")
    return tuple(dim for dim, size in sizes.items() if size not in (1, "x"))
