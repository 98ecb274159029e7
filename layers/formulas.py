"""The eval layer: a formula, or a function, of its sources."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, final

from tfengine.backend import tf
from tfengine.errors import OptionError
from tfengine.layers.activations import safe_exp, safe_log
from tfengine.network.alignment import common_layout
from tfengine.network.contexts import EmitContext, InferContext
from tfengine.network.layer import MultiSourceLayer, Plan
from tfengine.network.layout import align
from tfengine.options import parse_nested
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.dim import DimKind
from tfengine.tensor.tensor import Raw


@dataclass(frozen=True, kw_only=True)
class _OutType:
    """What differs from the broadcast of the sources. Each None in `shape` is the next of their dynamic axes."""

    dim: int | None = None
    shape: Sequence[int | None] | None = None
    dtype: str | None = None
    sparse: bool | None = None


@final
@dataclass(frozen=True, kw_only=True)
class EvalLayer(MultiSourceLayer):
    """In `eval`, `source(i)` is a source's value, laid out to broadcast against the output."""

    layer_class = "eval"
    makes_features = takes_extra_axes = True

    eval: str | Callable[..., Any]
    eval_locals: Mapping[str, Any] | None = None
    out_type: Mapping[str, Any] | None = None

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan:
        if not sources:
            raise OptionError("from", "is empty. Name at least one source.")
        return Plan(output=self._output(sources, ctx), needs_whole_sequences=True)

    def guess_output(self, known: Sequence[Tensor], ctx: InferContext) -> Tensor | None:
        return self._output(known, ctx) if known or self.out_type else super().guess_output(known, ctx)

    def _output(self, sources: Sequence[Tensor], ctx: InferContext) -> Tensor:
        stated = parse_nested("out_type", _OutType, self.out_type or {})
        x = common_layout(sources, ctx, allow_outer=True) if sources else Tensor(ctx.path, [batch_dim])
        size = stated.dim or (ctx.requested_dim.size if ctx.requested_dim else None)
        sparse = x.sparse if stated.sparse is None else stated.sparse
        wanted = (
            x.feature_dim if size in (None, x.dim) and x.feature_dim else ctx.new_dim("feature", size, DimKind.Feature)
        )
        if stated.shape is not None:
            x = x.with_dims([batch_dim, *self._dims_of(stated.shape, x, ctx)])
        elif sparse:
            x = x.without([x.feature_dim] if x.feature_dim else [])
        elif size:
            x = x.replacing({x.feature_dim: wanted}) if x.feature_dim else x.with_dims([*x.dims, wanted])
        labels = (x.sparse_dim if size in (None, x.dim) and x.sparse_dim else wanted) if sparse else None
        return x.with_type(stated.dtype or ("int32" if sparse and not x.sparse else x.dtype), labels)

    @staticmethod
    def _dims_of(shape: Sequence[int | None], like: Tensor, ctx: InferContext) -> list[Dim]:
        unused, dims = list(like.without([batch_dim]).dims), []
        for axis, size in enumerate(shape):
            if found := next((dim for dim in unused if dim.size == size), None):
                unused.remove(found)
            # A dynamic axis that no source has yet may come with a later sweep. If not, emit finds the rank wrong.
            dims += [found] if found else [ctx.new_dim(f"axis{axis}", size)] if size else []
        return dims

    def emit(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        def source(index: int, *, auto_convert: bool = True, as_data: bool = False) -> Any:
            x = sources[index]
            if as_data or not auto_convert:
                return x if as_data else x.raw_tensor
            if x.feature_dim and x.feature_dim not in plan.output.dims and x.dim not in (1, plan.output.dim):
                # The formula changes the features, so only the other axes are made to agree.
                rest = plan.output.without([plan.output.feature_dim] if plan.output.feature_dim else [])
                return align(x, rest.with_dims([*rest.dims, x.feature_dim]))
            return align(x, plan.output)

        names = {"source": source, **(self.eval_locals or {})}
        if callable(self.eval):
            return self.eval(**names)
        return eval(self.eval, {"tf": tf, "safe_log": safe_log, "safe_exp": safe_exp, "where_bc": tf.where, **names})
