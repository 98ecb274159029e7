"""Compute the parameters that `reuse_params` derives from a layer's output, or by a function of the user's."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tfengine.backend import tf
from tfengine.errors import OptionError
from tfengine.network.plan.nodes import LayerNode
from tfengine.network.plan.planning import NetworkPlan
from tfengine.network.plan.reuse_params import Reuse
from tfengine.network.protocol.build import Build
from tfengine.network.protocol.layout import arrange
from tfengine.options import call_with_accepted
from tfengine.tensor import Tensor
from tfengine.tensor.tensor import Raw


@dataclass(frozen=True)
class ParamOwner:
    """A layer, as a `custom` function sees it."""

    name: str
    output: Tensor
    params: Mapping[str, Raw]


def derived_params(node: LayerNode, plan: NetworkPlan, build: Build, outputs: Mapping[str, Tensor]) -> dict[str, Raw]:
    """Return the layer's derived parameters, without those whose `layer_output` is not in `outputs` yet."""
    params = {}
    for name in node.all_params:
        reuse = node.parsed.variables.source_of(name)
        if reuse.custom:
            with (
                build.step.graph.as_default()
            ):  # it depends only on variables, so it need not run in each step of a loop
                params[name] = _call_custom(name, reuse, node, plan, build)
        elif reuse.layer_output and (x := outputs.get(reuse.layer_output)):
            if len(x.dims) > len(plan.outputs[reuse.layer_output].dims):
                problem = f'"{x.name}" differs between the steps or hypotheses of the loop. Compute it outside.'
                raise OptionError("reuse_params", problem)
            params[name] = arrange(x.raw_tensor, x.dims, reuse.shape or x.dims)
    return params


def _call_custom(name: str, reuse: Reuse, node: LayerNode, plan: NetworkPlan, build: Build) -> Raw:
    assert reuse.custom
    base_layer, shape = _param_owner(node.parsed.path, plan, build), tuple(node.all_params[name].shape)
    full_name = node.parsed.variables.prefix + name

    def getter(name: str = full_name, shape: Any = shape, **_: Any) -> Raw:
        if name != full_name or not reuse.has_variable or tuple(shape) != tuple(plan.variables[name].param.shape):
            problem = f'"custom" can get only "{full_name}" in its own shape, and has to declare the argument "getter".'
            raise OptionError("reuse_params", f'{problem} Make other variables with a "variable" layer.')
        return build.variables[name]

    offered = {
        "base_layer": base_layer,
        "reuse_layer": _param_owner(reuse.reuse_layer, plan, build) if reuse.reuse_layer else None,
        "name": name,
        "full_name": full_name,
        "shape": shape,
        "dtype": tf.float32,
        "getter": getter,
    }
    value = call_with_accepted("reuse_params", reuse.custom, offered)
    if not tf.is_tensor(value) or not value.shape.is_compatible_with(shape):
        raise OptionError("reuse_params", f'"custom" has to return "{name}" in the shape {list(shape)}, found {value}.')
    return tf.ensure_shape(value, shape)


def _param_owner(path: str, plan: NetworkPlan, build: Build) -> ParamOwner:
    """Return a layer with its variables. Those of the layers inside it have keys such as "inner/W"."""
    params: dict[str, Raw] = {}
    for inner_path, node in plan.layers.items():
        if inner_path == path or inner_path.startswith(f"{path}/"):
            prefix = f"{inner_path}/".removeprefix(f"{path}/")
            params |= {prefix + key: build.variables[plan.variable_name(inner_path, key)] for key in node.params}
    return ParamOwner(path.rpartition("/")[2], plan.outputs[path], params)
