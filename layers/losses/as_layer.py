"""The layer that gives a framewise loss as a value."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, final

from tfengine.backend import tf
from tfengine.errors import OptionError, UserError
from tfengine.layers.axes.indexing import only_source
from tfengine.layers.losses import framewise
from tfengine.layers.losses.frames import AllFrames
from tfengine.network.protocol.capabilities import HasParts
from tfengine.network.protocol.contexts import DEFAULT_TARGET, EmitContext, InferContext
from tfengine.network.protocol.layer import MultiSourceLayer, Plan
from tfengine.network.protocol.layout import broadcast
from tfengine.options import parse_nested
from tfengine.tensor import Dim, Tensor
from tfengine.tensor.tensor import Raw

_LOSSES: dict[str, type[framewise.FramewiseLoss]] = {
    cls.loss_class: cls
    for cls in vars(framewise).values()
    if isinstance(cls, type) and issubclass(cls, framewise.FramewiseLoss) and "loss_class" in vars(cls)
}


@final
@dataclass(frozen=True, kw_only=True)
class LossLayer(HasParts, MultiSourceLayer[tuple[Dim, ...]]):
    """Gives the framewise loss `loss_` of its source, with the options `loss_opts_`, for each frame.

    `target_` is a key of the data, by default the config's `target`, or `"layer:<name>"`. With `use_error` the output
    is the error instead. Other layers read both as `"<name>/loss"` and `"<name>/error"`. To train on it, add
    `"loss": "as_is"`.
    """

    layer_class = "loss"
    takes_extra_axes = True

    loss_: str
    loss_opts_: Mapping[str, Any] | None = None
    target_: str | None = None
    use_error: bool = False
    part: str | None = None

    def references(self) -> dict[str, str]:
        if self.target_ is None:
            return {"target_": DEFAULT_TARGET}
        is_layer = self.target_.startswith("layer:")
        return {"target_": self.target_.removeprefix("layer:") if is_layer else f"data:{self.target_}"}

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan:
        if self.part not in (None, "loss", "error"):
            raise UserError(f'there is no part "{self.part}". The parts are "loss" and "error".')
        x = only_source(sources)
        self._loss().check(x, ctx.refs["target_"])
        frames = x.without([x.feature_dim]) if x.feature_dim else x
        output = frames.with_type("float32")
        return Plan(output=output, details=output.dims, needs_whole_sequences=True)

    def emit(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        x, target = sources[0], ctx.refs["target_"]
        # A hoisted layer's steps, or a search's hypotheses, may be missing in one of the two.
        extra = [dim for dim in plan.output.dims if dim not in x.dims]
        x = broadcast(x, x.with_dims([*extra, *x.dims]), ctx)
        missing = [dim for dim in plan.output.dims if dim not in (*plan.details, *target.dims)]
        target = broadcast(target, target.with_dims([*missing, *target.dims]), ctx)
        losses, errors = self._loss().of_frames(x, target, AllFrames(x, ctx), ctx)
        gives_error = self.part == "error" if self.part else self.use_error
        return tf.reshape(errors if gives_error else losses, [ctx.size(dim) for dim in plan.output.dims])

    def _loss(self) -> framewise.FramewiseLoss:
        if self.loss_ not in _LOSSES:
            raise OptionError(
                "loss_", f'"{self.loss_}" has no value for each frame. Choose from: {", ".join(_LOSSES)}.'
            )
        for option in ("scale", "use_normalized_loss", "custom_norm_factor", "custom_inv_norm_factor"):
            if option in (self.loss_opts_ or {}):
                raise OptionError("loss_opts_", f'"{option}" applies to a sum. Move it to the "as_is" loss.')
        return parse_nested("loss_opts_", _LOSSES[self.loss_], self.loss_opts_ or {})
