"""Compute the initial values that are the output of a layer, in a graph of their own."""

from collections.abc import Collection

from tfengine.backend import tf
from tfengine.network.emit.layers import emit_layer
from tfengine.network.emit.values import Values
from tfengine.network.plan.layer_errors import errors_in_layer
from tfengine.network.plan.planning import NetworkPlan
from tfengine.network.protocol.build import Build
from tfengine.network.protocol.layout import align
from tfengine.network.protocol.lengths import LengthScope
from tfengine.network.user_code.per_sequence import run_user_code
from tfengine.tensor.tensor import Arrays


def computed_initial_values(plan: NetworkPlan, names: Collection[str], others: Arrays, seed: int) -> Arrays:
    """Return the initial values of the variables `names`. `others` has the values of all other variables."""
    needed = {path for name in names for path in plan.initializing_layers(name)}
    with tf.Graph().as_default():
        variables, feed = {}, {}
        for name, array in others.items():
            variables[name] = tf.compat.v1.placeholder(plan.variables[name].param.dtype, array.shape)
            feed[variables[name]] = array
        step = tf.constant(0, tf.int64)
        build = Build(
            training=False, seed=seed, step=step, scope=LengthScope(), variables=variables, run_user_code=run_user_code
        )
        values = Values(plan, build, {})
        owned = {plan.variables[name].layer: name for name in names}
        for path, node in plan.layers.items():  # each comes after those that it reads
            with errors_in_layer(path, node.parsed.class_name):
                if path in owned:
                    param = plan.variables[owned[path]].param
                    assert param.initial_output
                    role, layout = param.initial_output
                    initial = align(values.outputs[node.parsed.refs[role]], layout)
                    variables[owned[path]] = tf.broadcast_to(tf.cast(initial, param.dtype), param.shape)
                if path in needed:
                    values.outputs[path] = emit_layer(node, values)
        with tf.compat.v1.Session(config=tf.compat.v1.ConfigProto(device_count={"GPU": 0})) as session:
            return session.run({name: variables[name] for name in names}, feed)
