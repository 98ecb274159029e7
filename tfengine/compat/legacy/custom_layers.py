"""Run layer classes that are written against RETURNN's base classes.

Such a class creates its variables and its output in its constructor. To find its variables, the constructor first runs
in a temporary graph. In the real graph, `tf.get_variable` then returns the engine's variables to it.
"""

import dataclasses
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tfengine.backend import tf
from tfengine.compat.legacy.data import Data
from tfengine.compat.legacy.functions import DrawnInitializer
from tfengine.errors import UserError
from tfengine.layers import register_layer_class as register_native
from tfengine.network.plan.common_options import InputOptions
from tfengine.network.plan.shapes.layer_inputs import infer_input
from tfengine.network.protocol.build import Build
from tfengine.network.protocol.contexts import EmitContext, InferContext
from tfengine.network.protocol.initializers import Initializer, Sampler
from tfengine.network.protocol.layer import BaseLayer, Layer, MultiSourceLayer, Param, Plan
from tfengine.network.protocol.lengths import LengthScope
from tfengine.network.protocol.out_type import OutType
from tfengine.network.user_code.locality import keeps_frames_apart
from tfengine.network.user_code.per_sequence import run_user_code
from tfengine.options import parse_nested
from tfengine.tensor import Tensor, batch_dim
from tfengine.tensor.tensor import Raw

__all__ = [
    "LayerBase",
    "_ConcatInputLayer",
    "auto_register_layer_classes",
    "get_concat_sources_data_template",
    "register_layer_class",
]
_UNSET: Any = object()


class PreviousLayer:
    """The layer in the previous step of its loop, of which only the state is known."""

    def __init__(self, state: Mapping[str, Raw]) -> None:
        self.rec_vars_outputs = dict(state)

    @property
    def output(self) -> Data:
        raise UserError('"_rec_previous_layer.output" is not supported. Keep the value in "rec_vars_outputs".')


class LayerBase:
    """The base class of RETURNN's layers. A subclass sets `self.output.placeholder` in its constructor."""

    layer_class: ClassVar[str | None] = None
    recurrent: ClassVar[bool] = False

    def __init__(
        self,
        *,
        name: str,
        network: Any,
        sources: Sequence[Any],
        output: Data,
        n_out: int | None = None,
        rec_previous_layer: PreviousLayer | None = None,
    ) -> None:
        self.name, self.network, self.sources, self.output = name, network, sources, output
        self.params: dict[str, Raw] = {}
        self._rec_previous_layer = rec_previous_layer
        self.rec_vars_outputs: dict[str, Raw] = {}

    @classmethod
    def get_rec_initial_extra_outputs(cls, **options: Any) -> dict[str, Raw]:
        """Return the state before a loop's first step. Each part is [B, ...]."""
        return {}

    @classmethod
    def get_rec_initial_extra_outputs_shape_invariants(cls, **options: Any) -> dict[str, Any]:
        """Return the shapes of the parts of the state whose sizes change from step to step."""
        return {}

    def var_creation_scope(self) -> AbstractContextManager[None]:
        return nullcontext()

    def add_param(self, param: Raw, axes_split_info: Sequence[Sequence[int]] | None = None) -> Raw:
        """Record a variable from `tf.get_variable` as a parameter of this layer, and return it."""
        if isinstance(param, tf.Variable):
            raise UserError("makes a tf.Variable, which is not supported. Use tf.compat.v1.get_variable.")
        name = getattr(param, "variable_name", param.name)
        self.params[name], param.parts = param, axes_split_info
        return param

    @classmethod
    def transform_config_dict(cls, d: dict[str, Any], network: Any, get_layer: Callable[[str], Any]) -> None:
        """Replace the options in `d` that name layers by those layers. A subclass with such options overrides this."""

    @classmethod
    def get_out_data_from_opts(cls, *, sources: Sequence[Any], n_out: int | None = None, **options: Any) -> Tensor:
        """Return the template of the output: that of the first source, changed by `n_out` and `out_type`."""
        stated = parse_nested("out_type", OutType, options.get("out_type") or {})
        return stated.apply(sources[0].output, sources[0].network._ctx, size=n_out)


class _ConcatInputLayer(LayerBase):
    """The base class of RETURNN's layers that read their concatenated sources as `self.input_data`."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.input_data = self.sources[0].output


def get_concat_sources_data_template(src_layers: Sequence[Any], name: str | None = None) -> Data:
    """Return the template of the sources after concatenating them along the feature axis."""
    joined = infer_input([source.output for source in src_layers], InputOptions(), src_layers[0].network._ctx)
    return Data.of(joined).copy_template(name)


class _Details(NamedTuple):
    n_out: int | None
    is_framewise: bool
    step_input: Tensor | Sequence[Tensor] = ()
    """For a layer that steps, the description of its input."""


class _Adapter:
    """Implements tfengine's layer protocol by running the RETURNN-style class `legacy`."""

    legacy: ClassVar[type[LayerBase]]
    makes_features = runs_users_code = True

    def _options(self, get_layer: Callable[[str], Any]) -> dict[str, Any]:
        """Return the options that the user has set, with layer names resolved by `get_layer`."""
        options = {name: value for name, value in vars(self).items() if value is not _UNSET}
        self.legacy.transform_config_dict(options, network=None, get_layer=get_layer)
        return options

    def references(self) -> dict[str, str]:
        names: list[str] = []
        self._options(names.append)
        return {name: name for name in names}

    def _arguments(self, x: Tensor | Sequence[Tensor], ctx: InferContext | EmitContext, size: int | None) -> Any:
        """Return the keyword arguments for the legacy class. `size` is its `n_out`."""
        tensors = [x] if isinstance(x, Tensor) else x
        sources = [ctx.dialect.layer(tensor, ctx) for tensor in tensors]
        options = self._options(lambda name: ctx.dialect.layer(ctx.refs[name], ctx))
        network = ctx.dialect.layer(None, ctx).network
        arguments = {**options, "name": ctx.name, "network": network, "sources": sources}
        if size:
            arguments["n_out"] = size
        return arguments

    def infer(self, x: Tensor | Sequence[Tensor], ctx: InferContext) -> Plan:
        """Plan the layer. One that keeps a state in a loop can be hoisted if it also takes whole sequences."""
        sources = [x] if isinstance(x, Tensor) else x
        own_classes = [cls for cls in self.legacy.__mro__ if cls is not LayerBase]
        has_state = any("get_rec_initial_extra_outputs" in vars(cls) for cls in own_classes)
        if not (sources and ctx.steps_through(sources[0]) and (has_state or self.legacy.recurrent)):
            return self._infer(x, ctx)
        if isinstance(x, Tensor):
            time = ctx.new_dim("steps", None)
            sequence = x.with_dims([time, *x.dims], time_dim=time)
            with suppress(Exception):  # the trial of a single step, below, reports a fault
                plan = self._infer(sequence, dataclasses.replace(ctx, in_loop=False, hoisted_steps=time))
                details = plan.details._replace(step_input=x)
                if time in plan.output.dims and not plan.axes:
                    output = plan.output.without([time])
                    return dataclasses.replace(plan, output=output, details=details, steps=True, folds_beam=True)
        return self._infer(x, ctx, steps=True)

    def first_state(self, plan: Plan, ctx: EmitContext) -> dict[str, Raw]:
        return self._first_state(plan.details.step_input, plan.details.n_out, ctx, _supplier(ctx))

    def _first_state(self, x: Any, size: int | None, ctx: EmitContext, supply: Any) -> dict[str, Raw]:
        arguments = self._arguments(x, ctx, size) | {"rec_layer": ctx.dialect.layer(None, ctx)}
        arguments["rec_layer"].var_creation_scope = nullcontext
        with _variables_from(supply):
            state = self.legacy.get_rec_initial_extra_outputs(batch_dim=ctx.size(batch_dim), **arguments)
        shapes = self.legacy.get_rec_initial_extra_outputs_shape_invariants(**arguments)
        relaxed = {}
        for name, raw in state.items():
            if not tf.is_tensor(raw) or not raw.shape.rank:
                raise UserError(f'the part "{name}" of its state has to be one tensor, with the batch axis first.')
            shape = shapes.get(name, [None, *(size or None for size in raw.shape[1:])])
            relaxed[name] = tf.compat.v1.placeholder_with_default(raw, shape)
        return relaxed

    def _infer(self, x: Tensor | Sequence[Tensor], ctx: InferContext, *, steps: bool = False) -> Plan:
        """Construct the layer in temporary graphs, for evaluation and training, to find its variables and its axes."""
        sources = [x] if isinstance(x, Tensor) else x
        size = ctx.requested_dim.size if ctx.requested_dim else None
        described = self.legacy.get_out_data_from_opts(**self._arguments(x, ctx, size))
        output, params = ctx.dialect.to_tensor(described, sources, ctx), dict[str, Param]()
        if ctx.hoisted_steps:  # its own axes have to be the same with any name and position of the time axis
            others = output.without([ctx.hoisted_steps]).dims
            own = [dim for dim in others if dim.is_static() and dim not in sources[0].dims]
            output = output.replacing({dim: ctx.new_dim(f"axis{others.index(dim)}", dim.size, dim.kind) for dim in own})

        def declare(name: str, shape: Sequence[int], initializer: Any, trainable: bool | None) -> Raw:
            params.setdefault(
                name, Param([int(size) for size in shape], _convert_initializer(initializer), trainable is not False)
            )
            return tf.compat.v1.placeholder(tf.float32, shape)

        is_framewise = True
        for training in (False, True):
            with tf.Graph().as_default() as graph:
                trial, stand_ins = _placeholder_context(sources, ctx, training=training)
                first_op = len(graph.get_operations())
                inputs = stand_ins[0] if isinstance(x, Tensor) else stand_ins
                state = self._first_state(x, size, trial, declare) if steps else None
                built = self._construct(inputs, output, trial, size, declare, state)
            given = [lengths for source in (*stand_ins, *trial.refs.values()) for lengths in source.lengths.values()]
            is_framewise &= keeps_frames_apart(graph.get_operations()[first_op:], given)
        # An axis whose lengths the layer has computed becomes a new Dim.
        own = [dim for dim, lengths in built.output.lengths.items() if not any(lengths is other for other in given)]
        own += [dim for dim in output.dynamic_dims if not trial.has_lengths(dim) and dim not in own]
        renamed = {dim: ctx.new_dim(f"own{output.axis(dim)}", None) for dim in own}
        params = {
            name: dataclasses.replace(param, parts=getattr(built.params.get(name), "parts", None))
            for name, param in params.items()
        }
        return Plan(
            output=output.replacing(renamed),
            params=params,
            axes=tuple(renamed.values()),
            details=_Details(size, is_framewise, x if steps else ()),
            steps=steps,
            stays_in_loop=steps,
            folds_beam=steps,
            needs_whole_sequences=self.legacy.recurrent,
        )

    def is_framewise(self, plan: Plan) -> bool:
        return bool(plan.details.is_framewise)

    def emit(self, plan: Plan, x: Tensor | Sequence[Tensor], ctx: EmitContext) -> Raw:
        state = ctx.state if plan.steps else None
        built = self._construct(x, plan.output, ctx, plan.details.n_out, _supplier(ctx), state)
        if state is not None:
            if missing := state.keys() - built.rec_vars_outputs.keys():
                raise UserError(f'{self.legacy.__name__} sets no self.rec_vars_outputs["{min(missing)}"].')
            state.update({name: built.rec_vars_outputs[name] for name in state})
        raw = built.output.raw_tensor
        for dim in plan.axes:
            size = tf.shape(raw)[plan.output.axis(dim)]
            ctx.define_lengths(dim, built.output.lengths.get(dim, tf.fill([ctx.size(batch_dim)], size)), size)
        return raw

    def _construct(
        self, x: Any, output: Tensor, ctx: EmitContext, size: int | None, supply: Any, state: Mapping[str, Raw] | None
    ) -> LayerBase:
        """Run the legacy class's constructor. In a step of a loop, `state` is that of the previous step."""
        arguments = self._arguments(x, ctx, size)
        if state is not None:
            arguments["rec_previous_layer"] = PreviousLayer(state)
        with _variables_from(supply):
            built = self.legacy(**arguments, output=Data.of(output.copy_template()))
        if built.output.raw_tensor is None:
            raise UserError(f"{self.legacy.__name__} sets no self.output.placeholder.")
        return built


def _supplier(ctx: EmitContext) -> Callable[..., Raw]:
    return lambda name, *_: tf.identity(ctx.params[name])


def _variables_from(supply: Callable[..., Raw]) -> AbstractContextManager[Any]:
    """Return a scope in which `tf.get_variable` gives `supply(name, shape, initializer, trainable)`."""

    def getter(*_: Any, name: str, shape: Any = None, initializer: Any = None, **options: Any) -> Raw:
        value = supply(name, np.shape(initializer) if shape is None else shape, initializer, options["trainable"])
        value.variable_name = name
        return value

    scope = tf.compat.v1.VariableScope(False, custom_getter=getter)
    return tf.compat.v1.variable_scope(scope, auxiliary_name_scope=False)


def _placeholder_context(
    sources: Sequence[Tensor], ctx: InferContext, *, training: bool
) -> tuple[EmitContext, list[Tensor]]:
    """Return a context and sources in which every value that the layer can read is a placeholder."""
    placeholder, everything = tf.compat.v1.placeholder, [*sources, *ctx.refs.values()]
    lengths = {dim: placeholder(tf.int32, [None]) for x in everything for dim in x.dynamic_dims}
    values = [
        x.with_value(placeholder(x.dtype, x.batch_shape), {dim: lengths[dim] for dim in x.dynamic_dims})
        for x in everything
    ]
    build = Build(
        training=training,
        seed=0,
        step=placeholder(tf.int64, []),
        scope=LengthScope(values),
        variables={},
        run_user_code=run_user_code,
    )
    shared = {name: getattr(ctx, name) for name in ("path", "behavior_version", "batch_invariant", "dialect")}
    refs = dict(zip(ctx.refs, values[len(sources) :], strict=True))
    return EmitContext(**shared, refs=refs, build=build, params={}, variable_names={}), values[: len(sources)]


def _convert_initializer(initializer: Any) -> Initializer | Sampler:
    """Convert an initializer that was passed to `tf.get_variable` into one that the engine takes."""
    if isinstance(initializer, DrawnInitializer):
        return initializer.spec
    if not callable(initializer):
        return "glorot_uniform" if initializer is None else np.asarray(initializer)

    def sample(shape: Sequence[int], random: np.random.Generator) -> Any:
        with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
            graph.seed = int(random.integers(2**31))
            made: Any = initializer() if inspect.isclass(initializer) else initializer
            return session.run(made(list(shape), tf.float32))

    return sample


def register_layer_class(layer_class: type[Any]) -> None:
    """Register a RETURNN-style or a tfengine layer class. A constructor's named parameters become the options."""
    if issubclass(layer_class, BaseLayer):
        register_native(layer_class)
        return
    own = [cls for cls in layer_class.__mro__ if cls not in (LayerBase, _ConcatInputLayer, object)]
    parameters: dict[str, inspect.Parameter] = {}
    for cls in reversed([cls for cls in own if "__init__" in vars(cls)]):
        parameters |= inspect.signature(vars(cls)["__init__"]).parameters
    fields = [
        (name, Any) if parameter.default is parameter.empty else (name, Any, _UNSET)
        for name, parameter in parameters.items()
        if parameter.kind not in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        and name not in ("self", "name", "network", "sources", "output", "n_out")
    ]
    bases = (_Adapter, Layer if issubclass(layer_class, _ConcatInputLayer) else MultiSourceLayer)
    names = {"legacy": layer_class, "layer_class": layer_class.layer_class}
    register_native(
        dataclasses.make_dataclass(
            layer_class.__name__, fields, bases=bases, namespace=names, frozen=True, kw_only=True
        )
    )


def auto_register_layer_classes(vars_values: Iterable[Any] | Mapping[str, Any]) -> None:
    """Register each RETURNN-style layer class among these values, which usually are a config's globals."""
    for value in list(vars_values.values() if isinstance(vars_values, Mapping) else vars_values):
        if isinstance(value, type) and issubclass(value, LayerBase) and value.layer_class:
            register_layer_class(value)
