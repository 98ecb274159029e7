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
from tfengine.network.protocol.expressions import constant_factor, evaluate, free_names, is_elementwise
from tfengine.network.protocol.layer import MultiSourceLayer, Plan
from tfengine.network.protocol.layout import align, arrange
from tfengine.network.protocol.operations import Fusable, Scaling
from tfengine.network.protocol.out_type import OutType
from tfengine.options import call_with_accepted, parse_nested
from tfengine.tensor import Dim, Tensor, batch_dim
from tfengine.tensor.axes import with_batch_axis
from tfengine.tensor.tensor import Raw

_FUNCTIONS = {"safe_log": safe_log, "safe_exp": safe_exp, "where_bc": lambda *values: tf.where(*values)}
_StepIndices = Sequence[int]
"""The sources that are ":i", if the formula may read them as scalars."""


@final
@dataclass(frozen=True, kw_only=True)
class EvalLayer(Fusable, MultiSourceLayer[_StepIndices]):
    """Evaluates the formula or function `eval`, in which `source(i)` is a source's value, with the output's axes.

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
    allow_broadcast_all_sources: bool = True

    def infer(self, sources: Sequence[Tensor], ctx: InferContext) -> Plan[_StepIndices]:
        if not sources and not self.out_type:
            raise OptionError("from", 'is empty. Name at least one source, or give an "out_type".')
        if isinstance(self.eval, str):
            self._dialect_functions(self.eval, ctx)  # to report unknown names early
            for index in re.findall(r"(?<![\w.])source\((\d{1,9})[,)]", self.eval):
                _check_index(int(index), sources)
        output = self._infer_output(sources, ctx)
        known = {root for x in sources for dim in x.dims for root in dim.dynamic_roots()}
        new_dims = tuple(dim for dim in output.dynamic_dims if dim.generated and dim.dynamic_roots()[0] not in known)
        size_target = ctx.refs.get("size_target")
        if new_dims and size_target and size_target.time_dim:
            output, new_dims = output.replacing({new_dims[0]: size_target.time_dim}), new_dims[1:]
        # With `auto_convert=False`, ":i" is a scalar, which it can be only while the layer stays in its loop.
        may_read_raw = callable(self.eval) or "auto_convert" in self.eval
        step_indices = [index for index, x in enumerate(sources) if may_read_raw and ctx.is_step_index(x)]
        return Plan(
            output=output,
            axes=new_dims,
            details=step_indices,
            has_own_lengths=bool(new_dims or step_indices),
            may_span_steps=self._may_span_steps(sources, output) and not step_indices,
            folds_beam=callable(self.eval) or not is_elementwise(self.eval, "eval"),  # it may expect the batch first
            needs_whole_sequences=True,
        )

    def _may_span_steps(self, sources: Sequence[Tensor], output: Tensor) -> bool:
        """Return whether `out_type` may describe one result for all steps of a loop, such as a full-sum loss."""
        if callable(self.out_type):
            return True
        if not self.out_type or "shape" not in self.out_type or output.dynamic_dims:
            return False
        return batch_dim not in output.dims or any(x.sparse and x.dynamic_dims for x in sources)

    def guess_output(self, known: Sequence[Tensor], ctx: InferContext) -> Tensor | None:
        if (known or self.out_type) and not callable(self.out_type):
            return self._infer_output(known, ctx)
        return super().guess_output(known, ctx)

    def _infer_output(self, sources: Sequence[Tensor], ctx: InferContext) -> Tensor:
        size = ctx.requested_dim.size if ctx.requested_dim else None
        if not callable(self.out_type):
            like = (
                common_layout(sources, ctx, allow_outer=self.allow_broadcast_all_sources)
                if sources
                else Tensor(ctx.path, [batch_dim])
            )
            out_type = parse_nested("out_type", OutType, self.out_type or {})
            return out_type.apply(like, ctx, size=size, in_loop=ctx.in_loop)
        arguments = {
            "name": ctx.name,
            "n_out": size,
            "sources": [ctx.dialect.layer(x, ctx) for x in sources],
            "network": getattr(ctx.dialect.layer(None, ctx), "network", None),
            **(self.eval_locals or {}),
        }
        result = call_with_accepted("out_type", self.out_type, arguments)
        output = ctx.dialect.to_tensor(result, sources, ctx)
        if not isinstance(output, Tensor):
            raise OptionError("out_type", f"has to return the description of a tensor, found {result!r}.")
        return output.copy_template()

    def _dialect_functions(self, formula: str, ctx: LayerContext) -> dict[str, Any]:
        """Return the dialect's functions that the formula uses. A name that nothing defines is an error."""
        defined = {"source", "self", "tf", *_FUNCTIONS, *(self.eval_locals or ())}
        needed = free_names(formula, "eval") - defined - set(vars(builtins))
        functions = ctx.dialect.functions() if needed else {}
        if unknown := needed - set(functions):
            name = min(unknown)
            hint = suggest(name, {*defined, *functions}, most=8)
            raise OptionError("eval", f'the name "{name}" is unknown. {hint} "eval_locals" adds names.')
        return {name: functions[name] for name in needed}

    def operation(self, plan: Plan[_StepIndices]) -> Scaling | None:
        if callable(self.eval) or self.out_type:
            return None
        factor = constant_factor(self.eval, "eval", "source(0)", self.eval_locals or {})
        return None if factor is None else Scaling(factor)

    def emit(self, plan: Plan[_StepIndices], sources: Sequence[Tensor], ctx: EmitContext) -> Raw:
        raw = self._evaluate(plan, sources, ctx)
        if raw is None:
            raise OptionError("eval", "gives None. Return the layer's value.")
        raw = tf.convert_to_tensor(raw.raw_tensor if isinstance(raw, Tensor) else raw)
        if isinstance(self.out_type, Mapping) and "dtype" in self.out_type and raw.dtype.name != plan.output.dtype:
            raw = tf.cast(raw, plan.output.dtype)
        for dim in plan.axes:  # a new dynamic axis has no padding
            if not ctx.has_lengths(dim):
                size = tf.shape(raw)[plan.output.axis(dim)]
                ctx.define_lengths(dim, tf.fill([ctx.size(batch_dim)], size), size)
        return raw

    def _evaluate(self, plan: Plan[_StepIndices], sources: Sequence[Tensor], ctx: EmitContext) -> Any:
        """Return whatever the user's formula or function gives."""
        names: dict[str, Any] = {"source": _source_function(plan, sources, ctx), **(self.eval_locals or {})}
        if callable(self.eval):
            if "self" in inspect.signature(self.eval).parameters or inspect.getfullargspec(self.eval).varkw:
                names["self"] = ctx.dialect.layer(plan.output, ctx, sources)
            return call_with_accepted("eval", self.eval, names)
        if "self" in free_names(self.eval, "eval"):
            names["self"] = ctx.dialect.layer(plan.output, ctx, sources)
        functions = {"tf": ctx.dialect.tensorflow(self.eval), **_FUNCTIONS, **self._dialect_functions(self.eval, ctx)}
        return evaluate(self.eval, "eval", functions | names)


def _source_function(plan: Plan[_StepIndices], sources: Sequence[Tensor], ctx: EmitContext) -> Callable[..., Any]:
    """Return the function `source` of a formula."""

    def source(
        index: int,
        *,
        auto_convert: bool = True,
        enforce_batch_major: bool = False,
        as_data: bool = False,
        as_layer: bool = False,
    ) -> Any:
        _check_index(index, sources)
        x = sources[index]
        if index in plan.details and not (auto_convert or as_data or as_layer):
            return tf.reshape(x.raw_tensor, [-1])[0]
        if auto_convert and not as_layer:
            x = _align_to_output(x, plan.output, ctx)
        if enforce_batch_major:
            batch_major = with_batch_axis(x, 0)
            x = batch_major.with_value(arrange(x.raw_tensor, x.dims, batch_major.dims))
        if as_layer:
            return ctx.dialect.layer(x, ctx)
        return ctx.dialect.data(x) if as_data else x.raw_tensor

    return source


def _check_index(index: int, sources: Sequence[Tensor]) -> None:
    if not 0 <= index < len(sources):
        raise OptionError("eval", f'there is no source({index}): "from" names {len(sources)}.')


def _align_to_output(x: Tensor, output: Tensor, ctx: EmitContext) -> Tensor:
    """Return `x` with the output's axes, of size 1 where it lacks them. If it does not fit them, it is unchanged."""
    layout = output
    if x.feature_dim and x.feature_dim not in output.dims and x.dim not in (1, output.dim):
        # The formula changes the number of features, so only the other axes are aligned.
        if output.feature_dim:
            layout = output.replacing({output.feature_dim: x.feature_dim})
        else:
            layout = output.with_dims([*output.dims, x.feature_dim])
    pairs = match_axes(x, layout, named_by_size=True)
    if len(pairs) < len(x.dims):
        return x
    source_dim = {layout_dim: dim for dim, layout_dim in pairs.items()}
    dims = [source_dim.get(dim) or Dim.generate(ctx.path, f"unit{axis}", 1) for axis, dim in enumerate(layout.dims)]
    return x.with_dims(dims).with_value(align(x, layout))
