"""The files of one checkpoint: TensorFlow's bundle of parameters, and our training state beside it."""

import glob
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from tfengine.backend import tf
from tfengine.checkpoints.bundle_index import damaged, stored_shapes
from tfengine.checkpoints.conversions import Origin, origin_of
from tfengine.checkpoints.training_state import STATE, NewerFormatError, TrainingState, read_state, write_state
from tfengine.errors import CheckpointError, nearest
from tfengine.files import cannot_write, publish, scratch_name
from tfengine.tensor.tensor import Arrays

Shapes = Mapping[str, tuple[int, ...]]
_DATA = ".data-00000-of-00001"
ENDINGS = (".index", _DATA, ".meta", STATE)
"""In the order of removal. The state goes last, since it marks the files as ours."""


def checkpoint_exists(prefix: str) -> bool:
    """The index is written last and removed first, so it vouches for the other files."""
    return Path(f"{prefix}.index").is_file()


def write_checkpoint(prefix: str, parameters: Arrays, global_step: int, state: TrainingState | None = None) -> None:
    for name, value in parameters.items():
        if not np.isfinite(value).all():
            raise CheckpointError(
                f'{prefix} was not written: "{name}" is not finite. Lower the learning rate, or clip the gradients.'
            )
    scratch = str(scratch_name(Path(prefix)))
    try:
        Path(prefix).parent.mkdir(parents=True, exist_ok=True)
        with ThreadPoolExecutor(1) as beside:  # checksums take most of the time of both
            writing = beside.submit(write_state, Path(scratch + STATE), state) if state else None
            _save_bundle(scratch, {**parameters, "global_step": np.array(global_step, np.int64)})
            if writing:
                writing.result()
        remove_checkpoint(prefix)
        Path(f"{scratch}.meta").write_bytes(b"")  # RETURNN finds checkpoints by this file, and never reads it
        for suffix in [STATE] * bool(state) + [_DATA, ".meta", ".index"]:
            publish(Path(scratch + suffix), Path(prefix + suffix))
    except (OSError, tf.errors.OpError) as error:
        raise CheckpointError(cannot_write(prefix, error)) from error
    finally:
        for leftover in glob.glob(glob.escape(scratch) + "*"):
            Path(leftover).unlink()


def remove_checkpoint(prefix: str) -> None:
    for suffix in ENDINGS:
        Path(prefix + suffix).unlink(missing_ok=True)


def read_checkpoint(prefix: str, shapes: Shapes, optional: Collection[str] = ()) -> tuple[Arrays, int]:
    """The variables named in `shapes`, and the global step."""
    stored = stored_shapes(prefix)
    origins = check_variables(prefix, shapes, stored, optional)
    try:
        reader, arrays = tf.train.load_checkpoint(prefix), {}
        for name, origin in origins.items():
            values = [reader.get_tensor(part) for part in origin.names]
            arrays[name] = origin.convert(shapes[name], *values) if origin.convert else values[0]
        step = int(reader.get_tensor("global_step")) if "global_step" in stored else 0
    except (tf.errors.OpError, RuntimeError, ValueError, IndexError) as error:
        raise damaged(prefix) from error
    _check_shapes(prefix, {name: shapes[name] for name in arrays}, {name: np.shape(x) for name, x in arrays.items()})
    return arrays, step


def check_variables(prefix: str, shapes: Shapes, stored: Shapes, optional: Collection[str] = ()) -> dict[str, Origin]:
    """Where the checkpoint has each variable. The shapes of those that need a conversion show only afterwards."""
    origins = {name: origin for name in shapes if (origin := origin_of(name, stored))}
    found = {name: shapes[name] if x.convert else stored[x.names[0]] for name, x in origins.items()}
    wanted = {name: shape for name, shape in shapes.items() if name in origins or name not in optional}
    _check_shapes(prefix, wanted, {**stored, **found})
    return origins


def find_damage(prefix: str, *, with_state: bool) -> str | None:
    """What is damaged, if anything. TensorFlow and the zip format both compare checksums as they read."""
    try:
        read_checkpoint(prefix, stored_shapes(prefix))
    except CheckpointError:
        return "its .index or .data file is damaged"
    try:
        if with_state and not read_state(prefix) and ".step" in Path(prefix).suffix:
            return f"its {STATE} file is missing"
    except NewerFormatError:
        raise
    except CheckpointError:
        return f"its {STATE} file is damaged"
    return None


def _check_shapes(prefix: str, wanted: Shapes, stored: Shapes) -> None:
    wrong = [name for name in wanted if stored.get(name) != wanted[name]]
    if not wrong:
        return
    name = wrong[0]
    if name in stored:
        problem = f'"{name}" has shape {list(stored[name])} there, but {list(wanted[name])} in the network'
    else:
        other = nearest(name, set(stored) - set(wanted))
        problem = f'it lacks "{name}"' + (f', but has "{other}"' if other else "")
    more = f" ({len(wrong) - 1} more differ)" if len(wrong) > 1 else ""
    raise CheckpointError(
        f"{prefix}: the checkpoint is of another network: {problem}{more}. "
        'Use the network that it was trained with, or point "model" and "load" elsewhere.'
    )


def _save_bundle(prefix: str, arrays: Arrays) -> None:
    config = tf.compat.v1.ConfigProto(device_count={"GPU": 0}, inter_op_parallelism_threads=-1)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.Graph().as_default(), tf.compat.v1.Session(config=config) as session:
        feed = {tf.compat.v1.placeholder(value.dtype): value for value in arrays.values()}
        save = tf.raw_ops.SaveV2(
            prefix=prefix, tensor_names=list(arrays), shape_and_slices=[""] * len(feed), tensors=list(feed)
        )
        session.run(save, feed)
