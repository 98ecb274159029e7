"""The eval layer: a formula, or a function, of its sources."""

import builtins
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, final

from tfengine.backend import tf
from tfengine.errors import OptionError, suggest
from tfengine.layers.activations import safe_exp, safe_log
from tfengine.network.protocol.alignment import common_layout, match_axes
from tfengine.network.protocol.contexts import EmitContext, InferContext, LayerContext
from tfengine.network.protocol.expressions import evaluate, free_names, is_elementwise
from tfengine.network.protocol.layer import MultiSourceLayer, Plan
from tfengine.network.protocol.layout import align, arrange
from tfengine.network.protocol.out_type import OutType
from tfengine.options import call_with_accepted, parse_nested
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.axes import with_batch_axis
from tfengine.tensor.tensor import Raw

_FUNCTIONS = {"safe_log": safe_log, "safe_exp": safe_exp, "where_bc": lambda *values: tf.where(*values)}


@final
@dataclass(frozen=True, kw_only=True)
class EvalLayer(MultiSourceLayer):
    """A formula or a function, `eval`, in which `source(i)` is a source's value, laid out as the output.

    `source` also takes `auto_convert=False` for the value as it is, `enforce_batch_major=True`, and `as_data=True` for
    the value with its description. A formula sees `tf`, `safe_log`, `safe_exp`, `where_bc` and `eval_locals`. The
    output is like the sources, unless `out_type` says otherwise: a dict with `dim`, `shape`, `dtype`, `sparse` and the
    positions `batch_dim_axis`, `time_dim_axis` and `feature_dim_axis`, or a function that returns a description.
    """

    layer_class = "eval"
    makes_features = takes_extra_axes = runs_users_code = True

    eval: str | Callable[..., Any]
    eval_locals: Mapping[str, Any] | None = None
    out_type: Mapping[str, Any] | Callable[..., Any] | None = None

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan:
        if not sources and not self.out_type:
            raise OptionError("from", 'is empty. Name at least one source, or give an "out_type".')
        if isinstance(self.eval, str):
            self._borrowed_names(self.eval, ctx)
            for index in map(int, re.findall(r"(?<![\w.])source\((\d{1,9})[,)]", self.eval)):
                _check_index(index, sources)
        output = self._output(sources, ctx)
        folds = callable(self.eval) or not is_elementwise(self.eval, "eval")  # it may count on the batch coming first
        known = {root for x in sources for dim in x.dims for root in dim.dynamic_roots()}
        own = tuple(dim for dim in output.dynamic_dims if dim.generated and dim.dynamic_roots()[0] not in known)
        # As it is, ":i" is a single number, which it can be only within the loop.
        may_ask = callable(self.eval) or "auto_convert" in self.eval
        counters = [index for index, x in enumerate(sources) if may_ask and ctx.is_step_index(x)]
        return Plan(
            output=output,
            axes=own,
            details=counters,
            has_own_lengths=bool(own or counters),
            folds_beam=folds,
            needs_whole_sequences=True,
        )

    def guess_output(self, known: Sequence[Tensor], ctx: InferContext) -> Tensor | None:
        can_tell = (known or self.out_type) and not callable(self.out_type)
        return self._output(known, ctx) if can_tell else super().guess_output(known, ctx)

    def _output(self, sources: Sequence[Tensor], ctx: InferContext) -> Tensor:
        size = ctx.requested_dim.size if ctx.requested_dim else None
        stated = self.out_type
        if callable(stated):
            offered = {"name": ctx.name, "n_out": size, "sources": [ctx.dialect.layer(x, ctx) for x in sources]}
            offered["network"] = getattr(ctx.dialect.layer(None, ctx), "network", None)
            stated = call_with_accepted("out_type", stated, offered | dict(self.eval_locals or {}))
            if not isinstance(output := ctx.dialect.described(stated, sources, ctx), Tensor):
                raise OptionError("out_type", f"has to return the description of a tensor, found {stated!r}.")
            return output.copy_template()
        like = common_layout(sources, ctx, allow_outer=True) if sources else Tensor(ctx.path, [batch_dim])
        return parse_nested("out_type", OutType, stated or {}).applied_to(like, ctx, size=size, in_loop=ctx.in_loop)

    def _borrowed_names(self, formula: str, ctx: LayerContext) -> dict[str, Any]:
        """What the formula needs from the dialect."""
        own = {"source", "self", "tf", *_FUNCTIONS, *(self.eval_locals or ())}
        lacking = free_names(formula, "eval") - own - set(vars(builtins))
        offered = ctx.dialect.functions() if lacking else {}
        for name in sorted(lacking - set(offered)):
            hint = suggest(name, {*own, *offered}, most=8)
            raise OptionError("eval", f'the name "{name}" is unknown. {hint} "eval_locals" adds names.')
        return {name: offered[name] for name in lacking}

    def emit(self, plan: Plan, sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        def source(
            index: int,
            *,
            auto_convert: bool = True,
            enforce_batch_major: bool = False,
            as_data: bool = False,
            as_layer: bool = False,
        ) -> Any:
            _check_index(index, sources)
            if not auto_convert and not (as_data or as_layer) and index in plan.details:
                return tf.reshape(sources[index].raw_tensor, [-1])[0]
            x = _converted(sources[index], plan.output, ctx) if auto_convert and not as_layer else sources[index]
            if enforce_batch_major:
                x = with_batch_axis(x, 0).with_value(arrange(x.raw_tensor, x.dims, with_batch_axis(x, 0).dims))
            return ctx.dialect.layer(x, ctx) if as_layer else ctx.dialect.data(x) if as_data else x.raw_tensor

        names: dict[str, Any] = {"source": source, **(self.eval_locals or {})}
        wanted = (
            free_names(self.eval, "eval") if isinstance(self.eval, str) else inspect.signature(self.eval).parameters
        )
        if "self" in wanted or (callable(self.eval) and inspect.getfullargspec(self.eval).varkw):
            names["self"] = ctx.dialect.layer(plan.output, ctx, sources)
        if callable(self.eval):
            raw = call_with_accepted("eval", self.eval, names)
        else:
            names = {
                "tf": ctx.dialect.tensorflow(self.eval),
                **_FUNCTIONS,
                **self._borrowed_names(self.eval, ctx),
                **names,
            }
            raw = evaluate(self.eval, "eval", names)
        if raw is None:
            raise OptionError("eval", "gives None. Return the layer's value.")
        raw = tf.convert_to_tensor(raw.raw_tensor if isinstance(raw, Tensor) else raw)
        if isinstance(self.out_type, Mapping) and "dtype" in self.out_type and raw.dtype.name != plan.output.dtype:
            raw = tf.cast(raw, plan.output.dtype)
        for dim in plan.axes:
            size = tf.shape(raw)[plan.output.axis(dim)]
            if not ctx.has_lengths(dim):
                ctx.define_lengths(dim, tf.fill([ctx.size(batch_dim)], size), size)
        return raw


def _check_index(index: int, sources: Sequence[Tensor]) -> None:
    if not 0 <= index < len(sources):
        raise OptionError("eval", f'there is no source({index}): "from" names {len(sources)}.')


def _converted(x: Tensor, output: Tensor, ctx: EmitContext) -> Tensor:
    """`x` with the output's axes, of size 1 where it lacks them. One that does not fit them stays as it is."""
    layout = output
    if x.feature_dim and x.feature_dim not in output.dims and x.dim not in (1, output.dim):
        # The formula changes the features, so only the other axes are made to agree.
        own_features = output.feature_dim
        layout = (
            output.replacing({own_features: x.feature_dim})
            if own_features
            else output.with_dims([*output.dims, x.feature_dim])
        )
    pairs = match_axes(x, layout, named_by_size=True)
    if len(pairs) < len(x.dims):
        return x
    own = {theirs: ours for ours, theirs in pairs.items()}
    dims = [own.get(dim) or Dim.generate(ctx.path, f"unit{axis}", 1) for axis, dim in enumerate(layout.dims)]
    return x.with_dims(dims).with_value(align(x, layout))
