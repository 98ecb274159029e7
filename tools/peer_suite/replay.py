"""Build the written configs in RETURNN, and record their variables, output shapes and values."""

import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from attempts import attempt, note

stubbed_ops: list[str] = []


def stub_native_ops() -> None:
    """Replace RETURNN's compiled ops by placeholders, since compiling them takes minutes."""
    import tensorflow as tf
    from returnn.tf import native_op

    def make_op(maker: Any, grad_func: Any = None) -> Callable[..., Any]:
        def op(*inputs: Any, **_: Any) -> Any:
            stubbed_ops.append(maker.op_name)
            tensors, outputs = [tf.convert_to_tensor(x) for x in inputs], []
            for info in maker.description.out_info:
                shape = [tensors[n[0]].shape[n[1]] if isinstance(n, tuple) else n for n in info["shape"]]
                outputs.append(tf.compat.v1.placeholder(info.get("dtype", "float32"), shape))
            return outputs if len(outputs) > 1 else outputs[0]

        return op

    native_op.OpMaker.make_op = make_op


def replay_all(out: Path) -> None:
    """Replay each written config that is not a duplicate of another."""
    known = set()
    for seen in sorted(out.glob("*.seen")):
        path = seen.with_suffix(".py")
        flags = [json.loads(seen.read_text())[flag] for flag in ("train", "eval", "search")]
        if (key := f"{flags}{path.read_text()}") in known:
            note(out, path.stem, "duplicate")
        else:
            attempt(out, path.stem, replay, path, out)
        known.add(key)
        seen.unlink()


def replay(path: Path, out: Path) -> None:
    """Build a written config in RETURNN. If it matches the test's own network, store it as a case."""
    import tensorflow as tf
    from returnn.config import Config, set_global_config
    from returnn.tf.network import TFNetwork
    from returnn.tf.util.basic import get_global_train_flag_placeholder
    from returnn.util.basic import BehaviorVersion

    facts, config = json.loads(path.with_suffix(".seen").read_text()), Config()
    config.typed_dict["__file__"] = str(path)
    set_global_config(config)
    exec(compile(path.read_text(), path, "exec"), config.typed_dict)
    stubbed_ops.clear()
    BehaviorVersion._reset()
    BehaviorVersion.set(config.typed_dict["behavior_version"])
    with tf.Graph().as_default():
        train = get_global_train_flag_placeholder() if facts["train"] == "dynamic" else facts["train"]
        net = TFNetwork(config=config, train_flag=train, eval_flag=facts["eval"], search_flag=facts["search"])
        net.construct_from_dict(layers := config.typed_dict["network"])
        result = json.loads(json.dumps(result_of(net, layers)))
        if any(facts.get(key, value) != value for key, value in result.items()):
            return note(out, path.stem, "replay differs")
        if not result["outputs"]:
            return note(out, path.stem, "no output layer")
        path.with_suffix(".json").write_text(json.dumps(facts | result, indent=1))
        note(out, path.stem, "case")
        try:
            if not stubbed_ops:
                store_numbers(net, result["outputs"], path.with_suffix(".npz"))
        except Exception as error:
            note(out, path.stem, "case without numbers", error)


def result_of(net: Any, layers: dict[str, Any]) -> dict[str, Any]:
    """Return the shapes of the variables and output layers that RETURNN has built."""
    roots = [
        name
        for name, layer in layers.items()
        if name in net.layers and (name == "output" or layer.get("loss") or layer.get("is_output_layer"))
    ]
    outputs = {name: net.layers[name].output for name in roots}
    return {
        "variables": {p.name[:-2]: p.shape.as_list() for p in saved_variables(net)},
        "outputs": {
            k: {"shape": x.batch_shape, "dtype": x.dtype, "labels": x.dim if x.sparse else None}
            for k, x in outputs.items()
        },
    }


def saved_variables(net: Any) -> list[Any]:
    """Return the variables that RETURNN would write to a checkpoint."""
    saved = {id(p) for p in net.get_saveable_params_list()}
    return [p for p in net.get_params_list() if id(p) in saved]


def store_numbers(net: Any, names: Iterable[str], path: Path) -> None:
    """Run the network on a random padded batch, and store inputs, variables and outputs if they are repeatable."""
    import tensorflow as tf

    random = np.random.RandomState(1)
    arrays: dict[str, Any] = {}
    feed: dict[Any, Any] = {net.extern_data.get_batch_info().dim: 3}
    feed = {key: value for key, value in feed.items() if isinstance(key, tf.Tensor)}
    feed |= {} if isinstance(net.train_flag, bool) else {net.train_flag: False}
    for key, x in net.extern_data.data.items():
        if x.placeholder is None or x.placeholder.op.type != "Placeholder":
            continue
        shape = [3 if dim.is_batch_dim() else dim.dimension or 13 for dim in x.dims]
        value = (
            random.normal(size=shape)
            if "float" in x.dtype
            else random.randint(0, x.dim if x.sparse and x.dim else 2, shape)
        )
        feed |= {dim.dyn_size: [13, 11, 8] for dim in x.dims if dim.is_dynamic_seq_length()}
        for axis in x.get_dynamic_axes():
            for seq, length in enumerate([13, 11, 8]):  # padding is zero, as in a real batch
                np.moveaxis(value, (x.batch_dim_axis, axis), (0, 1))[seq, length:] = 0
        feed[x.placeholder] = arrays[f"in:{key}"] = value.astype(x.dtype)
    fetches = {}
    for name in names:
        x = net.layers[name].output
        fetches[f"out:{name}"], valid = x.placeholder, tf.ones_like(x.placeholder, dtype="bool")
        for axis in x.get_dynamic_axes():
            valid &= x.get_sequence_mask_broadcast(axis=axis)
        fetches[f"valid:{name}"] = valid
    with tf.compat.v1.Session() as session:
        session.run([tf.compat.v1.global_variables_initializer(), tf.compat.v1.tables_initializer()], feed)
        for p in saved_variables(net):
            value = session.run(p)
            value = value + random.uniform(0.05, 0.2, value.shape).astype(value.dtype) * (not np.ptp(value))
            p.load(value, session)
            arrays[f"var:{p.name[:-2]}"] = value
        first, second = session.run(fetches, feed), session.run(fetches, feed)
    if all(np.array_equal(first[key], second[key]) for key in first):
        np.savez(path, **arrays, **first)
