"""Variational noise and dropout on the parameters, for training."""

from tfengine.backend import tf
from tfengine.network.plan.nodes import ParamNoise
from tfengine.network.plan.planning import NetworkPlan
from tfengine.network.protocol.build import Build
from tfengine.tensor.tensor import Raw


def emit_noisy_params(plan: NetworkPlan, build: Build) -> dict[tuple[str, str], Raw]:
    """Return the values that replace variables in this training step, by the layer's path and the parameter's name.

    They are drawn before any loop, so all steps of a loop see the same weights. Running statistics get no noise.
    """
    noisy = {}
    for path, node in plan.layers.items():
        noise = node.parsed.variables.noise
        for name, param in node.params.items():
            if param.trainable and (noise.param_variational_noise or noise.param_dropout):
                value = build.variables[plan.variable_name(path, name)]
                noisy[path, name] = _with_noise(value, noise, f"{path}/{name}", build)
    return noisy


def _with_noise(value: Raw, noise: ParamNoise, name: str, build: Build) -> Raw:
    if noise.param_variational_noise:
        seed = build.seed_for(f"{name}/variational noise", ())
        value = value + tf.random.stateless_normal(value.shape, seed, 0.0, noise.param_variational_noise, alg="philox")
    if noise.param_dropout and value.shape.rank >= noise.param_dropout_min_ndim:
        keep = build.uniform(value.shape, f"{name}/dropout") >= noise.param_dropout
        value = value * (tf.cast(keep, value.dtype) / (1 - noise.param_dropout))
    return value
